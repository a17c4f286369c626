"""How one program stands against another, and what may be said of it."""

from dataclasses import dataclass

from stoke.isa.code.goal import Costs, Goal, speedup
from stoke.isa.measure.measurement import Comparison, compare
from stoke.result import Gain, Listing, Result, Status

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


def gain_of(result: Result, *, is_lowered: bool = False) -> Gain | None:
    """The most that is true of an improved result. A stored one may not say it itself."""
    goal, before, after = result.goal, result.target, result.rewrite
    if result.gain or not (result.status is Status.IMPROVED and before and after):
        return result.gain
    speed = ratio_to_target(result, goal if goal.is_timed else Goal.SPEED)
    if speed and speed.outcome is Comparison.BETTER and not speed.is_modelled:
        return Gain.FASTER
    pairs = [(each.target, each.rewrite) for each in result.regions if each.rewrite]
    outcomes = {ratio_of(goal, *pair).outcome for pair in pairs or [(before, after)]}
    if speed and goal.is_timed:
        outcomes.add(speed.outcome)
    if Comparison.BETTER in outcomes:
        return Gain.MODELLED if goal.is_timed else Gain.SHORTER
    is_shorter = goal.is_timed and after.instructions < before.instructions
    return Gain.LOWERED if is_lowered and not is_shorter else Gain.SHORTER
