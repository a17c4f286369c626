"""The control-flow graph, of a program or of a whole function."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from typing import TypeVar

Fact = TypeVar("Fact")
Edges = Sequence[Sequence[int]]  # for each node, its neighbours


@dataclass(frozen=True)
class NaturalLoop:
    """Each of `latches` starts another round, at `header`."""

    header: int
    latches: frozenset[int]
    body: frozenset[int]


class FlowGraph:
    """Its nodes are instructions, numbered from 0, the entry. The last node stands for the end."""

    def __init__(self, successors: Edges) -> None:
        """`successors` has those of each instruction. A branch lists the next instruction first."""
        self.successors: Edges = [*successors, []]
        self.end = len(successors)

    @cached_property
    def predecessors(self) -> Edges:
        before: list[list[int]] = [[] for _ in self.successors]
        for node, successors in enumerate(self.successors):
            for after in successors:
                before[after].append(node)
        return before

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The instructions, each after all that can precede it. Raises `CycleError` for a loop."""
        edges = [(node, after) for node, each in enumerate(self.successors) for after in each]
        if all(node < after for node, after in edges):
            return tuple(range(self.end))
        sorter: TopologicalSorter[int] = TopologicalSorter()
        for node, after in edges:
            sorter.add(after, node)
        return tuple(node for node in sorter.static_order() if node != self.end)

    def reachable(self, roots: Iterable[int]) -> set[int]:
        """The instructions that these lead to."""
        return _closure(self.successors, roots) - {self.end}

    @cached_property
    def loops(self) -> list[NaturalLoop]:
        """Every cycle that the entry reaches passes from a latch to its header."""
        loops = []
        for header, latches in sorted(self._back_edges().items()):
            body = _closure(self.predecessors, latches, header) & self.reachable([header])
            loops.append(NaturalLoop(header, frozenset(latches), frozenset(body | {header})))
        return loops

    def propagate(
        self,
        entry: Fact,
        step: Callable[[int, Fact], Iterable[Fact | None]],
        join: Callable[[list[Fact]], Fact],
    ) -> Fact:
        """Carries a fact along all paths of a graph without loops, and returns it at the end.

        `step` gives what holds on the way to each successor, or None if control cannot go there.
        """
        arriving = defaultdict(list, {0: [entry]})
        for node in self.order:
            if facts := arriving.pop(node, None):
                onward = step(node, join(facts))
                for after, fact in zip(self.successors[node], onward, strict=False):
                    if fact is not None:
                        arriving[after].append(fact)
        return join(arriving[self.end])

    def _back_edges(self) -> dict[int, set[int]]:
        latches = defaultdict(set)
        path, seen = {0: iter(self.successors[0])}, {0}
        while path:
            node = next(reversed(path))
            after = next(path[node], None)
            if after is None:
                del path[node]
            elif after in path:
                latches[after].add(node)
            elif after not in seen:
                seen.add(after)
                path[after] = iter(self.successors[after])
        return latches


def _closure(edges: Edges, roots: Iterable[int], barrier: int | None = None) -> set[int]:
    """No path goes on from `barrier`."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        if (node := pending.pop()) != barrier:
            pending += [after for after in edges[node] if after not in seen]
            seen.update(edges[node])
    return seen
