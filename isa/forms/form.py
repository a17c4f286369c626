"""Instruction forms, and the decorator that makes them from a definition.

A form is a mnemonic with one kind for each operand: `add r32, m32`. In a pattern, operands are
separated by commas, alternatives for one operand by slashes, and whole patterns by bars:

    r  m  i      a register, memory or an immediate, at each of the definition's widths
    r8  m16  i8  the same at one width; an 8-bit register may also be `ah` to `dh`
    v  x  y      a vector register: at each width, an xmm, a ymm
    m:2  v:2     half of each width, or the smallest vector register that holds as much
    cl  xmm0  1  just that
    address      what `lea` takes
    label        where a jump goes
"""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeVar

from stoke.isa.forms.effect import Effect, Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.operands import Category, Immediate, Kind
from stoke.isa.forms.registers import REGISTERS

Definition = TypeVar("Definition", bound=Callable[..., None])

ALL_WIDTHS = (8, 16, 32, 64)
NO_BYTES = (16, 32, 64)
WIDE = (32, 64)

_VECTOR_WIDTHS = {"x": 128, "y": 256}


@dataclass(frozen=True, eq=False)
class Form:
    mnemonic: str
    kinds: tuple[Kind, ...]
    feature: Feature
    definition: Callable[..., None]
    lane: int = 0  # the width of the elements that a vector instruction takes

    @cached_property
    def name(self) -> str:
        return f"{self.mnemonic} {', '.join(map(str, self.kinds))}".strip()

    @property
    def parameters(self) -> list[Parameter]:
        return [Parameter(position, kind) for position, kind in enumerate(self.kinds)]

    @cached_property
    def effect(self) -> Effect:
        machine = Machine(is_vex=self.is_vex)
        self.definition(machine, *self.parameters)
        return machine.effect

    @cached_property
    def memory_position(self) -> int | None:
        """Which operand is in memory, or is an address."""
        categories = (Category.MEMORY, Category.ADDRESS)
        return next((n for n, kind in enumerate(self.kinds) if kind.category in categories), None)

    @cached_property
    def is_jump(self) -> bool:
        return any(kind.category is Category.LABEL for kind in self.kinds)

    @property
    def is_vector(self) -> bool:
        return self.lane > 0

    @property
    def is_vex(self) -> bool:
        """Whether it is a vector instruction in the encoding of AVX, and not of legacy SSE."""
        return self.is_vector and self.mnemonic.startswith("v")

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Callable[[str], "Form"], tuple[str]]:
        return form_named, (self.name,)


# Filled by importing `semantics`, which is where everyone else finds it.
FORMS: dict[str, Form] = {}  # of the general registers
VECTOR_FORMS: dict[str, Form] = {}


def form_named(name: str) -> Form:
    return FORMS.get(name) or VECTOR_FORMS[name]


def instruction(
    mnemonic: str,
    patterns: str = "",
    widths: Sequence[int] = ALL_WIDTHS,
    needs: Feature = Feature.BASELINE,
) -> Callable[[Definition], Definition]:
    """Registers the decorated function as the meaning of every form that `patterns` spells."""

    def register(definition: Definition) -> Definition:
        for pattern, width in itertools.product(patterns.split("|"), widths):
            for kinds in expand(pattern, width):
                form = Form(mnemonic, kinds, needs, definition)
                FORMS.setdefault(form.name, form)
        return definition

    return register


@cache
def expand(pattern: str, width: int) -> list[tuple[Kind, ...]]:
    """The operands of each form that one pattern spells."""
    operands = [
        [kind for word in operand.split("/") for kind in _kinds(word, width)]
        for operand in pattern.replace(",", " ").split()
    ]
    return [kinds for kinds in itertools.product(*operands) if _can_be_encoded(kinds)]


def _can_be_encoded(kinds: tuple[Kind, ...]) -> bool:
    has_high_byte = any(kind.category is Category.HIGH_BYTE for kind in kinds)
    return not (has_high_byte and Kind(Category.GENERAL, 64) in kinds)


def _kinds(word: str, width: int) -> list[Kind]:
    if word == "1":
        return [Kind(Category.IMMEDIATE, 8, 8, only=Immediate(1))]
    if word == "cl":
        return [Kind(Category.GENERAL, 8, only=REGISTERS[word])]
    if word == "xmm0":
        return [Kind(Category.VECTOR, 128, only=REGISTERS[word])]
    if word in _VECTOR_WIDTHS:
        return [Kind(Category.VECTOR, _VECTOR_WIDTHS[word])]
    if ":" in word:
        word, divisor = word.split(":")
        return _kinds(word, max(width // int(divisor), 128 if word == "v" else 8))
    category = Category(word.rstrip("0123456789"))
    if category in (Category.ADDRESS, Category.LABEL):
        return [Kind(category)]
    stated = re.search(r"\d+", word)
    width = int(stated[0]) if stated else width
    if category is Category.IMMEDIATE:
        return [Kind(category, width, width if stated else min(width, 32))]
    if category is Category.GENERAL and width == 8:
        return [Kind(category, 8), Kind(Category.HIGH_BYTE, 8)]
    return [Kind(category, width)]
