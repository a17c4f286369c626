"""Shifts of lanes by bits, and of 128-bit blocks by bytes. Counts are never reduced."""

from stoke.isa.bitvector.expr import Expr, apply, concat, ite
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.semantics.vector.families import BINARY, blockwise, lanewise, vector
from stoke.isa.semantics.vector.lanes import each_lane, either, zeros


def _define_shift(op: Op, **lanes: int) -> None:
    @vector("v, (v), x/m128/i8", **lanes)
    def shift(m: Machine, lane: int, dst: Parameter, src: Parameter, count: Parameter) -> None:
        if count.width == 8:
            by = m[count].zext(lane)
        else:
            by = ite(m[count].low(64).ult(lane), m[count].low(lane), lane)
        m[dst] = each_lane(lane, lambda each: apply(op, each, by), m[src])


_define_shift(Op.SHL, psllw=16, pslld=32, psllq=64)
_define_shift(Op.LSHR, psrlw=16, psrld=32, psrlq=64)
_define_shift(Op.ASHR, psraw=16, psrad=32)


@lanewise(BINARY, Feature.AVX2, vpsllvd=32, vpsllvq=64)
def shift_each_left(a: Expr, count: Expr) -> Expr:
    return a << count


@lanewise(BINARY, Feature.AVX2, vpsrlvd=32, vpsrlvq=64)
def shift_each_right(a: Expr, count: Expr) -> Expr:
    return a >> count


@lanewise(BINARY, Feature.AVX2, vpsravd=32)
def shift_each_right_signed(a: Expr, count: Expr) -> Expr:
    return a.ashr(count)


def _shifted_by_bytes(value: Expr, count: Expr, *, is_left: bool) -> Expr:
    """A barrel shifter: each bit of the count moves all by a fixed distance, or not at all."""
    size = value.width // 8
    for bit in range(size.bit_length() - 1):
        distance = 8 << bit
        kept = value.width - distance
        moved = concat(value.low(kept), zeros(distance)) if is_left else value.high(kept)
        value = either(count.bit(bit), moved.zext(value.width), value)
    return either(count.ult(size), value, zeros(value.width))


@blockwise("v, (v), i8", pslldq=8)
def shift_bytes_left(_: int, a: Expr, count: Expr) -> Expr:
    return _shifted_by_bytes(a, count, is_left=True)


@blockwise("v, (v), i8", psrldq=8)
def shift_bytes_right(_: int, a: Expr, count: Expr) -> Expr:
    return _shifted_by_bytes(a, count, is_left=False)


@blockwise(f"{BINARY}, i8", Feature.SSSE3, palignr=8)
def shift_pair_right(_: int, high: Expr, low: Expr, count: Expr) -> Expr:
    return _shifted_by_bytes(concat(high, low), count, is_left=False).low(low.width)
