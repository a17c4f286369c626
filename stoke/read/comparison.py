"""Whether two readings of an instruction are one."""

from stoke.isa.code.instruction import Instruction


def is_same(one: Instruction, other: Instruction) -> bool:
    """An assembler may swap the operands of `xchg` and `test`, or choose a shorter form."""
    symbols = [each.memory and each.memory.symbol for each in (one, other)]
    contents = [each and (each.name, each.data) for each in symbols]  # effects show alignment
    same_places = one.label == other.label and contents[0] == contents[1]
    same_ending = (one.mnemonic == "ret") == (other.mnemonic == "ret")
    return one == other or (same_places and same_ending and one.effect == other.effect)
