"""MCMC on a subgraph that recurs in long code, with each find applied to all of its repeats.

A find is first proved as a lemma, for every input of the subgraph. So it holds wherever the
subgraph stands, and the long code itself is never run on a test case.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator

from stoke.isa.errors import UnsupportedError
from stoke.isa.ir.fission import with_plain_accesses
from stoke.isa.ir.graph import Graph
from stoke.search.candidates import Candidate
from stoke.search.engine.build import load_engine
from stoke.search.lowering import program_of, simplified, simplified_graph
from stoke.search.state import Context
from stoke.search.strategies.strategy import Strategy
from stoke.search.strategies.subgraphs.cutting import Subgraph, replaced, similar_subgraphs
from stoke.search.strategies.subgraphs.search import SubgraphSearch

_SHORTEST = 40
_WEIGHT = 6.0  # for each worker, since one does it for all
_STEPS_PER_NODE = (4_000, 20_000, 100_000)  # in a round of each pass over the subgraphs
_ROUNDS = 6  # of a pass, on one subgraph
_STEPS_TO_REBUILD_A_NODE = 1000

_log = logging.getLogger(__name__)


class Subgraphs(Strategy):
    """It starts from the target, and each find builds on those before it."""

    name, makes_roots = "subgraphs", True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._has_work = context.index == 0 and self.job.target.instruction_count >= _SHORTEST
        self._passes: Counter[str] = Counter()  # that each canonical form has had
        self._steps = 0  # of the present round
        self._rounds = self._search()

    def load(self, on_compile: Callable[[], None]) -> None:
        if self._has_work:
            load_engine(on_compile, vectors=self.job.target.has_vectors)

    def weight(self, parent: Candidate) -> float:
        is_ready = self._has_work and not self.is_pending and parent.length >= _SHORTEST
        return _WEIGHT * self.job.budget.threads if is_ready else 0.0

    def propose(self, parent: Candidate, steps: int) -> Iterator[Candidate]:
        self._steps = steps or self._steps
        if candidate := next(self._rounds, None):
            yield candidate

    def _search(self) -> Iterator[Candidate | None]:
        """The whole search. It yields at the end of each round."""
        state = self.context.state
        graph, program = state.get(simplified_graph), state.get(simplified)
        best = self.candidate(program) if program else None
        while graph and best:
            self.context.counters.steps += _STEPS_TO_REBUILD_A_NODE * len(graph.nodes)
            graph, best = yield from self._rewrite_one(graph, best)
            yield best
        self._has_work = False

    def _rewrite_one(
        self, graph: Graph, best: Candidate
    ) -> Generator[None, None, tuple[Graph, Candidate | None]]:
        """The graph with a first gain, and its candidate; or no candidate."""
        graph, demand = with_plain_accesses(graph).pruned()
        groups = [each for each in similar_subgraphs(graph, demand) if len(each) > 1]
        groups.sort(key=lambda group: -len(group) * len(group[0].nodes))
        for number, steps in enumerate(_STEPS_PER_NODE):
            for repeats in (each for group in groups for each in _repeats_in(group)):
                if self._passes[repeats[0].form.key] > number:
                    continue
                self._passes[repeats[0].form.key] += 1
                try:
                    if rewrite := (yield from self._proved_rewrite(repeats[0], steps)):
                        changed = replaced(graph, repeats, rewrite)
                        candidate = self.candidate(program_of(self.job, changed))
                        _log.info("%d repeats rewritten: %s", len(repeats), candidate.costs)
                        if candidate.rank < best.rank:
                            return changed, candidate
                except UnsupportedError as reason:
                    _log.debug("%s gave up a subgraph: %s", self.name, reason)
        return graph, None

    def _proved_rewrite(
        self, subgraph: Subgraph, steps: int
    ) -> Generator[None, None, Graph | None]:
        search = SubgraphSearch(self.context, subgraph.graph)
        for _ in range(_ROUNDS):
            search.round(min(self._steps, steps * len(subgraph.nodes)))
            yield
        while lemma := search.best():
            self.context.state.lemmas.append((search.state, lemma))
            self.is_pending = True
            while not lemma.status:
                yield
            self.is_pending = False
            if lemma.is_proved:
                return search.graph_of(lemma)
            search.state.pool.refute(lemma, lemma.detail)
        return None


def _repeats_in(group: list[Subgraph]) -> list[list[Subgraph]]:
    by_form = defaultdict(list)
    for subgraph in group:
        by_form[subgraph.form.key].append(subgraph)
    return sorted((each for each in by_form.values() if len(each) > 1), key=len, reverse=True)
