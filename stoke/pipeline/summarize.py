"""From the searches of a plan to its result: the whole function's, or its regions' together."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import reduce
from operator import add

from stoke.cfg.graph import Rewrites
from stoke.isa.code.goal import Goal
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.pipeline.budget import Outcome, Share
from stoke.pipeline.cegis import Findings, Settings
from stoke.pipeline.job import Problem
from stoke.pipeline.optimization import conclude, search_of, settings_for
from stoke.pipeline.plan import Ending, Plan
from stoke.result import Baseline, Listing, Proof, RegionResult, Result, Search, Status
from stoke.validate.verdict import Witness
from stoke.write.disassembly import Disassembly

_UNROLLED_WEIGHT = 4  # against the regions within it
_NOT_REACHED = "the budget did not reach it"
_NOT_COMPARED = "not compared: the regions of two builds do not match"


def searches_of(plan: Plan, jobs: int) -> tuple[list[Share], Settings]:
    whole = sum(each.region.weight for each in plan.regions if each.region) or 1
    shares = [_share(each, each.region.weight if each.region else whole) for each in plan.problems]
    return shares, settings_for(plan.problems[0], jobs)


def _share(problem: Problem, weight: float) -> Share:
    """A whole function's search is not told its room, so that a misfit can be reported."""
    target, is_hemmed_in = problem.target, problem.region and problem.slot and not problem.looping
    return Share(
        target.program,
        problem.contract,
        target.features,
        weight * (_UNROLLED_WEIGHT if problem.looping else 1),
        starts=(problem.start,) if problem.start else (),
        most_bytes=len(target.program.code or b"") if is_hemmed_in else None,
    )


def ending_of(
    plan: Plan, outcomes: Sequence[Outcome], builds: Mapping[str, Program | str] | None = None
) -> Ending:
    """Raises the first search's `InputError` if none could run."""
    searches = [each for each in outcomes if isinstance(each, Findings)]
    if not searches:
        raise next(each for each in outcomes if isinstance(each, InputError))
    if plan.whole and isinstance(outcomes[0], Findings):
        whole = conclude(plan.whole, outcomes[0], builds)
        if whole.result.status is Status.IMPROVED or not plan.regions:
            return Ending(_with_totals(whole.result, searches), whole.program)

    verdicts, rewrites, interrupted = [], dict[range, Program](), False
    parts = zip(plan.regions, outcomes[-len(plan.regions) :], strict=True)
    for problem, outcome in sorted(parts, key=lambda each: each[0].looping is None):
        assert problem.region
        if any(set(steps).intersection(problem.region.steps) for steps in rewrites):
            continue  # its loop is gone
        found = conclude(problem, outcome) if isinstance(outcome, Findings) else None
        if found and found.result.status is Status.IMPROVED:
            rewrites[problem.region.steps] = found.program
        interrupted |= bool(found and found.result.interrupted)
        verdicts.append(_verdict(plan, problem, found.result if found else outcome))
    result = _joined(plan, sorted(verdicts, key=lambda each: each.offset), rewrites)
    baselines = (Baseline(label, error=_NOT_COMPARED) for label in builds or {})
    result = replace(result, interrupted=interrupted, baselines=tuple(baselines))
    return Ending(_with_totals(result, searches), None, rewrites)


def _verdict(plan: Plan, problem: Problem, outcome: Result | Outcome) -> RegionResult:
    assert plan.cfg and problem.region
    start = plan.cfg.steps[problem.region.steps.start].address
    verdict = RegionResult(
        offset=start - plan.cfg.function.address,
        depth=problem.region.depth,
        status="skipped",
        target=problem.listing(problem.target.program),
        live_out=tuple(each.name for each in problem.contract.results),
        reason=_NOT_REACHED,
        is_unrolled=problem.looping is not None,
    )
    if isinstance(outcome, InputError):
        return replace(verdict, status=Status.UNSUPPORTED.value, reason=str(outcome))
    if not isinstance(outcome, Result):
        return verdict
    assert outcome.target
    verdict = replace(verdict, status=outcome.status.value, target=outcome.target)
    if outcome.status is not Status.IMPROVED:
        return replace(verdict, reason=outcome.refused)
    return replace(
        verdict, rewrite=outcome.rewrite, origin=outcome.origin, proof=outcome.proof, reason=None
    )


def _joined(plan: Plan, regions: list[RegionResult], rewrites: Rewrites) -> Result:
    outline, proofs = plan.outline, [each.proof for each in regions if each.proof]
    origins = dict.fromkeys(each.origin for each in regions if each.origin)
    parts = [each for each in regions if each.rewrite or not each.is_unrolled]
    return Result(
        name=outline.target.name,
        status=Status.IMPROVED if rewrites else Status.UNCHANGED,
        origin=", ".join(origins) or "target",
        target=_listing(plan, {}, [(each.target, each.target) for each in parts]),
        rewrite=_listing(plan, rewrites, [(r.target, r.rewrite or r.target) for r in parts]),
        proof=_joined_proof(proofs) if proofs else None,
        contract=outline.terms(),
        goal=Goal(outline.options.goal),
        cpu=outline.options.cpu,
        syntax=outline.target.syntax.value,
        regions=tuple(regions),
    )


def _joined_proof(proofs: list[Proof]) -> Proof:
    steps = dict.fromkeys(step for each in proofs for step in each.step.split(", "))
    witness = Witness.weakest(Witness(each.witness) for each in proofs)
    return Proof(", ".join(steps), round(sum(each.seconds for each in proofs), 3), witness.value)


def _listing(plan: Plan, rewrites: Rewrites, parts: list[tuple[Listing, Listing]]) -> Listing:
    """`parts` are each region before and after. Times are sums over them, each run once."""
    cfg = plan.cfg
    assert cfg
    lines = Disassembly(cfg, rewrites, plan.outline.target.syntax).listing()
    count = sum(step.mnemonic != "ret" for step in cfg.steps)
    return Listing(
        "".join(f"{line}\n" for line in lines),
        count + sum(after.instructions - before.instructions for before, after in parts),
        len(cfg.function.code) + sum(after.bytes - before.bytes for before, after in parts),
        round(sum(after.latency for _, after in parts), 3),
        round(sum(after.throughput for _, after in parts), 3),
    )


def _with_totals(result: Result, searches: list[Findings]) -> Result:
    uses = [each.model for each in searches if each.model]
    return replace(
        result,
        search=reduce(_summed, map(search_of, searches)),
        interrupted=result.interrupted or any(each.interrupted for each in searches),
        attempts=tuple(attempt for each in searches for attempt in each.attempts),
        model=reduce(add, uses) if uses else None,
    )


def _summed(one: Search, other: Search) -> Search:
    """The histories are of different programs, so none is kept."""
    names = [each.name for each in fields(Search) if each.name != "history"]
    return Search(**{name: round(getattr(one, name) + getattr(other, name), 3) for name in names})
