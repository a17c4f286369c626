"""A program as a whole file for GNU as."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from stoke.isa.code.abi import SYSV, Abi
from stoke.isa.code.constants import PRIVATE_CONSTANT
from stoke.isa.code.decode import CODE_ORIGIN
from stoke.isa.code.encode import encode_each
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax, listing
from stoke.isa.forms.operands import Symbol
from stoke.read.asm.commuting import in_written_order
from stoke.read.asm.statements import is_plain_in_intel, quoted
from stoke.read.elf.references import USUAL_ALIGNMENT, split_suffix, with_memory
from stoke.read.function import Function, Platform
from stoke.write.linkage import (
    declaration_lines,
    definition_lines,
    is_unique,
    label_for,
    property_lines,
)
from stoke.write.unwinding import notes_for, with_directives, with_notes
from stoke.write.windows import is_leaf, seh_directives

NON_EXECUTABLE_STACK = '.section .note.GNU-stack,"",@progbits'
SWITCHES = {Syntax.INTEL: ".intel_syntax noprefix", Syntax.ATT: ".att_syntax"}

_ORDERED = ("vaddp", "vmulp")  # clang may assemble the file, and would swap their sources
_PORTABLE_STACK_NOTE = '.section ".note.GNU-stack",""'  # assemblers for ELF and for COFF take this
_ORIGIN_LABEL = ".Lorigin"
_BYTES_A_LINE = 16
_CACHE_LINE = 64
_MOST_UNALIGNED_LINES = 24  # longer code starts on a cache line, as it did when it was timed


def assembly_text(
    name: str,
    program: Program,
    syntax: Syntax,
    abi: Abi = SYSV,
    origin: Function | None = None,
    platform: Platform = Platform.ELF,
) -> str:
    """The function under `name`, with the constants that it reads, declared as `origin` is."""
    syntax = syntax_for(program.symbols, syntax)
    lines = code_lines(program, syntax)
    if platform is Platform.WINDOWS_TARGET and not is_leaf(program):
        platform = Platform.WINDOWS_DIRECTIVES
    if program.is_function and platform is Platform.WINDOWS_DIRECTIVES:
        if framed := seh_lines(lines, program, syntax):
            lines = [f".seh_proc {quoted(name)}", *framed, ".seh_endproc"]
    elif program.is_function and (notes := notes_for(program, abi)) is not None:
        lines = [".cfi_startproc", *with_notes(lines, notes), ".cfi_endproc"]
    return file_text(name, lines, syntax, program.symbols, origin, platform)


def seh_lines(lines: list[str], program: Program, syntax: Syntax) -> list[str] | None:
    """With the description of its prologue, if Windows has one for it."""
    if (directives := seh_directives(program)) is None:
        return None
    sigil = "%" if syntax is Syntax.ATT else ""
    return list(with_directives(lines, ((i, text.replace("%", sigil)) for i, text in directives)))


def file_text(
    name: str,
    code: list[str],
    syntax: Syntax,
    symbols: Sequence[Symbol],
    origin: Function | None,
    platform: Platform,
    data: Iterable[str] = (),
) -> str:
    code = switched(code, syntax, Syntax.ATT)
    code = [f"{_ORIGIN_LABEL}:", *code] if CODE_ORIGIN in symbols else code
    if platform is Platform.ELF:
        alignment = _CACHE_LINE if len(code) > _MOST_UNALIGNED_LINES else 1
        before, after = definition_lines(name, origin, alignment)
        lines = [*declaration_lines(symbols, origin), *before, *code, *after, *data]
        lines += [
            *constant_lines(symbols, platform, origin),
            *property_lines(origin),
            NON_EXECUTABLE_STACK,
        ]
    else:
        label, is_coff = quoted(name), platform is Platform.WINDOWS_DIRECTIVES
        lines = [".text", *([f".def {label}", ".scl 2", ".type 32", ".endef"] if is_coff else [])]
        lines += [f".globl {label}", ".p2align 4", f"{label}:", *code, *data]
        lines += constant_lines(symbols, platform) + ([] if is_coff else [_PORTABLE_STACK_NOTE])
    return "".join(f"{indented(line)}\n" for line in lines)


def indented(line: str) -> str:
    return line if line.endswith(":") else f"\t{line}"


def syntax_for(symbols: Iterable[Symbol], wanted: Syntax) -> Syntax:
    """Intel syntax cannot name every symbol."""
    are_plain = all(is_plain_in_intel(label_for(split_suffix(symbol)[0])) for symbol in symbols)
    return wanted if are_plain else Syntax.ATT


def switched(lines: list[str], syntax: Syntax, expected: Syntax) -> list[str]:
    """The lines, for a place where the assembler expects this syntax."""
    return lines if syntax is expected else [SWITCHES[syntax], *lines, SWITCHES[expected]]


def code_lines(program: Program, syntax: Syntax, label_prefix: str = ".L") -> list[str]:
    lines = listing(Program(tuple(map(_with_spelled_symbol, program))), syntax, label_prefix)
    return [in_written_order(each) if each.startswith(_ORDERED) else each for each in lines]


def aligned_lines(program: Program, syntax: Syntax, label_prefix: str) -> list[str]:
    """A loop that fits one cache line stays within one, as it did when it was timed."""
    lines = code_lines(program, syntax, label_prefix)
    for loop in program.flow.loops if program.has_branches else ():
        size = sum(map(len, encode_each(program)[loop.header : max(loop.body) + 1]))
        alignment = f".p2align 6,,{size - 1}" if size <= _CACHE_LINE else ".p2align 4"
        lines.insert(lines.index(f"{label_prefix}{loop.header}:"), alignment)
    return lines


def constant_lines(
    symbols: Iterable[Symbol], platform: Platform = Platform.ELF, origin: Function | None = None
) -> list[str]:
    """Definitions of those that have data, each in a section of its own."""
    lines = []
    for symbol in {each.name: each for each in symbols}.values():  # aligned or not, it is one
        if not symbol.data:
            continue
        label, data = label_for(symbol.name), symbol.data
        section = quoted(f".rodata.{symbol.name.replace('@', '.').lstrip('.')}")
        if platform is Platform.WINDOWS_DIRECTIVES:
            lines.append(f'.section {section.replace(".rodata.", ".rdata$", 1)},"dr"')
        elif platform is not Platform.ELF:
            lines.append(f".section {section}")
        elif symbol.name.startswith((PRIVATE_CONSTANT, ".L")):
            lines.append(f'.section {section},"a",@progbits')
        else:  # a global, whose address must stay the program's own if that defines it too
            lines.append(f'.section {section},"aG",@progbits,{label},comdat')
            if is_unique(symbol, origin):
                lines.append(f".type {label}, @gnu_unique_object")
            else:
                lines += [f".weak {label}", f".type {label}, @object"]
            lines.append(f".size {label}, {len(data)}")
        lines += data_lines(label, data, symbol.alignment)
    return lines


def data_lines(label: str, data: bytes, least_alignment: int = 1) -> list[str]:
    alignment = max(min(USUAL_ALIGNMENT, 1 << (len(data) - 1).bit_length()), least_alignment)
    rows = (data[start : start + _BYTES_A_LINE] for start in range(0, len(data), _BYTES_A_LINE))
    return [f".balign {alignment}", f"{label}:", *map(byte_line, rows)]


def byte_line(data: bytes) -> str:
    return ".byte " + ", ".join(f"{byte:#04x}" for byte in data)


def spelled(symbol: Symbol) -> str:
    if symbol == CODE_ORIGIN:
        return _ORIGIN_LABEL
    name, suffix = split_suffix(symbol)
    return label_for(name) + suffix


def _with_spelled_symbol(instruction: Instruction) -> Instruction:
    memory = instruction.memory
    if not (memory and memory.symbol):
        return instruction
    return with_memory(instruction, replace(memory, symbol=Symbol(spelled(memory.symbol))))
