"""Whether two readings of an instruction are one."""

from dataclasses import replace

from stoke.isa.code.constants import PRIVATE_CONSTANT
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Memory
from stoke.read.elf.references import with_memory


def is_same(one: Instruction, other: Instruction) -> bool:
    """An assembler may swap the operands of `xchg` and `test`, or choose a shorter form."""
    symbols = [each.memory and each.memory.symbol for each in (one, other)]
    contents = [each and (each.name, each.data) for each in symbols]  # effects show alignment
    same_places = one.label == other.label and contents[0] == contents[1]
    same_ending = (one.mnemonic == "ret") == (other.mnemonic == "ret")
    return one == other or (same_places and same_ending and one.effect == other.effect)


def with_tables_of(target: Program, rewrite: Program) -> Program:
    """The rewrite, with the target's table wherever its own data holds that around a pointer.

    One file may show which table a pointer belongs to, where the other gives a whole section.
    """
    tables = [each.memory for each in target if each.memory and _points_to_table(each.memory)]

    def adopted(instruction: Instruction) -> Instruction:
        memory = instruction.memory
        if not (memory and _points_to_table(memory)) or memory.symbol in target.symbols:
            return instruction
        table = next((each for each in tables if _contains(memory, each)), memory)
        return with_memory(instruction, table)

    return replace(rewrite, instructions=tuple(map(adopted, rewrite))) if tables else rewrite


def _points_to_table(memory: Memory) -> bool:
    return bool(memory.symbol and memory.symbol.data and not memory.width)


def _contains(outer: Memory, inner: Memory) -> bool:
    assert outer.symbol and outer.symbol.data and inner.symbol and inner.symbol.data
    start = outer.displacement - inner.displacement
    is_private = all(
        each.name.startswith(PRIVATE_CONSTANT) for each in (outer.symbol, inner.symbol)
    )
    return is_private and start >= 0 and outer.symbol.data.startswith(inner.symbol.data, start)
