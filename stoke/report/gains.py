"""How each rewrite stands against its target or the compilers, and what that comes to in all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from stoke.isa.code.goal import Goal
from stoke.isa.measure.measurement import Comparison
from stoke.report.wording import counted, speedup, standing
from stoke.result import Listing, Result, Status

TARGET = "target"
OUTCOMES = {Comparison.BETTER: "win", Comparison.TIE: "tie", Comparison.WORSE: "loss"}


@dataclass(frozen=True)
class Gain:
    ratio: float  # over 1 where the rewrite is better
    outcome: Comparison


@dataclass(frozen=True)
class Total:
    """Over the functions that `rival` and we both have code for, ties and losses included."""

    rival: str
    means: dict[Goal, float]  # geometric
    outcomes: Counter[Comparison]

    @property
    def tally(self) -> str:
        wins, ties, losses = (self.outcomes[each] for each in OUTCOMES)
        lost = f"{losses:,} {'loss' if losses == 1 else 'losses'}"
        return f"{counted(wins, 'win')}, {counted(ties, 'tie')}, {lost}"

    def __str__(self) -> str:
        means = ", ".join(f"{mean:.2f}x in {goal}" for goal, mean in self.means.items())
        return f"against {self.rival}: {self.tally}; geometric means {means}"


@dataclass(frozen=True)
class Standings:
    results: Sequence[Result]
    goal: Goal
    rivals: list[str]  # the compilers' builds, or else the target

    @staticmethod
    def of(results: Sequence[Result]) -> "Standings":
        goal = next((each.goal for each in results if each.rewrite), Goal.SPEED)
        labels = dict.fromkeys(build.label for each in results for build in each.baselines)
        return Standings(results, goal, list(labels) or [TARGET])

    @property
    def reference(self) -> str:
        """The rival that a verdict is about: gcc -O3, which follows gcc -O0."""
        return self.rivals[min(1, len(self.rivals) - 1)]

    @property
    def is_measured(self) -> bool:
        return any(each.rewrite and each.rewrite.measured for each in self.results)

    @property
    def counts(self) -> str:
        counts = Counter(each.status for each in self.results)
        parts = ", ".join(f"{counts[each]:,} {each}" for each in Status if counts[each])
        return f"{counted(len(self.results), 'function')}: {parts}"

    @property
    def basis(self) -> str:
        """Where the ratios come from."""
        modelled = sum(1 for each in self.results if each.rewrite and not each.rewrite.measured)
        if not self.is_measured:
            return "timings are the model's: nothing was measured"
        exception = f", but the model's for {counted(modelled, 'function')}" if modelled else ""
        return f"timings are measured{exception}; a difference within the noise is a tie"

    def gain(self, result: Result, rival: str, goal: Goal | None = None) -> Gain | None:
        before, after, goal = code_of(result, rival), result.rewrite, goal or self.goal
        if not before or not after:
            return None
        return Gain(speedup(goal, before, after), standing(goal, before, after))

    def verdict(self, result: Result) -> str:
        gain = self.gain(result, self.reference)
        return OUTCOMES[gain.outcome] if gain and self.reference != TARGET else result.status.value

    def totals(self) -> list[Total]:
        totals = []
        for rival in self.rivals:
            gains = {
                goal: [gain for each in self.results if (gain := self.gain(each, rival, goal))]
                for goal in (self.goal, Goal.LATENCY, Goal.THROUGHPUT)
            }
            if gains[self.goal]:
                means = {g: geometric_mean(each.ratio for each in gains[g]) for g in gains}
                outcomes = Counter(each.outcome for each in gains[self.goal])
                totals.append(Total(rival, means, outcomes))
        return totals


def code_of(result: Result, rival: str) -> Listing | None:
    if rival == TARGET:
        return result.target
    return next((each.code for each in result.baselines if each.label == rival), None)
