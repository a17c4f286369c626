"""From a problem to its result: the settings of the search, and the verdict on what it found."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stoke.isa.code.goal import Goal
from stoke.isa.code.program import Program
from stoke.isa.cost.cpu import load_cpu
from stoke.isa.measure.measure import measure
from stoke.pipeline.cegis import Findings, Settings
from stoke.pipeline.job import Problem
from stoke.pipeline.select import Choice, Contest
from stoke.result import Baseline, Proof, Result, Search, Status
from stoke.validate.verdict import Proved

# Seconds for one timing. It comes on top of the budget, so a very short search gets a short one.
_SAMPLING_SHARE, _LEAST_SAMPLING, _MOST_SAMPLING = 0.04, 0.004, 0.04


@dataclass(frozen=True)
class Conclusion:
    """`program` is what `result.rewrite` lists."""

    result: Result
    program: Program


def settings_for(problem: Problem, jobs: int) -> Settings:
    options = problem.options
    return Settings(
        goal=Goal(options.goal),
        features=problem.target.features,
        cpu=load_cpu(options.cpu),
        seconds=options.seconds,
        iterations=options.iterations,
        jobs=jobs,
        seed=options.seed,
        engine=options.engine,
        model=options.model_settings,
    )


def conclude(
    problem: Problem, findings: Findings, builds: Mapping[str, Program | str] | None = None
) -> Conclusion:
    """`builds` are compilers' programs to set beside the rewrite, or why there are none."""
    target, builds = problem.target.program, builds or {}
    goal, costs = Goal(problem.options.goal), problem.costs(target)
    gains = [each for each in findings.finalists if problem.is_gain(each.costs, costs)]
    # A region is timed apart from its neighbours, so there the clock may only veto the model.
    hopefuls = gains if problem.region else findings.finalists
    obstacles = {each.program: problem.obstacle(each.program) for each in hopefuls}
    contest = Contest(goal, target, costs, [f for f in hopefuls if not obstacles[f.program]])
    refusals = (obstacles[each.program] for each in gains)
    interrupted = findings.interrupted
    try:
        choice = _choose(problem, contest, [b for b in builds.values() if isinstance(b, Program)])
    except KeyboardInterrupt:
        choice, interrupted = contest.by_model("timing was interrupted"), True

    winner, measured = choice.winner, choice.measured
    program = winner.program if winner else target
    result = Result(
        name=problem.target.name,
        status=Status.IMPROVED if winner else Status.UNCHANGED,
        origin=winner.origin if winner else "target",
        target=problem.listing(target, measured.get(target)),
        rewrite=problem.listing(program, measured.get(program)),
        search=search_of(findings),
        proof=_proof_of(winner.proof) if winner else None,
        contract=problem.terms(),
        goal=contest.goal,
        cpu=problem.options.cpu,
        syntax=problem.target.syntax.value,
        not_measured=choice.not_measured,
        is_unrolled=problem.looping is not None,
        refused=None if winner else next(filter(None, refusals), None),
        slower_finalists=choice.slower,
        interrupted=interrupted,
        attempts=findings.attempts,
        model=findings.model,
        baselines=tuple(
            Baseline(label, error=build)
            if isinstance(build, str)
            else Baseline(label, problem.listing(build, measured.get(build)))
            for label, build in builds.items()
        ),
    )
    return Conclusion(result, program if winner else problem.as_written)


def _choose(problem: Problem, contest: Contest, bystanders: Sequence[Program]) -> Choice:
    if not problem.options.measure:
        return contest.by_model("--no-measure was given")
    if problem.region and not contest.finalists:
        return Choice(None)
    seeds = itertools.count(problem.options.seed)
    share = (problem.options.seconds or math.inf) * _SAMPLING_SHARE
    seconds = min(max(share, _LEAST_SAMPLING), _MOST_SAMPLING)
    return contest.by_measurement(
        lambda programs: measure(programs, problem.contract, next(seeds), seconds), bystanders
    )


def _proof_of(proved: Proved) -> Proof:
    return Proof(proved.step, round(proved.seconds, 3), proved.witness.value)


def search_of(findings: Findings) -> Search:
    """Counters may be NumPy's numbers, which JSON does not take."""
    return Search(
        proposals=int(findings.proposals),
        evaluated=int(findings.evaluated),
        seconds=round(findings.seconds, 3),
        refuted=findings.refuted,
        undecided=findings.undecided,
        finalists=len(findings.finalists),
        enumerated=int(findings.enumerated),
        elapsed=round(findings.elapsed, 3),
        history=tuple((round(at, 3), round(score, 3)) for at, score in findings.history),
    )
