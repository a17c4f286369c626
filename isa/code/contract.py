"""What a rewrite must preserve of its target."""

from dataclasses import dataclass
from enum import StrEnum

from stoke.isa.code.abi import SYSV, Abi, Argument
from stoke.isa.code.assumptions import Assumption
from stoke.isa.code.program import Program
from stoke.isa.code.signature import Signature
from stoke.isa.errors import InputError
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS, VECTOR, Register

STACK_SIZE = 1 << 23  # how far below the entry rsp the stack is taken to reach


class MemoryModel(StrEnum):
    ORDERED = "ordered"  # any access may be atomic or volatile
    ORDINARY = "ordinary"


@dataclass(frozen=True)
class Contract:
    """`results` are the outputs that the code is for; `preserved` are the caller's, also live."""

    results: tuple[Register, ...]
    preserved: tuple[Register, ...]
    is_function: bool
    memory: MemoryModel = MemoryModel.ORDERED
    signature: Signature | None = None
    abi: Abi = SYSV
    assumptions: tuple[Assumption, ...] = ()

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
        vectors = ("ymm0", "ymm1") if _may_return_256_bits(target) else ("xmm0", "xmm1")
        results = tuple(REGISTERS[name] for name in ("rax", "rdx", *vectors))
    else:
        results = tuple(REGISTERS[name] for name in (*GENERAL, *VECTOR, *FLAGS) if name != "rsp")
    has_caller = is_function or (signature is not None and live_out is None)
    preserved = (*(abi.callee_saved if has_caller else ()), REGISTERS["rsp"])
    return Contract(results, preserved, is_function, memory, signature, abi, assumptions)


def _may_return_256_bits(target: Program) -> bool:
    """Whether some path names a ymm register, and has no `vzeroupper` after that."""
    end, reached = len(target.instructions), set[int]()
    pending = [index for index, each in enumerate(target) if each.wide_registers]
    while pending:
        for after in set(target.successors(pending.pop())) - reached:
            reached.add(after)
            if after < end and not target.instructions[after].mnemonic.startswith("vzero"):
                pending.append(after)
    return end in reached


def parse_live_out(text: str) -> tuple[Register, ...]:
    """Registers and flags by name, as in `eax,cf` or `{ %rax %rdx }`."""
    names = text.lower().translate(str.maketrans(",{}%", "    ")).split()
    for name in names:
        if name not in REGISTERS or REGISTERS[name].location not in (*GENERAL, *VECTOR, *FLAGS):
            raise InputError(f"--live-out: {name!r} is not a register or a flag")
    return tuple(REGISTERS[name] for name in dict.fromkeys(names))
