"""Products, split at the limb boundaries that either side uses.

Both sides are then sums of the same limb products, each of which is an unknown with tight bounds.
"""

from collections import defaultdict

from stoke.isa.bitvector.expr import Expr
from stoke.isa.bitvector.operators import Op
from stoke.validate.algebra.query import integer_query
from stoke.validate.smt.smtlib import Query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.verdict import Meter


def encode(obligation: Obligation, spend: Meter) -> Query | None:
    if not any(node.op is Op.MUL and node.args[1].op is not Op.CONST for node in obligation.nodes):
        return None
    cuts: dict[Expr, list[int]] = defaultdict(list)
    for node in obligation.nodes:
        if node.op is Op.EXTRACT and node.args[0].op is Op.VAR:
            cuts[node.args[0]] += [node.value, node.value + node.width]
    return integer_query(obligation, cuts, spend)
