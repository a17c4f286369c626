"""The operations on floats that are new in AVX-512, and F16C."""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import or_

from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.expr import Expr, apply, concat, const, ite
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.semantics.extended.masks import into_mask
from stoke.isa.semantics.extended.recipes import DQ, F, Trait, evex, vex
from stoke.isa.semantics.vector.conversions import (
    NARROWING,
    WIDENING,
    from_integer,
    nearest,
    packed,
    truncated,
    whole_number,
)
from stoke.isa.semantics.vector.families import UNARY
from stoke.isa.semantics.vector.floats import add, is_less, multiply
from stoke.isa.semantics.vector.lanes import each_lane, join, pick, zeros
from stoke.isa.semantics.vector.nans import is_nan, negated, quieted, unless_nan

_ROUNDS, _SILENCES, _UNMASKED = Trait.ROUNDS, Trait.SILENCES, Trait.UNMASKED


def _float(number: float, width: int) -> Expr:
    return const(ieee.bits_of(width, number), width)


def _size(x: Expr) -> Expr:
    return x.low(x.width - 1).zext(x.width)


def _fraction(x: Expr) -> Expr:
    return x.low(ieee.FRACTION_BITS[x.width])


def _biased_exponent(x: Expr) -> Expr:
    return _size(x) >> ieee.FRACTION_BITS[x.width]


def _is_infinite(x: Expr) -> Expr:
    return _size(x).eq(ieee.infinity(x.width))


def _is_signalling(x: Expr) -> Expr:
    return is_nan(x) & ~_fraction(x).sign


def _signed(sign: Expr, x: Expr) -> Expr:
    return concat(sign, x.low(x.width - 1))


def _power_of_two(exponent: Expr) -> Expr:
    return exponent + ieee.BIAS[exponent.width] << ieee.FRACTION_BITS[exponent.width]


def _from_unsigned(x: Expr, width: int) -> Expr:
    """A number with its top bit set is halved first, and keeps its last bit for the rounding."""
    if x.width < 64:
        return from_integer(x.zext(64), width)
    doubled = from_integer(x >> 1 | x & 1, width) + (1 << ieee.FRACTION_BITS[width])
    return ite(x.sign, doubled, from_integer(x, width))


def _truncated_unsigned(x: Expr, width: int) -> Expr:
    """The greatest integer stands for all that are out of range, and for NaNs."""
    whole = apply(Op.FTOINT, x)
    if width < 64:
        return ite(whole.high(64 - width).eq(0), whole.low(width), -1)
    top = _fraction(x).zext(64) << 63 - _fraction(x).width | 1 << 63
    has_top_bit = (x >> _fraction(x).width).eq(ieee.BIAS[x.width] + 63)
    return ite(has_top_bit, top, ite(~whole.sign, whole, -1))


def _nearest_unsigned(x: Expr, width: int) -> Expr:
    return _truncated_unsigned(apply(Op.FNEAREST, x), width)


def _define_conversion(
    mnemonic: str, convert: Callable[[Expr, int], Expr], lane: int, width: int
) -> None:
    pattern = UNARY if lane == width else WIDENING if lane < width else NARROWING
    is_exact = lane < width and convert is _from_unsigned
    traits = Trait.NONE if is_exact else _SILENCES if "cvtt" in mnemonic else _ROUNDS
    needs = DQ if "qq" in mnemonic else F
    evex(pattern, needs, traits, width, **{mnemonic: lane})(packed(convert, width))


for _name, _lane in (("ps", 32), ("pd", 64)):
    _define_conversion(f"vcvtqq2{_name}", from_integer, 64, _lane)
    _define_conversion(f"vcvt{_name}2qq", nearest, _lane, 64)
    _define_conversion(f"vcvtt{_name}2qq", truncated, _lane, 64)
    for _integer, _width in (("udq", 32), ("uqq", 64)):
        _define_conversion(f"vcvt{_integer}2{_name}", _from_unsigned, _width, _lane)
        _define_conversion(f"vcvt{_name}2{_integer}", _nearest_unsigned, _lane, _width)
        _define_conversion(f"vcvtt{_name}2{_integer}", _truncated_unsigned, _lane, _width)


@evex("x, x, r32/r64/m32/m64", F, _UNMASKED | _ROUNDS, vcvtusi2ss=32)
@evex("x, x, r64/m64", F, _UNMASKED | _ROUNDS, vcvtusi2sd=64)
@evex("x, x, r32/m32", F, _UNMASKED, vcvtusi2sd=64)
def convert_unsigned(
    m: Machine, lane: int, dst: Parameter, rest: Parameter, src: Parameter
) -> None:
    m[dst] = m[rest].with_bits(0, _from_unsigned(m[src], lane))


@evex("r32/r64, x/m32", F, _UNMASKED | _ROUNDS, vcvtss2usi=32)
@evex("r32/r64, x/m64", F, _UNMASKED | _ROUNDS, vcvtsd2usi=64)
def round_to_unsigned(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = _nearest_unsigned(m[src].low(lane), dst.width)


@evex("r32/r64, x/m32", F, _UNMASKED | _SILENCES, vcvttss2usi=32)
@evex("r32/r64, x/m64", F, _UNMASKED | _SILENCES, vcvttsd2usi=64)
def truncate_to_unsigned(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = _truncated_unsigned(m[src].low(lane), dst.width)


def _from_half(half: Expr, width: int) -> Expr:
    """Its bits make a float that is too small by a fixed power of two."""
    moved = concat(half.sign, zeros(3), half.low(15), zeros(13))
    special = moved | ieee.infinity(width)
    finite = apply(Op.FMUL, moved, _float(2.0**112, width))
    return ite(half.bits(10, 5).eq(-1), unless_nan(special, special), finite)


def _to_half(control: Expr, x: Expr) -> Expr:
    """It is rounded as a count of the half's last place, to which the exponent is added."""
    binade = ite(_biased_exponent(x).ult(127 - 14), const(-14, 32), _biased_exponent(x) - 127)
    places = whole_number(control, apply(Op.FMUL, x, _power_of_two(10 - binade)))
    size = apply(Op.FTOINT, _size(places)).low(32) + (binade + 14 << 10)
    is_outward = (
        control.bit(2) | control.low(2).eq(0) | control.low(2).eq(ite(x.sign, const(1, 2), 2))
    )
    huge = ite(is_outward | _is_infinite(x), const(0x7C00, 15), 0x7BFF)
    nan = _fraction(x).high(10).zext(15) | 0x7E00
    return concat(x.sign, ite(is_nan(x), nan, ite(binade.slt(16), size.low(15), huge)))


vex(WIDENING, Feature.F16C, vcvtph2ps=16)(packed(_from_half, 32))
evex(WIDENING, F, _SILENCES, 32, vcvtph2ps=16)(packed(_from_half, 32))


@vex("v:2/m:2, v, i8", Feature.F16C, vcvtps2ph=32)
@evex("v:2/m:2, v, i8", F, _SILENCES, 16, vcvtps2ph=32)
def convert_to_halves(
    m: Machine, lane: int, dst: Parameter, src: Parameter, control: Parameter
) -> None:
    m[dst] = each_lane(lane, partial(_to_half, m[control]), m[src]).zext(dst.width)


def _define_floats(
    stem: str,
    needs: Feature,
    operation: Callable[..., Expr],
    count: int,
    immediate: str = ", i8",
    traits: Trait = _SILENCES,
) -> None:
    """The operation takes a lane of each of the last `count` vectors, and any immediate."""

    def results(m: Machine, lane: int, operands: tuple[Parameter, ...]) -> list[Expr]:
        controls = [m[operands[-1]]] if immediate else []
        vectors = operands[: len(operands) - len(controls)][-count:]
        rows = zip(*(m[each].lanes(lane) for each in vectors), strict=False)
        return [operation(*row, *controls) for row in rows]

    def on_all(m: Machine, lane: int, *operands: Parameter) -> None:
        m[operands[0]] = join(results(m, lane, operands))

    def on_lowest(m: Machine, lane: int, *operands: Parameter) -> None:
        m[operands[0]] = m[operands[1]].with_bits(0, results(m, lane, operands)[0])

    pattern = ("v, v/m" if count == 1 else "v, v, v/m") + immediate
    for letter, lane in (("s", 32), ("d", 64)):
        evex(pattern, needs, traits, **{f"{stem}p{letter}": lane})(on_all)
        evex(f"x, x, x/m{lane}{immediate}", needs, traits, **{f"{stem}s{letter}": lane})(on_lowest)


def _rounded_to_places(x: Expr, control: Expr) -> Expr:
    """The control's upper half counts the binary places to keep. A large number has none."""
    places = control.high(4).zext(x.width)
    whole = whole_number(control, multiply(x, _power_of_two(places)))
    if places is zeros(x.width):
        return whole
    is_large = const(ieee.BIAS[x.width] + 63, x.width).ult(_biased_exponent(x)) & ~is_nan(x)
    return ite(is_large, x, multiply(whole, _power_of_two(-places)))


def _normalized(x: Expr) -> tuple[Expr, Expr]:
    """The exponent and the fraction, also of a denormal."""
    bits, is_denormal = _fraction(x).width, _biased_exponent(x).eq(0)
    shift = apply(Op.CLZ, _fraction(x).zext(x.width)) - (x.width - bits - 1)
    exponent = ite(is_denormal, 1 - shift, _biased_exponent(x)) - ieee.BIAS[x.width]
    return exponent, _fraction(ite(is_denormal, x << shift, x))


def _exponent(x: Expr) -> Expr:
    finite = from_integer(_normalized(x)[0], x.width)
    infinite = _signed(~_is_infinite(x), const(ieee.infinity(x.width), x.width))
    return unless_nan(ite(_is_infinite(x) | _size(x).eq(0), infinite, finite), x)


def _mantissa(x: Expr, control: Expr) -> Expr:
    """Bits 0 and 1 choose [1, 2), [1/2, 2), [1/2, 1) or [3/4, 3/2); bits 2 and 3 the sign."""
    exponent, fraction = _normalized(x)
    is_halved = pick(join([zeros(1), exponent.bit(0), const(1, 1), fraction.sign]), 1, control)
    size = _power_of_two(is_halved.sext(x.width)) | fraction.zext(x.width)
    size = ite(_is_infinite(x) | _size(x).eq(0), _float(1, x.width), size)
    is_invalid = x.sign & control.bit(3) & _size(x).ne(0)
    signed = _signed(x.sign & ~control.bit(2), size)
    return unless_nan(ite(is_invalid, const(ieee.default_nan(x.width), x.width), signed), x)


def _in_range(a: Expr, b: Expr, control: Expr) -> Expr:
    """Bit 0 asks for the greater, bit 1 compares sizes, and bits 2 and 3 choose the sign."""
    by_value = is_less(a, b) | (a.sign & ~b.sign)
    is_least = ite(control.bit(1) & _size(a).ne(_size(b)), _size(a).ult(_size(b)), by_value)
    chosen = ite(is_nan(b), a, ite(is_nan(a), b, ite(is_least ^ control.bit(0), a, b)))
    sign = pick(join([a.sign, chosen.sign, zeros(1), const(1, 1)]), 1, control.bits(2, 2))
    result = ite(_is_signalling(b), quieted(b), _signed(sign, chosen))
    return ite(_is_signalling(a), quieted(a), result)


def _fixed_up(old: Expr, x: Expr, table: Expr, _: Expr) -> Expr:
    """The table has four bits for each class of `x`, which choose among fixed answers."""
    width, infinity = x.width, const(ieee.infinity(x.width), x.width)
    token = ite(_is_infinite(x), ite(x.sign, const(4, 3), 5), ite(x.sign, const(6, 3), 7))
    token = ite(_size(x).eq(0), const(2, 3), ite(x.eq(_float(1, width)), const(3, 3), token))
    token = ite(is_nan(x), _is_signalling(x).zext(3), token)
    answers = [old, x, quieted(x | infinity), const(ieee.default_nan(width), width)]
    answers += [negated(infinity), infinity, _signed(x.sign, infinity)]
    answers += [_float(each, width) for each in (-0.0, 0, -1, 1, 0.5, 90, math.pi / 2)]
    answers += [infinity - 1, negated(infinity - 1)]
    return pick(join(answers), width, pick(table.low(32), 4, token))


def _remainder(x: Expr, control: Expr) -> Expr:
    """What rounding to some places takes away. The difference is rounded in the same way."""
    whole = negated(_rounded_to_places(x, control))
    directed = [
        apply(Op.ROUNDED_FMA, x, _float(1, x.width), whole, const(mode, x.width))
        for mode in list(ieee.Rounding)[1:]
    ]
    mode = ite(control.bit(2), zeros(2), control.low(2))
    difference = pick(join([add(x, whole), *directed]), x.width, mode)
    return unless_nan(ite(_is_infinite(x), zeros(x.width), difference), x)


def _scaled(a: Expr, b: Expr) -> Expr:
    """`a` times two to the power of `b` rounded down. Only the last product is inexact."""
    width, bias = a.width, ieee.BIAS[a.width]
    count = apply(Op.FTOINT, apply(Op.FFLOOR, b)).low(width)
    count = ite(_biased_exponent(b).ult(bias + 13), count, ite(b.sign, const(-8192, width), 8192))
    exponent, fraction = _normalized(a)
    exponent += count
    # Half of it goes into each factor. Beyond these limits the result overflows or vanishes.
    for limit in (const(2 * bias - 4, width), const(4 - 2 * bias, width)):
        exponent = ite(exponent.slt(limit) ^ limit.sign, exponent, limit)
    first = _signed(a.sign, _power_of_two(exponent.ashr(1)) | fraction.zext(width))
    finite = apply(Op.FMUL, first, _power_of_two(exponent - exponent.ashr(1)))
    finite = ite(_is_infinite(a) | _size(a).eq(0), a, finite)
    factor = ite(b.sign, zeros(width), b)
    result = unless_nan(ite(_is_infinite(b), apply(Op.FMUL, a, factor), finite), a, b)
    return ite(_is_infinite(b) & is_nan(a) & ~_is_signalling(a), factor, result)


_define_floats("vrndscale", F, _rounded_to_places, 1)
_define_floats("vreduce", DQ, _remainder, 1)
_define_floats("vgetexp", F, _exponent, 1, "")
_define_floats("vgetmant", F, _mantissa, 1)
_define_floats("vrange", DQ, _in_range, 2)
_define_floats("vscalef", F, _scaled, 2, "", _ROUNDS)
_define_floats("vfixupimm", F, _fixed_up, 3)


def _is_in_classes(x: Expr, control: Expr) -> Expr:
    is_zero, is_infinite = _size(x).eq(0), _is_infinite(x)
    classes = [is_nan(x) & ~_is_signalling(x), is_zero & ~x.sign, is_zero & x.sign]
    classes += [is_infinite & ~x.sign, is_infinite & x.sign, _biased_exponent(x).eq(0) & ~is_zero]
    classes += [x.sign & ~(is_zero | is_infinite | is_nan(x)), _is_signalling(x)]
    return reduce(or_, (each & control.bit(n) for n, each in enumerate(classes)))


evex("k, v/m, i8", DQ, vfpclassps=32, vfpclasspd=64)(into_mask(_is_in_classes))


@evex("k, x/m32, i8", DQ, vfpclassss=32)
@evex("k, x/m64, i8", DQ, vfpclasssd=64)
def classify_lowest(
    m: Machine, lane: int, dst: Parameter, x: Parameter, control: Parameter
) -> None:
    m[dst] = _is_in_classes(m[x].low(lane), m[control]).zext(dst.width)
