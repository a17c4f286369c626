"""Bit-vectors without float arithmetic: its results are unknowns, alike for like arguments.

That settles code which does the same operations, however it moves and selects their values. The
solver is also told the little that needs no adder: what commutes, and where signs go.
"""

from collections import defaultdict
from itertools import combinations

from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.expr import Expr, concat, const, ite, rebuild, var
from stoke.isa.bitvector.operators import FLOATING, TO_NEAREST, Op
from stoke.isa.semantics.vector.nans import is_nan
from stoke.validate.smt.smtlib import Query, bit_vector_query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.verdict import Meter

_WORK_FOR_A_PAIR = 200


def has_floats(obligation: Obligation) -> bool:
    return any(node.op in FLOATING for node in obligation.nodes)


def encode(obligation: Obligation, spend: Meter) -> Query | None:
    if not has_floats(obligation):
        return None
    unknowns: dict[tuple[Op, int], dict[Expr, Expr]] = defaultdict(dict)  # then by their arguments
    done: dict[Expr, Expr] = {}
    for node in obligation.nodes:
        args = [done[arg] for arg in node.args]
        if node.op in FLOATING:
            op, args = _plainest(node.op, args)
            fresh = var(f"float.{len(done)}", node.width)
            unknown = unknowns[op, args[0].width].setdefault(_what_matters(op, args), fresh)
            done[node] = _stand_in(op, args, unknown)
        else:
            done[node] = rebuild(node, args)
    alike = []
    for results in unknowns.values():
        spend(_WORK_FOR_A_PAIR * len(results) ** 2 // 2)
        alike += [a.ne(b) | x.eq(y) for (a, x), (b, y) in combinations(results.items(), 2)]
    return bit_vector_query([*obligation.rewritten(done.__getitem__).negation, *alike])


def _plainest(op: Op, args: list[Expr]) -> tuple[Op, list[Expr]]:
    """Doubling, and dividing by a power of two, are multiplications."""
    a, b, width = args[0], args[-1], args[0].width
    if op is Op.FADD and a is b:
        return Op.FMUL, [a, const(ieee.bits_of(width, 2.0), width)]
    if op is Op.FDIV and b.op is Op.CONST and (inverse := _exact_inverse(width, b.value)):
        return Op.FMUL, [a, const(inverse, width)]
    return op, args


def _exact_inverse(width: int, bits: int) -> int | None:
    size = bits & ~ieee.sign_bit(width)
    if size % (1 << ieee.FRACTION_BITS[width]) or size in (0, ieee.infinity(width)):
        return None
    return ieee.divide(width, ieee.bits_of(width, 1.0), bits)


def _what_matters(op: Op, args: list[Expr]) -> Expr:
    sizes = [each.low(each.width - 1) for each in args[:2]]
    match op:
        case Op.FADD:
            return _in_order(*args)
        case Op.FMUL:
            return _in_order(*sizes)
        case Op.FDIV:
            return concat(*sizes)
        case Op.FMA:
            return concat(args[0].sign ^ args[1].sign, _in_order(*sizes), args[2])
    return concat(*args)


def _in_order(a: Expr, b: Expr) -> Expr:
    a, b = sorted((a, b), key=lambda each: each.digest)
    return ite(a.ult(b), concat(a, b), concat(b, a))


def _stand_in(op: Op, args: list[Expr], unknown: Expr) -> Expr:
    if op is Op.FTOINT:
        return unknown
    width, number = unknown.width, unknown
    if op in (Op.FMUL, Op.FDIV):
        number = concat(args[0].sign ^ args[1].sign, unknown.low(width - 1))
    instead_of_nan = (
        0 if TO_NEAREST.get(op, op) in (Op.ITOF32, Op.ITOF64) else ieee.default_nan(width)
    )
    return ite(is_nan(unknown), const(instead_of_nan, width), number)
