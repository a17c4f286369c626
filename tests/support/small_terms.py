"""Random terms over so few bits that every input can be tried."""

import math
from fractions import Fraction
from itertools import product

from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import apply, concat, const, ite, var
from stoke.isa.bitvector.operators import ARITHMETIC, COMPARISONS, Op

_OF_ANY_WIDTH = [each for each in ARITHMETIC if each is not Op.GFINV]
EVERY_OPERATOR = (*_OF_ANY_WIDTH, Op.ITE, Op.EXTRACT, Op.CONCAT, Op.ZEXT, Op.SEXT)
_UNARY = (Op.NOT, Op.POPCOUNT, Op.CLZ, Op.CTZ)


class SmallFloat:
    """IEEE 754 with a sign, two bits of exponent and two of fraction."""

    WIDTH, FRACTION_BITS, LEAST_EXPONENT = 5, 2, 0
    _SIZES = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, math.inf, *[math.nan] * 3)

    def number_of(self, _, bits):
        is_negative, size = divmod(bits, len(self._SIZES))
        return math.copysign(self._SIZES[size], -1 if is_negative else 1)

    def pack(self, number):
        size = ieee.rounded(self.WIDTH, Fraction(min(abs(number), 100)))
        return bytes([size | ieee.sign_bit(self.WIDTH) * (math.copysign(1, number) < 0)])


class Space:
    """Variables of one width, with all of their values."""

    def __init__(self, names, width):
        self.width = width
        self.variables = [var(name, width) for name in names]
        values = product(range(1 << width), repeat=len(names))
        self.inputs = [dict(zip(names, each, strict=True)) for each in values]

    def table(self, term):
        evaluate = evaluator([term])
        return [evaluate(each)[0] for each in self.inputs]

    def term(self, rng, operators, size):
        """Each operation takes the one before it, and another value from further back."""
        made = rng.sample(self.variables, len(self.variables))
        for _ in range(size):
            number = const(rng.getrandbits(self.width), self.width)
            operands = [made[-1], number if rng.random() < 0.3 else rng.choice(made)]
            if operands[1] is not number:
                rng.shuffle(operands)
            result = self._operation(rng.choice(operators), *operands, rng.choice(made), rng)
            if result.op is not Op.CONST:
                made.append(result)
        return made[-1]

    def _operation(self, op, a, b, c, rng):
        width, cut = self.width, rng.randrange(1, self.width)
        extend = rng.choice((type(a).zext, type(a).sext))
        match op:
            case Op.ITE:
                return ite(
                    apply(rng.choice((Op.EQ, Op.ULT, Op.ULT)), a, b), *rng.sample((a, b, c), 2)
                )
            case Op.EXTRACT:
                return extend(a.bits(rng.randrange(width - cut + 1), cut), width)
            case Op.CONCAT:
                return concat(a.low(cut), b.high(width - cut))
            case Op.ZEXT | Op.SEXT:  # as `mul`, `div` and a carry work
                wide = rng.choice((Op.MUL, Op.MUL, Op.ADD, Op.UDIV, Op.SDIV, Op.SREM))
                result = apply(wide, extend(a, 2 * width), extend(b, 2 * width))
                return result.bits(rng.choice((0, cut, width)), width)
        if op in COMPARISONS:
            return c + extend(apply(op, a, b), width)
        return apply(op, a) if op in _UNARY else apply(op, a, b)
