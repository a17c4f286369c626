"""Decorators that note how to make the forms of a definition, in each of the three encodings.

Patterns and keywords are those of `vector.families`. An EVEX instruction comes at each length,
plain, merging and zeroing, and with a broadcast of 32-bit or 64-bit lanes, unless a trait says no.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import partial
from itertools import product

from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.form import RECIPES, Definition, Form, expand
from stoke.isa.forms.operands import ROUNDINGS, Category, Decorator, Kind
from stoke.isa.semantics.extended.masking import mask_load, mask_result
from stoke.isa.semantics.extended.rounding import round_as
from stoke.isa.semantics.vector.families import SPELLINGS, for_vex, legacy_forms, meaning

Needs = Feature | tuple[Feature, ...]

F, BW, DQ, CD = Feature.AVX512F, Feature.AVX512BW, Feature.AVX512DQ, Feature.AVX512CD
VBMI, VBMI2 = Feature.AVX512VBMI, Feature.AVX512VBMI2

_ANY_LENGTH = re.compile(r"\bv\b")
_WHOLE_SOURCE = re.compile(r",.*/m(:|,|\s*$)")
_WRITE_MASK = Kind(Category.WRITE_MASK, 64)
_DECORATORS = {each: Kind(Category.DECORATOR, only=each) for each in Decorator}


class Trait(Flag):
    NONE = 0
    UNMASKED = auto()
    NO_BROADCAST = auto()
    WHOLE = auto()  # a mask does not keep it from accessing all of its memory, or from faulting
    ALIGNED = auto()
    ROUNDS = auto()  # it takes `{rn-sae}` and the like
    SILENCES = auto()  # it takes `{sae}`
    BLENDS = auto()  # where the mask is clear it takes its first source, and not its destination
    READS_MASK = auto()  # its definition does, from `Machine.write_mask`
    ONLY_128 = auto()
    FROM_256 = auto()
    ONLY_512 = auto()


def legacy(pattern: str, needs: Feature, /, **lanes: int) -> Callable[[Definition], Definition]:
    return _noting(lambda name, *rest: legacy_forms(name, pattern, needs, *rest), lanes)


def vex(
    patterns: str, needs: Needs, lengths: tuple[int, ...] = (128, 256), /, **lanes: int
) -> Callable[[Definition], Definition]:
    def forms(mnemonic: str, lane: int, definition: Callable[..., None]) -> Iterator[Form]:
        first, *others = _listed(needs)
        for pattern, length in product(for_vex(patterns).split("|"), lengths):
            for kinds in expand(pattern, length):
                define = meaning(definition, lane)
                yield Form(mnemonic, kinds, first, define, lane, frozenset(others))

    return _noting(forms, lanes)


def evex(
    patterns: str, needs: Needs, traits: Trait = Trait.NONE, result: int = 0, /, **lanes: int
) -> Callable[[Definition], Definition]:
    """`result` is the width of the lanes that a mask governs, if it is not that of the sources'."""

    def forms(mnemonic: str, lane: int, definition: Callable[..., None]) -> Iterator[Form]:
        for pattern in for_vex(patterns).split("|"):
            yield from _Evex(mnemonic, pattern, needs, traits, lane, result or lane, definition)

    return _noting(forms, lanes)


def inherit(mnemonics: str, needs: Needs, traits: Trait = Trait.NONE, result: int = 0) -> None:
    """These instructions of AVX mean the same in AVX-512."""

    def forms(mnemonic: str) -> Iterator[Form]:
        for pattern, lane, definition in SPELLINGS[mnemonic]:
            yield from _Evex(mnemonic, pattern, needs, traits, lane, result or lane, definition)

    for mnemonic in mnemonics.split():
        RECIPES.setdefault(mnemonic, []).append(partial(forms, mnemonic))


def definition_of(mnemonic: str) -> Callable[..., None]:
    """Of an instruction of AVX."""
    return SPELLINGS[mnemonic][0].definition


def _noting(
    forms: Callable[[str, int, Callable[..., None]], Iterator[Form]], lanes: dict[str, int]
) -> Callable[[Definition], Definition]:
    def register(definition: Definition) -> Definition:
        for mnemonic, lane in lanes.items():
            RECIPES.setdefault(mnemonic, []).append(partial(forms, mnemonic, lane, definition))
        return definition

    return register


def _listed(needs: Needs) -> tuple[Feature, ...]:
    return needs if isinstance(needs, tuple) else (needs,)


@dataclass(frozen=True)
class _Evex:
    """The forms of one pattern."""

    mnemonic: str
    pattern: str
    needs: Needs
    traits: Trait
    lane: int
    result: int
    definition: Callable[..., None]

    def __iter__(self) -> Iterator[Form]:
        first, *others = _listed(self.needs)
        for length in self._lengths():
            features = frozenset([*others, *[Feature.AVX512VL] * (length < 512)])
            for kinds in self._operands(length):
                lanes = self._masked_lanes(kinds[0], length)
                is_blend = not self.traits & (Trait.BLENDS | Trait.READS_MASK)
                define = self._meaning(len(kinds), *lanes)
                for mask, rounding in product(self._masks(kinds), self._roundings(kinds, length)):
                    yield Form(
                        self.mnemonic,
                        kinds + mask + rounding,
                        first,
                        define,
                        self.lane,
                        features,
                        is_evex=True,
                        masked_lanes=lanes if mask and is_blend else None,
                    )

    def _lengths(self) -> tuple[int, ...]:
        """One that has no choice of length counts as long: it needs no AVX512VL, and may round."""
        if Trait.ONLY_512 in self.traits or not _ANY_LENGTH.search(self.pattern):
            return (512,)
        if Trait.ONLY_128 in self.traits:
            return (128,)
        return (256, 512) if Trait.FROM_256 in self.traits else (128, 256, 512)

    def _operands(self, length: int) -> Iterator[tuple[Kind, ...]]:
        may_broadcast = self.lane in (32, 64) and Trait.NO_BROADCAST not in self.traits
        for kinds in expand(self.pattern, length):
            yield kinds
            if may_broadcast and _WHOLE_SOURCE.search(self.pattern) and _has_memory(kinds):
                yield tuple(
                    replace(kind, width=self.lane, copies=kind.width // self.lane)
                    if kind.category is Category.MEMORY
                    else kind
                    for kind in kinds
                )

    def _masks(self, kinds: tuple[Kind, ...]) -> list[tuple[Kind, ...]]:
        # A store that may fault on lanes which it leaves alone has no footprint to speak of.
        stores_whole = Trait.WHOLE in self.traits and kinds[0].category is Category.MEMORY
        if Trait.UNMASKED in self.traits or stores_whole:
            return [()]
        zeroing = [(_WRITE_MASK, _DECORATORS[Decorator.ZEROING])]
        return [(), (_WRITE_MASK,), *zeroing * (kinds[0].category is Category.VECTOR)]

    def _roundings(self, kinds: tuple[Kind, ...], length: int) -> list[tuple[Kind, ...]]:
        if length < 512 or _has_memory(kinds):
            return [()]
        choices: list[Decorator] = [*ROUNDINGS] * (Trait.ROUNDS in self.traits)
        choices += [Decorator.NO_EXCEPTIONS] * (Trait.SILENCES in self.traits)
        return [(), *((_DECORATORS[each],) for each in choices)]

    def _masked_lanes(self, destination: Kind, length: int) -> tuple[int, int]:
        width = 1 if destination.category is Category.MASK else self.result
        if not _ANY_LENGTH.search(self.pattern):
            return width, 1
        narrows = width == 1 or (":" in self.pattern.partition(",")[0] and self.lane > width)
        return width, length // self.lane if narrows else destination.width // width

    def _meaning(self, operand_count: int, width: int, count: int) -> Callable[..., None]:
        plain = meaning(self.definition, self.lane, is_aligned=Trait.ALIGNED in self.traits)

        def define(m: Machine, *operands: Parameter) -> None:
            decorations = {each.kind.only: each for each in operands[operand_count:]}
            if mask := decorations.get(None):
                m.write_mask = m[mask]
            plain(m, *operands[:operand_count])
            for rounding in decorations.keys() & ROUNDINGS:
                round_as(m, ROUNDINGS.index(rounding))
            if mask:
                kept = operands[Trait.BLENDS in self.traits]
                active = m.write_mask.low(count)
                mask_result(m, active, width, None if Decorator.ZEROING in decorations else kept)
                if not self.traits & (Trait.WHOLE | Trait.READS_MASK):
                    is_broadcast = any(each.kind.copies > 1 for each in operands)
                    mask_load(m, active, self.lane if is_broadcast else min(self.lane, self.result))

        define.__module__ = plain.__module__
        return define


def _has_memory(kinds: tuple[Kind, ...]) -> bool:
    return any(kind.category is Category.MEMORY for kind in kinds)
