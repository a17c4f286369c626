"""Copies, extensions, exchanges, addresses and the stack."""

from stoke.isa.bitvector.expr import concat
from stoke.isa.forms.effect import ADDRESS, Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.form import NO_BYTES, WIDE, instruction
from stoke.isa.forms.registers import part_of


@instruction("mov", "r, r/m/i | m, r/i", widths=(8, 16, 32))
@instruction("mov", "r, r/m/i64 | m, r/i", widths=(64,))
def move(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = m[src]


@instruction("movzx", "r, r8/m8", widths=NO_BYTES)
@instruction("movzx", "r, r16/m16", widths=WIDE)
def zero_extend(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = m[src].zext(dst.width)


@instruction("movsx", "r, r8/m8", widths=NO_BYTES)
@instruction("movsx", "r, r16/m16", widths=WIDE)
@instruction("movsxd", "r64, r32/m32")
def sign_extend(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = m[src].sext(dst.width)


def _define_accumulator_extensions(width: int, in_place: str, into_rdx: str) -> None:
    @instruction(in_place)
    def widen_accumulator(m: Machine) -> None:
        m[part_of("rax", width)] = m["rax"].low(width // 2).sext(width)

    @instruction(into_rdx)
    def spread_sign(m: Machine) -> None:
        m[part_of("rdx", width)] = m["rax"].low(width).ashr(width - 1)


_define_accumulator_extensions(16, "cbw", "cwd")
_define_accumulator_extensions(32, "cwde", "cdq")
_define_accumulator_extensions(64, "cdqe", "cqo")


@instruction("lea", "r, address", widths=NO_BYTES)
def load_address(m: Machine, dst: Parameter, _: Parameter) -> None:
    m[dst] = ADDRESS.low(dst.width)


@instruction("xchg", "r, r")
def exchange(m: Machine, first: Parameter, second: Parameter) -> None:
    m[first], m[second] = m[second], m[first]


@instruction("movbe", "r, m | m, r", widths=NO_BYTES, needs=Feature.MOVBE)
def move_swapping_bytes(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = concat(*m[src].lanes(8))


@instruction("bswap", "r", widths=WIDE)
def swap_bytes(m: Machine, dst: Parameter) -> None:
    move_swapping_bytes(m, dst, dst)


@instruction("push", "r/m", widths=(16,))
@instruction("push", "r/m/i", widths=(64,))
def push(m: Machine, src: Parameter) -> None:
    m["rsp"] = top = m["rsp"] - src.width // 8
    m.store(top, m[src])


@instruction("pop", "r/m", widths=(16, 64))
def pop(m: Machine, dst: Parameter) -> None:
    m["rsp"] = m["rsp"] + dst.width // 8
    m[dst] = m.load(m["rsp"], dst.width)


@instruction("leave")
def leave(m: Machine) -> None:
    m["rsp"] = m["rbp"] + 8
    m["rbp"] = m.load(m["rbp"], 64)


@instruction("nop")
@instruction("endbr64")
@instruction("ret")  # ends the program: states are compared before it pops
def do_nothing(_: Machine) -> None:
    pass
