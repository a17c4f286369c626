"""The memory that Python, the compiled chain and the kernels share.

A row holds one location's value in each of `LANES` test cases. A set of locations is a bit mask
over the numbers of their rows. A vector register has a number too, but its value is in rows
elsewhere, one for each 64-bit word. A set is as wide as the table of registers needs; today that
is one word, which keeps the chain quick.
"""

from collections.abc import Collection
from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from stoke.isa.compiled.struct import Array, Byte, Int32, Short, Struct
from stoke.isa.forms.registers import (
    FLAGS,
    FS_BASE,
    GENERAL,
    HAS_BMI,
    MASKS,
    VECTOR,
    VEX_VECTOR,
    WIDTHS,
)

LANES = 16
ROW_BYTES = 8 * LANES

FIRST_FLAG = len(GENERAL)
TRACE = FIRST_FLAG + len(FLAGS)  # a digest of the ordered accesses; in a set, `FAULT` goes with it
TRACE_ROTATION = 7
STORED = TRACE + 1

# A register file is known by the number of its first register.
GENERAL_FILE, MASK_FILE = 0, STORED + 1
VECTOR_FILE = MASK_FILE + len(MASKS)
GENERAL_COUNT = len(GENERAL)
NUMBER_OF_LOCATION = {
    name: first + number
    for first, names in {
        0: GENERAL,
        FIRST_FLAG: FLAGS,
        MASK_FILE: MASKS,
        VECTOR_FILE: VECTOR,
    }.items()
    for number, name in enumerate(names)
}
LOCATION_COUNT = VECTOR_FILE + len(VECTOR)
LOCATION_WORDS = -(-LOCATION_COUNT // 64)

# No row from here on is in a set.
ROW_OF = {name: row for name, row in NUMBER_OF_LOCATION.items() if row < VECTOR_FILE}
ROW_OF |= {FS_BASE: VECTOR_FILE, HAS_BMI: VECTOR_FILE + 1}
RSP = ROW_OF["rsp"]
ZERO = ROW_OF[HAS_BMI] + 1
JUNK = ZERO + 1  # what undefined results are made of
LOAD_ADDRESS, LOADED, STORE_ADDRESS = range(JUNK + 1, JUNK + 4)
ACCESS_MASK = STORE_ADDRESS + 1
IS_WIDE = ACCESS_MASK + 1  # whether more than 256 bits of a vector are in use
FAULT = IS_WIDE + 1  # not zero in the lanes that have faulted
CASE = FAULT + 1  # which test case the lane holds
FIRST_SYMBOL = CASE + 1
MAX_SYMBOLS = 31
WORDS = WIDTHS[VECTOR[0]] // 64
FIRST_WORD = FIRST_SYMBOL + MAX_SYMBOLS
LOADED_WORDS = FIRST_WORD + WORDS * len(VECTOR)  # for an access of more than eight bytes
STORED_WORDS = LOADED_WORDS + WORDS
FIRST_CELL = STORED_WORDS + WORDS  # memory, eight bytes a row
MAX_CELLS = 191
ROWS = FIRST_CELL + MAX_CELLS

if TYPE_CHECKING:
    Locations = int
else:

    class Locations(int):
        """A set of them. Python reads and writes such a field with `unpacked` and `packed`."""

        dtype = np.dtype(f"V{8 * LOCATION_WORDS}")


def as_set(names: Collection[object]) -> int:
    """Of those that are locations which code may write."""
    return sum(1 << number for name, number in NUMBER_OF_LOCATION.items() if name in names)


def packed(locations: int) -> bytes:
    return locations.to_bytes(8 * LOCATION_WORDS, "little")


def unpacked(field: Any) -> int:
    return int.from_bytes(field, "little")


REGISTER_ROWS = Locations((1 << len(GENERAL)) - 1)
VECTORS = Locations((1 << len(VECTOR)) - 1 << VECTOR_FILE)
EVEX_VECTORS = Locations(VECTORS & -1 << VECTOR_FILE + len(VEX_VECTOR))
MASK_ROWS = Locations((1 << len(MASKS)) - 1 << MASK_FILE)
ALL_FILES = Locations(REGISTER_ROWS | MASK_ROWS | VECTORS)
FLAG_ROWS = Locations((1 << len(FLAGS)) - 1 << FIRST_FLAG)
RARE_FLAG_ROWS = 1 << ROW_OF["pf"] | 1 << ROW_OF["af"]
MEMORY = Locations(1 << STORED)  # all of it

# The kinds of operand, as moves tell them apart.
FIXED, REGISTER, HIGH_BYTE, VECTOR_REGISTER, MASK_REGISTER = range(5)
IMMEDIATE, COUNT, CONTROL, IN_MEMORY, ADDRESS = range(5, 10)

MAX_SLOTS = 48
MAX_OUTPUTS = VECTOR_FILE + WORDS * len(VECTOR)  # rows
MAX_FORMS = 1 << 15  # in one process: as many as a slot can name
MAX_OPERANDS, SCALAR_OPERANDS = 5, 3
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
    reads: Locations
    writes: Locations
    kills: Locations  # the writes that nothing of the old value survives
    displacement: Int32
    form: Short
    constant: Short  # the entry of the pool that its memory operand names, or 0, or `SPLAT`
    registers: Annotated[Array, Byte, MAX_OPERANDS]
    base_row: Byte
    index_row: Byte
    segment_row: Byte
    shift: Byte
    unused_address_bits: Byte
    touches_memory: Byte
    is_plain: Byte  # its kernel is all that there is to run
    needed_flags: Byte  # those that something later reads
    is_live: Byte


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
    is_plain: Byte
    takes_evex_vectors: Byte
    mask_position: Byte  # of its write mask, or 0
    accessed_lane: Short  # the bits of memory that each bit of `ACCESS_MASK` stands for, or 0
    # If these are not 0, `kernel` is the unmasked form's, and the chain applies the mask.
    masked_lane: Short
    masked_count: Byte
    zeroes: Byte
    to_opposite: Short  # how far it is to the form that does the same with its operands exchanged


class FormTiming(Struct):
    latency: float
    uops: float
    pressure: Annotated[Array, int, 2]  # 16 bits for each group of ports, so that they add at once


class Forms(Struct):
    each: Annotated[Array, FormInfo, MAX_FORMS]


class FormTimings(Struct):
    each: Annotated[Array, FormTiming, MAX_FORMS]


class Relatives(Struct):
    each: Annotated[Array, Short, MAX_FORMS, RELATIVES]


class Pool(Struct):
    """The constants that a vector instruction may have as its memory operand."""

    words: Annotated[Array, int, POOL_SIZE, WORDS]


class Vocabulary(Struct):
    """What moves draw from. An entry stands in a table as often as it is to be drawn."""

    timings: int  # their address
    relatives: int  # their address
    form_count: int  # of those that have relatives
    draws: Annotated[Array, Short, DRAWS]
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
    row_count: int  # of those before the vectors, that are in use
    cell_count: int
    vector_count: int
    words: int  # of each vector register, that are in use
    scalar_count: int  # these outputs come first; each of the others has `words` expected rows
    output_count: int
    outputs: Annotated[Array, Byte, LOCATION_COUNT]
    live: Locations  # the outputs as a set, with `MEMORY`
    inputs: Locations  # the locations that hold something worth reading
    writable: Locations


class SlotArray(Struct):
    """A program of fixed length: the slots from `length` on are the empty ones."""

    slots: Annotated[Array, Slot, MAX_SLOTS]
    length: int
    padding: Annotated[Array, int, 7]


class Chain(Struct):
    current: SlotArray
    trial: SlotArray
    start: SlotArray
    best: SlotArray  # right on every test case
    tests: Tests
    forms: int  # their address
    vocabulary: int  # its address

    # How to walk. Costs are in instructions.
    capacity: int
    temperature: float
    error_weight: float
    bits_per_cost: float  # its reciprocal
    wrong_case_bits: int  # added to a test case's wrong bits if it has any
    arithmetic_distance: int
    is_synthesizing: int
    is_loop: int  # the code is a loop's body, and costs its cycles a round
    hoists: int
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
    holders: Annotated[Array, Byte, LOCATION_COUNT]  # the row that comes closest to each output
    ready: Annotated[Array, float, LOCATION_COUNT]
    first_ready: Annotated[Array, float, LOCATION_COUNT]  # after a loop's first round
