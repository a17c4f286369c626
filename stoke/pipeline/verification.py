"""Whether a given rewrite may stand in for its target."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stoke.isa.code.program import Program
from stoke.isa.code.syntax import text_of
from stoke.isa.code.upper_halves import transition_penalty
from stoke.isa.errors import InputError
from stoke.isa.measure.measure import measure
from stoke.isa.measure.measurement import Measurement, NotMeasured
from stoke.pipeline.job import Problem
from stoke.read.source import Target
from stoke.result import Answer, Counterexample, Proof, Verification
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted, Undecided, Verdict

QuerySink = Callable[[str, str], None]  # takes a file name and SMT-LIB text

_WORK_AN_ITERATION = 100  # of the solver's units; an easy proof takes 500,000


def judge(target: Problem, rewrite: Problem, on_query: QuerySink | None = None) -> Verification:
    """`rewrite` has the contract of `target`."""
    options = target.options
    if options.march:
        _check_march(rewrite.target, options.march)
    # Both run on one CPU, so what either needs of it settles the meaning of `rep bsf` in both.
    programs = target.target.program, rewrite.target.program
    features = target.target.features | programs[0].features | programs[1].features
    before, after = (each.for_cpus_with(features) for each in programs)
    problem = replace(target, target=replace(target.target, program=before))
    shown = replace(problem, target=replace(problem.target, program=after), looping=rewrite.looping)

    verdict = _check(problem, after, on_query)
    figures = _measure(problem, after, verdict)
    measured = [None, None] if isinstance(figures, NotMeasured) else figures
    report = Verification(
        name=problem.target.name,
        status=Answer.UNDECIDED,
        target=problem.listing(before, measured[0]),
        rewrite=(shown if rewrite.looping else problem).listing(after, measured[1]),
        contract=problem.terms(is_search=False),
        cpu=options.cpu,
        syntax=problem.target.syntax.value,
        not_measured=figures.reason if isinstance(figures, NotMeasured) else None,
    )
    match verdict:
        case Proved(step, seconds, witness):
            proof = Proof(step, round(seconds, 3), witness.value)
            penalty = transition_penalty(after, before, problem.contract)
            return replace(report, status=Answer.PROVED, proof=proof, penalty=penalty)
        case Refuted():
            return replace(report, status=Answer.DIFFERS, counterexample=_example(verdict))
        case Undecided(reason, is_out_of_budget):
            if is_out_of_budget:
                option = "--iterations" if options.iterations else "--time"
                reason += f"; a larger {option} may settle it"
            return replace(report, reason=reason)


def _check_march(rewrite: Target, march: str) -> None:
    for instruction in rewrite.program:
        if (feature := instruction.form.feature) not in rewrite.features:
            text = text_of(instruction, rewrite.syntax)
            raise InputError(f"the rewrite's `{text}` needs {feature}, which {march} lacks")


def _check(problem: Problem, rewrite: Program, on_query: QuerySink | None) -> Verdict:
    """The solver gets a thread of its own, so that this one can take a Ctrl-C."""
    options = problem.options
    work = options.iterations and options.iterations * _WORK_AN_ITERATION
    validator = Validator(problem.target.program, problem.contract, options.seed)
    with ThreadPoolExecutor(1) as thread:
        check = thread.submit(validator.check, rewrite, Budget(options.seconds, work), on_query)
        try:
            return check.result()
        except KeyboardInterrupt:
            validator.interrupt()
            raise


def _measure(
    problem: Problem, rewrite: Program, verdict: Verdict
) -> list[Measurement] | NotMeasured:
    if not problem.options.measure:
        return NotMeasured("--no-measure was given")
    if not isinstance(verdict, Proved):
        return NotMeasured("only a proved rewrite is timed")
    return measure([problem.target.program, rewrite], problem.contract, problem.options.seed)


def _example(refuted: Refuted) -> Counterexample:
    broken = refuted.violation
    inputs = {name: hex(value) for name, value in refuted.inputs.items()}
    return Counterexample(broken.rule.value, inputs, broken.place, broken.target, broken.rewrite)
