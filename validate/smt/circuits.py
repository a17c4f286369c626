"""The operators that SMT-LIB lacks, built from those that it has."""

from collections.abc import Callable
from functools import reduce
from operator import xor

from stoke.isa.bitvector.expr import Expr, concat, const, ite
from stoke.isa.bitvector.operators import Op, byte_inverses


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


def _carryless_product(a: Expr, b: Expr) -> Expr:
    places = range(b.args[0].width if b.op is Op.ZEXT else b.width)
    return reduce(xor, (ite(b.bit(n), a << n, 0) for n in places))


def _inverse(byte: Expr) -> Expr:
    choices = [const(each, 8) for each in byte_inverses()]
    for bit in byte.lanes(1):
        choices = list(map(ite, [bit] * len(choices), choices[1::2], choices[::2]))
    return choices[0]


CIRCUITS: dict[Op, Callable[..., Expr]] = {
    Op.POPCOUNT: lambda x: _population(x).zext(x.width),
    Op.CTZ: lambda x: _trailing_zeros(x.lanes(1)).zext(x.width),
    Op.CLZ: lambda x: _trailing_zeros(x.lanes(1)[::-1]).zext(x.width),
    Op.PDEP: _deposit,
    Op.PEXT: _gather,
    Op.CLMUL: _carryless_product,
    Op.GFINV: _inverse,
}
