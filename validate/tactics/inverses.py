"""Tests of divisibility that multiply by the divisor's inverse, modulo 2**width.

That product is the quotient if the division is exact, and else is larger than any quotient. The
solver is told just this, since a factor like the inverse itself would defeat it.
"""

from stoke.isa.bitvector.expr import Expr
from stoke.isa.bitvector.operators import Op, mask, signed
from stoke.validate.algebra.polynomial import Polynomial
from stoke.validate.algebra.query import integer_query
from stoke.validate.algebra.translation import Translation
from stoke.validate.smt.smtlib import Query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.symbolic.terms import narrowed
from stoke.validate.tactics.integers import sign_cuts
from stoke.validate.verdict import Meter

_MARGIN_BITS = 6  # by which a divisor is shorter than its inverse, as few are by chance


def encode(obligation: Obligation, spend: Meter) -> Query | None:
    if not any(map(_undone, obligation.nodes)):
        return None
    return integer_query(obligation, sign_cuts(obligation), spend, _InverseTranslation)


def _undone(node: Expr) -> tuple[int, Expr] | None:
    """For `a * inverse + c`, the divisor and the dividend: the node is their quotient, if exact."""
    product, added = node, 0
    if node.op is Op.ADD and node.args[1].op is Op.CONST:
        product, added = node.args[0], node.args[1].value
    if product.op is not Op.MUL or product.args[1].op is not Op.CONST:
        return None
    operand, factor = product.args[0], signed(product.args[1].value, node.width)
    divisor = signed(pow(factor, -1, 1 << node.width), node.width) if factor % 2 else factor
    if abs(divisor) << _MARGIN_BITS > abs(factor):
        return None
    return abs(divisor), (operand if divisor > 0 else -operand) + added * abs(divisor)


class _InverseTranslation(Translation):
    def _translate(self, node: Expr) -> Polynomial:
        if node.op is Op.EXTRACT and node.value + node.width < 8:
            [alone] = narrowed([node])  # a product's lowest bits are known, exact or not
            if alone is not node:
                return self.congruent(alone)
        found = _undone(node)
        if found is None:
            return super()._translate(node)
        divisor, dividend, top = found[0], self.unsigned(found[1]), mask(node.width)
        product = self.ring.unknown(("inverse", divisor, dividend.key), 0, top)
        quotient = self.ring.floor(dividend, divisor)
        template = f"(ite (= {{1}} 0) (= {{0}} {{2}}) (< {top // divisor} {{0}}))"
        self.ring.note(product, template, product, dividend - quotient * divisor, quotient)
        return product
