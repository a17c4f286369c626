"""Terms, and the graph of those that a program needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from stoke.isa.code.instruction import Instruction
from stoke.isa.forms.roles import Port

WORD = 1 << 64


class Operator(Enum):
    """Most give a word: a 64-bit register's contents. One of width 32 reads its arguments' low
    halves, and gives a word whose high half is zero."""

    CONSTANT = auto()
    ENTRY = auto()  # what a location holds on entry

    # These three are whole numbers, of any size and sign.
    COLUMN = auto()  # the arguments times their coefficients, plus `value`
    PRODUCT = auto()
    QUOTIENT = auto()  # of a column by 2**64, rounded down: what it carries to the next

    LOW = auto()  # a column, modulo 2**width
    AND = auto()
    OR = auto()
    XOR = auto()
    SHR = auto()  # by `value`, like the next three
    SAR = auto()
    ROR = auto()
    FUNNEL = auto()  # the second argument shifted right, and filled from the first
    EQUAL = auto()  # 0 or 1, like the next two
    LESS = auto()
    BELOW = auto()
    SELECT = auto()  # the second argument if the first is 1, else the third

    # These have an `instruction`, and one argument for each of its `ports`.
    LOAD = auto()
    STORE = auto()
    MACHINE = auto()  # any instruction that is left as it is
    OUTPUT = auto()  # of such an instruction, at one port


@dataclass(eq=False, slots=True)
class Term:
    """Terms that are built alike are one object. Each has a higher `number` than its arguments."""

    operator: Operator
    width: int
    args: tuple["Term", ...] = ()
    value: int = 0
    coefficients: tuple[int, ...] = ()
    instruction: Instruction | None = None
    ports: tuple[Port, ...] = ()
    least: int = 0
    most: int = WORD - 1
    number: int = 0
    position: int = 0  # of the instruction that it came from
    after: tuple["Term", ...] = ()  # the accesses that an access must follow

    @property
    def is_constant(self) -> bool:
        return self.operator is Operator.CONSTANT

    @property
    def entries(self) -> list[tuple[int, "Term"]]:
        """Of a column."""
        return list(zip(self.coefficients, self.args, strict=True))

    def __repr__(self) -> str:
        return hex(self.value) if self.is_constant else f"{self.operator.name}#{self.number}"


@dataclass(frozen=True)
class TermGraph:
    """`effects` are the stores, and the loads that must stay, in their order."""

    effects: tuple[Term, ...]
    results: dict[str, Term]

    @property
    def terms(self) -> list[Term]:
        """All that are needed, each after its arguments."""
        return reachable([*self.effects, *self.results.values()])


def reachable(roots: Iterable[Term]) -> list[Term]:
    pending, found = list(roots), set[Term]()
    while pending:
        if (term := pending.pop()) not in found:
            found.add(term)
            pending += term.args
    return sorted(found, key=lambda each: each.number)
