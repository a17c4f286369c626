"""Whether a given rewrite may stand in for its target."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stoke.cfg.graph import Cfg
from stoke.cfg.steps import Flow
from stoke.isa.bitvector.expr import FALSE
from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax
from stoke.isa.code.upper_halves import transition_penalty
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.forms.operands import Memory
from stoke.isa.measure.measurement import Measurement, NotMeasured
from stoke.options import Options
from stoke.pipeline.extensions import first_beyond
from stoke.pipeline.job import Part
from stoke.pipeline.listings import listing_of, proof_of, timings_of
from stoke.pipeline.plan import OWN_EXTENSIONS, Uncut, Whole
from stoke.pipeline.whole_proof import procedures_of
from stoke.read.comparison import with_own_tables, with_tables_of
from stoke.result import Answer, Caution, Counterexample, Listing, Terms, Verification
from stoke.validate.induction.procedure import StackUse
from stoke.validate.induction.prover import check
from stoke.validate.induction.visit import Subject
from stoke.validate.smt.solver import Solver
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted, Undecided, Verdict
from stoke.write.disassembly import Disassembly

QuerySink = Callable[[str, str], None]  # takes a file name and SMT-LIB text

_WORK_AN_ITERATION = 100  # of the solver's units; an easy proof takes 500,000
_MOST_REMEDY_SECONDS = 5.0
_ALIGNED_STACK = "aligned(rsp + 8, 16)"  # as both ABIs promise; assumed only where it matters
_UNKNOWN_CALLEE = Caution(
    "a callee may read every argument register, and the stack", "a prototype in the target's C"
)


def judge(
    pair: tuple[Whole, Whole] | tuple[Uncut, Uncut], on_query: QuerySink | None = None
) -> Verification:
    """The rewrite has the contract of the target."""
    target, rewrite = pair
    options, terms = target.options, target.terms
    if options.march:
        if cause := first_beyond(rewrite.part.original, rewrite.part.job.features, rewrite.syntax):
            raise InputError(f"the rewrite's {cause}, which {options.march} lacks")
    else:  # outside a search, nothing else limits the instructions
        cautions = tuple(each for each in terms.cautions if each != OWN_EXTENSIONS)
        terms = replace(terms, features=(), cautions=cautions)
    if isinstance(target, Uncut) and isinstance(rewrite, Uncut):
        return _judge_uncut(target, rewrite, terms, on_query)
    assert isinstance(target, Whole) and isinstance(rewrite, Whole)
    return _judge_whole(target, rewrite, terms, on_query)


def _judge_whole(
    target: Whole, rewrite: Whole, terms: Terms, on_query: QuerySink | None
) -> Verification:
    options = target.options
    # Both run on one CPU, so what either needs of it settles the meaning of `rep bsf` in both.
    jobs = target.part.job, rewrite.part.job
    features = jobs[0].features | jobs[0].target.features | jobs[1].target.features
    before, after = (each.target.for_cpus_with(features) for each in jobs)
    after = with_tables_of(before, with_own_tables(after, rewrite.function, target.function))
    ours, theirs = _with_target(target.part, before), _with_target(rewrite.part, after)
    job, costed = ours.job, theirs if theirs.is_unrolled else ours

    verdict, remedy = _check(job, after, on_query)
    if job.contract.is_function and target.has_aligned_stack and _is_misaligned(verdict):
        job, terms = _with_aligned_stack(job, terms)
        verdict, remedy = _check(job, after, on_query)
    _check_objection(job, after, verdict, terms)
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
        remedy=remedy,
        syntax=target.syntax.value,
        not_measured=figures.reason if isinstance(figures, NotMeasured) else None,
    )
    if isinstance(verdict, Proved):
        report = replace(report, penalty=transition_penalty(after, before, job.contract))
    return _concluded(report, verdict, options)


def _judge_uncut(
    target: Uncut, rewrite: Uncut, terms: Terms, on_query: QuerySink | None
) -> Verification:
    job, cfgs = target.part.job, (target.cfg, rewrite.cfg)
    if target.cfg.is_snippet != rewrite.cfg.is_snippet:
        returns, other = ("rewrite", "target") if target.cfg.is_snippet else ("target", "rewrite")
        raise InputError(f"the {returns} ends in `ret` and the {other} does not")
    solver = Solver(_budget(job))
    solver.on_query = on_query
    procedures = procedures_of(*cfgs, job.contract, job.features)
    is_alignment_needed = _aligned_slots(rewrite.part.original) - _aligned_slots(job.target)
    if job.contract.is_function and target.has_aligned_stack and is_alignment_needed:
        job, terms = _with_aligned_stack(job, terms)
    if any(each.stack is StackUse.ARGUMENTS for each in procedures[0].opaques):
        terms = replace(terms, cautions=(*terms.cautions, _UNKNOWN_CALLEE))
    with ThreadPoolExecutor(1) as thread:
        try:
            subject = Subject(procedures, job.contract, solver)
            verdict = thread.submit(check, subject, job.seed).result()
        except KeyboardInterrupt:
            solver.interrupt()
            raise
    if isinstance(verdict, Undecided):
        _check_modelled(cfgs)
    _check_objection(job, procedures[1].modelled, verdict, terms)
    report = Verification(
        name=target.name,
        status=Answer.UNDECIDED,
        target=_listing(target, target.syntax),
        rewrite=_listing(rewrite, target.syntax),
        contract=terms,
        cpu=target.options.cpu,
        syntax=target.syntax.value,
        not_measured="code with loops or calls is not timed here",
    )
    return _concluded(report, verdict, target.options)


def _listing(uncut: Uncut, syntax: Syntax) -> Listing:
    """Its times are those of each instruction run once."""
    cfg = uncut.cfg
    return replace(
        listing_of(uncut.part, uncut.part.job.target, syntax),
        asm="".join(f"{line}\n" for line in Disassembly(cfg, {}, syntax).listing()),
        instructions=sum(step.mnemonic != "ret" for step in cfg.steps),
        bytes=len(cfg.function.code),
    )


def _aligned_slots(code: Program) -> set[Memory]:
    faulting = (
        each.memory for each in code if each.form.is_vector and each.effect.faults is not FALSE
    )
    return {each for each in faulting if each and each.base and each.base.name in ("rsp", "rbp")}


def _check_modelled(cfgs: tuple[Cfg, Cfg]) -> None:
    """Raises `UnsupportedError` for an unmodelled instruction that one side lacks."""
    for cfg, other in (cfgs, cfgs[::-1]):
        theirs = {step.text for step in other.steps}
        for step in (cfg.steps[index] for index in sorted(cfg.reachable)):
            is_shared = step.text in theirs or (
                step.uses_rip and any(step.mnemonic in x for x in theirs)
            )
            if step.flow is Flow.ON and not (step.instruction or is_shared):
                try:
                    reason = cfg.evidence.reason_to_keep(cfg.function.translate(step.raw))
                    raise UnsupportedError(str(reason), step.address)
                except UnsupportedError as error:
                    raise cfg.function.located(error) from None


def _check_objection(job: Job, rewrite: Program, verdict: Verdict, terms: Terms) -> None:
    if not isinstance(verdict, Refuted) and (cause := job.contract.objection_to(rewrite)):
        raise InputError("; ".join([f"the rewrite's {cause}", *terms.evidence]))


def _with_aligned_stack(job: Job, terms: Terms) -> tuple[Job, Terms]:
    assumptions = job.contract.assumptions + parse_assumptions([_ALIGNED_STACK])
    job = replace(job, contract=replace(job.contract, assumptions=assumptions))
    return job, replace(terms, assumptions=(*terms.assumptions, _ALIGNED_STACK))


def _budget(job: Job) -> Budget:
    work = job.budget.iterations and job.budget.iterations * _WORK_AN_ITERATION
    return Budget(job.budget.seconds, work)


def _concluded(report: Verification, verdict: Verdict, options: Options) -> Verification:
    report = replace(report, leak=verdict.leak)
    match verdict:
        case Proved():
            return replace(report, status=Answer.PROVED, proof=proof_of(verdict))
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
    budget = _budget(job)
    validator = Validator(job.target, job.contract, job.seed)
    with ThreadPoolExecutor(1) as thread:
        try:
            verdict = thread.submit(validator.check, rewrite, budget, on_query).result()
            if isinstance(verdict, Proved):
                return verdict, None
            seconds = budget.seconds and min(budget.seconds / 2, _MOST_REMEDY_SECONDS)
            budget = replace(budget, seconds=seconds)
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
    return Counterexample(
        broken.rule.value, inputs, broken.place, broken.target, broken.rewrite, refuted.round
    )
