"""Instruction forms, and the decorator that makes them from a definition.

A form is a mnemonic with one kind for each operand: `add r32, m32`. In a pattern, operands are
separated by commas, alternatives for one operand by slashes, and whole patterns by bars:

    r  m  i      a register, memory or an immediate, at each of the definition's widths
    r8  m16  i8  the same at one width; an 8-bit register may also be `ah` to `dh`
    v  x  y      a vector register: at each width, an xmm, a ymm
    k            a mask register
    m:2  v:2     half of each width, or the smallest vector register that holds as much
    cl  xmm0  1  just that
    address      what `lea` takes
    label        where a jump goes
"""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeVar

from stoke.isa.forms.effect import Effect, Machine, Parameter
from stoke.isa.forms.features import Feature, Features
from stoke.isa.forms.operands import Category, Decorator, Immediate, Kind
from stoke.isa.forms.registers import REGISTERS

Definition = TypeVar("Definition", bound=Callable[..., None])

ALL_WIDTHS = (8, 16, 32, 64)
NO_BYTES = (16, 32, 64)
WIDE = (32, 64)

_VECTOR_WIDTHS = {"x": 128, "y": 256}
_DECORATIONS = (Category.WRITE_MASK, Category.DECORATOR)


@dataclass(frozen=True, eq=False)
class Form:
    mnemonic: str
    kinds: tuple[Kind, ...]
    feature: Feature
    definition: Callable[..., None]
    lane: int = 0  # the width of the elements that a vector instruction takes
    other_features: Features = frozenset()
    is_evex: bool = False
    # The width and the count of the result's lowest lanes, if all that a write mask does is to
    # choose between them and the destination's, or zeros. A mask register has lanes of one bit.
    masked_lanes: tuple[int, int] | None = None

    @cached_property
    def features(self) -> Features:
        return self.other_features | {self.feature}

    @cached_property
    def evex_features(self) -> Features | None:
        """What it takes to name xmm16 and above. None if it cannot."""
        if self.is_evex:
            return self.features
        twins = (x for x in _made_by_recipes(self.mnemonic) if x.is_evex and x.name == self.name)
        return next((twin.features for twin in twins), None)

    @cached_property
    def name(self) -> str:
        return _name(self.mnemonic, self.kinds)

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
        """Whether it is a vector instruction of AVX or AVX-512, and not of legacy SSE."""
        return self.is_vector and self.mnemonic.startswith(("v", "k", "{vex}"))

    @property
    def is_extended(self) -> bool:
        """Whether it is one of `extended_forms`."""
        return self.is_vector and self.name not in VECTOR_FORMS

    @cached_property
    def operand_count(self) -> int:
        """Without the write mask and the decorators, which follow the others."""
        return sum(kind.category not in _DECORATIONS for kind in self.kinds)

    @property
    def is_masked(self) -> bool:
        return any(kind.category is Category.WRITE_MASK for kind in self.kinds)

    @property
    def zeroes(self) -> bool:
        return any(kind.only is Decorator.ZEROING for kind in self.kinds)

    @property
    def is_broadcast(self) -> bool:
        return any(kind.copies > 1 for kind in self.kinds)

    @cached_property
    def unmasked(self) -> "Form":
        roundings = (x for x in self.kinds[self.operand_count :] if x.only)
        kept = [each for each in roundings if each.only is not Decorator.ZEROING]
        return form_named(_name(self.mnemonic, (*self.kinds[: self.operand_count], *kept)))

    @cached_property
    def plain(self) -> "Form":
        """Without a mask and decorators, and with the whole vector in place of a broadcast."""
        kinds = (
            Kind(kind.category, kind.width * kind.copies) if kind.copies > 1 else kind
            for kind in self.kinds[: self.operand_count]
        )
        return form_named(_name(self.mnemonic, kinds))

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Callable[[str], "Form"], tuple[str]]:
        return form_named, (self.name,)


# Filled by importing `semantics`, which is where everyone else finds it.
FORMS: dict[str, Form] = {}  # of the general registers
VECTOR_FORMS: dict[str, Form] = {}  # up to AVX2 and FMA
# The later extensions have five times as many forms, so each mnemonic's are made when asked for.
RECIPES: dict[str, list[Callable[[], Iterable[Form]]]] = {}


@cache
def extended_forms_of(mnemonic: str) -> tuple[Form, ...]:
    return tuple(_extended_by_name(mnemonic).values())


def evex_twins() -> list[Form]:
    """The VEX forms that EVEX encodes too."""
    known = (*VECTOR_FORMS.values(), *extended_forms())
    return [form for form in known if not form.is_evex and form.evex_features]


def extended_forms() -> list[Form]:
    """Those of AVX-512, of the cryptographic extensions, and the masked moves of AVX."""
    return [form for mnemonic in RECIPES for form in extended_forms_of(mnemonic)]


@cache
def _made_by_recipes(mnemonic: str) -> list[Form]:
    return [form for make in RECIPES.get(mnemonic, ()) for form in make()]


@cache
def _extended_by_name(mnemonic: str) -> dict[str, Form]:
    """A form that has both encodings is the VEX one."""
    forms: dict[str, Form] = {}
    for form in sorted(_made_by_recipes(mnemonic), key=lambda each: each.is_evex):
        if form.name not in VECTOR_FORMS:
            forms.setdefault(form.name, form)
    return forms


def form_named(name: str) -> Form:
    known = FORMS.get(name) or VECTOR_FORMS.get(name)
    return known or _extended_by_name(mnemonic_in(name))[name]


def mnemonic_in(name: str) -> str:
    """Of the name of a vector form."""
    return name[: name.find(" ", len("{vex} ") * name.startswith("{"))]


def _name(mnemonic: str, kinds: Iterable[Kind]) -> str:
    return f"{mnemonic} {', '.join(map(str, kinds))}".strip()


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
    if word == "k":
        return [Kind(Category.MASK, 64)]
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
