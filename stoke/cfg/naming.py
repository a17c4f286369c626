"""What an instruction refers to outside its function, by a name that holds in another file."""

from capstone import x86

from stoke.cfg.steps import Step
from stoke.isa.code.decode import CODE_ORIGIN
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Symbol
from stoke.read.elf.file import LINE_MARK, Elf, Relocation, Section
from stoke.read.elf.references import UNKNOWN_SIZE, Reference, behind_stub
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


def name_at(elf: Elf, section: Section | None, address: int) -> Reference:
    if section and (name := behind_stub(elf, section, address)):
        return Symbol(name), 0
    found = elf.symbols_before(section, address) if section else []
    for symbol in sorted(found, key=lambda each: each.is_local):
        is_inside = address == symbol.address or address < symbol.end
        if is_inside and not (symbol.name.startswith(LINE_MARK) or symbol.is_ifunc):
            return Symbol(symbol.reference), address - symbol.address
    return Symbol(f"sub_{address:x}" if elf.is_linked else "unnamed"), 0
