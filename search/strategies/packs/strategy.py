"""Vector code for a target that works on adjacent scalars in memory."""

from collections.abc import Iterator
from functools import cached_property, partial

from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.ir.fission import with_plain_accesses
from stoke.search.candidates import Candidate
from stoke.search.codegen.allocate import allocate
from stoke.search.lowering import adjacent_scalars, simplified_graph
from stoke.search.mcmc import walks
from stoke.search.proposals.runs import store_runs
from stoke.search.strategies.instructions import InstructionStrategy
from stoke.search.strategies.packs.code import pack_task, vectorized
from stoke.search.strategies.packs.recipes import Packer
from stoke.search.strategies.packs.slp.strategy import vector_candidates

_LONGEST_RIVAL = 16  # past this, a chain will not beat what the rules have made
_WALKS = 4  # to their end, for all the packs together
_LOOKS = 16  # most packs take one instruction, and far fewer steps than they may


class Vectorization(InstructionStrategy):
    name, changes_algorithm = "vectorization", True

    def weight_at(self, length: int) -> float:
        if self.context.state.get(vector_candidates) and length > _LONGEST_RIVAL:
            return 0.0
        return 3.0 if self.context.state.get(adjacent_scalars) else 0.0

    @cached_property
    def _unfused(self) -> Program:
        """The simplified target with each access a plain move, so that like lanes look alike."""
        graph = self.context.state.get(simplified_graph)
        assert graph
        body = allocate(with_plain_accesses(graph), self.job.contract, None)
        return self.job.target.with_body(body)

    def improve(self, parent: Candidate, slots: Array, steps: int) -> Iterator[Array]:
        """Each run of stores is packed. Failing that, a chain starts from nothing."""
        walkers, features = self.walkers, self.job.features
        dataflow = walkers.dataflow_of(self._unfused)
        solve = partial(self._code_for, steps, self.context.counters.evaluated + _WALKS * steps)
        runs = store_runs(dataflow.graph, features)
        recipes = {run: Packer(dataflow, run, solve, walkers.rng).recipe() for run in runs}
        if packed := {run: recipe for run, recipe in recipes.items() if recipe}:
            graph = vectorized(dataflow.graph, features, walkers.setup.data, packed)
            yield from map(walkers.polished, filter(walkers.passes, walkers.allocated([graph])))
        else:
            yield from walkers.synthesize(slots, steps, with_vectors=True)

    def _code_for(
        self, steps: int, last_step: int, goal: Array, sources: list[Array], longest: int
    ) -> Array | None:
        if self.context.counters.evaluated >= last_step:
            return None
        walker, setup = self.walkers.part, self.walkers.setup
        walker.load(pack_task(goal, sources, setup.suite.words))
        walker.begin(setup.nothing, walks.synthesizing(self.context.rng, longest, steps))
        for _ in range(_LOOKS):
            if (found := walker.go_on(steps // _LOOKS)) is not None:
                return walker.walk(found, walks.polishing(len(found)))
        return None
