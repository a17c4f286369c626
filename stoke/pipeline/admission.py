"""What an attempt must be before it is worth a proof."""

from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import text_of
from stoke.isa.errors import InputError
from stoke.isa.forms.features import Features

DIVISIONS = frozenset({"div", "idiv"})
NO_BRANCH = "a rewrite has no branch; use cmov, set or arithmetic"


def admitted(attempt: Program, target: Program, features: Features) -> Program:
    """The attempt in the target's frame. Raises `InputError` if no rewrite may look like it."""
    attempt = attempt.for_cpus_with(features | attempt.features)
    for instruction in attempt:
        if objection := _objection(instruction, target, features):
            raise InputError(f"`{text_of(instruction)}`: {objection}")
    return target.with_body(attempt.body)


def divides(program: Program) -> bool:
    return any(each.mnemonic in DIVISIONS for each in program)


def _objection(instruction: Instruction, target: Program, features: Features) -> str | None:
    symbol = instruction.memory and instruction.memory.symbol
    if instruction.form.is_jump:
        return NO_BRANCH
    if instruction.form.feature not in features:
        return f"it needs the extension {instruction.form.feature}, which --march must allow"
    if instruction.mnemonic in DIVISIONS and not divides(target):
        return "a rewrite divides only if the target does"
    if symbol and symbol.data is None and symbol not in target.symbols:
        return f"the target does not use {symbol.name}"
    return None
