"""Instructions as plain tuples, which are quick to hash and rename, and safe to store as JSON."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Decorator, Immediate, Label, Memory, Operand, Symbol
from stoke.isa.forms.registers import REGISTERS, Register

# The mnemonic, then each operand: a register's name, a decorator, an immediate, or
# the fields of a `Memory`.
Packed = tuple[Any, ...]
Code = tuple[Packed, ...]

_FIELDS = [each.name for each in fields(Memory)]
BASE_FIELD, INDEX_FIELD, DISPLACEMENT_FIELD, SYMBOL_FIELD = map(
    _FIELDS.index, ("base", "index", "displacement", "symbol")
)


def packed(instruction: Instruction) -> Packed:
    return instruction.mnemonic, *map(_packed, instruction.operands)


def unpacked(code: Iterable[Packed]) -> Program:
    """Of straight-line code. What is not that raises an exception of any kind."""
    return Program(tuple(build(name, *map(_operand, operands)) for name, *operands in code))


def with_field(memory: Packed, field: int, value: object) -> Packed:
    return *memory[:field], value, *memory[field + 1 :]


def _packed(part: object) -> object:
    match part:
        case Register():
            return part.name
        case Immediate():
            return part.value
        case Memory():
            return tuple(_packed(getattr(part, name)) for name in _FIELDS)
        case Symbol():
            return part.name, None if part.data is None else part.data.hex(), part.alignment
        case Decorator():
            return part.value
        case Label():
            return float(part.index)
    return part


def _operand(part: Any) -> Operand:
    if isinstance(part, str):
        return REGISTERS.get(part) or Decorator(part)
    return Immediate(part) if isinstance(part, int) else Memory(*map(_field, part))


def _field(part: Any) -> Any:
    if isinstance(part, tuple | list):
        name, data, alignment = part
        return Symbol(name, None if data is None else bytes.fromhex(data), alignment)
    return REGISTERS[part] if isinstance(part, str) else part
