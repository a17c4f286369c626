"""What x86 does with NaNs, spelled out on their bits."""

from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.expr import Expr, const, ite


def is_nan(x: Expr) -> Expr:
    return const(ieee.infinity(x.width), x.width - 1).ult(x.low(x.width - 1))


def quieted(nan: Expr) -> Expr:
    return nan | ieee.quiet_bit(nan.width)


def unless_nan(result: Expr, *sources: Expr) -> Expr:
    """The first source that is a NaN, made quiet; or else the result."""
    for source in reversed(sources):
        result = ite(is_nan(source), quieted(source), result)
    return result


def negated(x: Expr) -> Expr:
    return x ^ ieee.sign_bit(x.width)
