"""Whether a given rewrite may stand in for its target."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.code.upper_halves import transition_penalty
from stoke.isa.errors import InputError
from stoke.isa.measure.measurement import Measurement, NotMeasured
from stoke.pipeline.extensions import first_beyond
from stoke.pipeline.job import Part
from stoke.pipeline.listings import listing_of, proof_of, timings_of
from stoke.pipeline.plan import OWN_EXTENSIONS, Whole
from stoke.read.comparison import with_own_tables, with_tables_of
from stoke.result import Answer, Counterexample, Verification
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted, Undecided, Verdict

QuerySink = Callable[[str, str], None]  # takes a file name and SMT-LIB text

_WORK_AN_ITERATION = 100  # of the solver's units; an easy proof takes 500,000
_MOST_REMEDY_SECONDS = 5.0
_ALIGNED_STACK = "aligned(rsp + 8, 16)"  # as both ABIs promise; assumed only where it matters


def judge(target: Whole, rewrite: Whole, on_query: QuerySink | None = None) -> Verification:
    """`rewrite` has the contract of `target`."""
    options, terms = target.options, target.terms
    if options.march:
        if cause := first_beyond(rewrite.part.original, rewrite.part.job.features, rewrite.syntax):
            raise InputError(f"the rewrite's {cause}, which {options.march} lacks")
    else:  # outside a search, nothing else limits the instructions
        cautions = tuple(each for each in terms.cautions if each != OWN_EXTENSIONS)
        terms = replace(terms, features=(), cautions=cautions)
    # Both run on one CPU, so what either needs of it settles the meaning of `rep bsf` in both.
    jobs = target.part.job, rewrite.part.job
    features = jobs[0].features | jobs[0].target.features | jobs[1].target.features
    before, after = (each.target.for_cpus_with(features) for each in jobs)
    after = with_tables_of(before, with_own_tables(after, rewrite.function, target.function))
    ours, theirs = _with_target(target.part, before), _with_target(rewrite.part, after)
    job, costed = ours.job, theirs if theirs.is_unrolled else ours

    verdict, remedy = _check(job, after, on_query)
    if job.contract.is_function and target.has_aligned_stack and _is_misaligned(verdict):
        assumptions = job.contract.assumptions + parse_assumptions([_ALIGNED_STACK])
        job = replace(job, contract=replace(job.contract, assumptions=assumptions))
        terms = replace(terms, assumptions=(*terms.assumptions, _ALIGNED_STACK))
        verdict, remedy = _check(job, after, on_query)
    if not isinstance(verdict, Refuted) and (cause := job.contract.objection_to(after)):
        raise InputError("; ".join([f"the rewrite's {cause}", *terms.evidence]))
    figures: list[Measurement] | NotMeasured = NotMeasured("--no-measure was given")
    if options.measure and isinstance(verdict, Proved):
        figures = timings_of(job, [before, after], job.seed)
    elif options.measure:
        figures = NotMeasured("only a proved rewrite is timed")
    measured = [None, None] if isinstance(figures, NotMeasured) else figures
    report = Verification(
        name=target.name,
        status=Answer.UNDECIDED,
        target=listing_of(ours, before, target.syntax, measured[0]),
        rewrite=listing_of(costed, after, target.syntax, measured[1]),
        contract=terms,
        cpu=options.cpu,
        leak=verdict.leak,
        remedy=remedy,
        syntax=target.syntax.value,
        not_measured=figures.reason if isinstance(figures, NotMeasured) else None,
    )
    match verdict:
        case Proved():
            penalty = transition_penalty(after, before, job.contract)
            return replace(report, status=Answer.PROVED, proof=proof_of(verdict), penalty=penalty)
        case Refuted():
            return replace(report, status=Answer.DIFFERS, counterexample=_example(verdict))
        case Undecided(reason, is_out_of_budget):
            if is_out_of_budget:
                option = "--iterations" if options.iterations else "--time"
                reason += f"; a larger {option} may settle it"
            return replace(report, reason=reason)


def _with_target(part: Part, target: Program) -> Part:
    return replace(
        part.with_job(target=target), original=part.original if part.is_unrolled else target
    )


def _check(job: Job, rewrite: Program, on_query: QuerySink | None) -> tuple[Verdict, str | None]:
    """With what would mend a failure. In a thread, so that this one can take a Ctrl-C."""
    seconds = job.budget.seconds
    work = job.budget.iterations and job.budget.iterations * _WORK_AN_ITERATION
    validator = Validator(job.target, job.contract, job.seed)
    with ThreadPoolExecutor(1) as thread:
        try:
            verdict = thread.submit(
                validator.check, rewrite, Budget(seconds, work), on_query
            ).result()
            if isinstance(verdict, Proved):
                return verdict, None
            budget = Budget(seconds and min(seconds / 2, _MOST_REMEDY_SECONDS), work)
            texts = thread.submit(validator.mending_assumptions, rewrite, verdict, budget).result()
        except KeyboardInterrupt:
            validator.interrupt()
            raise
    options = " ".join(f"--assume '{each}'" for each in texts)
    return verdict, f"it is proved if the pointers do not overlap: {options}" if texts else None


def _is_misaligned(verdict: Verdict) -> bool:
    """Whether the counterexample is a call that the ABI does not allow."""
    return isinstance(verdict, Refuted) and (verdict.state.registers["rsp"] + 8) % 16 != 0


def _example(refuted: Refuted) -> Counterexample:
    broken = refuted.violation
    inputs = {name: hex(value) for name, value in refuted.inputs.items()}
    return Counterexample(broken.rule.value, inputs, broken.place, broken.target, broken.rewrite)
