"""The loops of a flow graph whose nodes are numbered from 0, the entry."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Graph = Sequence[Sequence[int]]  # the successors of each node


@dataclass(frozen=True)
class Loop:
    """Each of `latches` starts another round, at `header`."""

    header: int
    latches: frozenset[int]
    body: frozenset[int]


def predecessors(graph: Graph) -> Graph:
    before: list[list[int]] = [[] for _ in graph]
    for node, successors in enumerate(graph):
        for after in successors:
            before[after].append(node)
    return before


def reachable(graph: Graph, roots: Iterable[int], barrier: int | None = None) -> set[int]:
    """No path goes on from `barrier`."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        if (node := pending.pop()) != barrier:
            pending += [after for after in graph[node] if after not in seen]
            seen.update(graph[node])
    return seen


def loops_of(graph: Graph) -> list[Loop]:
    """Every cycle that the entry reaches passes from a latch to its header."""
    backwards, loops = predecessors(graph), []
    for header, latches in sorted(_back_edges(graph).items()):
        body = reachable(backwards, latches, barrier=header) & reachable(graph, [header])
        loops.append(Loop(header, frozenset(latches), frozenset(body | {header})))
    return loops


def _back_edges(graph: Graph) -> dict[int, set[int]]:
    latches = defaultdict(set)
    path, seen = {0: iter(graph[0])}, {0}
    while path:
        node = next(reversed(path))
        after = next(path[node], None)
        if after is None:
            del path[node]
        elif after in path:
            latches[after].add(node)
        elif after not in seen:
            seen.add(after)
            path[after] = iter(graph[after])
    return latches
