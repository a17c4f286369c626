"""Plain moves, between memory and a register and between the register files."""

from contextlib import suppress
from functools import cache

from stoke.isa.bitvector.operators import Op
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.effect import LOADED
from stoke.isa.forms.form import Form
from stoke.isa.forms.operands import Memory, Operand
from stoke.isa.forms.registers import REGISTERS, Register, part_of

_VECTOR_MOVES = {32: "movd", 64: "movq", 128: "movups", 256: "movups"}


def vector_register(width: int) -> Register:
    """A stand-in for the smallest that holds so many bits."""
    return part_of("ymm0", max(128, width))


def vector_instruction(mnemonic: str, *operands: Operand, is_vex: bool) -> Instruction:
    return build("v" * is_vex + mnemonic, *operands)


def vector_move(destination: Operand, source: Operand, width: int, *, is_vex: bool) -> Instruction:
    return vector_instruction(_VECTOR_MOVES[width], destination, source, is_vex=is_vex)


def vector_copy(destination: Register, source: Register, *, is_vex: bool) -> Instruction:
    return vector_instruction("movaps", destination, source, is_vex=is_vex)


@cache
def is_plain_move(form: Form) -> bool:
    """Whether it only brings its source's low bits to its destination, perhaps with zeros above."""
    effect = form.effect
    results = [*(write.value for write in effect.writes), *filter(None, [effect.store])]
    if len(form.kinds) != 2 or len(results) != 1:
        return False
    value = effect.store.value if effect.store else effect.writes[0].value
    value = value.args[0] if value.op is Op.ZEXT else value
    value = value.args[0] if value.op is Op.EXTRACT and not value.value else value
    return value.name in (LOADED, "operand1")


def with_register_for_memory(pattern: Instruction) -> Instruction:
    """The same operation on a register. Raises `UnsupportedError` if there is none."""
    form, width = pattern.form, pattern.memory.width if pattern.memory else 0

    def using(register: Register) -> Instruction:
        operands = (register if isinstance(each, Memory) else each for each in pattern.operands)
        return build(pattern.mnemonic, *operands)

    if not form.is_vector:
        return using(part_of("rax", width))
    if is_plain_move(form):
        return vector_copy(vector_register(width), vector_register(width), is_vex=form.is_vex)
    with suppress(UnsupportedError):
        return using(vector_register(width))
    return using(REGISTERS["rax" if width == 64 else "eax"])
