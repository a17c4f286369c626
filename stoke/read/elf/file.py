"""An x86-64 ELF file: its sections, symbols and relocations.

In an object file every section starts at address 0, so an address means something only together
with a section. The big tables are read as arrays: pyelftools takes many seconds over those of a
large binary.
"""

import io
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import (
    ENUM_SH_TYPE_BASE,
    ENUM_ST_INFO_BIND,
    ENUM_ST_INFO_TYPE,
    ENUM_RELOC_TYPE_x64,
)
from numpy.typing import NDArray

from stoke.isa.errors import InputError

MAGIC = b"\x7fELF"

_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "other", "section", "value", "size"],
        "formats": ["<u4", "u1", "u1", "<u2", "<u8", "<u8"],
    }
)
_RELA = np.dtype([("address", "<u8"), ("kind", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_FIRST_RESERVED_INDEX = 0xFF00
_SECTION_KINDS = {number: name for name, number in ENUM_SH_TYPE_BASE.items()}
_RELOCATION_KINDS = {number: name for name, number in ENUM_RELOC_TYPE_x64.items()}
_RELOCATION_KINDS |= {41: "R_X86_64_GOTPCRELX", 42: "R_X86_64_REX_GOTPCRELX"}


@dataclass(frozen=True)
class Section:
    index: int
    name: str
    kind: str  # "SHT_PROGBITS"
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_ALLOC)

    @property
    def is_read_only(self) -> bool:
        is_fixed = not self.flags & (SH_FLAGS.SHF_WRITE | SH_FLAGS.SHF_TLS)
        return self.is_loaded and is_fixed and self.kind == "SHT_PROGBITS"

    @property
    def is_code(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_EXECINSTR) and self.kind == "SHT_PROGBITS"


@dataclass(frozen=True)
class ElfSymbol:
    name: str  # empty for one that stands for its section
    section: Section | None  # None if it is defined elsewhere
    address: int
    size: int
    is_function: bool
    is_local: bool
    is_weak: bool


@dataclass(frozen=True)
class Relocation:
    address: int
    kind: str  # "R_X86_64_PC32"
    symbol: ElfSymbol
    addend: int


class Elf:
    """`name` is the user's file, for messages. Raises `InputError` if the image is damaged."""

    def __init__(self, image: bytes, name: str) -> None:
        self.image, self.name = image, name
        try:
            parsed = ELFFile(io.BytesIO(image))
            count, names = parsed.num_sections(), parsed.get_shstrndx()
        except (ELFError, OverflowError, ValueError, TypeError, AssertionError) as error:
            raise self.damaged(f"its headers cannot be read ({error})") from None
        if parsed["e_machine"] != "EM_X86_64" or parsed.elfclass != 64 or not parsed.little_endian:
            processor = f"{parsed.get_machine_arch()} ({parsed.elfclass}-bit)"
            raise InputError(f"{name}: this is code for another processor, {processor}, not x86-64")
        if not count:
            raise InputError(f"{name}: this ELF file has no section headers, which stoke needs")
        self.is_linked: bool = parsed["e_type"] != "ET_REL"
        self.has_fixed_addresses: bool = parsed["e_type"] == "ET_EXEC"
        self.sections = self._read_sections(parsed["e_shoff"], count, names)

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self.name}: this ELF file is truncated or damaged: {cause}")

    def read(self, section: Section, address: int, size: int) -> bytes:
        if not section.address <= address <= address + size <= section.end:
            raise self.damaged(f"{size} bytes at {address:#x} lie outside {section.name}")
        start = section.offset + address - section.address
        return self.image[start : start + size]

    def section_named(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def section_at(self, address: int) -> Section | None:
        """Of a linked file."""
        loaded = (s for s in self.sections if s.is_loaded and not s.flags & SH_FLAGS.SHF_TLS)
        return next((s for s in loaded if s.address <= address < s.end), None)

    def symbol(self, index: int, table: Section | None = None) -> ElfSymbol:
        """An entry of `table`, or else of the file's fullest one."""
        table = table or self._symbol_table
        entries = self._entries(table, _SYMBOL)
        if table is None or index >= len(entries):
            raise self.damaged(f"there is no symbol {index}")
        name, info, _, section, address, size = entries[index].item()
        name = self._string(self._section(table.link), name)
        return ElfSymbol(
            name.partition("@")[0] if self.is_linked else name,  # without its version
            self._section(section) if 0 < section < _FIRST_RESERVED_INDEX else None,
            address,
            size,
            is_function=info & 15 == ENUM_ST_INFO_TYPE["STT_FUNC"],
            is_local=info >> 4 == ENUM_ST_INFO_BIND["STB_LOCAL"],
            is_weak=info >> 4 == ENUM_ST_INFO_BIND["STB_WEAK"],
        )

    def code_symbols(self) -> tuple[list[int], list[str]]:
        """The indices and names of the functions and plain labels in code, in address order."""
        if self._symbol_table is None:
            return [], []
        table = self._symbols
        kinds = [ENUM_ST_INFO_TYPE["STT_FUNC"], ENUM_ST_INFO_TYPE["STT_NOTYPE"]]
        in_code = np.isin(table["section"], [each.index for each in self.sections if each.is_code])
        indices = np.flatnonzero(in_code & np.isin(table["info"] & 15, kinds) & (table["name"] > 0))
        indices = indices[np.lexsort((table["value"][indices], table["section"][indices]))]
        strings = self._section(self._symbol_table.link)
        offsets = table["name"][indices].tolist()
        return indices.tolist(), [self._string(strings, offset) for offset in offsets]

    def has_symbol(self, name: str) -> bool:
        if self._symbol_table is None:
            return False
        strings = self._section(self._symbol_table.link)
        offsets = self._symbols["name"].tolist()
        return any(self._string(strings, offset) == name for offset in offsets)

    @cached_property
    def local_names(self) -> frozenset[str]:
        """What other files cannot name: the symbols that are `static`, and not global too."""
        if self._symbol_table is None:
            return frozenset()
        strings, symbols = self._section(self._symbol_table.link), self._symbols
        is_local = symbols["info"] >> 4 == ENUM_ST_INFO_BIND["STB_LOCAL"]
        local, public = (
            {self._string(strings, offset) for offset in symbols["name"][chosen].tolist()}
            for chosen in (is_local, ~is_local)
        )
        return frozenset(local - public)

    def unsized(self, indices: list[int]) -> list[int]:
        """Those of the symbols that state no size."""
        chosen = np.array(indices, dtype=np.intp)
        return list(map(int, chosen[self._symbols["size"][chosen] == 0]))

    def symbols_before(self, section: Section, address: int) -> list[ElfSymbol]:
        """The named symbols that start at `address`, or else closest before it."""
        values, named = self._symbols["value"], self._named_in(section)
        before = named & (values <= address)
        closest = before & (values == values[before].max(initial=0))
        return [self.symbol(index) for index in np.flatnonzero(closest).tolist()]

    def symbols_within(self, section: Section, start: int, end: int) -> list[ElfSymbol]:
        values = self._symbols["value"]
        within = self._named_in(section) & (values >= start) & (values < end)
        return [self.symbol(index) for index in np.flatnonzero(within).tolist()]

    def next_function(self, section: Section, address: int) -> int:
        """Where the first function that is declared as one starts after `address`, or the end."""
        table = self._symbols
        is_function = table["info"] & 15 == ENUM_ST_INFO_TYPE["STT_FUNC"]
        after = self._named_in(section) & is_function & (table["value"] > address)
        return min([section.end, *np.sort(table["value"][after])[:1].tolist()])

    def relocations(self, section: Section, start: int, end: int) -> list[Relocation]:
        """What the linker, or for a linked file the loader, will write from `start` to `end`."""
        found = []
        for table in self.sections:
            applies = table.is_loaded if self.is_linked else table.info == section.index
            if table.kind == "SHT_REL" and applies:
                raise self.damaged(f"x86-64 has no relocations of the kind in {table.name}")
            if table.kind != "SHT_RELA" or not applies:
                continue
            entries = self._entries(table, _RELA)
            within = (entries["address"] >= start) & (entries["address"] < min(end, 2**64 - 1))
            for address, kind, index, addend in entries[within & (entries["kind"] > 0)].tolist():
                symbol = self.symbol(index, self._section(table.link)) if index else _NO_SYMBOL
                name = _RELOCATION_KINDS.get(kind, f"of type {kind}")
                found.append(Relocation(address, name, symbol, addend))
        return sorted(found, key=lambda relocation: relocation.address)

    @cached_property
    def _symbol_table(self) -> Section | None:
        tables = {section.kind: section for section in self.sections}
        return tables.get("SHT_SYMTAB") or tables.get("SHT_DYNSYM")

    @cached_property
    def _symbols(self) -> NDArray[Any]:
        return self._entries(self._symbol_table, _SYMBOL)

    def _named_in(self, section: Section) -> NDArray[np.bool_]:
        table = self._symbols
        is_named = (table["name"] > 0) & (table["info"] & 15 != ENUM_ST_INFO_TYPE["STT_SECTION"])
        return np.asarray(is_named & (table["section"] == section.index))

    def _entries(self, table: Section | None, layout: np.dtype[Any]) -> NDArray[Any]:
        if table is None or table.kind == "SHT_NOBITS":
            return np.empty(0, layout)
        return np.frombuffer(self.image, layout, table.size // layout.itemsize, table.offset)

    def _section(self, index: int) -> Section:
        if index >= len(self.sections):
            raise self.damaged(f"there is no section {index}")
        return self.sections[index]

    def _string(self, table: Section, offset: int) -> str:
        return self._string_at(table.offset + offset, table.offset + table.size)

    def _string_at(self, start: int, limit: int) -> str:
        end = self.image.find(0, start, limit)
        if end < 0:
            raise self.damaged("a name lies outside its table")
        return self.image[start:end].decode(errors="replace")

    def _read_sections(self, start: int, count: int, names: int) -> list[Section]:
        end = start + count * _SECTION_HEADER.size
        if end > len(self.image) or names >= count:
            raise self.damaged("its section headers lie past its end")
        if count >= _FIRST_RESERVED_INDEX:
            raise InputError(f"{self.name}: it has {count:,} sections, which is past the limit")
        headers = list(_SECTION_HEADER.iter_unpack(self.image[start:end]))
        names_start, names_size = headers[names][4:6]
        sections = []
        for index, (name, kind, *rest) in enumerate(headers):
            name = self._string_at(names_start + name, names_start + names_size)
            section = Section(index, name, _SECTION_KINDS.get(kind, hex(kind)), *rest)
            if section.kind != "SHT_NOBITS" and section.offset + section.size > len(self.image):
                raise self.damaged(f"the section {name} lies past its end")
            sections.append(section)
        return sections


_NO_SYMBOL = ElfSymbol("", None, 0, 0, is_function=False, is_local=True, is_weak=False)
