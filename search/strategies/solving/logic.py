"""Truth tables: the immediates of `vpternlog`, and the logic before a `ptest`."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, product
from typing import TypeVar

import numpy as np

from stoke.isa.compiled.struct import Array
from stoke.search.strategies.solving.problem import Leaf, Problem, Selection, Solution, apply

_MOST_TESTED = 4  # leaves; a fifth would make the list of formulas too long
_LONGEST_FORMULA = 3
_Bits = TypeVar("_Bits", int, Array)


def ternary_logic(problem: Problem) -> Iterator[Solution]:
    """One instruction for three leaves, or for fewer and a constant; two for four or five."""
    if not (problem.is_vector and problem.has("avx512f") and problem.vectors):
        return
    leaves: list[Solution | bytes] = [*problem.vectors]
    inputs = [each[:, : problem.size] for each in problem.vectors.values()]
    table = _truth_table(inputs, problem.goal)
    if table is None and len(inputs) < 3:
        constant = _selector(inputs, problem.goal)
        leaves, inputs = [*leaves, problem.filled(constant)], [*inputs, constant]
        table = _truth_table(inputs, problem.goal)
    if table is None:
        return
    variables = _variables(len(leaves))
    picks = [0] * (3 - len(leaves)) + list(range(len(leaves)))
    for inner in combinations(picks, 3):
        immediate = _immediate([variables[n] for n in inner], *table)
        if immediate is not None:
            yield problem.vector("pternlogd", *(leaves[n] for n in inner), immediate)
            return
    for inner, outer in product(combinations(picks, 3), combinations(picks, 2)):
        if len({*inner, *outer}) == len(leaves):
            minterms = _minterms([variables[n] for n in inner])
            for first in range(128):  # a complement would serve as well
                made = sum(each for n, each in enumerate(minterms) if first >> n & 1)
                second = _immediate([made, *(variables[n] for n in outer)], *table)
                if second is not None:
                    step = problem.vector("pternlogd", *(leaves[n] for n in inner), first)
                    yield problem.vector("pternlogd", step, *(leaves[n] for n in outer), second)
                    return


def vector_tests(problem: Problem) -> Iterator[Solution]:
    """For a goal that tells whether a bitwise function of the leaves is zero in every bit."""
    leaves, inputs = list(problem.vectors), list(problem.vectors.values())
    if problem.is_vector or not 0 < len(leaves) <= _MOST_TESTED:
        return
    sides = np.unique(problem.word).tolist()
    sizes = [size for size in (16, 32) if size <= inputs[0].shape[1]]
    for (side, other), size in product((sides, sides[::-1]) if len(sides) == 2 else (), sizes):
        is_inside, vectors = problem.word == side, [each[:, :size] for each in inputs]
        occurs = np.array([each.any(axis=1) for each in _minterms(vectors)])
        banned = ~np.asarray(occurs[:, is_inside].any(axis=1))
        tests = []
        if occurs[banned][:, ~is_inside].any(axis=0).all():
            tests += _tests_for(leaves, _as_bits(banned), 8 * size)
        if len(leaves) == 1:
            tests += _tests_of_steady_bits(leaves[0], vectors[0], is_inside)
        for a, b, flag in tests:
            yield Selection(apply("ptest", 8 * size, a, b), flag, side, other, problem.width)


_Test = tuple[Solution, Solution | bytes, str]  # the operands of `ptest`, and the flag to read


def _tests_for(leaves: Sequence[Leaf], table: int, width: int) -> list[_Test]:
    """`ptest` does the last step for nothing, if that is `and` or `andn`."""
    formulas = _formulas(len(leaves))

    def solution(table: int) -> Solution:
        mnemonic, *operands = formulas[table]
        if not mnemonic:
            return leaves[operands[0]]
        return apply(mnemonic, width, *map(solution, operands))

    if table not in formulas:
        return []
    mnemonic, *operands = formulas[table]
    if mnemonic in ("pand", "pandn"):
        return [
            (solution(operands[0]), solution(operands[1]), "zf" if mnemonic == "pand" else "cf")
        ]
    return [(solution(table), solution(table), "zf")]


def _tests_of_steady_bits(leaf: Leaf, vectors: Array, is_inside: Array) -> list[_Test]:
    sample = vectors[is_inside][0]
    steady = ~np.bitwise_or.reduce(vectors[is_inside] ^ sample)
    if not ((vectors ^ sample) & steady)[~is_inside].any(axis=1).all():
        return []
    if not (~sample & steady).any():
        return [(leaf, steady.tobytes(), "cf")]
    ones = sample & steady
    flipped = apply("pxor", 8 * len(steady), leaf, ones.tobytes()) if ones.any() else leaf
    return [(flipped, steady.tobytes(), "zf")]


@cache
def _formulas(count: int) -> dict[int, tuple[str, int, int]]:
    """For each table, the last step of a shortest formula, with the tables of its operands."""
    found = {table: ("", n, n) for n, table in enumerate(_variables(count))}
    by_length = [list(found)]
    for length in range(_LONGEST_FORMULA):
        known = len(found)
        for left in range(length + 1):
            for a, b in product(by_length[left], by_length[length - left]):
                steps = {"pand": a & b, "pandn": ~a & b, "por": a | b, "pxor": a ^ b}
                for mnemonic, table in steps.items():
                    found.setdefault(table, (mnemonic, a, b))
        by_length.append(list(found)[known:])
    return found


@cache
def _variables(count: int) -> list[int]:
    """Their truth tables. The first is the highest bit of a row's number, as in `vpternlog`."""
    return [_as_bits(np.arange(1 << count) >> n & 1) for n in reversed(range(count))]


def _minterms(inputs: Sequence[_Bits]) -> list[_Bits]:
    """For each row of a truth table, the bits at which the inputs are in that row."""
    terms = [~inputs[0], inputs[0]]
    for each in inputs[1:]:
        terms = [term & side for term in terms for side in (~each, each)]
    return terms


def _truth_table(inputs: Sequence[Array], goal: Array) -> tuple[int, int] | None:
    """The rows in which the goal was seen set, and those in which it was seen clear."""
    minterms = np.array(_minterms(np.broadcast_arrays(*inputs)))
    ones, zeros = (_as_bits((minterms & side).any(axis=(1, 2))) for side in (goal, ~goal))
    return None if ones & zeros else (ones, zeros)


def _selector(inputs: Sequence[Array], goal: Array) -> Array:
    """The bits at which the goal is another function of the inputs than at bit 0."""
    differs = np.zeros(goal.shape[1], np.uint8)
    for minterm in _minterms(inputs):
        ones, zeros = (np.bitwise_or.reduce(minterm & side) for side in (goal, ~goal))
        differs |= zeros * (ones[0] & 1) | ones * (zeros[0] & 1)
    return differs


def _immediate(operands: Sequence[int], ones: int, zeros: int) -> int | None:
    minterms = _minterms(operands)
    if any(each & ones and each & zeros for each in minterms):
        return None
    return sum(1 << n for n, each in enumerate(minterms) if each & ones)


def _as_bits(truths: Array) -> int:
    return sum(1 << int(n) for n in np.flatnonzero(truths))
