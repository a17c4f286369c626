"""The canonical form of a program: its registers renamed in the order of their first use.

Unlike that of its graph, it keeps the copies, which are what a register allocator can get wrong.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import cache

from stoke.isa.code.instruction import Instruction
from stoke.isa.code.packing import BASE_FIELD, INDEX_FIELD, Code, Packed
from stoke.isa.forms.registers import (
    EVEX_VECTOR,
    GENERAL,
    MASKS,
    REGISTERS,
    VEX_VECTOR,
    Register,
    part_of,
)
from stoke.isa.forms.roles import roles_of

Renaming = Mapping[str, str]  # of locations

_FIRST_CHOICES = ("rax", "rcx", "rdx", "rsi", "rdi")
_GENERAL_NAMES = tuple(at for at in dict.fromkeys([*_FIRST_CHOICES, *GENERAL[8:], *GENERAL]))
_FILES = {
    **dict.fromkeys(GENERAL, tuple(at for at in _GENERAL_NAMES if at != "rsp")),
    **{at: file for file in (VEX_VECTOR, EVEX_VECTOR, MASKS[1:]) for at in file},
}


def locations_named(instruction: Instruction) -> list[str]:
    registers = [each for each in instruction.operands if isinstance(each, Register)]
    registers += instruction.memory.registers if instruction.memory else []
    return [each.location for each in registers]


def locations_pinned(instruction: Instruction) -> set[str]:
    """Those that it implies, or names in a way that few others can be named."""
    roles, pairs = (
        roles_of(instruction.form),
        zip(instruction.form.kinds, instruction.operands, strict=True),
    )
    pinned = {port for port in roles.reads + roles.writes if port in _FILES}
    named = (
        each.location
        for kind, each in pairs
        if isinstance(each, Register) and (kind.only or each.offset)
    )
    return {*map(str, pinned), *named}


def renaming_for(used: Iterable[str], pinned: Collection[str]) -> dict[str, str]:
    """`used` is in order, and may repeat."""
    names = {at: at for at in sorted(pinned)}
    for at in used:
        if at not in names:
            taken = names.values()
            names[at] = next((each for each in _FILES.get(at, ()) if each not in taken), at)
    return names


def renaming_of(code: Collection[Instruction], pinned: Iterable[str] = ()) -> dict[str, str]:
    used = (at for each in code for at in locations_named(each))
    return renaming_for(used, set(pinned).union(*map(locations_pinned, code)))


def renamed(code: Iterable[Packed], names: Renaming) -> Code:
    return tuple((each[0], *[_operand(part, names) for part in each[1:]]) for each in code)


def renamed_register(name: str, names: Renaming) -> str:
    location = names.get(REGISTERS[name].location) if name in REGISTERS else None
    return _moved(name, location) if location else name


def _operand(part: object, names: Renaming) -> object:
    if isinstance(part, str):
        return renamed_register(part, names)
    if not isinstance(part, tuple | list):
        return part
    fields = list(part)
    for field in (BASE_FIELD, INDEX_FIELD):
        fields[field] = fields[field] and renamed_register(fields[field], names)
    return tuple(fields)


@cache
def _moved(name: str, location: str) -> str:
    return part_of(location, REGISTERS[name].width, REGISTERS[name].offset).name
