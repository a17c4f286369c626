"""The ways in which people write assembly, brought to the one that GNU as and LLVM share."""

import re
from collections.abc import Iterator

from stoke.isa.code.syntax import Syntax
from stoke.isa.errors import InputError
from stoke.read.asm.demangled import DEMANGLED, with_punctuation_hidden, with_quoted_names
from stoke.read.asm.nasm import from_nasm, is_nasm
from stoke.read.asm.operand_checks import fault_of
from stoke.read.asm.semicolons import split_statements
from stoke.read.asm.statements import (
    CHARACTER,
    REGISTER,
    STRING,
    Statement,
    is_plain_in_intel,
    outside_quotes,
)

_COMMENT = re.compile(
    rf"({STRING}|{CHARACTER})|(/\*(?![\s\S]*?\*/)[\s\S]*)|/\*[\s\S]*?\*/|(?:#|//).*"
)
_GNU = re.compile(
    rf"^[^;#\n]*%{REGISTER}\b|^[ \t]*+\.(intel_syntax|att_syntax|globl|type|p2align)\b",
    re.IGNORECASE | re.MULTILINE,
)
_SIGNS = {
    Syntax.ATT: re.compile(rf"%({REGISTER}|[fg]s)\b|(?:^|,)\s*\$", re.IGNORECASE),
    Syntax.INTEL: re.compile(rf"(?:^|,)\s*{REGISTER}\s*(?:,|$)|\[", re.IGNORECASE),
}
_SYNTAX_NAMES = {Syntax.ATT: "AT&T", Syntax.INTEL: "Intel"}
_SWITCHES = {".att_syntax": Syntax.ATT, ".intel_syntax": Syntax.INTEL}

_INTEL_SPELLINGS = [
    (r"^\[(qword ptr .*)\]$", r"\1"),  # gcc's `jmp [QWORD PTR table[0+rax*8]]`
    (r"\b(byte|[dq]?word|[xyz]mmword)\b(?!\s*ptr\b)(?=\s*(\[|[fg]s:))", r"\1 ptr"),
    (r"\boword\b(\s*ptr\b)?", "xmmword ptr"),
    (r"\b([yz])word\b", r"\1mmword ptr"),
    (r"\[\s*([fg]s)\s*:", r"\1:["),
    (r"^(short|near( ptr)?)\s+|\bflat:", ""),
    (r"(?<![\w.$@])(\d[0-9a-f]*)h\b", r"0x\1"),
]
_SIZED_IMMEDIATE = re.compile(r"(.*),\s*(?:strict )?(byte|[dq]?word)\s+([^\[:]+)", re.IGNORECASE)
_DOUBLEWORD = re.compile(r",\s*(e[a-z]{2}|r\d+d|dword\b.*)$", re.IGNORECASE)
_OCTAL = re.compile(r"(?<![\w.$@])0+[1-9]\d+\b")
_OTHER_SECTIONS = {
    r"__TEXT,__text": ".text",
    r"__TEXT,|\.rdata\b": ".section .rodata",
    r"__DATA,": ".data",
    r"__DWARF,|__LD,|\.[xp]data\b": ".section .debug",
    r"\.text\$?\w*,\"xr": ".text",
}


def parse(text: str, name: str, syntax: Syntax | None) -> list[Statement]:
    """The statements of `text`, without comments. `syntax` is what the user said, if anything."""
    is_gnu = bool(_GNU.search(text))
    if not is_gnu and is_nasm(text):
        statements = from_nasm(text, name)
    else:
        code = _COMMENT.sub(_uncommented, with_punctuation_hidden(text))
        lines = list(map(with_quoted_names, code.split("\n")))
        statements = split_statements(lines, name, is_gnu=is_gnu or syntax is not None)
        if not (is_gnu or syntax):
            _refuse_octal(statements, name)
    return _without_stoke_dots(statements)


def in_one_dialect(
    statements: list[Statement], name: str, syntax: Syntax | None
) -> tuple[list[Statement], Syntax]:
    """The statements as LLVM takes them, and the syntax that they were written in."""
    shown = current = _initial_syntax(statements, name, syntax)
    spelled = [Statement(0, ".intel_syntax noprefix")] if current is Syntax.INTEL else []
    aliases: dict[str, str] = {}
    for statement in statements:
        if statement.operation in _SWITCHES:
            current = _SWITCHES[statement.operation]
            shown = Syntax.INTEL if Syntax.INTEL in (shown, current) else Syntax.ATT
        is_spelled_out = statement.is_instruction and not statement.code
        if is_spelled_out and (fault := fault_of(statement, current)):
            raise InputError(
                f"{name}:{statement.line}: `{' '.join(statement.text.split())}`: {fault}"
            )
        if statement.operation.startswith("."):
            spelled += _directive(statement)
        elif statement.is_instruction and current is Syntax.INTEL:
            spelled.append(Statement(statement.line, _intel(statement, aliases), statement.code))
        else:
            spelled.append(statement)
    definitions = [Statement(0, f".set {alias}, {each}") for each, alias in aliases.items()]
    return definitions + spelled, shown


def _uncommented(found: re.Match[str]) -> str:
    """Quoted text stays. So does a comment that is never closed, for the assembler to report."""
    return found[1] or found[2] or "\n" * found[0].count("\n")


def _initial_syntax(statements: list[Statement], name: str, given: Syntax | None) -> Syntax:
    """That of the instructions which stand before any directive says."""
    seen: dict[Syntax, int] = {}
    is_suffixed = False
    for statement in statements:
        if statement.operation in _SWITCHES:
            if not seen:
                return Syntax.ATT
            break
        if statement.is_instruction:
            is_suffixed |= statement.operation in ("retq", "leaveq", "cltq", "cqto", "cltd")
            operands = re.sub(STRING, "_", statement.operands)
            for each, sign in _SIGNS.items():
                if each not in seen and sign.search(operands):
                    seen[each] = statement.line
    if given and seen and given not in seen:
        (other, line), *_ = seen.items()
        cause = f"this is {_SYNTAX_NAMES[other]} syntax, but --syntax says {given}"
        raise InputError(f"{name}:{line}: {cause}")
    if not given and len(seen) > 1:
        att, intel = seen[Syntax.ATT], seen[Syntax.INTEL]
        raise InputError(
            f"{name}:{max(att, intel)}: the syntax is ambiguous: line {att} looks like AT&T and "
            f"line {intel} like Intel; give --syntax att or --syntax intel"
        )
    return given or next(iter(seen), Syntax.ATT if is_suffixed else Syntax.INTEL)


def _refuse_octal(statements: list[Statement], name: str) -> None:
    for statement in statements:
        if statement.is_instruction and (number := _OCTAL.search(statement.operands)):
            raise InputError(
                f"{name}:{statement.line}: {number[0]} is octal to GNU as and decimal to NASM: "
                "drop the leading zero, or give --syntax intel to have it read as GNU as does"
            )


def _without_stoke_dots(statements: list[Statement]) -> list[Statement]:
    """The original STOKE declares `f`, and labels it `.f`."""
    declarations = (each for each in statements if each.operation in (".globl", ".type", ".size"))
    declared = {each.operands.partition(",")[0].strip() for each in declarations}
    dotted = {f".{name}" for name in declared - {each.label for each in statements}}
    return [Statement(s.line, s.text[1:]) if s.label in dotted else s for s in statements]


def _directive(statement: Statement) -> Iterator[Statement]:
    operation, operands = statement.operation, statement.operands
    is_coff_type = operation == ".type" and operands.isdigit()
    is_demangled_size = operation == ".size" and DEMANGLED.search(operands)
    if is_coff_type or is_demangled_size:
        return
    if operation == ".lcomm" and operands.count(",") == 2:  # only COFF has its alignment
        yield Statement(statement.line, f".local {operands.partition(',')[0]}")
        operation = ".comm"
    text = f"{operation} {operands.lower() if operation in _SWITCHES else operands}".strip()
    if operation == ".section":
        text = next((new for old, new in _OTHER_SECTIONS.items() if re.match(old, operands)), text)
    yield Statement(statement.line, text)


def _intel(statement: Statement, aliases: dict[str, str]) -> str:
    """As LLVM takes it. `aliases` gains a plain name for each quoted one that needs it."""

    def plain(symbol: re.Match[str]) -> str:
        if is_plain_in_intel(symbol[0][1:-1]):
            return symbol[0][1:-1]
        return aliases.setdefault(symbol[0], f".Lquoted{len(aliases)}")

    mnemonic, operands = statement.text.split(None, 1)[0], statement.operands
    if sized := _SIZED_IMMEDIATE.fullmatch(operands):
        is_unsized = sized[1].startswith("[")
        if "ptr" not in sized[3].lower():
            operands = f"{sized[2] if is_unsized else ''} {sized[1]}, {sized[3]}".strip()
    operands = re.sub(STRING, plain, outside_quotes(_respelled, operands))
    if statement.operation == "movsx" and _DOUBLEWORD.search(operands):
        mnemonic = "movsxd"
    return f"{mnemonic} {operands}".strip()


def _respelled(operands: str) -> str:
    for old, new in _INTEL_SPELLINGS:
        operands = re.sub(old, new, operands, flags=re.IGNORECASE)
    return operands
