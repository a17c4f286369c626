"""Programs from outside the search, right or wrong, from which chains are yet to start."""

import threading
from collections import deque
from dataclasses import dataclass, replace

from stoke.isa.code.program import Program
from stoke.search.candidates import Standing

_ROUNDS_FOR_A_LEAD = 24
_OUTSIDERS = ("model", "start")


@dataclass(frozen=True)
class Seed:
    program: Program
    origin: str
    standing: Standing
    rounds: int = 0  # that it has had


class Seeds:
    """They take turns, a new one first. Safe to share between threads."""

    def __init__(self) -> None:
        self._waiting: deque[Seed] = deque()
        self._known: set[Program] = set()
        self._lock = threading.Lock()

    def add(self, program: Program, origin: str, standing: Standing) -> None:
        with self._lock:
            if program not in self._known:
                self._known.add(program)
                self._waiting.appendleft(Seed(program, origin, standing))

    def take(self) -> Seed | None:
        with self._lock:
            lead = self._waiting.popleft() if self._waiting else None
            if lead and lead.rounds + 1 < _ROUNDS_FOR_A_LEAD:
                self._waiting.append(replace(lead, rounds=lead.rounds + 1))
            return lead


def descended(origin: str, tactic: str) -> str:
    """The origin of what a tactic made of a program. An outsider keeps its share of the credit."""
    ancestor = origin.partition("+")[0]
    return f"{ancestor}+{tactic}" if ancestor in _OUTSIDERS else tactic
