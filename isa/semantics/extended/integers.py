"""The operations on integer lanes that are new in AVX-512, and AVX-VNNI."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product

from stoke.isa.bitvector.expr import Expr, apply, const, ite
from stoke.isa.bitvector.operators import Op, mask
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.semantics.extended.recipes import BW, CD, VBMI2, F, Trait, evex, vex
from stoke.isa.semantics.vector.families import BINARY, UNARY, by_blocks, by_lanes
from stoke.isa.semantics.vector.integers import add, signed_product
from stoke.isa.semantics.vector.lanes import each_lane, join, saturated
from stoke.isa.semantics.vector.shuffles import shuffle

_WITH_COUNT = f"{BINARY}, i8"


def _accumulating(operation: Callable[..., Expr]) -> Callable[..., None]:
    """The destination is the first source."""
    return lambda m, lane, dst, *sources: by_lanes(operation)(m, lane, dst, dst, *sources)


def _by_immediate(operation: Callable[..., Expr]) -> Callable[..., None]:
    """The last source is one count for all lanes."""

    def definition(m: Machine, lane: int, dst: Parameter, *sources: Parameter) -> None:
        *vectors, count = (m[each] for each in sources)
        m[dst] = each_lane(lane, lambda *lanes: operation(*lanes, count.zext(lane)), *vectors)

    return definition


@evex(_WITH_COUNT, F, vpternlogd=32, vpternlogq=64)
def ternary_logic(
    m: Machine, lane: int, dst: Parameter, b: Parameter, c: Parameter, table: Parameter
) -> None:
    def function(truth: list[Expr], *inputs: Expr) -> Expr:
        """As a polynomial over GF(2), in which an input that does not matter does not appear."""
        if not inputs:
            return truth[0].sext(lane)
        clear, half = truth[: len(truth) // 2], truth[len(truth) // 2 :]
        change = [x ^ y for x, y in zip(clear, half, strict=True)]
        return function(clear, *inputs[1:]) ^ (inputs[0] & function(change, *inputs[1:]))

    m[dst] = each_lane(lane, partial(function, m[table].lanes(1)), m[dst], m[b], m[c])


def funnel_left(high: Expr, low: Expr, count: Expr) -> Expr:
    count &= high.width - 1
    return high << count | low >> high.width - count


def funnel_right(low: Expr, high: Expr, count: Expr) -> Expr:
    count &= low.width - 1
    return low >> count | high << low.width - count


def _define_funnel(rotation: str, shift: str, funnel: Callable[[Expr, Expr, Expr], Expr]) -> None:
    def rotate(a: Expr, count: Expr) -> Expr:
        return funnel(a, a, count)

    evex(f"{UNARY}, i8", F, **{f"{rotation}d": 32, f"{rotation}q": 64})(_by_immediate(rotate))
    evex(BINARY, F, **{f"{rotation}vd": 32, f"{rotation}vq": 64})(by_lanes(rotate))
    for letter, lane in (("w", 16), ("d", 32), ("q", 64)):
        evex(_WITH_COUNT, VBMI2, **{shift + letter: lane})(_by_immediate(funnel))
        evex(BINARY, VBMI2, **{f"{shift}v{letter}": lane})(_accumulating(funnel))


_define_funnel("vprol", "vpshld", funnel_left)
_define_funnel("vpror", "vpshrd", funnel_right)


@evex(UNARY, Feature.AVX512BITALG, vpopcntb=8, vpopcntw=16)
@evex(UNARY, Feature.AVX512VPOPCNTDQ, vpopcntd=32, vpopcntq=64)
@by_lanes
def count_ones(a: Expr) -> Expr:
    return apply(Op.POPCOUNT, a)


@evex(UNARY, CD, vplzcntd=32, vplzcntq=64)
@by_lanes
def count_leading_zeros(a: Expr) -> Expr:
    return apply(Op.CLZ, a)


@evex(UNARY, CD, Trait.WHOLE, vpconflictd=32, vpconflictq=64)
def find_earlier_copies(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    lanes = m[src].lanes(lane)
    found = (join(map(each.eq, lanes[:n])).zext(lane) for n, each in enumerate(lanes) if n)
    m[dst] = join([const(0, lane), *found])


@evex(BINARY, Feature.AVX512IFMA, vpmadd52luq=64)
@_accumulating
def add_low_product(total: Expr, a: Expr, b: Expr) -> Expr:
    return total + (a.low(52) * b.low(52)).zext(64)


@evex(BINARY, Feature.AVX512IFMA, vpmadd52huq=64)
@_accumulating
def add_high_product(total: Expr, a: Expr, b: Expr) -> Expr:
    """In halves, since no operation is wider than 64 bits."""
    (a0, a1), (b0, b1) = ([half.zext(64) for half in x.low(52).lanes(26)] for x in (a, b))
    return total + (a1 * b1 + ((a1 * b0 + a0 * b1) + (a0 * b0 >> 26) >> 26))


def _define_dot_product(name: str, width: int, multiply: Callable[[Expr, Expr], Expr]) -> None:
    def summed(total: Expr, a: Expr, b: Expr) -> Expr:
        products = map(multiply, a.lanes(width), b.lanes(width))
        return reduce(add, (each.sext(total.width) for each in products), total)

    def saturating(total: Expr, a: Expr, b: Expr) -> Expr:
        return saturated(summed(total.sext(34), a, b), 32, is_signed=True)

    for mnemonic, operation in ((name, summed), (f"{name}s", saturating)):
        evex(BINARY, Feature.AVX512VNNI, **{mnemonic: 32})(_accumulating(operation))
        vex(BINARY, Feature.AVXVNNI, **{f"{{vex}} {mnemonic}": 32})(_accumulating(operation))


_define_dot_product("vpdpbusd", 8, lambda a, b: a.zext(16) * b.sext(16))
_define_dot_product("vpdpwssd", 16, signed_product)


@evex(_WITH_COUNT, BW, Trait.WHOLE, 16, vdbpsadbw=8)
@by_blocks
def sum_distances_at_offsets(lane: int, a: Expr, b: Expr, control: Expr) -> Expr:
    def sums(ours: Expr, theirs: Expr) -> Expr:
        return join(
            distance(ours.bits(32 * (n // 2), 32), theirs.bits(8 * n, 32)) for n in range(4)
        )

    def distance(one: Expr, other: Expr) -> Expr:
        pairs = zip(one.lanes(lane), other.lanes(lane), strict=True)
        return reduce(add, (ite(x.ult(y), y - x, x - y).zext(16) for x, y in pairs))

    return each_lane(64, sums, a, shuffle(32, b, control))


def _narrowing(width: int, narrow: Callable[[Expr, int], Expr]) -> Callable[..., None]:
    def narrow_lanes(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
        m[dst] = each_lane(lane, lambda each: narrow(each, width), m[src]).zext(dst.width)

    return narrow_lanes


_NARROWINGS: dict[str, Callable[[Expr, int], Expr]] = {
    "vpmov": Expr.low,
    "vpmovs": partial(saturated, is_signed=True),
    "vpmovus": lambda a, width: ite(a.high(a.width - width).eq(0), a.low(width), mask(width)),
}
_LETTERS = {8: "b", 16: "w", 32: "d", 64: "q"}
for _name, _wide, _narrow in product(_NARROWINGS, _LETTERS, _LETTERS):
    if (_ratio := _wide // _narrow) > 1:
        _lanes = {_name + _LETTERS[_wide] + _LETTERS[_narrow]: _wide}
        evex(f"v:{_ratio}/m:{_ratio}, v", BW if _wide == 16 else F, Trait.NONE, _narrow, **_lanes)(
            _narrowing(_narrow, _NARROWINGS[_name])
        )
