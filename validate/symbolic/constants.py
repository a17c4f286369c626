"""Loads from the read-only data behind a symbol."""

from stoke.isa.bitvector.expr import FALSE, Expr, const, ite
from stoke.isa.bitvector.operators import mask
from stoke.validate.symbolic.addresses import Distance
from stoke.validate.symbolic.known_bits import PossibleOnes

_MOST_INDEX_BITS = 12  # a larger table is taken to hold anything


def look_up(data: bytes, distance: Distance, otherwise: Expr) -> Expr:
    """The entry that starts `distance` bytes into `data`, if it lies wholly inside."""
    size = otherwise.width // 8
    inside = distance.within(0, len(data) - size + 1)
    offset = distance.term
    varying = PossibleOnes()(offset) & mask(len(data).bit_length())
    if inside is FALSE or varying.bit_count() > _MOST_INDEX_BITS + 1:
        return otherwise

    def entry(start: int, bits: int) -> Expr:
        if not bits or start >= len(data):
            return constant_at(data, start, size)
        top = bits.bit_length() - 1
        rest = bits & mask(top)
        return ite(offset.bit(top), entry(start | 1 << top, rest), entry(start, rest))

    return ite(inside, entry(0, varying), otherwise)


def constant_at(data: bytes, start: int, size: int) -> Expr:
    return const(int.from_bytes(data[start : start + size], "little"), 8 * size)
