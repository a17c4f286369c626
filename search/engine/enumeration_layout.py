"""The memory that Python shares with the compiled enumeration."""

from typing import Annotated

from stoke.isa.compiled.struct import Array, Byte, Short, Struct
from stoke.search.engine.layout import FIRST_WORD, Slot, Tests


class EnumeratedStep(Struct):
    """An instruction that enumeration may place. Its cost is how unlikely it is, in half bits."""

    slot: Slot
    cost: Short
    uses: Byte  # the earlier steps whose results it reads, as a set
    result: Byte  # a row; or `ZERO`, if it is there for its flags alone
    reads_flags: Byte
    writes_flags: Byte
    offers_flags: Byte  # a later step must read one of these
    copy_count: Byte
    copy_from: Annotated[Array, Byte, 2]  # inputs that it wants in a particular row
    copy_to: Annotated[Array, Byte, 2]


MAX_STEPS = 5
MAX_STEP_COST = 63
MAX_MATCHES = 24
SEEN_ENTRIES = 1 << 18
# Enumeration keeps its values in rows that it does not need for vectors.
FIRST_INPUT = FIRST_WORD
FIRST_RESULT = FIRST_INPUT + 8
FIRST_CONSTANT = FIRST_RESULT + MAX_STEPS
MAX_CONSTANTS = 48
SAVED_FLAGS = FIRST_CONSTANT + MAX_CONSTANTS

# How the last step's result `x` gives the goal, with a constant `c`. The last two are conditions
# under which a goal of two values has that of `Match.side`.
X_XOR_C, X_PLUS_C, C_MINUS_X, X_AT_MOST_C, X_MASKED_IS_C = range(5)

# The care rows: the goal's bits that ever change, those up to its highest, and each side's lanes.
VARYING_BITS, SUM_BITS, FIRST_SIDE = range(3)


class Match(Struct):
    length: int
    steps: Annotated[Array, int, MAX_STEPS]  # positions in each level's steps
    ending: int
    constant: int
    other: int  # the least `x` of the other side, or the mask
    side: int


class Enumeration(Struct):
    """A search for the first output of some `Tests`, whose work rows hold inputs and constants."""

    tests: Tests
    steps: Annotated[Array, int, MAX_STEPS]  # each level's address; they are sorted by cost
    cheaper_than: Annotated[Array, int, MAX_STEPS, MAX_STEP_COST + 2]  # how many steps are
    max_length: int
    has_two_values: int
    salt: int
    fuel: int  # steps left to try
    path: Match
    matches: Annotated[Array, Match, MAX_MATCHES]
    match_count: int
    near_miss: Match  # the path that is wrong on the fewest cases
    most_wrong: int  # cases that one may be wrong on, to take its place
    most_wrong_lanes: int  # of the first block
    seen: Annotated[Array, int, SEEN_ENTRIES]  # a state's digest, with the budget spent on it
