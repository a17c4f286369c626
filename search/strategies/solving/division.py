"""Multipliers for a quotient `(p * x + b) // q` or a remainder, within the range that x has."""

from collections.abc import Iterator
from fractions import Fraction
from math import floor

import numpy as np

from stoke.isa.bitvector.operators import mask
from stoke.isa.compiled.struct import Array
from stoke.search.strategies.solving.problem import Constant, Problem, Solution, apply

_MOST_POINTS = 48
_LARGEST_IMMEDIATE = mask(31)


def divisions(problem: Problem) -> Iterator[Solution]:
    if problem.is_vector or len(np.unique(problem.word)) < 3:
        return
    for leaf, values in problem.scalars.items():
        bits = int(values.max()).bit_length()
        for kept in {bits, *(each for each in (8, 16, 32) if each < bits)} & {*range(33)}:
            source = leaf if kept == bits else apply("and", 64, leaf, Constant(mask(kept)))
            x, goal = (each.astype(np.int64) for each in (values & mask(kept), problem.word))
            for largest in {mask(kept), int(x.max())}:  # the second may be a precondition's
                yield from _quotients(source, x, goal, largest)
                yield from _remainders(source, x, goal, largest)


def _quotients(source: Solution, x: Array, goal: Array, largest: int) -> Iterator[Solution]:
    """Granlund and Montgomery: an error below 1/q of a unit never changes the quotient."""
    if not (line := _line_through(x, goal)):
        return
    p, b, q = line
    for shift in range(1, 64):
        multiplier, addend = (-(-each * 2**shift // q) for each in (p, b))
        error = (multiplier * q - p * 2**shift) * largest + addend * q - b * 2**shift
        if error < 2**shift and (bits := (multiplier * largest + addend).bit_length()) <= 64:
            width = 32 if max(bits, shift + 1) <= 32 else 64
            scaled = apply("imul", width, source, Constant(multiplier))
            scaled = apply("add", width, scaled, Constant(addend)) if addend else scaled
            yield apply("shr", width, scaled, shift)
            if multiplier <= _LARGEST_IMMEDIATE:
                return
            break
    if p < q and not b:
        yield apply("mulx", 64, source, Constant(-(-p * 2**64 // q)))


def _remainders(source: Solution, x: Array, goal: Array, largest: int) -> Iterator[Solution]:
    """Lemire, Kaser and Kurz: the fraction of the quotient, times the divisor."""
    divisor = int(np.gcd.reduce(x - goal))
    if divisor < 3 or not np.array_equal(x % divisor, goal):
        return
    if -(2**32) % divisor * largest < 2**32:
        fraction = apply("imul", 32, source, Constant(-(-(2**32) // divisor)))
        yield apply("shr", 64, apply("imul", 64, fraction, Constant(divisor)), 32)
    else:
        fraction = apply("imul", 64, source, Constant(-(-(2**64) // divisor)))
        yield apply("mulx", 64, fraction, Constant(divisor))


def _line_through(x: Array, goal: Array) -> tuple[int, int, int] | None:
    """The simplest `p`, `b` and `q`. Each pair of cases bounds the slope."""
    order = np.argsort(x)
    if goal.min() < 0 or goal.max() >> 32 or (np.diff(goal[order]) < 0).any():
        return None
    picked = order[np.linspace(0, len(x) - 1, _MOST_POINTS).astype(int)]
    run, rise = (each[picked, None] - each[picked] for each in (x, goal))
    if not (run > 0).any():
        return None
    run, rise = run[run > 0], rise[run > 0]
    low, high = np.argmax((rise - 1) / run), np.argmin((rise + 1) / run)
    bounds = [Fraction(int(rise[at]) + step, int(run[at])) for at, step in ((low, -1), (high, 1))]
    if not 0 <= bounds[0] < bounds[1]:
        return None
    p, q = _simplest_between(*bounds).as_integer_ratio()
    slack = q * goal.astype(object) - p * x.astype(object)
    least, most = slack.max(), slack.min() + q - 1
    b = next((each for each in (0, q // 2, q - 1, least) if least <= each <= most), -1)
    return (p, b, q) if b >= 0 and q > 1 else None


def _simplest_between(low: Fraction, high: Fraction) -> Fraction:
    whole = floor(low)
    if whole + 1 < high:
        return Fraction(whole + 1)
    if low == whole:
        return whole + Fraction(1, floor(1 / (high - whole)) + 1)
    return whole + 1 / _simplest_between(1 / (high - whole), 1 / (low - whole))
