"""Shifts by a variable count, one count at a time: then they only move wires."""

from functools import reduce
from itertools import product
from operator import and_, or_

from stoke.isa.bitvector.expr import FALSE, const, substitution, variables
from stoke.isa.bitvector.operators import Op
from stoke.isa.ir.liveness import used_widths
from stoke.validate.smt.smtlib import Query, bit_vector_query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.symbolic.terms import Normalizer
from stoke.validate.verdict import Meter

_SHIFTS = frozenset({Op.SHL, Op.LSHR, Op.ASHR})
_MOST_BITS = 8
_WORK_PER_NODE = 40


def encode(obligation: Obligation, spend: Meter) -> Query | None:
    counts = [node.args[1] for node in obligation.nodes if node.op in _SHIFTS]
    widths, inputs = used_widths(counts), variables(counts)
    if not 0 < sum(widths.values()) <= _MOST_BITS:
        return None
    choices = [
        [each.with_bits(0, const(low, widths[each.name])) for low in range(1 << widths[each.name])]
        for each in inputs
    ]
    spend(_WORK_PER_NODE * len(obligation.nodes) << sum(widths.values()))
    normal, cases = Normalizer(), []
    for chosen in product(*choices):
        spend(0)
        fix = substitution(dict(zip(inputs, chosen, strict=True)))
        cases.append(reduce(and_, (normal(fix(each)) for each in obligation.negation)))
    return bit_vector_query([reduce(or_, cases, FALSE)])
