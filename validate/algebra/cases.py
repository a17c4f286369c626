"""One case for each value of the bit that selects: so `t + (p & mask)` is `t + p` or `t`."""

from functools import reduce

from stoke.validate.algebra import logic
from stoke.validate.algebra.logic import Form, Literal
from stoke.validate.algebra.polynomial import Atom, Polynomial, weighted_sum
from stoke.validate.algebra.words import Words

_MOST_ATOMS = 64  # that are made anew in one case


def is_multiple_either_way(words: Words, value: Polynomial, modulus: int) -> bool:
    forms = (words.forms.get(atom, {}) for monomial in value.terms for atom in monomial)
    literals = (literal for form in forms for term in form for literal in term)
    selector = max((each.word for each in literals if each.shift is None), default=None)
    if selector is None:
        return False
    cases = (_Case(words, selector, is_set).of(value) for is_set in (0, 1))
    return all(words.is_multiple(each, modulus) for each in cases)


class _Case:
    """Rewrites a sum as one that is equal to it wherever the selector has this value.

    The ring is told nothing that holds in this case alone, so no bounds are passed on.
    """

    def __init__(self, words: Words, selector: int, is_set: int) -> None:
        self._words, self._selector, self._is_set = words, Literal(selector, None), is_set
        self._atoms: dict[Atom, Polynomial] = {}
        zero = words.meanings[selector].value - is_set
        self._oldest = max((each[-1].number for each in zero.terms if each), default=0)
        if solved := zero.solved():
            self._atoms[solved[0]] = solved[1]

    def of(self, value: Polynomial) -> Polynomial:
        self._words.ring.charge(value, passes=2)
        return weighted_sum(
            (reduce(self._words.ring.product, map(self._atom, monomial), Polynomial.of(1)), factor)
            for monomial, factor in value.terms.items()
        )

    def _atom(self, atom: Atom) -> Polynomial:
        if atom not in self._atoms:
            same = Polynomial.of(atom)
            if atom.number < self._oldest or len(self._atoms) > _MOST_ATOMS:
                return same
            self._atoms[atom] = same  # for now, and for good if it stands for nothing simpler
            if atom.dividend:
                self._atoms[atom] = self._words.ring.floor(self.of(atom.dividend), atom.divisor)
            elif atom in self._words.forms:
                self._atoms[atom] = self.of(self._words.value_of(self._form(atom)))
        return self._atoms[atom]

    def _form(self, atom: Atom) -> Form:
        terms = self._words.forms[atom].items()
        kept = (x for x in terms if self._is_set or self._selector not in x[0])
        return reduce(logic.exclusive_or, ({x - {self._selector}: bits} for x, bits in kept), {})
