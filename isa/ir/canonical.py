"""A form of a graph that is the same for programs that differ only in registers and order.

Nodes are told apart by colour refinement, and then written out in the order of their colours.
Equal keys always mean equal graphs, since the key spells the graph out.
"""

import zlib
from collections import defaultdict
from dataclasses import dataclass, replace

from stoke.isa.code.instruction import Instruction
from stoke.isa.forms.operands import Immediate
from stoke.isa.forms.registers import FLAGS
from stoke.isa.forms.roles import Port, roles_of
from stoke.isa.ir.graph import Graph, Node, Value
from stoke.isa.ir.memory import memory_order
from stoke.isa.ir.moves import is_plain_move
from stoke.isa.semantics.conditions import opposite

_Vertex = Node | Value


@dataclass(frozen=True)
class CanonicalForm:
    """`key` is the same in every process. Of the contract it holds only what the graph shows.

    Two forms with one key correspond location by location, in `inputs` and in `outputs`.
    """

    key: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def canonical_form(graph: Graph) -> CanonicalForm:
    """A live register that the code leaves as it was is no output."""
    return _form_of(graph.pruned()[0], _Shape)


def outline_of(graph: Graph) -> str:
    """A key that also leaves out constants, what is needed of results, and where inputs are."""
    changed = [at for at, (x, _) in graph.results.items() if at in FLAGS and x.producer]
    results = {at: each for at, each in graph.results.items() if at not in changed[1:]}
    return _form_of(replace(graph, results=results).pruned()[0], _Outline).key


def operation_of(instruction: Instruction) -> str:
    """Its mnemonic, but the same for each way to add a constant."""
    has_constant = any(isinstance(each, Immediate) for each in instruction.operands)
    is_sum = instruction.mnemonic in ("inc", "dec") or (
        instruction.mnemonic == "sub" and has_constant
    )
    return "add" if is_sum else instruction.mnemonic


def _form_of(graph: Graph, kind: "type[_Shape]") -> CanonicalForm:
    outputs = {at: each for at, each in graph.results.items() if each[0] is not graph.entry[at]}
    shape = kind(graph, outputs)
    colours = shape.colours()
    numbers: dict[_Vertex, int] = {}
    lines = []
    for vertex in sorted(shape.operands, key=lambda each: (shape.depths[each], colours[each])):
        numbers[vertex] = len(numbers)
        operands = sorted((role, numbers[each]) for role, each in shape.operands[vertex])
        lines.append(f"{shape.labels[vertex]} {operands}")
    ranked = sorted(
        (numbers[value], shape.role(at, width), at) for at, (value, width) in outputs.items()
    )
    inputs = sorted((numbers[value], at) for at, value in graph.entry.items() if value in numbers)
    key = "\n".join([*lines, str([each[:2] for each in ranked])])
    return CanonicalForm(key, tuple(at for _, at in inputs), tuple(at for *_, at in ranked))


def transplanted(rewrite: Graph, form: CanonicalForm, onto: Graph) -> Graph:
    """A rewrite of a graph that has this form, as one of another graph with the same key."""
    other = canonical_form(onto)
    moved = dict(zip(other.inputs, form.inputs, strict=True))
    entry = {at: rewrite.entry[moved[at]] if at in moved else v for at, v in onto.entry.items()}
    results = {at: (entry[at], width) for at, (_, width) in onto.results.items()}
    results |= {
        new: rewrite.results[old] for new, old in zip(other.outputs, form.outputs, strict=True)
    }
    return replace(onto, nodes=rewrite.nodes, entry=entry, results=results)


def _digest(text: str) -> int:
    return zlib.crc32(text.encode())


class _Shape:
    """The nodes and the used values as labelled vertices, each after its operands."""

    def __init__(self, graph: Graph, outputs: dict[str, tuple[Value, int]]) -> None:
        self.labels: dict[_Vertex, str] = {}
        self.operands: dict[_Vertex, list[tuple[str, _Vertex]]] = {}
        self.depths: dict[_Vertex, int] = {}
        self._entry = set(graph.entry.values())
        self._outputs = [(self.role(at, width), value) for at, (value, width) in outputs.items()]
        order = memory_order(graph)
        for node in graph.nodes:
            self._add_node(node, order.get(node, ()))
        for value, _ in outputs.values():
            self._value(value)

    @staticmethod
    def role(location: str, width: int) -> str:
        return location if location in FLAGS else str(width)

    @staticmethod
    def _port_name(port: Port) -> str:
        return str(port)

    def _add_node(self, node: Node, after: tuple[Node, ...]) -> None:
        edges: list[tuple[str, _Vertex]] = [("after", each) for each in after]
        edges += [(str(port), self._value(value)) for port, value in node.inputs.items()]
        self._add(node, f"{node.pattern.form.name} {node.pattern.operands}", edges)

    def colours(self) -> dict[_Vertex, int]:
        """Where symmetry leaves two inputs alike, one is singled out, and all are refined again."""
        colours: dict[_Vertex, int] = {v: _digest(label) for v, label in self.labels.items()}
        for role, value in sorted(self._outputs, key=lambda output: output[0]):
            colours[value] = hash((colours[value], _digest(role)))
        while True:
            classes = 0
            while classes < (classes := len(set(colours.values()))):
                self._refine(colours)
            alike = defaultdict(list)
            for vertex in filter(self._entry.__contains__, self.operands):
                alike[colours[vertex]].append(vertex)
            tied = [colour for colour, vertices in alike.items() if len(vertices) > 1]
            if not tied:
                return colours
            colours[alike[min(tied)][0]] += 1

    def _refine(self, colours: dict[_Vertex, int]) -> None:
        """Mixes into each colour those of the operands, and then those of the users."""
        for vertex, operands in self.operands.items():
            below = sorted((_digest(role), colours[each]) for role, each in operands)
            colours[vertex] = hash((colours[vertex], *below))
        users: dict[_Vertex, list[tuple[int, int]]] = defaultdict(list)
        for vertex, operands in reversed(self.operands.items()):
            colours[vertex] = hash((colours[vertex], *sorted(users[vertex])))
            for role, each in operands:
                users[each].append((_digest(role), colours[vertex]))

    def _value(self, value: Value) -> Value:
        if value not in self.labels:
            node = value.producer
            outputs = node.outputs.items() if node else ()
            ports = [self._port_name(port) for port, each in outputs if each is value]
            label = "result" if node else "input" if value in self._entry else "junk"
            self._add(
                value, label + " vector" * value.is_vector, [(p, node) for p in ports if node]
            )
        return value

    def _add(self, vertex: _Vertex, label: str, operands: list[tuple[str, _Vertex]]) -> None:
        self.labels[vertex], self.operands[vertex] = label, operands
        self.depths[vertex] = 1 + max((self.depths[each] for _, each in operands), default=0)


class _Outline(_Shape):
    @staticmethod
    def role(location: str, width: int) -> str:
        return "flags" if location in FLAGS else "register"

    @staticmethod
    def _port_name(port: Port) -> str:
        return "flags" if port in FLAGS else str(port)

    def _add_node(self, node: Node, after: tuple[Node, ...]) -> None:
        pattern, memory = node.pattern, node.pattern.memory
        if pattern.form.effect.load and is_plain_move(pattern.form):
            self._entry.add(node.outputs[0])
            return self._add(node.outputs[0], "input" + " vector" * node.outputs[0].is_vector, [])
        label = operation_of(pattern)
        commutes = roles_of(pattern.form).commutes or label == "add"
        if memory and label == "lea":  # which may stand for a copy and an `add`
            commutes = memory.scale == 1
            terms = len(node.inputs) + bool(memory.displacement)
            label = "add" if commutes and terms == 2 else f"lea {memory.scale}"
        ports: dict[Port, Port] = {}
        if label.startswith("cmov") and (other := f"cmov{opposite(label[4:])}") < label:
            label, ports = other, {0: 1, 1: 0}
        edges: list[tuple[str, _Vertex]] = [
            (
                "operand" if commutes and port not in FLAGS else str(ports.get(port, port)),
                self._value(value),
            )
            for port, value in node.inputs.items()
        ]
        return self._add(node, label, edges)
