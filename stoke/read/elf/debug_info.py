"""Signatures and line numbers from DWARF. Where it cannot be read, there simply are none."""

import contextlib
import io
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from elftools.dwarf.compileunit import CompileUnit
from elftools.dwarf.constants import DW_ATE, DW_CC
from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DWARFInfo
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from stoke.isa.code.signature import TYPE_WIDTHS, Signature
from stoke.read import limits
from stoke.read.elf.file import Elf, ElfSymbol

_LETTERS = {
    **dict.fromkeys((DW_ATE.signed, DW_ATE.signed_char), "i"),
    **dict.fromkeys((DW_ATE.unsigned, DW_ATE.unsigned_char, DW_ATE.boolean, DW_ATE.UTF), "u"),
    DW_ATE.float: "f",
}
_POINTERS = {f"DW_TAG_{name}_type" for name in ("pointer", "reference", "rvalue_reference")}
_ALIASES = {f"DW_TAG_{name}_type" for name in ("const", "volatile", "restrict", "enumeration")}
_ALIASES |= {"DW_TAG_typedef"}
# Values of DW_AT_language. Other languages have calling conventions of their own.
_C = {0x01, 0x02, 0x0C, 0x1D, 0x2C, 0x3E}
_CPP = {0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B, 0x3A}
_DW_CC_LLVM_WIN64 = 0xC1
_CONVENTIONS = {False: (None, DW_CC.normal), True: (None, DW_CC.normal, _DW_CC_LLVM_WIN64)}
_DEEPEST_ALIAS = 64


class DebugInfo:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._definitions: dict[int, dict[str, list[DIE]]] = {}

    def signature(self, function: ElfSymbol, *, is_windows: bool) -> Signature | None:
        """Only for a plain prototype: scalars, pointers and vectors, called in the usual way."""
        with _tolerating_damage():
            found = [
                die
                for unit in self._units(function.address)
                for die in self._definitions_in(unit).get(function.name, [])
                if not self._elf.is_linked or _starts_at(die, function.address)
            ]
            signatures = {_prototype(die, is_windows) for die in found}
            if len(signatures) == 1:
                return signatures.pop()
        return None

    def lines(self, function: ElfSymbol) -> dict[int, str]:
        """The "file:line" of each address at which one starts, of a compiled object."""
        with _tolerating_damage():
            sequences = [each for unit in self._units(0) for each in self._sequences(unit)]
            # In an object, sequences of different sections share addresses: tell them by length.
            assert function.section
            fitting = [lines for end, lines in sequences if end == function.section.size]
            fitting += [
                lines for end, lines in sequences if end == function.address + function.size
            ]
            if fitting and all(each == fitting[0] for each in fitting):
                return fitting[0]
        return {}

    def source_files(self) -> list[str]:
        """The paths that its line tables name."""
        paths: set[str] = set()
        with _tolerating_damage():
            for unit in self._units(0):
                paths.update(_files_of(unit))
        return sorted(paths)

    @cached_property
    def _dwarf(self) -> DWARFInfo | None:
        elf, info = self._elf, self._elf.section_named(".debug_info")
        # pyelftools unpacks all of it, and in an object relocates it, before it answers.
        if info is None or (info.size > limits.DEBUG_INFO_BYTES and not elf.is_linked):
            return None
        packed = (each for each in elf.sections if each.flags & SH_FLAGS.SHF_COMPRESSED)
        unpacked = (int.from_bytes(elf.read(each, 8, 8), "little") for each in packed)
        if sum(unpacked) > limits.UNPACKED_DEBUG_BYTES:
            return None
        parsed = ELFFile(io.BytesIO(self._elf.image))
        return parsed.get_dwarf_info(not self._elf.is_linked, follow_links=False)

    def _units(self, address: int) -> list[CompileUnit]:
        """Those that may describe `address`, unless searching them would take too long."""
        if self._dwarf is None or self._dwarf.debug_info_sec is None:
            return []
        if self._dwarf.debug_info_sec.size <= limits.DEBUG_INFO_BYTES:
            return list(self._dwarf.iter_CUs())
        offset = self._ranges.cu_offset_at_addr(address) if self._ranges else None
        units = [] if offset is None else [self._dwarf.get_CU_at(offset)]
        return [unit for unit in units if unit.size <= limits.DEBUG_INFO_BYTES]

    @cached_property
    def _ranges(self) -> Any:
        section = self._elf.section_named(".debug_aranges")
        if self._dwarf and section and section.size <= limits.DEBUG_INFO_BYTES:
            return self._dwarf.get_aranges()
        return None

    def _definitions_in(self, unit: CompileUnit) -> dict[str, list[DIE]]:
        if unit.cu_offset not in self._definitions:
            found: dict[str, list[DIE]] = {}
            if _language(unit.get_top_DIE()) in _C | _CPP:
                for die in _subprograms(unit.get_top_DIE()):
                    name = _inherited(die, "DW_AT_linkage_name") or _inherited(die, "DW_AT_name")
                    if name:
                        found.setdefault(name.decode(), []).append(die)
            self._definitions[unit.cu_offset] = found
        return self._definitions[unit.cu_offset]

    def _sequences(self, unit: CompileUnit) -> Iterator[tuple[int, dict[int, str]]]:
        program: Any = unit.dwarfinfo.line_program_for_CU(unit)
        first_file = 0 if program["version"] >= 5 else 1
        lines: dict[int, str] = {}
        for state in (entry.state for entry in program.get_entries() if entry.state):
            if state.end_sequence:
                yield state.address, lines
                lines = {}
            elif state.line:
                name = program["file_entry"][state.file - first_file].name.decode()
                is_main = self._elf.name.rpartition("/")[2] == name.rpartition("/")[2]
                lines[state.address] = f"{self._elf.name if is_main else name}:{state.line}"


def _tolerating_damage() -> contextlib.suppress:
    """pyelftools meets damaged or unknown DWARF with every kind of exception."""
    return contextlib.suppress(Exception)


def _files_of(unit: CompileUnit) -> Iterator[str]:
    program: Any = unit.dwarfinfo.line_program_for_CU(unit)
    home = _inherited(unit.get_top_DIE(), "DW_AT_comp_dir") or b""
    folders = [*([] if program["version"] >= 5 else [home]), *program["include_directory"]]
    for entry in program["file_entry"]:
        yield os.fsdecode(os.path.join(home, folders[entry.dir_index], entry.name))  # noqa: PTH118


def _language(unit: DIE) -> int:
    return int(unit.attributes["DW_AT_language"].value)


def _subprograms(scope: DIE) -> Iterator[DIE]:
    for die in scope.iter_children():
        if die.tag == "DW_TAG_namespace":
            yield from _subprograms(die)
        elif die.tag == "DW_TAG_subprogram" and "DW_AT_declaration" not in die.attributes:
            yield die


def _starts_at(die: DIE, address: int) -> bool:
    start = die.attributes.get("DW_AT_low_pc")
    return start.value == address if start else "DW_AT_ranges" in die.attributes


def _lineage(die: DIE) -> list[DIE]:
    """A definition, then the abstract instance and the declaration that it leaves details to."""
    lineage = [die]
    for link in ("DW_AT_abstract_origin", "DW_AT_specification"):
        if link in lineage[-1].attributes:
            lineage.append(lineage[-1].get_DIE_from_attribute(link))
    return lineage


def _inherited(die: DIE, attribute: str) -> Any:
    holders = [each for each in _lineage(die) if attribute in each.attributes]
    return holders[0].attributes[attribute].value if holders else None


def _prototype(function: DIE, is_windows: bool) -> Signature | None:
    if _inherited(function, "DW_AT_calling_convention") not in _CONVENTIONS[is_windows]:
        return None
    if not (
        _inherited(function, "DW_AT_prototyped") or _language(function.cu.get_top_DIE()) in _CPP
    ):
        return None
    described = [
        each for each in _lineage(function) if "DW_AT_abstract_origin" not in each.attributes
    ]
    children = list(described[0].iter_children())
    if any("parameters" in str(die.tag) or "pack" in str(die.tag) for die in children):
        return None
    parameters = [die for die in children if die.tag == "DW_TAG_formal_parameter"]
    result, *arguments = (_type_of(die) for die in (function, *parameters))
    if result != "void" and result not in TYPE_WIDTHS:
        return None
    # With line tables alone (-g1) there are no types, and every function seems to be void(void).
    outermost = function.cu.get_top_DIE().iter_children()
    if not any(die.tag == "DW_TAG_base_type" for die in outermost) and "ptr" not in (
        result,
        *arguments,
    ):
        return None
    return Signature(result, tuple(arguments)) if set(arguments) <= set(TYPE_WIDTHS) else None


def _type_of(die: DIE) -> str:
    """As `--sig` spells it; for a type that it cannot spell, something else."""
    for _ in range(_DEEPEST_ALIAS):
        holders = [each for each in _lineage(die) if "DW_AT_type" in each.attributes]
        if not holders:
            return "unknown" if die.tag == "DW_TAG_enumeration_type" else "void"
        die = holders[0].get_DIE_from_attribute("DW_AT_type")
        if die.tag in _POINTERS:
            return "ptr"
        if die.tag == "DW_TAG_base_type":
            letter = _LETTERS.get(die.attributes["DW_AT_encoding"].value, "unknown")
            return f"{letter}{8 * die.attributes['DW_AT_byte_size'].value}"
        if "DW_AT_GNU_vector" in die.attributes:
            return f"v{_lanes(die) * TYPE_WIDTHS.get(_type_of(die), 0)}"
        if die.tag not in _ALIASES:
            break
    return "unknown"


def _lanes(vector: DIE) -> int:
    bounds = next(vector.iter_children()).attributes
    if "DW_AT_count" in bounds:
        return int(bounds["DW_AT_count"].value)
    return int(bounds["DW_AT_upper_bound"].value) + 1
