"""IEEE 754 arithmetic on the bit patterns of 32-bit and 64-bit floats.

A sum, product, quotient or root of 32-bit floats may be taken in Python's doubles: with more than
twice the precision, rounding twice gives what rounding once would (Figueroa, 1995).
"""

import math
import struct
from collections.abc import Callable
from enum import IntEnum
from fractions import Fraction

FRACTION_BITS = {32: 23, 64: 52}
BIAS = {32: 127, 64: 1023}

_FORMATS = {32: struct.Struct("<f"), 64: struct.Struct("<d")}
_LEAST_EXPONENT = {32: -126, 64: -1022}


class Rounding(IntEnum):
    """As x86 numbers them."""

    NEAREST = 0
    DOWN = 1
    UP = 2
    INWARD = 3


def other_width(width: int) -> int:
    return 64 if width == 32 else 32


def sign_bit(width: int) -> int:
    return 1 << width - 1


def infinity(width: int) -> int:
    return sign_bit(width) - (1 << FRACTION_BITS[width])


def quiet_bit(width: int) -> int:
    return 1 << FRACTION_BITS[width] - 1


def default_nan(width: int) -> int:
    """What x86 gives for an invalid operation, such as 0 / 0."""
    return sign_bit(width) | infinity(width) | quiet_bit(width)


def number_of(width: int, bits: int) -> float:
    return float(_FORMATS[width].unpack(bits.to_bytes(width // 8, "little"))[0])


def bits_of(width: int, number: float) -> int:
    if math.isnan(number):
        return default_nan(width)
    try:
        return int.from_bytes(_FORMATS[width].pack(number), "little")
    except OverflowError:
        return bits_of(width, number * math.inf)


def rounded(width: int, exact: Fraction | int) -> int:
    """The nearest float, or the even one of two. Zero is positive."""
    if exact == 0:
        return 0
    size = abs(Fraction(exact))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent = max(exponent - (size < Fraction(2) ** exponent), _LEAST_EXPONENT[width])
    significand = round(size * Fraction(2) ** (FRACTION_BITS[width] - exponent))
    # The significand's leading one, and any carry out of it, add themselves to the exponent.
    bits = (exponent - _LEAST_EXPONENT[width] << FRACTION_BITS[width]) + significand
    return min(bits, infinity(width)) | sign_bit(width) * (exact < 0)


def add(width: int, a: int, b: int) -> int:
    return bits_of(width, number_of(width, a) + number_of(width, b))


def multiply(width: int, a: int, b: int) -> int:
    return bits_of(width, number_of(width, a) * number_of(width, b))


def divide(width: int, a: int, b: int) -> int:
    x, y = number_of(width, a), number_of(width, b)
    return bits_of(width, x / y if y else x * math.copysign(math.inf, y))


def square_root(width: int, a: int) -> int:
    x = number_of(width, a)
    return bits_of(width, math.sqrt(x) if x >= 0 else math.nan)


def multiply_add(width: int, a: int, b: int, c: int) -> int:
    x, y, z = (number_of(width, each) for each in (a, b, c))
    if not (x and y and math.isfinite(x) and math.isfinite(y)):
        return bits_of(width, x * y + z)  # the product is exact
    if not math.isfinite(z):
        return bits_of(width, z)
    return rounded(width, Fraction(x) * Fraction(y) + Fraction(z))


def to_whole(width: int, a: int, rounding: Callable[[float], int]) -> int:
    x = number_of(width, a)
    return bits_of(width, math.copysign(rounding(x), x) if math.isfinite(x) else x)


def resize(width: int, a: int) -> int:
    return bits_of(other_width(width), number_of(width, a))


def to_integer(width: int, a: int) -> int:
    x = number_of(width, a)
    return int(x) if abs(x) < 2**63 else -(2**63)


def directed(width: int, exact: Fraction | int, mode: int) -> int:
    """As `rounded`, by another `Rounding`."""
    nearest = rounded(width, exact)
    size, exact_size = abs(number_of(width, nearest)), abs(Fraction(exact))
    return _stepped(nearest, (size > exact_size) - (size < exact_size), mode, is_negative=exact < 0)


def _stepped(nearest: int, excess: int, mode: int, *, is_negative: bool) -> int:
    """`excess` is the sign of how much the nearest float is greater in size than the number."""
    is_outward = mode == (Rounding.DOWN if is_negative else Rounding.UP)
    return nearest + (excess < 0) if is_outward else nearest - (excess > 0)


def _exact(width: int, *floats: int) -> list[Fraction]:
    """None of them, unless all are finite."""
    numbers = [number_of(width, each) for each in floats]
    return list(map(Fraction, numbers)) if all(map(math.isfinite, numbers)) else []


def multiply_add_directed(width: int, a: int, b: int, c: int, mode: int) -> int:
    match _exact(width, a, b, c):
        case x, y, z if x * y + z:
            return directed(width, x * y + z, mode)
        case _, _, _ if mode == Rounding.DOWN:  # a sum of zero is negative unless no term is
            return ((a ^ b) | c) & sign_bit(width)
    return multiply_add(width, a, b, c)


def divide_directed(width: int, a: int, b: int, mode: int) -> int:
    match _exact(width, a, b):
        case x, y if x and y:
            return directed(width, x / y, mode)
    return divide(width, a, b)


def square_root_directed(width: int, a: int, mode: int) -> int:
    nearest = square_root(width, a)
    match _exact(width, a, nearest):
        case x, root:
            return _stepped(nearest, (root**2 > x) - (root**2 < x), mode, is_negative=False)
    return nearest


def resize_directed(width: int, a: int, mode: int) -> int:
    match _exact(width, a):
        case (x,) if x:
            return directed(other_width(width), x, mode)
    return resize(width, a)
