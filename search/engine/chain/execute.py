"""Running slots on a block of test cases.

These functions take a range of slots, so they serve for an array of any length as well as for a
`SlotArray`, which begins with its slots.
"""

from stoke.isa.compiled.jit import call_kernel, compiled, rarely_run
from stoke.search.engine.chain.lanes import load, store
from stoke.search.engine.chain.locations import first_in, low_bits
from stoke.search.engine.chain.masks import run_masked
from stoke.search.engine.chain.memory import load_constant, load_memory, store_memory
from stoke.search.engine.chain.pointers import (
    WORK,
    address_of_slot,
    block_address,
    block_at,
    first_word,
    form_at,
    pool_at,
    vocabulary_at,
)
from stoke.search.engine.layout import (
    FAULT,
    FIRST_CELL,
    FIRST_FLAG,
    FLAG_ROWS,
    MEMORY,
    TRACE,
    VECTORS,
    Chain,
    Locations,
    Slot,
    SlotArray,
    Tests,
)


@compiled
def copy_rows(tests: Tests, source: int, destination: int, locations: Locations) -> None:
    if locations >> TRACE & 1:
        store(destination, FAULT, load(source, FAULT))
        for row in range(FIRST_CELL, FIRST_CELL + (tests.cell_count if locations & MEMORY else 0)):
            store(destination, row, load(source, row))
    left = locations & ~(MEMORY | VECTORS)
    while left:
        row = first_in(left)
        store(destination, row, load(source, row))
        left &= left - 1
    left = locations & VECTORS
    while left:
        first = first_word(first_in(left))
        for row in range(first, first + tests.words):
            store(destination, row, load(source, row))
        left &= left - 1


@compiled
def mark_needed_flags(code: SlotArray, start: int, stop: int, live: Locations) -> Locations:
    """Tells each slot which flags to compute, and returns those that must be there at `start`."""
    needed = live & FLAG_ROWS
    for position in range(stop - 1, start - 1, -1):
        slot = code.slots[position]
        slot.needed_flags = low_bits((needed & slot.writes) >> FIRST_FLAG)
        needed = (needed & ~slot.kills | slot.reads) & FLAG_ROWS
    return needed


@rarely_run
@compiled
def _run_in_parts(chain: Chain, slot: Slot, block: int, rows: int) -> None:
    form = form_at(chain, slot.form)
    call_kernel(form.address_kernel, rows, address_of_slot(slot))
    if slot.constant:
        load_constant(pool_at(vocabulary_at(chain.vocabulary).pool), slot, rows, form.load_size)
    elif form.load_size:
        load_memory(chain.tests, block, rows, form)
    if form.masked_count:
        run_masked(form, slot, rows)
    else:
        call_kernel(slot.kernel, rows, address_of_slot(slot))
    if form.store_size:
        store_memory(chain.tests, block, rows, form)


@compiled
def run_slots(
    chain: Chain, code: SlotArray, start: int, stop: int, block: int, rows: int
) -> Locations:
    """Returns the locations written."""
    written = 0
    for position in range(start, stop):
        slot = code.slots[position]
        written |= slot.writes
        if slot.is_plain:
            call_kernel(slot.kernel, rows, address_of_slot(slot))
        else:
            _run_in_parts(chain, slot, block, rows)
    return written


@compiled
def run_from_entry(chain: Chain, code: SlotArray, length: int, block: int) -> None:
    state = block_at(block)
    copy_rows(chain.tests, block, block + WORK, state.stale | state.moved)
    state.stale = state.moved | run_slots(chain, code, 0, length, block, block + WORK)


@compiled
def run_on(chain: Chain, code: SlotArray, length: int) -> None:
    """Goes on from the work rows of every block, and computes all flags."""
    mark_needed_flags(code, 0, length, FLAG_ROWS)
    for number in range(chain.tests.block_count):
        block = block_address(chain.tests, number)
        block_at(block).stale |= run_slots(chain, code, 0, length, block, block + WORK)
