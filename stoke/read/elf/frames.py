"""The unwind information in `.eh_frame`, and the landing pads that it leads to.

The formats are those of the Linux Standard Base and of DWARF's call frame instructions. pyelftools
parses the whole section at once, and does not tell where in the file an entry lies.
"""

import bisect
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from stoke.isa.errors import UnsupportedError
from stoke.read.elf.file import Elf, Relocation, Section
from stoke.read.elf.place import Place

# What a plain function's common entry holds: the CFA is rsp + 8, with the return address below.
USUAL_START = bytes.fromhex("0c07089001")
ADVANCES = {0x02: "<B", 0x03: "<H", 0x04: "<I"}
SHORT_ADVANCE = 0x40

_USUAL_INDEX, _INDEX_START = bytes.fromhex("011b033b"), 12  # version 1, and fields of 32 bits
_OMITTED, _PC_RELATIVE = 0xFF, 0x10
_LAYOUTS = {0: "<Q", 2: "<H", 3: "<I", 4: "<Q", 10: "<h", 11: "<i", 12: "<q"}
_ULEB = 1
# The operands of each call frame instruction: n is a number, b a block with its length.
_OPERANDS = {0x00: "", 0x05: "nn", 0x06: "n", 0x07: "n", 0x08: "n", 0x09: "nn", 0x0A: "", 0x0B: ""}
_OPERANDS |= {0x0C: "nn", 0x0D: "n", 0x0E: "n", 0x0F: "b", 0x10: "nb", 0x11: "nn", 0x12: "nn"}
_OPERANDS |= {0x13: "n", 0x14: "nn", 0x15: "nn", 0x16: "nb", 0x2E: "n", 0x80: "n", 0xC0: ""}

_Index = tuple[list[int], list[int]]  # where functions start, in order, and where their entries do


class _Cursor:
    def __init__(self, elf: Elf, section: Section, address: int) -> None:
        self.elf, self.section, self.address = elf, section, address

    def take(self, size: int) -> bytes:
        self.address += size
        return self.elf.read(self.section, self.address - size, size)

    def fixed(self, layout: str) -> int:
        return int(struct.unpack(layout, self.take(struct.calcsize(layout)))[0])

    def leb(self) -> int:
        value = shift = 0
        while (byte := self.fixed("<B")) & 0x80:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return value | byte << shift

    def number(self, encoding: int) -> int:
        if encoding & 15 != _ULEB and encoding & 15 not in _LAYOUTS:
            raise UnsupportedError(f"its unwind information uses the encoding {encoding:#x}")
        return self.leb() if encoding & 15 == _ULEB else self.fixed(_LAYOUTS[encoding & 15])

    def pointer(self, encoding: int, relocations: dict[int, Relocation]) -> Place | None:
        field, value = self.address, self.number(encoding)
        if found := relocations.get(field):
            return Place(found.symbol.section, found.symbol.address + found.addend)
        if not (value and self.elf.is_linked):
            return None
        address = value + (field if encoding & 0x70 == _PC_RELATIVE else 0)
        return Place(self.elf.section_at(address), address)


@dataclass(frozen=True)
class _Common:
    encodings: dict[str, int]  # by letter of the augmentation
    has_data: bool
    is_usual: bool


@dataclass(frozen=True)
class Frame:
    """One function's entry. `instructions` is where in `.eh_frame` its own are."""

    code: range
    instructions: range
    table: Place | None  # of exception handlers
    is_usual: bool  # it starts as a called function does, and counts in bytes and words


class Frames:
    def __init__(self, elf: Elf) -> None:
        self._elf, self.section = elf, elf.section_named(".eh_frame")
        self._entry, self._common = cache(self._read_entry), cache(self._read_common)

    def at(self, section: Section, address: int) -> Frame | None:
        starts, entries = self._linked_index or self._indices.get(section.index, ([], []))
        before = bisect.bisect_right(starts, address)
        found = self._entry(entries[before - 1]) if before else None
        return found[1] if found and found[0] is section and address in found[1].code else None

    def notes(self, frame: Frame) -> Iterator[tuple[int, bytes]]:
        """Each instruction that changes a rule, after the address from which it holds."""
        assert self.section
        cursor, address = (
            _Cursor(self._elf, self.section, frame.instructions.start),
            frame.code.start,
        )
        while (start := cursor.address) < frame.instructions.stop:
            byte = cursor.fixed("<B")
            opcode = byte & 0xC0 or byte
            if opcode == SHORT_ADVANCE or opcode in ADVANCES:
                address += cursor.fixed(ADVANCES[opcode]) if opcode in ADVANCES else byte & 0x3F
                continue
            if opcode not in _OPERANDS:
                raise UnsupportedError(f"its unwind information has the instruction {opcode:#x}")
            for operand in _OPERANDS[opcode]:
                number = cursor.leb()
                cursor.take(number if operand == "b" else 0)
            if opcode:
                yield address, self._elf.read(self.section, start, cursor.address - start)

    def handlers(self, frame: Frame) -> Iterator[tuple[range, int | None]]:
        """The code that each handler covers, and its landing pad."""
        if frame.table is None:
            return
        if frame.table.section is None:
            raise UnsupportedError("its table of exception handlers is not in this file")
        cursor = _Cursor(self._elf, frame.table.section, frame.table.address)
        if cursor.fixed("<B") != _OMITTED:
            raise UnsupportedError("its landing pads are counted from another function")
        if cursor.fixed("<B") != _OMITTED:
            cursor.leb()
        encoding, length, base = cursor.fixed("<B"), cursor.leb(), frame.code.start
        end = cursor.address + length
        while cursor.address < end:
            start, size, pad = (cursor.number(encoding) for _ in range(3))
            cursor.leb()
            yield range(base + start, base + start + size), base + pad if pad else None

    @cached_property
    def _relocations(self) -> dict[int, Relocation]:
        assert self.section
        found = self._elf.relocations(self.section, self.section.address, self.section.end)
        return {each.address: each for each in found}

    @cached_property
    def _linked_index(self) -> _Index | None:
        """The one that a linker makes for unwinders. It saves reading every entry."""
        header = self._elf.section_named(".eh_frame_hdr")
        if not (header and self.section):
            return None
        data = self._elf.read(header, header.address, header.size)
        if not data.startswith(_USUAL_INDEX) or len(data) < _INDEX_START:
            return None
        count = min(struct.unpack_from("<I", data, 8)[0], (len(data) - _INDEX_START) // 8)
        offsets = struct.unpack_from(f"<{2 * count}i", data, _INDEX_START)
        addresses = [header.address + each for each in offsets]
        return addresses[::2], addresses[1::2]

    @cached_property
    def _indices(self) -> dict[int, _Index]:
        """By section."""
        entries = []
        address = self.section.address if self.section else 0
        while self.section and address + 8 <= self.section.end:
            if found := self._entry(address):
                entries.append((found[0].index, found[1].code.start, address))
            address += 4 + _Cursor(self._elf, self.section, address).fixed("<I")
        indices: dict[int, _Index] = defaultdict(lambda: ([], []))
        for section, start, address in sorted(entries):
            indices[section][0].append(start)
            indices[section][1].append(address)
        return indices

    def _read_entry(self, address: int) -> tuple[Section, Frame] | None:
        """None for a common entry, and for one whose code is not in the file."""
        assert self.section
        cursor = _Cursor(self._elf, self.section, address)
        length, back = cursor.fixed("<I"), cursor.fixed("<I")
        if not (length and back):
            return None
        common = self._common(address + 4 - back)
        start = cursor.pointer(common.encodings.get("R", 0), self._relocations)
        size, table = cursor.number(common.encodings.get("R", 0)), None
        skipped = cursor.leb() if common.has_data else 0
        instructions = range(cursor.address + skipped, address + 4 + length)
        if common.encodings.get("L", _OMITTED) != _OMITTED:
            table = cursor.pointer(common.encodings["L"], self._relocations)
        if not (start and start.section):
            return None
        code = range(start.address, start.address + size)
        return start.section, Frame(code, instructions, table, common.is_usual)

    def _read_common(self, address: int) -> _Common:
        assert self.section
        return _common_at(_Cursor(self._elf, self.section, address))


def _common_at(cursor: _Cursor) -> _Common:
    length = cursor.fixed("<I")
    end = cursor.address + length
    cursor.take(5)  # the identifier and the version
    letters = b"".join(iter(lambda: cursor.take(1), b"\0")).decode("latin-1")
    factors = cursor.leb(), cursor.leb(), cursor.leb()
    has_data, encodings = letters.startswith("z"), {}
    if has_data:
        cursor.leb()
    for letter in filter("RLP".__contains__, letters):
        encodings[letter] = cursor.fixed("<B")
        if letter == "P":
            cursor.number(encodings[letter])
    start = cursor.take(max(end - cursor.address, 0)).rstrip(b"\0")
    return _Common(encodings, has_data, factors == (1, 0x78, 16) and start == USUAL_START)


@lru_cache(maxsize=1)
def frames_of(elf: Elf) -> Frames:
    return Frames(elf)
