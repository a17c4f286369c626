"""The evidence on one function. docs/contracts.md lists what gives each finding."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from stoke.isa.code.abi import Abi
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.signature import Prototype, Signature
from stoke.isa.code.syntax import text_of


class Reliance(Enum):
    """Something beyond the calling convention. The value says what follows from it."""

    OWN_CONVENTION = "every register is live"
    FLAG_RESULT = "the flags are live"
    SPARED_REGISTERS = "the registers that it leaves alone are preserved"
    WINDOWS_CALLERS = "the registers that Win64 preserves stay so"
    WIPED_REGISTERS = "every register ends as it does now"
    NO_RED_ZONE = "there is no red zone"
    UNALIGNED_STACK = "the stack may have any alignment"
    NO_VECTORS = "no vector register is used"
    FRAME_POINTER = "rbp holds nothing but a frame pointer"
    FAULTS = "an instruction that may fault stays as it is"
    FLOAT_ENVIRONMENT = "floating-point arithmetic stays as it is"
    CHANGING_CONSTANTS = "each use of read-only data stays as it is"
    FRAME = "its entry, frame and returns stay as they are"
    REDUNDANCY = "a rewrite would remove its redundant checks"


@dataclass(frozen=True, slots=True)
class Finding:
    reliance: Reliance
    cause: str  # a flag, an attribute, or what the code does

    def __str__(self) -> str:
        return f"{self.cause}: {self.reliance.value}"


@dataclass(frozen=True)
class Evidence:
    signature: Signature | None = None
    abi: Abi | None = None
    assumptions: tuple[str, ...] = ()  # as `--assume` spells them; they go with the signature
    findings: tuple[Finding, ...] = ()
    fixed_registers: frozenset[str] = frozenset()  # the program keeps values of its own in them
    has_red_zone: bool = False  # for certain
    has_vectors: bool = False  # for certain: a kernel does not save those registers
    prototype: Prototype | None = None

    def finding(self, reliance: Reliance) -> Finding | None:
        return next((each for each in self.findings if each.reliance is reliance), None)

    def reason_to_keep(self, instruction: Instruction) -> str | None:
        """Why no rewrite may replace or move it: a proof would not see what it is there for."""
        for finding in self.findings:
            if _keeps(finding.reliance, instruction):
                return f"`{text_of(instruction)}` is not rewritten, because {_clause(finding)}"
        return None


def first_of_each(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """One cause is enough for a reliance."""
    first: dict[Reliance, Finding] = {}
    for finding in findings:
        first.setdefault(finding.reliance, finding)
    return tuple(first.values())


def _clause(finding: Finding) -> str:
    return f"{'' if finding.cause.startswith('it') else 'of '}{finding}"


def _keeps(reliance: Reliance, instruction: Instruction) -> bool:
    match reliance:
        case Reliance.FAULTS:
            return _may_fault(instruction) or instruction.is_float_arithmetic
        case Reliance.FLOAT_ENVIRONMENT:
            return instruction.is_float_arithmetic
        case Reliance.CHANGING_CONSTANTS:
            symbol = instruction.memory.symbol if instruction.memory else None
            return bool(symbol and symbol.data)
        case Reliance.FRAME:
            return instruction.mnemonic == "ret"
    return reliance is Reliance.REDUNDANCY


def _may_fault(instruction: Instruction) -> bool:
    """The stack and named variables are always there."""
    memory = instruction.memory
    if instruction.mnemonic in ("div", "idiv"):
        return True
    if memory is None or not memory.width or memory.symbol or memory.thread_local:
        return False
    return [each.location for each in memory.registers] != ["rsp"]
