"""Arithmetic and comparisons on integer lanes."""

from collections.abc import Callable
from functools import reduce

from stoke.isa.bitvector.expr import Expr, concat, const, ite
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.semantics.vector.families import BINARY, UNARY, blockwise, lanewise, vector
from stoke.isa.semantics.vector.lanes import each_lane, each_pair, saturated, zeros


@lanewise(BINARY, paddb=8, paddw=16, paddd=32, paddq=64)
def add(a: Expr, b: Expr) -> Expr:
    return a + b


@lanewise(BINARY, psubb=8, psubw=16, psubd=32, psubq=64)
def subtract(a: Expr, b: Expr) -> Expr:
    return a - b


@lanewise(BINARY, paddsb=8, paddsw=16)
def add_saturating(a: Expr, b: Expr) -> Expr:
    return saturated(a.sext(a.width + 1) + b.sext(a.width + 1), a.width, is_signed=True)


@lanewise(BINARY, psubsb=8, psubsw=16)
def subtract_saturating(a: Expr, b: Expr) -> Expr:
    return saturated(a.sext(a.width + 1) - b.sext(a.width + 1), a.width, is_signed=True)


@lanewise(BINARY, paddusb=8, paddusw=16)
def add_saturating_unsigned(a: Expr, b: Expr) -> Expr:
    return ite((a + b).ult(a), const(-1, a.width), a + b)


@lanewise(BINARY, psubusb=8, psubusw=16)
def subtract_saturating_unsigned(a: Expr, b: Expr) -> Expr:
    return ite(a.ult(b), zeros(a.width), a - b)


def _define_horizontal(operation: Callable[[Expr, Expr], Expr], **lanes: int) -> None:
    @blockwise(BINARY, Feature.SSSE3, **lanes)
    def combine_neighbours(lane: int, a: Expr, b: Expr) -> Expr:
        return each_pair(lane, operation, a, b)


_define_horizontal(add, phaddw=16, phaddd=32)
_define_horizontal(subtract, phsubw=16, phsubd=32)
_define_horizontal(add_saturating, phaddsw=16)
_define_horizontal(subtract_saturating, phsubsw=16)


@lanewise(BINARY, pavgb=8, pavgw=16)
def average(a: Expr, b: Expr) -> Expr:
    return (a.zext(a.width + 1) + b.zext(a.width + 1) + 1).high(a.width)


@lanewise(UNARY, Feature.SSSE3, pabsb=8, pabsw=16, pabsd=32)
def absolute(a: Expr) -> Expr:
    return ite(a.sign, -a, a)


@lanewise(BINARY, Feature.SSSE3, psignb=8, psignw=16, psignd=32)
def multiply_by_sign(a: Expr, b: Expr) -> Expr:
    return ite(b.sign, -a, ite(b.eq(0), zeros(a.width), a))


@lanewise(BINARY, pminsw=16)
@lanewise(BINARY, Feature.SSE41, pminsb=8, pminsd=32)
def minimum(a: Expr, b: Expr) -> Expr:
    return ite(a.slt(b), a, b)


@lanewise(BINARY, pmaxsw=16)
@lanewise(BINARY, Feature.SSE41, pmaxsb=8, pmaxsd=32)
def maximum(a: Expr, b: Expr) -> Expr:
    return ite(a.slt(b), b, a)


@lanewise(BINARY, pminub=8)
@lanewise(BINARY, Feature.SSE41, pminuw=16, pminud=32)
def minimum_unsigned(a: Expr, b: Expr) -> Expr:
    return ite(a.ult(b), a, b)


@lanewise(BINARY, pmaxub=8)
@lanewise(BINARY, Feature.SSE41, pmaxuw=16, pmaxud=32)
def maximum_unsigned(a: Expr, b: Expr) -> Expr:
    return ite(a.ult(b), b, a)


@vector("x, x/m128", Feature.SSE41, phminposuw=16)
def find_minimum(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    numbered = (concat(each, const(n, 3)) for n, each in enumerate(m[src].lanes(lane)))
    first = reduce(minimum_unsigned, numbered)
    m[dst] = concat(first.low(3), first.high(lane)).zext(dst.width)


@lanewise(BINARY, pcmpeqb=8, pcmpeqw=16, pcmpeqd=32)
@lanewise(BINARY, Feature.SSE41, pcmpeqq=64)
def compare_equal(a: Expr, b: Expr) -> Expr:
    return a.eq(b).sext(a.width)


@lanewise(BINARY, pcmpgtb=8, pcmpgtw=16, pcmpgtd=32)
@lanewise(BINARY, Feature.SSE42, pcmpgtq=64)
def compare_greater(a: Expr, b: Expr) -> Expr:
    return b.slt(a).sext(a.width)


def signed_product(a: Expr, b: Expr) -> Expr:
    return a.sext(2 * a.width) * b.sext(2 * a.width)


def unsigned_product(a: Expr, b: Expr) -> Expr:
    return a.zext(2 * a.width) * b.zext(2 * a.width)


@lanewise(BINARY, pmullw=16)
@lanewise(BINARY, Feature.SSE41, pmulld=32)
def multiply(a: Expr, b: Expr) -> Expr:
    return a * b


@lanewise(BINARY, pmulhw=16)
def multiply_high(a: Expr, b: Expr) -> Expr:
    return signed_product(a, b).high(a.width)


@lanewise(BINARY, pmulhuw=16)
def multiply_high_unsigned(a: Expr, b: Expr) -> Expr:
    return unsigned_product(a, b).high(a.width)


@lanewise(BINARY, Feature.SSSE3, pmulhrsw=16)
def multiply_fractions(a: Expr, b: Expr) -> Expr:
    return (signed_product(a, b) + (1 << 14)).bits(15, 16)


@lanewise(BINARY, Feature.SSE41, pmuldq=64)
def multiply_low_halves(a: Expr, b: Expr) -> Expr:
    return signed_product(a.low(32), b.low(32))


@lanewise(BINARY, pmuludq=64)
def multiply_low_halves_unsigned(a: Expr, b: Expr) -> Expr:
    return unsigned_product(a.low(32), b.low(32))


@blockwise(BINARY, pmaddwd=16)
def multiply_and_add_pairs(lane: int, a: Expr, b: Expr) -> Expr:
    return each_pair(2 * lane, add, each_lane(lane, signed_product, a, b))


@blockwise(BINARY, Feature.SSSE3, pmaddubsw=8)
def multiply_unsigned_by_signed_and_add_pairs(lane: int, a: Expr, b: Expr) -> Expr:
    products = each_lane(lane, lambda x, y: x.zext(2 * lane) * y.sext(2 * lane), a, b)
    return each_pair(2 * lane, add_saturating, products)


@blockwise(BINARY, psadbw=8)
def sum_distances(lane: int, a: Expr, b: Expr) -> Expr:
    def total(row: Expr) -> Expr:
        return reduce(add, (each.zext(16) for each in row.lanes(lane))).zext(row.width)

    return each_lane(64, total, each_lane(lane, lambda x, y: ite(x.ult(y), y - x, x - y), a, b))
