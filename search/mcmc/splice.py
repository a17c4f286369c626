"""Adds slots to a graph, whatever rows they work on."""

from stoke.isa.bitvector.operators import mask
from stoke.isa.code.instruction import Instruction
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.operands import Category, Immediate, Kind, Memory, Operand
from stoke.isa.forms.registers import REGISTERS, part_of
from stoke.isa.forms.roles import Port
from stoke.isa.ir.builder import Builder
from stoke.isa.ir.graph import BASE, INDEX, Value, input_ports
from stoke.isa.ir.moves import vector_register
from stoke.search.engine.data import Data
from stoke.search.engine.layout import NUMBER_OF_LOCATION, ZERO
from stoke.search.engine.slots import form_of


def emit_slot(
    builder: Builder, slot: Array, values: dict[int, Value], data: Data | None = None
) -> None:
    """`values` holds what is in each row, and is updated. The slot may read only constants."""

    def row_of(port: Port) -> int:
        if isinstance(port, int):
            return int(slot["registers"][port])
        return NUMBER_OF_LOCATION.get(port, ZERO)

    form = form_of(slot)
    pattern = Instruction(form, tuple(_operand(slot, kind, data) for kind in form.kinds))
    rows = {port: row_of(port) for port in input_ports(pattern)}
    if pattern.memory:
        parts = {BASE: int(slot["base_row"]), INDEX: int(slot["index_row"])}
        rows |= {port: row for port, row in parts.items() if row != ZERO}
    inputs = {port: values.setdefault(row, Value()) for port, row in rows.items()}
    for port, value in builder.emit(pattern, inputs).items():
        values[row_of(port)] = value


def _operand(slot: Array, kind: Kind, data: Data | None) -> Operand:
    if kind.only:
        return kind.only
    if kind.category is Category.IMMEDIATE:
        return Immediate(int(slot["immediate"]) & mask(kind.width))
    if kind.category is Category.VECTOR:
        return vector_register(kind.width)
    if kind.category in (Category.MASK, Category.WRITE_MASK):
        return REGISTERS["k1"]
    if kind.category is Category.MEMORY and data:
        return data.operand(slot, kind)
    if kind.category is Category.ADDRESS:
        base, index = (
            None if slot[part] == ZERO else REGISTERS["rax"] for part in ("base_row", "index_row")
        )
        scale = 1 << int(slot["shift"]) if index else 1
        return Memory(0, base, index, scale, int(slot["displacement"]))
    return part_of("rax", kind.width, 8 if kind.category is Category.HIGH_BYTE else 0)
