"""The bytes of EVEX instructions and of the extended VEX ones, both ways, from `opcodes`.

Keystone lacks many of them, and Capstone misreads or rejects others. Whatever sets a field that
the instruction does not use is refused: a CPU may ignore it, or fault.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.opcodes import Opcode, Selector, by_form, by_selector
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.form import form_named
from stoke.isa.forms.operands import (
    ROUNDINGS,
    Category,
    Decorator,
    Immediate,
    Kind,
    Memory,
    Operand,
    Symbol,
)
from stoke.isa.forms.registers import GENERAL, MASKS, REGISTERS, VECTOR, Register, part_of

RIP = Symbol("rip")  # in a decoded address, the end of the instruction

_EVEX, _VEX3, _VEX2 = 0x62, 0xC4, 0xC5
_FS, _ADDRESS_SIZE = 0x64, 0x67
_PREFIXES = bytes([0x26, 0x2E, 0x36, 0x3E, _FS, _ADDRESS_SIZE])
_FILES = {Category.GENERAL: GENERAL, Category.VECTOR: VECTOR, Category.MASK: MASKS}
_NUMBERS = {name: number for file in _FILES.values() for number, name in enumerate(file)}
_SIB, _NO_BASE, _NO_INDEX = 4, 5, 4


class Fields(NamedTuple):
    """An instruction up to its ModRM byte, with the inverted bits put right."""

    selector: Selector
    reg: int
    vvvv: int
    high_bits: int  # X and B, which extend the registers of r/m
    modrm_offset: int
    mask: int = 0
    zeroes: int = 0
    embeds: int = 0  # a broadcast or a rounding


def fields_of(code: bytes) -> Fields | None:
    """None if the code starts with no VEX or EVEX instruction."""
    body = code.lstrip(_PREFIXES)
    size = {_VEX2: 2, _VEX3: 3, _EVEX: 4}.get(body[0] if body else 0)
    if not size or len(body) < size + 2 or (size == 4 and not body[2] & 4):
        return None
    first, second = (body[1] & 0x80 | 0x61, body[1] & 0x7F) if size == 2 else body[1:3]
    opcode, modrm = body[size : size + 2]
    selector = Selector(
        size == 4, first & 31, second & 3, second >> 7, second >> 2 & 1, opcode, modrm < 0xC0
    )
    reg, offset = modrm >> 3 & 7 | ~first >> 4 & 8, len(code) - len(body) + size + 1
    fields = Fields(selector, reg, ~second >> 3 & 15, ~first >> 5 & 3, offset)
    if size < 4:
        return fields
    third = body[3]
    return fields._replace(
        selector=selector._replace(map=first & 15, length=third >> 5 & 3),
        reg=reg | ~first & 16,
        vvvv=fields.vvvv | ~third << 1 & 16,
        mask=third & 7,
        zeroes=third >> 7,
        embeds=third >> 4 & 1,
    )


def decode_extended(code: bytes) -> tuple[Instruction, int] | None:
    """The first instruction and its size, or None if it is none of these."""
    if fields := fields_of(code):
        for row, decorators in _candidates(fields):
            with suppress(UnsupportedError, IndexError, struct.error):  # also where the bytes end
                return _decoded(code, fields, row, decorators)
    return None


def _candidates(fields: Fields) -> Iterator[tuple[Opcode, list[Operand]]]:
    """A rounding takes the place of the length, which is then the longest or that of a scalar."""
    selector, roundings = fields.selector, list[list[Operand]]([[]])
    selectors = [selector]
    if fields.embeds and not selector.has_memory:
        selectors = [selector._replace(length=each) for each in (2, 0)]
        roundings = [[ROUNDINGS[selector.length]], [Decorator.NO_EXCEPTIONS]]
    masking: list[Operand] = [REGISTERS[MASKS[fields.mask]]] * bool(fields.mask)
    masking += [Decorator.ZEROING] * fields.zeroes
    for row in (row for each in selectors for row in by_selector().get(each, ())):
        if ("r" in row.fields or fields.reg == row.extension) and (
            "v" in row.fields or not fields.vvvv
        ):
            yield from ((row, masking + rounding) for rounding in roundings)


def _decoded(
    code: bytes, fields: Fields, row: Opcode, decorators: list[Operand]
) -> tuple[Instruction, int]:
    form, size = form_named(row.form), fields.modrm_offset + 1
    high_bits = fields.high_bits
    numbers = {"r": fields.reg, "v": fields.vvvv, "m": code[size - 1] & 7 | high_bits << 3}
    if not (fields.selector.is_evex or fields.selector.has_memory or high_bits < 2):
        raise UnsupportedError("VEX has no such register")
    operands: list[Operand] = []
    for kind, field in zip(form.kinds, row.fields, strict=True):
        if kind.category is Category.MEMORY:
            if fields.embeds:
                kind = replace(kind, width=form.lane, copies=max(2, kind.width // form.lane))
            memory, size = _memory(
                code, fields, kind, kind.width // 8 if fields.embeds else row.scale
            )
            operands.append(memory)
        elif field == "i":
            operands.append(Immediate(code[size]))
            size += 1
        else:
            operands.append(part_of(_FILES[kind.category][numbers[field]], kind.width))
    instruction = build(form.mnemonic, *operands, *decorators)
    if instruction.form.plain is not form:
        raise UnsupportedError("it takes no broadcast")
    return instruction, size


def _memory(code: bytes, fields: Fields, kind: Kind, scale: int) -> tuple[Memory, int]:
    """With the offset of what follows the address."""
    at, prefixes = fields.modrm_offset, code[: len(code) - len(code.lstrip(_PREFIXES))]
    width = 32 if _ADDRESS_SIZE in prefixes else 64
    mode, base = code[at] >> 6, code[at] & 7
    memory = Memory(kind.width, thread_local=_FS in prefixes, copies=kind.copies)
    if base == _SIB:
        at += 1
        base, index = code[at] & 7, code[at] >> 3 & 7 | fields.high_bits << 2 & 8
        if index != _NO_INDEX:
            memory = replace(
                memory, index=part_of(GENERAL[index], width), scale=1 << (code[at] >> 6)
            )
    elif (mode, base) == (0, _NO_BASE):
        memory = replace(memory, symbol=RIP)
    if (mode, base) != (0, _NO_BASE):
        memory = replace(memory, base=part_of(GENERAL[base | fields.high_bits << 3 & 8], width))
    if len(set(prefixes) - {_ADDRESS_SIZE}) > 1 or (width == 32 and not memory.registers):
        raise UnsupportedError("these prefixes are not modelled")
    if mode == 1:
        return replace(memory, displacement=signed(code[at + 1], 8) * scale), at + 2
    if mode == 0 and memory.base:
        return memory, at + 1
    return replace(memory, displacement=struct.unpack_from("<i", code, at + 1)[0]), at + 5


def encode_extended(instruction: Instruction) -> bytes:
    """The displacement of a symbol is left for `encode` to fill in."""
    form, memory, is_evex = instruction.form, instruction.memory, instruction.is_evex
    row = by_form()[form.plain.name, is_evex]
    operands = dict(zip(row.fields, instruction.operands, strict=False))
    numbers = {at: _NUMBERS[x.location] for at, x in operands.items() if isinstance(x, Register)}
    reg, vvvv, selector = numbers.get("r", row.extension), numbers.get("v", 0), row.selector
    if memory:
        scale = memory.width // 8 if memory.copies > 1 else row.scale
        prefixes, high_bits, modrm, tail = _address(memory, scale)
    else:
        prefixes, high_bits, modrm, tail = b"", numbers["m"] >> 3, 0xC0 | numbers["m"] & 7, b""
    if isinstance(immediate := operands.get("i"), Immediate):
        tail += bytes([immediate.value])
    first = ~(reg << 4 & 0x80 | high_bits << 5) & 0xE0 | selector.map
    second = selector.wide << 7 | (~vvvv & 15) << 3 | (is_evex or selector.length) << 2
    second |= selector.prefix
    if is_evex:
        third = _decorations(instruction, selector.length) | ~vvvv >> 1 & 8
        head = [_EVEX, first | ~reg & 16, second, third]
    elif first & 0x7F == 0x61 and not selector.wide:
        head = [_VEX2, first & 0x80 | second]
    else:
        head = [_VEX3, first, second]
    return prefixes + bytes([*head, selector.opcode, modrm | (reg & 7) << 3]) + tail


def _decorations(instruction: Instruction, length: int) -> int:
    bits = 16 * instruction.form.is_broadcast
    for each in instruction.operands[instruction.form.operand_count :]:
        if isinstance(each, Register):
            bits |= _NUMBERS[each.location]
        elif each is Decorator.ZEROING:
            bits |= 0x80
        else:
            bits, length = bits | 16, ROUNDINGS.index(each) if each in ROUNDINGS else 0
    return bits | length << 5


def _address(memory: Memory, scale: int) -> tuple[bytes, int, int, bytes]:
    """The prefixes, X and B, the mode and r/m, and the bytes after ModRM."""
    is_narrow = any(each.width == 32 for each in memory.registers)
    prefixes = bytes([_FS] * memory.thread_local + [_ADDRESS_SIZE] * is_narrow)
    if memory.symbol:
        return prefixes, 0, _NO_BASE, bytes(4)
    base = _NUMBERS[memory.base.location] if memory.base else _NO_BASE
    index = _NUMBERS[memory.index.location] if memory.index else _NO_INDEX
    short, remainder = divmod(memory.displacement, scale)
    if not memory.base or remainder or short != signed(short, 8):
        mode, tail = 2 * bool(memory.base), struct.pack("<i", memory.displacement)
    elif short or base & 7 == _NO_BASE:
        mode, tail = 1, struct.pack("<b", short)
    else:
        mode, tail = 0, b""
    high_bits = index >> 3 << 1 | base >> 3
    if memory.index or not memory.base or base & 7 == _SIB:
        sib = memory.scale.bit_length() - 1 << 6 | (index & 7) << 3 | base & 7
        return prefixes, high_bits, mode << 6 | _SIB, bytes([sib]) + tail
    return prefixes, high_bits, mode << 6 | base & 7, tail
