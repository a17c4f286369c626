"""A program as a whole file for GNU as."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from stoke.isa.code.abi import SYSV, Abi
from stoke.isa.code.constants import PRIVATE_CONSTANT
from stoke.isa.code.decode import CODE_ORIGIN
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax, listing
from stoke.isa.forms.operands import Symbol
from stoke.read.asm.commuting import in_written_order
from stoke.read.asm.statements import is_plain_in_intel, quoted
from stoke.read.elf.references import with_memory
from stoke.write.unwinding import notes_for, with_notes

NON_EXECUTABLE_STACK = '\t.section .note.GNU-stack,"",@progbits'
SWITCHES = {Syntax.INTEL: ".intel_syntax noprefix", Syntax.ATT: ".att_syntax"}

_ORDERED = ("vaddp", "vmulp")  # clang may assemble the file, and would swap their sources
_ORIGIN_LABEL = ".Lorigin"
_WIDEST_ALIGNMENT = 64
_BYTES_A_LINE = 16


def assembly_text(name: str, program: Program, syntax: Syntax, abi: Abi = SYSV) -> str:
    """The function, global under `name`, with the constants that it reads."""
    syntax = syntax_for(program.symbols, syntax)
    lines = code_lines(program, syntax)
    if program.is_function and (notes := notes_for(program, abi)) is not None:
        lines = [".cfi_startproc", *with_notes(lines, notes), ".cfi_endproc"]
    return file_text(name, lines, syntax, program.symbols)


def file_text(
    name: str, code: list[str], syntax: Syntax, symbols: Sequence[Symbol], data: Iterable[str] = ()
) -> str:
    label = quoted(name)
    lines = [".text", f".globl {label}", f".type {label}, @function", ".p2align 4", f"{label}:"]
    lines += [f"{_ORIGIN_LABEL}:"] if CODE_ORIGIN in symbols else []
    lines += [*switched(code, syntax, Syntax.ATT), f".size {label}, .-{label}", *data]
    return "\n".join([*map(indented, lines), *constant_lines(symbols), NON_EXECUTABLE_STACK, ""])


def indented(line: str) -> str:
    return line if line.endswith(":") else f"\t{line}"


def syntax_for(symbols: Iterable[Symbol], wanted: Syntax) -> Syntax:
    """Intel syntax cannot name every symbol."""
    are_plain = all(is_plain_in_intel(symbol.name.partition("@")[0]) for symbol in symbols)
    return wanted if are_plain else Syntax.ATT


def switched(lines: list[str], syntax: Syntax, expected: Syntax) -> list[str]:
    """The lines, for a place where the assembler expects this syntax."""
    return lines if syntax is expected else [SWITCHES[syntax], *lines, SWITCHES[expected]]


def code_lines(program: Program, syntax: Syntax, label_prefix: str = ".L") -> list[str]:
    lines = listing(Program(tuple(map(_with_spelled_symbol, program))), syntax, label_prefix)
    return [in_written_order(each) if each.startswith(_ORDERED) else each for each in lines]


def constant_lines(symbols: Iterable[Symbol]) -> list[str]:
    """Definitions of those that have data, each in a section of its own."""
    lines = []
    for symbol in {each.name: each for each in symbols}.values():  # aligned or not, it is one
        if not symbol.data:
            continue
        label, data = quoted(symbol.name), symbol.data
        section = quoted(f".rodata.{symbol.name.lstrip('.')}")
        if symbol.name.startswith((PRIVATE_CONSTANT, ".L")):
            lines.append(f'\t.section {section},"a",@progbits')
        else:  # a global, whose address must stay the program's own if that defines it too
            lines += [f'\t.section {section},"aG",@progbits,{label},comdat', f"\t.weak {label}"]
            lines += [f"\t.type {label}, @object", f"\t.size {label}, {len(data)}"]
        lines += map(indented, data_lines(label, data))
    return lines


def data_lines(label: str, data: bytes) -> list[str]:
    alignment = min(_WIDEST_ALIGNMENT, 1 << (len(data) - 1).bit_length())
    rows = (data[start : start + _BYTES_A_LINE] for start in range(0, len(data), _BYTES_A_LINE))
    return [f".balign {alignment}", f"{label}:", *map(byte_line, rows)]


def byte_line(data: bytes) -> str:
    return ".byte " + ", ".join(f"{byte:#04x}" for byte in data)


def spelled(symbol: Symbol) -> str:
    if symbol == CODE_ORIGIN:
        return _ORIGIN_LABEL
    name, at, relocation = symbol.name.partition("@")
    return quoted(name) + at + relocation if relocation.isupper() else quoted(symbol.name)


def _with_spelled_symbol(instruction: Instruction) -> Instruction:
    memory = instruction.memory
    if not (memory and memory.symbol):
        return instruction
    return with_memory(instruction, replace(memory, symbol=Symbol(spelled(memory.symbol))))
