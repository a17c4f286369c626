"""What an instruction reads and writes, as bit masks: the scan's quick copy of liveness.

A mask has a bit for each flag, and for each stretch of a register up to a width that has a name.
The masks come from the roles of the forms, as the dataflow graph does.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count

from stoke.isa.bitvector.expr import Expr
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.packing import Packed, packed
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS, Register, part_of
from stoke.isa.forms.roles import Port, roles_of
from stoke.isa.ir.graph import BASE, width_read
from stoke.isa.ir.liveness import EVERYTHING, rounded
from stoke.isa.ir.renaming import locations_named, locations_pinned

_BITS = count()
# For each location, the bit of each stretch by the width at which that ends.
_STRETCHES = {
    at: {width: 1 << next(_BITS) for width in sorted({rounded(at, n + 1) for n in range(size)})}
    for at, size in EVERYTHING.items()
}
_PLAIN_MOVE = re.compile(r"v?mov(?!be|msk).*")


@cache
def low_bits(location: str, width: int) -> int:
    """The stretches that hold any of them."""
    if not width or location not in _STRETCHES:
        return 0
    return sum(bit for end, bit in _STRETCHES[location].items() if end <= rounded(location, width))


def whole(locations: Iterable[str]) -> int:
    return sum(low_bits(at, EVERYTHING[at]) for at in set(locations) if at in EVERYTHING)


ALL, ALL_FLAGS, ALL_GENERAL = whole(EVERYTHING), whole(FLAGS), whole(GENERAL)


@lru_cache(maxsize=1 << 16)
def registers_in(mask: int) -> tuple[Register, ...]:
    """The narrowest that cover it."""
    ends = ((at, [n for n, bit in bits.items() if bit & mask]) for at, bits in _STRETCHES.items())
    return tuple(part_of(at, widths[-1]) for at, widths in ends if widths)


@dataclass(frozen=True, slots=True)
class Usage:
    """`writes` is what it may change, and `kills` what it is sure to."""

    reads: int = 0
    writes: int = 0
    kills: int = 0
    zeroes: int = 0  # of general registers, whatever its inputs are
    operands: int = 0  # what it reads other than for the address of an access
    merges: int = 0  # the rest of a general register that it writes in part
    touches: int = 0  # the whole of each register that it reads or writes
    loads: bool = False
    stores: bool = False
    is_move: bool = False
    is_zeroing: bool = False
    code: Packed = ()
    memory: Memory | None = None
    named: tuple[str, ...] = ()
    pinned: frozenset[str] = frozenset()


@lru_cache(maxsize=1 << 10)
def usage_of(instruction: Instruction) -> Usage:
    form, memory = instruction.form, instruction.memory
    roles, operands = roles_of(form), instruction.operands

    def location(port: Port) -> str:
        operand = operands[port] if isinstance(port, int) else REGISTERS[port]
        assert isinstance(operand, Register)
        return operand.location

    pair = range(len(operands))[-2:]
    cancels = roles.cancels and operands[-2] == operands[-1]
    reads = writes = kills = zeroes = 0
    for port in roles.reads:
        if not (cancels and port in pair):
            reads |= low_bits(location(port), width_read(instruction, port))
    for write in form.effect.writes:
        at, start, end = location(write.target), write.offset, write.offset + write.value.width
        below = low_bits(at, start) if start in _STRETCHES[at] else 0
        changed = low_bits(at, end) & ~below
        is_partial = end not in _STRETCHES[at] or bool(start and not below)
        writes |= changed
        if is_partial or (at in FLAGS and at in roles.kept):
            reads |= changed * is_partial
        else:
            kills |= changed
        if at in GENERAL and end == 64:
            zeroes |= changed & ~low_bits(at, _significant_bits(instruction, write.value))
    address = 0
    for each in memory.registers if memory else ():
        address |= low_bits(each.location, width_read(instruction, BASE))
    touches = whole(each.location for each in registers_in((reads | address | writes) & ~ALL_FLAGS))
    written = whole(each.location for each in registers_in(writes & ALL_GENERAL))
    return Usage(
        reads | address,
        writes,
        kills,
        zeroes,
        operands=reads if memory and memory.width else reads | address,
        merges=written & ~writes,
        touches=touches,
        loads=bool(form.effect.load),
        stores=bool(form.effect.store),
        is_move=bool(_PLAIN_MOVE.fullmatch(form.mnemonic)),
        is_zeroing=(cancels and not reads)
        or (form.mnemonic == "mov" and operands[1] == Immediate(0) and not memory),
        code=packed(instruction),
        memory=memory,
        named=tuple(locations_named(instruction)),
        pinned=frozenset(locations_pinned(instruction)),
    )


def _significant_bits(instruction: Instruction, result: Expr) -> int:
    bits = result.args[0].width if result.op is Op.ZEXT else result.width
    match instruction.mnemonic, instruction.operands:
        case "and" | "mov", (_, Immediate(value)):
            return max(1, value.bit_length())
    return bits
