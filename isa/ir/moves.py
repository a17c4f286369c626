"""Plain moves, between memory and a register and between the register files."""

from functools import cache, lru_cache

from stoke.isa.bitvector.operators import Op
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.effect import ADDRESS, LOADED
from stoke.isa.forms.form import Form
from stoke.isa.forms.operands import Memory, Operand
from stoke.isa.forms.registers import REGISTERS, Register, part_of

_VECTOR_MOVES = {32: "movd", 64: "movq", 128: "movups", 256: "movups", 512: "movups"}


def build_if_possible(mnemonic: str, *operands: Operand) -> Instruction | None:
    """None if x86-64 has no such instruction."""
    try:
        return build(mnemonic, *operands)
    except UnsupportedError:
        return None


def vector_register(width: int) -> Register:
    """A stand-in for the smallest that holds so many bits."""
    return part_of("zmm0", max(128, width))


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
    if len(form.kinds) != 2 or len(results) != 1 or form.mnemonic.startswith("k"):
        return False
    value = effect.store.value if effect.store else effect.writes[0].value
    value = value.args[0] if value.op is Op.ZEXT else value
    value = value.args[0] if value.op is Op.EXTRACT and not value.value else value
    return value.name in (LOADED, "operand1")


@lru_cache(maxsize=1 << 14)
def with_register_for_memory(pattern: Instruction) -> Instruction | None:
    """The same operation on a register, if there is one."""
    form, memory = pattern.form, pattern.memory
    transfer = form.effect.load or form.effect.store
    if not (memory and transfer and transfer.address is ADDRESS):
        return None
    if form.effect.masks or form.is_broadcast:
        return None

    def using(register: Register) -> Instruction | None:
        operands = (register if isinstance(each, Memory) else each for each in pattern.operands)
        return build_if_possible(pattern.mnemonic, *operands)

    if not form.is_vector:
        return using(part_of("rax", memory.width))
    vector = vector_register(memory.width)
    if is_plain_move(form):
        return vector_copy(vector, vector, is_vex=form.is_vex)
    return using(vector) or using(REGISTERS["rax" if memory.width == 64 else "eax"])
