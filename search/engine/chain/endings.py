"""Whether a path's result gives the goal with constants that can be solved for, not guessed.

Each test looks at the first block, and only what passes there is run on the others.
"""

from typing import Annotated

from stoke.isa.compiled.jit import call_kernel, compiled, count_bits, pointer_to, rarely_run
from stoke.isa.compiled.struct import Array, Struct
from stoke.search.engine.chain.lanes import (
    Lanes,
    greatest,
    is_below,
    lane_of,
    load,
    nonzero_lanes,
    splat,
    store,
    union,
)
from stoke.search.engine.chain.pointers import CARE, EXPECTED, WORK, address_of_slot, block_address
from stoke.search.engine.enumeration_layout import (
    C_MINUS_X,
    FIRST_RESULT,
    FIRST_SIDE,
    MAX_MATCHES,
    SUM_BITS,
    VARYING_BITS,
    X_AT_MOST_C,
    X_MASKED_IS_C,
    X_PLUS_C,
    X_XOR_C,
    EnumeratedStep,
    Enumeration,
)

_SIGN = -(2**63)


class _Steps(Struct):
    each: Annotated[Array, EnumeratedStep, 1]


steps_at = pointer_to(_Steps)


@compiled
def run_step(step: EnumeratedStep, rows: int) -> Lanes:
    for number in range(step.copy_count):
        store(rows, step.copy_to[number], load(rows, step.copy_from[number]))
    call_kernel(step.slot.kernel, rows, address_of_slot(step.slot))
    return load(rows, step.result)


@compiled
def _run_path(search: Enumeration, block: int) -> Lanes:
    path, result = search.path, splat(0)
    for level in range(path.length):
        result = run_step(steps_at(search.steps[level]).each[path.steps[level]], block + WORK)
        store(block + WORK, FIRST_RESULT + level, result)
    search.fuel -= 2 * path.length
    return result


@compiled
def _keep(search: Enumeration, ending: int, constant: int, other: int) -> None:
    path = search.path
    path.ending, path.constant, path.other = ending, constant, other
    if search.match_count < MAX_MATCHES:
        search.matches[search.match_count] = path
        search.match_count += 1


@compiled
def _constant_for(ending: int, result: Lanes, block: int) -> Lanes:
    goal = load(block + EXPECTED, 0)
    if ending == X_XOR_C:
        return (goal ^ result) & load(block + CARE, VARYING_BITS)
    return (goal - result if ending == X_PLUS_C else goal + result) & load(block + CARE, SUM_BITS)


@rarely_run
@compiled
def _confirm_constant(search: Enumeration, ending: int, constant: int, wrong: int) -> None:
    for number in range(1, search.tests.block_count):
        block = block_address(search.tests, number)
        needed = _constant_for(ending, _run_path(search, block), block)
        wrong += count_bits(nonzero_lanes(needed ^ splat(constant)))
        if wrong > search.most_wrong:
            return
    if wrong:
        search.path.ending, search.path.constant = ending, constant
        search.near_miss, search.most_wrong = search.path, wrong - 1
    else:
        _keep(search, ending, constant, 0)


@compiled
def _try_constant(search: Enumeration, ending: int, result: Lanes) -> bool:
    constant = _constant_for(ending, result, search.tests.blocks)
    wrong = count_bits(nonzero_lanes(constant ^ splat(lane_of(constant, 0))))
    if wrong <= search.most_wrong_lanes:
        _confirm_constant(search, ending, lane_of(constant, 0), wrong)
    return wrong == 0


@rarely_run
@compiled
def _confirm_threshold(search: Enumeration, side: int, first: Lanes) -> None:
    """The bounds are kept with their sign bits flipped, so that signed comparisons order them."""
    highest, lowest = _SIGN, ~_SIGN
    for number in range(search.tests.block_count):
        block = block_address(search.tests, number)
        result = _run_path(search, block) if number else first
        inside = load(block + CARE, FIRST_SIDE + side)
        highest = max(highest, greatest(result & inside) ^ _SIGN)
        lowest = min(lowest, ~greatest((result | inside) ^ splat(-1)) ^ _SIGN)
        if highest >= lowest:
            return
    search.path.side = side
    _keep(search, X_AT_MOST_C, highest ^ _SIGN, lowest ^ _SIGN)


@compiled
def _has_impostor(differences: Lanes, steady: int, inside: Lanes) -> bool:
    """Whether a case of the other side agrees on all the bits that are steady on this one."""
    return nonzero_lanes(differences & splat(steady) | inside) != 0xFFFF


@rarely_run
@compiled
def _confirm_pattern(search: Enumeration, side: int, sample: int, steady: int) -> None:
    """The first round finds the steady bits, and the second judges every case by them."""
    for _ in range(2):
        for number in range(1, search.tests.block_count):
            block = block_address(search.tests, number)
            inside = load(block + CARE, FIRST_SIDE + side)
            differences = _run_path(search, block) ^ splat(sample)
            steady &= ~union(differences & inside)
            if _has_impostor(differences, steady, inside):
                return
    search.path.side = side
    _keep(search, X_MASKED_IS_C, sample & steady, steady)


@compiled
def _try_comparisons(search: Enumeration, result: Lanes) -> None:
    """For a goal with two values. Lane 0 has the first and lane 1 the second."""
    sides = search.tests.blocks + CARE
    first, second = load(sides, FIRST_SIDE), load(sides, FIRST_SIDE + 1)
    opponents = first & splat(lane_of(result, 1)) | second & splat(lane_of(result, 0))
    lower = nonzero_lanes(is_below(result, opponents))
    for side in range(2):
        inside, sample = (second, lane_of(result, 1)) if side else (first, lane_of(result, 0))
        if lower == nonzero_lanes(inside):
            _confirm_threshold(search, side, result)
        differences = result ^ splat(sample)
        steady = ~union(differences & inside)
        if not _has_impostor(differences, steady, inside):
            _confirm_pattern(search, side, sample, steady)


@compiled
def try_endings(search: Enumeration, result: Lanes) -> None:
    if _try_constant(search, X_XOR_C, result) or _try_constant(search, X_PLUS_C, result):
        return
    if not _try_constant(search, C_MINUS_X, result) and search.has_two_values:
        _try_comparisons(search, result)
