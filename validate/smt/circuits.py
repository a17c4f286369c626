"""The operators that SMT-LIB lacks, built from those that it has."""

from collections.abc import Callable

from stoke.isa.bitvector.expr import Expr, concat, const, ite
from stoke.isa.bitvector.operators import Op


def _population(x: Expr) -> Expr:
    """A tree of narrow adders: a running sum at full width is far harder on a solver."""
    if x.width == 1:
        return x
    half, width = x.width // 2, x.width.bit_length()
    return _population(x.low(half)).zext(width) + _population(x.high(x.width - half)).zext(width)


def _trailing_zeros(bits: list[Expr]) -> Expr:
    width = len(bits).bit_length()
    count = const(len(bits), width)
    for position, bit in reversed(list(enumerate(bits))):
        count = ite(bit, const(position, width), count)
    return count


def _deposit(x: Expr, places: Expr) -> Expr:
    bits = []
    for wanted in places.lanes(1):
        bits.append(wanted & x.bit(0))
        x = ite(wanted, x >> 1, x)
    return concat(*reversed(bits))


def _gather(x: Expr, places: Expr) -> Expr:
    result = const(0, x.width)
    for position in reversed(range(x.width)):
        result = ite(places.bit(position), result << 1 | x.bit(position).zext(x.width), result)
    return result


CIRCUITS: dict[Op, Callable[..., Expr]] = {
    Op.POPCOUNT: lambda x: _population(x).zext(x.width),
    Op.CTZ: lambda x: _trailing_zeros(x.lanes(1)).zext(x.width),
    Op.CLZ: lambda x: _trailing_zeros(x.lanes(1)[::-1]).zext(x.width),
    Op.PDEP: _deposit,
    Op.PEXT: _gather,
}
