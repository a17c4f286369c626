"""What read-only data holds, through any pointers in it, so that two files can be compared."""

import re
from collections.abc import Hashable, Iterator

from elftools.elf.constants import SH_FLAGS

from stoke.read.elf.file import LINE_MARK, Elf, ElfSymbol, Relocation, Section

_UNNAMED = re.compile(r"unnamed(\..+?)(\.[0-9a-f]+)?")
_STRING = re.compile(rb"[\t-\r\x1b -~\x80-\xf4]*\0")
_Extent = tuple[Section, range]


def is_constant(section: Section) -> bool:
    """The loader makes `.data.rel.ro` read-only once it has filled in the pointers."""
    is_fixed = section.is_read_only or section.name.startswith(".data.rel.ro")
    return is_fixed and not section.is_code


def contents_of(elf: Elf, name: str, section: Section | None = None) -> list[Hashable] | None:
    """None unless the file defines the name as constant data. It may stand for a `section`."""
    if unnamed := _UNNAMED.fullmatch(name):
        section = elf.section_named(unnamed[1])
    if section:
        return list(_walk(elf, _all_of(section))) if is_constant(section) else None
    symbol = next((each for each in elf.symbols_named(name) if each.section), None)
    if not (symbol and symbol.section):
        return None
    is_among_code = symbol.section.is_code and symbol.kind == "object" and symbol.size
    is_fixed = is_constant(symbol.section) or is_among_code
    return list(_walk(elf, _extent_of(symbol))) if is_fixed else None


def _walk(elf: Elf, first: _Extent) -> Iterator[Hashable]:
    """An object that is pointed to goes by the order in which it is met."""
    queue, numbers = [first], {first: 0}
    for section, span in queue:
        data = bytearray(elf.read(section, span.start, len(span)))
        for each in elf.relocations(section, span.start, span.stop):
            at = each.address - span.start
            data[at : at + 8 * elf.is_linked] = bytes(8 * elf.is_linked)
            pointee, offset = _pointee(elf, each)
            if isinstance(pointee, tuple) and pointee not in numbers:
                numbers[pointee] = len(queue)
                queue.append(pointee)
            yield at, numbers[pointee] if isinstance(pointee, tuple) else pointee, offset
        yield bytes(data)


def _pointee(elf: Elf, relocation: Relocation) -> tuple[_Extent | str, int]:
    """Constant data by its extent, and anything else by its name; then the offset from it."""
    symbol = relocation.symbol
    address = symbol.address + relocation.addend
    section = symbol.section if symbol.name or not elf.is_linked else elf.section_at(address)
    if section is None:
        return symbol.name, relocation.addend
    holders = (
        each
        for each in elf.symbols_before(section, address)
        if address < each.end and not each.name.startswith(LINE_MARK)
    )
    owner = symbol if symbol.size else next(holders, None)
    if section.is_code and not elf.is_linked and not (owner and owner.address == address):
        return section.name, 0  # a case of some function's `switch`
    if not is_constant(section):
        return (owner.name, address - owner.address) if owner else (section.name, address)
    if owner:
        return _extent_of(owner), address - owner.address
    # Where every object has a symbol, what has none is a string literal.
    is_literal = section.flags & SH_FLAGS.SHF_STRINGS or elf.section_named(".symtab")
    is_exact = "PC" not in relocation.kind and section.entry_size < 2
    if is_literal and is_exact and (string := _string_at(elf, section, address)):
        return (section, string), 0
    return _all_of(section), address - section.address


def _all_of(section: Section) -> _Extent:
    return section, range(section.address, section.end)


def _string_at(elf: Elf, section: Section, address: int) -> range | None:
    start = section.offset + address - section.address
    text = _STRING.match(elf.image, start)
    is_wide = text and len(text[0]) < 3 and not section.flags & SH_FLAGS.SHF_STRINGS
    if not text or is_wide or not section.address <= address <= section.end - len(text[0]):
        return None
    return range(address, address + len(text[0]))


def _extent_of(symbol: ElfSymbol) -> _Extent:
    """A label with no size may stand for all that follows it."""
    assert symbol.section
    end = min(symbol.end, symbol.section.end) if symbol.size else symbol.section.end
    return symbol.section, range(symbol.address, end)
