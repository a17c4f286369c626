"""Assembler text, as compilers and people write it, to an object that knows its line numbers.

Every step keeps one line for each line of the user's, so that any message can name theirs.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from stoke.isa.code.syntax import Syntax
from stoke.isa.errors import InputError
from stoke.read.asm.assembler import AssemblyError, assemble
from stoke.read.asm.dialects import in_one_dialect, parse
from stoke.read.asm.listing_rows import is_listing
from stoke.read.asm.listings import from_listing
from stoke.read.asm.missing import with_stand_ins, without_bare_constants, without_stand_ins
from stoke.read.asm.processors import refuse_misleading, refuse_other_processors
from stoke.read.asm.statements import Statement
from stoke.read.elf.file import LINE_MARK, Elf
from stoke.read.elf.references import UNPLACED_SECTION
from stoke.read.options import ReadOptions

# Directives and sections that only one assembler or kind of object file knows.
_UNPORTABLE = re.compile(
    r"\.(addrsig|addrsig_sym|cv_\w+|def|scl|endef|build_version|\w+_version_min"
    r"|subsections_via_symbols|arch|code64|extern|zerofill)"
)
_UNPORTABLE_SECTION = re.compile(r'"?\.(debug(?!_)|llvm(?!_stackmaps|_faultmaps)|note\.GNU-stack)')
# With those for a debugger.
_FOREIGN = re.compile(rf"{_UNPORTABLE.pattern}|\.(file|loc|loc_mark_labels|ident|stab[sdn])")
_FOREIGN_SECTION = re.compile(rf'{_UNPORTABLE_SECTION.pattern}|"?\.(z?debug|comment)')
# What else has no bearing on the code. A variable is the same symbol whether it is defined or not.
_IGNORED = re.compile(rf"{_FOREIGN.pattern}|\.(cfi_\w+|seh_\w+|comm|local)")
_UNREAD_SECTION = re.compile(rf'{_FOREIGN_SECTION.pattern}|"?\.(eh_frame|gcc_except_table)')
_SECTIONS = {".section", ".text", ".data", ".bss", ".pushsection", ".popsection", ".previous"}
_SIGNS_OF_A_WHOLE_FILE = {*_SECTIONS, ".globl", ".global", ".intel_syntax", ".att_syntax"}
_NESTING = (".pushsection", ".popsection", ".previous")
_REPEATS = (".rept", ".irp", ".irpc")
BLOCKS = {**dict.fromkeys((".macro", *_REPEATS), 1), ".endm": -1, ".endmacro": -1, ".endr": -1}
_ZEROS = {".zero", ".skip", ".space"}
_DATA = {".byte", ".short", ".value", ".word", ".long", ".int", ".quad", ".octa", ".float"}
_DATA |= {".double", ".ascii", ".asciz", ".string", *_ZEROS}
_SHOWN_LENGTH = 80


@dataclass(frozen=True)
class Assembly:
    elf: Elf
    syntax: Syntax
    statements: list[Statement]  # all of the user's text, in the dialect of GNU as
    is_listing: bool
    text: str

    @cached_property
    def is_for_windows(self) -> bool:
        return any(each.operation in (".seh_proc", ".def") for each in self.statements)

    @cached_property
    def for_output(self) -> list[Statement]:
        """All that a program needs of the text, as for an ELF assembler, but with `.seh_`."""
        return list(_placed(list(_without(_FOREIGN, _FOREIGN_SECTION, self.statements))))

    @property
    def with_debug_info(self) -> list[Statement]:
        """As `for_output`, if the text names the files that its lines are of."""
        if not any(x.operation == ".file" and x.operands[:1].isdigit() for x in self.statements):
            return self.for_output
        return list(_placed(list(_without(_UNPORTABLE, _UNPORTABLE_SECTION, self.statements))))

    def without_bytes(self) -> "Assembly | None":
        """A listing that shows bytes, assembled from its text instead, if that can be done."""
        if not any(each.code for each in self.statements):
            return None
        statements = [Statement(each.line, each.text) for each in self.statements]
        try:
            image = assemble(_joined(_prepared(statements)))
        except AssemblyError:
            return None
        return replace(self, elf=Elf(image, self.elf.name), statements=statements)


def assemble_text(text: str, name: str, options: ReadOptions) -> Assembly:
    """Assembly in any dialect, or a disassembler's listing."""
    refuse_misleading(text, name, options.abi)
    listed = is_listing(text)
    try:
        statements = from_listing(text, name) if listed else parse(text, name, options.syntax)
        statements, syntax = in_one_dialect(
            without_bare_constants(statements), name, options.syntax
        )
        return Assembly(_assemble(statements, text, name), syntax, statements, listed, text)
    except InputError:
        refuse_other_processors(text, name)
        raise


def _assemble(statements: list[Statement], text: str, name: str) -> Elf:
    for statement in statements:
        _check(statement, name)
    prepared = _prepared(statements)
    try:
        image = assemble(_joined(prepared))
    except AssemblyError as error:
        raise _located(error, prepared, text, name) from None
    return Elf(without_stand_ins(image, name), name)


def _prepared(statements: list[Statement]) -> list[Statement]:
    """Without debug and unwind information, on which the assemblers disagree."""
    return list(
        _marked(_placed(list(_without(_IGNORED, _UNREAD_SECTION, with_stand_ins(statements)))))
    )


def _joined(statements: list[Statement]) -> str:
    return "".join(f"{statement.for_assembler}\n" for statement in statements)


def _check(statement: Statement, name: str) -> None:
    operation = statement.operation
    if operation in (".include", ".incbin"):
        cause = f"`{operation}` is refused, since stoke opens only the files that you name"
    elif operation in (".code16", ".code16gcc", ".code32"):
        cause = f"`{operation}`: this is code for another processor mode, not x86-64"
    else:
        return
    raise InputError(f"{name}:{statement.line}: {cause}")


def _without(
    directives: re.Pattern[str], sections: re.Pattern[str], statements: list[Statement]
) -> Iterator[Statement]:
    is_skipping, nests = False, any(each.operation in _NESTING for each in statements)
    for statement in statements:
        if statement.operation in _SECTIONS:
            is_skipping = bool(sections.match(statement.operands))
            if is_skipping and nests:  # `.previous` and `.popsection` need something to leave
                yield Statement(statement.line, f"{statement.operation} .stoke.unread")
        if not is_skipping and not directives.fullmatch(statement.operation):
            yield statement


def _placed(statements: list[Statement]) -> Iterator[Statement]:
    """Gives data a section where the text shows none, as Compiler Explorer's does not."""
    if any(
        each.operation in _SIGNS_OF_A_WHOLE_FILE and (each.line or each.operation == ".text")
        for each in statements
    ):
        yield from statements
        return
    jumps = {each.operands for each in statements if each.operation.startswith(("j", "call"))}
    in_data = False
    for index, statement in enumerate(statements):
        if statement.label is not None and statement.label not in jumps:
            if section := _section_for(statement.label, statements, index + 1):
                yield Statement(statement.line, f".section {section}")
                in_data = True
            elif in_data:
                yield Statement(statement.line, ".text")
                in_data = False
        elif in_data and (statement.label or statement.is_instruction):
            yield Statement(statement.line, ".text")
            in_data = False
        yield statement


def _section_for(label: str, statements: list[Statement], start: int) -> str | None:
    """None if the label is one of code."""
    operations = set()
    for index in range(start, len(statements)):
        if statements[index].is_instruction:
            return None
        if statements[index].label:
            break
        operations.add(statements[index].operation)
    if not operations & _DATA:
        return None
    if label.startswith(".L"):
        return ".rodata"
    return ".bss" if operations & _DATA <= _ZEROS else f'{UNPLACED_SECTION},"aw"'


def _marked(statements: Iterator[Statement]) -> Iterator[Statement]:
    """Puts a label that tells the line before each instruction, and before each repeated block."""
    depth, marked = 0, 0
    for statement in statements:
        is_code = statement.is_instruction or statement.code or statement.operation in _REPEATS
        if is_code and not depth and statement.line > marked:
            marked = statement.line
            yield Statement(marked, f"{LINE_MARK}{marked}:")
        depth += BLOCKS.get(statement.operation, 0)
        yield statement


def _located(error: AssemblyError, prepared: list[Statement], text: str, name: str) -> InputError:
    cause, line = str(error), None
    if error.line:
        line = prepared[min(error.line, len(prepared)) - 1].line
    elif undefined := re.match(r"Undefined temporary symbol (\S+)", cause):
        cause = f"the label {undefined[1]} is not defined"
        pattern = re.compile(re.escape(undefined[1]) + r"\b")
        line = next((each.line for each in prepared if pattern.search(each.operands)), None)
    if not line:
        return InputError(f"{name}: {cause}")
    shown = " ".join(text.split("\n")[line - 1].split())[:_SHOWN_LENGTH]
    return InputError(f"{name}:{line}: `{shown}`: {cause}")
