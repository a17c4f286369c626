"""Code that only compares and selects, like a sorting network, at a width of a few bits.

Such code sees nothing of n values but their order, and n small numbers can stand in any order.
"""

from itertools import pairwise

from stoke.isa.bitvector.expr import Expr, apply, rebuild, var, walk
from stoke.isa.bitvector.operators import COMPARISONS, Op, signed
from stoke.validate.smt.smtlib import Query, bit_vector_query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.symbolic.terms import Normalizer
from stoke.validate.verdict import Meter

_CONNECTIVES = frozenset({Op.NOT, Op.AND, Op.OR, Op.XOR})


def encode(obligation: Obligation, _: Meter) -> Query | None:
    roots = list(map(Normalizer(), obligation.negation))
    nodes = list(walk(roots, skip=_is_opaque))
    orders = {(node.op, node.args[0].width) for node in nodes if node.op in (Op.ULT, Op.SLT)}
    if len(orders) != 1 or sum(node.op is Op.ITE for node in nodes) < 2:
        return None
    leaves = dict.fromkeys(filter(_is_opaque, roots + [arg for x in nodes for arg in x.args]))
    width = len(leaves).bit_length()
    small = {
        leaf: var(f"rank.{number}", min(width, leaf.width)) for number, leaf in enumerate(leaves)
    }
    for node in nodes:
        args = [small[arg] for arg in node.args]
        small[node] = apply(Op.ULT, *args) if node.op is Op.SLT else rebuild(node, args)
    [(order, compared_width)] = orders
    constants = [leaf for leaf in leaves if leaf.op is Op.CONST and leaf.width == compared_width]
    constants.sort(key=lambda x: signed(x.value, x.width) if order is Op.SLT else x.value)
    in_order = [small[low].ult(small[high]) for low, high in pairwise(constants)]
    return bit_vector_query([small[root] for root in roots] + in_order)


def _is_opaque(node: Expr) -> bool:
    """Whether it is taken to be any value at all."""
    if node.width == 1 and (node.op is Op.CONST or node.op in _CONNECTIVES):
        return False
    return not (node.op in (Op.ITE, Op.EQ) or (node.op in COMPARISONS and node.args[0].width > 1))
