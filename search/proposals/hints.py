"""What a rewrite is likely to be made of: general experience, adjusted by what the target uses."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.instruction import Instruction
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.features import Features
from stoke.isa.forms.form import Form
from stoke.isa.forms.operands import Category, Immediate
from stoke.isa.semantics.conditions import CONDITIONS
from stoke.search.engine.forms import is_count

# How often each operation earns a place in good code. Any other has `_RARE`.
_USEFULNESS = {
    name: weight
    for weight, names in {
        24: "mov",
        16: "lea",
        12: "cmov",
        10: "add sub and xor cmp set",
        8: "or shr",
        6: "shl sar sbb adc neg",
        4: "not test imul movzx andn shrx shlx popcnt lzcnt tzcnt",
        3: "inc dec mul mulx blsi blsr blsmsk bzhi sarx",
        2: "rorx rol ror rcr bt btr bts bswap movsx movsxd pext pdep bextr bsr bsf cdq cqo",
        1: "btc shld shrd stc cmc rcl movbe adcx adox xchg div idiv",
        0: "crc32 nop endbr64 ret push pop leave",
    }.items()
    for name in names.split()
}
_RARE = 0.25
_RARE_CONDITIONS = {"o": 0.3, "no": 0.3, "p": 0.2, "np": 0.2}
_IN_TARGET = 1.5
_DIVISIONS = {"div", "idiv"}  # only for a target that has one


@cache
def operation_of(mnemonic: str) -> tuple[str, str]:
    """The mnemonic without its condition, and the condition."""
    for stem in ("cmov", "set"):
        if mnemonic.startswith(stem) and mnemonic.removeprefix(stem) in CONDITIONS:
            return stem, mnemonic.removeprefix(stem)
    return mnemonic, ""


@dataclass(frozen=True)
class Hints:
    features: Features
    instructions: tuple[Instruction, ...]
    widths: dict[int, float]

    @staticmethod
    def of(instructions: Sequence[Instruction], features: Features) -> "Hints":
        forms = [each.form for each in instructions if not each.form.is_vector]
        used = Counter(form.kinds[0].width for form in forms if form.kinds)
        count = max(1, used.total())
        floor = {8: 0.04, 16: 0.01, 32: 0.3, 64: 0.2}
        widths = {width: least + used[width] / count for width, least in floor.items()}
        return Hints(features, tuple(instructions), widths)

    def weights(self, forms: Sequence[Form], widths: dict[int, float] | None = None) -> Array:
        """Each operation's usefulness, shared among those of its forms that are given."""
        traits, widths = _traits_of(tuple(forms), self.features), widths or self.widths
        seen = {operation_of(each.mnemonic)[0] for each in self.instructions}
        accessed = {each.memory.width for each in self.instructions if each.memory} - {0}
        shares = traits.shares.copy()
        for width, share in widths.items():
            shares[traits.widths == width] *= share
            shares[traits.accessed == width] *= 0.5 if width in accessed else 0.25 * bool(accessed)
        banned = set() if seen & _DIVISIONS else _DIVISIONS
        worth = [
            _USEFULNESS.get(name, _RARE)
            * (_IN_TARGET if name in seen else 1)
            * (name not in banned)
            for name in traits.names
        ]
        totals = np.bincount(traits.operations, shares) + 1e-9
        return np.asarray(shares * (worth / totals)[traits.operations])

    @cached_property
    def counts(self) -> list[int]:
        """Shift counts, the likeliest first. 63 stands for the top bit at any width."""
        own = [
            operand.value
            for each in self.instructions
            for position, operand in enumerate(each.operands)
            if isinstance(operand, Immediate) and is_count(each.form, position)
        ]
        logarithms = [
            abs(value).bit_length() - step
            for value in constants_in(self.instructions)
            for step in (0, 1)
        ]
        ordinary = (2, 3, 4, 8, 16, 32, 5, 6, 7, 24)
        opposite = [-count & 63 for count in own]
        return [
            n for n in dict.fromkeys((1, 63, *own, *logarithms, *ordinary, *opposite)) if 0 < n < 64
        ]


class _Traits(NamedTuple):
    """What weights need to know of each form. `operations` are positions in `names`."""

    names: list[str]
    operations: Array
    shares: Array
    widths: Array
    accessed: Array


@lru_cache(maxsize=16)
def _traits_of(forms: tuple[Form, ...], features: Features) -> _Traits:
    names, operations = np.unique([operation_of(f.mnemonic)[0] for f in forms], return_inverse=True)
    in_memory = [[kind for kind in f.kinds if kind.category is Category.MEMORY] for f in forms]
    return _Traits(
        names.tolist(),
        operations,
        shares=np.array([_share(form) * (form.feature in features) for form in forms]),
        widths=np.array([form.kinds[0].width if form.kinds else 0 for form in forms]),
        accessed=np.array([kinds[0].width if kinds else 0 for kinds in in_memory]),
    )


def _share(form: Form) -> float:
    share = _RARE_CONDITIONS.get(operation_of(form.mnemonic)[1], 1.0)
    for kind in form.kinds:
        share *= 0.05 if kind.category is Category.HIGH_BYTE else 0.4 if kind.only else 1
    return share


def constants_in(instructions: Iterable[Instruction]) -> list[int]:
    """Immediates that are not counts, and the constants that `lea` adds; signed."""
    found = []
    for each in (each for each in instructions if not each.form.is_vector):
        for position, (kind, operand) in enumerate(
            zip(each.form.kinds, each.operands, strict=True)
        ):
            if isinstance(operand, Immediate) and not is_count(each.form, position):
                found.append(signed(operand.value, kind.width))
        if each.mnemonic == "lea" and each.memory and each.memory.displacement:
            found.append(each.memory.displacement)
    return list(dict.fromkeys(found))


def likely_constants(own: Sequence[int], counts: Sequence[int], width: int) -> list[int]:
    """The code's own constants, the usual ones and their relatives: the likeliest first."""
    usual = (1, -1, 0, 1 << width - 1, 1 << 32, width, width - 1, 2)
    powers = [(1 << count) - step for count in counts for step in (1, 0)]
    relatives = [each for group in zip(*map(_relatives, own), strict=True) for each in group]
    ordered = (*usual[:2], *own, *usual[2:], *relatives, *powers, -2, 3, 0xFF, 0xFFFFFFFF)
    return list(dict.fromkeys(signed(value, 64) for value in ordered))


def _relatives(value: int) -> Iterator[int]:
    yield from (value + 1, value - 1, -value, ~value, value & 0xFFFFFFFF)
    # What stands in for a division by it: its reciprocal, its inverse, and the largest quotient.
    divisor = max(3, abs(value))
    yield -(-(1 << 31 + divisor.bit_length()) // divisor)
    yield pow(divisor // (divisor & -divisor), -1, 1 << 64)
    yield 0xFFFFFFFF // divisor
