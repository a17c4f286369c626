"""What a rewrite is likely to be made of: general experience, adjusted by what the target uses."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.instruction import Instruction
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
        0: "nop endbr64 ret push pop leave",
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

    def weights(self, forms: Sequence[Form], widths: dict[int, float] | None = None) -> list[float]:
        """Each operation's usefulness, shared among those of its forms that are given."""
        seen = {operation_of(each.mnemonic)[0] for each in self.instructions}
        accessed = {each.memory.width for each in self.instructions if each.memory} - {0}
        banned = set() if seen & _DIVISIONS else _DIVISIONS
        shares = [
            _share(form, widths or self.widths, accessed)
            if form.feature in self.features and form.mnemonic not in banned
            else 0.0
            for form in forms
        ]
        operations = [operation_of(form.mnemonic)[0] for form in forms]
        totals: dict[str, float] = dict.fromkeys(operations, 1e-9)
        for operation, share in zip(operations, shares, strict=True):
            totals[operation] += share
        return [
            _USEFULNESS.get(name, _RARE)
            * (_IN_TARGET if name in seen else 1)
            * share
            / totals[name]
            for name, share in zip(operations, shares, strict=True)
        ]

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


def _share(form: Form, widths: dict[int, float], accessed: set[int]) -> float:
    share = _RARE_CONDITIONS.get(operation_of(form.mnemonic)[1], 1.0)
    share *= widths[form.kinds[0].width] if form.kinds else 1.0
    for kind in form.kinds:
        if kind.category is Category.HIGH_BYTE:
            share *= 0.05
        elif kind.category is Category.MEMORY:
            share *= 0.5 if kind.width in accessed else 0.25 if accessed else 0.0
        elif kind.only:
            share *= 0.4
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
