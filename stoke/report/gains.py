"""How each rewrite stands against its target or the compilers, and what that comes to in all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

from stoke.isa.code.goal import Goal
from stoke.isa.measure.measurement import Comparison
from stoke.ratios import Ratio, gain_of, ratio_of, ratio_to_target
from stoke.report.wording import counted
from stoke.result import LONG, Gain, Listing, Result, Status

TARGET = "target"
BEST = "the better compiler"  # for each function


def verdict_on(goal: Goal, ratio: Ratio) -> str:
    """Only a measured gain in time is a win."""
    if ratio.outcome is not Comparison.BETTER:
        return "tie" if ratio.outcome is Comparison.TIE else "loss"
    if not goal.is_timed:
        return Gain.SHORTER.value
    return Gain.MODELLED.value if ratio.is_modelled else "win"


def ratio_text(ratio: Ratio) -> str:
    return f"{'~' * ratio.is_modelled}{ratio.value:.2f}x"


@dataclass(frozen=True)
class Total:
    """Over the functions that `rival` and we both have code for, ties and losses included."""

    rival: str
    means: dict[Goal, Ratio]  # geometric; modelled if any of its terms is
    verdicts: Counter[str]

    @property
    def tally(self) -> str:
        count = self.verdicts
        gains = {
            "win": counted(count["win"], "win"),
            Gain.MODELLED.value: counted(count[Gain.MODELLED], "modelled gain"),
            Gain.SHORTER.value: f"{count[Gain.SHORTER]:,} shorter",
        }
        lost = f"{count['loss']:,} {'loss' if count['loss'] == 1 else 'losses'}"
        won = [text for verdict, text in gains.items() if count[verdict]] or ["0 wins"]
        return ", ".join([*won, counted(count["tie"], "tie"), lost])

    def __str__(self) -> str:
        means = ", ".join(f"{ratio_text(mean)} in {goal}" for goal, mean in self.means.items())
        return f"against {self.rival}: {self.tally}; geometric means {means}"


@dataclass(frozen=True)
class Standings:
    results: Sequence[Result]
    goal: Goal
    rivals: list[str]  # the compilers' builds, or else the target
    title: str = ""

    @staticmethod
    def of(results: Sequence[Result]) -> "Standings":
        goal = next((each.goal for each in results if each.rewrite), Goal.SPEED)
        labels = dict.fromkeys(build.label for each in results for build in each.baselines)
        return Standings(results, goal, list(labels) or [TARGET])

    def groups(self) -> list["Standings"]:
        """The long kernels apart from the rest, if there are both."""
        long = [each for each in self.results if self._is_long(each)]
        short = [each for each in self.results if not self._is_long(each)]
        if not (long and short):
            return [self]
        titles = {"short functions": short, "long kernels": long}
        return [replace(self, results=each, title=title) for title, each in titles.items()]

    def _is_long(self, result: Result) -> bool:
        code = code_of(result, self.reference) or result.target
        return code is not None and code.instructions > LONG and not result.regions

    @property
    def contenders(self) -> list[str]:
        """The rivals but for gcc -O0, which comes first: to beat it is no news."""
        return self.rivals[1:] or self.rivals

    @property
    def reference(self) -> str:
        """The rival that a verdict is about."""
        return self.contenders[0]

    @property
    def is_measured(self) -> bool:
        return any(each.rewrite and each.rewrite.measured for each in self.results)

    @property
    def counts(self) -> str:
        counts = Counter(each.status for each in self.results)
        parts = ", ".join(f"{counts[each]:,} {each}" for each in Status if counts[each])
        return f"{counted(len(self.results), self.title[:-1] or 'function')}: {parts}"

    @property
    def basis(self) -> str:
        """Where the ratios come from."""
        if not self.is_measured:
            return "nothing was measured: ~ marks a ratio of the model's timings"
        return (
            "timings are measured, but ~ marks the model's; a difference within the noise is a tie"
        )

    def ratio(self, result: Result, rival: str, goal: Goal | None = None) -> Ratio | None:
        if rival == BEST:
            ratios = {
                each: ratio for each in self.contenders if (ratio := self.ratio(result, each))
            }
            rival = min(ratios, key=lambda each: ratios[each].value, default=self.reference)
        before, after, goal = code_of(result, rival), result.rewrite, goal or self.goal
        if before == result.target:
            return ratio_to_target(result, goal)
        # An unrolled loop that stays was not timed as it will run.
        is_trusted = result.status is Status.IMPROVED or not result.is_unrolled
        return ratio_of(goal, before, after, trust_clock=is_trusted) if before and after else None

    def verdict(self, result: Result) -> str:
        if self.reference != TARGET and (ratio := self.ratio(result, self.reference)):
            return verdict_on(self.goal, ratio)
        return (gain_of(result) or result.status).value

    def totals(self) -> list[Total]:
        totals = []
        for rival in [*self.rivals, BEST] if len(self.contenders) > 1 else self.rivals:
            ratios = {
                goal: [ratio for each in self.results if (ratio := self.ratio(each, rival, goal))]
                for goal in (self.goal, Goal.LATENCY, Goal.THROUGHPUT)
            }
            if ratios[self.goal]:
                verdicts = Counter(verdict_on(self.goal, each) for each in ratios[self.goal])
                totals.append(Total(rival, {g: _mean(ratios[g]) for g in ratios}, verdicts))
        return totals


def code_of(result: Result, rival: str) -> Listing | None:
    if rival == TARGET:
        return result.target
    return next((each.code for each in result.baselines if each.label == rival), None)


def _mean(ratios: list[Ratio]) -> Ratio:
    value = geometric_mean(each.value for each in ratios)
    return Ratio(value, Comparison.TIE, any(each.is_modelled for each in ratios))
