"""Common subexpressions by their values: one that equals another on every test case replaces it."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, permutations
from weakref import WeakSet

from stoke.isa.compiled.struct import Array
from stoke.isa.ir.builder import Copy
from stoke.isa.ir.graph import Graph, Value
from stoke.search.candidates import Candidate
from stoke.search.mcmc.values import Dataflow
from stoke.search.state import Context
from stoke.search.strategies.instructions import InstructionStrategy

_SHORTEST = 12  # in a shorter program, a walk does this as soon
_MOST_TWINS = 4
_MOST_TRIED = 12


class Merging(InstructionStrategy):
    name = "merging"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._done: WeakSet[Candidate] = WeakSet()

    def weight(self, parent: Candidate) -> float:
        return 0.0 if parent in self._done else super().weight(parent)

    def weight_at(self, length: int) -> float:
        return 3.0 if length >= _SHORTEST else 0.0

    def improve(self, parent: Candidate, slots: Array, steps: int) -> Iterator[Array]:
        self._done.add(parent)
        dataflow = self.walkers.dataflow_of(parent.program)
        graphs = (
            _replaced(dataflow.graph, *pair) for pair in islice(_twins(dataflow), _MOST_TRIED)
        )
        smaller = (each for each in graphs if len(each.nodes) < len(dataflow.graph.nodes))
        passing = filter(self.walkers.passes, self.walkers.allocated(smaller))
        return map(self.walkers.polished, islice(passing, 1))


def _twins(dataflow: Dataflow) -> Iterator[tuple[Value, Value]]:
    """Each computed value, with another that agrees with it in the bits that are needed."""
    for width in sorted({dataflow.demand[root] for root in dataflow.roots}):
        groups = defaultdict(list)
        for value in (each for each in dataflow.rows if not each.is_vector):
            groups[dataflow.low_bits(value, width).tobytes()].append(value)
        for group in groups.values():
            for value, twin in permutations(group[:_MOST_TWINS], 2):
                if value in dataflow.computed and dataflow.demand.get(value) == width:
                    yield value, twin


def _replaced(graph: Graph, value: Value, twin: Value) -> Graph:
    copy = Copy(graph)
    for node in graph.nodes:
        copy.add(node)
        if value in copy.values and (twin in copy.values or twin.producer is None):
            copy.values[value] = copy.of(twin)
    return copy.graph().pruned()[0]
