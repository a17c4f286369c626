"""Integer arithmetic: sums, carries, and multiplication, division and remainder by constants."""

from stoke.isa.bitvector.expr import Expr
from stoke.isa.bitvector.operators import Op
from stoke.isa.ir.liveness import used_widths
from stoke.validate.algebra.query import integer_query
from stoke.validate.smt.smtlib import Query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.verdict import Meter

_ARITHMETIC = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.UDIV, Op.UREM, Op.SDIV, Op.SREM})
_SIGNED = frozenset({Op.SEXT, Op.SDIV, Op.SREM})


def encode(obligation: Obligation, spend: Meter) -> Query | None:
    if not any(node.op in _ARITHMETIC for node in obligation.nodes):
        return None
    return integer_query(obligation, sign_cuts(obligation), spend)


def sign_cuts(obligation: Obligation) -> dict[Expr, list[int]]:
    """Keeps each variable in one piece, but for its sign and the bits above those in use."""
    widths = used_widths(list(obligation.terms))
    cuts = {node: [widths[node.name]] for node in obligation.nodes if node.op is Op.VAR}
    for node in obligation.nodes:
        for arg in node.args if node.op in _SIGNED else ():
            source = arg.args[0] if arg.op is Op.EXTRACT else arg
            if source.op is Op.VAR:
                cuts[source] += [arg.value + arg.width - 1, arg.value + arg.width]
    return cuts
