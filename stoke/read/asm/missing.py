"""Local labels that a paste uses but does not define, as when a function is copied alone.

Each becomes an undefined symbol of the same name. LLVM refuses those, so it assembles a stand-in
of the same length, which is renamed in the object.
"""

import re

from stoke.read.asm.statements import Statement
from stoke.read.elf.file import Elf

_CONSTANT = re.compile(r"\.LC(PI)?\d[\d_]*")
_ASSIGNMENTS = (".set", ".equ", ".equiv")
_STAND_IN = "~"  # for the dot


def without_bare_constants(statements: list[Statement]) -> list[Statement]:
    """Leaves out the label of a constant whose data a filter has hidden: it would label code."""
    kept, is_before_code = [], True
    jumped_to = {each.operands for each in statements if _is_jump(each)}
    for each in reversed(statements):
        if each.label is None:
            is_before_code = each.is_instruction
        elif is_before_code and _CONSTANT.fullmatch(each.label) and each.label not in jumped_to:
            continue
        kept.append(each)
    return kept[::-1]


def with_stand_ins(statements: list[Statement]) -> list[Statement]:
    if any("\\" in each.text for each in statements if each.label):
        return statements  # a macro makes labels, so there is no telling which are defined
    # An excerpt may jump to what is around it. In a function, a missing target is a mistake.
    may_leave = not any(map(_returns, statements))
    defined = {name for each in statements if (name := _defined_by(each))}
    mentions = (each for each in statements if ".L" in each.operands)
    users = (each for each in mentions if each.is_instruction or each.operation in _ASSIGNMENTS)
    used = {name for each in users if may_leave or not _is_jump(each) for name in each.names}
    missing = sorted(name for name in used - defined if name.startswith(".L"))
    return [
        Statement(0, f'.set "{name}", "{_STAND_IN}{name[1:]}"') for name in missing
    ] + statements


def without_stand_ins(image: bytes, name: str) -> bytes:
    stand_in = f"{_STAND_IN}L".encode()
    table = Elf(image, name).section_named(".strtab") if stand_in in image else None
    if table is None:
        return image
    start, end = table.offset, table.offset + table.size
    return image[:start] + image[start:end].replace(b"\0" + stand_in, b"\0.L") + image[end:]


def _defined_by(statement: Statement) -> str:
    if statement.operation in (*_ASSIGNMENTS, ".comm", ".lcomm"):
        return statement.operands.partition(",")[0].strip('" ')
    if statement.label is None and "=" in statement.text:
        return statement.text.partition("=")[0].strip('" \t')
    return (statement.label or "").strip('"')


def _is_jump(statement: Statement) -> bool:
    is_transfer = statement.operation.startswith(("j", "loop", "call"))
    return is_transfer and statement.names == {statement.operands.strip('"')}


def _returns(statement: Statement) -> bool:
    is_tail_call = statement.operation == "jmp" and not statement.operands.startswith(".L")
    return is_tail_call or "ret" in (statement.operation[:3], statement.operands)
