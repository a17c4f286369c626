"""Which program a core works on next.

Most rounds start from one of the best finds. When those stop improving, part of the time goes to
two lines of the core's own, each followed for as long as it improves: one restarts from the
target, and the other from a new algorithm for a part of the target.
"""

import random
from dataclasses import dataclass

from stoke.search.candidates import Candidate, CandidatePool

RESTART_SHARE = 0.27
CHANGE_SHARE = 0.3

_PATIENCE = 8  # rounds without a gain, and one more for every two instructions
_WHILE_GAINING = 0.25  # of their shares, the lines get only this until the best finds stall
_LONGEST_RESTARTED = 40  # a longer program takes too long to catch up
_SHORTEST_CHANGED = 8


@dataclass
class Line:
    """`head` is None between one line and the next."""

    head: Candidate | None = None
    idle_rounds: int = 0

    @property
    def has_stalled(self) -> bool:
        return self.head is None or self.idle_rounds > _PATIENCE + len(self.head.slots) // 2

    def offer(self, find: Candidate) -> None:
        if self.head is None or find.rank[0] < self.head.rank[0]:
            self.head, self.idle_rounds = find, 0
        elif find.rank[0] == self.head.rank[0]:
            self.head = find


@dataclass(frozen=True)
class Assignment:
    """What comes of it is offered to `line`."""

    parent: Candidate
    line: Line
    seeks_algorithm: bool = False


class RestartPolicy:
    def __init__(self, finds: CandidatePool, rng: random.Random, *, may_vectorize: bool) -> None:
        self._finds, self._rng = finds, rng
        self._shortest_changed = 0 if may_vectorize else _SHORTEST_CHANGED
        self._best, self._restart, self._change = Line(), Line(), Line()

    def next(self) -> Assignment | None:
        """None while nothing is known to pass the tests."""
        kept, roots = self._finds.all(), self._finds.roots
        if not kept:
            return None
        if self._best.head is None or kept[0].rank[0] != self._best.head.rank[0]:
            self._best = Line(kept[0])
        line = self._draw_line(len(roots[-1].slots)) if roots else self._best
        line.idle_rounds += 1
        if line is self._best:
            return Assignment(self._finds.pick(self._rng) or kept[0], Line())
        if line.head and not line.has_stalled:
            return Assignment(line.head, line)
        line.head = None
        if line is self._change:
            return Assignment(roots[-1], line, seeks_algorithm=True)
        line.offer(root := self._rng.choice(roots))
        return Assignment(root, line)

    def _draw_line(self, root_length: int) -> Line:
        urge = 1.0 if self._best.has_stalled else _WHILE_GAINING
        size = min(1, _LONGEST_RESTARTED / (root_length + 1)) ** 2
        restart = RESTART_SHARE * urge * size
        change = CHANGE_SHARE * urge * size**0.5 * (root_length >= self._shortest_changed)
        lines = self._restart, self._change, self._best
        return self._rng.choices(lines, (restart, change, 1 - restart - change))[0]
