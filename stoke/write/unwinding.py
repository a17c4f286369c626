"""Call frame instructions: for a rewrite, as bytes for `.eh_frame`, and as directives."""

import struct
from collections.abc import Iterable

from stoke.cfg.frames import SHORT_ADVANCE
from stoke.isa.bitvector.operators import signed
from stoke.isa.code.abi import Abi
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Immediate
from stoke.isa.forms.registers import GENERAL, Register

Note = tuple[int, bytes]  # an instruction, after the place from which it holds

_NUMBERED = ("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *GENERAL[8:])
_OFFSET, _RESTORE, _CFA_OFFSET, _LONG_ADVANCE = 0x80, 0xC0, 0x0E, 0x04
_WITH_NUMBERS = {0x0A: "remember_state", 0x0B: "restore_state", 0x0C: "def_cfa"}
_WITH_NUMBERS |= {0x0D: "def_cfa_register", _CFA_OFFSET: "def_cfa_offset"}
_WORD = 8


def notes_for(program: Program, abi: Abi) -> list[Note] | None:
    """By index. None unless its frame is one of pushes and fixed steps, without a branch."""
    callers = {"rsp", *(each.location for each in abi.callee_saved)}
    notes, saved, height = list[Note](), dict[str, int](), _WORD
    for index, instruction in enumerate(program, 1):
        before, written = height, instruction.writes
        match instruction.mnemonic, instruction.operands:
            case "ret", _:
                continue
            case "push" | "pop", _ if instruction.form.kinds[0].width == 64:
                height += _WORD if instruction.mnemonic == "push" else -_WORD
            case "add" | "sub", (Register(name="rsp"), Immediate(size)):
                height += signed(size, 64) * (1 if instruction.mnemonic == "sub" else -1)
        if height != before:
            notes.append((index, bytes([_CFA_OFFSET]) + _leb(max(height, 0))))
            written -= {"rsp"}
        if written & callers - saved.keys() or height < _WORD:
            return None
        match instruction.mnemonic, instruction.operands:
            case "push", (Register(name),) if name in callers - {"rsp", *saved} and not height % 8:
                saved[name] = height
                notes.append((index, bytes([_OFFSET | _NUMBERED.index(name)]) + _leb(height // 8)))
            case "pop", (Register(name),) if saved.get(name) == before:
                del saved[name]
                notes.append((index, bytes([_RESTORE | _NUMBERED.index(name)])))
    return None if notes and program.has_branches else notes


def frame_instructions(notes: Iterable[Note]) -> bytes:
    """The places are offsets from the function's start."""
    encoded, reached = b"", 0
    for offset, note in notes:
        if 0 < (advance := offset - reached) < SHORT_ADVANCE:
            encoded += bytes([SHORT_ADVANCE | advance])
        elif advance:
            encoded += struct.pack("<BI", _LONG_ADVANCE, advance)
        encoded, reached = encoded + note, offset
    return encoded


def with_notes(lines: list[str], notes: list[Note]) -> list[str]:
    """The places are indices of `lines`."""
    lines = lines.copy()
    for index, note in reversed(notes):
        lines.insert(index, directive(note))
    return lines


def directive(note: bytes) -> str:
    opcode, numbers = note[0], _numbers(note[1:])
    if opcode in _WITH_NUMBERS:
        return f".cfi_{_WITH_NUMBERS[opcode]} {', '.join(map(str, numbers))}".strip()
    if opcode & 0xC0 == _OFFSET:
        return f".cfi_offset {opcode & 0x3F}, {-_WORD * numbers[0]}"
    if opcode & 0xC0 == _RESTORE:
        return f".cfi_restore {opcode & 0x3F}"
    return ".cfi_escape " + ", ".join(f"{byte:#04x}" for byte in note)


def _leb(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _leb(value >> 7)


def _numbers(data: bytes) -> list[int]:
    numbers, value, shift = [], 0, 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(value)
            value = shift = 0
    return numbers
