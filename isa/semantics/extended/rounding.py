"""Embedded rounding: the same effect, with each operator that rounds replaced."""

from dataclasses import replace

from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.expr import Expr, apply, const, rebuild, walk
from stoke.isa.bitvector.ieee import Rounding
from stoke.isa.bitvector.operators import TO_NEAREST, Op
from stoke.isa.forms.effect import Machine
from stoke.isa.semantics.vector.conversions import whole_number

_DIRECTED = {nearest: directed for directed, nearest in TO_NEAREST.items()}


def round_as(m: Machine, mode: int) -> None:
    if mode != Rounding.NEAREST:
        [write], new = m.effect.writes, dict[Expr, Expr]()
        for node in walk([write.value]):
            new[node] = _directed(node, [new[arg] for arg in node.args], mode)
        m.effect = replace(m.effect, writes=(replace(write, value=new[write.value]),))


def _directed(node: Expr, args: list[Expr], mode: int) -> Expr:
    op, width = node.op, node.width
    if op is Op.FNEAREST:
        return whole_number(const(mode, 8), *args)
    if op is Op.FADD:
        op, args = Op.FMA, [args[0], const(ieee.bits_of(width, 1), width), args[1]]
    elif op is Op.FMUL:  # adding this zero changes no product, not even a zero
        op, args = Op.FMA, [*args, const(ieee.sign_bit(width) * (mode != Rounding.DOWN), width)]
    if op in _DIRECTED:
        return apply(_DIRECTED[op], *args, const(mode, args[0].width))
    return rebuild(node, args)
