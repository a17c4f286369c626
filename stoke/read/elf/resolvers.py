"""The functions that the resolver of an indirect function (IFUNC) chooses from."""

from collections.abc import Iterator

import capstone
from capstone import x86

from stoke.read.elf.file import Elf, ElfSymbol, Section

_FIELD_SIZE = 4


def choices_of(elf: Elf, resolver: ElfSymbol) -> list[str]:
    """Each by its name, or else by its address."""
    choices = []
    for section, address in _addresses_taken(elf, resolver):
        if section and section.is_code:
            symbols = elf.symbols_within(section, address, address + 1)
            names = (each.name for each in symbols if each.name != resolver.name)  # an old version
            choices.append(next(names, f"{address:#x}"))
    return list(dict.fromkeys(choices))


def _addresses_taken(elf: Elf, resolver: ElfSymbol) -> Iterator[tuple[Section | None, int]]:
    section = resolver.section
    assert section
    sweep = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    sweep.detail = True
    for raw in sweep.disasm(elf.read(section, resolver.address, resolver.size), resolver.address):
        end = raw.address + raw.size
        if raw.group(capstone.CS_GRP_BRANCH_RELATIVE):
            continue
        if relocations := elf.relocations(section, raw.address, end):
            symbol, addend = relocations[0].symbol, relocations[0].addend
            yield symbol.section, symbol.address + addend + _FIELD_SIZE * ("rip" in raw.op_str)
        elif raw.mnemonic == "lea" and raw.operands[1].mem.base == x86.X86_REG_RIP:
            address = end + raw.operands[1].mem.disp
            yield elf.section_at(address) if elf.is_linked else section, address
