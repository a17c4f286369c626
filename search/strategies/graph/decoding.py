"""From the chain's allocation to instructions, with the stack frame laid out."""

from dataclasses import replace

from stoke.isa.code.constants import constant_operand
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.operands import Memory, Operand
from stoke.isa.forms.registers import REGISTERS, part_of
from stoke.search.strategies.graph.layout import (
    AS_IMMEDIATE,
    IN_REGISTER,
    MOST_INPUTS,
    NONE,
    SLOT_BYTES,
    GraphChain,
)
from stoke.search.strategies.graph.tables import Tables
from stoke.search.strategies.graph.templates import LOCATIONS

_RSP, _RBP = REGISTERS["rsp"], REGISTERS["rbp"]


class Decoder:
    """From the entry rsp down come the pushes, the slots that the target had, and the spills."""

    def __init__(self, tables: Tables, chain: GraphChain) -> None:
        self._tables, self._chain = tables, chain
        memories = [each.pattern.memory for each in tables.templates]
        offsets = (each.displacement for each in memories if each and each.base == _RSP)
        self._inherited = -min(0, *offsets)
        self._known: dict[bytes, Instruction] = {}  # most are the same from one walk to the next

    def body(self, code: Array) -> list[Instruction]:
        chain = self._chain
        has_frame = self._tables.keeps_frame_pointer and (chain.saved or chain.slot_count)
        pushes = int(chain.saved).bit_count() + bool(has_frame)
        padding = -8 * pushes % 16 if self._inherited else 0
        depth = padding + self._inherited + SLOT_BYTES * int(chain.slot_count)
        lowered = depth + -depth % 8 if depth > chain.red_zone else 0

        def moved(operand: Operand) -> Operand:
            if not (isinstance(operand, Memory) and operand.base == _RSP):
                return operand
            shift = -padding if operand.displacement < 0 else 8 * pushes
            return replace(operand, displacement=operand.displacement + shift + lowered)

        code = code[code["template"] != chain.move_rsp]
        keys = code.view(f"V{code.itemsize}").tolist()
        body = [self._known.get(key) or self._decode(key, code[at]) for at, key in enumerate(keys)]
        if has_frame:
            body = [build("push", _RBP), *body, build("pop", _RBP)]
        if lowered or padding or pushes:
            body = [
                Instruction(each.form, tuple(map(moved, each.operands)))
                if each.memory and each.memory.base == _RSP
                else each
                for each in body
            ]
        for at, distance in ((len(body) - pushes, lowered), (pushes, -lowered)) if lowered else ():
            body.insert(at, build("lea", _RSP, Memory(0, _RSP, displacement=distance)))
        if has_frame:
            body.insert(1, build("mov", _RBP, _RSP))
        return body

    def _decode(self, key: bytes, allocated: Array) -> Instruction:
        index, number, slot, mode, address, numbers = allocated.item()
        template, folded = self._tables.templates[index], None
        inputs = zip(template.inputs, numbers, strict=False)
        outputs = zip(template.outputs, numbers[MOST_INPUTS:], strict=False)
        registers = {port: LOCATIONS[each] for port, each in (*inputs, *outputs)}
        if mode != IN_REGISTER:
            folded = self._folded(number, mode, slot, address)
        self._known[key] = template.instruction(registers, folded)
        return self._known[key]

    def _folded(self, number: int, mode: int, slot: int, address: Array) -> Memory | int | None:
        value = self._tables.virtual_registers[number]
        if mode == AS_IMMEDIATE:
            return value.constant
        if slot != NONE:
            size = int(self._tables.values["slot_size"][number])
            return Memory(0, _RSP, displacement=-self._inherited - SLOT_BYTES * slot - size)
        if not (source := value.load and value.load.memory):
            return constant_operand(value.constant or 0, 64)
        registers = iter(address)
        base, index = (
            part_of(LOCATIONS[next(registers)], each.width) if each and each != _RSP else each
            for each in (source.base, source.index)
        )
        return replace(source, base=base, index=index)
