"""Choosing operands that can work: sources that hold a value, constants that are likely."""

from stoke.isa.compiled.jit import compiled
from stoke.search.engine.chain.chance import below, one_in, percent, registers_in
from stoke.search.engine.chain.locations import first_in, only, only_if
from stoke.search.engine.chain.memory import constant_word
from stoke.search.engine.chain.pointers import address_registers, form_at, pool_at, vocabulary_at
from stoke.search.engine.layout import (
    ADDRESS,
    CONSTANTS,
    CONTROL,
    EVEX_VECTORS,
    FIXED,
    GENERAL_COUNT,
    GENERAL_FILE,
    HIGH_BYTE,
    IMMEDIATE,
    IN_MEMORY,
    MASK_FILE,
    MASK_REGISTER,
    MAX_OPERANDS,
    MEMORY,
    REGISTER,
    RSP,
    SCALAR_OPERANDS,
    SPLAT,
    TRACE,
    VECTOR_FILE,
    VECTOR_REGISTER,
    ZERO,
    Chain,
    FormInfo,
    Locations,
    Slot,
    SlotArray,
)


@compiled
def is_register(kind: int) -> bool:
    return REGISTER <= kind <= MASK_REGISTER


@compiled
def is_immediate(kind: int) -> bool:
    return IMMEDIATE <= kind <= CONTROL


@compiled
def file_for(kind: int) -> int:
    return VECTOR_FILE if kind == VECTOR_REGISTER else MASK_FILE * (kind == MASK_REGISTER)


@compiled
def seal(chain: Chain, slot: Slot) -> bool:
    """Works out what the slot reads and writes. False if it is no instruction that we may use."""
    form = form_at(chain, slot.form)
    reads, writes, kept, needs_rex = form.reads, form.writes, form.kept, False
    last = form.operand_count - 1
    cancelled = form.cancels and slot.registers[last - 1] == slot.registers[last]
    for position in range(MAX_OPERANDS):
        if position == SCALAR_OPERANDS and not form.is_vector:
            break
        row = slot.registers[position] + 0
        reads |= only_if(form.read_operands >> position & (not cancelled), row)
        writes |= only_if(form.written_operands >> position & 1, row)
        kept |= only_if(form.kept_operands >> position & 1, row)
    is_valid = True
    if form.has_address:
        used = address_registers(slot)
        reads |= used
        needs_rex, is_valid = bool(used >> 8), slot.index_row != RSP
    if form.is_vector:
        named = reads | writes | only_if(cancelled, slot.registers[last])
        is_valid &= form.takes_evex_vectors != 0 or not named & EVEX_VECTORS
        is_valid &= not form.mask_position or slot.registers[form.mask_position] != MASK_FILE
    if slot.constant:
        if form.store_size or (form.load_size and not form.is_vector):
            return False
        slot.constant *= form.load_size != 0
        if slot.constant == SPLAT and form.immediate_bits:
            return False
        reads, writes = reads & ~MEMORY, writes & ~only(TRACE)
    if form.has_high_byte:
        for position in range(form.operand_count):
            if form.kinds[position] in (REGISTER, HIGH_BYTE):
                is_byte = form.byte_operands >> position & 1
                needs_rex |= slot.registers[position] >= (4 if is_byte else 8)
        is_valid &= not needs_rex
    slot.kernel, slot.touches_memory = form.kernel, form.load_size | form.store_size
    slot.is_plain = form.is_plain
    slot.reads, slot.writes, slot.kills = reads, writes, writes & ~kept
    return is_valid and not writes & ~chain.tests.writable


@compiled
def seal_all(chain: Chain, code: SlotArray, length: int) -> None:
    for position in range(length):
        seal(chain, code.slots[position])


@compiled
def draw_source(chain: Chain, file: int, wanted: Locations) -> int:
    """One of `wanted` if the file has any; else any value, and most often the newest."""
    newest = only(chain.latest) & registers_in(file)
    likely = newest if percent(chain, 30) and newest else chain.defined
    return one_in(chain, file, wanted if wanted & registers_in(file) else likely)


@compiled
def draw_destination(chain: Chain, file: int) -> int:
    """Of the registers that nothing uses only one is offered, since they are all alike."""
    tests = chain.tests
    in_use = (chain.written_before | tests.live) & tests.writable & registers_in(file)
    anywhere = (chain.defined | tests.live | chain.spare) & tests.writable
    return one_in(chain, file, in_use if in_use and percent(chain, 40) else anywhere)


@compiled
def _fitted(value: int, bits: int) -> int:
    return value << 64 - bits >> 64 - bits


@compiled
def draw_constant(chain: Chain, old: int) -> int:
    """A constant of the vocabulary, a neighbour of `old`, or what would cancel the error."""
    constants = vocabulary_at(chain.vocabulary).constants
    drawn: int = constants[below(chain, CONSTANTS)]
    way = below(chain, 32)
    if way < 18:
        return drawn
    if way < 22:
        return old + chain.residual if way < 20 else old - chain.residual
    if way < 26:
        return (old + 1, old - 1, -old, ~old)[way - 22]
    if way == 26:
        return old ^ 1 << below(chain, 64 if percent(chain, 20) else 32)
    if way == 27:
        return old << 1 + below(chain, 4) if percent(chain, 50) else old >> 1 + below(chain, 4)
    other = chain.current.slots[below(chain, chain.current.length)]
    partner: int = other.immediate if other.immediate else other.displacement
    return (old + partner, old - partner, old * partner, old & partner)[way - 28]


@compiled
def redraw_immediate(chain: Chain, slot: Slot, form: FormInfo, kind: int) -> None:
    if kind == IMMEDIATE:
        slot.immediate = _fitted(draw_constant(chain, slot.immediate), form.immediate_bits)
        return
    if kind == CONTROL:
        change = below(chain, 256) if percent(chain, 40) else 1 + below(chain, 3) << below(chain, 7)
        slot.immediate = below(chain, 4) if percent(chain, 20) else slot.immediate ^ change
        return
    count = vocabulary_at(chain.vocabulary).counts[below(chain, CONSTANTS)]
    if percent(chain, 25):
        other = chain.current.slots[below(chain, chain.current.length)].immediate
        count = slot.immediate + (1, -1, other, -other)[below(chain, 4)]
    slot.immediate = count


@compiled
def _copy_address(slot: Slot, source: Slot) -> None:
    slot.base_row, slot.index_row, slot.shift = source.base_row, source.index_row, source.shift
    slot.displacement, slot.segment_row = source.displacement, source.segment_row
    slot.unused_address_bits, slot.constant = source.unused_address_bits, source.constant
    if source.constant == SPLAT:
        slot.immediate = source.immediate


@compiled
def _redraw_lanes(chain: Chain, slot: Slot) -> None:
    """Changes a vector constant as if it were one lane."""
    vocabulary = vocabulary_at(chain.vocabulary)
    lane: int = vocabulary.lanes[below(chain, 16)]
    old = _fitted(constant_word(pool_at(vocabulary.pool), slot, 0), lane)
    word = below(chain, 256) if lane == 8 and percent(chain, 30) else draw_constant(chain, old)
    while lane < 64:
        word = word & (1 << lane) - 1 | word << lane
        lane *= 2
    slot.constant, slot.immediate = SPLAT, word


@compiled
def draw_place(chain: Chain, slot: Slot) -> None:
    """A constant, or an address that this program or the target uses, perhaps by another base."""
    vocabulary = vocabulary_at(chain.vocabulary)
    form = form_at(chain, slot.form)
    if form.is_vector and form.load_size and (not chain.tests.cell_count or percent(chain, 30)):
        slot.base_row = slot.index_row = slot.segment_row = ZERO
        slot.displacement, slot.constant = 0, vocabulary.pool_draws[below(chain, CONSTANTS)]
        return
    other = chain.current.slots[below(chain, chain.current.length)]
    if chain.current.length and other.touches_memory and form_at(chain, other.form).has_address:
        _copy_address(slot, other)
        return
    _copy_address(slot, vocabulary.places[below(chain, vocabulary.place_count)])
    if slot.base_row < GENERAL_COUNT and not chain.defined >> slot.base_row & 1:
        slot.base_row = draw_source(chain, GENERAL_FILE, 0)


@compiled
def draw_sum(chain: Chain, slot: Slot, wanted: Locations) -> None:
    """The operand of a `lea`."""
    shape = below(chain, 16)
    first = draw_source(chain, GENERAL_FILE, wanted)
    slot.base_row = first if shape < 14 else ZERO
    others = wanted & ~only(first)
    slot.index_row = ZERO if shape < 5 else draw_source(chain, GENERAL_FILE, others)
    slot.shift = 0 if shape < 10 else 1 + below(chain, 3)
    has_displacement = shape < 5 or percent(chain, 30)
    slot.displacement = _fitted(draw_constant(chain, slot.immediate), 32) if has_displacement else 0
    slot.segment_row, slot.unused_address_bits, slot.constant = ZERO, 0, 0


@compiled
def redraw_address_part(chain: Chain, slot: Slot, kind: int) -> None:
    part = below(chain, 8)
    if slot.constant and part >= 3:
        _redraw_lanes(chain, slot)
    elif kind == IN_MEMORY and part < 5:
        draw_place(chain, slot)
    elif part < 3 or part == 5:
        slot.displacement = _fitted(draw_constant(chain, slot.displacement), 32)
    elif slot.base_row > ZERO:  # a symbol stands alone
        draw_sum(chain, slot, 0)
    elif part in (3, 6):
        slot.base_row = draw_source(chain, GENERAL_FILE, 0)
    else:
        slot.index_row = ZERO if percent(chain, 15) else draw_source(chain, GENERAL_FILE, 0)
        slot.shift = 0 if slot.index_row == ZERO or percent(chain, 40) else below(chain, 4)


@compiled
def settle_immediate(slot: Slot, form: FormInfo, kind: int) -> None:
    """Makes the immediate one that the form can hold. A count of zero would change the roles."""
    if kind == IMMEDIATE:
        slot.immediate = _fitted(slot.immediate, form.immediate_bits)
    elif kind == CONTROL:
        slot.immediate &= 0xFF
    else:
        slot.immediate = max(1, slot.immediate & form.width - 1)


@compiled
def dress(
    chain: Chain, slot: Slot, number: int, destinations: Locations, sources: Locations
) -> None:
    """Gives the slot a form and operands. It takes registers from the two sets while it can."""
    form = form_at(chain, number)
    slot.form = number
    wanted = sources
    for position in range(form.operand_count):
        kind = form.kinds[position]
        if is_register(kind):
            file = file_for(kind)
            if form.written_operands >> position & 1:
                given = destinations & registers_in(file) if position == 0 else 0
                row = first_in(given) if given else draw_destination(chain, file)
            else:
                row = draw_source(chain, file, wanted)
            if form.read_operands >> position & 1:
                wanted &= ~only(row)
            slot.registers[position] = row
        elif is_immediate(kind):
            if slot.immediate == 0 or percent(chain, 40):
                redraw_immediate(chain, slot, form, kind)
            settle_immediate(slot, form, kind)
        elif kind == ADDRESS:
            draw_sum(chain, slot, wanted)
        elif kind != FIXED:
            draw_place(chain, slot)
    last = form.operand_count - 1
    if form.cancels and (percent(chain, 8) or not chain.defined >> slot.registers[last - 1] & 1):
        slot.registers[last] = slot.registers[last - 1]


@compiled
def make_copy(chain: Chain, slot: Slot, destination: int, sources: Locations) -> bool:
    vocabulary = vocabulary_at(chain.vocabulary)
    form = vocabulary.vector_copy_form if destination >= VECTOR_FILE else vocabulary.copy_form
    dress(chain, slot, form, only(destination), sources)
    return seal(chain, slot)
