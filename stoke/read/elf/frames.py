"""The unwind information in `.eh_frame`, and the landing pads that it leads to.

The formats are those of the Linux Standard Base and of DWARF's call frame instructions. pyelftools
parses the whole section at once, and does not tell where in the file an entry lies.
"""

import bisect
import struct
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache

from stoke.isa.errors import UnsupportedError
from stoke.read.elf.file import Elf, Relocation, Section
from stoke.read.elf.place import Place

# What a plain function's common entry holds: the CFA is rsp + 8, with the return address below.
USUAL_START = bytes.fromhex("0c07089001")
ADVANCES = {0x02: "<B", 0x03: "<H", 0x04: "<I"}
SHORT_ADVANCE = 0x40

USUAL_INDEX, INDEX_START = bytes.fromhex("011b033b"), 12  # version 1, and fields of 32 bits
OMITTED, PC_RELATIVE = 0xFF, 0x10
LAYOUTS = {0: "<Q", 2: "<H", 3: "<I", 4: "<Q", 10: "<h", 11: "<i", 12: "<q"}
_ULEB, _INDIRECT = 1, 0x80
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

    def signed_leb(self) -> int:
        start, value = self.address, self.leb()
        sign = 1 << 7 * (self.address - start) - 1
        return (value ^ sign) - sign

    def number(self, encoding: int) -> int:
        if encoding & 15 != _ULEB and encoding & 15 not in LAYOUTS:
            raise UnsupportedError(f"its unwind information uses the encoding {encoding:#x}")
        return self.leb() if encoding & 15 == _ULEB else self.fixed(LAYOUTS[encoding & 15])

    def pointer(self, encoding: int, relocations: dict[int, Relocation]) -> Place | None:
        place, value = self.address, self.number(encoding)
        if found := relocations.get(place):
            return Place(found.symbol.section, found.symbol.address + found.addend)
        if not (value and self.elf.is_linked):
            return None
        address = value + (place if encoding & 0x70 == PC_RELATIVE else 0)
        return Place(self.elf.section_at(address), address)


@dataclass(frozen=True)
class CommonEntry:
    address: int
    encodings: dict[str, int] = field(compare=False)  # by letter of the augmentation
    personality: int | None  # the place of its pointer to that routine
    has_data: bool
    is_usual: bool  # it starts as a called function does, and counts in bytes and words


@dataclass(frozen=True)
class Frame:
    """One function's entry. `instructions` is where in `.eh_frame` its own are."""

    code: range
    instructions: range
    table: Place | None  # of exception handlers
    common: CommonEntry

    @property
    def is_usual(self) -> bool:
        return self.common.is_usual


@dataclass(frozen=True)
class HandlerTable:
    """`sites` are the code that each handler covers, its landing pad and its action.

    `rest` is where the actions and all after them lie, and `types` each pointer to a type there.
    """

    sites: list[tuple[range, int | None, int]]
    type_encoding: int
    rest: range
    types: range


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

    def handlers(self, frame: Frame) -> list[tuple[range, int | None]]:
        """The code that each handler covers, and its landing pad."""
        sites = self.handler_table(frame).sites if frame.table else []
        return [(code, pad) for code, pad, _ in sites]

    def handler_table(self, frame: Frame) -> HandlerTable:
        if frame.table is None or frame.table.section is None:
            raise UnsupportedError("its table of exception handlers is not in this file")
        cursor = _Cursor(self._elf, frame.table.section, frame.table.address)
        if cursor.fixed("<B") != OMITTED:
            raise UnsupportedError("its landing pads are counted from another function")
        type_encoding = cursor.fixed("<B")
        types_end = cursor.leb() + cursor.address if type_encoding != OMITTED else 0
        encoding, length, base = cursor.fixed("<B"), cursor.leb(), frame.code.start
        actions, sites = cursor.address + length, []
        while cursor.address < actions:
            start, size, pad = (cursor.number(encoding) for _ in range(3))
            code = range(base + start, base + start + size)
            sites.append((code, base + pad if pad else None, cursor.leb()))
        firsts = [actions + action - 1 for _, _, action in sites if action]
        end, count = _reach_of_actions(cursor, firsts, types_end)
        size = struct.calcsize(LAYOUTS.get(type_encoding & 15, "B"))
        types = range(types_end - count * size, types_end, size)
        return HandlerTable(sites, type_encoding, range(actions, max(actions, end)), types)

    def caught_types(self, frame: Frame) -> list[Hashable]:
        """Its actions, and the name of each type that they number. Empty if they name none."""
        table, section = self.handler_table(frame), frame.table and frame.table.section
        if not (table.types and section):
            return []
        actions = self._elf.read(section, table.rest.start, table.types.start - table.rest.start)
        names = (_type_at(_Cursor(self._elf, section, x), table.type_encoding) for x in table.types)
        return [actions.rstrip(b"\0"), *names]

    @property
    def index(self) -> list[tuple[int, int]]:
        """Of a linked file: where each function starts, and where its entry does."""
        indices = [self._linked_index] if self._linked_index else self._indices.values()
        return sorted(pair for each in indices for pair in zip(*each, strict=True))

    @property
    def end(self) -> int:
        """Of the last entry."""
        assert self.section
        return self._headers[-1][1] if self._headers else self.section.address

    def pointers(self) -> Iterator[tuple[int, int]]:
        """The place and the encoding of each address that the section holds."""
        for address, _, back in self._headers:
            common = self._common(address + 4 - back if back else address)
            encoding = common.encodings.get("R", 0)
            if back:
                yield address + 8, encoding
            elif common.personality:
                yield common.personality, common.encodings["P"]
            if back and common.encodings.get("L", OMITTED) != OMITTED:
                size = struct.calcsize(LAYOUTS.get(encoding & 15, "B"))
                yield address + 9 + 2 * size, common.encodings["L"]

    def starts_function(self, frame: Frame) -> bool:
        """A cold part starts inside its function's frame."""
        first = next(self.notes(frame), None)
        return frame.is_usual and (first is None or first[0] > frame.code.start)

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
        if not data.startswith(USUAL_INDEX) or len(data) < INDEX_START:
            return None
        count = min(struct.unpack_from("<I", data, 8)[0], (len(data) - INDEX_START) // 8)
        offsets = struct.unpack_from(f"<{2 * count}i", data, INDEX_START)
        addresses = [header.address + each for each in offsets]
        return addresses[::2], addresses[1::2]

    @cached_property
    def _indices(self) -> dict[int, _Index]:
        """By section."""
        entries = []
        for address, _, _ in self._headers:
            if found := self._entry(address):
                entries.append((found[0].index, found[1].code.start, address))
        indices: dict[int, _Index] = defaultdict(lambda: ([], []))
        for section, start, address in sorted(entries):
            indices[section][0].append(start)
            indices[section][1].append(address)
        return indices

    @cached_property
    def _headers(self) -> list[tuple[int, int, int]]:
        """Where each entry starts and ends, and how far back its common one is."""
        content, headers, offset = self._elf.contents(self.section), [], 0
        while self.section and offset + 8 <= len(content):
            length, back = struct.unpack_from("<II", content, offset)
            start, offset = self.section.address + offset, offset + 4 + length
            headers += [(start, start + 4 + length, back)] * bool(length)
        return headers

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
        if common.encodings.get("L", OMITTED) != OMITTED:
            table = cursor.pointer(common.encodings["L"], self._relocations)
        if not (start and start.section):
            return None
        code = range(start.address, start.address + size)
        return start.section, Frame(code, instructions, table, common)

    def _read_common(self, address: int) -> CommonEntry:
        assert self.section
        return _common_at(_Cursor(self._elf, self.section, address))


def _reach_of_actions(cursor: _Cursor, firsts: list[int], types_end: int) -> tuple[int, int]:
    """Where the last byte that these actions lead to ends, and the highest type that they name."""
    pending, seen, end, count = firsts.copy(), set(), types_end, 0
    while pending:
        if (address := pending.pop()) in seen:
            continue
        seen.add(address)
        cursor.address = address
        selector, place, onward = cursor.signed_leb(), cursor.address, cursor.signed_leb()
        pending += [place + onward] * bool(onward)
        end, count = max(end, cursor.address), max(count, selector)
        if selector < 0:  # a list of the types that may be thrown
            cursor.address = types_end - selector - 1
            count = max(count, *iter(cursor.leb, 0), 0)
            end = max(end, cursor.address)
    return end, count


def _type_at(cursor: _Cursor, encoding: int) -> Hashable:
    """The symbol of its `type_info`, or else its address. None for `catch (...)`."""
    elf, start = cursor.elf, cursor.address
    relocations = {x.address: x for x in elf.relocations(cursor.section, start, start + 1)}
    if (found := relocations.get(start)) and found.symbol.name and not encoding & _INDIRECT:
        return found.symbol.name
    place = cursor.pointer(encoding, relocations)
    if found and elf.is_linked:
        place = Place(elf.section_at(found.addend), found.addend)
    if place is None or place.section is None:
        return None
    if encoding & _INDIRECT:
        return _type_at(_Cursor(elf, place.section, place.address), 0)
    named = elf.symbols_within(place.section, place.address, place.address + 1)
    return named[0].name if named else place.address


def _common_at(cursor: _Cursor) -> CommonEntry:
    address, length, personality = cursor.address, cursor.fixed("<I"), None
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
            personality = cursor.address
            cursor.number(encodings[letter])
    start = cursor.take(max(end - cursor.address, 0)).rstrip(b"\0")
    is_usual = factors == (1, 0x78, 16) and start == USUAL_START
    return CommonEntry(address, encodings, personality, has_data, is_usual)


@lru_cache(maxsize=1)
def frames_of(elf: Elf) -> Frames:
    return Frames(elf)
