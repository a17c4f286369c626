"""A translation for variables that are split into single bits, and code that counts them.

A bitwise operation is done bit by bit, on polynomials modulo 2. Each resulting bit is one atom, so
that a sum of bits has tight bounds and shows that no field carries into the next.
"""

from functools import reduce

from stoke.isa.bitvector.expr import Expr
from stoke.isa.bitvector.operators import Op
from stoke.validate.algebra.polynomial import Monomial, Polynomial, highest, weighted_sum
from stoke.validate.algebra.ring import Ring
from stoke.validate.algebra.translation import Cuts, Translation

_MOST_PARITY_TERMS = 256
_MOST_EXPANDED_TERMS = 4  # n of them make 2**n - 1 over the integers


class BitwiseTranslation(Translation):
    def __init__(self, cuts: Cuts, ring: Ring) -> None:
        super().__init__(cuts, ring)
        self._parities: dict[Monomial, Polynomial] = {}  # what each bit's atom is, modulo 2

    def unsigned(self, node: Expr) -> Polynomial:
        if node.width == 1:
            return self._bit(self._parity(self.congruent(node)))
        return super().unsigned(node)

    def difference(self, left: Expr, right: Expr) -> Polynomial:
        """Spells out the simple bits, so that `(a | b) + (a & b)` cancels against `a + b`."""
        gap = super().difference(left, right)
        return weighted_sum(
            (self._expanded(monomial), factor) for monomial, factor in gap.terms.items()
        ).within(gap.low, gap.high)

    def _translate(self, node: Expr) -> Polynomial:
        if node.op is Op.POPCOUNT:
            return weighted_sum((self._bit(bit), 1) for bit in self._bits(node.args[0]))
        return super()._translate(node)

    def _bitwise(self, op: Op, a: Expr, b: Expr) -> Polynomial:
        if (op is Op.AND and b.op is Op.CONST) or not self._ones(a) & self._ones(b):
            return super()._bitwise(op, a, b)
        bits = map(self._combined, [op] * a.width, self._bits(a), self._bits(b))
        return weighted_sum((self._bit(bit), 1 << index) for index, bit in enumerate(bits))

    def _combined(self, op: Op, x: Polynomial, y: Polynomial) -> Polynomial:
        if op is Op.XOR:
            return (x + y) % 2
        if len(x.terms) * len(y.terms) > _MOST_PARITY_TERMS:
            return self.ring.unknown((op, frozenset((x.key, y.key))), 0, 1)
        return (x * y if op is Op.AND else x + y + x * y) % 2

    def _bits(self, node: Expr) -> list[Polynomial]:
        """Each modulo 2, lowest first."""
        value, bits = self.congruent(node), []
        places = {factor: monomial for monomial, factor in value.variable_terms}
        if len(places) == len(value.terms) and all(map(_is_placed_bit, places.items())):
            return [
                self._parity(Polynomial({places[1 << at]: 1} if 1 << at in places else {}))
                for at in range(node.width)
            ]
        for _ in range(node.width):
            self.ring.charge(value)
            bits.append(self._parity(value))
            value = self.ring.floor(value, 2)
        return bits

    def _parity(self, value: Polynomial) -> Polynomial:
        odd = (monomial for monomial, factor in value.terms.items() if factor % 2)
        return weighted_sum((self._parities.get(each) or _alone(each), 1) for each in odd) % 2

    def _bit(self, parity: Polynomial) -> Polynomial:
        """The value, 0 or 1, that is congruent to `parity`."""
        if parity.offset:
            return 1 - self._bit(parity - 1)
        if parity.lies_in(0, 1):
            return parity
        bit = self.ring.unknown(("parity", parity.key), 0, 1)
        [monomial] = bit.terms
        if monomial not in self._parities:
            self._parities[monomial] = parity
            self.ring.note(bit, "(= {} (mod {} 2))", bit, parity)
        return bit

    def _expanded(self, monomial: Monomial) -> Polynomial:
        parity = self._parities.get(monomial)
        if (
            parity is None
            or len(parity.terms) > _MOST_EXPANDED_TERMS
            or any(atom.high > 1 for each in parity.terms for atom in each)
        ):
            return _alone(monomial)
        return reduce(lambda x, y: x + y - x * y * 2, map(_alone, parity.terms))


def _is_placed_bit(term: tuple[int, Monomial]) -> bool:
    factor, monomial = term
    return factor > 0 and factor.bit_count() == 1 and highest(monomial) == 1


def _alone(monomial: Monomial) -> Polynomial:
    return Polynomial({monomial: 1})
