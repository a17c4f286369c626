"""Conversions between integers and floats of either width, and rounding to whole numbers."""

from collections.abc import Callable
from functools import partial

from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.expr import Expr, apply, concat, const, ite
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.semantics.vector.families import UNARY, vector
from stoke.isa.semantics.vector.lanes import each_lane, join, zeros
from stoke.isa.semantics.vector.nans import is_nan, negated, quieted, unless_nan

WIDENING, NARROWING = "v, v:2/m:2", "v:2, v/m"


def from_integer(x: Expr, width: int) -> Expr:
    return apply(Op.ITOF32 if width == 32 else Op.ITOF64, x.sext(64))


def truncated(x: Expr, width: int) -> Expr:
    """The least integer stands for all that are out of range, and for NaNs."""
    whole = apply(Op.FTOINT, x)
    fits = whole.low(width).sext(whole.width).eq(whole)
    return ite(fits, whole.low(width), 1 << width - 1)


def nearest(x: Expr, width: int) -> Expr:
    return truncated(apply(Op.FNEAREST, x), width)


def _resized(x: Expr, width: int) -> Expr:
    """A NaN keeps its sign and the top of its fraction."""
    size, fraction = ieee.FRACTION_BITS[width], x.low(ieee.FRACTION_BITS[x.width])
    payload = concat(fraction, zeros(size)).high(size)
    nan = concat(x.sign, const(-1, width - 1 - size), payload)
    return ite(is_nan(x), quieted(nan), apply(Op.FRESIZE, x))


def packed(convert: Callable[[Expr, int], Expr], width: int) -> Callable[..., None]:
    def convert_lanes(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
        sources = m[src].lanes(lane)[: dst.width // width]
        m[dst] = join(convert(each, width) for each in sources).zext(dst.width)

    return convert_lanes


def _define_packed(
    pattern: str, convert: Callable[[Expr, int], Expr], width: int, **lanes: int
) -> None:
    vector(pattern, **lanes)(packed(convert, width))


_define_packed(UNARY, from_integer, 32, cvtdq2ps=32)
_define_packed(WIDENING, from_integer, 64, cvtdq2pd=32)
_define_packed(UNARY, nearest, 32, cvtps2dq=32)
_define_packed(NARROWING, nearest, 32, cvtpd2dq=64)
_define_packed(UNARY, truncated, 32, cvttps2dq=32)
_define_packed(NARROWING, truncated, 32, cvttpd2dq=64)
_define_packed(WIDENING, _resized, 64, cvtps2pd=32)
_define_packed(NARROWING, _resized, 32, cvtpd2ps=64)


@vector("x, (x), r32/r64/m32/m64", cvtsi2ss=32, cvtsi2sd=64)
def convert_integer(m: Machine, lane: int, dst: Parameter, rest: Parameter, src: Parameter) -> None:
    m[dst] = m[rest].with_bits(0, from_integer(m[src], lane))


@vector("x, (x), x/m32", cvtss2sd=32)
@vector("x, (x), x/m64", cvtsd2ss=64)
def resize_lowest(m: Machine, lane: int, dst: Parameter, rest: Parameter, src: Parameter) -> None:
    m[dst] = m[rest].with_bits(0, _resized(m[src].low(lane), ieee.other_width(lane)))


@vector("r32/r64, x/m32", cvtss2si=32)
@vector("r32/r64, x/m64", cvtsd2si=64)
def round_to_integer(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = nearest(m[src].low(lane), dst.width)


@vector("r32/r64, x/m32", cvttss2si=32)
@vector("r32/r64, x/m64", cvttsd2si=64)
def truncate_to_integer(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = truncated(m[src].low(lane), dst.width)


def whole_number(control: Expr, x: Expr) -> Expr:
    """The control is 0 for the nearest, 1 for down, 2 for up, 3 for inward; 4 asks MXCSR."""
    goes_up = control.bit(1) & (~control.bit(0) | x.sign)
    directed = ite(goes_up, negated(apply(Op.FFLOOR, negated(x))), apply(Op.FFLOOR, x))
    is_nearest = control.bit(2) | control.low(2).eq(0)
    return unless_nan(ite(is_nearest, apply(Op.FNEAREST, x), directed), x)


@vector(f"{UNARY}, i8", Feature.SSE41, roundps=32, roundpd=64)
def round_lanes(m: Machine, lane: int, dst: Parameter, src: Parameter, control: Parameter) -> None:
    m[dst] = each_lane(lane, partial(whole_number, m[control]), m[src])


@vector("x, (x), x/m32, i8", Feature.SSE41, roundss=32)
@vector("x, (x), x/m64, i8", Feature.SSE41, roundsd=64)
def round_lowest(
    m: Machine, lane: int, dst: Parameter, rest: Parameter, src: Parameter, control: Parameter
) -> None:
    m[dst] = m[rest].with_bits(0, whole_number(m[control], m[src].low(lane)))
