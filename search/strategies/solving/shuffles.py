"""The controls of shuffles, permutes and blends, where each byte is a byte of a leaf, or zero."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from stoke.isa.compiled.struct import Array
from stoke.search.strategies.solving.problem import SUFFIXES, Leaf, Problem, Solution, apply

_ZERO, _ANY = -1, -2  # among the sources of bytes
_BLOCK = 16  # `pshufb` moves bytes only within so many
_CLEARS = 0x80


def shuffles(problem: Problem) -> Iterator[Solution]:
    if not (problem.is_vector and (sources := _sources(problem))):
        return
    size = max(_BLOCK, problem.size, *(1 << int(s.max()).bit_length() for s in sources.values()))
    picks = {
        leaf: np.pad(own, (0, size - len(own)), constant_values=_ANY)
        for leaf, own in sources.items()
    }
    shuffler = _Shuffler(size, problem)
    if len(picks) == 1:
        yield from shuffler.of_one(*picks.popitem())
    elif len(picks) == 2:
        yield from shuffler.of_two(*picks.items())


def _sources(problem: Problem) -> dict[Leaf, Array] | None:
    """For each leaf that is used, which of its bytes each byte of the goal is; else `_ZERO`."""
    columns = {leaf: [c.tobytes() for c in each.T] for leaf, each in problem.vectors.items()}
    picks: dict[Leaf, Array] = {}
    for at, column in enumerate(problem.goal.T):
        if column.any():
            wanted = column.tobytes()
            leaf = next((each for each in (*picks, *columns) if wanted in columns[each]), None)
            if not leaf:
                return None
            places = (n for n, each in enumerate(columns[leaf]) if each == wanted)
            own = picks.setdefault(leaf, np.full(problem.size, _ZERO))
            own[at] = min(places, key=lambda n: abs(n - at))
    return picks


def _in_lanes(picks: Array, lane: int) -> Array | None:
    """The lane that each lane comes from, if whole lanes move and none is cleared."""
    rows = picks.reshape(-1, lane)
    numbers = rows.max(axis=1) // lane
    is_whole = (rows == _ANY) | (rows == numbers[:, None] * lane + np.arange(lane))
    return np.maximum(numbers, 0) if is_whole.all() and (picks != _ZERO).all() else None


def _immediate(numbers: Array, bits: int) -> int:
    return sum(int(each) << bits * at for at, each in enumerate(numbers))


class _Shuffler:
    def __init__(self, size: int, problem: Problem) -> None:
        self._size, self._width, self._problem = size, 8 * size, problem
        self._places = np.arange(size)

    def of_one(self, source: Solution, picks: Array) -> Iterator[Solution]:
        width, is_picked = self._width, picks >= 0
        if ((picks == self._places) | (picks == _ANY)).all():
            yield source
        elif (picks // _BLOCK == self._places // _BLOCK)[is_picked].all():
            dwords = _in_lanes(picks, 4)
            if dwords is not None and (dwords.reshape(-1, 4) % 4 == dwords[:4]).all():
                yield apply("pshufd", width, source, _immediate(dwords[:4], 2))
            control = np.where(is_picked, picks % _BLOCK, _CLEARS)
            yield apply("pshufb", width, source, control.astype(np.uint8).tobytes())
        else:
            yield from self._across_blocks(source, picks)

    def _across_blocks(self, source: Solution, picks: Array) -> Iterator[Solution]:
        width = self._width
        for lane in (8, 4, 2, 1):
            if (numbers := _in_lanes(picks, lane)) is not None:
                if len(numbers) == 4:
                    yield apply("permq", width, source, _immediate(numbers, 2))
                control = numbers.astype(f"u{lane}").tobytes()
                yield apply(f"perm{SUFFIXES[lane]}", width, control, source)
        for lane in (8, 4):  # first the lanes that each block needs, then its bytes among those
            blocks, room = picks.reshape(-1, _BLOCK), _BLOCK // lane
            needed = [np.unique(each[each >= 0] // lane) for each in blocks]
            if max(map(len, needed)) <= room and _in_lanes(picks, lane) is None:
                numbers = np.array([np.resize(each, room) for each in needed])
                within = (blocks[:, :, None] // lane == numbers[:, None]).argmax(axis=2)
                then = (within * lane + blocks % lane).ravel() + self._places // _BLOCK * _BLOCK
                first = (numbers.reshape(-1, 1) * lane + np.arange(lane)).ravel()
                for moved in self.of_one(source, first):
                    yield from self.of_one(moved, np.where(picks >= 0, then, picks))

    def of_two(self, first: tuple[Leaf, Array], second: tuple[Leaf, Array]) -> Iterator[Solution]:
        (a, of_a), (b, of_b), width = first, second, self._width
        picks = np.where(of_b >= 0, of_b + self._size, of_a)
        for lane in (8, 4, 2, 1) if self._problem.has("avx512f") else ():
            if (numbers := _in_lanes(picks, lane)) is not None:
                control = numbers.astype(f"u{lane}").tobytes()
                yield apply(f"permt2{SUFFIXES[lane]}", width, a, control, b)
        for x, y in product(self.of_one(a, of_a), self.of_one(b, of_b)):
            yield apply("por", width, x, y)
        own_a, own_b = np.where(of_b >= 0, _ANY, of_a), np.where(of_b >= 0, of_b, _ANY)
        for x, y in product(self.of_one(a, own_a), self.of_one(b, own_b)):
            yield from self._blends(x, y, of_b >= 0, own_a != _ANY)
        from_a, from_b = (np.isin(self._places, each) for each in (of_a, of_b))
        if not (from_a & from_b).any():
            for blend in self._blends(a, b, from_b, from_a):
                yield from self.of_one(blend, np.where(of_b >= 0, of_b, of_a))

    def _blends(self, a: Solution, b: Solution, from_b: Array, from_a: Array) -> Iterator[Solution]:
        for mnemonic, lane in (("pblendd", 4), ("pblendw", 2)):
            takes_a, takes_b = (
                np.asarray(each.reshape(-1, min(8, self._size // lane), lane).any(axis=(0, 2)))
                for each in (from_a, from_b)
            )
            if not (takes_a & takes_b).any():
                yield apply(mnemonic, self._width, a, b, _immediate(takes_b, 1))
        yield apply("pblendvb", self._width, a, b, (from_b * _CLEARS).astype(np.uint8).tobytes())
