"""Rules that turn `value // divisor` into an equal quotient, nearer to its normal form."""

from math import gcd

from stoke.validate.algebra.bounds import tightened
from stoke.validate.algebra.polynomial import Polynomial, highest, numbers

LARGEST_DIVISOR = 1 << 512


def without_small_terms(value: Polynomial, divisor: int) -> tuple[Polynomial, int] | None:
    """`(g*u + s) // (g*d)` is `u // d` if `s` lies in `0..g-1`."""
    terms = sorted(value.variable_terms, key=lambda term: gcd(term[1], divisor))
    commons = [divisor]  # commons[n]: the factor that the last n terms share with the divisor
    for _, factor in reversed(terms):
        commons.append(gcd(commons[-1], factor))
    low = high = value.offset
    found = None
    for index, (monomial, factor) in enumerate(terms):
        common = commons[len(terms) - index]
        if common > 1 and low // common == high // common:
            found = index, common, low // common
        low += min(0, factor * highest(monomial))
        high += max(0, factor * highest(monomial))
    if found is None:
        return None
    index, common, carry = found
    kept = Polynomial({monomial: factor // common for monomial, factor in terms[index:]})
    return kept + carry, divisor // common


def unnested(value: Polynomial, divisor: int) -> tuple[Polynomial, int] | None:
    """`(p // e + q) // d` is `(p + e*q) // (e*d)`, and `-(p // e)` is `(e - 1 - p) // e`."""
    inner = [
        (monomial[0], factor)
        for monomial, factor in value.terms.items()
        if len(monomial) == 1 and abs(factor) == 1 and monomial[0].divisor > 1
    ]
    if not inner:
        return None
    atom, sign = max(inner, key=lambda each: each[0].number)
    if atom.dividend is None or atom.divisor * divisor > LARGEST_DIVISOR:
        return None
    others = value - Polynomial.of(atom) * sign
    dividend = atom.dividend if sign > 0 else atom.divisor - 1 - atom.dividend
    return dividend + others * atom.divisor, atom.divisor * divisor


def _without_reciprocal(value: Polynomial, divisor: int) -> tuple[Polynomial, int] | None:
    """`p // D` is `v // d` if `d*p - D*v` lies in `0..D-1`: a compiler's division, undone."""
    _, widest = max(value.variable_terms, key=lambda term: highest(term[0]))
    true_divisor = (divisor + abs(widest) // 2) // abs(widest)
    if not 2 < true_divisor < divisor or divisor % widest == 0:
        return None
    for bias in (0, divisor - 1):  # the factor of a sign or a carry may be meant either way
        dividend = Polynomial(
            {
                monomial: (
                    factor * true_divisor + (divisor // 2 if highest(monomial) > 1 else bias)
                )
                // divisor
                for monomial, factor in value.variable_terms
            }
        )
        error = tightened(value * true_divisor - dividend * divisor)
        if error.low // divisor == error.high // divisor:
            return dividend + error.low // divisor, true_divisor
    return None


RULES = (without_small_terms, unnested, _without_reciprocal)


def leads_negative(value: Polynomial, divisor: int) -> bool:
    """Picks one of `p // d` and its mirror image, `-((d - 1 - p) // d)`."""
    telling = [term for term in value.variable_terms if 2 * term[1] != divisor]
    return bool(telling) and min(telling, key=lambda term: numbers(term[0]))[1] < 0
