"""Bitwise operations, tests and blends."""

from collections.abc import Callable
from functools import reduce

from stoke.isa.bitvector.expr import Expr, ite
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.semantics.vector.families import BINARY, lanewise, vector
from stoke.isa.semantics.vector.lanes import each_lane, join


@lanewise(BINARY, pand=64, andps=32, andpd=64)
def bitwise_and(a: Expr, b: Expr) -> Expr:
    return a & b


@lanewise(BINARY, pandn=64, andnps=32, andnpd=64)
def and_not(inverted: Expr, b: Expr) -> Expr:
    return ~inverted & b


@lanewise(BINARY, por=64, orps=32, orpd=64)
def bitwise_or(a: Expr, b: Expr) -> Expr:
    return a | b


@lanewise(BINARY, pxor=64, xorps=32, xorpd=64)
def bitwise_xor(a: Expr, b: Expr) -> Expr:
    return a ^ b


def _test(m: Machine, lane: int, a: Expr, b: Expr, tested: Callable[[Expr], Expr]) -> None:
    zf, cf = (
        tested(reduce(bitwise_or, each_lane(lane, operation, a, b).lanes(lane))).eq(0)
        for operation in (bitwise_and, and_not)
    )
    m.set_flags(zf=zf, cf=cf, pf=0, af=0, sf=0, of=0)


@vector("v, v/m", Feature.SSE41, ptest=64)
def test_bits(m: Machine, lane: int, a: Parameter, b: Parameter) -> None:
    _test(m, lane, m[a], m[b], lambda bits: bits)


@vector("v, v/m", Feature.AVX, vtestps=32, vtestpd=64)
def test_signs(m: Machine, lane: int, a: Parameter, b: Parameter) -> None:
    _test(m, lane, m[a], m[b], lambda bits: bits.sign)


@vector(f"{BINARY}, i8", Feature.SSE41, pblendw=16, blendps=32, blendpd=64)
@vector(f"{BINARY}, i8", Feature.AVX2, vpblendd=32)
def blend(
    m: Machine, lane: int, dst: Parameter, a: Parameter, b: Parameter, control: Parameter
) -> None:
    pairs = enumerate(zip(m[a].lanes(lane), m[b].lanes(lane), strict=True))
    m[dst] = join(ite(m[control].bit(n % 8), second, first) for n, (first, second) in pairs)


@lanewise(f"{BINARY}, <v>", Feature.SSE41, pblendvb=8, blendvps=32, blendvpd=64)
def blend_by_sign(a: Expr, b: Expr, control: Expr) -> Expr:
    return ite(control.sign, b, a)
