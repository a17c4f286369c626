"""Bytes to programs. Capstone is asked for the mnemonic and the operands, and nothing else.

It finds where an instruction of AVX-512 or another late extension ends, but `evex` reads it.
"""

import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, lru_cache
from itertools import pairwise

import capstone
from capstone import x86

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.evex import RIP, decode_extended, fields_of
from stoke.isa.code.instruction import Instruction, build, forms_of
from stoke.isa.code.prefixes import check_prefixes, is_evex
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import Feature
from stoke.isa.forms.operands import Immediate, Label, Memory, Operand, Symbol
from stoke.isa.forms.registers import REGISTERS, Register
from stoke.isa.semantics.vector.floats import PREDICATES

# Names what an instruction reaches through rip, as a symbol and an offset from it. It is given
# the address of the displacement's bytes, where a relocation would be, and the address reached.
Symbolizer = Callable[[int, int], tuple[Symbol, int]]

CODE_ORIGIN = Symbol(".")  # address 0 of the code that was decoded
REMEMBERED_INSTRUCTIONS = 1 << 16

_SYNONYMS = {"sal": "shl", "movabs": "mov", "repz ret": "ret", "rep ret": "ret", "bnd ret": "ret"}
_NAMED_COMPARISON = re.compile(f"(v?cmp)(?:{'|'.join(PREDICATES)})([ps][sd])")
_LONGEST_INSTRUCTION = 15
_VPMULLD = b"\x40"  # its opcode
_lock = threading.Lock()


def relative_to_origin(_: int, reached: int) -> tuple[Symbol, int]:
    return CODE_ORIGIN, reached


@cache
def _capstone() -> capstone.Cs:
    disassembler = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    disassembler.detail = True
    return disassembler


def disassemble(code: bytes, address: int = 0) -> capstone.CsInsn:
    """The first instruction of `code`, modelled or not."""
    code = code[:_LONGEST_INSTRUCTION]
    with _lock:
        found = next(_capstone().disasm(code, address, 1), None) or _with_stand_in(code, address)
    if not found:
        raise UnsupportedError(f"the bytes {code[:8].hex(' ')} are not an instruction", address)
    return found


def _with_stand_in(code: bytes, address: int) -> capstone.CsInsn | None:
    """Capstone lacks AVX-VNNI, whose operands are those of `vpmulld`."""
    fields, known = fields_of(code), decode_extended(code)
    if not (fields and known and Feature.AVXVNNI in known[0].features):
        return None
    at = fields.modrm_offset - 1
    raw = next(_capstone().disasm(code[:at] + _VPMULLD + code[at + 1 :], address, 1))
    raw._raw.bytes[at], raw._raw.mnemonic = code[at], known[0].mnemonic.encode()
    return raw


def sweep(code: bytes, address: int = 0) -> Iterator[tuple[int, int, str, str]]:
    """The address, size, mnemonic and operands of each instruction, up to bytes that are none."""
    quick, offset = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64), 0
    while True:
        for line in quick.disasm_lite(code[offset:], address + offset):
            offset += line[1]
            yield line
        with _lock:
            raw = _with_stand_in(code[offset : offset + _LONGEST_INSTRUCTION], address + offset)
        if not raw:
            return
        offset += raw.size
        yield raw.address, raw.size, raw.mnemonic, raw.op_str


def translate(raw: capstone.CsInsn, symbolize: Symbolizer = relative_to_origin) -> Instruction:
    """Our instruction for Capstone's. A jump's label holds an address, not yet an index."""
    try:
        if is_evex(raw.bytes) or _is_extended_vex(raw.mnemonic):
            return _extended(raw, symbolize)
        mnemonic = _mnemonic(raw)
        check_prefixes(raw.bytes, mnemonic)
        operands = [] if mnemonic == "nop" else list(_operands(raw, mnemonic, symbolize))
        if forms_of(mnemonic)[0].is_vector:
            operands = _vector_operands(raw, mnemonic, operands)
        return build(mnemonic, *operands)
    except UnsupportedError as error:
        text = f"{raw.mnemonic} {raw.op_str}".strip()
        raise UnsupportedError(f"`{text}`: {error}", raw.address) from None


@cache
def _is_extended_vex(mnemonic: str) -> bool:
    return any(form.is_vex and form.is_extended for form in forms_of(mnemonic)[:1])


def _extended(raw: capstone.CsInsn, symbolize: Symbolizer) -> Instruction:
    instruction, size = decode_extended(bytes(raw.bytes)) or (None, 0)
    if not instruction or size != raw.size:
        raise UnsupportedError("this instruction is not modelled")
    if (memory := instruction.memory) and memory.symbol is RIP:
        field = raw.address + raw.modrm_offset + 1
        symbol, offset = symbolize(field, raw.address + size + memory.displacement)
        named = replace(memory, symbol=symbol, displacement=offset)
        operands = (named if each is memory else each for each in instruction.operands)
        return build(instruction.mnemonic, *operands)
    return instruction


def first_instruction(code: bytes, address: int, symbolize: Symbolizer) -> tuple[Instruction, int]:
    """With its size. Candidates share most instructions, so they are remembered by their bytes."""
    with _lock:
        size = next((size for _, size, *_ in _capstone().disasm_lite(code, address, 1)), 0)
    instruction = _meaning_anywhere(code[:size])
    if instruction:
        return instruction, size
    raw = disassemble(code, address)
    return translate(raw, symbolize), raw.size


@lru_cache(maxsize=REMEMBERED_INSTRUCTIONS)
def _meaning_anywhere(code: bytes) -> Instruction | None:
    """None if the meaning depends on where it stands, or an error would have to say where."""
    try:
        instruction = translate(disassemble(code))
    except UnsupportedError:
        return None
    uses_rip = instruction.memory and instruction.memory.symbol
    return None if uses_rip or instruction.label else instruction


def decode(code: bytes, address: int = 0, symbolize: Symbolizer = relative_to_origin) -> Program:
    """All that can run from the first byte of `code`, which stands at `address`."""
    end = address + len(code)
    found: dict[int, tuple[Instruction, int]] = {}
    pending = [address]
    while pending:
        at = pending.pop()
        if at == end or at in found:
            continue
        window = code[at - address : at - address + _LONGEST_INSTRUCTION]
        instruction, size = first_instruction(window, at, symbolize)
        found[at] = instruction, at + size
        if instruction.label:
            if not address <= instruction.label.index <= end:
                raise UnsupportedError(f"`{instruction.mnemonic}` leaves the code", at)
            pending.append(instruction.label.index)
        if instruction.mnemonic not in ("ret", "jmp"):
            pending.append(at + size)

    addresses = sorted(found)
    for at, following in pairwise(addresses):
        if found[at][1] > following:
            raise UnsupportedError("a jump lands inside this instruction", at)
    index_of = {at: index for index, at in enumerate([*addresses, end])}
    instructions = tuple(
        replace(each, operands=(Label(index_of[each.label.index]),)) if each.label else each
        for each, _ in map(found.__getitem__, addresses)
    )
    program = Program(instructions, code, tuple(addresses))
    for index in program.order:
        leaves = len(instructions) in program.successors(index)
        if leaves and program.is_function and instructions[index].mnemonic != "ret":
            raise UnsupportedError("the function ends here without `ret`", addresses[index])
    return program


def _mnemonic(raw: capstone.CsInsn) -> str:
    mnemonic: str = _SYNONYMS.get(raw.mnemonic, raw.mnemonic)
    if comparison := _NAMED_COMPARISON.fullmatch(mnemonic):
        mnemonic = "".join(comparison.groups())
    if extension := _foreign_extension(raw):
        raise UnsupportedError(f"{extension} is not modelled")
    in_memory = any(operand.type == x86.X86_OP_MEM for operand in raw.operands)
    if "lock" in mnemonic or (mnemonic == "xchg" and in_memory):
        raise UnsupportedError("atomic instructions are never changed")
    if mnemonic == "call":
        raise UnsupportedError("calls are not modelled")
    if not forms_of(mnemonic):
        raise UnsupportedError("this instruction is not modelled")
    implicit_width = mnemonic in ("ret", "leave") or forms_of(mnemonic)[0].is_jump
    pushes_immediate = mnemonic == "push" and raw.operands[0].type == x86.X86_OP_IMM
    if raw.prefix[2] and (implicit_width or pushes_immediate):  # the text does not show it
        raise UnsupportedError("its 16-bit form is not modelled")
    return mnemonic


def _foreign_extension(raw: capstone.CsInsn) -> str | None:
    if re.search(r"\bmm[0-7]\b", raw.op_str) or raw.mnemonic in ("emms", "femms"):
        return "MMX"
    return "x87" if raw.mnemonic.startswith("f") or raw.mnemonic == "wait" else None


def _vector_operands(raw: capstone.CsInsn, mnemonic: str, given: list[Operand]) -> list[Operand]:
    """Capstone leaves out a named condition and an implied xmm0, and has one width wrong."""
    if _NAMED_COMPARISON.fullmatch(raw.mnemonic):
        return [*given, Immediate(raw.bytes[-1])]
    if mnemonic == "comisd":
        return [replace(each, width=64) if isinstance(each, Memory) else each for each in given]
    return [*given, *(kind.only for kind in forms_of(mnemonic)[0].kinds[len(given) :] if kind.only)]


def _operands(raw: capstone.CsInsn, mnemonic: str, symbolize: Symbolizer) -> Iterator[Operand]:
    is_jump = forms_of(mnemonic)[0].is_jump
    for operand in raw.operands:
        if operand.type == x86.X86_OP_IMM:
            yield Label(operand.imm) if is_jump else Immediate(signed(operand.imm, 64))
        elif is_jump:
            raise UnsupportedError("indirect jumps are not modelled")
        elif operand.type == x86.X86_OP_REG:
            yield _register(raw.reg_name(operand.reg))
        else:
            yield _memory(raw, operand.mem, 0 if mnemonic == "lea" else 8 * operand.size, symbolize)


def _register(name: str) -> Register:
    if name not in REGISTERS:
        raise UnsupportedError(f"the register {name} is not modelled")
    return REGISTERS[name]


def _memory(raw: capstone.CsInsn, parts: x86.X86OpMem, width: int, symbolize: Symbolizer) -> Memory:
    if parts.segment == x86.X86_REG_GS:
        raise UnsupportedError("the segment gs is not modelled")
    memory = Memory(width, thread_local=parts.segment == x86.X86_REG_FS)
    if parts.base == x86.X86_REG_RIP:
        field = raw.address + raw.modrm_offset + 1
        symbol, offset = symbolize(field, raw.address + raw.size + parts.disp)
        return replace(memory, symbol=symbol, displacement=offset)
    base, index = (
        None if part in (0, x86.X86_REG_RIZ, x86.X86_REG_EIZ) else _register(raw.reg_name(part))
        for part in (parts.base, parts.index)
    )
    if raw.addr_size == 4 and not (base or index):
        raise UnsupportedError("a 32-bit absolute address is not modelled")
    scale = parts.scale if index else 1
    return replace(memory, base=base, index=index, scale=scale, displacement=parts.disp)
