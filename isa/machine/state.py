"""A machine state before a program runs, and what has become of it afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stoke.isa.code.program import Program


@dataclass
class State:
    """`registers` holds locations and `Symbol.variable`s; `memory` holds bytes. All else is 0.

    `interference` stands for another thread, and only the interpreter heeds it: the bits that a
    load finds flipped, by its address and the number of loads from there before it.
    """

    registers: dict[str, int] = field(default_factory=dict)
    memory: dict[int, int] = field(default_factory=dict)
    interference: dict[tuple[int, int], int] = field(default_factory=dict)

    def with_constants_of(self, program: Program) -> "State":
        return replace(self, memory=self.memory | constants_of(program, self.registers))


def constants_of(program: Program, registers: Mapping[str, int]) -> dict[int, int]:
    """The bytes of the program's read-only data, by address."""
    return {
        registers.get(symbol.variable, 0) + offset: byte
        for symbol in program.symbols
        for offset, byte in enumerate(symbol.data or b"")
    }


class Access(NamedTuple):
    address: int
    size: int
    is_store: bool
    skipped: int = 0  # a bit for each byte that a mask leaves out

    @property
    def span(self) -> list[int]:
        return [(self.address + offset) % 2**64 for offset in range(self.size)]

    @property
    def addresses(self) -> list[int]:
        span, skipped = self.span, self.skipped
        return [at for n, at in enumerate(span) if not skipped >> n & 1] if skipped else span


@dataclass
class Outcome:
    """`written` holds the final value of each stored byte. After a fault nothing counts.

    Only the interpreter fills in `path` and what follows it.
    """

    registers: dict[str, int]
    written: dict[int, int] = field(default_factory=dict)
    accesses: list[Access] = field(default_factory=list)
    faulted: bool = False
    path: list[int] = field(default_factory=list)  # the indices of the instructions that ran
    stored: dict[int, int] = field(default_factory=dict)  # each store's value, by place in accesses
    lost: range = range(0)  # the stack that has been below the red zone, where signals write
    held: set[int] = field(
        default_factory=set
    )  # stack that was written, and is above the red zone's end
    read_lost: bool = False
    stack_pointers: set[int] = field(default_factory=set)  # where signals may have found rsp

    def has_lost(self, address: int) -> bool:
        return address in self.lost and address not in self.held
