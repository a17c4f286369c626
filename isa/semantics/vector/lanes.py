"""Taking vectors apart and putting them together."""

from collections.abc import Callable, Iterable
from itertools import starmap

from stoke.isa.bitvector.expr import Expr, concat, const, ite

ROW = 64  # the widest value that is operated on


def join(lanes: Iterable[Expr]) -> Expr:
    """The vector of these lanes, lowest first. It is built of rows, which come out of it whole."""
    parts = list(lanes)
    count = max(ROW // parts[0].width, 1)
    rows = [concat(*reversed(parts[at : at + count])) for at in range(0, len(parts), count)]
    return concat(*reversed(rows))


def each_lane(width: int, operation: Callable[..., Expr], *vectors: Expr) -> Expr:
    return join(starmap(operation, zip(*(each.lanes(width) for each in vectors), strict=True)))


def each_pair(width: int, operation: Callable[[Expr, Expr], Expr], *vectors: Expr) -> Expr:
    """One lane for every two neighbours, the lower first, of one vector after the other."""
    return join(operation(*pair.lanes(width)) for each in vectors for pair in each.lanes(2 * width))


def either(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """`ite` for values of any width."""
    return each_lane(min(then.width, ROW), lambda a, b: ite(condition, a, b), then, otherwise)


def pick(vector: Expr, width: int, index: Expr) -> Expr:
    """The lane that the low bits of `index` number."""
    while vector.width > width:
        low, high = vector.lanes(vector.width // 2)
        vector = either(index.bit((low.width // width).bit_length() - 1), high, low)
    return vector


def replaced(vector: Expr, index: Expr, value: Expr) -> Expr:
    """The vector with `value` in the lane that the low bits of `index` number."""
    lanes = vector.lanes(value.width)
    index = index.low(len(lanes).bit_length() - 1)
    return join(either(index.eq(number), value, lane) for number, lane in enumerate(lanes))


def zeros(width: int) -> Expr:
    return const(0, width)


def saturated(value: Expr, width: int, *, is_signed: bool) -> Expr:
    """The number of this width that is nearest to `value`, which is signed."""
    least, most = (-(1 << width - 1), (1 << width - 1) - 1) if is_signed else (0, (1 << width) - 1)
    within = ite(const(most, value.width).slt(value), const(most, width), value.low(width))
    return ite(value.slt(least), const(least, width), within)
