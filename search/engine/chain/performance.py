"""The goal's term of the cost, in units of one ordinary instruction.

It steers the chain, and is cruder than the model that ranks what the chain finds.
"""

import math

from stoke.isa.compiled.jit import compiled, count_bits
from stoke.search.engine.chain.locations import first_in
from stoke.search.engine.chain.pointers import address_registers, form_at, timings_at, vocabulary_at
from stoke.search.engine.layout import (
    ALL_FILES,
    BYTES_GOAL,
    FLAG_ROWS,
    GENERAL_COUNT,
    INSTRUCTIONS_GOAL,
    LATENCY_GOAL,
    LOCATION_COUNT,
    MEMORY,
    PRESSURE_STEPS,
    REGISTER_ROWS,
    RSP,
    SPEED_GOAL,
    STORED,
    THROUGHPUT_GOAL,
    VECTOR_FILE,
    ZERO,
    Chain,
    FormInfo,
    Locations,
    Slot,
    SlotArray,
)

DEAD_SLOT_COST = 0.2  # small, so that a move that strands a whole chain is seen to pay at once
_TIE_BREAK = 0.08
_BYTE_TIE_BREAK = 0.001
_ODDNESS_TIE_BREAK = 0.00002
_BYTES_PER_INSTRUCTION = 3.0
_ROUNDS = 2  # of a loop, over which its chains are followed
_CYCLE_COST, _SLOT_COST, _ISSUE_EFFICIENCY = 1.5, 0.25, 0.8  # for a round
_NOWHERE = Locations(0)
_NO_INPUT = -1000.0  # when a constant is ready


@compiled
def mark_live(code: SlotArray, length: int, outputs: Locations) -> int:
    """Sets `is_live` of each slot, and returns how many are."""
    live, count = outputs, 0
    for position in range(length - 1, -1, -1):
        slot = code.slots[position]
        is_live = bool(slot.writes & live)
        slot.is_live = is_live
        live = live & ~slot.kills | slot.reads if is_live else live
        count += is_live
    return count


@compiled
def _size(form: FormInfo, slot: Slot) -> int:
    size = form.code_size + 0
    if -128 <= slot.immediate < 128:
        size -= form.short_immediate_saving
    if form.immediate_bits == 64 and not -(2**31) <= slot.immediate < 2**31:
        size += 3
    if form.width < 64 and not form.is_vector:
        needs_rex = bool(((slot.reads | slot.writes) & REGISTER_ROWS) >> 8)
        for position in range(form.operand_count):
            needs_rex |= form.byte_operands >> position & 1 == 1 and slot.registers[position] >= 4
        size += needs_rex
    if form.has_address:
        size += slot.index_row != ZERO or slot.base_row == RSP
        is_long = slot.base_row >= GENERAL_COUNT or not -128 <= slot.displacement < 128
        size += 4 if is_long else slot.displacement != 0
    return size


@compiled
def _oddness(form: FormInfo, slot: Slot) -> int:
    """Where several constants would do, a reader expects the one with the fewest stray bits."""
    constant = slot.displacement if form.is_lea else slot.immediate * (form.immediate_bits != 0)
    return count_bits(constant ^ constant >> 63) + (constant < 0)


@compiled
def _last_ready(chain: Chain, locations: Locations) -> float:
    ready, left = _NO_INPUT, locations
    while left:
        ready = max(ready, chain.ready[first_in(left)])
        left &= left - 1
    return ready


@compiled
def _start_at_once(chain: Chain) -> None:
    for row in range(VECTOR_FILE):
        chain.ready[row] = 0.0
    if chain.tests.words:
        for row in range(VECTOR_FILE, LOCATION_COUNT):
            chain.ready[row] = 0.0


@compiled
def _follow_dependencies(chain: Chain, code: SlotArray, length: int) -> None:
    vocabulary = vocabulary_at(chain.vocabulary)
    chain.ready[STORED] = 0.0
    for position in range(length):
        slot = code.slots[position]
        if not slot.is_live:
            continue
        form = form_at(chain, slot.form)
        merged = slot.writes & ~slot.kills & REGISTER_ROWS
        ready = _last_ready(chain, slot.reads & ~MEMORY | merged)
        if form.load_size and not slot.constant:
            address_ready = _last_ready(chain, address_registers(slot))
            ready = max(ready, max(address_ready, 0.0) + vocabulary.load_latency)
            if slot.base_row == RSP:
                ready = max(ready, chain.ready[STORED] + vocabulary.store_forwarding)
        ready += timings_at(vocabulary.timings).each[slot.form].latency
        ready += vocabulary.scaled_lea_delay if form.is_lea and slot.shift else 0.0
        if form.store_size:
            chain.ready[STORED] = max(chain.ready[STORED], ready)
        left = slot.writes & (ALL_FILES | FLAG_ROWS)
        while left:
            chain.ready[first_in(left)] = ready
            left &= left - 1


@compiled
def _carried_chains(chain: Chain, code: SlotArray, length: int, outputs: Locations) -> float:
    """The longest cycle of dependencies through the back edge, and a little of the others."""
    _follow_dependencies(chain, code, length)
    left = outputs & ALL_FILES
    while left:
        chain.first_ready[first_in(left)] = chain.ready[first_in(left)]
        left &= left - 1
    for _ in range(_ROUNDS):
        _follow_dependencies(chain, code, length)
    longest, total, left = 1.0, 0.0, outputs & ALL_FILES
    while left:
        growth = (chain.ready[first_in(left)] - chain.first_ready[first_in(left)]) / _ROUNDS
        longest, total = max(longest, growth), total + growth
        left &= left - 1
    return longest + _TIE_BREAK / 2 * total


@compiled
def _issue_slots(chain: Chain, code: SlotArray, length: int) -> float:
    """Cycles per call, times the issue width."""
    vocabulary = vocabulary_at(chain.vocabulary)
    uops, low, high, busiest, constants = 0.0, 0, 0, 0, _NOWHERE
    for position in range(length):
        slot = code.slots[position]
        if slot.is_live and chain.hoists:  # a constant is free, unless it is then changed
            is_constant = not (slot.reads & (ALL_FILES | FLAG_ROWS) & ~constants)
            if is_constant and not (slot.touches_memory or slot.needed_flags):
                constants |= slot.writes & ALL_FILES
                continue
            uops += bool(slot.reads & slot.writes & constants)
            constants &= ~slot.writes
        if slot.is_live:
            form = timings_at(vocabulary.timings).each[slot.form]
            uops, low, high = uops + form.uops, low + form.pressure[0], high + form.pressure[1]
    while low | high:
        busiest = max(busiest, max(low & 0xFFFF, high & 0xFFFF))
        low, high = low >> 16 & 2**48 - 1, high >> 16 & 2**48 - 1
    return max(uops, busiest * (vocabulary.issue_width / PRESSURE_STEPS))


@compiled
def _timed_cost(chain: Chain, code: SlotArray, length: int, outputs: Locations) -> float:
    vocabulary, slots = vocabulary_at(chain.vocabulary), _issue_slots(chain, code, length)
    _start_at_once(chain)
    if chain.is_loop:
        issuing = slots / (_ISSUE_EFFICIENCY * vocabulary.issue_width)
        cycles = max(_carried_chains(chain, code, length, outputs), issuing)
        return _CYCLE_COST * cycles + _SLOT_COST * slots
    _follow_dependencies(chain, code, length)
    goal, latency = vocabulary.goal, max(1.0, _last_ready(chain, outputs))
    if goal == LATENCY_GOAL:
        return latency
    if goal == THROUGHPUT_GOAL:
        return slots + _TIE_BREAK * latency
    return math.sqrt(latency * slots) * (1.0 if goal == SPEED_GOAL else _TIE_BREAK / 2)


@compiled
def performance(
    chain: Chain, code: SlotArray, length: int, outputs: Locations, limit: float
) -> float:
    """The cost, or anything above `limit` as soon as it is known to be there.

    It takes longer than the tests, so a wrong trial gets no tie-breaks, and in synthesis a count.
    """
    vocabulary = vocabulary_at(chain.vocabulary)
    goal = vocabulary.goal
    count = mark_live(code, length, outputs)
    cost = DEAD_SLOT_COST * (length - count)
    is_wrong = chain.trial_wrong_bits > 0
    if is_wrong and (goal == INSTRUCTIONS_GOAL or chain.is_synthesizing):
        return cost + count
    cost += count if goal == INSTRUCTIONS_GOAL else _TIE_BREAK * count
    if cost > limit:
        return cost
    if goal != BYTES_GOAL:
        cost += _timed_cost(chain, code, length, outputs)
        if cost > limit or is_wrong:
            return cost
    size = 0
    for position in range(length):
        slot = code.slots[position]
        if slot.is_live:
            size += _size(form_at(chain, slot.form), slot)
            cost += _ODDNESS_TIE_BREAK * _oddness(form_at(chain, slot.form), slot)
    return cost + size * (1 / _BYTES_PER_INSTRUCTION if goal == BYTES_GOAL else _BYTE_TIE_BREAK)


@compiled
def cost_of(chain: Chain, code: SlotArray, length: int) -> float:
    """Of a program that is right."""
    chain.trial_wrong_bits = 0
    return performance(chain, code, length, chain.tests.live, math.inf)
