"""The code and data that surround a program when Unicorn or the real CPU runs it.

A state's registers travel as a record in memory. `LOAD` and `STORE` move a record into the CPU and
out again, so that the caller need not touch one register at a time.
"""

import itertools
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.decode import disassemble
from stoke.isa.code.encode import encode_each, with_displacement
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import FLAG_BITS, FS_BASE, GENERAL, HAS_BMI
from stoke.isa.machine.layout import CODE, PAGE_SIZE

# Addresses: of the harness's own code, of its variables and records, and of the program.
HARNESS = CODE.start
SAVE = HARNESS + PAGE_SIZE // 2
CURSOR = HARNESS + PAGE_SIZE  # holds the address of the record for `STORE` to fill
SPARE = CURSOR + 8
RECORDS = CURSOR + 64
BODY = CODE.start + len(CODE) // 2

RECORD = struct.Struct(f"<{len(GENERAL) + 2}Q")  # then rflags and the base of fs
FLAGS_OFFSET = 8 * len(GENERAL)
FS_OFFSET = FLAGS_OFFSET + 8

HALT = b"\xf4"
_NOP = b"\x90"
_ALWAYS_SET = 0b10  # in rflags
_BUT_RAX = list(enumerate(GENERAL))[1:]

# From the record that rax points to. The base of fs is left to the caller.
LOAD = "; ".join(
    [
        f"lea rsp, [rax+{FLAGS_OFFSET}]; popfq",
        *(f"mov {name}, [rax+{8 * number}]" for number, name in _BUT_RAX),
        "mov rax, [rax]",
    ]
)

# Into the record that `CURSOR` names, which is left in rax.
STORE = "; ".join(
    [
        f"movabs [{SPARE}], rax; movabs rax, [{CURSOR}]",
        *(f"mov [rax+{8 * number}], {name}" for number, name in _BUT_RAX),
        f"lea rsp, [rax+{FLAGS_OFFSET + 8}]; pushfq",
        f"movabs rcx, {SPARE}; mov rcx, [rcx]; mov [rax], rcx",
    ]
)


def pack(registers: Mapping[str, int]) -> bytes:
    general = (registers.get(name, 0) for name in GENERAL)
    return RECORD.pack(*general, rflags_of(registers), registers.get(FS_BASE, 0))


def unpack(record: tuple[int, ...], before: dict[str, int]) -> dict[str, int]:
    registers = before | flags_of(record[len(GENERAL)])
    registers.update(zip(GENERAL, record, strict=False))
    return registers


def rflags_of(registers: Mapping[str, int]) -> int:
    return _ALWAYS_SET + sum(registers.get(flag, 0) << bit for flag, bit in FLAG_BITS.items())


@cache
def flags_of(rflags: int) -> dict[str, int]:
    return {flag: rflags >> bit & 1 for flag, bit in FLAG_BITS.items()}


def then_jump(code: bytes, address: int, destination: int) -> bytes:
    """The code that stands at `address`, and a jump after it."""
    return code + struct.pack("<Bi", 0xE9, destination - (address + len(code) + 5))


def surroundings(program: Program, registers: Mapping[str, int]) -> dict[str, int]:
    """All that `image_of` needs of a state: states that agree in it can share an image."""
    names = [symbol.variable for symbol in program.symbols]
    names += [HAS_BMI] * any(each.mnemonic == "rep bsf" for each in program)
    return {name: registers.get(name, 0) for name in names}


@dataclass(frozen=True)
class Image:
    """A program's bytes for `BODY`. At its end it jumps to `SAVE`; at an earlier `ret` it halts."""

    code: bytes
    spans: list[range]  # the addresses of each instruction
    returns: frozenset[int]  # the addresses at which it halts


def image_of(program: Program, surroundings: Mapping[str, int]) -> Image:
    """Keeps the bytes that the program was decoded from, so that a misreading of them shows."""
    code, spans = _original(program) or _encoded(program)
    returns = set()
    for instruction, span in zip(program, spans, strict=True):
        piece, memory = bytes(code[span.start - BODY : span.stop - BODY]), instruction.memory
        if memory and memory.symbol:
            reached = surroundings[memory.symbol.variable] + memory.displacement
            piece = with_displacement(piece, signed(reached - span.stop, 64), after_modrm=1)
        if instruction.mnemonic == "rep bsf" and not surroundings[HAS_BMI]:
            piece = _as_without_bmi(piece)
        if instruction.mnemonic == "ret":
            piece = (_NOP if span.stop == BODY + len(code) else HALT) * len(piece)
            returns.add(span.start)
        code[span.start - BODY : span.stop - BODY] = piece
    return Image(then_jump(bytes(code), BODY, SAVE), spans, frozenset(returns))


def _original(program: Program) -> tuple[bytearray, list[range]] | None:
    if not (program.code and program.addresses):
        return None
    offsets = [address - program.addresses[0] for address in program.addresses]
    sizes = [disassemble(program.code[offset : offset + 15]).size for offset in offsets]
    spans = [range(BODY + at, BODY + at + size) for at, size in zip(offsets, sizes, strict=True)]
    return bytearray(program.code), spans


def _encoded(program: Program) -> tuple[bytearray, list[range]]:
    pieces = encode_each(program)
    starts = itertools.accumulate(map(len, pieces), initial=BODY)
    return bytearray().join(pieces), list(itertools.starmap(range, itertools.pairwise(starts)))


def _as_without_bmi(piece: bytes) -> bytes:
    """What a CPU that ignores the `rep` prefix of `tzcnt` runs."""
    prefixes, escape, rest = piece.partition(b"\x0f")
    return (prefixes.replace(b"\xf3", b"") + escape + rest).rjust(len(piece), _NOP)
