"""The programs that pass every test case so far, shared by the chains and the prover."""

import random
import threading
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby

from stoke.isa.code.goal import Costs
from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array

_LEVELS = 8  # how many different scores are kept
_PER_LEVEL = 5
_CHANCE_OF_BEST_LEVEL = 0.65


class Standing(Enum):
    TESTED = auto()
    PROVED = auto()
    UNDECIDED = auto()
    REFUTED = auto()


@dataclass(eq=False)
class Candidate:
    """`rank` is the goal's sort key, and its first entry the goal's score."""

    program: Program
    slots: Array = field(repr=False)
    costs: Costs
    rank: tuple[float, ...]
    origin: str
    standing: Standing = Standing.TESTED
    doubts: int = 0  # how many of the programs that it comes from the prover could not decide
    attempts: int = 0


class CandidatePool:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._kept: list[Candidate] = []  # the best first
        self.roots: list[Candidate] = []  # where a restart may begin
        self._refuted: set[Program] = set()
        self._lock = threading.Lock()
        self.news = threading.Event()

    def all(self) -> list[Candidate]:
        return self._kept

    def is_known(self, program: Program) -> bool:
        return program in self._refuted or any(each.program == program for each in self._kept)

    def add(self, find: Candidate, *, is_root: bool = False) -> None:
        """Of equals the newer stays, so that chains keep starting from somewhere else."""
        with self._lock:
            ranked = sorted([find, *self._kept], key=lambda each: each.rank)
            self._kept = _thinned(ranked)
            if is_root:
                self.roots.append(find)
        self.news.set()

    def refute(self, find: Candidate) -> None:
        with self._lock:
            find.standing = Standing.REFUTED
            self._refuted.add(find.program)
            self._kept = [each for each in self._kept if each is not find]
            self.roots = [each for each in self.roots if each is not find]

    def pick(self, rng: random.Random) -> Candidate | None:
        """One to start from: mostly among the best, and at times the best that is surely right."""
        kept = self._kept
        if rng.random() < 0.3 and any(each.standing is Standing.UNDECIDED for each in kept):
            kept = [each for each in kept if each.standing is Standing.PROVED] or kept
        levels = [list(level) for _, level in groupby(kept, key=lambda each: each.rank[0])]
        for level in levels:
            if level is levels[-1] or rng.random() < _CHANCE_OF_BEST_LEVEL:
                return rng.choice(level)
        return None


def _thinned(ranked: list[Candidate]) -> list[Candidate]:
    """Programs that may never be proved must not crowd out those that can be."""
    kept = []
    sizes: dict[bool, Counter[float]] = {False: Counter(), True: Counter()}
    best_proved = next((each for each in ranked if each.standing is Standing.PROVED), None)
    for position, find in enumerate(ranked):
        levels, score = sizes[find.doubts > 0], find.rank[0]
        has_room = levels[score] < _PER_LEVEL if score in levels else len(levels) < _LEVELS
        is_repeat = position > 1 and ranked[position - 2].rank == find.rank
        if find is best_proved or (has_room and not (is_repeat and not find.attempts)):
            levels[score] += 1
            kept.append(find)
    return kept
