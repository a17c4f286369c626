"""What an instruction refers to outside its function, by a name that holds in another file."""

import re
from collections.abc import Hashable
from functools import lru_cache

from capstone import x86

from stoke.cfg.steps import Step
from stoke.isa.code.decode import CODE_ORIGIN
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Symbol
from stoke.read.elf.contents import contents_of
from stoke.read.elf.file import LINE_MARK, Elf, Relocation, Section
from stoke.read.elf.references import UNKNOWN_SIZE, Reference, behind_stub, is_made_up, split_suffix
from stoke.read.function import Function


def destination_of(function: Function, step: Step) -> Reference:
    """Of a direct jump or call."""
    assert step.reached
    for each in step.relocations:
        if each.symbol.name:
            return Symbol(each.symbol.reference), each.addend + step.end - each.address
    section, address = step.reached.section, step.reached.address
    is_past_file = section is not None and not section.address <= address < section.end
    if function.elf is None or is_past_file:
        return CODE_ORIGIN, address - function.address
    return name_at(function.elf, section, address)


def data_of(function: Function, step: Step) -> Reference | None:
    """What it reaches through rip. None if its relocation is not one that we can name."""
    if step.instruction and (memory := step.instruction.memory) and memory.symbol:
        return memory.symbol, memory.displacement
    raw = step.raw
    memory = next(each for each in raw.operands if each.type == x86.X86_OP_MEM)
    field = step.address + raw.modrm_offset + 1
    size = 0 if step.mnemonic == "lea" else UNKNOWN_SIZE
    try:
        return function.symbolize(field, step.end + memory.mem.disp, size)
    except UnsupportedError:
        return None


def other_relocations(step: Step) -> list[Relocation]:
    """Those that neither `destination_of` nor `data_of` tells of."""
    field = step.address + step.raw.modrm_offset + 1 if step.uses_rip else None
    return [each for each in step.relocations if not step.is_direct and each.address != field]


def identity_of(function: Function, step: Step) -> Hashable:
    """What the instruction is wherever it stands, with any read-only data that it names."""
    if step.is_direct:
        return str(step.raw.mnemonic), step.raw.addr_size  # which picks the counter of `loop`
    elf, data = function.elf, data_of(function, step) if step.uses_rip else None
    parts: list[Hashable] = [re.sub(r"\[rip[^\]]*", "[rip", step.text) if data else step.text, data]
    if data and data[0].data is None:
        name = split_suffix(data[0])[0]
        section = step.reached.section if step.reached and is_made_up(name) else None
        parts.append(_contents(elf, name, section))
    for each in other_relocations(step) if data else step.relocations:
        symbol = each.symbol
        section = None if symbol.name else symbol.section
        name = section.name if section else symbol.reference
        parts.append((each.kind, name, each.addend, _contents(elf, symbol.name, section)))
    return tuple(parts)


@lru_cache(maxsize=64)
def _contents(elf: Elf | None, name: str, section: Section | None) -> tuple[Hashable, ...]:
    return tuple((elf and contents_of(elf, name, section)) or ())


def name_at(elf: Elf, section: Section | None, address: int) -> Reference:
    if section and (name := behind_stub(elf, section, address)):
        return Symbol(name), 0
    found = elf.symbols_before(section, address) if section else []
    for symbol in sorted(found, key=lambda each: each.is_local):
        is_inside = address == symbol.address or address < symbol.end
        if is_inside and not (symbol.name.startswith(LINE_MARK) or symbol.is_ifunc):
            return Symbol(symbol.reference), address - symbol.address
    return Symbol(f"sub_{address:x}" if elf.is_linked else "unnamed"), 0
