"""A far shorter way to one of the target's values, even if the whole does not gain yet."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from stoke.isa.compiled.struct import Array
from stoke.search.candidates import Candidate
from stoke.search.state import Context
from stoke.search.strategies.cones.picking import pick_large_cone
from stoke.search.strategies.cones.strategy import synthesized
from stoke.search.strategies.enumeration.strategy import enumerated
from stoke.search.strategies.instructions import InstructionStrategy

_SHORTEST = 8
_CHANCE_OF_SYNTHESIS = 0.6


class NewAlgorithm(InstructionStrategy):
    name, changes_algorithm = "algorithm", True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._solved: Counter[int] = Counter()

    def weight_at(self, length: int) -> float:
        return 2.0 if length >= _SHORTEST else 0.0

    def improve(self, parent: Candidate, slots: Array, steps: int) -> Iterator[Array]:
        walkers, rng = self.walkers, self.context.rng
        dataflow = walkers.dataflow_of(parent.program)
        if cone := pick_large_cone(dataflow, self._solved, rng):
            halved = replace(cone, size=cone.size // 2, gain=cone.size // 2)
            if cone.has_vectors or rng.random() < _CHANCE_OF_SYNTHESIS:
                found = list(synthesized(walkers, dataflow, halved, steps))
            else:
                found = list(enumerated(self.context, dataflow, halved, steps))
            self._solved[dataflow.position_of(cone.root)] += bool(found)
            yield from map(walkers.polished, found)
