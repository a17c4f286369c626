"""MCMC synthesis of one of the program's values, wherever its instructions stand."""

from collections.abc import Iterator

from stoke.isa.compiled.struct import Array
from stoke.search.candidates import Candidate
from stoke.search.mcmc import walks
from stoke.search.mcmc.setup import uses_vectors
from stoke.search.mcmc.values import Cone, Dataflow
from stoke.search.mcmc.walkers import Walkers
from stoke.search.strategies.cones.picking import pick_cone
from stoke.search.strategies.cones.task import cone_task, replacement_by
from stoke.search.strategies.instructions import InstructionStrategy

_LONGEST_SYNTHESIZED = 8


class ConeSynthesis(InstructionStrategy):
    name = "cones"

    def weight_at(self, length: int) -> float:
        return 4.0 if uses_vectors(self.context.state) else 1.0  # enumeration has no vectors

    def improve(self, parent: Candidate, slots: Array, steps: int) -> Iterator[Array]:
        dataflow = self.walkers.any_dataflow_of(parent.program)
        if cone := pick_cone(dataflow, self.context.rng):
            yield from map(self.walkers.polished, synthesized(self.walkers, dataflow, cone, steps))


def synthesized(walkers: Walkers, dataflow: Dataflow, cone: Cone, steps: int) -> Iterator[Array]:
    walkers.part.load(cone_task(dataflow, cone))
    how = walks.synthesizing(walkers.rng, min(cone.size + 2, _LONGEST_SYNTHESIZED), steps)
    if (found := walkers.part.walk(walkers.setup.nothing, how)) is not None:
        graph = dataflow.replacing(cone, replacement_by(found, cone, walkers.setup.data))
        yield from filter(walkers.passes, walkers.allocated([graph]))
