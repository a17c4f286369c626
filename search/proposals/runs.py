"""Accesses of scalars that lie side by side in memory, and so might be one of a vector."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from stoke.isa.forms.features import Feature, Features
from stoke.isa.forms.operands import Memory
from stoke.isa.ir.graph import BASE, INDEX, Graph, Node

_LEAST_LANES = 4  # fewer are worth it only if they fill a register


@dataclass(frozen=True)
class AccessRun:
    """`nodes` are in the order of their addresses."""

    nodes: tuple[Node, ...]
    first: Memory

    @property
    def lane(self) -> int:
        return self.first.width

    @property
    def width(self) -> int:
        return self.lane * len(self.nodes)


def run_of(nodes: Iterable[Node]) -> AccessRun | None:
    """If these accesses make one, in this order."""
    nodes = tuple(nodes)
    places = [_place(node) for node in nodes]
    first = nodes[0].pattern.memory
    if first and len(set(places)) == 1 and places[0]:
        expected = range(first.displacement, 2**31, first.width // 8)
        if all(displacement_of(node) == at for node, at in zip(nodes, expected, strict=False)):
            return AccessRun(nodes, first)
    return None


def store_runs(graph: Graph, features: Features) -> list[AccessRun]:
    return list(_runs_among((n for n in graph.nodes if n.pattern.form.effect.store), features))


def load_runs(graph: Graph, features: Features) -> list[AccessRun]:
    """Only long ones, since their lanes have to come out of the vector again."""
    runs = _runs_among((n for n in graph.nodes if n.pattern.form.effect.load), features)
    return [run for run in runs if len(run.nodes) >= _LEAST_LANES * (1 + (run.width == 64))]


def _runs_among(nodes: Iterable[Node], features: Features) -> Iterator[AccessRun]:
    """Where a place is accessed twice, the last access counts."""
    widest = 256 if Feature.AVX2 in features else 128
    by_place: dict[Hashable, dict[int, Node]] = defaultdict(dict)
    for node in nodes:
        if place := _place(node):
            by_place[place][displacement_of(node)] = node
    for accesses in by_place.values():
        left = [accesses[at] for at in sorted(accesses)]
        while left:
            run = _longest_run(left, widest)
            left = left[len(run.nodes) if run else 1 :]
            if run:
                yield run


def _longest_run(nodes: list[Node], widest: int) -> AccessRun | None:
    lane = nodes[0].pattern.memory.width if nodes[0].pattern.memory else 64
    for width in (256, 128, 64):
        count = width // lane
        is_worth_it = width <= widest and (width > 64 or count >= _LEAST_LANES)
        if is_worth_it and count <= len(nodes) and (run := run_of(nodes[:count])):
            return run
    return None


def _place(node: Node) -> Hashable:
    """All of a scalar access but its displacement; None for anything else."""
    memory = node.pattern.memory
    if not memory or not 0 < memory.width <= 64 or node.on_stack:
        return None
    return replace(memory, displacement=0), node.inputs.get(BASE), node.inputs.get(INDEX)


def displacement_of(node: Node) -> int:
    return node.pattern.memory.displacement if node.pattern.memory else 0
