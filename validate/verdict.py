"""What a check may spend, and what it concludes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stoke.isa.machine.expectation import Violation
    from stoke.isa.machine.state import State


@dataclass(frozen=True)
class Budget:
    """`work` counts Z3's resource units, so a check that it alone bounds always ends alike."""

    seconds: float | None = None
    work: int | None = None


# Is told of work that is done in Python, in the same units, and raises when there may be no more.
Meter = Callable[[int], None]


def unmetered(_: int) -> None:
    """A meter for work that needs no limit."""


class Witness(StrEnum):
    """What ran the programs independently of our semantics, from the first choice to the last."""

    UNICORN = "unicorn"
    CPU = "cpu"
    NONE = "none"

    @staticmethod
    def weakest(witnesses: Iterable[Witness]) -> Witness:
        return max(witnesses, key=list(Witness).index)


@dataclass(frozen=True)
class Proved:
    """`step` names the tactics that the proof needed. `leak` says how the timing rule is broken."""

    step: str
    seconds: float
    witness: Witness = Witness.NONE
    leak: str | None = None


@dataclass(frozen=True)
class Refuted:
    """`inputs` is the part of `state` that matters, as in `{"edi": 1, "dword [0x1000]": 7}`.

    If it takes another thread to show the violation, `interference` is as a `State` has it.
    """

    state: State
    violation: Violation
    inputs: dict[str, int]
    interference: dict[tuple[int, int], int] = field(default_factory=dict)
    leak: str | None = None
    round: int | None = None  # how many the target's outermost loops had begun when it showed


@dataclass(frozen=True)
class Undecided:
    reason: str
    is_out_of_budget: bool = False
    leak: str | None = None


Verdict = Proved | Refuted | Undecided
