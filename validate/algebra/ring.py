"""Makes the atoms, so that equal quotients are one atom however they were reached.

Everything here is an identity of the integers. A rule that does not apply costs a longer query,
never a wrong one.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count

from stoke.validate.algebra.bounds import tightened
from stoke.validate.algebra.polynomial import Atom, Monomial, Polynomial, highest
from stoke.validate.algebra.quotients import RULES, leads_negative
from stoke.validate.verdict import Meter

_MOST_TERMS = 256  # of a product; past that, or these limits, the factors are named instead
_HIGHEST_DEGREE = 8
MOST_FACTOR_BITS = 1024
_WORK_PER_TERM = 10


@dataclass(frozen=True, eq=False)
class Fact:
    """An SMT-LIB formula with a `{}` field for each of `values`."""

    template: str
    values: tuple[Polynomial, ...]


class Ring:
    """A quotient with two values is a comparison. In normal form it may cancel against a carry,
    but if it does not, a solver does better with what `keeps_comparisons` gives it.
    """

    def __init__(self, spend: Meter, *, keeps_comparisons: bool = False) -> None:
        self._spend, self._keeps_comparisons = spend, keeps_comparisons
        self.facts: dict[Monomial, list[Fact]] = defaultdict(list)  # by what they tell of
        self._numbers = count()
        self._made: dict[Hashable, Polynomial] = {}

    def charge(self, value: Polynomial, passes: int = 1) -> None:
        """For going over its terms so many times."""
        self.charge_for(passes * (len(value.terms) + 2))

    def charge_for(self, terms: int) -> None:
        self._spend(_WORK_PER_TERM * terms)

    def unknown(self, key: Hashable, low: int, high: int) -> Polynomial:
        """An integer in `low..high`, the same one for the same key."""
        if (key, low, high) not in self._made:
            self._made[key, low, high] = Polynomial.of(Atom(next(self._numbers), high - low)) + low
        return self._made[key, low, high]

    def note(self, about: Polynomial, template: str, *values: Polynomial) -> None:
        """Something true, for any query in which a term of `about` turns up."""
        fact = Fact(template, values)
        for monomial, _ in about.variable_terms:
            self.facts[monomial].append(fact)

    def product(self, a: Polynomial, b: Polynomial, most_terms: int = _MOST_TERMS) -> Polynomial:
        """To the solver a product of atoms is only an unknown, so its bounds are noted."""
        if a.is_constant or b.is_constant:
            return b * a.offset if a.is_constant else a * b.offset
        if (
            len(a.terms) * len(b.terms) > most_terms
            or a.degree + b.degree > _HIGHEST_DEGREE
            or max(map(highest, (*a.terms, *b.terms))).bit_length() > MOST_FACTOR_BITS
        ):
            a, b = self.named(a), self.named(b)
        result = a * b
        self.charge(result, passes=8)
        about = Polynomial({each: 1 for each in result.terms if len(each) > 1})
        a, b = sorted((a, b), key=lambda each: each.high - each.low)
        if a.high - a.low == 1:
            template = "(= {} (ite (= {} 0) {} {}))"
            self.note(about, template, result, a - a.low, b * a.low, b * a.high)
        else:
            for x, sign in ((a.low, 1), (a.high, -1)):
                for y, other_sign in ((b.low, 1), (b.high, -1)):
                    corner = result - a * y - b * x + x * y  # (a - x) * (b - y)
                    self.note(about, "(<= 0 {})", corner * (sign * other_sign))
        return result

    def remainder(self, value: Polynomial, divisor: int) -> Polynomial:
        return (value - self.floor(value, divisor) * divisor).within(0, divisor - 1)

    def floor(self, value: Polynomial, divisor: int) -> Polynomial:
        """`value // divisor`, for a positive divisor."""
        low, high = value.low // divisor, value.high // divisor
        if low == high or divisor == 1:
            return Polynomial.of(low) if low == high else value
        self.charge(value)
        whole, rest = divmod(value, divisor)
        if rest.low // divisor == rest.high // divisor:
            return (whole + rest.low // divisor).within(low, high)
        if self._keeps_comparisons and high - low == 1:
            return self._is_at_least(value, high * divisor) + low
        key = rest.key, divisor
        if key not in self._made:
            self.charge(rest, passes=8)
            self._made[key] = self._floor_of_rest(tightened(rest), divisor)
        return (whole + self._made[key]).within(low, high)

    def _floor_of_rest(self, rest: Polynomial, divisor: int) -> Polynomial:
        if rest.low // divisor == rest.high // divisor:
            return Polynomial.of(rest.low // divisor)
        for rule in RULES:
            if simpler := rule(rest, divisor):
                return self.floor(*simpler)
        if leads_negative(rest, divisor):
            return -self.floor(divisor - 1 - rest, divisor)
        low, high = rest.low // divisor, rest.high // divisor
        return self._quotient(rest - low * divisor, divisor, high - low) + low

    def _is_at_least(self, value: Polynomial, limit: int) -> Polynomial:
        gap = value - limit
        span = 1 << max(-gap.low, gap.high).bit_length()
        if leads_negative(gap, span):
            return 1 - self._quotient(span - 1 - gap, span, 1)
        return self._quotient(gap + span, span, 1)

    def _quotient(self, dividend: Polynomial, divisor: int, high: int) -> Polynomial:
        # With two values it is a comparison, and the same one whatever the divisor was.
        key = ("not negative", (dividend - divisor).key) if high == 1 else object()
        if key not in self._made:
            self._made[key] = Polynomial.of(Atom(next(self._numbers), high, dividend, divisor))
        return self._made[key]

    def named(self, value: Polynomial) -> Polynomial:
        """The same value, with one atom."""
        if len(value.terms) == 1 and value.degree == 1:
            return value
        key = "name", value.key
        if key not in self._made:
            atom = Atom(next(self._numbers), value.high - value.low, value - value.low)
            self._made[key] = Polynomial.of(atom) + value.low
        return self._made[key]
