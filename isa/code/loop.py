"""The loop in which a job's target runs."""

from dataclasses import dataclass

from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program


@dataclass(frozen=True)
class Loop:
    """A round runs the target and then `rest`, which has no jumps.

    If `hoists`, the target is the whole round, and what a rewrite computes alike in every round
    runs once before the loop. The target then starts by setting the `constants` that the function
    keeps in registers, so that a rewrite may have others in their place.
    """

    original: Program  # as the function has it: without the constants, and with any inner loop
    rest: tuple[Instruction, ...] = ()
    hoists: bool = False
    closing: str | None = None  # the condition code on which such a round is followed by another
    constants: tuple[Instruction, ...] = ()
    initial: tuple[tuple[str, int], ...] = ()  # what registers are known to hold in the first round

    @property
    def varying(self) -> frozenset[str]:
        return frozenset[str]().union(*(each.writes for each in (*self.original, *self.rest)))
