"""From the searches of a plan to its result: the whole function's, or its regions' together."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

from stoke.cfg.graph import Rewrites
from stoke.cfg.steps import Step
from stoke.isa.code.encode import encode
from stoke.isa.code.goal import Goal
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.pipeline.assembling import Choices, proved_together, rewrites_of
from stoke.pipeline.budget import JobOutcome
from stoke.pipeline.cegis import Findings
from stoke.pipeline.extensions import first_beyond, lowering_error
from stoke.pipeline.job import Part
from stoke.pipeline.listings import DIGITS, bounds_of, listing_of, proof_of
from stoke.pipeline.outputs import Ending
from stoke.pipeline.plan import Plan, Regions, Whole
from stoke.pipeline.select import Choice, select
from stoke.ratios import gain_of
from stoke.result import Baseline, Listing, Proof, RegionResult, Result, Round, Status
from stoke.search.statistics import total
from stoke.validate.verdict import Proved, Witness
from stoke.write.disassembly import Disassembly

Builds = Mapping[str, Program | str]  # each compiler's program, or why there is none

_TIMING_SHARE, _LEAST_TIMING_SECONDS = 0.3, 3.0  # on top of the budget
_MOST_SKIPPED_LISTED = 200  # each takes the model some milliseconds
_JUMP_SIZE = 2
_NOT_REACHED = "the budget did not reach it"
_NOT_COMPARED = "not compared: the regions of two builds do not match"


def summarize(plan: Plan, outcomes: Sequence[JobOutcome], builds: Builds | None = None) -> Ending:
    """`outcomes` are those of `plan.parts`. Raises the first one's error if no search could run."""
    searches, builds = [each for each in outcomes if isinstance(each, Findings)], builds or {}
    if not searches:
        raise next(each for each in outcomes if isinstance(each, InputError))
    seconds = (plan.options.seconds or math.inf) * _TIMING_SHARE
    deadline = time.monotonic() + max(seconds, _LEAST_TIMING_SECONDS)
    whole, ending = plan if isinstance(plan, Whole) else plan.whole, None
    if whole and isinstance(outcomes[0], Findings):
        ending = _of_whole(whole, outcomes[0], builds, deadline)
    if isinstance(plan, Regions) and not (ending and ending.winners):
        by_regions = _of_regions(plan, outcomes[-len(plan.regions) :], builds, deadline)
        if by_regions.winners or not (ending and plan.has_only_branches):
            ending = by_regions
    assert ending
    _check_march(ending)
    uses = [each.model for each in searches if each.model]
    result = replace(
        ending.result,
        search=total([each.statistics for each in searches]),
        contract=ending.plan.terms,
        goal=Goal(plan.options.goal),
        cpu=plan.options.cpu,
        syntax=plan.syntax.value,
        interrupted=ending.result.interrupted or any(each.interrupted for each in searches),
        attempts=tuple(attempt for each in searches for attempt in each.attempts),
        model=reduce(add, uses) if uses else None,
    )
    gain = gain_of(result, is_lowered=any(each.exceeds_march for each in plan.parts))
    return replace(ending, result=replace(result, gain=gain))


def _check_march(ending: Ending) -> None:
    """Raises `UnsupportedError` if code that needs more than `--march` was not replaced."""
    plan, code = ending.plan, list[Instruction | Step]()
    if isinstance(plan, Regions) and any(each.exceeds_march for each in plan.regions):
        replaced = {index for steps in ending.winners if steps for index in steps}
        code += (plan.cfg.steps[index] for index in sorted(plan.cfg.reachable - replaced))
    elif isinstance(plan, Whole) and plan.part.exceeds_march and not ending.winners:
        code += plan.part.original
    if cause := first_beyond(code, plan.parts[0].job.features, plan.syntax):
        raise lowering_error(plan.function, cause, plan.parts[0].march)


def _of_whole(plan: Whole, findings: Findings, builds: Builds, deadline: float) -> Ending:
    part, programs = plan.part, [each for each in builds.values() if isinstance(each, Program)]
    choice = select(part, findings.finalists, deadline, programs)
    winner = choice.winner

    def listed(program: Program) -> Listing:
        return listing_of(part, program, plan.syntax, choice.measured.get(program))

    target = listed(part.job.target)
    result = Result(
        name=plan.name,
        status=Status.IMPROVED if winner else Status.UNCHANGED,
        origin=winner.origin if winner else "target",
        target=target,
        rewrite=listed(winner.program) if winner else target,
        proof=proof_of(winner.proof) if winner else None,
        bounds=bounds_of(part.job, winner.program if winner else part.job.target),
        not_measured=choice.not_measured,
        is_unrolled=part.is_unrolled,
        refused=choice.refused,
        slower_finalists=choice.slower,
        interrupted=choice.interrupted,
        baselines=tuple(
            Baseline(label, error=build)
            if isinstance(build, str)
            else Baseline(label, listed(build))
            for label, build in builds.items()
        ),
    )
    return Ending(result, plan, {None: winner.program} if winner else {})


def _of_regions(
    plan: Regions, outcomes: Sequence[JobOutcome], builds: Builds, deadline: float
) -> Ending:
    choices, whole_proof = proved_together(plan, _choices(plan, outcomes, deadline))
    rewrites = rewrites_of(plan, choices)
    replaced = {index for steps in rewrites for index in steps}
    regions, counted, skipped = [], [], 0
    for number, (part, outcome) in enumerate(zip(plan.regions, outcomes, strict=True)):
        assert part.region
        choice = choices.get(number)
        if not ((choice and choice.winner) or replaced.isdisjoint(part.region.indices)):
            continue  # another region has taken its place
        skipped += outcome is None
        if outcome or skipped <= _MOST_SKIPPED_LISTED:
            failure = outcome if isinstance(outcome, InputError) else None
            regions.append(region := _region_result(plan, part, choice or failure))
            counted += [region] if region.rewrite or not part.original.has_branches else []
    regions.sort(key=lambda each: each.offset)

    proofs = [each.proof for each in regions if each.proof]
    result = Result(
        name=plan.name,
        status=Status.IMPROVED if rewrites else Status.UNCHANGED,
        origin=", ".join(dict.fromkeys(each.origin for each in regions if each.origin)) or "target",
        target=_joined(plan, {}, [each.target for each in counted]),
        rewrite=_joined(plan, rewrites, [each.rewrite or each.target for each in counted]),
        proof=_joined_proof(proofs, whole_proof) if whole_proof else None,
        regions=tuple(regions),
        unlisted_regions=max(0, skipped - _MOST_SKIPPED_LISTED),
        interrupted=any(each.interrupted for each in choices.values()),
        baselines=tuple(Baseline(label, error=_NOT_COMPARED) for label in builds),
    )
    return Ending(result, plan, dict(rewrites.items()))


def _choices(plan: Regions, outcomes: Sequence[JobOutcome], deadline: float) -> Choices:
    """Of regions that overlap, the larger goes first."""
    choices, replaced = {}, set[int]()
    for number, part in sorted(enumerate(plan.regions), key=lambda each: -_extent(each[1])):
        assert part.region
        outcome, indices = outcomes[number], part.region.indices
        if isinstance(outcome, Findings) and replaced.isdisjoint(indices):
            choices[number] = choice = select(part, outcome.finalists, deadline)
            replaced.update(indices if choice.winner else ())
    return choices


def _extent(part: Part) -> int:
    """Of a region that may overlap others."""
    region = part.region
    return len(region.indices) if region and (region.loop or part.original.has_branches) else 0


def _region_result(plan: Regions, part: Part, outcome: Choice | InputError | None) -> RegionResult:
    assert part.region
    job, measured = part.job, outcome.measured if isinstance(outcome, Choice) else {}

    def listed(program: Program) -> Listing:
        timing = None if job.loop else measured.get(program)
        return listing_of(part.with_job(loop=None), program, plan.syntax, timing)

    def round_of(program: Program) -> Round | None:
        if not job.loop:
            return None
        figure = measured[program].latency if program in measured else None
        return Round(round(job.costs(program).latency, DIGITS), figure)

    region = RegionResult(
        offset=plan.offset_of(part),
        depth=part.region.depth,
        status=Status.UNCHANGED.value,
        target=listed(job.target),
        live_out=tuple(each.name for each in job.contract.results),
        is_unrolled=part.is_unrolled,
        round_before=round_of(job.target),
    )
    if outcome is None:
        return replace(region, status="skipped", reason=_NOT_REACHED)
    if isinstance(outcome, InputError):
        return replace(region, status=Status.UNSUPPORTED.value, reason=str(outcome))
    if not (winner := outcome.winner):
        return replace(region, reason=outcome.refused)
    return replace(
        region,
        status=Status.IMPROVED.value,
        rewrite=listed(winner.program),
        origin=winner.origin,
        proof=proof_of(winner.proof),
        round_after=round_of(winner.program),
    )


def _joined(plan: Regions, rewrites: Rewrites, parts: list[Listing]) -> Listing:
    """Times are sums over `parts`, the regions, each run once."""
    count = size = 0
    for _, item in plan.cfg.rewritten(rewrites):
        if isinstance(item, Program):
            count, size = count + item.instruction_count, size + len(encode(item))
        else:
            count += item.mnemonic != "ret"
            size += item.raw.size if isinstance(item, Step) else _JUMP_SIZE
    return Listing(
        "".join(f"{line}\n" for line in Disassembly(plan.cfg, rewrites, plan.syntax).listing()),
        count,
        size,
        round(sum(each.latency for each in parts), DIGITS),
        round(sum(each.throughput for each in parts), DIGITS),
    )


def _joined_proof(proofs: list[Proof], whole: Proved) -> Proof:
    """The witness is that of the regions: only they are run."""
    witness = Witness.weakest(Witness(each.witness) for each in proofs)
    proofs = [*proofs, proof_of(whole)]
    steps = dict.fromkeys(step for each in proofs for step in each.step.split(", "))
    seconds = round(sum(each.seconds for each in proofs), DIGITS)
    return Proof(", ".join(steps), seconds, witness.value)
