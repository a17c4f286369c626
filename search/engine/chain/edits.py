"""Edits of a program's slots, which moves are made of."""

from stoke.isa.compiled.jit import compiled
from stoke.search.engine.chain.locations import only
from stoke.search.engine.chain.operands import seal
from stoke.search.engine.chain.pointers import form_at
from stoke.search.engine.layout import (
    ALL_FILES,
    MAX_OPERANDS,
    VECTOR_FILE,
    Chain,
    Locations,
    Slot,
    SlotArray,
)


@compiled
def copy_code(source: SlotArray, destination: SlotArray, start: int) -> None:
    for position in range(start, source.length):
        destination.slots[position] = source.slots[position]
    destination.length = source.length


@compiled
def open_slot(code: SlotArray, at: int) -> None:
    for position in range(code.length, at, -1):
        code.slots[position] = code.slots[position - 1]
    code.length += 1
    code.slots[at].immediate = code.slots[at].displacement = 0


@compiled
def close_slot(code: SlotArray, at: int) -> None:
    code.length -= 1
    for position in range(at, code.length):
        code.slots[position] = code.slots[position + 1]


@compiled
def relocate(code: SlotArray, source: int, destination: int) -> None:
    """Moves one slot past its neighbours, by way of the first empty one."""
    step = 1 if destination > source else -1
    code.slots[code.length] = code.slots[source]
    for position in range(source, destination, step):
        code.slots[position] = code.slots[position + step]
    code.slots[destination] = code.slots[code.length]


@compiled
def _renamed(row: int, old: int, new: int, back: int) -> int:
    return new if row == old else back if row == new else row


@compiled
def rename(chain: Chain, slot: Slot, old: int, new: int, back: int, operands: int) -> bool:
    """`old` becomes `new`, and `new` becomes `back`, in the address and in these operands."""
    for position in range(MAX_OPERANDS):
        if operands >> position & 1:
            slot.registers[position] = _renamed(slot.registers[position], old, new, back)
    if old < VECTOR_FILE:
        slot.base_row = _renamed(slot.base_row, old, new, back)
        slot.index_row = _renamed(slot.index_row, old, new, back)
    return seal(chain, slot)


@compiled
def exchange_registers(chain: Chain, code: SlotArray, start: int, a: int, b: int) -> bool:
    is_valid = True
    for position in range(start, code.length):
        slot = code.slots[position]
        if (slot.reads | slot.writes) & (only(a) | only(b)):
            is_valid &= rename(chain, slot, a, b, a, -1)
    return is_valid


@compiled
def reconnect(chain: Chain, code: SlotArray, start: int, old: int, new: int) -> bool:
    """Whatever uses the value in `old`, or updates it in place, takes `new` instead."""
    is_valid = True
    for position in range(start, code.length):
        slot = code.slots[position]
        form = form_at(chain, slot.form)
        inputs = form.read_operands | form.kept_operands
        if slot.reads & only(old) or slot.writes & ~slot.kills & only(old):
            is_valid &= rename(chain, slot, old, new, new, inputs)
        if slot.kills & only(old):
            break
    return is_valid


@compiled
def next_reader(code: SlotArray, start: int, locations: Locations) -> int:
    """The program's length, if there is none."""
    position = start
    while position < code.length and not code.slots[position].reads & locations:
        position += 1
    return position


@compiled
def registers_read(slot: Slot) -> Locations:
    return slot.reads & ALL_FILES
