"""Cuts subgraphs out of a graph, and puts a rewrite in their place."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from stoke.isa.code.contract import Contract
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS, VEX_VECTOR, part_of
from stoke.isa.ir.builder import Copy
from stoke.isa.ir.canonical import CanonicalForm, canonical_form, transplanted
from stoke.isa.ir.graph import Graph, Node, Value
from stoke.isa.ir.lift import lift
from stoke.isa.ir.liveness import rounded

_LEVELS = 4
_FEWEST_NODES, _MOST_NODES = 2, 10
_MOST_INPUTS, _MOST_OUTPUTS = 5, 3


@dataclass(eq=False)
class Subgraph:
    """Nodes that work on registers alone, and take in and give out no flag.

    Nothing outside uses an output before the last of them, so a rewrite can take its place.
    """

    nodes: list[Node]
    input_values: list[Value]
    output_widths: dict[Value, int]

    @cached_property
    def inputs(self) -> dict[str, Value]:
        return _in_registers(self.input_values)

    @cached_property
    def outputs(self) -> dict[str, Value]:
        return _in_registers(list(self.output_widths))

    @cached_property
    def graph(self) -> Graph:
        """As a snippet of its own, which knows nothing of its inputs."""
        widths = {at: rounded(at, self.output_widths[each]) for at, each in self.outputs.items()}
        results = tuple(part_of(at, width) for at, width in widths.items())
        empty = lift(Program((build("nop"),)), Contract(results, (REGISTERS["rsp"],), False))
        copy = Copy(empty)
        copy.values |= {value: empty.entry[at] for at, value in self.inputs.items()}
        for node in self.nodes:
            copy.add(node)
        return copy.builder.graph({at: (copy.of(self.outputs[at]), n) for at, n in widths.items()})

    @cached_property
    def form(self) -> CanonicalForm:
        return canonical_form(self.graph)


def _in_registers(values: list[Value]) -> dict[str, Value]:
    general, vector = (each for each in GENERAL if each != "rsp"), iter(VEX_VECTOR)
    return {next(vector if each.is_vector else general): each for each in values}


def similar_subgraphs(graph: Graph, demand: dict[Value, int]) -> list[list[Subgraph]]:
    """Those of a pruned graph, grouped by their instructions: cheaper than by canonical form."""
    cutter, groups = _SubgraphCutter(graph, demand), defaultdict(list)
    for nodes in dict.fromkeys(each for root in graph.nodes for each in cutter.grown_from(root)):
        if subgraph := cutter.cut(nodes):
            groups[frozenset(Counter(node.pattern for node in nodes).items())].append(subgraph)
    return list(groups.values())


class _SubgraphCutter:
    def __init__(self, graph: Graph, demand: dict[Value, int]) -> None:
        self._demand, end = demand, len(graph.nodes)
        self._nodes, self._position = graph.nodes, {node: n for n, node in enumerate(graph.nodes)}
        self._users: dict[Value, list[int]] = defaultdict(list)  # `end` stands for the caller
        for position, node in enumerate(graph.nodes):
            for value in node.inputs.values():
                self._users[value].append(position)
        for value, _ in graph.results.values():
            self._users[value].append(end)
        last_readers = (max(self._flag_readers(node), default=0) for node in graph.nodes)
        self._flags_live_until = list(accumulate(last_readers, max))

    def grown_from(self, root: Node) -> Iterator[frozenset[Node]]:
        """Level by level, it takes in the nodes that nothing else uses."""
        inside = self._with_flag_partners({root})
        for _ in range(_LEVELS):
            if not inside:
                return
            yield frozenset(inside)
            positions = {self._position[node] for node in inside}
            producers = {value.producer for node in inside for value in node.inputs.values()}
            private = {
                node
                for node in producers - inside
                if node and _is_plain(node)
                if all(positions.issuperset(self._users[each]) for each in node.outputs.values())
            }
            inside = self._with_flag_partners(inside | private) if private else set()

    def cut(self, inside: frozenset[Node]) -> Subgraph | None:
        positions = sorted(self._position[node] for node in inside)
        nodes, last = [self._nodes[each] for each in positions], positions[-1]
        read = (value for node in nodes for value in node.inputs.values())
        inputs = list(dict.fromkeys(each for each in read if each.producer not in inside))
        outside = {
            value: min(users)
            for node in nodes
            for value in node.outputs.values()
            if (users := set(self._users[value]).difference(positions))
        }
        fits = len(inputs) <= _MOST_INPUTS and 0 < len(outside) <= _MOST_OUTPUTS
        if len(nodes) < _FEWEST_NODES or not fits:
            return None
        if min(outside.values()) < last or self._flags_live_until[last] > last:
            return None
        return Subgraph(nodes, inputs, {value: self._demand[value] for value in outside})

    def _flag_readers(self, node: Node) -> list[int]:
        flags = (value for port, value in node.outputs.items() if port in FLAGS)
        return [position for value in flags for position in self._users[value]]

    def _with_flag_partners(self, nodes: set[Node]) -> set[Node]:
        """With all that set or read their flags. Empty if those are too many, or not plain."""
        closed, waiting = set[Node](), list[Node | None](nodes)
        while waiting:
            if (node := waiting.pop()) not in closed:
                if not (node and _is_plain(node)) or len(closed) == _MOST_NODES:
                    return set()
                closed.add(node)
                waiting += (value.producer for port, value in node.inputs.items() if port in FLAGS)
                readers = self._flag_readers(node)
                waiting += (self._nodes[n] if n < len(self._nodes) else None for n in readers)
        return closed


def _is_plain(node: Node) -> bool:
    memory = node.pattern.memory
    return not (node.touches_memory or node.on_stack or (memory and memory.symbol))


def replaced(graph: Graph, repeats: Sequence[Subgraph], rewrite: Graph) -> Graph:
    """`rewrite` is one of the first repeat's graph. Of two that overlap, the earlier gets it."""
    covered, ending_at = set[Node](), {}
    for repeat in repeats:
        if covered.isdisjoint(repeat.nodes):
            covered.update(repeat.nodes)
            ending_at[repeat.nodes[-1]] = repeat
    copy = Copy(graph)
    for node in graph.nodes:
        if node in ending_at:
            repeat = ending_at[node]
            own = transplanted(rewrite, repeats[0].form, repeat.graph)
            copy.values |= {own.entry[at]: copy.of(value) for at, value in repeat.inputs.items()}
            for each in own.nodes:
                copy.add(each)
            copy.values |= {old: copy.of(own.results[at][0]) for at, old in repeat.outputs.items()}
        elif node not in covered:
            copy.add(node)
    return copy.graph()
