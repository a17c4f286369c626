"""Constants, tables and matrices, where each lane of a vector depends on that lane of another."""

from collections.abc import Iterator

import numpy as np

from stoke.isa.compiled.struct import Array
from stoke.search.strategies.solving.problem import SUFFIXES, Leaf, Problem, Solution, lanes

_BITS = np.arange(8, dtype=np.uint8)
_PARITIES = np.bitwise_count(np.arange(256, dtype=np.uint8)[:, None] & np.arange(256)) & 1


def lane_functions(problem: Problem) -> Iterator[Solution]:
    if not problem.is_vector:
        return
    if (problem.goal == problem.goal[0]).all():
        yield problem.vector("movups", problem.filled(problem.goal[0]))
        return
    for leaf, whole in problem.vectors.items():
        source = whole[:, : problem.size]
        if problem.has("gfni"):
            yield from _affine_maps(problem, leaf, source)
        if _table_of(source, problem.goal, 256) is not None:
            yield from _lookups(problem, leaf, source)
        for size in (each for each in SUFFIXES if each <= problem.size):
            yield from _ranges(problem, leaf, lanes(source, size), lanes(problem.goal, size))
            for mnemonic, constant, is_first in _operations(source, problem.goal, size):
                sources = leaf, problem.filled(constant)
                yield problem.vector(mnemonic, *sources[:: -1 if is_first else 1])


def _operations(source: Array, result: Array, size: int) -> Iterator[tuple[str, Array, bool]]:
    """Those that give the result with some constant, and whether that is their first operand."""
    x, goal, suffix = lanes(source, size), lanes(result, size), SUFFIXES[size]
    top = np.iinfo(x.dtype).max

    def guesses() -> Iterator[tuple[str, Array, Array]]:
        yield f"padd{suffix}", (c := goal[0] - x[0]), x + c
        if size == 1:
            yield "pxor", (c := goal[0] ^ x[0]), x ^ c
            yield "pand", (c := np.bitwise_or.reduce(goal)), x & c
            yield "por", (c := np.bitwise_and.reduce(goal)), x | c
        else:
            odd = np.take_along_axis(np.array([x, goal]), (x & 1).argmax(axis=0)[None, None], 1)
            inverse = odd[0, 0] ** (top >> 1)  # by Euler's theorem
            yield f"pmull{suffix}", (c := odd[1, 0] * inverse), x * c
        if size <= 2:
            yield f"paddus{suffix}", (c := (goal - x).max(axis=0)), np.minimum(x, top - c) + c
            yield f"psubus{suffix}", (c := (x - goal).max(axis=0)), np.maximum(x, c) - c
        for kind, letter in ("uu", "is"):
            a, wanted = lanes(x, size, kind), lanes(goal, size, kind)
            yield f"pmin{letter}{suffix}", (c := wanted.max(axis=0)), np.minimum(a, c)
            yield f"pmax{letter}{suffix}", (c := wanted.min(axis=0)), np.maximum(a, c)

    for mnemonic, constant, outcome in guesses():
        if outcome.tobytes() == goal.tobytes():
            yield mnemonic, constant, False
    if (goal + x == goal[0] + x[0]).all():
        yield f"psub{suffix}", goal[0] + x[0], True


def _ranges(problem: Problem, leaf: Leaf, x: Array, goal: Array) -> Iterator[Solution]:
    """Where the goal is a mask of the lanes that lie in an interval, which may wrap around."""
    inside, suffix = goal != 0, SUFFIXES[x.itemsize]
    if inside.all() or not inside.any() or (~goal[inside]).any():
        return
    values, firsts = np.unique(x, return_index=True)
    is_inside = inside.ravel()[firsts]
    starts = np.flatnonzero(is_inside & ~np.roll(is_inside, 1))
    if len(starts) != 1 or (is_inside[np.searchsorted(values, x)] != inside).any():
        return
    first, last = values[starts], values[(starts + is_inside.sum() - 1) % len(values)]
    bias = (
        np.iinfo(x.dtype).max >> 1
    ) - last  # which moves the last to the top, as a signed number
    moved = problem.vector(f"padd{suffix}", leaf, problem.filled(bias)) if bias.any() else leaf
    yield problem.vector(f"pcmpgt{suffix}", moved, problem.filled(first + bias - 1))


def _table_of(indices: Array, goal: Array, size: int) -> Array | None:
    """None unless the goal is a function of the indices. What no case shows is zero."""
    table = np.zeros(size, np.uint8)
    table[indices] = goal
    return table if np.array_equal(table[indices], goal) else None


def _lookups(problem: Problem, leaf: Leaf, source: Array) -> Iterator[Solution]:
    goal, low_nibbles = problem.goal, problem.filled(np.array([15], np.uint8))
    size, is_looked_up = problem.register_width // 8, source < 128
    table = _table_of(source % size, goal, size)
    if table is not None and problem.has("avx512vbmi"):
        yield problem.vector("permb", leaf, table.tobytes())
    table = _table_of(source[is_looked_up] & 15, goal[is_looked_up], 16)
    if table is not None and not goal[~is_looked_up].any():
        yield problem.vector("pshufb", problem.filled(table), leaf)
    for shift in range(5):
        if (table := _table_of(source >> shift & 15, goal, 16)) is not None:
            shifted = problem.vector("psrlw", leaf, shift) if shift else leaf
            indices = problem.vector("pand", shifted, low_nibbles)
            yield problem.vector("pshufb", problem.filled(table), indices)


def _affine_maps(problem: Problem, leaf: Leaf, source: Array) -> Iterator[Solution]:
    """Bit i of a byte is the parity of that byte and of byte 7 - i of a quadword, the matrix."""
    if problem.size < 8:
        return
    x, goal = (each.reshape(len(each), -1, 8).swapaxes(0, 1) for each in (source, problem.goal))
    maps = [_linear_map(a.ravel(), b.ravel()) for a, b in zip(x, goal, strict=True)]
    if all(maps) and len({each[1] for each in maps if each}) == 1:
        rows = np.array([each[0][::-1] for each in maps if each], np.uint8)
        offset = maps[0][1] if maps[0] else 0
        yield problem.vector("gf2p8affineqb", leaf, problem.filled(rows), offset)
    # With the leaf as the matrix, each byte of the goal is a sum of columns of its quadword.
    bits = x[:, :, ::-1, None] >> _BITS & 1
    columns = np.packbits(bits, axis=2, bitorder="little")[:, :, 0]
    picks = []
    for own, wanted in zip(columns, goal, strict=True):
        sums = np.zeros((1, len(own)), np.uint8)
        for column in own.T:
            sums = np.concatenate([sums, sums ^ column])
        matches = (sums[:, :, None] == wanted).all(axis=1)
        if not matches.any(axis=0).all():
            return
        picks.append(matches.argmax(axis=0))
    yield problem.vector("gf2p8affineqb", problem.filled(np.array(picks, np.uint8)), leaf, 0)


def _linear_map(x: Array, goal: Array) -> tuple[list[int], int] | None:
    """For each bit of the goal, the bits of x whose sum it is; and what is added to all that."""
    if _table_of(x, goal, 256) is None:
        return None
    values, firsts = np.unique(x, return_index=True)
    wanted = (goal[firsts] ^ goal[firsts[0]]) >> _BITS[:, None] & 1
    matches = (_PARITIES[:, values ^ values[0]] == wanted[:, None]).all(axis=2)
    if not matches.any(axis=1).all():
        return None
    rows = matches.argmax(axis=1)
    return rows.tolist(), int(goal[firsts[0]]) ^ int((_PARITIES[rows, values[0]] << _BITS).sum())
