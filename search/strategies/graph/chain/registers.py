"""Getting values into registers and out of them, during an allocation.

The value that is used furthest ahead is evicted (Belady, 1966). One that is still at its source,
in memory or as a constant, needs no spill.
"""

from stoke.isa.compiled.jit import compiled, count_bits, lowest_bit, rarely_run
from stoke.isa.cost.layout import NO_REGISTER, place_of
from stoke.isa.cost.simulate import operation_at
from stoke.search.strategies.graph.chain.records import allocated_of, template_of, value_of
from stoke.search.strategies.graph.layout import (
    AT_SOURCE,
    IN_MEMORY,
    IN_REGISTER,
    KEEPS,
    LEAVES_LATER,
    LEAVES_SOONER,
    MOST_INPUTS,
    MOST_OUTPUTS,
    NONE,
    NOWHERE,
    ON_STACK,
    PARKED,
    PARKS,
    SLOT_BYTES,
    STACK_POINTER,
    VECTOR_FILE,
    GraphChain,
    ValueRecord,
)

_FIRST_SLOT = place_of(STACK_POINTER, -16000)  # well away from the target's own


@rarely_run
@compiled
def emit(c: GraphChain, index: int, mode: int, folded: int) -> None:
    """Appends a template with the registers in `c.chosen`, and what the model reads of it."""
    if c.end >= c.capacity:
        c.has_failed = 1
        return
    template, allocated = template_of(c, index), allocated_of(c, c.end)
    operation = operation_at(c.operations, c.end)
    c.end += 1
    allocated.template, allocated.mode = index, mode
    allocated.value = NONE if mode == IN_REGISTER else folded
    allocated.slot = allocated.address[0] = allocated.address[1] = c.just_loaded = NONE
    for k in range(MOST_INPUTS + MOST_OUTPUTS):
        allocated.registers[k] = 0
    operation.row, operation.size = template.rows[mode], template.sizes[mode]
    operation.loaded = operation.stored = template.place
    operation.reads[0] = operation.reads[1] = operation.reads[2] = NO_REGISTER
    operation.address[0] = operation.address[1] = NO_REGISTER
    reads = addresses = 0
    for k in range(template.input_count):
        if mode != IN_REGISTER and k == template.folds:
            continue
        allocated.registers[k] = register = c.chosen[k]
        if template.address_inputs >> k & 1:
            operation.address[addresses] = register
            addresses += 1
        elif reads < 3:
            operation.reads[reads] = register
            reads += 1
    operation.writes[0] = operation.writes[1] = NO_REGISTER
    for k in range(template.output_count):
        operation.writes[k] = allocated.registers[MOST_INPUTS + k] = c.chosen[MOST_INPUTS + k]
    if mode == IN_MEMORY:
        value = value_of(c, folded)
        place = value.place
        if value.home == ON_STACK:
            allocated.slot, place = value.slot, _FIRST_SLOT + SLOT_BYTES * value.slot
            operation.address[0] = STACK_POINTER
        elif value.base != NONE:
            operation.address[0] = allocated.address[0] = value_of(c, value.base).register
        operation.loaded = operation.stored = place


@compiled
def emit_fused(c: GraphChain, index: int, folded: int) -> None:
    """In the place of the last instruction, which loaded the input that this one folds."""
    c.end -= 1
    operation = operation_at(c.operations, c.end)
    first, second, place = operation.address[0], operation.address[1], operation.loaded
    emit(c, index, IN_MEMORY, folded)
    allocated = allocated_of(c, c.end - 1)
    operation.address[0] = allocated.address[0] = first
    operation.address[1] = allocated.address[1] = second
    operation.loaded = place


@compiled
def emit_move(c: GraphChain, template: int, to: int, source: int, mode: int, value: int) -> None:
    """The instruction in hand keeps the registers chosen for it."""
    first_input, first_output = c.chosen[0], c.chosen[MOST_INPUTS]
    c.chosen[0], c.chosen[MOST_INPUTS] = source, to
    if template_of(c, template).clobbers & c.live_flags:
        template = template_of(c, template).quiet
    emit(c, template, mode, value)
    c.chosen[0], c.chosen[MOST_INPUTS] = first_input, first_output


@compiled
def occupy(c: GraphChain, register: int, index: int) -> None:
    c.holder[register], value_of(c, index).register = index, register
    c.free &= ~(1 << register)


@compiled
def leave_register(c: GraphChain, value: ValueRecord) -> None:
    if value.register != NONE:
        c.holder[value.register] = NONE
        c.free |= 1 << value.register
        value.register = NONE


@compiled
def release(c: GraphChain, value: ValueRecord) -> None:
    leave_register(c, value)
    if value.home == ON_STACK:
        for k in range(value.slot_size // SLOT_BYTES):
            c.slot_is_taken[value.slot + k] = 0
    elif value.home == PARKED:
        c.free |= 1 << value.slot
    value.home = NOWHERE


@compiled
def _take_slot(c: GraphChain, words: int) -> int:
    for slot in range(0, c.most_slots - words + 1, words):
        taken = 0
        for k in range(words):
            taken |= c.slot_is_taken[slot + k]
        if not taken:
            for k in range(words):
                c.slot_is_taken[slot + k] = 1
            c.slot_count = max(c.slot_count, slot + words)
            return slot
    c.has_failed = 1
    return 0


@rarely_run
@compiled
def _evict(c: GraphChain, index: int) -> None:
    value, vectors = value_of(c, index), c.free & c.usable & VECTOR_FILE & ~c.locked
    if value.home == NOWHERE and value.choices & PARKS and value.park != NONE and vectors:
        value.home, value.slot = PARKED, lowest_bit(vectors)
        c.free &= ~(1 << value.slot)
        emit_move(c, value.park, value.slot, value.register, IN_REGISTER, index)
    elif value.home == NOWHERE:
        value.home, value.slot = ON_STACK, _take_slot(c, value.slot_size // SLOT_BYTES)
        emit_move(c, value.spill, NONE, value.register, IN_MEMORY, index)
    leave_register(c, value)


@compiled
def _victim(c: GraphChain, registers: int) -> int:
    victim, furthest = NONE, -1
    while registers:
        index = c.holder[lowest_bit(registers)]
        registers &= registers - 1
        if index != NONE and not value_of(c, index).is_base:
            value = value_of(c, index)
            distance = (value.next_use - c.position + 1) * (4 if value.home == NOWHERE else 16)
            distance <<= 2 * (value.choices & LEAVES_SOONER != 0)
            distance >>= 2 * (value.choices & LEAVES_LATER != 0)
            if distance > furthest:
                victim, furthest = index, distance
    return victim


@compiled
def spare_registers(c: GraphChain, allowed: int) -> int:
    """Those that cost neither a push nor an eviction."""
    return allowed & c.free & c.usable & ~c.locked & (c.saved | ~c.callee_saved)


@rarely_run
@compiled
def _make_room(c: GraphChain, allowed: int) -> int:
    allowed &= c.usable & ~c.locked
    unsaved, victim = allowed & c.free, _victim(c, allowed & ~c.free)
    if unsaved and (victim == NONE or count_bits(c.saved) < c.most_saved):
        return lowest_bit(unsaved)
    if victim == NONE:
        c.has_failed = 1
        return 0
    register = value_of(c, victim).register
    _evict(c, victim)
    return register


@compiled
def take_register(c: GraphChain, allowed: int, hint: int) -> int:
    """An empty register, locked, and saved if it is the caller's."""
    spare = spare_registers(c, allowed)
    if hint != NONE and spare >> hint & 1:
        register = hint
    elif spare:
        register = lowest_bit(spare & ~c.contested if spare & ~c.contested else spare)
    else:
        register = _make_room(c, allowed)
    c.locked |= 1 << register
    c.saved |= c.callee_saved & 1 << register
    return register


@rarely_run
@compiled
def _move_aside(c: GraphChain, register: int) -> None:
    index = c.holder[register]
    value = value_of(c, index)
    if value.home != NOWHERE and not value.choices & KEEPS and not value.is_base:
        leave_register(c, value)
        return
    locked = c.locked
    other = take_register(c, value.file, value.hint)
    c.locked = locked | (1 << other if value.is_base else 0)
    emit_move(c, value.copy, other, register, IN_REGISTER, index)
    leave_register(c, value)
    occupy(c, other, index)


@compiled
def vacate(c: GraphChain, register: int, is_after_reading: bool) -> None:
    """Locks it, and gets what it holds to safety, unless that is read for the last time first."""
    c.locked |= 1 << register
    c.saved |= c.callee_saved & 1 << register
    index = c.holder[register]
    c.has_failed |= not c.usable >> register & 1 or (index == NONE and not c.free >> register & 1)
    if index != NONE and not (is_after_reading and value_of(c, index).last_use <= c.position):
        _move_aside(c, register)


@rarely_run
@compiled
def _bring(c: GraphChain, index: int, allowed: int) -> int:
    value = value_of(c, index)
    if count_bits(allowed) == 1:
        register = lowest_bit(allowed)
        vacate(c, register, False)
    else:
        register = take_register(c, allowed, value.hint)
    source = value.register
    if source != NONE:
        emit_move(c, value.copy, register, source, IN_REGISTER, index)
        if (c.locked | ~c.usable) >> source & 1:
            return register
        leave_register(c, value)
    elif value.home == PARKED:
        emit_move(c, value.unpark, register, value.slot, IN_REGISTER, index)
    elif value.home == ON_STACK:
        emit_move(c, value.reload, register, NONE, IN_MEMORY, index)
    else:
        c.has_failed |= value.home != AT_SOURCE
        emit_move(
            c, value.load, register, NONE, IN_REGISTER if value.is_constant else IN_MEMORY, index
        )
    occupy(c, register, index)
    return register


@compiled
def fetch(c: GraphChain, index: int, allowed: int) -> int:
    """One of these registers, locked, with the value in it."""
    register: int = value_of(c, index).register
    if register == NONE or not allowed >> register & 1:
        return _bring(c, index, allowed)
    c.locked |= 1 << register
    return register
