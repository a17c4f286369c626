"""Which candidate a worker starts its next round from.

Most rounds start from one of the best. When those stop improving, part of the time goes to two
descents of the worker's own, each followed for as long as it improves: one restarts from the
target, and the other from a new algorithm for a part of the target.
"""

import random
from dataclasses import dataclass, field

from stoke.search.attempts import ProofStatus
from stoke.search.candidates import Candidate, CandidatePool

RESTART_SHARE = 0.27
NEW_ALGORITHM_SHARE = 0.3

_PATIENCE = 8  # rounds without a gain, and one more for every two instructions
_WHILE_GAINING = 0.25  # of their shares, the descents get only this until the best stall
_LONGEST_RESTARTED = 40  # a longer program takes too long to catch up


@dataclass
class Descent:
    """A series of candidates, each made from the last and no worse than it."""

    current: Candidate | None = None
    idle_rounds: int = 0

    @property
    def has_stalled(self) -> bool:
        if self.current is None or self.current.status is ProofStatus.WRONG:
            return True
        return self.idle_rounds > _PATIENCE + self.current.length // 2

    def offer(self, candidate: Candidate) -> None:
        if self.current is None or candidate.rank[0] < self.current.rank[0]:
            self.current, self.idle_rounds = candidate, 0
        elif candidate.rank[0] == self.current.rank[0]:
            self.current = candidate


@dataclass(frozen=True)
class Assignment:
    """What the round makes of `parent` is offered to `descent`."""

    parent: Candidate
    descent: Descent = field(default_factory=Descent)
    changes_algorithm: bool = False


class RestartPolicy:
    def __init__(self, pool: CandidatePool, rng: random.Random) -> None:
        self._pool, self._rng = pool, rng
        self._best, self._restart, self._new_algorithm = Descent(), Descent(), Descent()

    def next(self) -> Assignment | None:
        """None while the pool is empty."""
        ranked, roots = self._pool.ranked, self._pool.roots
        if not ranked:
            return None
        if self._best.current is None or ranked[0].rank[0] != self._best.current.rank[0]:
            self._best = Descent(ranked[0])
        descent = self._draw_descent(roots[-1].length) if roots else self._best
        descent.idle_rounds += 1
        if descent is self._best:
            return Assignment(self._pool.pick(self._rng) or ranked[0])
        if descent.current and not descent.has_stalled:
            return Assignment(descent.current, descent)
        descent.current = None
        if descent is self._new_algorithm:
            return Assignment(roots[-1], descent, changes_algorithm=True)
        descent.offer(root := self._rng.choice(roots))
        return Assignment(root, descent)

    def _draw_descent(self, root_length: int) -> Descent:
        urge = 1.0 if self._best.has_stalled else _WHILE_GAINING
        size = min(1, _LONGEST_RESTARTED / (root_length + 1)) ** 2
        restart, change = RESTART_SHARE * urge * size, NEW_ALGORITHM_SHARE * urge * size**0.5
        descents = self._restart, self._new_algorithm, self._best
        return self._rng.choices(descents, (restart, change, 1 - restart - change))[0]
