"""What a rewrite must preserve of its target."""

from dataclasses import dataclass
from enum import StrEnum

from stoke.isa.code.abi import SYSV, Abi, Argument
from stoke.isa.code.assumptions import Assumption
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.code.signature import Prototype, Signature
from stoke.isa.code.syntax import text_of
from stoke.isa.errors import InputError
from stoke.isa.forms.registers import (
    ALL_REGISTERS,
    FLAGS,
    REGISTERS,
    VECTOR,
    Register,
    part_of,
)

STACK_SIZE = 1 << 23  # how far below the entry rsp the stack is taken to reach

# Of a C function. Without AVX, clang returns a vector of 64 bytes in four registers.
POSSIBLE_RESULTS = ("rax", "rdx", *VECTOR[:4])


class MemoryModel(StrEnum):
    ORDERED = "ordered"  # any access may be atomic or volatile
    ORDINARY = "ordinary"


@dataclass(frozen=True)
class Contract:
    """`results` are the outputs that the code is for; `preserved` are the caller's, also live.

    A rewrite does not write the `reserved` locations even for a moment. If rbp is one of them, it
    may still be saved and pointed at the rewrite's own frame.
    """

    results: tuple[Register, ...]
    preserved: tuple[Register, ...]
    is_function: bool
    memory: MemoryModel = MemoryModel.ORDERED
    signature: Signature | None = None
    abi: Abi = SYSV
    assumptions: tuple[Assumption, ...] = ()
    reserved: frozenset[str] = frozenset()
    has_default_floats: bool = True  # else the rounding mode or the exception flags may matter
    prototype: Prototype | None = None  # for a header, which may need no signature

    @property
    def live_out(self) -> dict[str, int]:
        """The bits that must match, as a mask for each location that has any."""
        masks: dict[str, int] = {}
        for register in self.results + self.preserved:
            masks[register.location] = masks.get(register.location, 0) | register.mask
        return masks

    @property
    def arguments(self) -> list[Argument]:
        """Where the inputs are, if that is known. A hint for tests: no proof relies on it."""
        return self.abi.arguments(self.signature) if self.signature else []

    def objection_to(self, rewrite: Program) -> str | None:
        """What it does that the contract forbids, and that no proof looks at."""
        if not self.reserved and self.has_default_floats:
            return None
        for each in rewrite:
            if (taken := each.writes & self.reserved) and not sets_frame_pointer(each):
                return f"`{text_of(each)}` changes {min(taken)}, which is reserved"
            if each.is_float_arithmetic and not self.has_default_floats:
                return f"`{text_of(each)}` depends on the rounding mode, or raises exceptions"
        return None

    def dead_stack(self, entry_rsp: int) -> range:
        """The addresses that hold nothing on entry.

        A function's are dead at its end too. A snippet may lower rsp, and leave something there.
        """
        return range(
            entry_rsp - STACK_SIZE, entry_rsp - (0 if self.is_function else self.abi.red_zone)
        )

    def highest_rsp(self, entry_rsp: int) -> int:
        """Up to here, a signal handler overwrites nothing but dead stack."""
        return self.dead_stack(entry_rsp).stop + self.abi.red_zone


def contract_for(
    target: Program,
    signature: Signature | None = None,
    live_out: tuple[Register, ...] | None = None,
    memory: MemoryModel = MemoryModel.ORDERED,
    abi: Abi = SYSV,
    assumptions: tuple[Assumption, ...] = (),
) -> Contract:
    """The cautious contract, as far as a signature or a list of results does not relax it."""
    is_function = target.is_function
    if live_out is not None:
        results = live_out
    elif signature:
        results = abi.results(signature)
    elif is_function:
        width = 512 if _may_return_wide_vector(target) else 128
        results = tuple(part_of(name, width if name in VECTOR else 64) for name in POSSIBLE_RESULTS)
    else:
        results = tuple(REGISTERS[name] for name in (*ALL_REGISTERS, *FLAGS) if name != "rsp")
    has_caller = is_function or (signature is not None and live_out is None)
    preserved = (*(abi.callee_saved if has_caller else ()), REGISTERS["rsp"])
    return Contract(results, preserved, is_function, memory, signature, abi, assumptions)


def sets_frame_pointer(instruction: Instruction) -> bool:
    """Whether it points rbp at the frame, or restores it."""
    rbp, rsp = REGISTERS["rbp"], REGISTERS["rsp"]
    shape = instruction.mnemonic, *instruction.operands
    return shape in (("mov", rbp, rsp), ("pop", rbp), ("leave",))


def _may_return_wide_vector(target: Program) -> bool:
    """Legacy SSE shows that there is no AVX, and `vzeroupper` that the upper halves are spent."""
    vectors = [each for each in target if each.form.is_vector]
    if not any(each.wide_registers for each in vectors):
        return all(each.form.is_vex and not clears_upper_halves(each) for each in vectors)
    end, reached = len(target.instructions), set[int]()
    pending = [0, *(index for index, each in enumerate(target) if each.wide_registers)]
    while pending:
        for after in set(target.successors(pending.pop())) - reached:
            reached.add(after)
            if after < end and not clears_upper_halves(target.instructions[after]):
                pending.append(after)
    return end in reached


def clears_upper_halves(instruction: Instruction) -> bool:
    return instruction.mnemonic.startswith("vzero")


def parse_live_out(text: str) -> tuple[Register, ...]:
    """Registers and flags by name, as in `eax,cf` or `{ %rax %rdx }`."""
    names = text.lower().translate(str.maketrans(",{}%", "    ")).split()
    for name in names:
        if name not in REGISTERS or REGISTERS[name].location not in (*ALL_REGISTERS, *FLAGS):
            raise InputError(f"--live-out: {name!r} is not a register or a flag")
    return tuple(REGISTERS[name] for name in dict.fromkeys(names))
