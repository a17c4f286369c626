"""The instructions that Unicorn 2.1.4 gets wrong. The emulator runs these by our own semantics.

The tests run each example in plain Unicorn and see it fail, so an entry that a later Unicorn no
longer needs is noticed.
"""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache

from stoke.isa.bitvector.expr import FALSE
from stoke.isa.code.decode import disassemble
from stoke.isa.code.instruction import Instruction
from stoke.isa.forms.form import RECIPES
from stoke.isa.forms.operands import Immediate
from stoke.isa.semantics import VECTOR_FORMS

_MODRM_REGISTER, _REX_R = 0b111000, 0b100


@dataclass(frozen=True)
class UnicornFault:
    symptom: str
    mnemonics: Container[str]
    example: str  # bytes, in hex
    inputs: dict[str, int]  # on which the example goes wrong
    when: Callable[[Instruction, bytes], bool] = lambda _, __: True


def _is_32_bits_wide(instruction: Instruction, _: bytes) -> bool:
    return instruction.form.kinds[0].width == 32


def _goes_through_rip(instruction: Instruction, _: bytes) -> bool:
    return instruction.memory is not None and instruction.memory.symbol is not None


def _has_prefix(_: Instruction, code: bytes) -> bool:
    return len(code) > 1


def _needs_alignment(instruction: Instruction, _: bytes) -> bool:
    return instruction.effect.faults is not FALSE


def _names_one_register_twice(instruction: Instruction, _: bytes) -> bool:
    return instruction.operands[0] == instruction.operands[1]


def _has_reserved_bits(_: Instruction, code: bytes) -> bool:
    return code[-1] >= 8


def _vector_mnemonics(pattern: str) -> frozenset[str]:
    mnemonics = {*(form.mnemonic for form in VECTOR_FORMS.values()), *RECIPES}
    return frozenset(filter(re.compile(pattern).match, mnemonics))


def _has_spare_opcode_bits(instruction: Instruction, code: bytes) -> bool:
    """Before an immediate, the bits that otherwise name a register extend the opcode."""
    if not isinstance(instruction.operands[-1], Immediate):
        return False
    raw = disassemble(code)
    return bool(raw.modrm_offset and (raw.modrm & _MODRM_REGISTER or raw.rex & _REX_R))


UNICORN_FAULTS = (
    UnicornFault("CF is inverted", ("blsi",), "c4e278f3db", {"rbx": 1}),
    UnicornFault(
        "an index of the width or more clears the top bit, and CF is set one too soon",
        ("bzhi",),
        "c4e270f5c3",
        {"rbx": 0xFFFFFFFF, "rcx": 32},
    ),
    UnicornFault(
        "a length of the width or more clears the top bit",
        ("bextr",),
        "c4e270f7c3",
        {"rbx": 0xFFFFFFFF, "rcx": 0x2000},
    ),
    UnicornFault(
        "the upper half of the mask is used",
        ("pdep",),
        "c4e263f5c1",
        {"rbx": 1, "rcx": 1 << 32},
        when=_is_32_bits_wide,
    ),
    UnicornFault(
        "the register that is not written loses its upper half",
        ("cmpxchg",),
        "0fb1cb",
        {"rax": 1 << 32},
        when=_is_32_bits_wide,
    ),
    UnicornFault(
        "an immediate after a rip-relative operand moves the address down by one",
        ("rorx", "shld", "shrd"),
        "c4e37bf0050000000008",
        {},
        when=_goes_through_rip,
    ),
    UnicornFault("a REX prefix turns ah into spl", ("lahf", "sahf"), "409f", {}, when=_has_prefix),
    UnicornFault(
        "encodings that CPUs accept, but assemblers do not emit, are invalid",
        ("test", "mov"),
        "f6c801",
        {},
        when=_has_spare_opcode_bits,
    ),
    UnicornFault(
        "VEX code runs as two-operand SSE, or not at all",
        _vector_mnemonics("[vk{]"),
        "c5f1fec2",
        {"zmm0": 100, "zmm1": 1, "zmm2": 2},
    ),
    UnicornFault("SHA and GFNI are invalid", _vector_mnemonics("sha|gf2p8"), "0f38c9c1", {}),
    UnicornFault(
        "a misaligned vector does not fault",
        _vector_mnemonics("[^v]"),
        "0f2807",
        {"rdi": 0x10001},
        when=_needs_alignment,
    ),
    UnicornFault(
        "of two NaNs, the greater is passed on, and not the first",
        _vector_mnemonics("h?(add|sub|mul|div)"),
        "f30f58c1",
        {"zmm0": 0x7FC00001, "zmm1": 0x7FC00002},
    ),
    UnicornFault(
        "the result overwrites lanes that have yet to be read",
        ("phaddw", "phaddd", "phaddsw", "phsubw", "phsubd", "phsubsw"),
        "660f3802c0",
        {"zmm0": 1},
        when=_names_one_register_twice,
    ),
    UnicornFault(
        "a condition above 7, of which CPUs take the low bits, is invalid",
        ("cmpps", "cmppd", "cmpss", "cmpsd"),
        "0fc2c108",
        {},
        when=_has_reserved_bits,
    ),
)


@lru_cache(maxsize=1 << 14)
def unicorn_gets_wrong(instruction: Instruction, code: bytes) -> bool:
    return any(
        fault.when(instruction, code)
        for fault in UNICORN_FAULTS
        if instruction.mnemonic in fault.mnemonics
    )
