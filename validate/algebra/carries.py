"""A ring in which the carries of a multi-word sum cancel, in whatever order it was added up.

The carry out of `a + b` is `(A + B) // M - A // M - B // M`, for any `A` and `B` that are congruent
to the two words. So the carries out of a column add up to the quotient of its total, less those of
its summands. That needs one spelling for each quotient: multiples of the divisor are taken out of
the dividend, and what remains is its name.
"""

from collections.abc import Hashable
from math import gcd

from stoke.validate.algebra.bounds import tightened
from stoke.validate.algebra.polynomial import Atom, Monomial, Polynomial, weighted_sum
from stoke.validate.algebra.quotients import (
    LARGEST_DIVISOR,
    leads_negative,
    unnested,
    without_small_terms,
)
from stoke.validate.algebra.ring import Ring
from stoke.validate.verdict import Meter

_MOST_STEPS = 96  # through the quotients behind a bound: a few rows of a long product
_FEW_QUOTIENTS = 4  # with more possible values than this, a better bound will not leave just one
_DEEPEST = 8  # rules within rules: some undo one another
_SMALL = 128  # the sign of so small a number is the same carry at every width


class CarryRing(Ring):
    """Products are not multiplied out, and nothing is noted for a solver.

    `equations` gives the atoms that later turned out to be a sum of older ones.
    """

    def __init__(self, spend: Meter) -> None:
        super().__init__(spend)
        self.equations: dict[Monomial, Polynomial] = {}
        self._divisions: dict[Hashable, tuple[Polynomial, int]] = {}  # that gave each quotient
        self._ranges: dict[Hashable, tuple[int, int]] = {}  # the best known, less the constant
        self._depth = 0

    def note(self, about: Polynomial, template: str, *values: Polynomial) -> None:
        pass

    def product(self, a: Polynomial, b: Polynomial, most_terms: int = 0) -> Polynomial:
        if a.is_constant or b.is_constant:
            return super().product(a, b)
        return self._factor(a) * self._factor(b)

    def floor(self, value: Polynomial, divisor: int) -> Polynomial:
        if divisor == 1:
            return value
        self.charge(value)
        whole, rest = divmod(value, divisor)
        if rest.is_constant:
            return whole.within(value.low // divisor, value.high // divisor)
        if leads_negative(rest, divisor):
            return -self.floor(divisor - 1 - value, divisor)
        key = rest.key, divisor
        known = self._made.get(key)
        if value.high - value.low < divisor * (_FEW_QUOTIENTS if known is None else 1.5):
            value = self._bounded(value, divisor)
        evident = _evident(value, divisor)
        if known is None:
            self._depth += 1
            same = evident or self._otherwise(value, divisor)
            self._made[key] = known = same - whole if same else self._reduce(rest, divisor)
            self._depth -= 1
        quotient = self._updated(whole + known)
        if evident:
            self._learn(quotient - evident)
        else:
            self._divisions.setdefault(quotient.key, (value, divisor))
        return (evident or quotient).within(value.low // divisor, value.high // divisor)

    def as_bit(self, value: Polynomial) -> Polynomial | None:
        """With bounds that show that it has at most two values, if it has."""
        if 1 < value.high - value.low <= _FEW_QUOTIENTS:
            value = tightened(value, _MOST_STEPS, lambda each: each.high - each.low <= 1, widest=3)
        return value if value.high - value.low <= 1 else None

    def _bounded(self, value: Polynomial, divisor: int) -> Polynomial:
        def is_enough(value: Polynomial) -> bool:
            return value.low // divisor == value.high // divisor or value.high - value.low == 1

        key, offset = frozenset(value.variable_terms), value.offset
        if known := self._ranges.get(key):
            value = value.within(known[0] + offset, known[1] + offset)
        if not is_enough(value):
            self.charge(value, passes=8)
            value = tightened(value, _MOST_STEPS, is_enough, widest=2 * divisor)
        self._ranges[key] = value.low - offset, value.high - offset
        return value

    def _sign(self, value: Polynomial, divisor: int) -> Polynomial | None:
        """The quotient of a small number, as one comparison whatever the divisor."""
        low, high = value.low // divisor, value.high // divisor
        if high - low == 1 and value.high - value.low <= _SMALL != divisor:
            return self.floor(value - high * divisor, _SMALL) + high
        return None

    def _otherwise(self, value: Polynomial, divisor: int) -> Polynomial | None:
        """As a sign, or by the rule that `x // a // b` is `x // (a * b)`."""
        if self._depth > _DEEPEST:
            return None
        dividend, first = self._divisions.get(value.key, (value, 1))
        is_nested = 1 < first <= LARGEST_DIVISOR // divisor
        sign = self._sign(value, divisor)
        return self.floor(dividend, first * divisor) if is_nested and not sign else sign

    def _reduce(self, rest: Polynomial, divisor: int) -> Polynomial:
        if self._depth <= _DEEPEST:
            if evident := _evident(rest, divisor) or self._sign(rest, divisor):
                return evident
            if divisor == 2 and _is_square(rest):  # compilers know that its second bit is 0
                return self.floor(rest, 4) * 2
            simpler = without_small_terms(rest, divisor)
            if not simpler and len(rest.terms) - bool(rest.offset) == 1:
                simpler = unnested(rest, divisor)
            if simpler:
                return self.floor(*simpler)
        low, high = rest.low // divisor, rest.high // divisor
        atom = Atom(next(self._numbers), high - low, rest - low * divisor, divisor)
        return Polynomial.of(atom) + low

    def _learn(self, zero: Polynomial) -> None:
        if solved := self._updated(zero).solved():
            self.equations[solved[0],] = solved[1]

    def _updated(self, value: Polynomial) -> Polynomial:
        while self.equations and not self.equations.keys().isdisjoint(value.terms):
            value = weighted_sum(
                (self.equations.get(monomial) or Polynomial({monomial: 1}), factor)
                for monomial, factor in value.terms.items()
            ).within(value.low, value.high)
        return value

    def _factor(self, value: Polynomial) -> Polynomial:
        """One atom, but for a constant factor: so `(2 * a) * b` is twice `a * b`."""
        common = gcd(*value.terms.values())
        part = divmod(value, common)[0].within(-(-value.low // common), value.high // common)
        return self.named(part).within(part.low, part.high) * common


def _evident(value: Polynomial, divisor: int) -> Polynomial | None:
    """The quotient, if it has one value or the dividend has two."""
    low, high = value.low // divisor, value.high // divisor
    if low == high:
        return Polynomial.of(low)
    return value + (low - value.low) if value.high - value.low == 1 else None


def _is_square(value: Polynomial) -> bool:
    match list(value.terms.items()):
        case [((one, other), 1)]:
            return one is other
    return False
