"""Guesses of what holds among the locations at a cut point, from the values seen there."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations

from stoke.isa.bitvector.expr import Expr, apply
from stoke.isa.bitvector.operators import OPERATIONS, Op, mask, signed
from stoke.validate.induction.execution import Location

_WIDTHS = (512, 256, 128, 64, 32, 16, 8)
_SCALES = tuple(sign << shift for shift in range(7) for sign in (1, -1))

Columns = Mapping[Location, Sequence[int]]


@dataclass(frozen=True)
class Affine:
    """A weighted sum of the low `width` bits of other locations, and an offset."""

    width: int
    weights: tuple[tuple[Location, int], ...]
    offset: int


@dataclass(frozen=True)
class Range:
    """Of `width` bits, the low `free` ones are at most `limit`, and the rest copy their sign.

    The bits above those are zero.
    """

    width: int
    free: int
    limit: int | None = None


def range_of(values: Sequence[int], width: int, limits: Collection[int]) -> Range:
    greatest = max(values, default=mask(width))
    width = min([width, *(each for each in (1, *_WIDTHS) if greatest <= mask(each))])
    if above := [each for each in limits if greatest <= each < mask(width)]:
        return Range(width, width, min(above))
    fits = (n for n in (8, 16, 32) if all(signed(x, width) == signed(x, n) for x in values))
    return Range(width, min([width, *fits]) if values else width)


def orders(
    columns: Columns, terms: Mapping[Location, Expr], varying: Collection[Location]
) -> Iterator[Expr]:
    """That one location is always less than another, as a counter is than its bound."""
    numbers = {terms[x]: x for x in columns if x.width in (32, 64) and terms[x].op is not Op.CONST}
    for one, other in permutations(numbers.values(), 2):
        if one in varying or other in varying:
            width = min(one.width, other.width)
            pairs = list(zip(columns[one], columns[other], strict=True))
            for op in (Op.ULT, Op.SLT):
                less = partial(OPERATIONS[op], width)
                if pairs and all(less(x & mask(width), y & mask(width)) for x, y in pairs):
                    yield apply(op, terms[one].low(width), terms[other].low(width))


class Relations:
    """Defines one location after another by those that are not defined yet, so never in a circle.

    A column's differences from its first value are hashed by a random linear form. The hash of a
    weighted sum is then the weighted sum of the hashes, and can be looked up.
    """

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._defined: set[Location] = set()
        rng = random.Random(0)
        factors = [rng.getrandbits(64) for _ in next(iter(columns.values()), ())]
        self._hashes = {
            location: sum(
                factor * (x - values[0]) for factor, x in zip(factors, values, strict=True)
            )
            for location, values in columns.items()
        }
        self._tables: dict[int, dict[int, list[tuple[Location, int]]]] = {}

    def define(self, location: Location) -> Affine | None:
        """The widest relation that all of its values keep."""
        for width in (location.width, *(each for each in _WIDTHS if each < location.width)):
            for weights in self._candidates(location, width):
                sources = {each for each, _ in weights}
                if location in sources or not sources.isdisjoint(self._defined):
                    continue
                offsets = set(self._offsets(location, weights, width))
                if len(offsets) == 1:
                    self._defined.add(location)
                    return Affine(width, weights, *offsets)
        return None

    def _candidates(
        self, location: Location, width: int
    ) -> Iterator[tuple[tuple[Location, int], ...]]:
        own, table = self._hashes[location] & mask(width), self._table(width)
        if not own and width == location.width:
            yield ()
        alone = table.get(own, [])
        alone = sorted(alone, key=lambda each: (each[1] != 1, each[0].place != location.place))
        yield from ((each,) for each in alone)
        if width in (32, 64) and own:
            for first in self._sources(width):
                for sign in (1, -1):
                    rest = own - sign * self._hashes[first] & mask(width)
                    yield from (((first, sign), second) for second in table.get(rest, []))

    def _sources(self, width: int) -> Iterable[Location]:
        return (
            location
            for location, values in self._columns.items()
            if location.width >= width and any(x - values[0] & mask(width) for x in values)
        )

    def _table(self, width: int) -> dict[int, list[tuple[Location, int]]]:
        if width not in self._tables:
            table: dict[int, list[tuple[Location, int]]] = defaultdict(list)
            self._tables[width] = table
            for location in self._sources(width):
                for scale in _SCALES if width in (32, 64) else (1,):
                    table[scale * self._hashes[location] & mask(width)].append((location, scale))
        return self._tables[width]

    def _offsets(
        self, location: Location, weights: Sequence[tuple[Location, int]], width: int
    ) -> Iterator[int]:
        for row, value in enumerate(self._columns[location]):
            yield value - sum(self._columns[x][row] * weight for x, weight in weights) & mask(width)
