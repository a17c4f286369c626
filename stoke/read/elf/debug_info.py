"""A file's debug information. Where it cannot be read, there simply is none."""

import contextlib
import io
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from elftools.dwarf.compileunit import CompileUnit
from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DWARFInfo
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from stoke.read import limits
from stoke.read.dwarf.entries import children_of, lineage, name_of, qualifiers_of, value_of
from stoke.read.dwarf.locations import register_of
from stoke.read.dwarf.subprogram import Subprogram
from stoke.read.elf.file import Elf, ElfSymbol
from stoke.read.elf.names import plain_name
from stoke.read.evidence.findings import Finding, Reliance
from stoke.read.function import Function

_COMMANDS = (rb'GNU (?:C|GIMPLE|Fortran)[^\0"]* -[^\0"]*', rb'clang[^\0" ]* [^\0"]* -[^\0"]*')
_COMPRESSION_HEADER = 24
_TLS_OFFSETS = (17, 21)  # R_X86_64_DTPOFF64 and 32


@dataclass(frozen=True)
class Description:
    """Unless `is_exact`, the producers are those of all the file, and any may be the function's."""

    subprogram: Subprogram | None = None
    producers: tuple[str, ...] = ()
    is_exact: bool = False
    register_variables: tuple[str, ...] = ()
    is_text: bool = False  # assembly or hex, and not a binary
    is_unread: bool = False  # there is debug information, but it is too large, damaged or in a .dwo
    findings: tuple[Finding, ...] = ()  # from what the machine code does not show

    @property
    def commands(self) -> list[list[str]]:
        """The flags that each producer records."""
        return [re.findall(r"(?<= )-\S+", each) for each in self.producers]

    @property
    def has_all_flags(self) -> bool:
        return self.is_exact and any(self.commands)

    @property
    def is_clang(self) -> bool:
        return any("clang" in each.partition(" -")[0] for each in self.producers)

    @property
    def clang_version(self) -> int | None:
        """0 if it does not say which."""
        versions = re.findall(r"clang version (\d+)", " ".join(self.producers))
        return min(map(int, versions), default=0) if self.is_clang else None


class DebugInfo:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._indices: dict[int, _Index] = {}

    def describe(self, function: Function) -> Description:
        with tolerating_damage():
            indices = [self._index(unit) for unit in self._units(function.address)]
            found = [(i, die) for i in indices for die in i.entries_for(function, self._elf)]
            # An object's sections all start at 0, so several may seem to be at one place.
            placed = [pair for pair in found if self._starts_at(pair[1], function.address)]
            found = placed or ([] if self._elf.is_linked else found)
            if found:
                return self._description(function, *found[0], is_alone=len(found) == 1)
            if any(each.is_split for each in indices):
                return Description(producers=self._all_producers, is_unread=True)
            if indices and self._elf.is_linked:
                return Description(producers=self._recorded(".GCC.command.line"))
            if indices or not self._elf.section_named(".debug_info"):
                return Description(producers=self._all_producers)
        return Description(producers=self._all_producers, is_unread=True)

    def declaration(self, name: str) -> Subprogram | None:
        """Of a function that an object calls. gcc lists a builtin without its parameters."""
        with tolerating_damage():
            found = [each for unit in self._units(0) for each in self._index(unit).declared[name]]
            is_typed = (value_of(x, "DW_AT_prototyped") or x.has_children for x in found)
            return Subprogram(found[0]) if len(found) == 1 and all(is_typed) else None
        return None

    def lines(self, function: ElfSymbol) -> dict[int, str]:
        """The "file:line" of each address at which one starts, of a compiled object."""
        with tolerating_damage():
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

    def source_files(self, name: str) -> list[str]:
        """The paths that its line tables name. Of a large file, none unless they have `name`."""
        paths: set[str] = set()
        with tolerating_damage():
            if dwarf := self._dwarf:
                tables = filter(None, (dwarf.debug_line_sec, dwarf.debug_line_str_sec))
                is_named = any(os.fsencode(name) in _bytes_of(each) for each in tables)
                for unit in dwarf.iter_CUs() if is_named else self._units(0):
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
        parsed = ELFFile(io.BytesIO(elf.image if elf.is_linked else _without_tls_offsets(elf)))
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

    def _starts_at(self, die: DIE, address: int) -> bool:
        """One with a cold part has no single start, and may be another unit's namesake."""
        if start := die.attributes.get("DW_AT_low_pc"):
            return bool(start.value == address)
        ranges = self._ranges if self._elf.is_linked else None
        is_in_unit = ranges is None or ranges.cu_offset_at_addr(address) == die.cu.cu_offset
        return "DW_AT_ranges" in die.attributes and is_in_unit

    def _index(self, unit: CompileUnit) -> "_Index":
        if unit.cu_offset not in self._indices:
            self._indices[unit.cu_offset] = _Index(unit)
        return self._indices[unit.cu_offset]

    def _description(
        self, function: Function, index: "_Index", die: DIE, *, is_alone: bool
    ) -> Description:
        units = [each.cu.get_top_DIE() for each in lineage(die)]
        producers = [(value_of(e, "DW_AT_producer") or b"").decode(errors="replace") for e in units]
        # clang may record its flags in a section, and not in the producer.
        producers += self._recorded(".GCC.command.line") if not self._elf.is_linked else ()
        is_own = is_alone and function.symbol and _symbol_of(die) in _names_of(function.symbol.name)
        subprogram = Subprogram(die) if is_own else None
        described = Description(subprogram, tuple(dict.fromkeys(producers)), True, index.registers)
        # gcc keeps such a variable in writable data, where it is not taken for a constant.
        if described.is_clang and (name := index.volatile_constant):
            finding = Finding(Reliance.CHANGING_CONSTANTS, f"the volatile constant {name}")
            return replace(described, findings=(finding,))
        return described

    @cached_property
    def _all_producers(self) -> tuple[str, ...]:
        return (*self._recorded(".debug_str"), *self._recorded(".GCC.command.line"))

    def _recorded(self, name: str) -> tuple[str, ...]:
        """The compilers' command lines among a section's strings."""
        section, data = self._elf.section_named(name), b""
        with tolerating_damage():
            data = self._elf.read(section, section.address, section.size) if section else b""
            if section and section.flags & SH_FLAGS.SHF_COMPRESSED:
                packed = data[_COMPRESSION_HEADER:]
                data = zlib.decompressobj().decompress(packed, limits.UNPACKED_DEBUG_BYTES)
        return recorded_commands(data)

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


class _Index:
    """The functions that one unit defines, and the registers of its global variables."""

    def __init__(self, unit: CompileUnit) -> None:
        self._by_name: dict[str, list[DIE]] = defaultdict(list)
        self._by_address: dict[int, list[DIE]] = defaultdict(list)
        self.is_split = any("dwo_name" in str(each) for each in unit.get_top_DIE().attributes)
        outermost = list(unit.get_top_DIE().iter_children())
        self._unit = unit
        variables = (each for each in outermost if each.tag == "DW_TAG_variable")
        self.registers = tuple(filter(None, map(register_of, variables)))
        self.declared: dict[str, list[DIE]] = defaultdict(list)
        for die in _subprograms(outermost):
            if "DW_AT_declaration" in die.attributes:
                self.declared[_symbol_of(die)].append(die)
                continue
            self._by_name[_symbol_of(die)].append(die)
            if start := die.attributes.get("DW_AT_low_pc"):
                self._by_address[start.value].append(die)

    @cached_property
    def volatile_constant(self) -> str | None:
        """The name of one that it defines."""
        top = self._unit.get_top_DIE()
        if not children_of(top, "DW_TAG_volatile_type"):
            return None
        placed = (each for each in _variables(top) if "DW_AT_location" in each.attributes)
        return next((name_of(x) for x in placed if qualifiers_of(x) >= {"const", "volatile"}), None)

    def entries_for(self, function: Function, elf: Elf) -> list[DIE]:
        """A clone's is that of its original, and an alias has only an address."""
        name = function.symbol.name if function.symbol else ""
        keys = (each for each in _names_of(name.partition(".")[0]) if each in self._by_name)
        named = self._by_name.get(name) or self._by_name.get(next(keys, ""), [])
        if len(named) > 1:
            named = [each for each in named if _may_have_size(each, len(function.code))]
        return named or (self._by_address.get(function.address, []) if elf.is_linked else [])


def recorded_commands(strings: bytes) -> tuple[str, ...]:
    found = (each for pattern in _COMMANDS for each in re.findall(pattern, strings))
    return tuple(dict.fromkeys(each.decode(errors="replace") for each in found))


def _without_tls_offsets(elf: Elf) -> bytearray:
    """pyelftools gives up at the relocations that locate a thread-local variable."""
    image = bytearray(elf.image)
    for table in (each for each in elf.sections if each.name.startswith(".rela.debug")):
        kinds = np.frombuffer(image, "<u4", table.size // 4, table.offset)[2::6]
        kinds[np.isin(kinds, _TLS_OFFSETS)] = 0
    return image


def tolerating_damage() -> contextlib.suppress:
    """pyelftools meets damaged or unknown DWARF with every kind of exception."""
    return contextlib.suppress(Exception)


def _bytes_of(section: Any) -> bytes:
    return bytes(section.stream.getvalue())


def _files_of(unit: CompileUnit) -> Iterator[str]:
    program: Any = unit.dwarfinfo.line_program_for_CU(unit)
    home = value_of(unit.get_top_DIE(), "DW_AT_comp_dir") or b""
    folders = [*([] if program["version"] >= 5 else [home]), *program["include_directory"]]
    for entry in program["file_entry"]:
        yield os.fsdecode(os.path.join(home, folders[entry.dir_index], entry.name))  # noqa: PTH118


def _subprograms(entries: Iterable[DIE]) -> Iterator[DIE]:
    for die in entries:
        if die.tag == "DW_TAG_namespace":
            yield from _subprograms(die.iter_children())
        elif die.tag == "DW_TAG_subprogram":
            yield die


def _variables(scope: DIE) -> Iterator[DIE]:
    yield from children_of(scope, "DW_TAG_variable")
    for inner in children_of(scope, "DW_TAG_namespace", "DW_TAG_subprogram"):
        yield from _variables(inner)


def _symbol_of(die: DIE) -> str:
    linked = value_of(die, "DW_AT_linkage_name")
    return str(linked.decode()) if linked else name_of(die).partition("<")[0]


def _names_of(symbol: str) -> list[str]:
    """gcc gives a static C++ function no linkage name, and clang none to one with `vectorcall`."""
    bare = re.sub(r"^__regcall\d__|@@\d+$", "", symbol)
    is_internal = re.match(r"_Z(N\w*)?(L\d|\d+_GLOBAL__N)", symbol) and "." not in symbol
    return [symbol, plain_name(symbol).rpartition("::")[2] if is_internal else bare]


def _may_have_size(die: DIE, size: int) -> bool:
    end = die.attributes.get("DW_AT_high_pc")
    return end is None or "addr" in end.form or end.value == size
