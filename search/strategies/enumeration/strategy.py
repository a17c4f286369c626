"""Every short sequence of likely instructions for one value, with its last constant solved for."""

from collections.abc import Iterator

from stoke.isa.compiled.struct import Array
from stoke.search.candidates import Candidate
from stoke.search.mcmc.values import Cone, Dataflow
from stoke.search.mcmc.walkers import Walkers
from stoke.search.state import Context
from stoke.search.strategies.cones.picking import pick_cone
from stoke.search.strategies.enumeration.driver import Enumerator
from stoke.search.strategies.instructions import InstructionStrategy

_MATCHES_TRIED = 3
_ROOM_FOR_REPAIR = 2


class ConeEnumeration(InstructionStrategy):
    name = "enumeration"

    def weight_at(self, length: int) -> float:
        return 3.0

    def improve(self, parent: Candidate, slots: Array, steps: int) -> Iterator[Array]:
        dataflow = self.walkers.any_dataflow_of(parent.program)
        if cone := pick_cone(dataflow, self.context.rng, has_vectors=False):
            yield from map(self.walkers.polished, enumerated(self.context, dataflow, cone, steps))


def enumerated(context: Context, dataflow: Dataflow, cone: Cone, steps: int) -> Iterator[Array]:
    walkers, rng = context.get(Walkers), context.rng
    right, near = context.get(Enumerator).search(dataflow, cone, steps)
    ways = rng.sample(right, min(_MATCHES_TRIED, len(right)))
    for slots in walkers.allocated(dataflow.replacing(cone, way) for way in ways or near):
        if ways and walkers.passes(slots):
            yield slots
        elif not ways and len(slots) + _ROOM_FOR_REPAIR <= len(dataflow.graph.nodes):
            yield from walkers.repair(slots, steps)
