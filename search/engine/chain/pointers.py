"""Between structs and their addresses."""

from stoke.isa.compiled.jit import address_taker, compiled, pointer_to
from stoke.isa.compiled.struct import dtype_of, offset_of
from stoke.search.engine.chain.locations import only
from stoke.search.engine.layout import (
    FIRST_WORD,
    REGISTER_ROWS,
    VECTOR_FILE,
    WORDS,
    ZERO,
    Block,
    Cell,
    Chain,
    FormInfo,
    Forms,
    FormTimings,
    Locations,
    Pool,
    Relatives,
    Slot,
    Tests,
    Vocabulary,
)

# Offsets within a block.
CHECKPOINT, WORK, EXPECTED, CARE, CELLS = (
    offset_of(Block, field) for field in ("checkpoint", "work", "expected", "care", "cells")
)
BLOCK_BYTES = dtype_of(Block).itemsize
CELL_BYTES = dtype_of(Cell).itemsize

block_at = pointer_to(Block)
vocabulary_at = pointer_to(Vocabulary)
pool_at = pointer_to(Pool)
timings_at = pointer_to(FormTimings)
relatives_at = pointer_to(Relatives)
address_of_slot = address_taker(Slot)
_forms_at = pointer_to(Forms)


@compiled
def form_at(chain: Chain, number: int) -> FormInfo:
    info: FormInfo = _forms_at(chain.forms).each[number]
    return info


@compiled
def block_address(tests: Tests, number: int) -> int:
    """Also the address of its entry rows."""
    return tests.blocks + number * BLOCK_BYTES


@compiled
def first_word(vector: int) -> int:
    return FIRST_WORD + WORDS * (vector - VECTOR_FILE)


@compiled
def first_expected(tests: Tests, output: int) -> int:
    """The first of a vector output's expected rows."""
    return tests.scalar_count + (output - tests.scalar_count) * tests.words


@compiled
def address_registers(slot: Slot) -> Locations:
    return (only(min(slot.base_row, ZERO)) | only(slot.index_row)) & REGISTER_ROWS
