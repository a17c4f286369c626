"""What timing on the real CPU gives, and when one result beats another."""

from dataclasses import dataclass, replace
from enum import StrEnum

from stoke.isa.code.goal import Costs, Goal


@dataclass(frozen=True, slots=True)
class Figure:
    """Cycles per call. Another run should come within `spread` cycles, either way.

    On a `shared_core` it reads high, and compares only with figures that were taken beside it.
    """

    cycles: float
    spread: float
    shared_core: bool = False


@dataclass(frozen=True, slots=True)
class Measurement:
    latency: Figure
    throughput: Figure

    def applied_to(self, costs: Costs) -> Costs:
        """`costs` with these figures in place of the model's."""
        return replace(costs, latency=self.latency.cycles, throughput=self.throughput.cycles)


@dataclass(frozen=True, slots=True)
class NotMeasured:
    reason: str


class Comparison(StrEnum):
    BETTER = "better"
    TIE = "tie"
    WORSE = "worse"


def compare(goal: Goal, rewrite: Measurement, target: Measurement) -> Comparison:
    """A tie if their spreads overlap. A goal that counts, and does not time, compares speed."""
    goal = goal if goal.is_timed else Goal.SPEED
    if _score(goal, rewrite, spreads=1) < _score(goal, target, spreads=-1):
        return Comparison.BETTER
    if _score(goal, rewrite, spreads=-1) > _score(goal, target, spreads=1):
        return Comparison.WORSE
    return Comparison.TIE


def _score(goal: Goal, measurement: Measurement, spreads: int) -> float:
    latency, throughput = (
        max(figure.cycles + spreads * figure.spread, 0.0)
        for figure in (measurement.latency, measurement.throughput)
    )
    return goal.score(Costs(0, 0, latency, throughput))
