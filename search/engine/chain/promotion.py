"""Moving a test case from one lane to another."""

from stoke.isa.compiled.jit import compiled, pointer_to
from stoke.isa.compiled.struct import Struct
from stoke.search.engine.chain.pointers import (
    CARE,
    CELL_BYTES,
    CELLS,
    CHECKPOINT,
    EXPECTED,
    WORK,
    block_address,
    block_at,
    first_expected,
    first_word,
)
from stoke.search.engine.layout import FIRST_CELL, LANES, ROW_BYTES, VECTOR_FILE, Tests


class _Word(Struct):
    value: int


_word_at = pointer_to(_Word)


@compiled
def _exchange(a: int, b: int, offset: int, row_count: int) -> None:
    for row in range(row_count):
        first, second = (
            _word_at(a + offset + row * ROW_BYTES),
            _word_at(b + offset + row * ROW_BYTES),
        )
        first.value, second.value = second.value, first.value


@compiled
def exchange_cases(tests: Tests, first: int, second: int) -> None:
    a, b = block_address(tests, first // LANES), block_address(tests, second // LANES)
    one, other = block_at(a), block_at(b)  # what is out of date in a lane moves with it
    one.stale = other.stale = one.stale | other.stale
    one.moved = other.moved = one.moved | other.moved
    a, b = a + first % LANES * 8, b + second % LANES * 8
    for rows in (0, CHECKPOINT, WORK):
        _exchange(a, b, rows, tests.row_count)
        for vector in range(VECTOR_FILE, VECTOR_FILE + tests.vector_count):
            _exchange(a, b, rows + first_word(vector) * ROW_BYTES, tests.words)
        _exchange(a, b, rows + FIRST_CELL * ROW_BYTES, tests.cell_count)
    outputs = first_expected(tests, tests.output_count)
    _exchange(a, b, EXPECTED, outputs)
    _exchange(a, b, CARE, outputs)
    _exchange(a, b, CELLS, tests.cell_count * CELL_BYTES // ROW_BYTES)
