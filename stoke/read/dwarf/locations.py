"""Where DWARF says that a parameter is when its function is entered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from elftools.dwarf.die import DIE
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.locationlists import (
    BaseAddressEntry,
    LocationEntry,
    LocationExpr,
    LocationParser,
)

from stoke.isa.code.abi import SYSV, WIN64, Abi, Argument
from stoke.isa.forms.registers import GENERAL, VEX_VECTOR
from stoke.read.dwarf.entries import value_of

# By their numbers in the psABI.
_REGISTERS = (
    "rax",
    "rdx",
    "rcx",
    "rbx",
    "rsi",
    "rdi",
    "rbp",
    "rsp",
    *GENERAL[8:],
    "rip",
    *VEX_VECTOR,
)
# Unoptimized code moves arguments into these, or into the frame that they point at.
_HOMES = {"rsp", *(each.location for each in SYSV.callee_saved)}
_CALL_FRAME_CFA, _FIRST_REGISTER = [0x9C], 0x50  # opcodes


@dataclass(frozen=True)
class EntryLocation:
    """One that is described may still be of no help: a slot in a frame of unknown shape."""

    is_described: bool = False
    registers: frozenset[str] = frozenset()
    slot: int | None = None  # in bytes from the entry rsp: unoptimized code moves arguments there

    def allows(self, pieces: Sequence[Argument], abi: Abi) -> bool:
        places = [each.place for each in pieces]
        if self.slot is None or self.slot < 0 or not places:
            return self.registers <= set(places)
        if abi is WIN64 and isinstance(places[0], str):  # it may be moved to the shadow space
            file = VEX_VECTOR if places[0] in VEX_VECTOR else abi.integer_arguments
            return self.slot == 8 + 8 * file.index(places[0])
        return isinstance(places[0], int) and (abi is not WIN64 or self.slot == places[0])


def entry_location(parameter: DIE, function: DIE) -> EntryLocation:
    operations = _expression_on_entry(parameter, function)
    names = [each.op_name for each in operations]
    if names == ["DW_OP_fbreg"] and value_of(function, "DW_AT_frame_base") == _CALL_FRAME_CFA:
        return EntryLocation(True, slot=8 + operations[0].args[0])
    if len(names) == 1 and names[0].startswith("DW_OP_breg") and operations[0].args == [0]:
        names = [names[0].replace("breg", "reg")]  # it is passed by address
    numbers = [each.removeprefix("DW_OP_reg") for each in names]
    registers = {_REGISTERS[int(each)] for each in numbers if each.isdigit()}
    is_described = bool(names) and "DW_OP_stack_value" not in names
    return EntryLocation(is_described, frozenset(registers - _HOMES))


def register_of(variable: DIE) -> str | None:
    """That of a global register variable."""
    place = variable.attributes.get("DW_AT_location")
    is_short = place is not None and isinstance(place.value, list) and len(place.value) == 1
    number = place.value[0] - _FIRST_REGISTER if place and is_short else -1
    return _REGISTERS[number] if 0 <= number < 32 else None


def _expression_on_entry(parameter: DIE, function: DIE) -> list[Any]:
    attribute, unit = parameter.attributes.get("DW_AT_location"), parameter.cu
    if attribute is None:
        return []
    parser = LocationParser(unit.dwarfinfo.location_lists())
    found = parser.parse_from_attribute(attribute, unit["version"], parameter)
    if isinstance(found, LocationExpr):
        return _parsed(found.loc_expr, parameter)
    start = function.attributes.get("DW_AT_low_pc")
    base = value_of(unit.get_top_DIE(), "DW_AT_low_pc") or 0
    for entry in found if start else ():
        if isinstance(entry, BaseAddressEntry):
            base = entry.base_address
        elif isinstance(entry, LocationEntry) and start:
            is_first = entry.begin_offset + (0 if entry.is_absolute else base) == start.value
            return _parsed(entry.loc_expr, parameter) if is_first else []
    return []


def _parsed(expression: Any, die: DIE) -> list[Any]:
    return list(DWARFExprParser(die.cu.structs).parse_expr(expression))
