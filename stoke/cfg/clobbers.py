"""The registers that callers cannot count on, because the code that they know changes them.

Under gcc's `-fipa-ra`, a caller in the same file keeps values in all the others.
"""

from collections.abc import Iterable

from stoke.isa.code.instruction import Instruction
from stoke.isa.forms.operands import Memory
from stoke.isa.forms.registers import ALL_REGISTERS, REGISTERS, Register


def left_alone(code: Iterable[Instruction]) -> tuple[Register, ...]:
    """Whatever it both saves on the stack and loads from there may come back as it was."""
    written, saved, restored = set[str](), set[str](), set[str]()
    for instruction in code:
        if instruction.mnemonic != "vzeroupper":  # a caller's xmm values survive it
            written |= instruction.writes
        match instruction.mnemonic, instruction.operands:
            case "push", (Register(location=location),):
                saved.add(location)
            case "pop", (Register(location=location),):
                restored.add(location)
            case _, (Memory() as memory, Register() as register) if _is_slot(memory):
                saved.add(register.location)
            case _, (Register() as register, Memory() as memory) if _is_slot(memory):
                restored.add(register.location)
    clobbered = written - (saved & restored)
    return tuple(REGISTERS[name] for name in ALL_REGISTERS if name not in clobbered)


def _is_slot(memory: Memory) -> bool:
    return memory.width >= 64 and memory.base in (REGISTERS["rsp"], REGISTERS["rbp"])
