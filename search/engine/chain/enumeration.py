"""Tries every short sequence of steps whose costs fit a budget, for results with no gradient.

Wrong bits say nothing of how near a program is to `popcnt(x) == 1`, so a walk finds it only by
luck. Here each candidate costs one kernel call. A state that was met before is not explored
again, which also lets a call that ran out of fuel be resumed.
"""

import numpy as np

from stoke.isa.compiled.jit import compiled, count_bits
from stoke.search.engine.chain.endings import run_step, steps_at, try_endings
from stoke.search.engine.chain.lanes import Lanes, lane_of, load, nonzero_lanes, splat, store
from stoke.search.engine.chain.pointers import WORK
from stoke.search.engine.enumeration_layout import (
    FIRST_RESULT,
    MAX_MATCHES,
    MAX_STEP_COST,
    SAVED_FLAGS,
    SEEN_ENTRIES,
    EnumeratedStep,
    Enumeration,
)
from stoke.search.engine.layout import FIRST_FLAG, LANES, ZERO

_CHEAPEST_STEP = 10
_MIXER = 0x9E3779B97F4A7C15 - 2**64
_BUDGET_BITS = 0xFF
_COMMON_FLAGS = np.array([0, 3, 4, 5])  # cf, zf, sf, of


@compiled
def _try_last_steps(search: Enumeration, level: int, low: int, high: int, state: int) -> None:
    """Those that cost more than `low`, up to `high`, and leave nothing unused."""
    steps, rows = steps_at(search.steps[level]).each, search.tests.blocks + WORK
    unused, missing, pending, flags = state & 0xFF, state >> 8 & 0xFF, state >> 16 & 1, state >> 24
    first = search.cheaper_than[level, min(low, MAX_STEP_COST) + 1]
    stop = search.cheaper_than[level, min(high, MAX_STEP_COST) + 1]
    search.fuel -= stop - first
    search.path.length = level + 1
    for position in range(first, stop):
        step = steps[position]
        if (unused & ~step.uses) | (step.uses & missing) | (step.reads_flags & ~flags):
            continue
        if step.offers_flags or (pending and not step.reads_flags):
            continue
        search.path.steps[level] = position
        try_endings(search, run_step(step, rows))


@compiled
def _digest(row: Lanes) -> int:
    digest = 0
    for lane in range(LANES):
        digest = (digest ^ lane_of(row, lane)) * _MIXER
        digest ^= digest >> 29
    return digest


@compiled
def _state_digest(search: Enumeration, level: int, state: int) -> int:
    """Of what is still to be used. States that differ only in used-up values count as one."""
    rows, digest = search.tests.blocks + WORK, search.salt + level
    for earlier in range(level):
        if state >> earlier & 1:
            digest += _digest(load(rows, FIRST_RESULT + earlier))
    if state >> 24:
        packed = splat(0)
        for flag in _COMMON_FLAGS:
            packed = (
                packed + packed + (load(rows, FIRST_FLAG + flag) & splat(state >> 24 + flag & 1))
            )
        digest += _digest(packed + splat(state >> 16 << 8))
    return digest * _MIXER


@compiled
def _copy_flags(rows: int, source: int, destination: int) -> None:
    for flag in _COMMON_FLAGS:
        store(rows, destination + flag, load(rows, source + flag))


@compiled
def _state_after(step: EnumeratedStep, level: int, state: int) -> int:
    """Packs the unused results, the steps without one, whether flags wait for a reader, and which
    flags may be read. Negative if the step does not fit."""
    unused, missing, pending, flags = state & 0xFF, state >> 8 & 0xFF, state >> 16 & 1, state >> 24
    if step.uses & missing or step.reads_flags & ~flags:
        return -1
    pending &= step.reads_flags == 0
    if step.writes_flags:
        if pending:
            return -1
        pending, flags = int(step.offers_flags != 0), step.offers_flags
    unused &= ~step.uses
    if step.result == ZERO:
        missing |= 1 << level
    elif not step.offers_flags:
        unused |= 1 << level
    return -1 if count_bits(unused) > 2 else unused | missing << 8 | pending << 16 | flags << 24


@compiled
def explore(search: Enumeration, level: int, budget: int, state: int) -> None:
    rows = search.tests.blocks + WORK
    digest = _state_digest(search, level, state)
    if state >> 16 & 1:  # the step that set the flags may have a result too
        digest ^= _digest(load(rows, FIRST_RESULT + level - 1))
    entry = digest >> 20 & SEEN_ENTRIES - 1
    is_known = (search.seen[entry] ^ digest) & ~_BUDGET_BITS == 0
    spent = search.seen[entry] & _BUDGET_BITS if is_known else 0
    search.fuel -= 8
    if spent >= budget:
        return
    _try_last_steps(search, level, spent, budget, state)
    if level + 1 < search.max_length and budget > _CHEAPEST_STEP:
        steps = steps_at(search.steps[level]).each
        saved = SAVED_FLAGS + 6 * level
        _copy_flags(rows, FIRST_FLAG, saved)
        stop = search.cheaper_than[level, min(budget - _CHEAPEST_STEP, MAX_STEP_COST) + 1]
        for position in range(stop):
            step = steps[position]
            after = _state_after(step, level, state)
            if after < 0:
                continue
            if search.fuel < 0 or search.match_count == MAX_MATCHES:
                return
            if state >> 24:
                _copy_flags(rows, saved, FIRST_FLAG)
            result = run_step(step, rows)
            if step.offers_flags or nonzero_lanes(result ^ splat(lane_of(result, 0))):
                store(rows, FIRST_RESULT + level, result)
                search.path.steps[level] = position
                explore(search, level + 1, budget - step.cost, after)
    if search.fuel >= 0:
        search.seen[entry] = digest & ~_BUDGET_BITS | budget
