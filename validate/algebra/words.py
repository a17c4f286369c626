"""The words that join the two normal forms: a sum is a literal in logic, and logic an atom in sums.

Either form is also replaced by a word when it grows too long. A word keeps its meaning, which is
put back, newest first, where two forms differ that should not.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import reduce

from stoke.isa.bitvector.operators import mask
from stoke.validate.algebra import logic
from stoke.validate.algebra.bounds import tightened
from stoke.validate.algebra.carries import CarryRing
from stoke.validate.algebra.logic import ALWAYS, Conjunction, Form, Literal
from stoke.validate.algebra.polynomial import Atom, Polynomial, weighted_sum
from stoke.validate.algebra.quotients import leads_negative

_MOST_EXPANSIONS = 24
_MOST_EXPANDED_TERMS = 2048
_MOST_FIELDS = 12  # single bits that are scattered are work for a solver
_MOST_LITERALS = 4  # n of them make up to 2**n - 1 conjunctions


@dataclass(frozen=True)
class Meaning:
    """It is `value` modulo 2**width, and `form` if it stands for one."""

    value: Polynomial
    width: int
    form: Form | None = None


class Words:
    def __init__(self, ring: CarryRing) -> None:
        self.ring = ring
        self.meanings: list[Meaning] = []  # of the words, by number
        self._numbers: dict[Hashable, int] = {}
        self.forms: dict[Atom, Form] = {}  # of the atoms that stand for logic

    def form_of(self, value: Polynomial, width: int) -> Form:
        """Of `value` modulo 2**width."""
        ones, rest = mask(width), value % (1 << width)
        if rest.is_constant:
            return logic.constant(rest.offset)
        if value.high - value.low > 1 and width == 1:
            value = self.ring.remainder(value, 2)
        if bit := self.ring.as_bit(value):
            return self._choice(bit - bit.low, bit.low & ones, bit.low + 1 & ones)
        if leads_negative(rest, 1 << width):
            return logic.exclusive_or(self.form_of(-1 - value, width), {ALWAYS: ones})
        number = self._number((rest.key, width), Meaning(value, width))
        return {frozenset({Literal(number, 0)}): ones}

    def value_of(self, form: Form) -> Polynomial:
        """One atom, unless the form is no more than part of a word."""
        terms = [term for term in form if term]
        if len(terms) <= 1 and all(len(term) == 1 for term in terms):
            return self.spelled_out(form) or self._atom(form)
        return self._atom(form)

    def shortened(self, form: Form) -> Form:
        """The same, as one word and a constant."""
        varying = {term: bits for term, bits in form.items() if term}
        if len(varying) <= 1:
            return form
        bits = reduce(int.__or__, varying.values())
        word = Meaning(self._atom(varying), bits.bit_length(), varying)
        literal = Literal(self._number(frozenset(varying.items()), word), 0)
        return {frozenset({literal}): bits} | logic.constant(form.get(ALWAYS, 0))

    def is_zero(self, form: Form) -> bool:
        for _ in range(_MOST_EXPANSIONS):
            numbers = {literal.word for term in form for literal in term}
            named = {x: meaning for x in numbers if (meaning := self.meanings[x].form)}
            if not named:
                break
            longer = logic.substituted(form, max(named), named[max(named)], _MOST_EXPANDED_TERMS)
            if longer is None:
                break
            form = longer
            self.ring.charge_for(len(form))
        return not form

    def is_multiple(self, value: Polynomial, modulus: int) -> bool:
        opaque: set[Atom] = set()
        for _ in range(_MOST_EXPANSIONS):
            value %= modulus
            atoms = {atom for monomial in value.terms for atom in monomial} - opaque
            named = [x for x in atoms if x in self.forms or (x.dividend and x.divisor == 1)]
            if not named or len(value.terms) > _MOST_EXPANDED_TERMS:
                break
            newest = max(named, key=lambda atom: atom.number)
            meaning = newest.dividend or self.spelled_out(self.forms[newest])
            longer = meaning and value.substituted(newest, meaning, _MOST_EXPANDED_TERMS)
            if longer:
                value = longer
                self.ring.charge(value)
            else:
                opaque.add(newest)
        return tightened(value % modulus).lies_in(0, 0)

    def _choice(self, bit: Polynomial, if_clear: int, if_set: int) -> Form:
        if bit.is_constant:
            return logic.constant(if_set if bit.offset else if_clear)
        if leads_negative(bit, 0):
            bit, if_clear, if_set = 1 - bit, if_set, if_clear
        literal = Literal(self._number(bit.key, Meaning(bit, 1)), None)
        return {frozenset({literal}): if_clear ^ if_set} | logic.constant(if_clear)

    def _number(self, key: Hashable, word: Meaning) -> int:
        number = self._numbers.setdefault(key, len(self.meanings))
        if number == len(self.meanings):
            self.meanings.append(word)
        return number

    def _atom(self, form: Form) -> Polynomial:
        value = self.ring.unknown(frozenset(form.items()), 0, reduce(int.__or__, form.values()))
        [(atom,)] = value.terms
        self.forms[atom] = form
        return value

    def spelled_out(self, form: Form) -> Polynomial | None:
        """As a sum of fields of words and of their conjunctions."""
        parts, fields = [], list(logic.fields(form))
        if sum(bool(terms) for _, _, terms in fields) > _MOST_FIELDS:
            return None
        for low, width, terms in fields:
            if len(ALWAYS.union(*terms)) > _MOST_LITERALS:
                return None
            for term, weight in logic.as_sum(terms).items():
                parts.append((self._field(logic.shifted(term, low), width), weight << low))
        return weighted_sum(parts).within(0, reduce(int.__or__, form.values(), 0))

    def _field(self, term: Conjunction, width: int) -> Polynomial:
        """The value of the lowest `width` bits."""
        ring = self.ring
        moving = {each: each.shift for each in term if each.shift is not None}
        low = min(moving.values(), default=0)
        if not moving:
            whole = Polynomial.of(-1)
        elif len(moving) == 1:
            whole = self.meanings[next(iter(moving)).word].value
        else:
            reach = min(self.meanings[each.word].width - shift for each, shift in moving.items())
            whole = ring.unknown(logic.shifted(frozenset(moving), -low), 0, mask(low + reach))
        field = ring.remainder(ring.floor(whole, 1 << low), 1 << width)
        bits = (self.meanings[each.word].value for each in sorted(term - moving.keys()))
        return reduce(ring.product, bits, field)
