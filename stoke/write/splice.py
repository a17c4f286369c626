"""An assembler text with one function, or its regions, replaced, and all else as it was."""

import re

from stoke.cfg.graph import Cfg, Rewrites
from stoke.cfg.steps import Step
from stoke.isa.code.abi import Abi
from stoke.isa.code.syntax import Syntax
from stoke.read.asm.statements import quoted
from stoke.read.elf.source import AssemblySource
from stoke.write.assembly import (
    NON_EXECUTABLE_STACK,
    SWITCHES,
    code_lines,
    constant_lines,
    indented,
    switched,
    syntax_for,
)
from stoke.write.unwinding import notes_for, with_notes

_SYNTAXES = {switch.split()[0]: syntax for syntax, switch in SWITCHES.items()}
_UNWINDING = {".cfi_startproc": True, ".cfi_endproc": False}
_NO_CALLER = ".cfi_undefined 16"  # an unwinder stops here, rather than go astray
_EXECUTABLE_STACK = re.compile(r'\.section "?\.note\.GNU-stack"?, ?"x"')


def spliced_text(cfg: Cfg, rewrites: Rewrites, abi: Abi) -> str:
    text, function = cfg.text, cfg.function
    assert text
    places = {
        steps: [text.statement_of[each.address] for each in _without_padding(cfg, steps)]
        for steps in rewrites
    }
    dropped = {place for each in places.values() for place in each}
    for steps in (each for each in rewrites if rewrites[each].is_function):
        within = range(places[steps][0], places[steps][-1])
        dropped.update(at for at in within if text.statements[at].operation.startswith(".cfi_"))
    inserted = {places[steps][0]: program for steps, program in rewrites.items()}

    label = quoted(function.symbol.name if function.symbol else function.name)
    lines = [f".globl {label}"] if not function.symbol or function.symbol.is_local else []
    lines += [] if function.symbol else [f"{label}:"]
    current, is_unwound = Syntax.ATT, False
    for place, statement in enumerate(text.statements):
        current = _SYNTAXES.get(statement.operation, current)
        is_unwound = _UNWINDING.get(statement.operation, is_unwound)
        if (program := inserted.get(place)) is not None:
            syntax = syntax_for(program.symbols, current)
            code = code_lines(program, syntax)
            if program.is_function and is_unwound:
                notes = notes_for(program, abi)
                code = [_NO_CALLER, *code] if notes is None else with_notes(code, notes)
            lines += switched(code, syntax, current)
        if place not in dropped:
            lines.append(statement.text)

    defined = {statement.label for statement in text.statements}
    symbols = dict.fromkeys(symbol for program in rewrites.values() for symbol in program.symbols)
    constants = constant_lines(each for each in symbols if each.name not in defined)
    lines += [SWITCHES[Syntax.ATT]] if current is Syntax.INTEL else []
    return "\n".join([*map(indented, lines), *constants, _stack_note(cfg), ""])


def _stack_note(cfg: Cfg) -> str:
    """gcc's trampolines, for pointers to nested functions, run on the stack."""
    assert isinstance(cfg.source, AssemblySource)
    texts = (each.text for each in cfg.source.assembly.statements)
    return next(map(indented, filter(_EXECUTABLE_STACK.match, texts)), NON_EXECUTABLE_STACK)


def _without_padding(cfg: Cfg, steps: range) -> list[Step]:
    return [each for each in cfg.steps[steps.start : steps.stop] if not each.is_padding]
