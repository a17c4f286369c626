"""A sum over the lanes of vectors: of the lanes themselves, their distances or their products."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, product

import numpy as np

from stoke.isa.bitvector.operators import mask
from stoke.isa.compiled.struct import Array
from stoke.search.strategies.solving.problem import (
    SUFFIXES,
    Application,
    Problem,
    Solution,
    apply,
    lanes,
)

_UPPER_HALF, _SECOND_QUARTER = 0xEE, 0x55  # as controls of a shuffle of four lanes

_Addends = tuple[Solution, Array, int]  # a vector, its lanes on each case, and their size


def reductions(problem: Problem) -> Iterator[Solution]:
    if problem.is_vector or not problem.vectors or not problem.word.any():
        return
    widest = next(iter(problem.vectors.values())).shape[1]
    for size in (each for each in (8, 16, 32) if each <= widest):
        for vector, addends, lane in _addends(problem, size):
            total = addends.astype(np.uint64).sum(axis=1) & mask(min(8 * lane, problem.width))
            if np.array_equal(total, problem.word):
                yield _folded(vector, size, lane)


def _addends(problem: Problem, size: int) -> Iterator[_Addends]:
    """What one instruction, or none, makes of the first `size` bytes of the leaves."""
    width = max(128, 8 * size)
    sources: dict[Solution | bytes, Array] = {k: x[:, :size] for k, x in problem.vectors.items()}
    for (leaf, values), lane in product(problem.vectors.items(), (4, 8)):
        yield leaf, lanes(values[:, :size], lane), lane
    for constant in (bytes(width // 8), b"\1\0" * (width // 16)):
        sources[constant] = np.frombuffer(constant, np.uint8)[None, :size]
    for (first, a), (second, b) in combinations_with_replacement(sources.items(), 2):
        if not isinstance(first, bytes):
            yield apply("psadbw", width, first, second), np.maximum(a, b) - np.minimum(a, b), 8
            products = lanes(a, 2, "i").astype(np.int64) * lanes(b, 2, "i")
            yield apply("pmaddwd", width, first, second), products, 4


def _folded(vector: Solution, size: int, lane: int) -> Solution:
    """Adds the upper half to the lower until one lane is left."""
    steps = {
        32: ("permq", _UPPER_HALF),
        16: ("pshufd", _UPPER_HALF),
        8: ("pshufd", _SECOND_QUARTER),
    }
    while size > lane:
        shuffle, control = steps[size]
        upper = apply(shuffle, max(128, 8 * size), vector, control)
        vector, size = apply(f"padd{SUFFIXES[lane]}", 128, vector, upper), size // 2
    return Application(f"mov{SUFFIXES[lane]}", 8 * lane, (vector,), last_width=128)
