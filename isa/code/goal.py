"""What "better" means."""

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
