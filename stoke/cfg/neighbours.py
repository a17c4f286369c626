"""Where the rest of a file enters a function: its cold part, a jump table, a pointer, a label."""

import logging
import re
from collections.abc import Iterator

import numpy as np

from stoke.cfg.steps import steps_of
from stoke.cfg.tables import tables_named_by
from stoke.isa.code.decode import sweep
from stoke.isa.errors import UnsupportedError
from stoke.read.elf.file import LINE_MARK, Elf, Section
from stoke.read.elf.frames import frames_of
from stoke.read.elf.place import Place
from stoke.read.function import Function

_log = logging.getLogger(__name__)

_SHORT_JUMP = re.compile(rb"(?=[\x70-\x7f\xe0-\xe3\xeb].)", re.DOTALL)
_SHORT_REACH = 130
_DISTANCES = ("R_X86_64_PC32", "R_X86_64_PLT32")
_WINDOW = 1 << 22  # bytes of code that are scanned at once


def entries_from_outside(function: Function, departures: list[Place]) -> set[int]:
    """Addresses inside the function, but its first. `departures` are where it jumps out to."""
    elf, section = function.elf, function.section
    if elf is None or section is None:
        return set()
    jumps = list(_jumps_into(function, elf, section))
    jumps += [] if elf.is_linked else _relocated_into(function, elf)
    entries = {*(target for _, target in jumps), *_labels(function, elf, section)}
    # Code that shares the function's frame may come back through a table of its own.
    nearby = [Place(section, function.address), *departures, *(origin for origin, _ in jumps)]
    for part in filter(None, {_part_around(elf, place) for place in nearby}):
        entries.update(_table_targets(function, elf, *part))
    if elf.is_linked:
        entries.update(_pointers(function, elf))
    return {address for address in entries if function.address < address < function.end}


def _jumps_into(function: Function, elf: Elf, own: Section) -> Iterator[tuple[Place, int]]:
    for section in [each for each in elf.sections if each.is_code] if elf.is_linked else [own]:
        candidates = list(_near_jumps(function, elf, section))
        if section is own:
            candidates += _short_jumps(function, elf, section)
        for origin, target in candidates:
            is_own = section is own and function.address <= origin < function.end
            if not is_own and _may_be_jump(elf, Place(section, origin), target):
                yield Place(section, origin), target


def _near_jumps(function: Function, elf: Elf, section: Section) -> Iterator[tuple[int, int]]:
    """Any bytes that would be a jump, a call or a `lea` to the inside, were they an instruction."""
    for start in range(section.address, section.end - 4, _WINDOW):
        code = np.frombuffer(elf.read(section, start, min(_WINDOW + 4, section.end - start)), "u1")
        lead = code[:-4]
        at = np.flatnonzero((lead & 0xFE == 0xE8) | (lead & 0xF0 == 0x80) | (lead & 0xC7 == 0x05))
        distances = code[at[:, None] + np.arange(1, 5)].view("<i4").ravel()
        offsets = at + 5 + distances + (start - function.address)
        inside = (offsets > 0) & (offsets < len(function.code))
        for index, offset in zip(at[inside].tolist(), offsets[inside].tolist(), strict=True):
            yield start + index, function.address + offset


def _short_jumps(function: Function, elf: Elf, section: Section) -> Iterator[tuple[int, int]]:
    start = max(section.address, function.address - _SHORT_REACH)
    code = elf.read(section, start, min(section.end, function.end + _SHORT_REACH) - start)
    for found in _SHORT_JUMP.finditer(code):
        origin = start + found.start()
        target = origin + 2 + (code[found.start() + 1] ^ 0x80) - 0x80
        if function.address < target < function.end:
            yield origin, target


def _may_be_jump(elf: Elf, origin: Place, target: int) -> bool:
    """It is none if the code around it can be read, and reads otherwise."""
    if not (part := _part_around(elf, origin)):
        return True
    section, code = part
    image = elf.read(section, code.start, len(code))
    for address, size, _, operands in sweep(image, code.start):
        if address + size > origin.address:
            distance = target - address - size
            if elf.relocations(section, address, address + size):
                return False
            return operands in (hex(target), str(target)) or any(
                f"[rip {'-' if distance < 0 else '+'} {spell(abs(distance))}]" in operands
                for spell in (hex, str)
            )
    return True


def _part_around(elf: Elf, place: Place) -> tuple[Section, range] | None:
    """The function, or part of one, in which the place lies."""
    section = place.section
    if section is None or not section.is_code:
        return None
    if frame := frames_of(elf).at(section, place.address):
        return section, range(frame.code.start, min(frame.code.stop, section.end))
    for symbol in elf.symbols_before(section, place.address):
        end = symbol.address + symbol.size if symbol.size else place.address + 16
        if place.address < end:
            return section, range(symbol.address, min(end, section.end))
    return None


def _relocated_into(function: Function, elf: Elf) -> Iterator[tuple[Place, int]]:
    """Of an object. A distance in read-only data is a case, which is read with its table."""
    for section in elf.sections:
        if not section.is_loaded or section.name == ".eh_frame":
            continue
        for each in elf.relocations(section, 0, section.size):
            is_jump = section.is_code and each.kind in _DISTANCES
            target = each.symbol.address + each.addend + (4 if is_jump else 0)
            is_inside = function.address < target < function.end
            is_case = section.name.startswith(".rodata") and each.kind in _DISTANCES
            if each.symbol.section is function.section and is_inside and not is_case:
                yield Place(section, each.address), target


def _table_targets(function: Function, elf: Elf, section: Section, code: range) -> Iterator[int]:
    if section is function.section and code == range(function.address, function.end):
        return
    image = elf.read(section, code.start, len(code))
    if b"\xff" in image:  # which every indirect jump holds
        try:
            steps = steps_of(Function("", function.file, image, code.start, elf, section))
        except UnsupportedError as error:
            _log.debug("no jump tables were read from the code at %#x: %s", code.start, error)
            return
        for table in tables_named_by(elf, steps).values():
            yield from (t.address for t in table.targets if t.section is function.section)


def _pointers(function: Function, elf: Elf) -> Iterator[int]:
    """In data, or in the relocations that the loader fills it in from."""
    for section in elf.sections:
        is_data = section.kind in ("SHT_PROGBITS", "SHT_RELA") and not section.is_code
        is_data &= elf.has_fixed_addresses or not section.is_read_only
        if section.is_loaded and is_data and not section.name.startswith((".eh_frame", ".gcc_")):
            skipped = -section.address % 8
            count = max(section.size - skipped, 0) // 8
            words = np.frombuffer(elf.image, "<u8", count, section.offset + skipped * bool(count))
            yield from words[(words > function.address) & (words < function.end)].tolist()


def _labels(function: Function, elf: Elf, section: Section) -> Iterator[int]:
    """Another file may know any symbol that is not local."""
    for symbol in elf.symbols_within(section, function.address + 1, function.end):
        if (symbol.is_function or not symbol.is_local) and not symbol.name.startswith(LINE_MARK):
            yield symbol.address
