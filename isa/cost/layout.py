"""The records that Python and the compiled simulation share. Times are in ticks."""

from typing import Annotated

import numpy as np

from stoke.isa.compiled.struct import Array, Byte, Int32, Short, Struct

TICK_BITS = 12
TICKS = 1 << TICK_BITS  # in a cycle
EARLY = -(1 << 50)  # the time of a value that waits for nothing

# Registers go by number: the general ones as they are encoded, vectors, masks, and then these.
FIRST_VECTOR = 16
CARRY, OTHER_FLAGS = 56, 57  # cores rename the two apart
ARGUMENTS_IN_MEMORY = 58  # stands for the data that a caller stores
NO_REGISTER = 59

# A place names a byte of memory by a base and an offset. Different bases never overlap. The
# first 16 are the values of the general registers on entry.
OFFSET_BITS = 15
CONSTANT_BASE, BASES = 16, 32
NO_STORE = -1

# A cycle's use of ports is a word with a byte for each group of ports, and this fills a group.
# The lowest byte is for the ALUs.
FULL_GROUP = 120
HORIZON = 1 << 12  # cycles ahead for which ports can be reserved
LARGEST_WINDOW = 1 << 10


def place_of(base: int, offset: int) -> int:
    return base << OFFSET_BITS | offset + (1 << OFFSET_BITS - 1) & (1 << OFFSET_BITS) - 1


class TimingRow(Struct):
    """A row of a timing table, with what its form implies."""

    ports: int  # what it takes of each group as it starts, without its load
    later_ports: int  # and in each of `later_cycles` more
    later_cycles: Int32
    conflict_delay: Int32  # for each share of the ALUs that older instructions have in its cycle
    dispatch: Int32
    latency: Int32
    second_delay: Int32  # of the upper half of a product
    load_delay: Int32  # beyond that of a load into a general register
    flags_read: Annotated[Array, Byte, 2]
    flags_written: Annotated[Array, Byte, 2]
    load_size: Byte
    store_size: Byte
    is_plain_move: Byte  # between memory and a general register


class Operation(Struct):
    """An instruction as the simulation sees it. The fields from `source` on are its scratch."""

    row: Short
    size: Byte
    reads: Annotated[Array, Byte, 3]
    address: Annotated[Array, Byte, 2]
    writes: Annotated[Array, Byte, 2]
    loaded: Int32
    stored: Int32
    source: Short  # the store that feeds its load: in the call before, unless it is earlier
    forwarding: Int32  # the time from that store to the load
    done: int


class Simulation(Struct):
    # The core.
    rows: int  # an address
    load_port: int
    load_latency: int
    store_forwarding: int
    renamed_forwarding: int
    failed_forwarding: int
    scheduler: int
    window: int
    op_cache: int  # the dispatch time of as much code as it holds
    decode_instruction: int
    decode_byte: int

    # The caller. Sets of registers are masks.
    call_overhead: int
    inputs: int  # set before each call
    chained_inputs: int  # set from the results, where calls are chained
    results: int
    feeds: Annotated[Array, Byte, BASES]  # the base at which the next call finds what is stored
    rest: int  # the address of the operations that a loop runs between two rounds
    rest_length: int
    least_instructions: int  # over which a figure is taken

    # The outcome, in cycles a call.
    chained: float
    independent: float

    # The state of the pipeline.
    decoding: int  # of an instruction; none if the code fits the micro-op cache
    dispatched: int
    retired: int
    count: int
    waiting: int  # in the scheduler, at the end of the cycle `drained`
    drained: int
    ready: Annotated[Array, int, NO_REGISTER + 1]
    retirements: Annotated[Array, int, LARGEST_WINDOW]
    busy: Annotated[Array, int, HORIZON]
    issued: Annotated[Array, Short, HORIZON]
    last_store: Annotated[Array, np.uint16, (BASES << OFFSET_BITS) + 64]
