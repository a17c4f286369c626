"""How one program stands against another, and what may be said of it."""

from dataclasses import dataclass, replace

from stoke.isa.code.goal import Costs, Goal, speedup
from stoke.isa.measure.measurement import Comparison, Measurement, compare
from stoke.result import Gain, Listing, RegionResult, Result, Round, Status

LEAST_SPEEDUP = 1.01  # below this, neither the model nor the clock shows a difference


@dataclass(frozen=True)
class Ratio:
    value: float  # over 1 where the rewrite is better
    outcome: Comparison
    is_modelled: bool  # a count is neither modelled nor measured


def ratio_of(goal: Goal, before: Listing, after: Listing, *, trust_clock: bool = True) -> Ratio:
    """As measured if both were, else by the model. A difference within the noise is a tie."""
    old, new = before.modelled, after.modelled
    if not (goal.is_timed and trust_clock and before.measured and after.measured):
        return Ratio(speedup(goal, old, new), compare_costs(goal, old, new), goal.is_timed)
    old, new = before.measured.applied_to(old), after.measured.applied_to(new)
    outcome = compare(goal, after.measured, before.measured)
    is_plain = outcome is compare_costs(goal, old, new)
    return Ratio(speedup(goal, old, new), outcome if is_plain else Comparison.TIE, False)


def compare_costs(goal: Goal, before: Costs, after: Costs) -> Comparison:
    if goal.is_timed:
        ratio = speedup(goal, before, after)
        is_better, is_worse = ratio > LEAST_SPEEDUP, 1 / ratio > LEAST_SPEEDUP
    else:
        old, new = goal.score(before), goal.score(after)
        is_better, is_worse = new < old, new > old
    return Comparison.BETTER if is_better else Comparison.WORSE if is_worse else Comparison.TIE


def ratio_to_target(result: Result, goal: Goal) -> Ratio | None:
    """A loop that was timed unrolled was not timed as it will run."""
    if not (result.target and result.rewrite):
        return None
    return ratio_of(goal, result.target, result.rewrite, trust_clock=not result.is_unrolled)


def region_ratio(goal: Goal, region: RegionResult) -> Ratio | None:
    """In a loop, that of the cycles a round."""
    if not (region.rewrite and region.round_before and region.round_after):
        return ratio_of(goal, region.target, region.rewrite) if region.rewrite else None
    pairs = (region.target, region.round_before), (region.rewrite, region.round_after)
    return ratio_of(goal, *(_per_round(*each) for each in pairs))


def _per_round(code: Listing, cycles: Round) -> Listing:
    measured = Measurement(cycles.measured, cycles.measured) if cycles.measured else None
    return replace(code, latency=cycles.modelled, throughput=cycles.modelled, measured=measured)


def gain_of(result: Result, *, is_lowered: bool = False) -> Gain | None:
    """The most that is true of an improved result. A stored one may not say it itself."""
    goal, before, after = result.goal, result.target, result.rewrite
    if result.gain or not (result.status is Status.IMPROVED and before and after):
        return result.gain
    speed = ratio_to_target(result, goal if goal.is_timed else Goal.SPEED)
    if speed and speed.outcome is Comparison.BETTER and not speed.is_modelled:
        return Gain.FASTER
    ratios = [ratio for each in result.regions if (ratio := region_ratio(goal, each))]
    loops = (region_ratio(goal, each) for each in result.regions if each.round_after)
    if any(each and each.outcome is Comparison.BETTER and not each.is_modelled for each in loops):
        return Gain.FASTER
    outcomes = {each.outcome for each in ratios or [ratio_of(goal, before, after)]}
    if speed and goal.is_timed and not ratios:
        outcomes.add(speed.outcome)
    if Comparison.BETTER in outcomes:
        return Gain.MODELLED if goal.is_timed else Gain.SHORTER
    is_shorter = goal.is_timed and after.instructions < before.instructions
    return Gain.LOWERED if is_lowered and not is_shorter else Gain.SHORTER
