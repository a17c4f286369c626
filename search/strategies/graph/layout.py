"""The records that Python and the compiled chain share. Sets of registers are masks."""

from typing import Annotated

from stoke.isa.compiled.struct import Array, Byte, Int32, Short, Struct
from stoke.isa.cost.layout import FIRST_VECTOR
from stoke.isa.forms.registers import GENERAL, VECTOR, VEX_VECTOR

NONE = -1
NEVER = 1 << 30  # the position of a use that does not come

STACK_POINTER = GENERAL.index("rsp")
REGISTER_COUNT = FIRST_VECTOR + len(VECTOR)
GENERAL_FILE = (1 << FIRST_VECTOR) - 1
VECTOR_FILE = (1 << REGISTER_COUNT) - 1 - GENERAL_FILE
VEX_FILE = (1 << len(VEX_VECTOR)) - 1 << FIRST_VECTOR

MOST_INPUTS, MOST_OUTPUTS, MOST_FLAG_VALUES = 5, 2, 2
MOST_SLOTS, SLOT_BYTES = 2048, 4  # a wider value takes several
PROLOGUE = FIRST_VECTOR + 1  # room for the pushes, and for lowering rsp

# Where an instruction finds the input that it may fold.
IN_REGISTER, IN_MEMORY, AS_IMMEDIATE = range(3)
# Where a value is, other than in a register.
NOWHERE, AT_SOURCE, ON_STACK, PARKED = range(4)

# The choices that the chain makes for a node,
SWAPS, COPIES_FIRST = 1, 2
# and for a value: to keep it in a register rather than read it again, to load it where its node
# stands, to spill it to a vector register, and to evict it sooner or later than others.
KEEPS, LOADS_EARLY, PARKS, LEAVES_SOONER, LEAVES_LATER = (1 << bit for bit in range(5))

MOVES = ("reorder", "move block", "form", "operands", "reassociate", "spill", "saved registers")


class TemplateRecord(Struct):
    """An instruction without its registers."""

    allowed: Annotated[Array, int, MOST_INPUTS + MOST_OUTPUTS]
    tied: Annotated[Array, Byte, MOST_OUTPUTS]  # the input whose register each output takes
    input_count: Byte
    output_count: Byte
    address_inputs: Byte
    clobbers: Byte  # flags
    commutes: Byte  # in its first two inputs
    folds: Byte  # the input that may be in memory or an immediate
    fold_size: Byte  # 0 if it cannot be in memory
    immediate_width: Byte  # 0 if it cannot be an immediate
    untied: Int32  # the same with a separate destination, like `lea` for `add`
    quiet: Int32  # the same with fewer flags, like `adcx` for `adc`
    place: Int32  # of its own memory operand
    rows: Annotated[Array, Short, 3]  # by where the folded input is
    sizes: Annotated[Array, Byte, 3]


class VariantRecord(Struct):
    """One way to compute a node."""

    template: Int32
    inputs: Annotated[Array, Int32, MOST_INPUTS]
    flags: Annotated[Array, Int32, MOST_FLAG_VALUES]


class NodeRecord(Struct):
    first_variant: Int32
    variant_count: Int32
    outputs: Annotated[Array, Int32, MOST_OUTPUTS]
    flags: Annotated[Array, Int32, MOST_FLAG_VALUES]
    first_edge: Int32  # of the accesses that it must follow
    edge_count: Int32
    tree: Int32  # the sum, or the like, of which it is one addition
    is_store: Byte
    is_load: Byte
    is_lazy_load: Byte  # it only makes its value available at its source

    choices: Byte
    variant: Int32
    needed: Int32  # stamps of the latest passes that reached it
    placed: Int32


class ValueRecord(Struct):
    producer: Int32
    file: int
    flags: Byte  # which it stands for, if it is in no file
    size: Byte  # of what it is loaded from; 0 if it is computed
    slot_size: Byte
    is_constant: Byte
    immediate_width: Byte  # of the widest instruction that can have it as an immediate
    is_base: Byte  # of the source of another, so it stays in a register
    base: Int32
    place: Int32
    load: Int32  # templates, like the next five
    copy: Int32
    spill: Int32
    reload: Int32
    park: Int32
    unpark: Int32

    choices: Byte
    register: Byte
    home: Byte
    hint: Byte
    slot: Short  # or the register in which it is parked
    next_use: Int32
    last_use: Int32


class Position(Struct):
    """A node in a schedule."""

    node: Int32
    live_flags: Int32  # before it
    next_uses: Annotated[Array, Int32, MOST_INPUTS]


class Allocated(Struct):
    """A template with its registers. `value` is what it folds, loads or spills."""

    template: Int32
    value: Int32
    slot: Short
    mode: Byte
    address: Annotated[Array, Byte, 2]  # the base and the index of that value's source
    registers: Annotated[Array, Byte, MOST_INPUTS + MOST_OUTPUTS]


class Indices(Struct):
    at: Annotated[Array, Int32, 1 << 24]


class GraphChain(Struct):
    # The addresses of arrays of the records above.
    templates: int
    variants: int
    nodes: int
    values: int
    edges: int
    roots: int
    schedule: int
    trial: int
    wish: int  # the order that a move asks for
    stack: int
    code: int
    operations: int
    simulation: int
    value_count: int
    root_count: int
    capacity: int  # of `code` and `operations`

    # The contract.
    entry: Annotated[Array, Int32, REGISTER_COUNT]
    results: Annotated[Array, Int32, REGISTER_COUNT]
    result_flags: Annotated[Array, Int32, MOST_FLAG_VALUES]
    usable: int
    callee_saved: int  # usable once pushed
    contested: int  # those that some instruction insists on
    most_slots: int
    red_zone: int
    push: int  # templates, like the next two
    pop: int
    move_rsp: int

    # The walk.
    random_state: int
    chained_weight: float
    independent_weight: float
    size_weight: float
    size_cost: float
    time_cost: float
    length: int
    trial_length: int
    most_saved: int
    stamp: int
    needed_stamp: int
    evaluated: int
    proposed: Annotated[Array, int, len(MOVES)]
    accepted: Annotated[Array, int, len(MOVES)]

    # The allocation under way.
    holder: Annotated[Array, Int32, REGISTER_COUNT]
    chosen: Annotated[Array, Byte, MOST_INPUTS + MOST_OUTPUTS]
    operands: Annotated[Array, Int32, MOST_INPUTS]
    position: int
    free: int
    locked: int  # by the instruction in hand
    parking: int
    saved: int
    live_flags: int
    just_loaded: int  # the value that the last instruction loaded, if it did no more
    slot_is_taken: Annotated[Array, Byte, MOST_SLOTS]
    slot_count: int
    start: int
    end: int
    has_failed: int
