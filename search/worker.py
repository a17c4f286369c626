"""One thread's share of the search: round after round, it picks a candidate and a strategy."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from stoke.isa.code.admission import objection
from stoke.search.candidates import Candidate
from stoke.search.mcmc.setup import runs_in_unicorn
from stoke.search.restarts import Assignment, RestartPolicy
from stoke.search.state import Context
from stoke.search.statistics import MoveStatistics, SearchStatistics, StrategyStatistics
from stoke.search.strategies.registry import STRATEGIES
from stoke.search.strategies.strategy import Strategy

_STEPS_PER_SECOND = 4_000_000
_UNICORN_PACE = 1 / 500
_SHORTEST_ROUND = 10_000
_LONGEST_ROUND = 250_000
_ROUND_OVERHEAD = 100  # in steps, so that no budget lasts for ever
_CREDIT = 1_000_000  # steps by which a strategy may overrun before that halves its weight

_log = logging.getLogger(__name__)
_Kind = TypeVar("_Kind", bound=Strategy)


@dataclass
class _Account:
    seconds: float = 0.0
    candidates: int = 0
    granted: float = 0.0  # steps
    spent: float = 0.0


class Worker:
    def __init__(self, context: Context) -> None:
        self.context, self._state = context, context.state
        self._policy = RestartPolicy(context.pool, context.rng)
        self._accounts: dict[Strategy, _Account] = {}
        for kind in STRATEGIES:
            self.add(kind)

    def add(self, make: Callable[[Context], _Kind]) -> _Kind:
        self._accounts[strategy := make(self.context)] = _Account()
        return strategy

    def load(self, on_compile: Callable[[], None]) -> None:
        for strategy in self._accounts:
            with self._state.contained(strategy.name):
                strategy.load(on_compile)

    @property
    def pending(self) -> list[Strategy]:
        return [each for each in self._strategies if each.is_pending]

    def poll(self) -> None:
        """Gives each pending strategy a turn, while the budget lasts."""
        for strategy in self.pending:
            if strategy.is_external or self.context.progress() < 1:
                self._run(strategy, Assignment(self._state.best), 0)
            else:
                strategy.is_pending = False

    def round(self, most_steps: int) -> bool:
        """Whether any strategy had something to try."""
        self.poll()
        self.context.counters.steps += _ROUND_OVERHEAD
        steps = min(most_steps, self._draw_steps())
        fallbacks = [*self.context.pool.ranked[:1], self._state.target]
        for assignment in filter(None, [self._policy.next(), *map(Assignment, fallbacks)]):
            weights = {each: self._weight(each, assignment) for each in self._strategies}
            if any(weights.values()):
                (strategy,) = self.context.rng.choices(list(weights), list(weights.values()))
                self._run(strategy, assignment, steps)
                return True
        return False

    def statistics(self) -> SearchStatistics:
        """The pool is shared, so worker 0 reports the finds of all."""
        counters, inherited = self.context.counters, dict(self._state.job.inherited)
        finds = dict(self.context.pool.finds) if self.context.index == 0 else {}
        finders = [finds[each].origin.rpartition("+")[2] for each in finds if each not in inherited]
        return SearchStatistics(
            counters.proposals,
            counters.evaluated,
            counters.seconds,
            enumerated=counters.enumerated,
            strategies=tuple(
                StrategyStatistics(each.name, own.seconds, own.candidates, finders.count(each.name))
                for each, own in self._accounts.items()
            ),
            moves=tuple(
                MoveStatistics(name, proposed, counters.accepted[name])
                for name, proposed in counters.proposed.items()
            ),
        )

    @property
    def _strategies(self) -> list[Strategy]:
        return [each for each in self._accounts if not self._state.is_off(each.name)]

    @property
    def _pace(self) -> float:
        return _UNICORN_PACE if runs_in_unicorn(self._state) else 1.0

    def _draw_steps(self) -> int:
        """Early rounds are short, so that every strategy soon has had its turn."""
        done = self.context.counters.steps / self._pace
        longest = min(_LONGEST_ROUND, _SHORTEST_ROUND + done / 40)
        return int(self._pace * longest * self.context.rng.uniform(0.3, 1))

    def _weight(self, strategy: Strategy, assignment: Assignment) -> float:
        """One whose rounds overrun is drawn less often, so that weights are shares of the time."""
        account = self._accounts[strategy]
        if strategy.changes_algorithm == assignment.changes_algorithm:
            with self._state.contained(strategy.name):
                thrift = (account.granted + _CREDIT) / (account.spent + _CREDIT)
                return strategy.weight(assignment.parent) * min(1, thrift)
        return 0.0

    def _run(self, strategy: Strategy, assignment: Assignment, steps: int) -> None:
        account, counters = self._accounts[strategy], self.context.counters
        started, first_step = time.thread_time(), counters.steps
        with self._state.contained(strategy.name):
            for candidate in strategy.propose(assignment.parent, steps):
                if self._accept(candidate, strategy.makes_roots):
                    account.candidates += 1
                    assignment.descent.offer(candidate)
        seconds = time.thread_time() - started
        account.seconds += seconds
        account.granted += steps
        if self._state.job.budget.iterations is None:
            account.spent += seconds * _STEPS_PER_SECOND * self._pace
        else:  # with no look at the clock, so that a seed gives one result
            account.spent += counters.steps - first_step

    def _accept(self, candidate: Candidate, is_root: bool) -> bool:
        """Whether it is new, and goes on to the prover."""
        if candidate.is_attempt:
            self._state.attempts.append(candidate)
            self.context.pool.has_changed.set()
            return True
        if cause := objection(self._state.job, candidate.program):
            _log.debug("a candidate of %s is no rewrite: %s", candidate.origin, cause)
            return False
        return self.context.pool.add(candidate, is_root=is_root)
