"""Counts and parities, as sums of single bits in which the order of the additions is lost."""

from stoke.isa.bitvector.expr import Expr, variables
from stoke.isa.bitvector.operators import Op
from stoke.validate.algebra.bitwise import BitwiseTranslation
from stoke.validate.algebra.query import integer_query
from stoke.validate.algebra.translation import runs_of_ones
from stoke.validate.smt.smtlib import Query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.verdict import Meter

_FEW_XORS = 4


def encode(obligation: Obligation, spend: Meter) -> Query | None:
    nodes = obligation.nodes
    if not any(map(_counts, nodes)) and sum(node.op is Op.XOR for node in nodes) <= _FEW_XORS:
        return None
    cuts = {each: range(each.width) for each in variables(obligation.terms)}
    return integer_query(obligation, cuts, spend, BitwiseTranslation)


def _counts(node: Expr) -> bool:
    """A count, or a mask that keeps several fields apart."""
    if node.op is Op.AND and node.args[1].op is Op.CONST:
        return len(list(runs_of_ones(node.args[1].value))) > 1
    return node.op is Op.POPCOUNT
