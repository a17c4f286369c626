"""How much read-only data goes with an address."""

from functools import lru_cache

from elftools.elf.constants import SH_FLAGS

from stoke.isa.code.decode import sweep
from stoke.read.elf.file import LINE_MARK, Elf, ElfSymbol, Section

_LINKERS_OWN = (".eh_frame", ".gcc_except_table", ".interp", ".sframe")


def holds_data(section: Section) -> bool:
    """Whether it is for the program's own variables or constants."""
    is_plain = section.kind in ("SHT_PROGBITS", "SHT_NOBITS") and not section.is_code
    return is_plain and not section.name.startswith(_LINKERS_OWN)


def section_for_pointer(elf: Elf, address: int) -> Section | None:
    """Of a linked file. A pointer just outside the program's constants belongs to them."""
    holder, constants = elf.section_at(address), elf.section_named(".rodata")
    if constants is None or (holder and not holder.name.startswith(_LINKERS_OWN)):
        return holder
    earlier = (each.end for each in elf.sections if each.is_loaded and each.end < constants.end)
    return constants if max(earlier, default=0) <= address <= constants.end else holder


def extent_of(elf: Elf, section: Section, address: int, owner: ElfSymbol | None) -> range | None:
    """The constants that a pointer may reach, if it is one to constants. `owner` is certain."""
    if not section.is_read_only or section.name.startswith(_LINKERS_OWN):
        return None
    if section.is_code and not (owner and owner.kind == "object" and owner.size):
        return None if owner and owner.is_function else _data_between_code(elf, section, address)
    if owner and owner.size:
        return range(owner.address, min(owner.end, section.end))
    if section.flags & SH_FLAGS.SHF_STRINGS and section.entry_size == 1 and not elf.is_linked:
        # The linker moves each string on its own, so no code can count on its neighbours.
        strings = elf.contents(section)
        start = owner.address if owner else strings.rfind(0, 0, max(address, 0)) + 1
        return range(start, strings.find(0, start) + 1)
    return range(section.address, section.end)


def fixed_bytes(elf: Elf, section: Section, address: int, size: int) -> bytes | None:
    """None if they are not all there, or if the linker has yet to fill some in."""
    if not section.address <= address < address + size <= section.end:
        return None
    for relocation in elf.relocations(section, max(address - 7, 0), address + size):
        if relocation.address + (4 if relocation.kind.endswith(("32", "32S")) else 8) > address:
            return None
    return elf.read(section, address, size)


def _data_between_code(elf: Elf, section: Section, address: int) -> range | None:
    """Only assembler text shows which bytes of a code section are no instructions."""
    marks = [] if elf.is_linked else _instruction_starts(elf, section)
    if not marks or address in marks:
        return None
    end = min((each for each in marks if each > address), default=section.end)
    last = max((each for each in marks if each < address), default=None)
    if last is None:
        return range(end)
    # The data starts after the last instruction, or at the best aligned end of the nops after it.
    starts: list[int] = []
    for at, size, mnemonic, _ in sweep(elf.read(section, last, address - last), last):
        if starts and mnemonic != "nop":
            break
        if starts or mnemonic in ("ret", "jmp", "ud2", "int3"):
            starts.append(at + size)
    return range(max(starts, key=lambda each: each & -each), end) if starts else None


@lru_cache(maxsize=4)
def _instruction_starts(elf: Elf, section: Section) -> list[int]:
    symbols = elf.symbols_within(section, 0, section.end)
    return [each.address for each in symbols if each.name.startswith(LINE_MARK)]
