"""An assembler text with functions, or their regions, replaced, and all else as it was."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, groupby

from stoke.cfg.graph import Cfg, Rewrites, jumps_of
from stoke.cfg.steps import Step
from stoke.isa.code.abi import Abi
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Symbol
from stoke.read.asm.statements import Statement, quoted
from stoke.read.elf.references import split_suffix, with_memory
from stoke.read.elf.source import AssemblySource
from stoke.read.function import Function, Platform
from stoke.write.assembly import (
    NON_EXECUTABLE_STACK,
    SWITCHES,
    aligned_lines,
    constant_lines,
    indented,
    seh_lines,
    switched,
    syntax_for,
)
from stoke.write.linkage import label_for
from stoke.write.patch.image import Patch
from stoke.write.unwinding import notes_for, with_notes

_SYNTAXES = {switch.split()[0]: syntax for syntax, switch in SWITCHES.items()}
_UNWINDING = {".cfi_startproc": "cfi", ".cfi_endproc": "", ".seh_proc": "seh", ".seh_endproc": ""}
_EXPORTS = (".globl", ".global", ".weak")
_NO_CALLER = ".cfi_undefined 16"  # an unwinder stops here, rather than go astray
_EXECUTABLE_STACK = re.compile(r'\.section "?\.note\.GNU-stack"?, ?"x"')

_Edits = Mapping[int, list[str]]  # what stands in the place of a statement, by its index


def spliced_text(patch: Patch, platform: Platform) -> str:
    """Without debug information."""
    source = patch.cfg.source
    assert isinstance(source, AssemblySource)
    is_coff = platform is Platform.WINDOWS_DIRECTIVES
    statements = None if is_coff else source.assembly.for_output
    return _joined(source, [patch], _heading(patch.cfg.function), statements, is_coff=is_coff)


def whole_text(source: AssemblySource, patches: Sequence[Patch]) -> str:
    """With debug information, and with no name more visible than the text makes it."""
    assembly, is_coff = source.assembly, source.assembly.is_for_windows
    statements = None if is_coff or source.is_compiled else assembly.with_debug_info
    is_paste = not source.is_compiled and all(x.operation not in _EXPORTS for x in statements or ())
    functions = map(source.function, source.names if is_paste and statements else ())
    heading = [line for function in functions for line in _heading(function)]
    return _joined(source, patches, heading, statements, is_coff=is_coff)


def _joined(
    source: AssemblySource,
    patches: Sequence[Patch],
    heading: list[str],
    statements: list[Statement] | None,
    *,
    is_coff: bool,
) -> str:
    """Of these `statements`, or else of the text's own lines."""
    own, edits, symbols = source.assembly.for_output, dict[int, list[str]](), dict[Symbol, None]()
    for patch in patches:
        function = patch.cfg.function
        rewrites = {at: _with_own_labels(each, function) for at, each in patch.rewrites.items()}
        edits |= _edits(patch.cfg, rewrites, patch.abi, is_coff)
        symbols |= dict.fromkeys(symbol for each in rewrites.values() for symbol in each.symbols)
    if statements is None:
        lines = list(_original_lines(source.assembly.text, own, edits))
    else:
        edited = {id(own[place]): new for place, new in edits.items()}
        kept = (edited.get(id(each), [] if _is_seh(each) else [each.text]) for each in statements)
        lines = [indented(line) for each in kept for line in each]

    defined = {statement.label for statement in own}
    new = (each for each in symbols if each.name not in defined)
    end = [SWITCHES[Syntax.ATT]] if source.syntax is Syntax.INTEL else []
    end += constant_lines(new, Platform.WINDOWS_DIRECTIVES if is_coff else Platform.ELF)
    versioned = {split_suffix(each)[0] for each in symbols if "@" in split_suffix(each)[0]}
    end += [f".symver {label_for(name)}, {name}" for name in sorted(versioned)]
    end += [] if statements is None else [_stack_note(source)]
    return "\n".join([*map(indented, heading), *lines, *map(indented, end), ""])


def _heading(function: Function) -> list[str]:
    """Pasted code gets a name that can be linked to. A declared function keeps its binding."""
    symbol = function.symbol
    if symbol is None:
        return [f".globl {quoted(function.name)}", f"{quoted(function.name)}:"]
    is_declared = symbol.is_function or function.platform is Platform.WINDOWS_DIRECTIVES
    return [f".globl {quoted(symbol.name)}"] if symbol.is_local and not is_declared else []


def _edits(
    cfg: Cfg, rewrites: Rewrites, abi: Abi, is_coff: bool
) -> Iterator[tuple[int, list[str]]]:
    assert cfg.text
    statements, statement_of = cfg.text.statements, cfg.text.statement_of
    inserted, prefix = dict[int, Program](), _unused_prefix(cfg)
    for steps, program in rewrites.items():
        places = [statement_of[each.address] for each in _without_padding(cfg, steps)]
        inserted |= dict.fromkeys(places[:1], program)
        yield from ((place, []) for place in places)
        if program.is_function:
            yield from ((at, []) for at in _frame_directives(statements, places[0], places[-1]))

    jumps = (jump for program in rewrites.values() for jump in jumps_of(program))
    landings = {jump.step: _statement_from(cfg, jump.step) for jump in jumps}
    removed = {statement_of.get(cfg.steps[index].address) for steps in rewrites for index in steps}
    current, unwinding = Syntax.ATT, ""
    for place, statement in enumerate(statements):
        current = _SYNTAXES.get(statement.operation, current)
        unwinding = _UNWINDING.get(statement.operation, unwinding)
        label = [f"{prefix}{place}:"] if place in landings.values() else []
        if place in inserted:
            program = inserted[place]
            syntax = syntax_for(program.symbols, current)
            code = aligned_lines(program, syntax, f"{prefix}{place}_")
            code += [f"{j.mnemonic} {prefix}{landings[j.step]}" for j in jumps_of(program)]
            if program.is_function and unwinding == "cfi":
                notes = notes_for(program, abi)
                code = [_NO_CALLER, *code] if notes is None else with_notes(code, notes)
            elif program.is_function and unwinding == "seh" and is_coff:
                code = seh_lines(code, program, syntax) or [".seh_endprologue", *code]
            yield place, [*label, *switched(code, syntax, current)]
        elif label:
            yield place, label if place in removed else [*label, statement.text]


def _unused_prefix(cfg: Cfg) -> str:
    """For new labels: the text may be an earlier run's, or be joined with another function's."""
    assert cfg.text
    labels = [each.label for each in cfg.text.statements if each.label]
    name = re.sub(r"\W", "_", cfg.function.name, flags=re.ASCII)
    prefixes = (f".L{name}.{number}_" for number in count())
    return next(each for each in prefixes if not any(label.startswith(each) for label in labels))


def _statement_from(cfg: Cfg, index: int) -> int:
    assert cfg.text
    return cfg.text.statement_of[_without_padding(cfg, range(index, len(cfg.steps)))[0].address]


def _frame_directives(statements: list[Statement], first: int, last: int) -> Iterator[int]:
    """Those that describe the old code. An empty prologue ends before its first instruction."""
    first -= first > 0 and statements[first - 1].operation == ".seh_endprologue"
    operations = ((at, statements[at].operation) for at in range(first, last))
    return (at for at, operation in operations if operation.startswith((".cfi_", ".seh_")))


def _original_lines(text: str, statements: list[Statement], edits: _Edits) -> Iterator[str]:
    """For a compiler's text, and one for Windows, which we read by leaving much of it out."""
    changed = {}
    for line, group in groupby(enumerate(statements), key=lambda each: each[1].line):
        on_line = list(group)
        if any(place in edits for place, _ in on_line):
            if not line:
                raise UnsupportedError("its code stands on no line of the text")
            changed[line] = [x for place, each in on_line for x in edits.get(place, [each.text])]
    for number, original in enumerate(text.rstrip("\n").split("\n"), 1):
        yield from map(indented, changed[number]) if number in changed else [original]


def _with_own_labels(rewrite: Program, function: Function) -> Program:
    """A table that the text names stays the one that other code knows, and is not copied."""
    pointers = function.pointers.values() if rewrite.is_function else ()
    named = {each.symbol: each for each in pointers if each.owner}

    def relabelled(instruction: Instruction) -> Instruction:
        memory = instruction.memory
        pointer = named.get(memory.symbol) if memory and memory.symbol else None
        if not (memory and pointer and pointer.owner):
            return instruction
        offset = memory.displacement + pointer.start - pointer.owner.address
        label = Symbol(pointer.owner.reference)
        return with_memory(instruction, replace(memory, symbol=label, displacement=offset))

    return Program(tuple(map(relabelled, rewrite))) if named else rewrite


def _is_seh(statement: Statement) -> bool:
    return statement.operation.startswith(".seh_")


def _stack_note(source: AssemblySource) -> str:
    """gcc's trampolines, for pointers to nested functions, run on the stack."""
    texts = (each.text for each in source.assembly.statements)
    return next(filter(_EXECUTABLE_STACK.match, texts), NON_EXECUTABLE_STACK)


def _without_padding(cfg: Cfg, steps: range) -> list[Step]:
    return [each for each in cfg.steps[steps.start : steps.stop] if not each.is_padding]
