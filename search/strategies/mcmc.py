"""MCMC on the whole program: STOKE's two phases, and the repair of a user's or model's attempt."""

from collections import Counter
from collections.abc import Iterator

from stoke.isa.compiled.struct import Array
from stoke.search.attempts import ProofStatus
from stoke.search.candidates import Candidate
from stoke.search.mcmc.walkers import LONGEST_OPTIMIZED
from stoke.search.state import Context
from stoke.search.strategies.instructions import InstructionStrategy

_ROUNDS_OF_REPAIR = 24


class Optimization(InstructionStrategy):
    name, is_classic = "mcmc", True

    def weight_at(self, length: int) -> float:
        return 0 if length > LONGEST_OPTIMIZED else 5 * min(1, 10 / (length + 1))

    def improve(self, parent: Candidate, slots: Array, steps: int) -> Iterator[Array]:
        return self.walkers.optimize(slots, steps)


class Synthesis(InstructionStrategy):
    """It starts from nothing, so it also suits a target with no straight-line form."""

    name, is_classic = "synthesis", True

    def weight(self, parent: Candidate) -> float:
        return self.weight_at(parent.length)

    def weight_at(self, length: int) -> float:
        return 2 * max(0.25, min(1, 30 / (length + 1)) ** 2)

    def propose(self, parent: Candidate, steps: int) -> Iterator[Candidate]:
        return (self.candidate(each.program) for each in super().propose(parent, steps))

    def improve(self, parent: Candidate, slots: Array, steps: int) -> Iterator[Array]:
        return self.walkers.synthesize(slots, steps)


class Repair(InstructionStrategy):
    """Attempts, right or wrong, take turns at half of the rounds until each has had enough."""

    name, is_classic = "repair", True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._rounds: Counter[Candidate] = Counter()

    def weight(self, parent: Candidate) -> float:
        return self.weight_at(parent.length) if self._waiting() else 0.0

    def weight_at(self, length: int) -> float:
        return 12.0

    def propose(self, parent: Candidate, steps: int) -> Iterator[Candidate]:
        attempt = min(self._waiting(), key=self._rounds.__getitem__)
        self._rounds[attempt] += 1
        return super().propose(attempt, steps)

    def improve(self, parent: Candidate, slots: Array, steps: int) -> Iterator[Array]:
        return self.walkers.repair(slots, steps)

    def _waiting(self) -> list[Candidate]:
        return [
            each
            for each in self.context.state.attempts
            if isinstance(each, Candidate) and each.status not in (None, ProofStatus.REJECTED)
            if self._rounds[each] < _ROUNDS_OF_REPAIR and self.can_run(each)
        ]
