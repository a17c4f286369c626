"""Programs to bytes, through Keystone. Every instruction is decoded again before it is trusted.

Keystone sees only text that we print, one valid instruction at a time: on other text it can end
the process, hang, or encode something else. What it gets wrong even then is encoded here,
and the extensions that it is too old for in `evex`.
"""

import itertools
import re
import struct
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache

import keystone

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.decode import REMEMBERED_INSTRUCTIONS, disassemble, first_instruction
from stoke.isa.code.evex import encode_extended
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import text_of
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.form import form_named
from stoke.isa.forms.operands import Immediate, Memory, Symbol
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.semantics.conditions import CONDITIONS

_FIXED_ENCODINGS = {
    "endbr64": b"\xf3\x0f\x1e\xfa",  # unknown to Keystone
    "xchg eax, eax": b"\x87\xc0",  # its choice, 0x90, would keep the upper half
    "xchg rax, rax": b"\x48\x87\xc0",
    "xchg ax, ax": b"\x66\x87\xc0",
}
# Forms that Keystone refuses, or encodes for AVX-512. Each is a few bits from one that it knows:
# in the opcode, which is just before the ModRM byte, or in the vector length, just before that.
_NEIGHBOURS = {
    **{
        f"vcvt{kind}2si {result}, {source}": (f"vcvtt{kind}2si {result}, {source}", 1, 0b1)
        for kind, source in (("ss", "m32"), ("sd", "m64"))
        for result in ("r32", "r64")
    },
    **{
        f"{mnemonic} v128, m128": (f"{mnemonic} v128, m256", 2, 0b100)
        for mnemonic in ("vcvtpd2ps", "vcvtpd2dq", "vcvttpd2dq")
    },
    "vextractps r32, v128, i8": ("vpextrd r32, v128, i8", 1, 0b1),
    **{
        f"{mnemonic} v128, {source}{immediate}": (f"{known} v128, {source}{immediate}", 1, bits)
        for mnemonic, known, immediate, bits in (
            ("gf2p8mulb", "aesdeclast", "", 0x10),
            ("gf2p8affineqb", "palignr", ", i8", 0xC1),
            ("gf2p8affineinvqb", "palignr", ", i8", 0xC0),
        )
        for source in ("v128", "m128")
    },
}
_STAND_IN_DISPLACEMENT = 0x11223344
_SIB_WITHOUT_REGISTERS = 0x25
_lock = threading.Lock()


class EncodingError(UnsupportedError):
    """Keystone gave no bytes for an instruction, or the bytes of another."""


def encode(program: Program, address: int = 0, symbols: Mapping[str, int] | None = None) -> bytes:
    """The code for `address`. `symbols` gives addresses by `Symbol.variable`, or all are 0."""
    return b"".join(encode_each(program, address, symbols))


def encode_each(
    program: Program,
    address: int = 0,
    symbols: Mapping[str, int] | None = None,
    *,
    is_trusted: bool = True,
) -> list[bytes]:
    """As `encode`, instruction by instruction. Code that is only timed need not be trusted."""
    encoder = encode_instruction if is_trusted else encode_unchecked
    pieces = [b"\0\0" if each.label else encoder(each) for each in program]
    while True:  # a jump that grows may push another out of reach
        starts = list(itertools.accumulate(map(len, pieces), initial=address))
        sizes = list(map(len, pieces))
        for index, each in enumerate(program):
            if each.label:
                distance = starts[each.label.index] - starts[index + 1]
                pieces[index] = encode_jump(each.mnemonic, distance, is_near=sizes[index] > 2)
        if sizes == list(map(len, pieces)):
            break
    for index, each in enumerate(program):
        if each.memory and each.memory.symbol:
            start = symbols[each.memory.symbol.variable] if symbols else 0
            distance = signed(start + each.memory.displacement - starts[index + 1], 64)
            pieces[index] = with_displacement(pieces[index], distance, after_modrm=1)
    return pieces


@lru_cache(maxsize=REMEMBERED_INSTRUCTIONS)
def encode_instruction(instruction: Instruction) -> bytes:
    """Any instruction but a jump. The displacement of a symbol is left for `encode` to fill in."""
    if instruction.mnemonic == "rep bsf":
        instruction = build("tzcnt", *instruction.operands)
    code = encode_unchecked(instruction)
    memory = instruction.memory or Memory(0)
    reference = memory.symbol or Symbol(""), memory.displacement
    decoded, size = first_instruction(code, 0, lambda _, __: reference)
    # Effects are compared too because `xchg` and `test` may come back with their operands swapped.
    if size != len(code) or (decoded != instruction and decoded.effect != instruction.effect):
        raise EncodingError(f"`{text_of(instruction)}` was encoded as `{text_of(decoded)}`")
    return code


@lru_cache(maxsize=4 * REMEMBERED_INSTRUCTIONS)
def encode_unchecked(instruction: Instruction) -> bytes:
    """As `encode_instruction`, but several times as quick, since nothing is decoded again."""
    if instruction.mnemonic == "rep bsf":
        instruction = build("tzcnt", *instruction.operands)
    return _assemble(instruction)


def _assemble(instruction: Instruction) -> bytes:
    if instruction.form.is_vex and (instruction.form.is_extended or instruction.is_evex):
        return encode_extended(instruction)
    text, memory = text_of(instruction), instruction.memory
    if text in _FIXED_ENCODINGS:
        return _FIXED_ENCODINGS[text]
    if instruction.form.name in _NEIGHBOURS:
        return _from_neighbour(instruction, *_NEIGHBOURS[instruction.form.name])
    match instruction.mnemonic, instruction.operands:
        case "push", (Immediate(value),):  # Keystone picks the wrong size
            value = signed(value, 64)
            return (
                struct.pack("<Bb", 0x6A, value)
                if -128 <= value < 128
                else (struct.pack("<Bi", 0x68, value))
            )
        case "bt" | "bts" | "btr" | "btc", (word, Immediate(value)) if value > 127:
            return _assemble(build(instruction.mnemonic, word, Immediate(0)))[:-1] + bytes([value])
    if memory is None or memory.registers:
        return assemble_text(text)

    # Keystone knows no symbols and makes absolute addresses rip-relative: it gets a stand-in.
    stand_in = replace(memory, symbol=None, displacement=_STAND_IN_DISPLACEMENT)
    stand_in = replace(stand_in, index=REGISTERS["rax"], scale=8)
    operands = tuple(stand_in if each is memory else each for each in instruction.operands)
    text = text_of(replace(instruction, operands=operands))
    if memory.symbol:
        return assemble_text(text.replace("rax*8", "rip"))
    code = bytearray(with_displacement(assemble_text(text), memory.displacement, after_modrm=2))
    code[disassemble(bytes(code)).modrm_offset + 1] = _SIB_WITHOUT_REGISTERS
    return bytes(code)


def _from_neighbour(instruction: Instruction, name: str, before_modrm: int, bits: int) -> bytes:
    form = form_named(name)
    operands = (
        replace(each, width=kind.width) if isinstance(each, Memory) else each
        for kind, each in zip(form.kinds, instruction.operands, strict=True)
    )
    code = bytearray(_assemble(Instruction(form, tuple(operands))))
    code[disassemble(bytes(code)).modrm_offset - before_modrm] ^= bits
    return bytes(code)


def with_displacement(code: bytes, displacement: int, after_modrm: int) -> bytes:
    if displacement != signed(displacement, 32):
        raise EncodingError("a symbol is more than 2 GiB away from the code")
    start = disassemble(code).modrm_offset + after_modrm
    return code[:start] + struct.pack("<i", displacement) + code[start + 4 :]


def encode_jump(mnemonic: str, distance: int, *, is_near: bool) -> bytes:
    if mnemonic == "jmp":
        short, near = b"\xeb", b"\xe9"
    else:
        condition = CONDITIONS.index(mnemonic[1:])
        short, near = bytes([0x70 + condition]), bytes([0x0F, 0x80 + condition])
    if is_near or distance != signed(distance, 8):
        return near + struct.pack("<i", distance)
    return short + struct.pack("<b", distance)


@cache
def _keystone() -> keystone.Ks:
    return keystone.Ks(keystone.KS_ARCH_X86, keystone.KS_MODE_64)


def assemble_text(text: str) -> bytes:
    """Only for text that we print ourselves."""
    # Its default radix depends on what else the process has done, so every number names its own.
    in_hex = re.sub(r"\b\d\d+\b", lambda number: hex(int(number[0])), text)
    try:
        with _lock:
            code, _ = _keystone().asm(in_hex, as_bytes=True)
    except keystone.KsError as error:
        raise EncodingError(f"`{text}` cannot be encoded: {error}") from None
    if not code:
        raise EncodingError(f"`{text}` cannot be encoded")
    return bytes(code)
