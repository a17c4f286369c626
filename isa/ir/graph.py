"""The dataflow graph, in SSA form: values, the nodes that compute them, and what is needed of each.

Each flag is a value of its own. `memory.memory_order` gives the edges between accesses.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from stoke.isa.code.contract import Contract, MemoryModel
from stoke.isa.code.entry import EntryFacts
from stoke.isa.code.instruction import Instruction
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import REGISTER_CATEGORIES, Category, Memory, Operand
from stoke.isa.forms.registers import FLAGS, MASKS, VECTOR, Register, part_of
from stoke.isa.forms.roles import Port, roles_of

BASE, INDEX = "base", "index"  # the ports of a memory operand


class NoDataflow(UnsupportedError):
    """The program has no graph, or the graph no program. The search goes on without it."""


@dataclass(eq=False)
class Value:
    """The contents of a whole register or a flag. With no producer it is an input, or junk."""

    producer: "Node | None" = None
    constant: int | None = None
    significant_bits: int = 64  # those above are zero
    low_copy: "tuple[Value, int] | None" = None  # it equals that value in so many low bits
    stack_offset: int | None = None  # it is this far from the entry rsp
    based_on: "tuple[Value, int] | None" = None  # it is that value plus this constant
    is_vector: bool = False
    is_mask: bool = False

    @staticmethod
    def in_vector(producer: "Node | None" = None, width: int = 256) -> "Value":
        """Code that names no zmm register is taken to have nothing above 256 bits."""
        return Value(producer, significant_bits=width, is_vector=True)

    @staticmethod
    def at_port(node: "Node", port: Port) -> "Value":
        if is_vector_port(node.pattern, port):
            return Value.in_vector(node)
        return Value(node, is_mask=is_mask_port(node.pattern, port))


@dataclass(eq=False)
class Node:
    """`pattern` names no real register, but for `rsp` as a base: that is the entry rsp."""

    pattern: Instruction
    inputs: dict[Port, Value]
    outputs: dict[Port, Value] = field(default_factory=dict)

    @property
    def touches_memory(self) -> bool:
        effect = self.pattern.form.effect
        return bool(effect.load or effect.store)

    @property
    def on_stack(self) -> Memory | None:
        memory = self.pattern.memory
        return memory if memory and memory.base and memory.base.location == "rsp" else None

    @property
    def reads_constant(self) -> bool:
        memory = self.pattern.memory
        is_read_only = bool(memory and memory.symbol and memory.symbol.data is not None)
        return is_read_only and self.touches_memory and not self.pattern.form.effect.store

    @property
    def address(self) -> dict[Port, Value]:
        """The inputs of its memory operand."""
        return {port: self.inputs[port] for port in (BASE, INDEX) if port in self.inputs}


@dataclass
class Graph:
    """Nodes are in an order in which they can run. A result is a value and its live width."""

    nodes: list[Node]
    entry: dict[str, Value]
    results: dict[str, tuple[Value, int]]
    contract: Contract
    facts: EntryFacts

    @property
    def keeps_loads(self) -> bool:
        """Whether each load has to stay, in its order, but for those of slots and constants."""
        return self.contract.memory is MemoryModel.ORDERED

    def pruned(self) -> tuple["Graph", dict[Value, int]]:
        """Without what no result needs; and how many low bits are needed of each value.

        A node that loses an input is replaced, and the new one becomes its outputs' producer.
        """
        demand: dict[Value, int] = {}

        def need(value: Value, width: int) -> None:
            demand[value] = max(demand.get(value, 0), width)

        for value, width in self.results.values():
            need(value, width)
        nodes = []
        for node in reversed(self.nodes):
            effect = node.pattern.form.effect
            is_free = not self.keeps_loads or node.on_stack or node.reads_constant
            must_stay = effect.store or (effect.load and not is_free)
            if must_stay or any(value in demand for value in node.outputs.values()):
                widths = {port: _width_needed(node, port, demand) for port in node.inputs}
                inputs = {port: value for port, value in node.inputs.items() if widths[port]}
                for port, value in inputs.items():
                    need(value, widths[port])
                kept = node if inputs == node.inputs else Node(node.pattern, inputs, node.outputs)
                for value in kept.outputs.values():
                    value.producer = kept
                nodes.append(kept)
        return replace(self, nodes=nodes[::-1]), demand


def width_read(pattern: Instruction, port: Port) -> int:
    """How many low bits the instruction uses of an input, apart from any that it passes on."""
    if port in (BASE, INDEX):
        return pattern.form.kinds[0].width if pattern.mnemonic == "lea" else 64
    roles = roles_of(pattern.form)
    return roles.read_widths[port] if port in roles.reads else 0


def _width_needed(node: Node, port: Port, demand: dict[Value, int]) -> int:
    width, form = width_read(node.pattern, port), node.pattern.form
    if port in roles_of(form).kept:
        passed_on = demand.get(node.outputs[port], 0)
        replaced = (w.value.width for w in form.effect.writes if (w.target, w.offset) == (port, 0))
        if port in FLAGS or passed_on > max(replaced, default=0):
            return max(width, passed_on)
    return width


def pattern_of(instruction: Instruction) -> Instruction:
    """The same for all choices of registers."""
    pairs = zip(instruction.form.kinds, instruction.operands, strict=True)
    operands = tuple(each if kind.only else _anonymous(each) for kind, each in pairs)
    return Instruction(instruction.form, operands)


def _anonymous(operand: Operand) -> Operand:
    if isinstance(operand, Register):
        return part_of(_STAND_INS.get(operand.location, "rax"), operand.width, operand.offset)
    if isinstance(operand, Memory):
        base, index = (
            each and part_of("rax", each.width) for each in (operand.base, operand.index)
        )
        return replace(operand, base=base, index=index)
    return operand


def input_ports(pattern: Instruction) -> Iterable[Port]:
    """Those that a form reads or partly keeps; the ports of its address are not among them."""
    roles = roles_of(pattern.form)
    return dict.fromkeys(port for port in roles.reads + roles.kept if port not in _SURROUNDINGS)


def is_vector_port(pattern: Instruction, port: Port) -> bool:
    if isinstance(port, int):
        return pattern.form.kinds[port].category is Category.VECTOR
    return port in VECTOR


def is_mask_port(pattern: Instruction, port: Port) -> bool:
    categories = (Category.MASK, Category.WRITE_MASK)
    return isinstance(port, int) and pattern.form.kinds[port].category in categories


def register_positions(pattern: Instruction) -> list[int]:
    """The operands for which a register has to be chosen."""
    return [
        position
        for position, kind in enumerate(pattern.form.kinds)
        if kind.category in REGISTER_CATEGORIES and not kind.only
    ]


_STAND_INS = dict.fromkeys(VECTOR, "zmm0") | dict.fromkeys(MASKS, "k1")
_SURROUNDINGS = ("fs_base", "has_bmi")
