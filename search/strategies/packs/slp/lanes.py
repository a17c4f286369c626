"""Straight-line code as operations that one lane of a vector can do.

A value is a tuple of dwords, lowest first. So a truncation, a zero extension or a shift by 32 is no
operation: it only picks other dwords, which the shuffles between packs do in any case.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from stoke.isa.forms.operands import Memory


class LaneOperator(Enum):
    SUM = auto()  # of the operands times their factors, and the constant
    AND = auto()  # of any number of operands and the constant, like the next two
    OR = auto()
    XOR = auto()
    AND_NOT = auto()  # the first operand is inverted
    SHR = auto()  # by the constant, like the next two
    SAR = auto()
    ROR = auto()
    MULTIPLY = auto()  # 32 bits by 32, to 32
    MULTIPLY_UNSIGNED = auto()  # 32 bits by 32, to 64, like the next
    MULTIPLY_SIGNED = auto()
    GREATER = auto()  # signed; all ones or all zeros, like the next
    EQUAL = auto()
    BLEND = auto()  # the second operand where the third is all ones, else the first
    BUTTERFLY = auto()  # two results: the sum and the difference
    ORDER_SIGNED = auto()  # two results: the least and the greatest, like the next
    ORDER_UNSIGNED = auto()


BITWISE = (LaneOperator.AND, LaneOperator.OR, LaneOperator.XOR)
SHIFTS = (LaneOperator.SHR, LaneOperator.SAR, LaneOperator.ROR)
PRODUCTS = (LaneOperator.MULTIPLY, LaneOperator.MULTIPLY_UNSIGNED, LaneOperator.MULTIPLY_SIGNED)
COMMUTATIVE = (
    LaneOperator.SUM,
    *BITWISE,
    *PRODUCTS,
    LaneOperator.EQUAL,
    LaneOperator.ORDER_SIGNED,
    LaneOperator.ORDER_UNSIGNED,
)


class Computed(NamedTuple):
    operation: "LaneOperation"
    result: int
    part: int  # 1 for the high half of 64 bits


class InMemory(NamedTuple):
    """`region` is an address of entry registers, with a displacement below 4."""

    region: Memory
    number: int

    def plus(self, dwords: int) -> "InMemory":
        return InMemory(self.region, self.number + dwords)


class InRegister(NamedTuple):
    location: str
    part: int


Dword = Computed | InMemory | InRegister | int | None  # None may be anything
Word = tuple[Dword, ...]


class Factored(NamedTuple):
    """An operand. A factor of 0 pads a lane that has fewer operands than its neighbours."""

    word: Word
    factor: int = 1


@dataclass(eq=False)
class LaneOperation:
    opcode: LaneOperator
    width: int
    operands: list[Factored]
    constant: int = 0
    depth: int = 0  # the length of the longest chain of operations that ends in it

    def word(self, result: int = 0) -> Word:
        return tuple(Computed(self, result, part) for part in range(self.width // 32))

    @property
    def producers(self) -> list["LaneOperation"]:
        return producers_of(tuple(dword for each in self.operands for dword in each.word))


@dataclass
class LaneGraph:
    """Every load comes before every store, and no two stores overlap."""

    stores: dict[InMemory, Dword]
    results: dict[str, Word]

    def operations(self) -> list[LaneOperation]:
        """Those that are needed, each after its producers. Brings their depths up to date."""
        ordered: list[LaneOperation] = []
        outputs = [*self.stores.values(), *(d for word in self.results.values() for d in word)]
        pending = [(each, False) for each in reversed(producers_of(tuple(outputs)))]
        seen: set[LaneOperation] = set()
        while pending:
            operation, is_ready = pending.pop()
            if is_ready:
                operation.depth = 1 + max((each.depth for each in operation.producers), default=0)
                ordered.append(operation)
            elif operation not in seen:
                seen.add(operation)
                pending += [(operation, True), *((each, False) for each in operation.producers)]
        return ordered

    @property
    def operand_count(self) -> int:
        return sum(len(each.operands) for each in self.operations())

    def simplify(self) -> None:
        """Merges operations that are alike, and bypasses sums that only copy."""
        stand_ins: dict[Dword, Dword] = {}
        known: dict[object, LaneOperation] = {}

        def current(word: Word) -> Word:
            return tuple(stand_ins.get(dword, dword) for dword in word)

        for operation in self.operations():
            opcode, operands = (
                operation.opcode,
                [Factored(current(w), f) for w, f in operation.operands],
            )
            operation.operands = operands
            inputs = (
                frozenset(Counter(operands).items()) if opcode in COMMUTATIVE else tuple(operands)
            )
            first = known.setdefault(
                (opcode, operation.width, operation.constant, inputs), operation
            )
            if (
                opcode is LaneOperator.SUM
                and not operation.constant
                and [f for _, f in operands] == [1]
            ):
                stand_ins.update(zip(operation.word(), operands[0].word, strict=True))
            elif first is not operation:
                for result in (0, 1):
                    stand_ins.update(zip(operation.word(result), first.word(result), strict=True))
        self.stores = dict(zip(self.stores, current(tuple(self.stores.values())), strict=True))
        self.results = {location: current(word) for location, word in self.results.items()}

    def dwords(self) -> Iterator[Dword]:
        """Each use of one."""
        yield from self.stores.values()
        words = [each.word for operation in self.operations() for each in operation.operands]
        yield from (dword for word in (*words, *self.results.values()) for dword in word)


def producers_of(dwords: Word) -> list[LaneOperation]:
    return list(dict.fromkeys(each.operation for each in dwords if isinstance(each, Computed)))


def constant_word(value: int, width: int) -> tuple[int, ...]:
    return tuple(value >> low & 0xFFFFFFFF for low in range(0, width, 32))
