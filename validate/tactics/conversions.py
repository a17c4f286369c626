"""Float arithmetic on whole numbers, done on integers and rounded once.

Compilers convert an unsigned number so: they put its pieces under a fixed exponent, or convert them
one by one, and only the last sum is inexact.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.expr import FALSE, Expr, apply, concat, const, ite, rebuild, var, variables
from stoke.isa.bitvector.operators import FLOATING, Op, mask
from stoke.validate.smt.smtlib import Query, bit_vector_query
from stoke.validate.symbolic.known_bits import PossibleOnes
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.verdict import Meter

_BITS = 96  # of a whole number, with its sign: no float overflows there
_WORK_FOR_A_NODE = 10


@dataclass(frozen=True)
class _Whole:
    """A multiple of `grain`, which is a power of two. Zero stands for +0."""

    value: Expr
    low: int
    high: int
    grain: int = 1

    def __add__(self, other: "_Whole") -> "_Whole":
        low, high = self.low + other.low, self.high + other.high
        return _Whole(self.value + other.value, low, high, min(self.grain, other.grain))

    def __mul__(self, factor: int) -> "_Whole":
        low, high = sorted((self.low * factor, self.high * factor))
        return _Whole(self.value * factor, low, high, self.grain * (factor & -factor))

    @property
    def size(self) -> int:
        return max(-self.low, self.high)

    def fits(self, width: int) -> bool:
        return self.size // self.grain <= 2 << ieee.FRACTION_BITS[width]


def encode(obligation: Obligation, spend: Meter) -> Query | None:
    """None if any float may be something else."""
    rounded: dict[Expr, _Whole] = {}  # by the variable that stands for the float
    done, ones = dict[Expr, Expr](), PossibleOnes()
    for node in obligation.nodes:
        spend(_WORK_FOR_A_NODE)
        args = [done[arg] for arg in node.args]
        if node.op not in FLOATING:
            done[node] = FALSE if _must_fail(node, args, rounded, ones) else rebuild(node, args)
        elif (exact := _unrounded(node, args, rounded, ones)) and not exact.size >> _BITS - 2:
            done[node] = var(f"whole.{len(rounded)}", node.width)
            rounded[done[node]] = exact
        else:
            return None
    facts = list(obligation.rewritten(done.__getitem__).negation)
    needed = {
        each: rounded[each].value
        for each in variables([*facts, *(x.value for x in rounded.values())])
        if each in rounded
    }
    facts += [each.eq(nearest_float(value, each.width)) for each, value in needed.items()]
    pairs = ((x, y) for x, y in combinations(needed, 2) if x.width == y.width)
    facts += [needed[x].ne(needed[y]) | x.eq(y) for x, y in pairs]
    return bit_vector_query(facts) if rounded else None


def nearest_float(value: Expr, width: int) -> Expr:
    """Of a signed number. A carry out of the fraction raises the exponent, as it should."""
    fraction_bits, top = ieee.FRACTION_BITS[width], value.width - 1
    size = ite(value.sign, -value, value)
    zeros = apply(Op.CLZ, size)
    normal, rest_bits = size << zeros, top - fraction_bits
    exponent = (const(ieee.BIAS[width] + top, value.width) - zeros).low(width - 1 - fraction_bits)
    is_past_half = normal.low(rest_bits - 1).ne(0) | normal.bit(rest_bits)
    rounds_up = normal.bit(rest_bits - 1) & is_past_half
    bits = concat(exponent, normal.bits(rest_bits, fraction_bits)) + rounds_up.zext(width - 1)
    return ite(value.eq(0), const(0, width), concat(value.sign, bits))


def _must_fail(
    node: Expr, args: list[Expr], rounded: dict[Expr, _Whole], ones: PossibleOnes
) -> bool:
    """Whether it is a comparison that must fail, as does the test for a NaN of a number."""
    if node.op is not Op.ULT or args[0].op is not Op.CONST:
        return False
    limit, size = args[0].value, args[1]
    source = size.args[0] if size.op is Op.EXTRACT and not size.value else size
    return ones(size) <= limit or (
        source in rounded
        and limit >= ieee.infinity(source.width)
        and size.width == source.width - 1
    )


def _unrounded(
    node: Expr, args: list[Expr], rounded: dict[Expr, _Whole], ones: PossibleOnes
) -> _Whole | None:
    if node.op in (Op.ITOF32, Op.ITOF64):
        half, most = 1 << args[0].width - 1, ones(args[0])
        return _Whole(args[0].sext(_BITS), -half * (most >= half), min(most, half - 1))
    if node.op is Op.FADD and args[0] is args[1] and args[0] in rounded:
        return rounded[args[0]] * 2  # to double and to round commute
    found = [rounded.get(each) or _spelled_out(each, ones) for each in args]
    exact = [each for each in found if each and each.fits(node.width)]
    if node.op not in (Op.FADD, Op.FMUL, Op.FMA) or len(exact) < len(args):
        return None
    if node.op is Op.FADD:
        return exact[0] + exact[1]
    for one, factor in (exact[:2], exact[1::-1]):
        if factor.low == factor.high > 0:  # any other could give -0
            return sum(exact[2:], one * factor.low)
    return None


def _spelled_out(bits: Expr, ones: PossibleOnes) -> _Whole | None:
    """A float whose sign and exponent are fixed, and that has no part below 1."""
    if bits.width not in ieee.FRACTION_BITS:
        return None
    fraction_bits, least, most = ieee.FRACTION_BITS[bits.width], _sure_ones(bits), ones(bits)
    shift = (
        ((most & ieee.infinity(bits.width)) >> fraction_bits)
        - ieee.BIAS[bits.width]
        - fraction_bits
    )
    low, high = (each & mask(fraction_bits) | 1 << fraction_bits for each in (least, most))
    grain, sign = high & -high, -1 if most & ieee.sign_bit(bits.width) else 1
    if (
        least ^ most
    ) >> fraction_bits or not -grain.bit_length() < shift < _BITS - 3 - fraction_bits:
        return None
    down, significand = max(-shift, 0), concat(const(1, 1), bits.low(fraction_bits)).zext(_BITS)
    return _Whole(significand >> down, low >> down, high >> down, grain >> down) * (
        sign << max(shift, 0)
    )


@lru_cache(maxsize=1 << 12)  # parts are shared
def _sure_ones(bits: Expr) -> int:
    match bits.op, bits.args:
        case Op.CONST, _:
            return bits.value
        case Op.OR, (a, b):
            return _sure_ones(a) | _sure_ones(b)
        case Op.CONCAT, (high, low):
            return _sure_ones(high) << low.width | _sure_ones(low)
    return 0
