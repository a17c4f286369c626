"""What "better" means."""

import math
from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Costs:
    """`latency` is cycles from inputs to results; `throughput` is cycles per independent call."""

    instructions: int
    bytes: int
    latency: float
    throughput: float

    def __str__(self) -> str:
        size = f"instructions {self.instructions}, bytes {self.bytes}"
        return f"{size}, latency {self.latency:.2f}, throughput {self.throughput:.2f}"


class Goal(StrEnum):
    SPEED = "speed"
    LATENCY = "latency"
    THROUGHPUT = "throughput"
    INSTRUCTIONS = "instructions"
    BYTES = "bytes"

    @property
    def is_timed(self) -> bool:
        return self not in (Goal.INSTRUCTIONS, Goal.BYTES)

    def score(self, costs: Costs) -> float:
        """The figure that this goal makes least. No call takes less than a cycle."""
        speed = max(costs.latency, 1.0) * costs.throughput
        return speed if self is Goal.SPEED else float(getattr(costs, self.value))

    def rank(self, costs: Costs) -> tuple[float, ...]:
        """A sort key: of equals the shortest is best, and of those the fastest."""
        figures = (self.score(costs), costs.instructions, Goal.SPEED.score(costs), costs.bytes)
        return tuple(round(figure, 3) for figure in figures)


def positive_score(goal: Goal, costs: Costs) -> float:
    """The goal's score, fit to divide by: code that does nothing scores a twentieth."""
    return max(goal.score(costs), 0.05)


def speedup(goal: Goal, before: Costs, after: Costs) -> float:
    """How many times better `after` is."""
    if not goal.is_timed:
        return max(goal.score(before), 1) / max(goal.score(after), 1)
    ratio = positive_score(goal, before) / positive_score(goal, after)
    # Speed is a product of two times: halving both is twice as fast, not four times.
    return math.sqrt(ratio) if goal is Goal.SPEED else ratio
