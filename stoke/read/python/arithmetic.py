"""What each of NumPy's integer ufuncs does to operands that already have one type.

Python's own arithmetic is the same in a width at which nothing wraps around, which `bounds` tells.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stoke.isa.bitvector.expr import Expr, apply, const, ite
from stoke.isa.bitvector.operators import Op, mask
from stoke.read.python.numbers import WIDEST, Interval, Refusal

_UNBOUNDED = Interval(-(1 << WIDEST), 1 << WIDEST)
_WIDEST_DIVISION = 64  # for more, LLVM calls the C runtime


@dataclass(frozen=True)
class Arithmetic:
    """`compute` is first told whether the type is signed."""

    compute: Callable[..., Expr]
    bounds: Callable[..., Interval]


def _plain(function: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda _, *operands: function(*operands)


def _add(_: bool, a: Expr, b: Expr) -> Expr:
    return a | b if a.width == 1 else a + b


def _less(is_signed: bool, a: Expr, b: Expr) -> Expr:
    return a.slt(b) if is_signed else a.ult(b)


def _absolute(is_signed: bool, a: Expr) -> Expr:
    return ite(a.slt(0), -a, a) if is_signed else a


def _sign(is_signed: bool, a: Expr) -> Expr:
    zero = const(0, a.width)
    return _less(is_signed, zero, a).zext(a.width) - _less(is_signed, a, zero).zext(a.width)


def _divide(is_signed: bool, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient rounded down and its remainder, both 0 if `b` is. No division here can trap."""
    zero, one = const(0, a.width), const(1, a.width)
    if b.op is Op.CONST and b.value.bit_count() == 1 and not (is_signed and b.sign.value):
        count = b.value.bit_length() - 1
        return a.ashr(count) if is_signed else a >> count, a & b - 1
    if a.width > _WIDEST_DIVISION:
        raise Refusal(f"this divides Python ints that may need over {_WIDEST_DIVISION} bits")
    if not is_signed:
        divisor = ite(b.eq(0), one, b)
        return ite(b.eq(0), zero, apply(Op.UDIV, a, divisor)), apply(Op.UREM, a, divisor)
    is_trivial = (b + 1).ult(2)  # 0 or -1
    divisor = ite(is_trivial, one, b)
    quotient, remainder = apply(Op.SDIV, a, divisor), apply(Op.SREM, a, divisor)
    was_rounded_up = remainder.ne(0) & (remainder ^ b).slt(0)
    return (
        ite(is_trivial, -a & b, quotient - was_rounded_up.zext(a.width)),
        ite(was_rounded_up, remainder + b, remainder),
    )


def _power(is_signed: bool, base: Expr, exponent: Expr) -> Expr:
    result = const(1, base.width)
    if base is const(2, base.width):
        return result << exponent
    for index in range(exponent.width - is_signed):
        result, base = ite(exponent.bit(index), result * base, result), base * base
    return result


def _at_corners(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    return lambda a, b: Interval.of(function(x, y) for x in a.ends for y in b.ends)


def _bitwise_bounds(a: Interval, b: Interval) -> Interval:
    top = mask((a | b).magnitude.bit_length())
    return Interval(0 if (a | b).low >= 0 else ~top, top)


def _and_bounds(a: Interval, b: Interval) -> Interval:
    masks = [each.high for each in (a, b) if each.low >= 0]
    return Interval(0, min(masks)) if masks else _bitwise_bounds(a, b)


def _shift_bounds(shift: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    def bounds(a: Interval, count: Interval) -> Interval:
        ends = (0, WIDEST + 1) if count.low < 0 else count.ends  # negative counts as huge
        return _at_corners(shift)(a, Interval.of(min(end, WIDEST + 1) for end in ends))

    return bounds


def _quotient_bounds(a: Interval, b: Interval) -> Interval:
    top = -(-a.magnitude // max(b.low, 1))
    return Interval(0 if (a | b).low >= 0 else -top, top)


def _power_bounds(base: Interval, exponent: Interval) -> Interval:
    if exponent.high > WIDEST:
        return _UNBOUNDED
    top = max(base.magnitude, 1) ** max(exponent.high, 0)
    return Interval(0 if base.low >= 0 else -top, top)


ARITHMETIC: dict[np.ufunc, Arithmetic] = {
    np.add: Arithmetic(_add, _at_corners(operator.add)),
    np.subtract: Arithmetic(_plain(operator.sub), _at_corners(operator.sub)),
    np.multiply: Arithmetic(_plain(operator.mul), _at_corners(operator.mul)),
    np.floor_divide: Arithmetic(lambda *each: _divide(*each)[0], _quotient_bounds),
    np.remainder: Arithmetic(
        lambda *each: _divide(*each)[1],
        lambda _, b: Interval(min(b.low + 1, 0), max(b.high - 1, 0)),
    ),
    np.power: Arithmetic(_power, _power_bounds),
    np.square: Arithmetic(lambda _, a: a * a, lambda a: Interval(0, a.magnitude**2)),
    np.bitwise_and: Arithmetic(_plain(operator.and_), _and_bounds),
    np.bitwise_or: Arithmetic(_plain(operator.or_), _bitwise_bounds),
    np.bitwise_xor: Arithmetic(_plain(operator.xor), _bitwise_bounds),
    np.invert: Arithmetic(_plain(operator.invert), lambda a: Interval(~a.high, ~a.low)),
    np.left_shift: Arithmetic(_plain(operator.lshift), _shift_bounds(operator.lshift)),
    np.right_shift: Arithmetic(
        lambda is_signed, a, b: a.ashr(b) if is_signed else a >> b, _shift_bounds(operator.rshift)
    ),
    np.positive: Arithmetic(lambda _, a: a, lambda a: a),
    np.negative: Arithmetic(_plain(operator.neg), lambda a: Interval(-a.high, -a.low)),
    np.absolute: Arithmetic(_absolute, lambda a: Interval(0, a.magnitude)),
    np.sign: Arithmetic(_sign, lambda a: Interval(-(a.low < 0), 1)),
    np.minimum: Arithmetic(
        lambda is_signed, a, b: ite(_less(is_signed, a, b), a, b), _at_corners(min)
    ),
    np.maximum: Arithmetic(
        lambda is_signed, a, b: ite(_less(is_signed, a, b), b, a), _at_corners(max)
    ),
    np.bitwise_count: Arithmetic(
        lambda is_signed, a: apply(Op.POPCOUNT, _absolute(is_signed, a)),
        lambda a: Interval(0, a.magnitude.bit_length()),
    ),
}
