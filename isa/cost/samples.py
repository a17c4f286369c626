"""Typical instructions for each row of a timing table."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import cycle

from stoke.isa.code.instruction import Instruction, build, every_form_of, forms_of
from stoke.isa.cost.table import (
    SCALED_LEA,
    SCALED_THREE_TERM_LEA,
    THREE_TERM_LEA,
    VECTOR_ZEROING_IDIOM,
    ZEROING_IDIOM,
)
from stoke.isa.forms.form import Form, form_named
from stoke.isa.forms.operands import Category, Immediate, Kind, Label, Memory, Operand
from stoke.isa.forms.registers import GENERAL, MASKS, REGISTERS, VECTOR, part_of
from stoke.isa.semantics import FORMS, VECTOR_FORMS, extended_forms

_WITH_HIGH_BYTES = ("rbx", "rcx", "rdx", "rax")
_MOVES_BETWEEN_FILES = re.compile("v?(mov[dq]$|pinsr|pextr|extract|insert[if]|cvtu?si2)")
_LEA_ROWS = {SCALED_LEA: (4, 0), THREE_TERM_LEA: (1, 8), SCALED_THREE_TERM_LEA: (4, 8)}

ROWS = (*FORMS, *VECTOR_FORMS, *_LEA_ROWS, ZEROING_IDIOM, VECTOR_ZEROING_IDIOM)


@cache
def samples() -> dict[str, Instruction]:
    """One for each row, by its name."""
    return {name: sample(name) for name in ROWS}


def extended_samples() -> dict[str, Instruction]:
    return {form.name: sample(form.name) for form in extended_forms() if form.plain is form}


def sample(row: str, locations: Sequence[str] = _WITH_HIGH_BYTES) -> Instruction:
    """Each register operand is in the location at its position, or its vector counterpart."""
    first, second = (REGISTERS[name] for name in locations[:2])
    if row in _LEA_ROWS:
        scale, displacement = _LEA_ROWS[row]
        return build("lea", first, Memory(0, second, second, scale, displacement))
    if row == ZEROING_IDIOM:
        return build("xor", *[part_of(first.location, 32)] * 2)
    if row == VECTOR_ZEROING_IDIOM:
        return build("pxor", *[_operand(Kind(Category.VECTOR, 128), first.location)] * 2)
    form = form_named(row)
    pairs = zip(form.kinds, cycle(locations))
    return Instruction(form, tuple(_operand(kind, location) for kind, location in pairs))


def _operand(kind: Kind, location: str) -> Operand:
    if kind.only:
        return kind.only
    match kind.category:
        case Category.IMMEDIATE:
            return Immediate(3)
        case Category.LABEL:
            return Label(0)
        case Category.ADDRESS:
            return Memory(0, REGISTERS[location], displacement=8)
        case Category.MEMORY:
            return Memory(kind.width, REGISTERS["rsi"])
        case Category.MASK:
            return REGISTERS[MASKS[GENERAL.index(location) % len(MASKS)]]
        case Category.VECTOR:
            return part_of(VECTOR[GENERAL.index(location)], kind.width)
    return part_of(location, kind.width, 8 if kind.category is Category.HIGH_BYTE else 0)


def register_twin(form: Form) -> Form | None:
    """The form that has a register where this one has memory, and does the same work."""
    if form.is_vector and _MOVES_BETWEEN_FILES.match(form.mnemonic):
        return None
    for other in (every_form_of if form.is_extended else forms_of)(form.mnemonic):
        differences = [(a, b) for a, b in zip(form.kinds, other.kinds, strict=False) if a != b]
        if len(other.kinds) == len(form.kinds) and len(differences) == 1:
            ours, theirs = differences[0]
            fits = theirs.category is Category.GENERAL and theirs.width == ours.width
            if ours.category is Category.MEMORY and (fits or theirs.category is Category.VECTOR):
                return other
    return None


def wide_twin(form: Form) -> Form | None:
    """The form that does on 256 bits what this one does on 128."""
    if not form.is_vector:
        return None
    twins = (
        other
        for other in forms_of(form.mnemonic if form.is_vex else f"v{form.mnemonic}")
        if other.kinds[:1] == (Kind(Category.VECTOR, 256),)
        and other.kinds[-1].category is form.kinds[-1].category
        and bool(other.effect.load) == bool(form.effect.load)
    )
    return next(twins, None)
