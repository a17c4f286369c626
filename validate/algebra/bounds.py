"""Bounds that see through quotients: `x - 10 * (x // 10)` lies in 0..9, whatever `x` is."""

from collections.abc import Callable
from heapq import heappop, heappush
from math import gcd

from stoke.validate.algebra.polynomial import Atom, Monomial, Polynomial, highest


def tightened(
    value: Polynomial,
    most_steps: int = 8,
    is_enough: Callable[[Polynomial], bool] = lambda value: value.low == value.high,
    widest: int | None = None,
) -> Polynomial:
    """Writes each quotient, newest first, as its dividend less a remainder, over its divisor.

    It gives up once the remainders alone span more than `widest`.
    """
    terms, scale = dict(value.terms), 1  # scale * value is these terms plus a slack
    slack_low = slack_high = 0
    quotients: list[tuple[int, Atom]] = []
    for monomial in terms:
        _enqueue(monomial, quotients)
    while quotients and most_steps and not is_enough(value):
        _, atom = heappop(quotients)
        factor = terms.pop((atom,))
        if not factor or atom.dividend is None:
            continue
        most_steps -= 1
        if (growth := atom.divisor // gcd(factor, atom.divisor)) > 1:
            terms = {monomial: each * growth for monomial, each in terms.items()}
            scale, slack_low, slack_high = scale * growth, slack_low * growth, slack_high * growth
        factor = factor * growth // atom.divisor
        for monomial, each in atom.dividend.terms.items():
            if monomial not in terms:
                _enqueue(monomial, quotients)
            terms[monomial] = terms.get(monomial, 0) + each * factor
        share = -factor * (atom.divisor - 1)
        low = slack_low = slack_low + min(0, share)
        high = slack_high = slack_high + max(0, share)
        if widest is not None and high - low > widest * scale:
            break
        for monomial, each in terms.items():
            if not monomial:
                low, high = low + each, high + each
            elif each > 0:
                high += each * highest(monomial)
            elif each:
                low += each * highest(monomial)
        value = value.within(-(-low // scale), high // scale)
    return value


def _enqueue(monomial: Monomial, quotients: list[tuple[int, Atom]]) -> None:
    if len(monomial) == 1 and monomial[0].dividend is not None:
        heappush(quotients, (-monomial[0].number, monomial[0]))
