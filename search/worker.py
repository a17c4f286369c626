"""One core's share of the search: round after round, it picks a program and a tactic for it."""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress

from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.search.candidates import Candidate, Standing
from stoke.search.problem import Problem
from stoke.search.restarts import Assignment, RestartPolicy
from stoke.search.seeds import Seed, descended
from stoke.search.strategies.cones.strategy import (
    CANDIDATES_PER_PROPOSAL,
    change_algorithm,
    enumerate_cone,
    synthesize_cone,
)
from stoke.search.strategies.context import LONGEST_WALKED, Context
from stoke.search.strategies.packs.strategy import vectorize
from stoke.search.strategies.whole import optimize, repair, synthesize
from stoke.search.strategies.windows import optimize_windows, synthesize_window

Tactic = Callable[[Context, Candidate, int], Iterator[Array]]

SHARES: dict[Tactic, float] = {
    optimize: 5.0,
    synthesize: 2.0,
    optimize_windows: 4.0,
    synthesize_window: 1.0,
    synthesize_cone: 1.0,
    enumerate_cone: 3.0,
}
CHANCE_OF_VECTORS = 0.6

_CLASSIC_SHARES: dict[Tactic, float] = {optimize: 3.0, synthesize: 1.0}
_UNICORN_PACE = 1 / 500
_SHORTEST_ROUND = 10_000
_LONGEST_ROUND = 250_000
_ROUND_OVERHEAD = 100  # in proposals, so that no budget lasts for ever


class Worker:
    def __init__(self, problem: Problem, seed: int, engine: str) -> None:
        self._problem, self._rng = problem, random.Random(seed)
        # Unicorn runs VEX code wrongly or not at all.
        self._in_unicorn = engine == "unicorn" and not problem.uses_vectors
        self._bench = Context(problem, self._rng, in_unicorn=self._in_unicorn)
        self._rounds = 0
        self._agenda = RestartPolicy(problem.finds, self._rng, may_vectorize=bool(problem.runs))

    @property
    def proposals(self) -> int:
        return sum(int(walker.chain.proposals) for walker in self._bench.walkers)

    @property
    def evaluated(self) -> int:
        return sum(int(walker.chain.evaluated) for walker in self._bench.walkers)

    @property
    def walking_seconds(self) -> float:
        return sum(walker.seconds for walker in self._bench.walkers)

    @property
    def enumerated(self) -> int:
        return self._bench.enumerator.tried

    @property
    def iterations(self) -> int:
        """All its work so far, in proposals."""
        enumeration = self.enumerated // CANDIDATES_PER_PROPOSAL
        return self.proposals + enumeration + _ROUND_OVERHEAD * self._rounds

    def adopt(self, program: Program, origin: str, standing: Standing = Standing.TESTED) -> None:
        """Takes a program from elsewhere as a start, if it passes the tests."""
        if self._problem.allows(program):
            slots = self._bench.slots_for(program)
            if self._bench.passes(slots):
                find = self._problem.find_of(program, slots, origin)
                find.standing = standing
                self._problem.finds.add(find, is_root=True)

    def round(self, most_steps: int) -> None:
        self._rounds += 1
        steps = min(most_steps, self._draw_steps())
        with suppress(UnsupportedError):  # a program that the engine cannot hold
            self._spend(steps)

    def _spend(self, steps: int) -> None:
        if self._rounds % 2 and (lead := self._problem.leads.take()):
            self._follow(lead, steps)
        elif assignment := self._agenda.next():
            self._work_on(assignment, steps)
        else:
            for slots in synthesize(self._bench, None, steps):
                self._report(slots, None, "mcmc")

    def _work_on(self, assignment: Assignment, steps: int) -> None:
        parent = assignment.parent
        if parent.standing is not Standing.PROVED and not self._bench.passes(parent.slots):
            self._problem.finds.refute(parent)
            assignment.line.head = None
            return
        if not assignment.seeks_algorithm or self._in_unicorn:
            tactic = self._pick_tactic(len(parent.slots))
        elif self._problem.runs and self._rng.random() < CHANCE_OF_VECTORS:
            tactic = vectorize
        else:
            tactic = change_algorithm
        origin = "enumeration" if tactic is enumerate_cone else "mcmc"
        if tactic is not synthesize:
            origin = descended(parent.origin, origin)
        for slots in tactic(self._bench, parent, steps):
            if find := self._report(slots, parent, origin):
                assignment.line.offer(find)

    def _follow(self, lead: Seed, steps: int) -> None:
        if not self._problem.allows(lead.program):
            return
        if not lead.rounds and lead.standing is not Standing.REFUTED:
            self.adopt(lead.program, lead.origin, lead.standing)
        for slots in repair(self._bench, self._bench.slots_for(lead.program), steps):
            self._report(slots, None, descended(lead.origin, "mcmc"))

    def _draw_steps(self) -> int:
        """Early rounds are short, so that every tactic soon has had its turn."""
        pace = _UNICORN_PACE if self._in_unicorn else 1.0
        longest = min(_LONGEST_ROUND, _SHORTEST_ROUND + self.iterations / pace / 40)
        return int(pace * longest * self._rng.uniform(0.3, 1))

    def _pick_tactic(self, length: int) -> Tactic:
        """A window is no use on a short program, nor a walk of the whole on a long one."""
        fit: dict[Tactic, float] = {
            optimize: 0 if length > LONGEST_WALKED else min(1, 10 / (length + 1)),
            synthesize: max(0.25, min(1, 30 / (length + 1)) ** 2),
            optimize_windows: min(3, max(0, length - 4) / 8),
            synthesize_window: min(1, max(0, length - 4) / 8),
        }
        shares = _CLASSIC_SHARES if self._in_unicorn else SHARES
        weights = [share * fit.get(tactic, 1) for tactic, share in shares.items()]
        return self._rng.choices(list(shares), weights)[0]

    def _report(self, slots: Array, parent: Candidate | None, origin: str) -> Candidate | None:
        problem = self._problem
        with suppress(UnsupportedError):
            program = problem.program_in(slots)
            if problem.allows(program) and not problem.finds.is_known(program):
                find = problem.find_of(program, slots, origin)
                if parent and parent.standing is not Standing.PROVED:
                    find.doubts = parent.doubts + (parent.standing is Standing.UNDECIDED)
                problem.finds.add(find)
                return find
        return None
