"""How wrong a block's work rows are: the correctness term of the cost."""

from stoke.isa.compiled.jit import compiled, count_bits, lowest_bit, rarely_run
from stoke.search.engine.chain.execute import mark_needed_flags, run_from_entry
from stoke.search.engine.chain.lanes import (
    Lanes,
    bit_counts,
    least,
    load,
    nonzero_lanes,
    total,
)
from stoke.search.engine.chain.locations import first_in, only
from stoke.search.engine.chain.pointers import (
    CARE,
    CELL_BYTES,
    CELLS,
    EXPECTED,
    WORK,
    block_address,
    first_expected,
    first_word,
)
from stoke.search.engine.layout import (
    CELL_CARE,
    CELL_EXPECTED,
    FAULT,
    FIRST_CELL,
    GENERAL_COUNT,
    LANES,
    MEMORY,
    REGISTER_ROWS,
    TRACE,
    VECTORS,
    Chain,
    Locations,
    SlotArray,
    Tests,
)

_FAULT_BITS = 32


@compiled
def _distance(chain: Chain, actual: Lanes, expected: Lanes, care: Lanes, limit: int) -> int:
    """Or anything above `limit`, which the number of wrong cases alone often shows."""
    wrong = (actual ^ expected) & care
    wrong_cases = count_bits(nonzero_lanes(wrong))
    at_least = wrong_cases * (chain.wrong_case_bits + 1)
    if at_least > limit or not wrong_cases:
        return at_least
    bits = bit_counts(wrong)
    if chain.arithmetic_distance:  # a result that is off by a carry is nearly right
        above, short = (actual - expected) & care, (expected - actual) & care
        bits = least(bits, least(bit_counts(above), bit_counts(short)))
    return total(bits) + wrong_cases * chain.wrong_case_bits


@rarely_run
@compiled
def _vector_error(chain: Chain, block: int, written: Locations, is_first: bool, limit: int) -> int:
    """The mean over the words, so that a walk's temperature suits vectors as it does scalars."""
    tests, error = chain.tests, 0
    for output in range(tests.scalar_count, tests.output_count):
        vector = tests.outputs[output] if is_first else chain.holders[output]
        others = written & VECTORS & ~only(vector) if is_first else 0
        least_error, first = (limit - error) * tests.words + 1, first_expected(tests, output)
        while True:
            distance = word = 0
            while word < tests.words and distance < least_error:
                actual = load(block + WORK, first_word(vector) + word)
                expected, care = (
                    load(block + EXPECTED, first + word),
                    load(block + CARE, first + word),
                )
                distance += _distance(chain, actual, expected, care, least_error - distance - 1)
                word += 1
            if distance < least_error:
                chain.holders[output], least_error = vector, distance
            if not others or least_error <= 0:
                break
            vector = first_in(others)
            others &= others - 1
        error += (least_error + tests.words - 1) // tests.words
        if error > limit:
            break
    return error


@compiled
def block_error(chain: Chain, block: int, written: Locations, is_first: bool, limit: int) -> int:
    """Or anything above `limit`. The first block chooses which register holds each output."""
    tests, work = chain.tests, block + WORK
    error = 0
    if written >> TRACE & 1:
        error = _FAULT_BITS * count_bits(nonzero_lanes(load(work, FAULT)))
    for output in range(tests.scalar_count):
        expected, care = load(block + EXPECTED, output), load(block + CARE, output)
        row = tests.outputs[output] if is_first else chain.holders[output]
        may_stray = is_first and row < GENERAL_COUNT
        others = written & REGISTER_ROWS & ~only(row) if may_stray else 0
        least_error = limit - error + 1
        while True:
            distance = _distance(chain, load(work, row), expected, care, least_error - 1)
            if distance < least_error:
                chain.holders[output], least_error = row, distance
            if not others or least_error <= 0:
                break
            row = first_in(others)
            others &= others - 1
        error += least_error
        if error > limit:
            return error
    if tests.live & VECTORS:
        error += _vector_error(chain, block, written, is_first, limit - error)
    if tests.live & MEMORY:
        for number in range(tests.cell_count):
            cell = block + CELLS + number * CELL_BYTES
            expected, care = load(cell, CELL_EXPECTED), load(cell, CELL_CARE)
            error += _distance(
                chain, load(work, FIRST_CELL + number), expected, care, limit - error
            )
    return error


@compiled
def _wrong_lanes(tests: Tests, block: int) -> Lanes:
    work = block + WORK
    wrong = load(work, FAULT)
    for output in range(tests.scalar_count):
        difference = load(work, tests.outputs[output]) ^ load(block + EXPECTED, output)
        wrong = wrong | (difference & load(block + CARE, output))
    for output in range(tests.scalar_count, tests.output_count):
        actual, expected = first_word(tests.outputs[output]), first_expected(tests, output)
        for word in range(tests.words):
            difference = load(work, actual + word) ^ load(block + EXPECTED, expected + word)
            wrong = wrong | (difference & load(block + CARE, expected + word))
    for number in range(tests.cell_count):
        cell = block + CELLS + number * CELL_BYTES
        difference = load(work, FIRST_CELL + number) ^ load(cell, CELL_EXPECTED)
        wrong = wrong | (difference & load(cell, CELL_CARE))
    return wrong


@compiled
def first_failure(chain: Chain, code: SlotArray, length: int) -> int:
    """The first test case that the program gets wrong, counted over all blocks; or -1."""
    mark_needed_flags(code, 0, length, chain.tests.live)
    for number in range(chain.tests.block_count):
        block = block_address(chain.tests, number)
        run_from_entry(chain, code, length, block)
        wrong = nonzero_lanes(_wrong_lanes(chain.tests, block))
        if wrong:
            return number * LANES + lowest_bit(wrong)
    return -1
