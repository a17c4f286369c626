"""Writes the table of opcodes with LLVM's assembler: `python -m stoke.isa.code.generate`.

Run it after adding an extended form. It needs an x86-64 host, which the table's users do not.
"""

import io
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile
from llvmlite import binding

from stoke.isa.code.evex import fields_of
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.opcodes import TABLE, Opcode, Selector, format_row
from stoke.isa.code.syntax import text_of
from stoke.isa.compiled.host import host_machine
from stoke.isa.forms.form import Form, evex_twins
from stoke.isa.forms.operands import Category, Immediate, Kind, Memory, Operand
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.semantics import extended_forms

_SLOT = 16  # bytes for each instruction
_DISPLACEMENT = 64  # which every scale divides
# Encodings that other assemblers choose: those of the second form, with memory for its register.
_ALSO = {"vmovq v128, m64": "vmovq v128, r64", "vmovq m64, v128": "vmovq r64, v128"}


def generate_table() -> str:
    plain = (form for form in extended_forms() if form.is_vex and form.plain is form)
    wanted = [*((form, form.is_evex) for form in plain), *((form, True) for form in evex_twins())]
    lines = ["{evex} " * is_evex + text_of(_sample(form)) for form, is_evex in wanted]
    codes = zip(wanted, assemble_each(lines), strict=True)
    rows = sorted(_row(form, code) for (form, _), code in codes)
    for name, other in _ALSO.items():
        [row] = (each for each in rows if each.form == other)
        rows.append(
            row._replace(form=name, selector=row.selector._replace(has_memory=True), scale=8)
        )
    header = "\t".join(["form", "fields", *Selector._fields, "extension", "scale"])
    return "".join(f"{line}\n" for line in (header, *map(format_row, rows)))


def assemble_each(lines: list[str]) -> Iterator[bytes]:
    """Each instruction's bytes, with padding after them. An error ends the process."""
    machine = host_machine(0)
    binding.initialize_native_asmparser()
    text = "".join(f"{line}\\0A.balign {_SLOT}, 0\\0A" for line in lines)
    module = binding.parse_assembly(f'module asm ".intel_syntax noprefix\\0A{text}"')
    section = ELFFile(io.BytesIO(machine.emit_object(module))).get_section_by_name(".text")
    assert section
    code = section.data()
    return (code[start : start + _SLOT] for start in range(0, len(code), _SLOT))


def _number(kind: Kind, position: int) -> int:
    """Above 7, where it can be, so that it is not taken for a part of the opcode."""
    return position + (1 if kind.category is Category.MASK else 9)


def _sample(form: Form) -> Instruction:
    def operand(position: int, kind: Kind) -> Operand:
        if kind.category is Category.MEMORY:
            return Memory(kind.width, REGISTERS["rax"], displacement=_DISPLACEMENT)
        if kind.category is Category.IMMEDIATE:
            return Immediate(0x7B)
        return kind.registers[_number(kind, position)]

    return Instruction(form, tuple(operand(*each) for each in enumerate(form.kinds)))


def _row(form: Form, code: bytes) -> Opcode:
    fields = fields_of(code)
    assert fields, form
    modrm, displacement = code[fields.modrm_offset :][:2]
    places = {fields.reg: "r", fields.vvvv: "v", modrm & 7 | fields.high_bits << 3: "m"}
    letters = "".join(
        {Category.MEMORY: "m", Category.IMMEDIATE: "i"}.get(kind.category)
        or places[_number(kind, position)]
        for position, kind in enumerate(form.kinds)
    )
    scale = _DISPLACEMENT // displacement if fields.selector.has_memory else 1
    return Opcode(form.name, fields.selector, letters, fields.reg * ("r" not in letters), scale)


if __name__ == "__main__":
    Path(__file__).with_name(TABLE).write_text(generate_table())
