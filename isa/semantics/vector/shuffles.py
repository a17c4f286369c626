"""Shuffles, packing and unpacking. Only `vperm` moves anything between 128-bit blocks."""

from collections.abc import Sequence
from itertools import chain

from stoke.isa.bitvector.expr import Expr, concat, ite
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.semantics.vector.families import BINARY, UNARY, blockwise, vector
from stoke.isa.semantics.vector.lanes import each_lane, either, join, pick, saturated, zeros


def _four_of(source: Expr, control: Expr) -> Expr:
    return join(pick(source, source.width // 4, index) for index in control.lanes(2))


@blockwise(f"{UNARY}, i8", pshufd=32)
@blockwise(f"{UNARY}, i8", Feature.AVX, vpermilps=32)
def shuffle(_: int, a: Expr, control: Expr) -> Expr:
    return _four_of(a, control)


@blockwise(f"{UNARY}, i8", pshuflw=16)
def shuffle_low_half(_: int, a: Expr, control: Expr) -> Expr:
    return concat(a.high(64), _four_of(a.low(64), control))


@blockwise(f"{UNARY}, i8", pshufhw=16)
def shuffle_high_half(_: int, a: Expr, control: Expr) -> Expr:
    return concat(_four_of(a.high(64), control), a.low(64))


@vector("y, y/m256, i8", Feature.AVX2, vpermq=64, vpermpd=64)
def permute(m: Machine, _: int, dst: Parameter, src: Parameter, control: Parameter) -> None:
    m[dst] = each_lane(256, lambda half: _four_of(half, m[control]), m[src])


@blockwise(f"{BINARY}, i8", shufps=32)
def shuffle_two_of_each(lane: int, a: Expr, b: Expr, control: Expr) -> Expr:
    pairs = zip((a, a, b, b), control.lanes(2), strict=True)
    return join(pick(source, lane, index) for source, index in pairs)


@vector(f"{BINARY}, i8", shufpd=64)
def shuffle_one_of_each(
    m: Machine, lane: int, dst: Parameter, a: Parameter, b: Parameter, control: Parameter
) -> None:
    blocks = _interleaved(m[a].lanes(128), m[b].lanes(128))
    m[dst] = join(pick(block, lane, m[control].bit(n)) for n, block in enumerate(blocks))


@vector(f"{UNARY}, i8", Feature.AVX, vpermilpd=64)
def shuffle_pairs(
    m: Machine, lane: int, dst: Parameter, src: Parameter, control: Parameter
) -> None:
    shuffle_one_of_each(m, lane, dst, src, src, control)


@blockwise(BINARY, Feature.SSSE3, pshufb=8)
def look_up_bytes(lane: int, table: Expr, indices: Expr) -> Expr:
    return each_lane(lane, lambda at: ite(at.sign, zeros(lane), pick(table, lane, at)), indices)


@blockwise(BINARY, Feature.AVX, vpermilps=32, vpermilpd=64)
def look_up_within_blocks(lane: int, table: Expr, indices: Expr) -> Expr:
    lowest_bit = 1 if lane == 64 else 0
    return each_lane(lane, lambda at: pick(table, lane, at.bits(lowest_bit, 2)), indices)


@vector("y, y, y/m256", Feature.AVX2, vpermd=32, vpermps=32)
def look_up(m: Machine, lane: int, dst: Parameter, indices: Parameter, table: Parameter) -> None:
    m[dst] = each_lane(lane, lambda at: pick(m[table], lane, at), m[indices])


@vector("y, y, y/m256, i8", Feature.AVX, vperm2f128=128)
@vector("y, y, y/m256, i8", Feature.AVX2, vperm2i128=128)
def choose_blocks(
    m: Machine, lane: int, dst: Parameter, a: Parameter, b: Parameter, control: Parameter
) -> None:
    both = concat(m[b], m[a])
    m[dst] = each_lane(4, lambda at: either(at.sign, zeros(lane), pick(both, lane, at)), m[control])


def _interleaved(first: Sequence[Expr], second: Sequence[Expr]) -> list[Expr]:
    return list(chain.from_iterable(zip(first, second, strict=True)))


@blockwise(BINARY, punpcklbw=8, punpcklwd=16, punpckldq=32, punpcklqdq=64, unpcklps=32, unpcklpd=64)
def interleave_low_halves(lane: int, a: Expr, b: Expr) -> Expr:
    return join(_interleaved(a.low(64).lanes(lane), b.low(64).lanes(lane)))


@blockwise(BINARY, punpckhbw=8, punpckhwd=16, punpckhdq=32, punpckhqdq=64, unpckhps=32, unpckhpd=64)
def interleave_high_halves(lane: int, a: Expr, b: Expr) -> Expr:
    return join(_interleaved(a.high(64).lanes(lane), b.high(64).lanes(lane)))


@blockwise(BINARY, packsswb=16, packssdw=32)
def pack(lane: int, a: Expr, b: Expr) -> Expr:
    return each_lane(lane, lambda each: saturated(each, lane // 2, is_signed=True), concat(b, a))


@blockwise(BINARY, packuswb=16)
@blockwise(BINARY, Feature.SSE41, packusdw=32)
def pack_unsigned(lane: int, a: Expr, b: Expr) -> Expr:
    return each_lane(lane, lambda each: saturated(each, lane // 2, is_signed=False), concat(b, a))
