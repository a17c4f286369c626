"""An x86-64 ELF file: its sections, symbols and relocations.

In an object file every section starts at address 0, so an address means something only together
with a section. The big tables are read as arrays: pyelftools takes many seconds over those of a
large binary.
"""

import io
import struct
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_ST_INFO_TYPE
from numpy.typing import NDArray

from stoke.isa.errors import InputError
from stoke.read.elf import encodings

MAGIC = b"\x7fELF"
LINE_MARK = "stoke.line."  # with a number, the label of a line of assembler text

_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_FIRST_RESERVED_INDEX = 0xFF00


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
    kind: str = "notype"  # the words of `encodings.SYMBOL_KINDS`
    binding: str = "local"
    visibility: str = "default"
    version: str = ""  # "@V1", or "@@V2" for the default; in an object the name ends in it too

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def is_function(self) -> bool:
        return self.kind == "function"

    @property
    def is_ifunc(self) -> bool:
        """Its code is a resolver, and its name stands for the function that the resolver picks."""
        return self.kind == "gnu_indirect_function"

    @property
    def is_local(self) -> bool:
        return self.binding == "local"

    @property
    def is_weak(self) -> bool:
        return self.binding == "weak"

    @property
    def reference(self) -> str:
        """The name by which other code gets this very version."""
        plain = self.name.removesuffix(self.version)
        is_rewritten = plain == "__tls_get_addr"  # the linker knows calls to it by the plain name
        return plain if self.version.startswith("@@") or is_rewritten else plain + self.version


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
        self.entry: int = parsed["e_entry"]
        self.sections = self._read_sections(parsed["e_shoff"], count, names)
        self._sorted_relocations = cache(self._sort_relocations)
        self._relocation_tables = self._find_relocation_tables()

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

    @cached_property
    def span(self) -> range:
        """Of a linked file: the addresses from its first byte to just past its last."""
        loaded = [each for each in self.sections if each.is_loaded]
        start = min((each.address for each in loaded), default=0)
        return range(start, max((each.end + 1 for each in loaded), default=0))

    def symbol(self, index: int, table: Section | None = None) -> ElfSymbol:
        """An entry of `table`, or else of the file's fullest one."""
        table = table or self._symbol_table
        entries = self._entries(table, encodings.SYMBOL)
        if table is None or index >= len(entries):
            raise self.damaged(f"there is no symbol {index}")
        name, info, other, section, address, size = entries[index].item()
        name = self._string(self._section(table.link), name)
        plain, version = encodings.split_version(name)
        if table.kind == "SHT_DYNSYM" and index < len(self._versions):
            version = self._versions[index]
        symbol = ElfSymbol(
            plain if self.is_linked else name,
            self._section(section) if 0 < section < _FIRST_RESERVED_INDEX else None,
            address,
            size,
            encodings.SYMBOL_KINDS.get(info & 15, "notype"),
            encodings.BINDINGS.get(info >> 4, "globl"),
            encodings.VISIBILITIES[other & 3],
            version,
        )
        is_demoted = symbol.visibility != "default" or (
            table.kind == "SHT_SYMTAB" and index > self._last_static
        )
        if self.is_linked and symbol.is_local and is_demoted and symbol.kind != "notype":
            return replace(symbol, binding="globl", visibility="hidden")  # as its object had it
        return symbol

    def symbols_named(self, name: str) -> list[ElfSymbol]:
        """In every version. Those that the loader knows come first."""
        plain = encodings.split_version(name)[0]
        return [self.symbol(index, table) for table, index in self._by_name.get(plain, ())]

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

    def symbol_addresses(self) -> set[int]:
        return set(self._named_symbols[2].tolist())

    def file_names(self) -> list[str]:
        """Of the sources and objects that its symbols came from."""
        return [self.symbol(index).name for index in self._files]

    def has_symbol(self, name: str) -> bool:
        return name in self._by_name

    def unsized(self, indices: list[int]) -> list[int]:
        """Those of the symbols that state no size."""
        chosen = np.array(indices, dtype=np.intp)
        return list(map(int, chosen[self._symbols["size"][chosen] == 0]))

    def symbols_before(self, section: Section, address: int) -> list[ElfSymbol]:
        """The named symbols that start at `address`, or else closest before it."""
        _, values = self._in_order(section)
        count = int(np.searchsorted(values, _unsigned(address), "right")) if address >= 0 else 0
        closest = int(values[count - 1]) if count else 0
        return self.symbols_within(section, closest, closest + 1) if count else []

    def symbols_within(self, section: Section, start: int, end: int) -> list[ElfSymbol]:
        indices, values = self._in_order(section)
        first, last = np.searchsorted(values, [_unsigned(start), _unsigned(end)])
        return [self.symbol(index) for index in indices[first:last].tolist()]

    def exported_within(self, section: Section, start: int, end: int) -> list[ElfSymbol]:
        """Those of `symbols_within` that are not local, which are few even in long text."""
        indices, values = self._in_order(section)
        within = indices[slice(*np.searchsorted(values, [_unsigned(start), _unsigned(end)]))]
        return [self.symbol(each) for each in within[self._symbols["info"][within] > 15].tolist()]

    def next_function(self, section: Section, address: int) -> int:
        """Where the first function that is declared as one starts after `address`, or the end."""
        indices, values = self._in_order(section)
        is_function = self._symbols["info"][indices] & 15 == ENUM_ST_INFO_TYPE["STT_FUNC"]
        return min([section.end, *values[is_function & (values > address)][:1].tolist()])

    def relocations(self, section: Section, start: int, end: int) -> list[Relocation]:
        """What the linker, or for a linked file the loader, will write from `start` to `end`."""
        found = []
        for table in self._relocation_tables.get(0 if self.is_linked else section.index, ()):
            entries, addresses = self._sorted_relocations(table)
            first, last = np.searchsorted(addresses, [_unsigned(start), _unsigned(end)])
            for address, kind, index, addend in entries[first:last].tolist():
                symbol = self.symbol(index, self._section(table.link)) if index else _NO_SYMBOL
                if table.kind == "SHT_RELR" and section.address <= address <= section.end - 8:
                    addend = int.from_bytes(self.read(section, address, 8), "little")
                name = encodings.RELOCATION_KINDS.get(kind, f"of type {kind}")
                found.append(Relocation(address, name, symbol, addend))
        return sorted(found, key=lambda relocation: relocation.address)

    def relative_addends(self, section: Section) -> list[int]:
        """The addresses within a linked file that its RELA tables put into the section."""
        found: list[int] = []
        for table in self._relocation_tables.get(0, ()):
            entries, addresses = self._sorted_relocations(table)
            within = entries[(addresses >= section.address) & (addresses < section.end)]
            found += np.unique(within["addend"][within["symbol"] == 0]).tolist()
        return found

    def contents(self, section: Section | None) -> bytes:
        has_bytes = section is not None and section.kind != "SHT_NOBITS"
        return self.read(section, section.address, section.size) if section and has_bytes else b""

    def _find_relocation_tables(self) -> dict[int, list[Section]]:
        """By the section that they apply to; those of a linked file are all under 0."""
        tables = defaultdict(list)
        for table in self.sections:
            if not (table.is_loaded if self.is_linked else table.info):
                continue
            if table.kind in ("SHT_RELA", "SHT_RELR"):
                tables[0 if self.is_linked else table.info].append(table)
            elif not encodings.is_without_relocations(table.kind):
                raise InputError(
                    f"{self.name}: the section {table.name} may hold relocations, in a form "
                    f"({table.kind}) that stoke does not read: build it with ordinary ones (RELA)"
                )
        return tables

    def _sort_relocations(self, table: Section) -> tuple[NDArray[Any], NDArray[np.uint64]]:
        if table.kind == "SHT_RELR":
            entries = encodings.unpack_relr(self._entries(table, np.dtype("<u8")))
        else:
            entries = self._entries(table, encodings.RELA)
        entries = entries[entries["kind"] > 0]
        entries = entries[np.argsort(entries["address"], kind="stable")]
        return entries, np.ascontiguousarray(entries["address"])

    @cached_property
    def _versions(self) -> list[str]:
        """Of each symbol that the loader knows."""
        tables = {section.kind: section for section in self.sections}
        names: dict[int, str] = {}
        for kind, read in encodings.VERSION_TABLES.items():
            if table := tables.get(kind):
                try:
                    found = list(read(self.contents(table)))
                except struct.error:
                    raise self.damaged(f"{table.name} cannot be read") from None
                strings = self._section(table.link)
                names |= {number: at + self._string(strings, name) for number, at, name in found}
        return [
            names.get(number, "")
            for number in self._entries(tables.get("SHT_GNU_versym"), np.dtype("<u2")).tolist()
        ]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[Section, int]]]:
        found = defaultdict(list)
        tables = (each for each in self.sections if each.kind in ("SHT_DYNSYM", "SHT_SYMTAB"))
        for table in sorted(tables, key=lambda each: each.kind):
            strings = self._section(table.link)
            for index, name in enumerate(self._entries(table, encodings.SYMBOL)["name"].tolist()):
                plain = encodings.split_version(self._string(strings, name))[0]
                found[plain].append((table, index))
        return found

    @cached_property
    def _symbol_table(self) -> Section | None:
        tables = {section.kind: section for section in self.sections}
        return tables.get("SHT_SYMTAB") or tables.get("SHT_DYNSYM")

    @cached_property
    def _symbols(self) -> NDArray[Any]:
        return self._entries(self._symbol_table, encodings.SYMBOL)

    @cached_property
    def _last_static(self) -> int:
        """GNU ld lists the globals that it made local last, under a file with no name."""
        is_marked = self._files and not self._symbols["name"][self._files[-1]]
        return self._files[-1] if is_marked else len(self._symbols)

    @cached_property
    def _files(self) -> list[int]:
        is_file = self._symbols["info"] & 15 == ENUM_ST_INFO_TYPE["STT_FILE"]
        return list(map(int, np.flatnonzero(is_file)))

    def _in_order(self, section: Section) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
        """The indices and addresses of its named symbols."""
        indices, sections, values = self._named_symbols
        first, last = np.searchsorted(sections, [section.index, section.index + 1])
        return indices[first:last], values[first:last]

    @cached_property
    def _named_symbols(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.uint64]]:
        table = self._symbols
        is_named = (table["name"] > 0) & (table["info"] & 15 != ENUM_ST_INFO_TYPE["STT_SECTION"])
        indices = np.flatnonzero(is_named)
        indices = indices[np.lexsort((table["value"][indices], table["section"][indices]))]
        return indices, table["section"][indices].astype(np.intp), table["value"][indices]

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
            section = Section(index, name, encodings.SECTION_KINDS.get(kind, hex(kind)), *rest)
            if section.kind != "SHT_NOBITS" and section.offset + section.size > len(self.image):
                raise self.damaged(f"the section {name} lies past its end")
            sections.append(section)
        return sections


def _unsigned(address: int) -> np.uint64:
    """Or NumPy would compare addresses as floats."""
    return np.uint64(min(max(address, 0), 2**64 - 1))


_NO_SYMBOL = ElfSymbol("", None, 0, 0)
