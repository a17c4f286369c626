"""What an instruction refers to outside its function, by a name that holds in another file."""

import re

from capstone import x86

from stoke.cfg.steps import Step
from stoke.isa.code.decode import CODE_ORIGIN
from stoke.isa.forms.operands import Symbol
from stoke.read.elf.file import Elf, Relocation, Section
from stoke.read.elf.references import LINE_MARK, Reference
from stoke.read.function import Function

_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)
_LONGEST_STUB = 11


def destination_of(function: Function, step: Step) -> Reference:
    """Of a direct jump or call."""
    assert step.reached
    for each in step.relocations:
        if each.symbol.name:
            return Symbol(each.symbol.name), each.addend + step.end - each.address
    section, address = step.reached.section, step.reached.address
    is_past_file = section is not None and not section.address <= address < section.end
    if function.elf is None or is_past_file:
        return CODE_ORIGIN, address - function.address
    return _code_at(function.elf, section, address)


def data_of(function: Function, step: Step) -> Reference:
    """What it reaches through rip. Raises `UnsupportedError` for an unusual relocation."""
    if step.instruction and (memory := step.instruction.memory) and memory.symbol:
        return memory.symbol, memory.displacement
    raw = step.raw
    distance = next(each.mem.disp for each in raw.operands if each.type == x86.X86_OP_MEM)
    return function.symbolize(step.address + raw.modrm_offset + 1, step.end + distance)


def other_relocations(step: Step) -> list[Relocation]:
    """Those that neither `destination_of` nor `data_of` tells of."""
    field = step.address + step.raw.modrm_offset + 1 if step.uses_rip else None
    return [each for each in step.relocations if not step.is_direct and each.address != field]


def _code_at(elf: Elf, section: Section | None, address: int) -> Reference:
    if (
        section
        and section.name.startswith(".plt")
        and (name := _behind_stub(elf, section, address))
    ):
        return Symbol(name), 0
    for symbol in elf.symbols_before(section, address) if section else []:
        is_inside = address == symbol.address or address < symbol.address + symbol.size
        if is_inside and not symbol.name.startswith(LINE_MARK):
            return Symbol(symbol.name), address - symbol.address
    return Symbol(f"sub_{address:x}" if elf.is_linked else "unnamed"), 0


def _behind_stub(elf: Elf, section: Section, address: int) -> str | None:
    stub = _STUB.match(elf.read(section, address, min(_LONGEST_STUB, section.end - address)))
    if not stub:
        return None
    slot = address + stub.end() + int.from_bytes(stub[1], "little", signed=True)
    return next((each.symbol.name for each in elf.relocations(section, slot, slot + 1)), None)
