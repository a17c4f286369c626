"""One case for each outcome of the comparisons, earliest first.

A compiler that threads jumps spells each later decision differently on each path. Along one path
the two programs are mostly the same term again, so that little or nothing is left to solve.
"""

from functools import reduce
from operator import and_, or_

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, apply, substitution
from stoke.isa.bitvector.operators import COMPARISONS, Op
from stoke.validate.smt.smtlib import Query, bit_vector_query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.symbolic.terms import Normalizer
from stoke.validate.verdict import Meter

_FEW_CHOICES = 3
_MOST_NODES = 400  # merging does better with a long program
_MOST_DECISIONS = 12  # on one path
_MOST_OPEN_CASES = 16
_WORK_PER_NODE = 20


def encode(obligation: Obligation, spend: Meter) -> Query | None:
    choices = sum(node.op is Op.ITE for node in obligation.nodes)
    if choices <= _FEW_CHOICES or len(obligation.nodes) > _MOST_NODES or not _decisions(obligation):
        return None
    normal, open_cases = Normalizer(), list[Expr]()
    pending: list[tuple[Obligation, tuple[Expr, ...]]] = [(obligation, ())]
    while pending:
        case, taken = pending.pop()
        if FALSE in case.negation:
            continue
        spend(_WORK_PER_NODE * len(case.nodes))
        if len(taken) < _MOST_DECISIONS and (decisions := _decisions(case)):
            pending += [
                (case.rewritten(substitution(known)).rewritten(normal), (*taken, turn))
                for turn, known in _outcomes(decisions).items()
                if ~turn not in taken
            ]
        elif len(open_cases) < _MOST_OPEN_CASES:
            open_cases.append(reduce(and_, (*case.negation, *taken)))
        else:
            return None
    return bit_vector_query([reduce(or_, open_cases, FALSE)])


def _decisions(obligation: Obligation) -> list[Expr]:
    """Whether two accesses overlap is left open: both programs ask that alike."""
    return [node for node in obligation.nodes if node.op in COMPARISONS and not _is_overlap(node)]


def _is_overlap(comparison: Expr) -> bool:
    """As `Distance.within` spells it."""
    match comparison.op, comparison.args:
        case Op.ULT, (Expr(op=Op.ADD | Op.SUB, width=64), Expr(op=Op.CONST)):
            return True
    return False


def _outcomes(decisions: list[Expr]) -> dict[Expr, dict[Expr, Expr]]:
    """Conditions of which one holds, each with the terms that it replaces."""
    first = decisions[0]
    a, b = sorted(first.args, key=lambda each: each.op is Op.CONST)
    mirrored = apply(first.op, *reversed(first.args))
    if mirrored is first or mirrored not in decisions:
        return {first: {first: TRUE}, ~first: {first: FALSE}}
    return {
        first: {first: TRUE, mirrored: FALSE},
        mirrored: {first: FALSE, mirrored: TRUE},
        a.eq(b): {a: b, first: FALSE, mirrored: FALSE},
    }
