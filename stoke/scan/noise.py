"""Code that looks wasteful and is no compiler's miss: padding, hardening, linking and tuning."""

import math
from enum import IntEnum

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import REGISTERS, Register

_RSP, _RBP = REGISTERS["rsp"], REGISTERS["rbp"]
_FRAME = ("push", "pop", "leave", "nop", "endbr64")
_CANARY = 0x28


def handicap(rewrite: Program, target: Program) -> float:
    """In instructions, for what it adds that compilers shun on purpose and the model does not."""
    costs = {_stalls_decoder: math.inf, _is_slow_sum: 1, _cannot_fuse: 1}
    added = {is_so: sum(map(is_so, rewrite)) - sum(map(is_so, target)) for is_so in costs}
    return sum(costs[is_so] * count for is_so, count in added.items() if count > 0)


def _is_slow_sum(instruction: Instruction) -> bool:
    """Three parts take three cycles on Intel's cores before Ice Lake, and two on AMD's."""
    memory = instruction.memory
    return instruction.mnemonic == "lea" and bool(
        memory and memory.base and memory.index and memory.displacement
    )


def _cannot_fuse(instruction: Instruction) -> bool:
    """With its jump, on Intel's cores, as a comparison of memory and an immediate cannot."""
    has_both = instruction.memory and isinstance(instruction.operands[-1], Immediate)
    return instruction.mnemonic in ("cmp", "test") and bool(has_both)


def _stalls_decoder(instruction: Instruction) -> bool:
    """On Intel's cores, as a prefix that changes the length of its immediate does."""
    pairs = zip(instruction.form.kinds, instruction.operands, strict=True)
    values = [e.value for kind, e in pairs if isinstance(e, Immediate) and kind.width == 16]
    return any(
        instruction.mnemonic in ("mov", "test") or signed(n, 16) != signed(n, 8) for n in values
    )


class Standing(IntEnum):
    KEPT = 0  # in no slice
    ALONE = 1  # in a slice of its own
    FREE = 2


def standing_of(instruction: Instruction) -> Standing:
    """Whatever its displacement is, but for that of an absolute address."""
    memory = instruction.memory
    if instruction.mnemonic in _FRAME or instruction.operands[:1] == (_RSP,):
        return Standing.KEPT
    match instruction.mnemonic, *instruction.operands:
        case "mov", first, second if (first, second) == (_RBP, _RSP):
            return Standing.KEPT
        case "mov" | "xchg", Register(width=width) as first, second if first == second:
            return Standing.FREE if width == 32 else Standing.KEPT  # padding
        case "or", Memory(base=base), Immediate(0) if base == _RSP:  # a stack probe
            return Standing.KEPT
        case "or", Register(width=width), Immediate(value) if signed(value, width) == -1:
            return Standing.KEPT  # the short way to -1, for code that seldom runs
        case "lea", _, Memory(symbol=symbol) if symbol:  # the linker makes it of a load
            return Standing.ALONE
    if memory and memory.thread_local:  # the linker shortens what leads up to it
        is_canary = not memory.registers and memory.displacement == _CANARY
        return Standing.KEPT if is_canary else Standing.ALONE
    return Standing.FREE
