"""Operands that LLVM accepts without a word, and encodes as something that nobody meant."""

import re

from stoke.isa.code.syntax import Syntax
from stoke.isa.forms.registers import REGISTERS
from stoke.read.asm.statements import CHARACTER, REGISTER, STRING, Statement

_INERT = re.compile(rf"{STRING}|{CHARACTER}|\{{[^{{}}]*\}}")
_REGISTER = re.compile(rf"(?<![\w.$@]){REGISTER}(?![\w.$@])")
_TERM = re.compile(r"(?<=[\[+])(?:\w+\*)?#(?:\*\w+)?(?=[\]+-])")  # `#` stands for a register
_INNERMOST = re.compile(r"\(([^()]*)\)")
_BINARY_OPERATOR = re.compile(r"(?<=\w)(<<|>>|[-+*/%&|^])")
_BITWISE = {"<<", ">>", "&", "|", "^"}
_LITERAL = re.compile(r"-?(0x[0-9a-f]+|[1-9]\d{0,40})")
_DEEPEST_NESTING = 32


def fault_of(statement: Statement, syntax: Syntax) -> str | None:
    """What is wrong with an instruction, if it is of that kind. A macro's body is not checked."""
    text = _INERT.sub("_", statement.operands.lower())
    if "\\" in text:
        return None
    if text.count("(") != text.count(")") or text.count("[") != text.count("]"):
        return "its brackets do not match"
    if syntax is Syntax.ATT:
        source, _, destination = "".join(text.split()).partition(",%")
        return _overflow(destination, source[1:]) if source.startswith("$") else None
    operands = [each.strip() for each in text.split(",")]
    faults = [*map(_misplaced_register, operands), *map(_unclear_precedence, operands)]
    faults += [_overflow(*operands)] if len(operands) == 2 else []
    return next(filter(None, faults), None)


def _overflow(destination: str, value: str) -> str | None:
    if destination in REGISTERS and _LITERAL.fullmatch(value):
        limit = 1 << REGISTERS[destination].width
        if not -limit < int(value, 0) < limit:
            return f"{value} does not fit in {destination}"
    return None


def _misplaced_register(operand: str) -> str | None:
    """LLVM reads `[rdi-2*rsi]` as `[rdi+2*rsi]`, and `[2*(rdi+1)]` as `[rdi+2]`."""
    if "[" not in operand and "(" not in operand:
        return None
    shape = "".join(_REGISTER.sub("#", operand).split())
    is_beside_rip = shape.count("#") > 1 and re.search(r"\brip\b", operand)
    if "#" in _TERM.sub("", shape) or re.search(r"\([^()]*#", shape) or is_beside_rip:
        return "an address must have the form [base + index*scale + displacement]"
    return None


def _unclear_precedence(operand: str) -> str | None:
    """In Intel syntax, `1+2<<3` is 17 to GNU as and 24 to LLVM."""
    if not any(operator in operand for operator in _BITWISE):
        return None
    rest, groups = "".join(operand.split()), []
    for _ in range(_DEEPEST_NESTING):
        groups += _INNERMOST.findall(rest)
        rest = _INNERMOST.sub("_", rest)
    for group in [*groups, rest]:
        operators = set(_BINARY_OPERATOR.findall(group))
        if len(operators) > 1 and operators & _BITWISE:
            return "assemblers disagree on the order of these operators: add parentheses"
    if re.search(r"[-~].*>>", operand):
        return "assemblers disagree on `>>` of what may be negative: write the value"
    return None
