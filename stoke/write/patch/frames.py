"""Unwind information for code that has moved: a longer copy of `.eh_frame`, and its index.

Debuggers read the section and unwinders the index, so both must have every function.
"""

import struct
from collections.abc import Callable, Iterable

from stoke.isa.errors import UnsupportedError
from stoke.read.elf.file import Elf
from stoke.read.elf.frames import (
    INDEX_START,
    LAYOUTS,
    OMITTED,
    PC_RELATIVE,
    USUAL_INDEX,
    Frame,
    frames_of,
)
from stoke.write.patch.segments import FRAME_INDEX, NewSection, aligned
from stoke.write.unwinding import Note, frame_instructions, leb

_WORDS = 0x03  # the encoding of unsigned numbers of 32 bits


class FrameTable:
    """The file's own entries, for a section at `address`."""

    def __init__(self, elf: Elf, address: int) -> None:
        self._frames, section = frames_of(elf), frames_of(elf).section
        assert section
        if elf.relocations(section, section.address, section.end):
            raise UnsupportedError("the loader fills in a part of the unwind information")
        self._address, self._shift = address, address - section.address
        self._content = bytearray(elf.contents(section))
        for place, encoding in self._frames.pointers():
            _shift_pointer(self._content, place - section.address, encoding, self._shift)
        del self._content[self._frames.end - section.address :]
        self._index = [(start, entry + self._shift) for start, entry in self._frames.index]

    def add(self, like: Frame, code: range, notes: Iterable[Note], handlers: int | None) -> None:
        """An entry with the common one of `like`. `handlers` is the address of their table."""
        start, common = self._address + len(self._content), like.common
        layout = _layout(encoding := common.encodings.get("R", 0))
        entry = struct.pack("<I", start + 4 - common.address - self._shift)
        entry += _pointer(code.start, start + 8, encoding) + struct.pack(layout, len(code))
        data = b""
        if common.encodings.get("L", OMITTED) != OMITTED:
            data = _pointer(handlers, start + 5 + len(entry), common.encodings["L"])
        entry += bytes([len(data)]) * common.has_data + data + frame_instructions(notes)
        entry += bytes((4 - len(entry)) % 8)
        self._content += struct.pack("<I", len(entry)) + entry
        self._index.append((code.start, start))

    def sections(self) -> list[NewSection]:
        frames = NewSection(".eh_frame", self._address, bytes(self._content) + bytes(4))
        base = aligned(frames.end)
        table = [each - base for pair in sorted(self._index) for each in pair]
        fields = self._address - base - len(USUAL_INDEX), len(self._index), *table
        index = USUAL_INDEX + struct.pack(f"<{len(fields)}i", *fields)
        assert len(index) == INDEX_START + 4 * len(table)
        return [frames, NewSection(FRAME_INDEX, base, index)]


def handler_table(elf: Elf, frame: Frame, address: int, offset_of: Callable[[int], int]) -> bytes:
    """A copy for `address`. `offset_of` tells where in the new code an old address has gone."""
    table = frames_of(elf).handler_table(frame)
    sites = b"".join(
        struct.pack("<III", start, offset_of(code.stop) - start, offset_of(pad) if pad else 0)
        + leb(action)
        for code, pad, action in table.sites
        for start in [offset_of(code.start)]
    )
    sites = bytes([_WORDS]) + leb(len(sites)) + sites
    head = bytes([OMITTED, table.type_encoding])
    if table.type_encoding != OMITTED:
        head += leb(len(sites) + table.types.stop - table.rest.start)
    assert frame.table and frame.table.section
    if elf.relocations(frame.table.section, table.rest.start, table.rest.stop):
        raise UnsupportedError("the loader fills in a part of its table of exception handlers")
    rest = bytearray(elf.read(frame.table.section, table.rest.start, len(table.rest)))
    shift = address + len(head + sites) - table.rest.start
    for place in table.types:
        _shift_pointer(rest, place - table.rest.start, table.type_encoding, shift)
    return head + sites + rest


def _shift_pointer(content: bytearray, offset: int, encoding: int, shift: int) -> None:
    """Keeps it pointing where it did, as its own place moves. Zero points nowhere."""
    layout = _layout(encoding)
    if encoding & PC_RELATIVE and (value := struct.unpack_from(layout, content, offset)[0]):
        struct.pack_into(layout, content, offset, value - shift)


def _pointer(address: int | None, place: int, encoding: int) -> bytes:
    value = 0 if address is None else address - (place if encoding & PC_RELATIVE else 0)
    return struct.pack(_layout(encoding), value)


def _layout(encoding: int) -> str:
    """Signed, as distances are."""
    layout = LAYOUTS.get(encoding & 15, "").lower()
    if layout not in ("<i", "<q") or encoding & 0x70 not in (0, PC_RELATIVE):
        raise UnsupportedError(f"its unwind information uses the encoding {encoding:#x}")
    return layout
