"""The programs that may be rewrites, shared by the workers and the prover."""

import random
import threading
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from stoke.isa.code.goal import Costs
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import listing
from stoke.search.attempts import Attempt, ProofStatus

_LEVELS = 8  # how many different scores are kept
_PER_LEVEL = 5
_MOST_MEASURED = 8
_CHANCE_OF_BEST_LEVEL = 0.65
_CHANCE_OF_PROVED = 0.3


@dataclass(eq=False)
class Candidate:
    """A program that is believed to be a rewrite. It has no `status` until the prover has tried."""

    job: Job = field(repr=False)
    program: Program
    origin: str  # the strategy that made it, after `start+` or `model+` if it comes from an attempt
    measured: float | None = None  # its score by the clock, as a fraction of the target's
    is_attempt: bool = False  # a user's or a model's: judged whatever it costs, and reported
    undecided_ancestors: int = 0
    status: ProofStatus | None = None
    detail: str = "no time was left for its proof"  # of the status
    proof_tries: int = 0

    @cached_property
    def costs(self) -> Costs:
        return self.job.costs(self.program)

    @cached_property
    def rank(self) -> tuple[float, ...]:
        """The goal's sort key, by the model. Its first entry is the goal's score."""
        return self.job.goal.rank(self.costs)

    @cached_property
    def length(self) -> int:
        return self.program.instruction_count

    @property
    def is_proved(self) -> bool:
        return self.status is ProofStatus.PROVED

    def as_attempt(self) -> Attempt:
        asm = "".join(f"{line}\n" for line in listing(self.program))
        return Attempt(self.origin, self.status or ProofStatus.UNDECIDED, self.detail, asm)


class CandidatePool:
    """Safe to share between threads: its lists are replaced or appended to, never edited."""

    def __init__(self) -> None:
        self.ranked: list[Candidate] = []  # the best by the model first
        self.measured: list[Candidate] = []  # the best by the clock first
        self.roots: list[Candidate] = []  # where a restart may begin
        self.finds: dict[Program, Candidate] = {}  # see `StrategyStatistics`
        self.has_changed = threading.Event()
        self._refuted: set[Program] = set()
        self._lock = threading.Lock()

    def add(self, new: Candidate, *, is_root: bool = False) -> bool:
        """Whether its program is new. A known one only takes over its measurement."""
        program = new.program
        if program in self._refuted or (self._known(program) and new.measured is None):
            return False
        rank = new.rank  # which takes a while, and so is worked out before the lock is taken
        with self._lock:
            known = self._known(program) or new
            if known is new:
                if self.ranked and rank < self.ranked[0].rank:
                    self.finds[program] = new
                # Of equals the newer stays, so that chains keep starting from somewhere else.
                self.ranked = _thinned(sorted([new, *self.ranked], key=lambda each: each.rank))
            if new.measured is not None:
                known.measured = new.measured
                timed = dict.fromkeys([*self.measured, known])
                self.measured = sorted(timed, key=lambda each: each.measured or 0)[:_MOST_MEASURED]
                if self.measured[0] is new and new.measured < 1:
                    self.finds[program] = new
            if is_root:
                self.roots.append(known)
        self.has_changed.set()
        return known is new

    def _known(self, program: Program) -> Candidate | None:
        kept = (each for each in self.ranked + self.measured if each.program == program)
        return self.finds.get(program) or next(kept, None)

    def refute(self, wrong: Candidate, detail: str) -> None:
        with self._lock:
            wrong.status, wrong.detail = ProofStatus.WRONG, detail
            self._refuted.add(wrong.program)
            self.finds.pop(wrong.program, None)
            self.ranked, self.measured, self.roots = (
                [each for each in kept if each is not wrong]
                for kept in (self.ranked, self.measured, self.roots)
            )

    def pick(self, rng: random.Random) -> Candidate | None:
        """One to start from: mostly among the best, and at times the best that is surely right."""
        kept = self.ranked
        is_in_doubt = any(each.status is ProofStatus.UNDECIDED for each in kept)
        if rng.random() < _CHANCE_OF_PROVED and is_in_doubt:
            kept = [each for each in kept if each.is_proved] or kept
        levels = [list(level) for _, level in groupby(kept, key=lambda each: each.rank[0])]
        for level in levels:
            if level is levels[-1] or rng.random() < _CHANCE_OF_BEST_LEVEL:
                return rng.choice(level)
        return None


def _thinned(ranked: list[Candidate]) -> list[Candidate]:
    """Programs that may never be proved must not crowd out those that can be."""
    kept = []
    sizes: dict[bool, Counter[float]] = {False: Counter(), True: Counter()}
    best_proved = next((each for each in ranked if each.is_proved), None)
    for position, candidate in enumerate(ranked):
        levels, score = sizes[candidate.undecided_ancestors > 0], candidate.rank[0]
        has_room = levels[score] < _PER_LEVEL if score in levels else len(levels) < _LEVELS
        is_repeat = position > 1 and ranked[position - 2].rank == candidate.rank
        if candidate is best_proved or (has_room and (candidate.proof_tries or not is_repeat)):
            levels[score] += 1
            kept.append(candidate)
    return kept
