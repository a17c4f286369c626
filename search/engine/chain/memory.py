"""Loads and stores. Each access is tried against every cell, in all lanes at once."""

from stoke.isa.compiled.jit import compiled
from stoke.search.engine.chain.lanes import Lanes, load, nonzero, splat, store
from stoke.search.engine.chain.masks import active_bits
from stoke.search.engine.chain.pointers import CELL_BYTES, CELLS
from stoke.search.engine.layout import (
    ACCESS_MASK,
    CELL_ADDRESS,
    FAULT,
    FIRST_CELL,
    LOAD_ADDRESS,
    LOADED,
    LOADED_WORDS,
    ORDERED,
    READABLE,
    SPLAT,
    STORE_ADDRESS,
    STORED,
    STORED_WORDS,
    TRACE,
    TRACE_ROTATION,
    WRITABLE,
    FormInfo,
    Pool,
    Slot,
    Tests,
)


@compiled
def _moved_down(value: Lanes, distance: Lanes) -> Lanes:
    """Shifted right by a signed number of bytes."""
    far = nonzero((distance + splat(8)) >> splat(4))
    bits = distance << splat(3)
    return (value >> bits | value << (splat(0) - bits)) & (far ^ splat(-1))


@compiled
def _wanted_bits(rows: int, form: FormInfo, word: int) -> Lanes:
    if form.accessed_lane:
        return active_bits(load(rows, ACCESS_MASK), form.accessed_lane, word)
    return splat(-1) >> splat(max(0, 64 - 8 * (form.load_size | form.store_size)))


@compiled
def _note(rows: int, is_ordered: Lanes, event: Lanes) -> None:
    trace = load(rows, TRACE)
    extended = (trace << splat(TRACE_ROTATION) | trace >> splat(64 - TRACE_ROTATION)) + event
    store(rows, TRACE, trace ^ ((trace ^ extended) & nonzero(is_ordered)))


@compiled
def load_memory(tests: Tests, block: int, rows: int, form: FormInfo) -> None:
    size, is_ordered = form.load_size, splat(0)
    for word in range(size + 7 >> 3):
        address, wanted = load(rows, LOAD_ADDRESS) + splat(8 * word), _wanted_bits(rows, form, word)
        value = covered = splat(0)
        for number in range(tests.cell_count):
            cell = block + CELLS + number * CELL_BYTES
            distance = address - load(cell, CELL_ADDRESS)
            here = _moved_down(load(cell, READABLE), distance) & wanted
            value = value | (_moved_down(load(rows, FIRST_CELL + number), distance) & here)
            covered = covered | here
            is_ordered = is_ordered | (here & load(cell, ORDERED))
        store(rows, LOADED_WORDS + word if size > 8 else LOADED, value)
        store(rows, FAULT, load(rows, FAULT) | covered ^ wanted)
    _note(rows, is_ordered, load(rows, LOAD_ADDRESS) + splat(size << 56))


@compiled
def store_memory(tests: Tests, block: int, rows: int, form: FormInfo) -> None:
    size, is_ordered = form.store_size, splat(0)
    for word in range(size + 7 >> 3):
        wanted = _wanted_bits(rows, form, word)
        address, covered = load(rows, STORE_ADDRESS) + splat(8 * word), splat(0)
        value = load(rows, STORED_WORDS + word if size > 8 else STORED)
        for number in range(tests.cell_count):
            cell = block + CELLS + number * CELL_BYTES
            distance = load(cell, CELL_ADDRESS) - address
            here = _moved_down(wanted, distance) & load(cell, WRITABLE)
            old = load(rows, FIRST_CELL + number)
            store(rows, FIRST_CELL + number, old ^ (old ^ _moved_down(value, distance)) & here)
            covered = covered | _moved_down(here, splat(0) - distance)
            is_ordered = is_ordered | (here & load(cell, ORDERED))
        store(rows, FAULT, load(rows, FAULT) | covered ^ wanted)
    _note(rows, is_ordered, load(rows, STORE_ADDRESS) - splat(size << 56))


@compiled
def constant_word(pool: Pool, slot: Slot, word: int) -> int:
    return slot.immediate if slot.constant == SPLAT else int(pool.words[slot.constant, word])


@compiled
def load_constant(pool: Pool, slot: Slot, rows: int, size: int) -> None:
    if size <= 8:
        wanted = splat(-1) >> splat(64 - 8 * size)
        store(rows, LOADED, splat(constant_word(pool, slot, 0)) & wanted)
    for word in range(size >> 3):
        store(rows, LOADED_WORDS + word, splat(constant_word(pool, slot, word)))
