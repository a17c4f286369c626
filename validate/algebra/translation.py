"""Each term as a polynomial that is congruent to it, modulo 2**width.

A wrap-around, a carry, a shift and a comparison are all quotients by a power of two. What has no
such meaning becomes a bounded unknown, which can only lose a proof.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

from stoke.isa.bitvector.expr import Expr, const, walk
from stoke.isa.bitvector.operators import Op, mask, signed
from stoke.validate.algebra.bounds import tightened
from stoke.validate.algebra.polynomial import Polynomial, weighted_sum
from stoke.validate.algebra.quotients import unnested
from stoke.validate.algebra.ring import MOST_FACTOR_BITS, Ring
from stoke.validate.symbolic.known_bits import PossibleOnes

Cuts = Mapping[Expr, Sequence[int]]

_MOST_SELECTED_TERMS = 32


class Translation:
    """A variable is the sum of its limbs, which begin at the bits that `cuts` lists for it."""

    def __init__(self, cuts: Cuts, ring: Ring) -> None:
        self.ring = ring
        self.variables: dict[Expr, Polynomial] = {}
        self._cuts = cuts
        self._divisions: list[tuple[Polynomial, ...]] = []
        self._ones = PossibleOnes()
        self._values: dict[Expr, Polynomial] = {}
        self._unsigned: dict[Expr, Polynomial] = {}

    def congruent(self, root: Expr) -> Polynomial:
        if root not in self._values:
            for node in walk([root], skip=self._values.__contains__):
                value = self._translate(node)
                self.ring.charge(value)
                self._values[node] = Polynomial.of(value.low) if value.low == value.high else value
        return self._values[root]

    def unsigned(self, node: Expr) -> Polynomial:
        if node not in self._unsigned:
            value = self.ring.remainder(self.congruent(node), 1 << node.width)
            self._unsigned[node] = value.within(0, self._ones(node))
        return self._unsigned[node]

    def signed(self, node: Expr) -> Polynomial:
        half = 1 << node.width - 1
        if (value := self.congruent(node)).lies_in(-half, half - 1):
            return value
        value = self.unsigned(node)
        return (value - self.ring.floor(value, half) * (2 * half)).within(-half, half - 1)

    def difference(self, left: Expr, right: Expr) -> Polynomial:
        """Zero exactly where the two are equal."""
        modulus = 1 << left.width
        reduced = tightened((self.congruent(left) - self.congruent(right)) % modulus)
        if reduced.lies_in(1 - modulus, modulus - 1):
            return reduced
        return tightened(self.unsigned(left) - self.unsigned(right))

    def _translate(self, node: Expr) -> Polynomial:
        value, modulus = self.congruent, 1 << node.width
        match node.op, node.args:
            case Op.CONST, _:
                return Polynomial.of(signed(node.value, node.width) if modulus > 2 else node.value)
            case Op.VAR, _:
                return self._variable(node)
            case Op.NOT, (x,):
                return (-1 if value(x).low < 0 else modulus - 1) - value(x)
            case Op.ADD, (a, b):
                return self._midpoint(a, b) or self._midpoint(b, a) or value(a) + value(b)
            case Op.SUB, (a, b):
                return value(a) - value(b)
            case Op.MUL, (a, b):
                return self._product(value(a), value(b), modulus)
            case Op.SHL, (x, count):
                return self._product(value(x), self._power_of_two(count), modulus)
            case Op.EXTRACT, (x,):
                is_top = node.value + node.width == x.width
                return self.ring.floor(self.unsigned(x) if is_top else value(x), 1 << node.value)
            case Op.ZEXT, (x,):
                return self.unsigned(x)
            case Op.SEXT, (x,):
                return self.signed(x)
            case Op.CONCAT, (high, low):
                return value(high) * (1 << low.width) + self.unsigned(low)
            case Op.ITE, (condition, then, otherwise):
                return self._select(
                    self.unsigned(condition), value(then), value(otherwise), modulus
                )
            case Op.EQ | Op.ULT | Op.SLT, (a, b):
                return self._comparison(node.op, a, b).within(0, 1)
            case Op.AND | Op.OR | Op.XOR, (a, b):
                return self._bitwise(node.op, a, b)
            case Op.UDIV | Op.UREM | Op.SDIV | Op.SREM, (a, b):
                return self._division(node, a, b)
        return self._opaque(node)

    def _variable(self, node: Expr) -> Polynomial:
        return self._limbs(node, lambda part: mask(part.width))

    def _limbs(self, node: Expr, highest: Callable[[Expr], int]) -> Polynomial:
        edges = sorted({0, *self._cuts.get(node, ()), node.width})
        self.variables[node] = weighted_sum(
            (self.ring.unknown((node, low), 0, highest(node.bits(low, top - low))), 1 << low)
            for low, top in pairwise(edges)
        )
        return self.variables[node]

    def _midpoint(self, start: Expr, step: Expr) -> Polynomial | None:
        """`h + (x - h) // 2` as one quotient: so a compiler adds the 33rd bit of a reciprocal."""
        match step.op, step.args:
            case Op.ZEXT, (Expr(op=Op.EXTRACT, value=1, args=(Expr(op=Op.SUB) as gap,)) as half,):
                if gap.args[1] is start and half.width == gap.width - 1:
                    quotient = unnested(self.unsigned(gap) + self.unsigned(start) * 2, 2)
                    return self.ring.floor(*quotient) if quotient else None
        return None

    def _opaque(self, node: Expr) -> Polynomial:
        arguments = tuple((arg.width, self.unsigned(arg).key) for arg in node.args)
        high = node.width if node.op in (Op.POPCOUNT, Op.CLZ, Op.CTZ) else mask(node.width)
        return self.ring.unknown((node.op, node.value, node.name, arguments), 0, high)

    def _power_of_two(self, count: Expr) -> Polynomial:
        if count.op is Op.CONST:
            return Polynomial.of(1 << min(count.value, count.width))
        return self._opaque(const(1, count.width) << count)

    def _product(self, a: Polynomial, b: Polynomial, modulus: int) -> Polynomial:
        reach = max(-a.low, a.high) * max(-b.low, b.high)
        if reach <= modulus:  # the bounds are worth keeping
            return self.ring.product(a, b)
        return self.ring.product(self._reduced(a, modulus), self._reduced(b, modulus)) % modulus

    def _reduced(self, value: Polynomial, modulus: int) -> Polynomial:
        """Each squaring doubles the length of the bounds, until the value is wrapped."""
        value %= modulus
        is_huge = (value.high - value.low).bit_length() > MOST_FACTOR_BITS
        return self.ring.remainder(value, modulus) if is_huge else value

    def _select(
        self, condition: Polynomial, then: Polynomial, otherwise: Polynomial, modulus: int
    ) -> Polynomial:
        step = then - otherwise
        if not step.is_constant and (step % modulus).is_constant:
            return otherwise + condition * (step % modulus).offset
        chosen = otherwise + self.ring.product(condition, step, _MOST_SELECTED_TERMS)
        return chosen.within(min(then.low, otherwise.low), max(then.high, otherwise.high))

    def _comparison(self, op: Op, a: Expr, b: Expr) -> Polynomial:
        number = self.signed if op is Op.SLT else self.unsigned
        gap = number(a) - number(b)
        is_below = -self.ring.floor(gap, 1 << a.width)
        return -self.ring.floor(gap - 1, 1 << a.width) - is_below if op is Op.EQ else is_below

    def _bitwise(self, op: Op, a: Expr, b: Expr) -> Polynomial:
        """`a | b` is `a + b - (a & b)`, and `a ^ b` is `a + b - 2 * (a & b)`."""
        if op is Op.AND:
            return self._conjunction(a, b)
        if not self._ones(a) & self._ones(b):
            return self.congruent(a) + self.congruent(b)
        total = self.unsigned(a) + self.unsigned(b)
        if total.high <= 2 and (exclusive := tightened(total)).high <= 1:  # two carries, say
            return exclusive
        both = self._conjunction(a, b) * (1 if op is Op.OR else 2)
        return (total - both).within(
            0, mask(max(self.unsigned(x).high for x in (a, b)).bit_length())
        )

    def _conjunction(self, a: Expr, b: Expr) -> Polynomial:
        """Exactly, not just up to a multiple of 2**width."""
        x, y = self.unsigned(a), self.unsigned(b)
        if x.is_constant or y.is_constant:
            return self._masked(*((y, x.offset) if x.is_constant else (x, y.offset)))
        if x.high <= 1 and y.high <= 1:
            return self.ring.product(x, y, _MOST_SELECTED_TERMS)
        for one, other, value in ((a, b, y), (b, a, x)):
            if self.congruent(one).lies_in(-1, 0):
                return self.ring.product(-self.congruent(one), value)
            if one.op is Op.NOT:
                return (value - self._conjunction(one.args[0], other)).within(0, value.high)
        both = self.ring.unknown((Op.AND, frozenset((x.key, y.key))), 0, mask(a.width))
        template = "(and (<= {0} {1}) (<= {0} {2}) (<= {3} {0}))"
        self.ring.note(both, template, both, x, y, x + y - mask(a.width))
        return both

    def _masked(self, value: Polynomial, kept: int) -> Polynomial:
        fields = (
            (self.ring.remainder(self.ring.floor(value, 1 << low), 1 << width), 1 << low)
            for low, width in runs_of_ones(kept)
        )
        return weighted_sum(fields)

    def _division(self, node: Expr, a: Expr, b: Expr) -> Polynomial:
        number = self.unsigned if node.op in (Op.UDIV, Op.UREM) else self.signed
        dividend, divisor = number(a), number(b)
        if divisor.is_constant and divisor.offset:
            quotient, rest = self._divide_by_constant(dividend, divisor.offset)
        else:
            quotient, rest = self._divide(dividend, divisor, node)
        return quotient if node.op in (Op.UDIV, Op.SDIV) else rest

    def _divide_by_constant(
        self, dividend: Polynomial, divisor: int
    ) -> tuple[Polynomial, Polynomial]:
        """Rounds towards zero."""
        size = abs(divisor)
        scale = 1 << max(-dividend.low, dividend.high).bit_length()
        is_negative = -self.ring.floor(dividend, scale)
        quotient = self.ring.floor(dividend + is_negative * (size - 1), size)
        rest = (dividend - quotient * size).within(1 - size if dividend.low < 0 else 0, size - 1)
        return quotient * (divisor // size), rest

    def _divide(
        self, dividend: Polynomial, divisor: Polynomial, node: Expr
    ) -> tuple[Polynomial, Polynomial]:
        """Of a quotient by zero only this is used: it depends on the operands and the width."""
        is_signed = node.op in (Op.SDIV, Op.SREM)
        key = "quotient", is_signed, dividend.key, divisor.key
        limit = mask(node.width)
        quotient = self.ring.unknown(key, -limit if is_signed else 0, limit)
        rest = dividend - self.ring.product(quotient, divisor)
        template = (
            "(or (= {1} 0) (and (< (abs {2}) (abs {1})) (ite (< {0} 0) (<= {2} 0) (<= 0 {2}))))"
        )
        self.ring.note(quotient, template, dividend, divisor, rest)
        division = dividend, divisor, quotient, rest
        for other in self._divisions:  # as when a narrower `div` serves for small operands
            template = (
                "(=> (and (= {0} {4}) (= {1} {5}) (distinct {1} 0)) (and (= {2} {6}) (= {3} {7})))"
            )
            self.ring.note(quotient, template, *division, *other)
        self._divisions.append(division)
        return quotient, rest.within(min(0, dividend.low), max(0, dividend.high))


def runs_of_ones(bits: int) -> Iterator[tuple[int, int]]:
    """The lowest bit and the length of each."""
    return ((run.start(), len(run[0])) for run in re.finditer("1+", f"{bits:b}"[::-1]))
