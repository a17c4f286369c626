"""The memory that Python, the compiled chain and the kernels share.

A row holds one location's value in each of `LANES` test cases. A set of locations is a bit mask
over the numbers of their rows. A vector register has a number too, but its value is in rows
elsewhere, one for each 64-bit word. All sizes follow from the tables of registers and forms.
"""

from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from stoke.isa.compiled.struct import Array, Byte, Short, Struct
from stoke.isa.forms.registers import FLAGS, GENERAL, VECTOR, WIDTHS
from stoke.isa.semantics import FORMS, VECTOR_FORMS

LANES = 16
ROW_BYTES = 8 * LANES

ROW_OF = {name: row for row, name in enumerate(each for each in WIDTHS if each not in VECTOR)}
RSP = ROW_OF["rsp"]
FIRST_FLAG = ROW_OF["cf"]
ZERO = len(ROW_OF)
JUNK = ZERO + 1  # what undefined results are made of
LOAD_ADDRESS, LOADED, STORE_ADDRESS, STORED = range(JUNK + 1, JUNK + 5)
FAULT = STORED + 1  # not zero in the lanes that have faulted
TRACE = FAULT + 1  # a digest of the accesses whose order matters
TRACE_ROTATION = 7
CASE = TRACE + 1  # which test case the lane holds; no row from here on is in a set
FIRST_SYMBOL = CASE + 1
MAX_SYMBOLS = 31
WORDS = WIDTHS[VECTOR[0]] // 64
FIRST_WORD = FIRST_SYMBOL + MAX_SYMBOLS
LOADED_WORDS = FIRST_WORD + WORDS * len(VECTOR)  # for an access of more than eight bytes
STORED_WORDS = LOADED_WORDS + WORDS
FIRST_CELL = STORED_WORDS + WORDS  # memory, eight bytes a row
MAX_CELLS = 191
ROWS = FIRST_CELL + MAX_CELLS

# A register file is known by the number of its first register.
GENERAL_FILE, VECTOR_FILE = 0, CASE
GENERAL_COUNT, LARGEST_FILE = len(GENERAL), max(len(GENERAL), len(VECTOR))
NUMBER_OF_LOCATION = ROW_OF | {name: VECTOR_FILE + number for number, name in enumerate(VECTOR)}
LOCATION_COUNT = VECTOR_FILE + len(VECTOR)
LOCATION_WORDS = -(-LOCATION_COUNT // 64)

if TYPE_CHECKING:
    Locations = int
else:

    class Locations(int):
        """A set of them. Python reads and writes such a field with `unpacked` and `packed`."""

        dtype = np.dtype(f"V{8 * LOCATION_WORDS}")


def packed(locations: int) -> bytes:
    return locations.to_bytes(8 * LOCATION_WORDS, "little")


def unpacked(field: Any) -> int:
    return int.from_bytes(field, "little")


REGISTER_ROWS = Locations((1 << len(GENERAL)) - 1)
VECTORS = Locations((1 << len(VECTOR)) - 1 << VECTOR_FILE)
BOTH_FILES = Locations(REGISTER_ROWS | VECTORS)
FLAG_ROWS = Locations((1 << len(FLAGS)) - 1 << FIRST_FLAG)
RARE_FLAG_ROWS = 1 << ROW_OF["pf"] | 1 << ROW_OF["af"]
MEMORY = Locations(1 << STORED)  # all of it

# The kinds of operand, as moves tell them apart.
FIXED, REGISTER, HIGH_BYTE, VECTOR_REGISTER, IMMEDIATE, COUNT, CONTROL, IN_MEMORY, ADDRESS = range(
    9
)

MAX_SLOTS = 48
MAX_OUTPUTS = len(ROW_OF) + WORDS * len(VECTOR)
FORM_COUNT = len(FORMS) + len(VECTOR_FORMS)
MAX_OPERANDS = max(len(form.kinds) for form in (FORMS | VECTOR_FORMS).values())
PRESSURE_STEPS = 60  # to a cycle
DRAWS = 4096
RELATIVES = 32
CONSTANTS = 256
PLACES = 64
POOL_SIZE = 4096
SPLAT = -1  # a vector constant that has the slot's immediate in every word

INSTRUCTIONS_GOAL, BYTES_GOAL, LATENCY_GOAL, THROUGHPUT_GOAL, SPEED_GOAL = range(5)


class Move(IntEnum):
    """`chain/moves.py` makes them, and `mcmc/walks.py` gives each its share."""

    OPCODE = 0
    RELATIVE = 1
    OPERAND = 2
    INSTRUCTION = 3
    INSERT = 4
    DELETE = 5
    SWAP = 6
    INSERT_AND_CONNECT = 7
    DELETE_AND_RECONNECT = 8
    RENAME = 9
    COMMUTE = 10
    PAIR = 11


class Slot(Struct):
    """One instruction. Its address is `(base + (index << shift) + displacement) + segment`."""

    kernel: int
    immediate: int
    displacement: int
    reads: Locations
    writes: Locations
    kills: Locations  # the writes that nothing of the old value survives
    registers: Annotated[Array, Byte, MAX_OPERANDS]
    base_row: Byte
    index_row: Byte
    segment_row: Byte
    shift: Byte
    form: Short
    unused_address_bits: Byte
    touches_memory: Byte
    needed_flags: Byte  # those that something later reads
    is_live: Byte
    constant: Short  # the entry of the pool that its memory operand names, or 0, or `SPLAT`


class FormInfo(Struct):
    """The `*_operands` masks are over operand positions; the others over implied locations."""

    kernel: int
    address_kernel: int
    reads: Locations
    writes: Locations
    kept: Locations
    garbled: Locations
    kinds: Annotated[Array, Byte, MAX_OPERANDS]
    operand_count: Byte
    read_operands: Byte
    written_operands: Byte
    kept_operands: Byte
    byte_operands: Byte
    cancels: Byte
    commutes: Byte
    has_high_byte: Byte
    has_address: Byte
    is_lea: Byte
    is_vector: Byte
    width: Byte  # for a vector shift, the first count that shifts everything out
    immediate_bits: Byte
    load_size: Byte
    store_size: Byte
    code_size: Byte  # with the first registers, no displacement and the longest immediate
    short_immediate_saving: Byte
    opposite: Short  # the form that does the same with its operands exchanged
    latency: float
    uops: float
    pressure: Annotated[Array, int, 2]  # 16 bits for each group of ports, so that they add at once


class Pool(Struct):
    """The constants that a vector instruction may have as its memory operand."""

    words: Annotated[Array, int, POOL_SIZE, WORDS]


class Vocabulary(Struct):
    """What moves draw from. An entry stands in a table as often as it is to be drawn."""

    forms: Annotated[Array, FormInfo, FORM_COUNT]
    draws: Annotated[Array, Short, DRAWS]
    relatives: Annotated[Array, Short, FORM_COUNT, RELATIVES]
    constants: Annotated[Array, int, CONSTANTS]
    counts: Annotated[Array, int, CONSTANTS]
    places: Annotated[Array, Slot, PLACES]  # the target's memory operands
    place_count: int
    pool: int  # its address
    lanes: Annotated[Array, Byte, 16]  # their widths
    pool_draws: Annotated[Array, Short, CONSTANTS]
    copy_form: int
    vector_copy_form: int
    goal: int
    issue_width: float
    load_latency: float
    store_forwarding: float
    scaled_lea_delay: float


class Cell(Struct):
    """Eight bytes of memory in each lane. The masks have all bits set in a byte, or none."""

    address: Annotated[Array, int, LANES]
    readable: Annotated[Array, int, LANES]
    writable: Annotated[Array, int, LANES]
    ordered: Annotated[Array, int, LANES]
    expected: Annotated[Array, int, LANES]
    care: Annotated[Array, int, LANES]


CELL_FIELDS = tuple(Cell.__annotations__)
CELL_ADDRESS, READABLE, WRITABLE, ORDERED, CELL_EXPECTED, CELL_CARE = range(len(CELL_FIELDS))


class Block(Struct):
    """`LANES` test cases. `expected` and `care` have a row for each output."""

    entry: Annotated[Array, int, ROWS, LANES]
    checkpoint: Annotated[Array, int, ROWS, LANES]  # before the slot in focus
    work: Annotated[Array, int, ROWS, LANES]
    expected: Annotated[Array, int, MAX_OUTPUTS, LANES]
    care: Annotated[Array, int, MAX_OUTPUTS, LANES]
    cells: Annotated[Array, Cell, MAX_CELLS]
    stale: Locations  # where `work` may differ from `checkpoint`
    moved: Locations  # where `checkpoint` may differ from `entry`
    checkpoint_version: int
    padding: Annotated[Array, int, LANES - 1 - 2 * LOCATION_WORDS]


class Tests(Struct):
    """What code must do: give each output its expected value, in every block."""

    blocks: int  # the address of the first
    block_count: int
    row_count: int  # of those before the cells, that are in use
    cell_count: int
    words: int  # of each vector register, that are in use
    scalar_count: int  # these outputs come first; each of the others has `words` expected rows
    output_count: int
    outputs: Annotated[Array, Byte, MAX_OUTPUTS]
    live: Locations  # the outputs as a set, with `MEMORY`
    inputs: Locations  # the locations that hold something worth reading
    writable: Locations


class Code(Struct):
    """A program of fixed length: the slots from `length` on are the empty ones."""

    slots: Annotated[Array, Slot, MAX_SLOTS]
    length: int
    padding: Annotated[Array, int, 7]


class Chain(Struct):
    current: Code
    trial: Code
    start: Code
    best: Code  # right on every test case
    tests: Tests
    vocabulary: int  # its address

    # How to walk. Costs are in instructions.
    capacity: int
    temperature: float
    error_weight: float
    bits_per_cost: float  # its reciprocal
    wrong_case_bits: int  # added to a test case's wrong bits if it has any
    arithmetic_distance: int
    is_synthesizing: int
    active_blocks: int
    patience: int  # proposals without a new low before a restart
    moves: Annotated[Array, Byte, 64]

    # Where the walk stands.
    random_state: int
    cost: float
    wrong_bits: int
    best_cost: float
    lowest_cost: float
    lowest_at: int
    focus: int
    move: int
    version: int
    defined: Locations  # before the focus
    written_before: Locations
    latest: int  # the register written last before the focus
    spare: Locations  # a register of each file that nothing uses, as a set
    residual: int  # expected minus actual, for the first output in some lane
    proposals: int
    evaluated: int
    proposed: Annotated[Array, int, len(Move)]
    accepted: Annotated[Array, int, len(Move)]

    # What scoring a trial leaves behind.
    trial_wrong_bits: int
    trial_is_right: int  # also, each output is in its place
    holders: Annotated[Array, Byte, MAX_OUTPUTS]  # the row that comes closest to each output
    ready: Annotated[Array, float, LOCATION_COUNT]
