"""The graph that the chain schedules: nodes on virtual registers, each with its variants."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from stoke.isa.code.instruction import Instruction
from stoke.isa.cost.cpu import Cpu
from stoke.isa.ir.graph import is_vector_port
from stoke.search.strategies.graph.templates import Template


@dataclass(eq=False, slots=True)
class VirtualRegister:
    """A value, or some flags of one instruction."""

    producer: "SchedulingNode | None" = None
    size: int = 8  # in bytes; more for a vector
    flags: int = 0
    ready: float = 0.0  # cycles after entry, on a core without limits
    constant: int | None = None
    location: str | None = None  # on entry
    load: Instruction | None = None  # the plain move that gives it
    base: "VirtualRegister | None" = None  # of that load, if it is lazy


@dataclass(frozen=True, slots=True)
class Variant:
    template: Template
    inputs: tuple[VirtualRegister, ...] = ()
    flags: tuple[VirtualRegister, ...] = ()


@dataclass(eq=False, slots=True)
class SchedulingNode:
    """All variants give the same outputs. The chain starts with the first."""

    variants: Sequence[Variant]
    outputs: list[VirtualRegister] = field(default_factory=list)
    flags: list[VirtualRegister] = field(default_factory=list)
    after: Sequence["SchedulingNode"] = ()
    tree: object = None  # shared by the nodes of one sum, or the like, whose operands may trade
    is_lazy_load: bool = False  # its value is read from memory wherever it is needed
    is_placed: bool = False

    @property
    def predecessors(self) -> Iterator["SchedulingNode"]:
        first = self.variants[0]
        yield from filter(None, (each.producer for each in (*first.inputs, *first.flags)))
        yield from self.after


class SchedulingGraph:
    """`order` is one in which the first variants can run, with no flag overwritten too soon."""

    def __init__(self, cpu: Cpu) -> None:
        self.nodes: list[SchedulingNode] = []
        self.order: list[SchedulingNode] = []
        self.effects: list[SchedulingNode] = []
        self.results: dict[str, VirtualRegister] = {}
        self._cpu = cpu
        self._constants: dict[int, VirtualRegister] = {}
        self._shared: dict[Variant, VirtualRegister] = {}
        self._intact: list[VirtualRegister] = []

    def constant(self, value: int) -> VirtualRegister:
        return self._constants.setdefault(value, VirtualRegister(constant=value))

    def node(
        self, *variants: Variant, flags: Sequence[int] = (), tree: object = None
    ) -> SchedulingNode:
        """It is not yet in the order. `flags` has a mask for each value that it sets."""
        first, node = variants[0], SchedulingNode(variants, tree=tree)
        ready, pattern = self.ready(first), first.template.pattern
        for port in first.template.outputs:
            size = max(16, pattern.form.kinds[0].width // 8) if is_vector_port(pattern, port) else 8
            node.outputs.append(VirtualRegister(node, size, ready=ready))
        node.flags += [VirtualRegister(node, flags=each, ready=ready) for each in flags]
        self.nodes.append(node)
        return node

    def shared(self, template: Template, *inputs: VirtualRegister) -> VirtualRegister:
        """A step that variants may have in common. It is placed when one of them is."""
        variant = Variant(template, tuple(sorted(inputs, key=id)) if template.commutes else inputs)
        if variant not in self._shared:
            self._shared[variant] = self.node(Variant(template, inputs)).outputs[0]
        return self._shared[variant]

    def emit(self, *variants: Variant, tree: object = None) -> VirtualRegister:
        return self.place(self.node(*variants, tree=tree)).outputs[0]

    def place(self, node: SchedulingNode) -> SchedulingNode:
        if not node.is_placed:
            node.is_placed = True
            for each in node.predecessors:
                self.place(each)
            self.order.append(node)
            clobbers = node.variants[0].template.clobbers
            self._intact = [each for each in self._intact if not each.flags & clobbers] + node.flags
        return node

    def place_beside_flags(self, node: SchedulingNode) -> SchedulingNode:
        """Right after the node whose flags it reads. It must leave the flags alone."""
        (flags,) = node.variants[0].flags
        assert flags.producer
        node.is_placed = True
        self.order.insert(self.order.index(flags.producer) + 1, node)
        return node

    def is_intact(self, flags: VirtualRegister) -> bool:
        return flags in self._intact

    def ready(self, variant: Variant) -> float:
        inputs = max((each.ready for each in (*variant.inputs, *variant.flags)), default=0.0)
        return inputs + self._cpu.row(variant.template.row).latency

    @property
    def roots(self) -> list[SchedulingNode]:
        return [*self.effects, *filter(None, (each.producer for each in self.results.values()))]


_Block = tuple[SchedulingNode, ...]  # within which flags are live


def reordered(
    graph: SchedulingGraph, key: Callable[[SchedulingNode], float]
) -> list[SchedulingNode]:
    """List scheduling, with the least key first. It keeps together what passes flags on."""
    blocks = _blocks(graph)
    homes = {node: number for number, block in enumerate(blocks) for node in block}
    waits = [
        {homes[p] for n in block for p in n.predecessors} - {at} for at, block in enumerate(blocks)
    ]
    followers = defaultdict(list)
    for number, earlier in enumerate(waits):
        for each in earlier:
            followers[each].append(number)
    keys = [min(map(key, block)) for block in blocks]
    ready = sorted((keys[n], n) for n, earlier in enumerate(waits) if not earlier)
    order: list[SchedulingNode] = []
    while ready:
        _, number = heapq.heappop(ready)
        order += blocks[number]
        for follower in followers[number]:
            waits[follower].remove(number)
            if not waits[follower]:
                heapq.heappush(ready, (keys[follower], follower))
    return order


def latest_starts(graph: SchedulingGraph) -> dict[SchedulingNode, float]:
    """When each node has to start for the longest path not to grow, counted back from the end."""
    ends: dict[SchedulingNode, float] = defaultdict(float)
    for node in reversed(graph.order):
        inputs = max((each.ready for each in node.variants[0].inputs), default=0.0)
        ends[node] -= max((each.ready for each in node.outputs), default=inputs) - inputs
        for each in node.predecessors:
            ends[each] = min(ends[each], ends[node])
    return ends


def demand_order(graph: SchedulingGraph) -> dict[SchedulingNode, float]:
    """For each node, the first root that needs it."""
    first: dict[SchedulingNode, float] = defaultdict(lambda: len(graph.nodes))
    first |= {root: number for number, root in reversed(list(enumerate(graph.roots)))}
    for node in reversed(graph.order):
        for each in node.predecessors:
            first[each] = min(first[each], first[node])
    return first


def _blocks(graph: SchedulingGraph) -> list[_Block]:
    last_use = {
        each.producer: at for at, node in enumerate(graph.order) for each in node.variants[0].flags
    }
    last_use |= {
        each.producer: len(graph.order) - 1 for each in graph.results.values() if each.flags
    }
    blocks, start, end = [], 0, 0
    for at, node in enumerate(graph.order):
        end = max(end, at, last_use.get(node, 0))
        if at == end:
            blocks.append(tuple(graph.order[start : at + 1]))
            start = at + 1
    return blocks
