"""The strategies for short code, run on one subgraph as a job of its own."""

from dataclasses import replace
from itertools import cycle

from stoke.isa.code.job import SearchBudget
from stoke.isa.code.program import Program
from stoke.isa.ir.graph import Graph
from stoke.isa.ir.lift import lift
from stoke.search.candidates import Candidate
from stoke.search.codegen.allocate import allocate
from stoke.search.state import Context, SearchState
from stoke.search.strategies.enumeration.strategy import ConeEnumeration
from stoke.search.strategies.mcmc import Optimization, Synthesis

_SET_UP_STEPS = 200_000


class SubgraphSearch:
    """Its work is counted as the outer search's."""

    def __init__(self, outer: Context, graph: Graph) -> None:
        job = replace(
            outer.state.job,
            target=Program(tuple(allocate(graph, graph.contract, None))),
            contract=graph.contract,
            budget=SearchBudget(iterations=1),
            writable=None,
            most_bytes=None,
        )
        self.state, self._size = SearchState(job), len(graph.nodes)
        self._context = Context(self.state, seed=outer.rng.getrandbits(64))
        self._context.counters = outer.counters
        kinds = Optimization, ConeEnumeration, Synthesis
        self._strategies = cycle([kind(self._context) for kind in kinds])
        outer.counters.steps += _SET_UP_STEPS

    def round(self, steps: int) -> None:
        pool = self.state.pool
        parent = pool.pick(self._context.rng) or self.state.target
        for candidate in next(self._strategies).propose(parent, steps):
            pool.add(candidate)

    def best(self) -> Candidate | None:
        """Of those with fewer nodes: copies and order are a matter for the code around."""
        better = (each for each in self.state.pool.ranked if each.rank < self.state.target.rank)
        return next((each for each in better if len(self.graph_of(each).nodes) < self._size), None)

    def graph_of(self, candidate: Candidate) -> Graph:
        return lift(candidate.program, self.state.job.contract).pruned()[0]
