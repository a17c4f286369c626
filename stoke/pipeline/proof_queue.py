"""Decides which find to prove next and for how long, and keeps those that are proved."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from stoke.isa.code.goal import Costs
from stoke.isa.code.program import Program
from stoke.search.candidates import Candidate, Standing
from stoke.search.problem import Problem
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted, Undecided, Verdict

_FIRST_ATTEMPT_SECONDS = 0.5
_LONGEST_ATTEMPT_SECONDS = 60.0
_MOST_WASTED = 0.35  # of the time, on attempts that end undecided: the chains need the core
_FINALISTS = 4  # under a timed goal, since the model may be wrong about which is fastest
_LAST_ATTEMPTS = 8
_SINGLE_INSTRUCTION_LATENCY = 4


@dataclass(frozen=True)
class Finalist:
    program: Program
    costs: Costs
    proof: Proved
    origin: str
    seconds: float  # when it was proved
    measured: float | None = None  # its time over the target's, if the search has timed it


class ProofQueue:
    def __init__(self, problem: Problem, seed: int, started: float) -> None:
        self._problem, self._started, self._goal = problem, started, problem.goal
        self._validator = Validator(problem.target, problem.contract, seed)
        self.examples = self._validator.examples
        self._target_costs = problem.costs(problem.target)
        self._proved: list[Finalist] = []  # the best first
        self._failures: Counter[float] = Counter()  # undecided attempts, by score
        self._wasted = 0.0  # their seconds
        self._is_interrupted = False
        self.history = [(0.0, self._goal.score(self._target_costs))]
        self.refuted = self.undecided = 0

    def clock(self) -> float:
        return time.monotonic() - self._started

    @property
    def best(self) -> Costs | None:
        return self._proved[0].costs if self._proved else None

    @property
    def leader(self) -> Finalist | None:
        """The best that is proved, if it beats the target."""
        rank = self._goal.rank
        return self._proved[0] if self.best and rank(self.best) < rank(self._target_costs) else None

    @property
    def costs_to_beat(self) -> Costs:
        return self.leader.costs if self.leader else self._target_costs

    def proved(self, program: Program) -> bool:
        return any(each.program == program for each in self._proved)

    def finalists(self) -> tuple[Finalist, ...]:
        """The best few that differ in cost, and the shortest, which wins if they measure alike."""
        distinct = list(
            {self._goal.rank(each.costs)[:2]: each for each in self._proved[::-1]}.values()
        )
        leaders = distinct[::-1][: _FINALISTS if self._goal.is_timed else 1]
        shortest = min(self._proved, key=lambda each: each.costs.instructions, default=None)
        is_extra = self._goal.is_timed and shortest and shortest not in leaders
        return (*leaders, shortest) if shortest and is_extra else tuple(leaders)

    def has_settled(self, seconds: float) -> bool:
        """Whether one quick instruction, or none, has stood as the best for so long."""
        best = self.costs_to_beat
        is_minimal = best.instructions <= 1 and best.latency <= _SINGLE_INSTRUCTION_LATENCY
        return is_minimal and self.clock() - self.history[-1][0] > seconds

    def has_work(self) -> bool:
        return bool(self._improvements())

    def interrupt(self) -> None:
        self._is_interrupted = True
        self._validator.interrupt()

    def judge_next(self, budget: Budget) -> bool:
        """Whether there was a find to judge. Each attempt on a score gets longer than the last."""
        waiting = self._improvements()
        find = min(waiting, key=self._priority) if waiting else self._runner_up()
        if not find:
            return False
        if budget.seconds is not None:
            if self._failures[find.rank[0]] and self._wasted > _MOST_WASTED * self.clock():
                return False
            patience = _FIRST_ATTEMPT_SECONDS * 2 ** min(8, self._failures[find.rank[0]])
            patience *= max(1, find.costs.instructions / 20)
            budget = Budget(seconds=min(budget.seconds, patience, _LONGEST_ATTEMPT_SECONDS))
        elif find.attempts:
            return False
        return self._judge(find, budget) is not None

    def finish(self, budget_left: Callable[[], Budget]) -> None:
        """Spends what is left on the best finds."""
        tried: set[Candidate] = set()
        while len(tried) < _LAST_ATTEMPTS:
            waiting = [each for each in self._improvements() if each not in tried]
            budget = budget_left()
            if not waiting:
                return
            find = min(waiting, key=self._priority) if budget.seconds else waiting[0]
            tried.add(find)
            if not self._judge(find, budget):
                return

    def judge_attempt(self, program: Program, origin: str, budget: Budget) -> Verdict:
        """Out of turn, whatever it costs, and though no chain has tested it."""
        find = self._problem.find_of(program, self._problem.slots_for([]), origin)
        return self._judge(find, budget) or Undecided("no time was left for its proof")

    def _improvements(self) -> list[Candidate]:
        to_beat = self._goal.rank(self.costs_to_beat)
        finds = self._problem.finds.all()
        return [
            each for each in finds if each.rank < to_beat and each.standing is not Standing.PROVED
        ]

    def _priority(self, find: Candidate) -> tuple[object, ...]:
        """The best goes first, but every time-out gives the next best a turn."""
        return self._failures[find.rank[0]] + min(find.doubts, 1), find.attempts, find.rank

    def _runner_up(self) -> Candidate | None:
        if not self._goal.is_timed:
            return None
        known = {self._goal.rank(each.costs)[:2] for each in self._proved}
        leaders = list(dict.fromkeys(each.rank[:2] for each in self._problem.finds.all()))
        wanted = set(leaders[:_FINALISTS]) - known
        for find in self._problem.finds.all():
            if find.rank[:2] in wanted and find.standing is Standing.TESTED and not find.doubts:
                return find
        return None

    def _judge(self, find: Candidate, budget: Budget) -> Verdict | None:
        """None if it is too late."""
        if self._is_interrupted or (budget.seconds is not None and budget.seconds <= 0):
            return None
        find.attempts += 1
        started = self.clock()
        verdict = self._validator.check(find.program, budget)
        if isinstance(verdict, Proved):
            find.standing, find.doubts = Standing.PROVED, 0
            self._keep(Finalist(find.program, find.costs, verdict, find.origin, self.clock()))
        elif isinstance(verdict, Refuted):
            self.refuted += 1
            self._problem.refute(find, verdict.state)
        else:
            self.undecided += 1
            self._wasted += self.clock() - started
            find.standing = Standing.UNDECIDED
            self._failures[find.rank[0]] += 1
        return verdict

    def _keep(self, finalist: Finalist) -> None:
        self._proved = sorted(
            [*self._proved, finalist], key=lambda each: self._goal.rank(each.costs)
        )
        score = self._goal.score(finalist.costs)
        if score < self.history[-1][1]:
            self.history.append((finalist.seconds, score))
