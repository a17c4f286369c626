"""Terms on thousands of inputs at once, as NumPy arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoke.isa.bitvector.expr import Expr, walk
from stoke.isa.bitvector.operators import FLOATING, OPERATIONS, Op, mask

LIMB = 64

Column = NDArray[Any]  # of uint64: an element for each input, or one for all
Limbs = list[Column]  # the lowest first

_ZERO: Column = np.zeros(1, np.uint64)
_BITWISE = {Op.AND: np.bitwise_and, Op.OR: np.bitwise_or, Op.XOR: np.bitwise_xor}
_WIRES = frozenset({Op.CONST, Op.VAR, Op.NOT, Op.ITE, Op.EXTRACT, Op.ZEXT, Op.SEXT, Op.CONCAT})


def _signed(a: Column, width: int) -> NDArray[np.int64]:
    return (a << LIMB - width).view(np.int64) >> LIMB - width


def _arithmetic_shift(width: int, a: Column, b: Column) -> Column:
    return (_signed(a, width) >> np.minimum(b, LIMB - 1).view(np.int64)).view(np.uint64)


# As `OPERATIONS`, for one limb. NumPy, too, shifts everything out by a count of 64 or more.
_NARROW: dict[Op, Callable[..., Column]] = {
    Op.ADD: lambda _, a, b: a + b,
    Op.SUB: lambda _, a, b: a - b,
    Op.MUL: lambda _, a, b: a * b,
    Op.SHL: lambda _, a, b: a << b,
    Op.LSHR: lambda _, a, b: a >> b,
    Op.ASHR: _arithmetic_shift,
    Op.EQ: lambda _, a, b: (a == b).astype(np.uint64),
    Op.ULT: lambda _, a, b: (a < b).astype(np.uint64),
    Op.SLT: lambda width, a, b: (_signed(a, width) < _signed(b, width)).astype(np.uint64),
    Op.POPCOUNT: lambda _, a: np.bitwise_count(a).astype(np.uint64),
}


class ArrayEvaluator:
    """Gives the value of each root. `nanoseconds` is about what that takes for each input."""

    def __init__(self, roots: Sequence[Expr]) -> None:
        self._roots, self.nodes = roots, list(walk(roots))
        last_users = {arg: node for node in self.nodes for arg in node.args}
        self._last_users = last_users | {root: root for root in roots}
        self.nanoseconds = sum(map(_nanoseconds, self.nodes))

    def __call__(self, inputs: Mapping[Expr, Limbs]) -> list[Limbs]:
        values = dict(inputs)
        for node in self.nodes:
            if node.op is not Op.VAR:
                values[node] = _cut(_evaluate(node, [values[arg] for arg in node.args]), node.width)
            for arg in node.args:
                if self._last_users[arg] is node:
                    values.pop(arg, None)
        return [values[root] for root in self._roots]


def limbs_of(numbers: Sequence[int], width: int) -> Limbs:
    lows = range(0, width, LIMB)
    return [np.array([each >> low & mask(LIMB) for each in numbers], np.uint64) for low in lows]


def number_at(limbs: Limbs, index: int) -> int:
    return sum(int(limb[index % len(limb)]) << LIMB * at for at, limb in enumerate(limbs))


def _evaluate(node: Expr, args: list[Limbs]) -> Limbs:
    """Bits above the node's width may hold anything."""
    lows = range(0, node.width, LIMB)
    match node.op:
        case Op.CONST:
            return limbs_of([node.value], node.width)
        case Op.NOT:
            return [~limb for limb in args[0]]
        case Op.AND | Op.OR | Op.XOR:
            return list(map(_BITWISE[node.op], *args))
        case Op.ITE:
            return [np.where(args[0][0], *limbs) for limbs in zip(args[1], args[2], strict=True)]
        case Op.EXTRACT | Op.ZEXT:
            return [_window(args[0], node.value + low) for low in lows]
        case Op.CONCAT:
            joint = node.args[1].width
            return [_window(args[0], low - joint) | _window(args[1], low) for low in lows]
        case Op.SEXT:
            joint = node.args[0].width
            signs = [-_window(args[0], joint - 1)] * len(lows)
            return [_window(signs, low - joint) | _window(args[0], low) for low in lows]
    width = node.args[0].width
    if width <= LIMB and node.op in _NARROW:
        return [_NARROW[node.op](width, *(arg[0] for arg in args))]
    if _is_double_product(node):
        (a, a_high), (b, b_high) = args
        return [a * b, _high_half(a, b) + a * b_high + a_high * b]
    count = max(len(limb) for arg in args for limb in arg)
    results = map(partial(OPERATIONS[node.op], width), *(_numbers(arg, count) for arg in args))
    return limbs_of(list(results), node.width)


def _window(limbs: Limbs, low: int) -> Column:
    """The 64 bits from `low` up, with zeros on both sides of the number."""
    index, shift = divmod(low, LIMB)
    bottom, top = (limbs[at] if 0 <= at < len(limbs) else _ZERO for at in (index, index + 1))
    if not shift:
        return bottom
    return bottom >> shift if top is _ZERO else bottom >> shift | top << LIMB - shift


def _cut(limbs: Limbs, width: int) -> Limbs:
    return [*limbs[:-1], limbs[-1] & mask(width % LIMB)] if width % LIMB else limbs


def _is_double_product(node: Expr) -> bool:
    return node.op is Op.MUL and LIMB < node.width <= 2 * LIMB


def _high_half(a: Column, b: Column) -> Column:
    low = mask(32)
    a0, a1, b0, b1 = a & low, a >> 32, b & low, b >> 32
    middle = a1 * b0 + (a0 * b0 >> 32)
    high: Column = a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & low) >> 32)
    return high


def _numbers(limbs: Limbs, count: int) -> list[int]:
    wide = (np.broadcast_to(x, count).astype(object) << LIMB * at for at, x in enumerate(limbs))
    return list(np.sum(list(wide), axis=0))


def _nanoseconds(node: Expr) -> int:
    if node.op in _WIRES or node.op in _BITWISE:
        return 1
    if node.op in _NARROW and node.args[0].width <= LIMB:
        return 1
    if _is_double_product(node):
        return 16
    return 10_000 if node.op in FLOATING or node.op in (Op.PDEP, Op.PEXT) else 1000
