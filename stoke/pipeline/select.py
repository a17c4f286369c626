"""Choosing what to report among the proved finalists: by measurement where the CPU can."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from stoke.isa.code.goal import Costs, Goal, speedup
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import host_features
from stoke.isa.machine.native import can_run_natively
from stoke.isa.measure.measurement import Comparison, Measurement, NotMeasured, compare
from stoke.isa.measure.pattern import call_pattern
from stoke.pipeline.cegis import Finalist
from stoke.pipeline.job import Part
from stoke.pipeline.listings import timings_of
from stoke.ratios import LEAST_SPEEDUP, compare_costs

Timings = dict[Program, Measurement]
# Times programs side by side. The first is the target.
Timer = Callable[[Sequence[Program]], list[Measurement] | NotMeasured]

_MOST_TIMED = 6  # of the model's picks, and as many of the search's own timings
_MOST_CONFIRMED = 3
_CONFIRMATIONS = 2
# Seconds for one timing. It comes on top of the budget, so a very short search gets a short one.
_SAMPLING_SHARE, _LEAST_SAMPLING, _MOST_SAMPLING = 0.04, 0.004, 0.04
_LONGEST_TIMED_ALONE = 1000  # instructions with branches, whose inputs take long to make
_NEGLIGIBLE = 0.02  # nops for each instruction
_LEAST_IN_A_PATCHED_LOOP = 1.05
_CLEAR_WIN = 1.12  # a speed-up that needs no second look

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    """No `winner` means that the target stays. `slower` counts the model's picks that lost."""

    winner: Finalist | None
    measured: Timings = field(default_factory=dict)
    not_measured: str | None = None
    slower: int = 0
    refused: str | None = None  # why a gain could not take the target's place
    interrupted: bool = False


def select(
    part: Part, finalists: Sequence[Finalist], deadline: float, bystanders: Sequence[Program] = ()
) -> Choice:
    """`bystanders` are timed too, but cannot win. Past the deadline, nothing is timed twice."""
    job, costs = part.job, part.target_costs
    gains = [each for each in finalists if _is_gain(job.goal, costs, each.costs)]
    # Any other region is timed apart from its neighbours, so it has to be worse in nothing.
    is_timed_as_run = part.region is None or bool(job.loop) or _is_kernel(job)
    if job.goal.is_timed and not is_timed_as_run:
        gains = [each for each in gains if _dominates(each.costs, costs)]
    is_open = is_timed_as_run or part.exceeds_march
    hopefuls = [each for each in finalists if is_open or each in gains]
    misfits = {each.program: misfit(part, each.program) for each in hopefuls}
    fitting = [each for each in hopefuls if not misfits[each.program]]
    contest = Contest(job.goal, job.target, costs, fitting, deadline)
    seeds, share = itertools.count(job.seed), (job.budget.seconds or math.inf) * _SAMPLING_SHARE
    seconds = min(max(share, _LEAST_SAMPLING), _MOST_SAMPLING)
    try:
        if not job.measure:
            choice = contest.by_model("--no-measure was given")
        elif not fitting and job.target.has_branches and costs.instructions > _LONGEST_TIMED_ALONE:
            choice = contest.by_model("nothing was found, and code this long is slow to time")
        elif not is_timed_as_run and (not fitting or time.monotonic() > deadline):
            choice = contest.by_model("no time was left")
        else:
            choice = contest.by_measurement(
                lambda programs: timings_of(job, programs, next(seeds), seconds), bystanders
            )
    except KeyboardInterrupt:
        choice = replace(contest.by_model("timing was interrupted"), interrupted=True)
    if part.exceeds_march and fitting and not choice.winner:
        return replace(choice, winner=min(fitting, key=lambda each: job.goal.rank(each.costs)))
    if choice.winner and (doubt := _doubt_in_loop(part, choice.winner.program, choice)):
        return replace(choice, winner=None, refused=doubt)
    refusals = (misfits[each.program] for each in gains if not choice.winner)
    return replace(choice, refused=next(filter(None, refusals), None))


def _doubt_in_loop(part: Part, rewrite: Program, choice: Choice) -> str | None:
    """The model cannot vouch for a loop. In a patch, the new layout may outweigh a small gain."""
    job, is_in_loop = part.job, bool(part.region and part.region.depth)
    can_run = can_run_natively() and rewrite.features | job.target.features <= host_features()
    if not (is_in_loop and job.goal.is_timed and job.measure and can_run) or choice.interrupted:
        return None
    if choice.not_measured:
        return f"its loop was not timed: {choice.not_measured}"
    old, new = (choice.measured[p].applied_to(part.target_costs) for p in (job.target, rewrite))
    is_doubtful = part.slot and speedup(job.goal, old, new) < _LEAST_IN_A_PATCHED_LOOP
    return "it gains too little to be sure of in a patched loop" if is_doubtful else None


def misfit(part: Part, rewrite: Program) -> str | None:
    """Why a patch cannot put the rewrite in the part's place."""
    if part.slot is None:
        return None
    placed = (
        part.region.replaced_by(rewrite, part.job) if part.region else {part.slot.steps: rewrite}
    )
    try:
        overheads = [replace(part.slot, steps=at).overhead(each) for at, each in placed.items()]
    except UnsupportedError as error:
        return str(error)
    is_after_loop = part.job.loop and part.job.loop.hoists
    nops = [] if is_after_loop else [build("nop")] * overheads[0]
    goal, is_negligible = part.job.goal, len(nops) <= _NEGLIGIBLE * rewrite.instruction_count
    if is_negligible or goal is Goal.BYTES or part.exceeds_march:
        return None
    if _is_gain(goal, part.target_costs, part.job.costs(_followed_by(rewrite, nops))):
        return None
    if part.slot.keeps(placed[part.slot.steps]):
        return "the nops that would fill its place cancel its gain"
    return "it does not fit, and the jump to a new place would cancel its gain"


def _followed_by(rewrite: Program, nops: list[Instruction]) -> Program:
    end = len(rewrite.instructions) - (rewrite.instructions[-1:] == (build("ret"),))
    return Program((*rewrite.instructions[:end], *nops, *rewrite.instructions[end:]))


def _is_kernel(job: Job) -> bool:
    return call_pattern(job.target, job.contract).is_kernel


def _dominates(after: Costs, before: Costs) -> bool:
    figures = ("instructions", "latency", "throughput")
    return all(getattr(after, each) <= getattr(before, each) for each in figures)


def _is_gain(goal: Goal, before: Costs, after: Costs) -> bool:
    """By the model. Under a timed goal, a tie is a gain only if it saves an instruction."""
    outcome = compare_costs(goal, before, after)
    is_shorter = goal.is_timed and after.instructions < before.instructions
    return outcome is Comparison.BETTER or (outcome is Comparison.TIE and is_shorter)


@dataclass(frozen=True)
class Contest:
    goal: Goal
    target: Program
    costs: Costs  # the target's, by the model
    finalists: Sequence[Finalist]
    deadline: float = math.inf

    def by_model(self, reason: str) -> Choice:
        return Choice(next(filter(self._is_gain, self._ranked()), None), not_measured=reason)

    def by_measurement(self, timer: Timer, bystanders: Sequence[Program] = ()) -> Choice:
        """Each of the `bystanders` is timed too, in a run of its own beside the target.

        In one run with the finalists, its branches would change the loop around all of them.
        """
        entrants = self._entrants()
        programs = list(dict.fromkeys([self.target, *(each.program for each in entrants)]))
        figures = timer(programs)
        if isinstance(figures, NotMeasured):
            _log.info("nothing was timed: %s", figures.reason)
            return self.by_model(figures.reason)
        measured = dict(zip(programs, figures, strict=True))
        for bystander in (each for each in bystanders if each not in measured):
            if not isinstance(pair := timer([self.target, bystander]), NotMeasured):
                measured[bystander] = pair[1]
        if not self.goal.is_timed:
            return Choice(self._fastest(entrants, measured) if entrants else None, measured)

        for each in entrants:
            speed = self._speedup(each, measured)
            _log.info("timed at %.3fx: a finalist from %s (%s)", speed, each.origin, each.costs)
        hopefuls = [each for each in entrants if self._passes(each, measured)]
        losers = [each for each in entrants if each not in hopefuls]
        for _ in range(min(len(hopefuls), _MOST_CONFIRMED)):
            fastest = self._fastest(hopefuls, measured)
            if typical := self._confirmed(fastest, measured, timer):
                return Choice(fastest, measured | typical, slower=self._slower(losers, measured))
            hopefuls.remove(fastest)
            losers.append(fastest)
        return Choice(None, measured, slower=self._slower(losers, measured))

    def _ranked(self) -> list[Finalist]:
        """Best by the model first. A goal that counts admits only the least count, if a gain."""
        others = [each for each in self.finalists if each.program != self.target]
        others.sort(key=lambda each: self.goal.rank(each.costs))
        if self.goal.is_timed or not others:
            return others
        score = self.goal.score
        least = min(score(others[0].costs), score(self.costs) - 1)
        return [each for each in others if score(each.costs) <= least]

    def _entrants(self) -> list[Finalist]:
        """Those that the search has timed, whatever the model says; then the model's best."""
        ranked = self._ranked()
        timed = sorted((each for each in ranked if each.measured), key=lambda f: f.measured or 0)
        return timed[:_MOST_TIMED] + [each for each in ranked if not each.measured][:_MOST_TIMED]

    def _is_gain(self, finalist: Finalist) -> bool:
        return _is_gain(self.goal, self.costs, finalist.costs)

    def _slower(self, losers: list[Finalist], measured: Timings) -> int:
        return sum(self._is_gain(each) and self._speedup(each, measured) < 1 for each in losers)

    def _passes(self, finalist: Finalist, measured: Timings) -> bool:
        """The clock decides. A tie needs fewer instructions, and the model's consent."""
        outcome = compare(self.goal, measured[finalist.program], measured[self.target])
        if outcome is Comparison.BETTER and self._speedup(finalist, measured) > LEAST_SPEEDUP:
            return True
        is_shorter = finalist.costs.instructions < self.costs.instructions
        return outcome is not Comparison.WORSE and is_shorter and self._is_gain(finalist)

    def _fastest(self, finalists: list[Finalist], measured: Timings) -> Finalist:
        """The first of those that tie with the quickest."""
        best = measured[max(finalists, key=lambda each: self._speedup(each, measured)).program]
        return next(
            each
            for each in finalists
            if compare(self.goal, measured[each.program], best) is not Comparison.WORSE
        )

    def _confirmed(self, finalist: Finalist, first: Timings, timer: Timer) -> Timings | None:
        """The best of several may have been lucky, so a narrow win is timed again.

        The answer is the run with the median speed-up, or None if the finalist fails one.
        """
        pair, runs = [self.target, finalist.program], [first]
        is_clear = self._is_gain(finalist) and self._speedup(finalist, first) > _CLEAR_WIN
        while not is_clear and len(runs) <= _CONFIRMATIONS and time.monotonic() < self.deadline:
            figures = timer(pair)
            if isinstance(figures, NotMeasured):
                return None
            runs.append(dict(zip(pair, figures, strict=True)))
            if not self._passes(finalist, runs[-1]):
                return None
        typical = sorted(runs, key=lambda run: self._speedup(finalist, run))[(len(runs) - 1) // 2]
        return typical if self._speedup(finalist, typical) * LEAST_SPEEDUP > 1 else None

    def _speedup(self, finalist: Finalist, measured: Timings) -> float:
        before, after = (
            measured[p].applied_to(self.costs) for p in (self.target, finalist.program)
        )
        return speedup(self.goal if self.goal.is_timed else Goal.SPEED, before, after)
