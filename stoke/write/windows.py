"""The unwind directives of Windows, which describe a prologue, and count on a plain epilogue."""

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.abi import WIN64
from stoke.isa.code.encode import encode
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import REGISTERS, Register

_RSP = REGISTERS["rsp"]
_CALLERS = {each.location for each in WIN64.callee_saved} | {"rsp"}
_VECTOR_MOVES = ("movaps", "movups", "movapd", "movupd", "movdqa", "movdqu")
_LONGEST_PROLOGUE = 255


def is_leaf(program: Program) -> bool:
    """Whether Windows unwinds it without a table."""
    return not any(_changes(each) for each in program)


def seh_directives(program: Program) -> list[tuple[int, str]] | None:
    """Each before the instruction of its index. None unless the frame has the usual shape."""
    code, directives, saved = program.instructions, list[tuple[int, str]](), set[str]()
    for index, instruction in enumerate(code):
        is_allocated = any("push" not in text for _, text in directives)
        if found := _prologue_step(instruction, saved, is_allocated):
            directives.append((index + 1, found[0]))
            saved.add(found[1])
        elif instruction.label or _changes(instruction) - (saved - {"rsp"}):
            break
    end = directives[-1][0] if directives else 0
    for index, instruction in enumerate(code[end:], end):
        changes = _changes(instruction)
        if changes - saved or ("rsp" in changes and not _is_epilogue(code, index)):
            return None
    is_short = len(encode(Program(code[:end]))) <= _LONGEST_PROLOGUE
    return [*directives, (end, ".seh_endprologue")] if is_short else None


def _changes(instruction: Instruction) -> frozenset[str]:
    is_harmless = instruction.mnemonic in ("ret", "vzeroupper")
    return frozenset() if is_harmless else instruction.writes & _CALLERS


def _prologue_step(
    instruction: Instruction, saved: set[str], is_allocated: bool
) -> tuple[str, str] | None:
    """Its directive, and the register that may change from then on."""
    match instruction.mnemonic.removeprefix("v"), instruction.operands:
        case "push", (Register(name, width=64),) if not is_allocated:
            if name in _CALLERS - saved - {"rsp"}:
                saved.add("rsp")
                return f".seh_pushreg %{name}", name
            return ".seh_stackalloc 8", "rsp"
        case "sub", (Register(name="rsp"), Immediate(size)) if not is_allocated:
            if signed(size, 64) > 0 and not size % 8:
                return f".seh_stackalloc {size}", "rsp"
        case mnemonic, (Memory() as slot, Register(name, location, width)) if is_allocated:
            is_slot = slot.registers == [_RSP] and slot.displacement >= 0
            is_new = location in _CALLERS - saved and not slot.displacement % (width // 8)
            if is_slot and is_new and mnemonic in _VECTOR_MOVES and width == 128:
                return f".seh_savexmm %{name}, {slot.displacement}", location
            if is_slot and is_new and (mnemonic, width) == ("mov", 64):
                return f".seh_savereg %{name}, {slot.displacement}", location
    return None


def _is_epilogue(code: tuple[Instruction, ...], start: int) -> bool:
    """An optional `add` to rsp, then pops, then `ret`."""
    index = start + (code[start].mnemonic == "add")
    while index < len(code) and code[index].mnemonic == "pop":
        index += 1
    return index < len(code) and code[index].mnemonic == "ret"
