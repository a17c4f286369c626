"""Between instructions and the slots that compiled code works on."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

import numpy as np

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.compiled.struct import Array, dtype_of
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.form import Form
from stoke.isa.forms.operands import Category, Immediate, Kind, Memory, Operand
from stoke.isa.forms.registers import FS_BASE, GENERAL, MASKS, VECTOR, Register, part_of
from stoke.search.engine.build import load_engine
from stoke.search.engine.data import Data, constant_of
from stoke.search.engine.layout import (
    FIRST_SYMBOL,
    MASK_FILE,
    NUMBER_OF_LOCATION,
    ROW_OF,
    SPLAT,
    VECTOR_FILE,
    ZERO,
    Slot,
    unpacked,
)

_MOST_REMEMBERED = 4096


def to_slots(instructions: Iterable[Instruction], data: Data) -> Array:
    """They still have to be sealed."""
    if len(known := data.slot_bytes) > _MOST_REMEMBERED:
        known.clear()
    joined = b"".join(
        known.get(x) or known.setdefault(x, _slot_bytes(x, data)) for x in instructions
    )
    return np.frombuffer(bytearray(joined), dtype_of(Slot))


def _slot_bytes(instruction: Instruction, data: Data) -> bytes:
    slot = np.zeros((), dtype_of(Slot))
    slot["form"] = load_engine().number_of(instruction.form)
    for position, operand in enumerate(instruction.operands):
        if isinstance(operand, Register):
            slot["registers"][position] = NUMBER_OF_LOCATION[operand.location]
        elif isinstance(operand, Immediate):
            slot["immediate"] = signed(operand.value, instruction.form.kinds[position].width)
    slot["constant"] = constant = data.entry_read_by(instruction)
    if constant == SPLAT:
        slot["immediate"] = signed(constant_of(instruction) or 0, 64)
    memory = Memory(0) if constant else instruction.memory or Memory(0)
    slot["base_row"], slot["index_row"] = (
        ROW_OF[register.location] if register else ZERO for register in (memory.base, memory.index)
    )
    if memory.symbol:
        if memory.symbol not in data.symbols:
            raise UnsupportedError(f"the target does not use {memory.symbol.name}")
        slot["base_row"] = FIRST_SYMBOL + data.symbols.index(memory.symbol)
    slot["segment_row"] = ROW_OF[FS_BASE] if memory.thread_local else ZERO
    slot["shift"] = memory.scale.bit_length() - 1
    slot["displacement"] = memory.displacement
    slot["unused_address_bits"] = 64 - min((r.width for r in memory.registers), default=64)
    return slot.tobytes()


def form_of(slot: Array) -> Form:
    return load_engine().forms[slot["form"]]


def to_instructions(slots: Array, data: Data) -> list[Instruction]:
    """Raises `UnsupportedError` if a slot is no real instruction."""
    instructions = []
    for slot in slots:
        form = form_of(slot)
        operands = (_operand(slot, n, kind, data) for n, kind in enumerate(form.kinds))
        instructions.append(build(form.mnemonic, *operands))
    return instructions


def _operand(slot: Array, position: int, kind: Kind, data: Data) -> Operand:
    if kind.only:
        return kind.only
    if kind.category is Category.IMMEDIATE:
        return Immediate(int(slot["immediate"]))
    if kind.category is Category.VECTOR:
        return part_of(VECTOR[slot["registers"][position] - VECTOR_FILE], kind.width)
    if kind.category in (Category.MASK, Category.WRITE_MASK):
        return part_of(MASKS[slot["registers"][position] - MASK_FILE], kind.width)
    if kind.category not in (Category.MEMORY, Category.ADDRESS):
        offset = 8 if kind.category is Category.HIGH_BYTE else 0
        return part_of(GENERAL[slot["registers"][position]], kind.width, offset)
    if slot["constant"]:
        return data.operand(slot, kind)
    base_row, width = int(slot["base_row"]), 64 - int(slot["unused_address_bits"])
    base, index = (
        part_of(GENERAL[row], width) if row < len(GENERAL) else None
        for row in (base_row, slot["index_row"])
    )
    return Memory(
        kind.width,
        base,
        index,
        scale=1 << int(slot["shift"]) if index else 1,
        displacement=int(slot["displacement"]),
        symbol=data.symbols[base_row - FIRST_SYMBOL] if base_row >= FIRST_SYMBOL else None,
        thread_local=bool(slot["segment_row"] != ZERO),
        copies=kind.copies,
    )


def union_of(slots: Array, field: str) -> int:
    """All that the slots read, write or kill."""
    return reduce(or_, map(unpacked, slots[field].tolist()), 0)


def live_before(slots: Array, live_after: int) -> int:
    live = live_after
    for reads, kills in slots[["reads", "kills"]][::-1].tolist():
        live = live & ~unpacked(kills) | unpacked(reads)
    return live


def members(locations: int) -> list[int]:
    return [row for row in range(locations.bit_length()) if locations >> row & 1]
