"""Bitwise logic and the moving of bits, in algebraic normal form.

A form is the exclusive or of its terms. A term is a constant mask, and a set of literals that are
all combined by `and`. So rotations and shuffles pass through logic, and every formula for one
function of the same words has the same form.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from stoke.isa.bitvector.operators import mask


class Literal(NamedTuple):
    """Bit `n` is bit `n + shift` of the word with this number. With no shift, it is its bit 0."""

    word: int
    shift: int | None


Conjunction = frozenset[Literal]
Form = dict[Conjunction, int]  # the mask of each term, which is never 0

ALWAYS: Conjunction = frozenset()


def constant(value: int) -> Form:
    return {ALWAYS: value} if value else {}


def exclusive_or(a: Form, b: Form) -> Form:
    total = dict(a)
    for term, bits in b.items():
        _toggle(total, term, bits)
    return total


def both(a: Form, b: Form) -> Form:
    total: Form = {}
    for one, bits in a.items():
        for other, other_bits in b.items():
            if bits & other_bits:
                _toggle(total, one | other, bits & other_bits)
    return total


def moved(form: Form, down: int, width: int) -> Form:
    """Shifted down by so many bits, or up if that is negative, and cut to `width`."""
    kept = mask(width)
    return {
        shifted(term, down): after
        for term, bits in form.items()
        if (after := (bits >> down if down >= 0 else bits << -down) & kept)
    }


def shifted(term: Conjunction, down: int) -> Conjunction:
    if not down:
        return term
    return frozenset(x if x.shift is None else Literal(x.word, x.shift + down) for x in term)


def substituted(form: Form, word: int, meaning: Form, most_terms: int) -> Form | None:
    """With `meaning` in place of a word of several bits. None if that takes too many terms."""
    total: Form = {}
    for term, bits in form.items():
        part = {frozenset(each for each in term if each.word != word): bits}
        for each in term:
            if each.word == word and each.shift is not None:
                part = both(part, moved(meaning, each.shift, bits.bit_length()))
                if len(part) + len(total) > most_terms:
                    return None
        for new in part.items():
            _toggle(total, *new)
    return total


def fields(form: Form) -> Iterator[tuple[int, int, list[Conjunction]]]:
    """Each run of bits that have the same terms: its lowest bit, its width, and those terms."""
    changes = 0
    for bits in form.values():
        changes |= bits ^ bits << 1
    edges = [at for at in range(changes.bit_length()) if changes >> at & 1]
    for low, top in pairwise(edges):
        yield low, top - low, [term for term, bits in form.items() if bits >> low & 1]


def as_sum(terms: list[Conjunction]) -> dict[Conjunction, int]:
    """Their exclusive or, as the weight of each conjunction: `a ^ b` is `a + b - 2 * (a & b)`."""
    weights: dict[Conjunction, int] = {}
    for term in terms:
        for other, weight in list(weights.items()):
            weights[term | other] = weights.get(term | other, 0) - 2 * weight
        weights[term] = weights.get(term, 0) + 1
    return {term: weight for term, weight in weights.items() if weight}


def _toggle(form: Form, term: Conjunction, bits: int) -> None:
    if after := form.get(term, 0) ^ bits:
        form[term] = after
    else:
        form.pop(term, None)
