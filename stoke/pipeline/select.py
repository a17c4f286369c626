"""Choosing what to report among the proved finalists: by measurement where the CPU can."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from stoke.isa.code.goal import Costs, Goal, positive_score
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.measure.measure import measure
from stoke.isa.measure.measurement import Comparison, Measurement, NotMeasured, compare
from stoke.pipeline.cegis import Finalist
from stoke.pipeline.job import Part

# Times programs side by side. The first is the target.
Stopwatch = Callable[[Sequence[Program]], list[Measurement] | NotMeasured]

_MOST_TIMED = 6
_MOST_CONFIRMED = 3
_CONFIRMATIONS = 2
_CLEAR_WIN = 0.8  # a ratio of scores below which a win needs no second look
_STEADY_LOSS = 1.02  # a median ratio above which a run of ties is a loss
# Seconds for one timing. It comes on top of the budget, so a very short search gets a short one.
_SAMPLING_SHARE, _LEAST_SAMPLING, _MOST_SAMPLING = 0.04, 0.004, 0.04


@dataclass(frozen=True)
class Choice:
    """No `winner` means that the target stays. `slower` counts the model's picks that lost."""

    winner: Finalist | None
    measured: dict[Program, Measurement] = field(default_factory=dict)
    not_measured: str | None = None
    slower: int = 0
    refused: str | None = None  # why a gain could not take the target's place
    interrupted: bool = False


def select(part: Part, finalists: Sequence[Finalist], bystanders: Sequence[Program] = ()) -> Choice:
    """`bystanders` are timed too, but cannot win."""
    job, costs = part.job, part.costs(part.job.target)
    gains = [each for each in finalists if _is_gain(part, each.costs, costs)]
    # A region is timed apart from its neighbours, so there the clock may only veto the model.
    misfits = {each: misfit(part, each.program) for each in (gains if part.region else finalists)}
    contest = Contest(job.goal, job.target, costs, [each for each in misfits if not misfits[each]])
    seeds = itertools.count(job.seed)
    seconds = (job.budget.seconds or math.inf) * _SAMPLING_SHARE
    seconds = min(max(seconds, _LEAST_SAMPLING), _MOST_SAMPLING)
    try:
        if not job.measure:
            choice = contest.by_model("--no-measure was given")
        elif part.region and not contest.finalists:
            choice = Choice(None)
        else:
            choice = contest.by_measurement(
                lambda programs: measure(programs, job.contract, next(seeds), seconds), bystanders
            )
    except KeyboardInterrupt:
        choice = replace(contest.by_model("timing was interrupted"), interrupted=True)
    refusals = (misfits[each] for each in gains if not choice.winner)
    return replace(choice, refused=next(filter(None, refusals), None))


def misfit(part: Part, rewrite: Program) -> str | None:
    """Why a patch cannot put the rewrite in the part's place."""
    if part.slot is None:
        return None
    try:
        part.slot.edits(rewrite)
    except UnsupportedError as error:
        return str(error)
    nops = [build("nop") for _ in part.slot.nops(rewrite)]
    if nops and part.job.goal is not Goal.BYTES:
        padded = Program((*rewrite, *nops))
        if not _is_gain(part, part.costs(padded), part.costs(part.job.target)):
            return "the nops that would fill its place cancel its gain"
    return None


def _is_gain(part: Part, after: Costs, before: Costs) -> bool:
    """A region must gain more than a few bytes, unless they are the goal."""
    goal, figures = part.job.goal, 2 if part.region else None
    return goal.rank(after)[:figures] < goal.rank(before)[:figures]


@dataclass(frozen=True)
class Contest:
    goal: Goal
    target: Program
    costs: Costs  # the target's, by the model
    finalists: Sequence[Finalist]

    def by_model(self, reason: str) -> Choice:
        gains = [each for each in self._entrants() if self._is_modelled_better(each)]
        return Choice(gains[0] if gains else None, not_measured=reason)

    def by_measurement(self, stopwatch: Stopwatch, bystanders: Sequence[Program] = ()) -> Choice:
        """Each of the `bystanders` is timed too, in a run of its own beside the target.

        In one run with the finalists, its branches would change the loop around all of them.
        """
        entrants = self._entrants()[:_MOST_TIMED]
        programs = list(dict.fromkeys([self.target, *(each.program for each in entrants)]))
        figures = stopwatch(programs)
        if isinstance(figures, NotMeasured):
            return self.by_model(figures.reason)
        measured = dict(zip(programs, figures, strict=True))
        for bystander in (each for each in bystanders if each not in measured):
            if not isinstance(pair := stopwatch([self.target, bystander]), NotMeasured):
                measured[bystander] = pair[1]
        if not self.goal.is_timed:
            return Choice(self._fastest(entrants, measured) if entrants else None, measured)

        hopefuls = [each for each in entrants if self._passes(each, measured)]
        losers = [each for each in entrants if each not in hopefuls]
        winner = None
        for _ in range(min(len(hopefuls), _MOST_CONFIRMED)):
            fastest = self._fastest(hopefuls, measured)
            if self._holds_up(fastest, measured, stopwatch):
                winner = fastest
                break
            hopefuls.remove(fastest)
            losers.append(fastest)
        return Choice(winner, measured, slower=sum(map(self._is_modelled_better, losers)))

    def _entrants(self) -> list[Finalist]:
        """Best by the model first. A goal that counts admits only the least count, if a gain."""
        others = [each for each in self.finalists if each.program != self.target]
        others.sort(key=lambda each: self.goal.rank(each.costs))
        if self.goal.is_timed or not others:
            return others
        score = self.goal.score
        least = min(score(others[0].costs), score(self.costs) - 1)
        return [each for each in others if score(each.costs) <= least]

    def _is_modelled_better(self, finalist: Finalist) -> bool:
        return self.goal.rank(finalist.costs) < self.goal.rank(self.costs)

    def _passes(self, finalist: Finalist, measured: dict[Program, Measurement]) -> bool:
        """The clock decides. A tie goes to what the model prefers, unless that is longer."""
        outcome = compare(self.goal, measured[finalist.program], measured[self.target])
        if outcome is Comparison.TIE:
            is_longer = finalist.costs.instructions > self.costs.instructions
            return self._is_modelled_better(finalist) and not is_longer
        return outcome is Comparison.BETTER

    def _fastest(self, finalists: list[Finalist], measured: dict[Program, Measurement]) -> Finalist:
        """The first, and so the model's best, of those that tie with the quickest."""
        best = min((measured[each.program] for each in finalists), key=self._score)
        return next(
            each
            for each in finalists
            if compare(self.goal, measured[each.program], best) is not Comparison.WORSE
        )

    def _holds_up(
        self, finalist: Finalist, measured: dict[Program, Measurement], stopwatch: Stopwatch
    ) -> bool:
        """The best of several may just have been lucky, so a narrow win is timed again."""
        pair = [self.target, finalist.program]
        ratios = [self._score(measured[finalist.program]) / self._score(measured[self.target])]
        outcome = compare(self.goal, measured[finalist.program], measured[self.target])
        is_undisputed = outcome is Comparison.BETTER and self._is_modelled_better(finalist)
        if is_undisputed and ratios[0] < _CLEAR_WIN:
            return True
        for _ in range(_CONFIRMATIONS):
            figures = stopwatch(pair)
            if isinstance(figures, NotMeasured):
                return False
            if not self._passes(finalist, dict(zip(pair, figures, strict=True))):
                return False
            ratios.append(self._score(figures[1]) / self._score(figures[0]))
        return median(ratios) <= _STEADY_LOSS

    def _score(self, measurement: Measurement) -> float:
        goal = self.goal if self.goal.is_timed else Goal.SPEED
        return positive_score(goal, measurement.applied_to(self.costs))
