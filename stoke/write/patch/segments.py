"""Two more segments at the end of a linked ELF file: one of code, and one of constants.

No code or data moves, so the debug information still holds. Their program headers go after the
others, since `strip` breaks a file that has them elsewhere. The notes and the loader's tables that
stood there move to the new constants. LIEF would shift the whole program, or move the headers.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.enums import ENUM_D_TAG, ENUM_P_TYPE_BASE, ENUM_SH_TYPE_BASE
from numpy.typing import NDArray

from stoke.isa.errors import UnsupportedError
from stoke.read.elf.catalogue import MOVED_CODE
from stoke.read.elf.encodings import SYMBOL
from stoke.read.elf.file import Elf, Section

FRAME_INDEX = ".eh_frame_hdr"

_PAGE, _ALIGNMENT, _REACH = 0x1000, 64, 1 << 31
_FILE_HEADER = struct.Struct("<32xQQ8xH2xHH")
_SEGMENT = np.dtype(
    [(name, "<u4") for name in ("kind", "flags")]
    + [(name, "<u8") for name in ("offset", "address", "physical", "size", "memory", "alignment")]
)
_SECTION = np.dtype(
    {
        "names": ["name", "kind", "flags", "address", "offset", "size", "links", "alignment", "_"],
        "formats": ["<u4"] * 2 + ["<u8"] * 7,
    }
)
_LOAD, _HEADERS, _FRAMES = (ENUM_P_TYPE_BASE[f"PT_{x}"] for x in ("LOAD", "PHDR", "GNU_EH_FRAME"))
_TABLES = ("HASH", "GNU_HASH", "SYMTAB", "STRTAB", "VERSYM", "VERDEF", "VERNEED")
_TABLE_TAGS = [ENUM_D_TAG[f"DT_{each}"] for each in _TABLES]
_GLOBAL_FUNCTION, _HIDDEN = 0x12, 2  # a local symbol would have to go before the others


@dataclass(frozen=True)
class NewSection:
    name: str
    address: int
    content: bytes

    @property
    def end(self) -> int:
        return self.address + len(self.content)


def aligned(address: int, alignment: int = _ALIGNMENT) -> int:
    return address + -address % alignment


class Segments:
    """Raises `UnsupportedError`, with the reason, if the file can take none."""

    def __init__(self, elf: Elf) -> None:
        if not elf.is_linked:
            raise UnsupportedError("an object file has no segments")
        self._elf = elf
        self._start, sections, count, _, self._names = _FILE_HEADER.unpack_from(elf.image)
        self._segments = self._array(_SEGMENT, self._start, count)
        self._sections = self._array(_SECTION, sections, len(elf.sections))
        ends = [sections + self._sections.nbytes, *map(_end_in_file, elf.sections)]
        if len(elf.image) > aligned(max(ends)):
            raise UnsupportedError("the file ends in data that is no part of its ELF structure")
        self._loaded = self._segments[self._segments["kind"] == _LOAD]
        ends = (self._loaded["address"] + self._loaded["memory"]).tolist()
        self.code_address = aligned(max(ends, default=_REACH), _PAGE)
        if self.code_address >= _REACH - len(elf.image):
            raise UnsupportedError("a new segment would be out of a jump's reach")
        self._evicted = self._make_room()

    def data_address(self, code_end: int) -> int:
        return aligned(code_end + 1, _PAGE)

    def added_to(
        self, image: bytes, code: bytes, data: Sequence[NewSection], symbols: dict[str, range]
    ) -> bytes:
        """`image` is the file, perhaps edited. A section in `data` supersedes its namesake."""
        elf, sections, tables = self._elf, self._sections.copy(), self._string_tables()
        text = NewSection(MOVED_CODE, self.code_address, code)
        added = [each for each in (text, *data) if each.content]
        self._add_symbols(tables, symbols)
        kept = (_end_in_file(each) for each in elf.sections if each.index not in tables)
        file = bytearray(image[: max(kept)])
        bias = aligned(len(file), _PAGE) - self.code_address  # from an address to its offset
        for each in added:
            file += each.content.rjust(each.end + bias - len(file), b"\0")

        segments = self._segments.copy()
        start = self.data_address(text.end)
        self._evict(file, bias, max([start, *(each.end for each in data)]), segments, sections)
        new = [(_LOAD, P_FLAGS.PF_X, text.address, len(code), _PAGE)] * bool(code)
        new += [(_LOAD, 0, start, len(file) - bias - start, _PAGE)]
        if index := next((each for each in data if each.name == FRAME_INDEX), None):
            segments = segments[segments["kind"] != _FRAMES]
            new += [(_FRAMES, 0, index.address, len(index.content), 4)]
        rows = [(k, f | P_FLAGS.PF_R, at + bias, at, at, n, n, step) for k, f, at, n, step in new]
        after = int(np.flatnonzero(segments["kind"] == _LOAD)[-1]) + 1
        segments = np.insert(segments, after, np.array(rows, _SEGMENT))
        for field in ("size", "memory"):
            segments[field][segments["kind"] == _HEADERS] = segments.nbytes
        file[self._start : self._start + segments.nbytes] = segments.tobytes()

        names = tables[self._names]
        for old in (elf.section_named(each.name) for each in added if ".eh_" in each.name):
            if old:
                sections["name"][old.index] = _appended(names, f"{old.name}.old")
        sections = np.append(sections, np.array([_header(x, names, bias) for x in added], _SECTION))
        for number, table in tables.items():
            file += bytes(-len(file) % 8)
            sections["offset"][number], sections["size"][number] = len(file), len(table)
            file += table
        file += bytes(-len(file) % 8)
        struct.pack_into("<Q", file, 40, len(file))
        struct.pack_into("<HHH", file, 56, len(segments), _SECTION.itemsize, len(sections))
        return bytes(file + sections.tobytes())

    def _make_room(self) -> list[Section]:
        """The sections in the way of the new program headers."""
        elf, segments = self._elf, self._segments
        count = len(segments) + 2 + (_FRAMES not in segments["kind"])
        end = self._start + count * _SEGMENT.itemsize
        if not any(x["offset"] <= self._start and end <= _end_of(x) for x in self._loaded):
            raise UnsupportedError("there is no room for more program headers")
        notes = segments[~np.isin(segments["kind"], [_LOAD, _HEADERS]) & (segments["offset"] < end)]
        end = max([end, *map(_end_of, notes)])
        found = [x for x in elf.sections if x.offset < end and _end_in_file(x) > self._start]
        known = {value for _, value in self._loaders_tables()}
        for each in found:
            is_note = each.kind == "SHT_NOTE" or each.name == ".interp"
            if not (each.is_loaded and (is_note or each.address in known)):
                raise UnsupportedError(f"{each.name} leaves no room for more program headers")
        return sorted(found, key=lambda each: each.offset)

    def _evict(
        self, file: bytearray, bias: int, free: int, segments: NDArray[Any], sections: NDArray[Any]
    ) -> None:
        """Moves them, as one block, to the address `free`."""
        if not self._evicted:
            return
        first, end = self._evicted[0], _end_in_file(self._evicted[-1])
        address = aligned(free) + first.address % _ALIGNMENT
        file += bytes(address + bias - len(file)) + file[first.offset : end]
        file[first.offset : end] = bytes(end - first.offset)
        for rows in (segments, sections):
            for row in rows:
                is_container = rows is segments and row["kind"] in (_LOAD, _HEADERS)
                if first.offset <= row["offset"] < end and not is_container:
                    row["address"] = address + int(row["offset"]) - first.offset
                    row["offset"] = int(row["address"]) + bias
                    if rows is segments:
                        row["physical"] = row["address"]
        for place, value in self._loaders_tables():
            if first.address <= value < self._evicted[-1].end:
                struct.pack_into("<Q", file, place, value + address - first.address)

    def _loaders_tables(self) -> Iterator[tuple[int, int]]:
        """The address of each, after its place in the file."""
        if dynamic := self._elf.section_named(".dynamic"):
            entries = self._array(np.dtype("<u8,<u8"), dynamic.offset, dynamic.size // 16).tolist()
            for index, (tag, value) in enumerate(entries):
                if tag in _TABLE_TAGS:
                    yield dynamic.offset + 16 * index + 8, value

    def _string_tables(self) -> dict[int, bytearray]:
        """And the symbol table: those that grow, by index."""
        symbols = self._elf.section_named(".symtab")
        indices = [*([symbols.index, symbols.link] if symbols else []), self._names]
        return {each: bytearray(self._elf.contents(self._elf.sections[each])) for each in indices}

    def _add_symbols(self, tables: dict[int, bytearray], symbols: dict[str, range]) -> None:
        if table := self._elf.section_named(".symtab"):
            kind = _GLOBAL_FUNCTION, _HIDDEN, len(self._sections)
            for name, code in symbols.items():
                row = _appended(tables[table.link], name), *kind, code.start, len(code)
                tables[table.index] += np.array([row], SYMBOL).tobytes()

    def _array(self, layout: np.dtype[Any], start: int, count: int) -> NDArray[Any]:
        if start + count * layout.itemsize > len(self._elf.image):
            raise self._elf.damaged("its headers lie past its end")
        return np.frombuffer(self._elf.image, layout, count, start)


def _header(section: NewSection, names: bytearray, bias: int) -> tuple[int, ...]:
    flags = SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_EXECINSTR * (section.name == MOVED_CODE)
    place = section.address, section.address + bias, len(section.content)
    kind = ENUM_SH_TYPE_BASE["SHT_PROGBITS"]
    return _appended(names, section.name), kind, flags, *place, 0, _ALIGNMENT, 0


def _appended(strings: bytearray, name: str) -> int:
    start = len(strings)
    strings += name.encode() + b"\0"
    return start


def _end_of(segment: Any) -> int:
    return int(segment["offset"] + segment["size"])


def _end_in_file(section: Section) -> int:
    return 0 if section.kind == "SHT_NOBITS" else section.offset + section.size
