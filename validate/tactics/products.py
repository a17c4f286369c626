"""Integer arithmetic in which a product is a product: for what relates `x * y` to `x / y`."""

from stoke.isa.bitvector.operators import Op
from stoke.validate.algebra.query import integer_query
from stoke.validate.smt.smtlib import Query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.tactics.integers import sign_cuts
from stoke.validate.tactics.unknowns import COSTLY
from stoke.validate.verdict import Meter


def encode(obligation: Obligation, spend: Meter) -> Query | None:
    if not any(node.op in COSTLY and node.args[1].op is not Op.CONST for node in obligation.nodes):
        return None
    return integer_query(obligation, sign_cuts(obligation), spend, is_linear=False)
