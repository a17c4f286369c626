"""Bit-vectors without multipliers or dividers: their results are unknowns.

That settles whatever holds of any product that both sides share. By a power of two, though, a
division is kept as the shift or the mask that it is.
"""

from stoke.isa.bitvector.expr import Expr, apply, ite, rebuild, var
from stoke.isa.bitvector.operators import Op
from stoke.validate.smt.smtlib import Query, bit_vector_query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.verdict import Meter

COSTLY = frozenset({Op.MUL, Op.UDIV, Op.UREM, Op.SDIV, Op.SREM})
_UNSIGNED = {Op.SDIV: Op.UDIV, Op.SREM: Op.UREM}


def encode(obligation: Obligation, _: Meter) -> Query | None:
    if not any(map(is_costly, obligation.nodes)):
        return None
    done: dict[Expr, Expr] = {}
    for node in obligation.nodes:
        args = [done[arg] for arg in node.args]
        if is_costly(node):
            done[node] = _stand_in(
                node.op, args[0], args[1], var(f"unknown.{len(done)}", node.width)
            )
        else:
            done[node] = rebuild(node, args)
    return bit_vector_query(obligation.rewritten(done.__getitem__).negation)


def is_costly(node: Expr) -> bool:
    return node.op in COSTLY and (
        node.args[1].op is not Op.CONST or node.args[1].value.bit_count() > 2
    )


def _stand_in(op: Op, a: Expr, b: Expr, unknown: Expr) -> Expr:
    if op is Op.MUL:
        return unknown
    if op in _UNSIGNED:
        size = _stand_in(_UNSIGNED[op], _negated_if(a.sign, a), _negated_if(b.sign, b), unknown)
        return _negated_if(a.sign ^ b.sign if op is Op.SDIV else a.sign, size)
    is_power_of_two = b.ne(0) & (b & b - 1).eq(0)
    return ite(is_power_of_two, a >> apply(Op.CTZ, b) if op is Op.UDIV else a & b - 1, unknown)


def _negated_if(condition: Expr, x: Expr) -> Expr:
    return ite(condition, -x, x)
