"""Operands that a linker may rewrite, and so takes only in certain instructions (x86-64 psABI)."""

from collections.abc import Collection

from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Memory
from stoke.isa.forms.registers import FLAGS, Register

_TLS_SEQUENCES = ("@TLSGD", "@TLSLD", "@TLSDESC")


def linker_objection(instruction: Instruction) -> str | None:
    """Why the instruction might not link, or not mean the same once it has."""
    memory = instruction.memory
    if not (memory and memory.symbol):
        return None
    name = memory.symbol.name
    if name.endswith(_TLS_SEQUENCES):
        return "the linker rewrites it together with the call that follows"
    if name.endswith("@GOTPCREL") and memory.displacement:
        return "the linker may drop a GOT slot, so only its start can be read"
    if name.endswith("@GOTTPOFF"):
        match instruction.mnemonic, instruction.operands:
            case "mov" | "add", (Register(width=64), Memory(displacement=0)):
                return None
        return "the linker rewrites a @GOTTPOFF operand only in `mov` and `add` of 64 bits"
    return None


def reads_lost_flags(program: Program, live_out: Collection[str]) -> bool:
    """Whether flags matter after an `add` of a @GOTTPOFF operand, which may become a `lea`."""
    live = set(FLAGS).intersection(live_out)
    for instruction in reversed(program.instructions):
        symbol = instruction.memory and instruction.memory.symbol
        if symbol and symbol.name.endswith("@GOTTPOFF") and live & instruction.writes:
            return True
        live = (live - instruction.writes) | (instruction.reads & set(FLAGS))
    return False
