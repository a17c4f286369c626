"""Nodes seen as sums of values, and the sums that one address can spell."""

from collections import Counter
from dataclasses import dataclass, replace

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import REGISTERS, Register, part_of
from stoke.isa.forms.roles import Port
from stoke.isa.ir.graph import BASE, INDEX, Node, Value

_RAX = REGISTERS["rax"]
_SCALES = (1, 2, 4, 8)

Address = tuple[Memory, dict[Port, Value]]


@dataclass(frozen=True)
class Sum:
    """Right in its low `width` bits."""

    factors: dict[Value, int]
    constant: int
    width: int

    def expanding(self, value: Value, inner: "Sum") -> "Sum":
        factors = Counter(self.factors)
        factor = factors.pop(value)
        factors.update({each: factor * times for each, times in inner.factors.items()})
        return Sum(factors, self.constant + factor * inner.constant, self.width)

    def as_address(self, width: int = 0) -> Address | None:
        displacement = signed(self.constant, self.width)
        if displacement != signed(displacement, 32):
            return None
        memory = Memory(width, _RAX, _RAX, displacement=displacement)
        match sorted(self.factors.items(), key=lambda term: term[1]):
            case [(base, 1)]:
                return replace(memory, index=None), {BASE: base}
            case [(both, factor)] if factor - 1 in _SCALES:
                return replace(memory, scale=factor - 1), {BASE: both, INDEX: both}
            case [(index, factor)] if factor in _SCALES:
                return replace(memory, base=None, scale=factor), {INDEX: index}
            case [(base, 1), (index, factor)] if factor in _SCALES:
                return replace(memory, scale=factor), {BASE: base, INDEX: index}
        return None

    def as_lea(self) -> tuple[Instruction, dict[Port, Value]] | None:
        address = self.as_address()
        return address and (build("lea", part_of("rax", self.width), address[0]), address[1])


def sum_of(node: Node) -> Sum | None:
    """Its result in a whole register, if that is one."""
    inputs = node.inputs
    match node.pattern.mnemonic, *node.pattern.operands:
        case _, Register(width=8 | 16), *_:
            return None
        case "lea", Register(width=width), _:
            return address_of(node, width)
        case "add", Register(width=width), Register():
            return Sum(Counter((inputs[0], inputs[1])), 0, width)
        case (("add" | "sub") as name, Register(width=width), Immediate(value)):
            return Sum({inputs[0]: 1}, value if name == "add" else -value, width)
        case (("inc" | "dec") as name, Register(width=width)):
            return Sum({inputs[0]: 1}, 1 if name == "inc" else -1, width)
        case "shl", Register(width=width), Immediate(1 | 2 | 3 as count):
            return Sum({inputs[0]: 1 << count}, 0, width)
    return None


def address_of(node: Node, width: int = 64) -> Sum | None:
    """That of its memory operand, unless something other than whole values goes into it."""
    memory = node.pattern.memory
    if not memory or memory.symbol or memory.thread_local or node.on_stack:
        return None
    if any(each.width < width for each in memory.registers):
        return None
    factors: Counter[Value] = Counter()
    for port, factor in ((BASE, 1), (INDEX, memory.scale)):
        if port in node.inputs:
            factors[node.inputs[port]] += factor
    return Sum(factors, memory.displacement, width)
