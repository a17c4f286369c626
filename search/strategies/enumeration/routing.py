"""Masks and distances, solved for: where each bit of a value is a bit of an earlier one."""

import random
from collections import defaultdict
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from stoke.isa.bitvector.operators import mask
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.features import Feature, Features
from stoke.isa.ir.builder import Builder
from stoke.isa.ir.graph import Value
from stoke.search.mcmc.values import Cone, Dataflow, Replacement

_Routes = dict[int, int]  # the source of each bit


def routings(
    dataflow: Dataflow, cone: Cone, features: Features, rng: random.Random
) -> Iterator[Replacement]:
    goal, leaves = dataflow.goal_of(cone), dataflow.leaves_of(cone)
    sources = {
        column: (leaf, bit)
        for leaf, values in enumerate(leaves)
        for bit, column in reversed(list(enumerate(_columns(values))))
    }
    routes: dict[int, _Routes] = defaultdict(dict)
    flipped = int(goal[0]) & mask(64)
    for bit, column in enumerate(_columns(goal)):
        if any(column):
            if column not in sources:
                return
            leaf, source = sources[column]
            routes[leaf][bit] = source
            flipped ^= (int(leaves[leaf, 0]) >> source & 1) << bit
    highest = max((max(*each, *each.values()) for each in routes.values()), default=0)
    width = 64 if max(highest + 1, flipped.bit_length()) > 32 else 32
    for swaps_bytes in (False, True):
        router = _Router(width, swaps_bytes, Feature.BMI2 in features, rng)
        if 0 < sum(map(router.effort, routes.values())) <= cone.gain:
            yield partial(router.emit, routes, flipped)


def _columns(values: Array) -> list[bytes]:
    """For each bit, the cases in which it differs from the first: the same for its complement."""
    bits = (values ^ values[0]) >> np.arange(64)[:, None] & 1
    return [row.tobytes() for row in np.packbits(bits, axis=1)]


def _mask_of(bits: list[int]) -> int:
    return sum(1 << bit for bit in bits)


class _Router:
    def __init__(self, width: int, swaps_bytes: bool, has_bmi2: bool, rng: random.Random) -> None:
        self._width, self._swaps_bytes, self._has_bmi2 = width, swaps_bytes, has_bmi2
        self._rng = rng

    def effort(self, routes: _Routes) -> int:
        """At least so many instructions."""
        routes = self._after_swap(routes)
        return self._swaps_bytes + 2 * (
            1 if self._can_gather(routes) else len(self._groups(routes))
        )

    def emit(
        self, routes: dict[int, _Routes], flipped: int, builder: Builder, leaves: list[Value]
    ) -> Value:
        parts = [
            part for leaf in routes for part in self._parts(builder, leaves[leaf], routes[leaf])
        ]
        whole = reduce(lambda a, b: builder.combine("add", self._width, a, b)[0], parts)
        return builder.with_constant("xor", self._width, whole, flipped) if flipped else whole

    def _after_swap(self, routes: _Routes) -> _Routes:
        return {to: bit ^ (self._width - 8) * self._swaps_bytes for to, bit in routes.items()}

    def _can_gather(self, routes: _Routes) -> bool:
        sources = list(routes.values())
        return self._has_bmi2 and sources == sorted(set(sources)) and len(self._groups(routes)) > 1

    def _groups(self, routes: _Routes) -> dict[int, list[int]]:
        """The bits that come from the same distance to their left."""
        groups = defaultdict(list)
        for to, bit in routes.items():
            groups[(bit - to) % self._width].append(to)
        return groups

    def _parts(self, builder: Builder, value: Value, routes: _Routes) -> Iterator[Value]:
        width, routes = self._width, self._after_swap(routes)
        if self._swaps_bytes:
            value = builder.combine("bswap", width, value)[0]
        if self._can_gather(routes):
            for mnemonic, bits in (("pext", list(routes.values())), ("pdep", list(routes))):
                places = builder.constant(_mask_of(bits))
                value = builder.combine(mnemonic, width, value, value, places)[0]
            yield value
            return
        for distance, bits in self._groups(routes).items():
            yield self._moved(builder, value, distance, _mask_of(bits))

    def _moved(self, builder: Builder, value: Value, distance: int, places: int) -> Value:
        """A shift to the left may come last, where `lea` can take it in."""
        width, up = self._width, self._width - distance
        if distance and not places & mask(up) and self._rng.random() < 0.6:
            picked = builder.with_constant("and", width, value, places >> up)
            return builder.combine("shl", width, picked, up)[0]
        if distance and self._has_bmi2:
            value = builder.combine("rorx", width, value, value, distance)[0]
        elif distance:
            value = builder.combine("ror", width, value, distance)[0]
        return builder.with_constant("and", width, value, places)
