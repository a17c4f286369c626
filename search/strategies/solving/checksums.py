"""A CRC-32C that is computed bit by bit. No part of it comes any closer to the one instruction."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations, product

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.operators import mask
from stoke.isa.code.instruction import build
from stoke.isa.forms.registers import part_of
from stoke.search.strategies.solving.problem import Application, Constant, Problem, Solution

_CASES_TRIED = 8


def checksums(problem: Problem) -> Iterator[Solution]:
    if problem.is_vector or not problem.has("sse4.2"):
        return
    sources: dict[Solution, list[int]] = {Constant(0): [0] * _CASES_TRIED}
    sources |= {leaf: values[:_CASES_TRIED].tolist() for leaf, values in problem.scalars.items()}
    goal = problem.word[:_CASES_TRIED].tolist()
    for (crc, data), size in product(permutations(sources, 2), _UPDATES):
        results = (
            (_updated(size, a, 0) ^ _updated(size, 0, b)) & mask(problem.width)
            for a, b in zip(sources[crc], sources[data], strict=True)
        )
        if any(goal) and all(a == b for a, b in zip(goal, results, strict=False)):
            yield Application("crc32", max(32, size), (crc, data), last_width=size)


@lru_cache(maxsize=1 << 12)
def _updated(size: int, crc: int, data: int) -> int:
    """It is linear, so what each value adds is worked out once for all pairs and problems."""
    return _UPDATES[size]({"rax": crc, "rcx": data})[0]


_UPDATES = {
    size: evaluator([write.value])
    for size in (8, 16, 32, 64)
    for write in build("crc32", part_of("rax", max(32, size)), part_of("rcx", size)).effect.writes
}
