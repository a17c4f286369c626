"""A copy of an ELF file with the rewrites of any number of its functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from stoke.cfg.graph import Cfg, Rewrites
from stoke.isa.code.abi import Abi
from stoke.isa.code.encode import encode_each
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Symbol
from stoke.read.elf.catalogue import MOVED_SUFFIX
from stoke.read.elf.file import Elf
from stoke.write.patch.frames import FrameTable, handler_table
from stoke.write.patch.layout import (
    TRAP,
    FunctionLayout,
    copied_tables,
    entry_steps,
    jump,
    own_frame,
)
from stoke.write.patch.segments import NewSection, Segments, aligned
from stoke.write.patch.slot import Edit, PatchSite, edit_of, new_constants
from stoke.write.unwinding import Note, notes_for

_CONSTANTS = ".stoke.rodata"


@dataclass(frozen=True)
class Patch:
    """The rewrites of one function."""

    cfg: Cfg
    rewrites: Rewrites
    abi: Abi

    @property
    def slots(self) -> list[tuple[PatchSite, Program]]:
        return [(PatchSite(self.cfg, at, self.abi), each) for at, each in self.rewrites.items()]

    @property
    def whole(self) -> Program | None:
        return next((each for each in self.rewrites.values() if each.is_function), None)

    @cached_property
    def moves(self) -> bool:
        return not all(slot.keeps(rewrite) for slot, rewrite in self.slots)


def patched(elf: Elf, patches: Sequence[Patch]) -> bytes:
    constants = dict.fromkeys(
        symbol
        for patch in patches
        for rewrite in patch.rewrites.values()
        for symbol in new_constants(patch.cfg, rewrite)
    )
    if not (constants or any(each.moves for each in patches)):
        return _edited(elf, _in_place(patches, {}))
    segments, moved = Segments(elf), list[tuple[Patch, FunctionLayout]]()
    end = segments.code_address
    for patch in (each for each in patches if each.moves):
        moved.append((patch, layout := FunctionLayout(patch.cfg, patch.rewrites, end)))
        end = layout.extent.stop + len(jump(0, 0))

    data = _Constants(segments.data_address(end))
    addresses = {each: data.add(each.data or b"", each.alignment) for each in constants}
    edits, code = _in_place(patches, addresses), bytearray()
    for patch, layout in moved:
        tables = dict.fromkeys(copied_tables(patch.cfg).values())
        copies = {each: data.add(layout.table(each, data.next())) for each in tables}
        symbols = {each.variable: at for each, at in (addresses | patch.cfg.addresses).items()}
        code += TRAP * (layout.start - segments.code_address - len(code))
        code += layout.code(symbols, copies)
        edits.append(_entry_jump(patch.cfg, layout))
    frames = _frames(elf, moved, data)
    names = {patch.cfg.function.name + MOVED_SUFFIX: layout.extent for patch, layout in moved}
    return segments.added_to(_edited(elf, edits), bytes(code), [data.section, *frames], names)


class _Constants:
    def __init__(self, address: int) -> None:
        self._address, self._content = address, bytearray()

    @property
    def section(self) -> NewSection:
        return NewSection(_CONSTANTS, self._address, bytes(self._content))

    def next(self, alignment: int = 8) -> int:
        return aligned(self._address + len(self._content), alignment)

    def add(self, content: bytes, alignment: int = 8) -> int:
        address = self.next(max(alignment, 8))
        self._content += bytes(address - self._address - len(self._content)) + content
        return address


def _in_place(patches: Sequence[Patch], constants: dict[Symbol, int]) -> list[Edit]:
    slots = (pair for each in patches if not each.moves for pair in each.slots)
    return [edit for slot, rewrite in slots for edit in slot.edits(rewrite, constants)]


def _entry_jump(cfg: Cfg, layout: FunctionLayout) -> Edit:
    steps, section = entry_steps(cfg), cfg.function.section
    assert section
    start = steps[0].address
    return edit_of(section, start, jump(start, layout.start).ljust(steps[-1].end - start, TRAP))


def _frames(
    elf: Elf, moved: list[tuple[Patch, FunctionLayout]], data: _Constants
) -> list[NewSection]:
    """`data` gains the tables of exception handlers."""
    entries = []
    for patch, layout in moved:
        if frame := own_frame(patch.cfg):
            offsets = {old: new - layout.start for old, new in layout.addresses.items()}
            table = frame.table and handler_table(elf, frame, data.next(), offsets.__getitem__)
            notes = _notes(patch, offsets)
            entries.append((frame, layout.extent, notes, data.add(table) if table else None))
    if not entries:
        return []
    frames = FrameTable(elf, aligned(data.next()))
    for entry in entries:
        frames.add(*entry)
    return frames.sections()


def _notes(patch: Patch, offsets: dict[int, int]) -> list[Note]:
    if (whole := patch.whole) is None:
        return [(offsets[address], note) for address, note in patch.cfg.notes]
    start = offsets[patch.cfg.function.address]
    starts = list(accumulate(map(len, encode_each(whole)), initial=start))
    return [(starts[index], note) for index, note in notes_for(whole, patch.abi) or []]


def _edited(elf: Elf, edits: list[Edit]) -> bytes:
    copy = bytearray(elf.image)
    for offset, data in edits:
        copy[offset : offset + len(data)] = data
    return bytes(copy)
