"""Polynomials with integer coefficients, each with bounds on its value."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from math import prod


@dataclass(frozen=True, eq=False, slots=True)
class Atom:
    """An integer in `0..high`: `dividend // divisor`, or with no dividend an unknown.

    Atoms are numbered as they are made, so a dividend holds lower numbers only.
    """

    number: int
    high: int
    dividend: Polynomial | None = None
    divisor: int = 1


Monomial = tuple[Atom, ...]  # in the order of their numbers; empty for the constant term


class Polynomial:
    """Its value lies in `low..high`, which may be narrower than its terms alone would show."""

    __slots__ = ("high", "low", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}
        low = high = 0
        for monomial, factor in self.terms.items():
            reach = factor * (monomial[0].high if len(monomial) == 1 else highest(monomial))
            if factor > 0 or not monomial:
                high += reach
            if factor < 0 or not monomial:
                low += reach
        self.low, self.high = low, high

    @staticmethod
    def of(value: Polynomial | Atom | int) -> Polynomial:
        if isinstance(value, Polynomial):
            return value
        return Polynomial({(value,): 1} if isinstance(value, Atom) else {(): value})

    @property
    def key(self) -> Hashable:
        return frozenset(self.terms.items())

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def is_constant(self) -> bool:
        return not any(self.terms)

    @property
    def degree(self) -> int:
        return max(map(len, self.terms), default=0)

    @property
    def variable_terms(self) -> Iterator[tuple[Monomial, int]]:
        return ((monomial, factor) for monomial, factor in self.terms.items() if monomial)

    def lies_in(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high

    def within(self, low: int, high: int) -> Polynomial:
        """With bounds that the caller vouches for."""
        if self.lies_in(low, high):
            return self
        narrower = object.__new__(Polynomial)
        narrower.terms = self.terms
        narrower.low, narrower.high = max(low, self.low), min(high, self.high)
        return narrower

    def solved(self) -> tuple[Atom, Polynomial] | None:
        """If this is 0, its newest atom as a sum of the older ones."""
        newest = max(
            (each[-1] for each in self.terms if each), key=lambda x: x.number, default=None
        )
        if newest is None or abs(factor := self.terms.get((newest,), 0)) != 1:
            return None
        others = {each: -factor * x for each, x in self.terms.items() if each != (newest,)}
        return None if any(newest in each for each in others) else (newest, Polynomial(others))

    def substituted(self, atom: Atom, meaning: Polynomial, most_terms: int) -> Polynomial | None:
        """With `meaning` in place of `atom`. None if that takes too many terms."""
        parts, size = [], 0
        for monomial, factor in self.terms.items():
            part = Polynomial({tuple(each for each in monomial if each is not atom): 1})
            for _ in range(monomial.count(atom)):
                if size + len(part.terms) * len(meaning.terms) > most_terms:
                    return None
                part *= meaning
            parts.append((part, factor))
            size += len(part.terms)
        return weighted_sum(parts)

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return weighted_sum([(self, 1), (Polynomial.of(other), 1)])

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return weighted_sum([(self, 1), (Polynomial.of(other), -1)])

    def __rsub__(self, other: int) -> Polynomial:
        return Polynomial.of(other) - self

    def __neg__(self) -> Polynomial:
        return self * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return weighted_sum([(self, other)])
        terms: dict[Monomial, int] = {}
        for one, factor in self.terms.items():
            for another, other_factor in other.terms.items():
                monomial = _joined(one, another)
                terms[monomial] = terms.get(monomial, 0) + factor * other_factor
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Polynomial(terms).within(min(corners), max(corners))

    def __divmod__(self, divisor: int) -> tuple[Polynomial, Polynomial]:
        """Term by term. What remains of each factor is as near to 0 as it can be."""
        wholes, rests = {}, {}
        for monomial, factor in self.terms.items():
            whole = (factor + ((divisor - 1) // 2 if monomial else 0)) // divisor
            wholes[monomial], rests[monomial] = whole, factor - whole * divisor
        return Polynomial(wholes), Polynomial(rests)

    def __mod__(self, modulus: int) -> Polynomial:
        """The one spelling of all polynomials whose factors are congruent to these."""
        return divmod(self, modulus)[1]


def weighted_sum(parts: Iterable[tuple[Polynomial, int]]) -> Polynomial:
    terms: dict[Monomial, int] = {}
    low = high = 0
    for part, weight in parts:
        for monomial, factor in part.terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor * weight
        low += weight * (part.low if weight > 0 else part.high)
        high += weight * (part.high if weight > 0 else part.low)
    return Polynomial(terms).within(low, high)


def highest(monomial: Monomial) -> int:
    return monomial[0].high if len(monomial) == 1 else prod([atom.high for atom in monomial])


def numbers(monomial: Monomial) -> list[int]:
    """What monomials are sorted by."""
    return [atom.number for atom in monomial]


def _joined(one: Monomial, other: Monomial) -> Monomial:
    if not (one and other):
        return one or other
    new = [atom for atom in other if atom.high > 1 or atom not in one]  # a bit is its own square
    return tuple(sorted((*one, *new), key=lambda atom: atom.number))
