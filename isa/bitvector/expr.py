"""Bit-vector expressions: the language in which every instruction's meaning is written.

Expressions are shared: two that are built alike are the same object, so `is` compares them and
they serve as dictionary keys. They are simplified as they are built. A condition is one bit wide.
"""

from __future__ import annotations

import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce

from stoke.isa.bitvector.operators import (
    COMMUTATIVE,
    COMPARISONS,
    OPERATIONS,
    Op,
    mask,
    result_width,
)


class Expr:
    """A node. `value` is a constant's value or an extract's lowest bit; `name` is a variable's."""

    __slots__ = ("__weakref__", "args", "digest", "name", "op", "value", "width")

    def __init__(self, op: Op, width: int, args: tuple[Expr, ...], value: int, name: str) -> None:
        self.op = op
        self.width = width
        self.args = args
        self.value = value
        self.name = name
        # The same in every process, so that the order of operands, and so each proof, repeats.
        self.digest: int = hash(
            (int(op), width, value, zlib.crc32(name.encode()), *(arg.digest for arg in args))
        )

    def __repr__(self) -> str:
        if self.op is Op.CONST:
            return hex(self.value)
        if self.op is Op.VAR:
            return self.name
        return f"<{self.op.name.lower()}:{self.width} #{self.digest & 0xFFFF:04x}>"

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value: use ite()")

    def _with(self, op: Op, other: Expr | int) -> Expr:
        return apply(op, self, lift(other, self.width))

    def __invert__(self) -> Expr:
        return apply(Op.NOT, self)

    def __neg__(self) -> Expr:
        return const(0, self.width) - self

    def __and__(self, other: Expr | int) -> Expr:
        return self._with(Op.AND, other)

    def __or__(self, other: Expr | int) -> Expr:
        return self._with(Op.OR, other)

    def __xor__(self, other: Expr | int) -> Expr:
        return self._with(Op.XOR, other)

    def __add__(self, other: Expr | int) -> Expr:
        return self._with(Op.ADD, other)

    def __sub__(self, other: Expr | int) -> Expr:
        return self._with(Op.SUB, other)

    def __rsub__(self, other: int) -> Expr:
        return const(other, self.width) - self

    def __mul__(self, other: Expr | int) -> Expr:
        return self._with(Op.MUL, other)

    def __lshift__(self, count: Expr | int) -> Expr:
        return self._with(Op.SHL, count)

    def __rshift__(self, count: Expr | int) -> Expr:
        return self._with(Op.LSHR, count)

    def ashr(self, count: Expr | int) -> Expr:
        return self._with(Op.ASHR, count)

    def eq(self, other: Expr | int) -> Expr:
        return self._with(Op.EQ, other)

    def ne(self, other: Expr | int) -> Expr:
        return ~self.eq(other)

    def ult(self, other: Expr | int) -> Expr:
        return self._with(Op.ULT, other)

    def slt(self, other: Expr | int) -> Expr:
        return self._with(Op.SLT, other)

    def bits(self, low: int, width: int) -> Expr:
        return _extract(self, low, width)

    def bit(self, index: int) -> Expr:
        return self.bits(index, 1)

    def low(self, width: int) -> Expr:
        return self.bits(0, width)

    def high(self, width: int) -> Expr:
        return self.bits(self.width - width, width)

    @property
    def sign(self) -> Expr:
        return self.high(1)

    def zext(self, width: int) -> Expr:
        return _extend(Op.ZEXT, self, width)

    def sext(self, width: int) -> Expr:
        return _extend(Op.SEXT, self, width)

    def lanes(self, width: int) -> list[Expr]:
        """The pieces of this width, lowest first."""
        return [self.bits(low, width) for low in range(0, self.width, width)]

    def with_bits(self, low: int, part: Expr) -> Expr:
        """This value with `part` in place of its bits from `low` up."""
        top = low + part.width
        above = [self.bits(top, self.width - top)] if top < self.width else []
        below = [self.low(low)] if low else []
        return concat(*above, part, *below)


_shared: weakref.WeakValueDictionary[tuple[object, ...], Expr] = weakref.WeakValueDictionary()
_adding = threading.RLock()  # or two threads could each make a node of their own


def _node(op: Op, width: int, args: tuple[Expr, ...] = (), value: int = 0, name: str = "") -> Expr:
    key = (op, width, args, value, name)
    node = _shared.get(key)
    if node is None:
        with _adding:
            node = _shared.setdefault(key, Expr(*key))
    return node


def const(value: int, width: int) -> Expr:
    return _node(Op.CONST, width, value=value & mask(width))


def var(name: str, width: int) -> Expr:
    return _node(Op.VAR, width, name=name)


def lift(value: Expr | int, width: int) -> Expr:
    if isinstance(value, int):
        return const(value, width)
    if value.width != width:
        raise TypeError(f"expected {width} bits, got {value.width}")
    return value


FALSE = const(0, 1)
TRUE = const(1, 1)


def apply(op: Op, *args: Expr) -> Expr:
    """One of `operators.OPERATIONS`, on arguments of one width."""
    width = result_width(op, args[0].width)
    if all(arg.op is Op.CONST for arg in args):
        return const(OPERATIONS[op](args[0].width, *(arg.value for arg in args)), width)
    if op is Op.NOT and args[0].op is Op.NOT:
        return args[0].args[0]
    if op in COMMUTATIVE:
        args = tuple(sorted(args, key=lambda arg: (arg.op is Op.CONST, arg.digest)))
    simpler = _simplify_binary(op, *args) if len(args) == 2 else None
    return _node(op, width, args) if simpler is None else simpler


def _simplify_binary(op: Op, a: Expr, b: Expr) -> Expr | None:
    if a is b:
        if op in (Op.AND, Op.OR):
            return a
        if op in (Op.XOR, Op.SUB):
            return const(0, a.width)
        if op in COMPARISONS:
            return const(op is Op.EQ, 1)
    if b.op is not Op.CONST:
        return None
    if b.value == 0:
        if op in (Op.OR, Op.XOR, Op.ADD, Op.SUB, Op.SHL, Op.LSHR, Op.ASHR):
            return a
        if op in (Op.AND, Op.MUL):
            return b
        if op is Op.ULT:
            return FALSE
    if b.value == mask(b.width) and op in (Op.AND, Op.OR, Op.XOR):
        return a if op is Op.AND else b if op is Op.OR else ~a
    if b.value == 1 and op is Op.MUL:
        return a
    if op in (Op.SHL, Op.LSHR) and b.value >= a.width:
        return const(0, a.width)
    if op is Op.EQ and a.width == 1:
        return a if b.value else ~a
    # Addresses come out as one base plus one constant.
    if op is Op.SUB:
        return a + -b.value
    if op is Op.ADD and a.op is Op.ADD and a.args[1].op is Op.CONST:
        return a.args[0] + (a.args[1].value + b.value)
    return None


def ite(condition: Expr, then: Expr, otherwise: Expr | int) -> Expr:
    otherwise = lift(otherwise, then.width)
    if lift(condition, 1).op is Op.CONST:
        return then if condition.value else otherwise
    if then is otherwise:
        return then
    if condition.op is Op.NOT:
        return ite(condition.args[0], otherwise, then)
    return _node(Op.ITE, then.width, (condition, then, otherwise))


def concat(*parts: Expr) -> Expr:
    """The parts side by side, highest first."""
    return reduce(lambda low, high: _concat(high, low), reversed(parts))


def _concat(high: Expr, low: Expr) -> Expr:
    width = high.width + low.width
    if high.op is Op.CONST and low.op is Op.CONST:
        return const(high.value << low.width | low.value, width)
    if high.op is Op.CONST and high.value == 0:
        return low.zext(width)
    if high.op is Op.EXTRACT and high.value >= low.width:
        whole, start = high.args[0], high.value - low.width
        if whole.bits(start, low.width) is low:
            return whole.bits(start, width)
    return _node(Op.CONCAT, width, (high, low))


def _extract(source: Expr, low: int, width: int) -> Expr:
    if low < 0 or width < 1 or low + width > source.width:
        raise TypeError(f"no {width} bits at {low} in {source.width}")
    if width == source.width:
        return source
    if source.op is Op.CONST:
        return const(source.value >> low, width)
    if source.op is Op.EXTRACT:
        return source.args[0].bits(source.value + low, width)
    if source.op in (Op.CONCAT, Op.ZEXT, Op.SEXT):
        bottom = source.args[-1]
        if low + width <= bottom.width:
            return bottom.bits(low, width)
        if source.op is Op.CONCAT and low >= bottom.width:
            return source.args[0].bits(low - bottom.width, width)
        if source.op is Op.ZEXT and low >= bottom.width:
            return const(0, width)
        if low < bottom.width:
            kept = bottom.high(bottom.width - low)
            if source.op is Op.CONCAT:
                return concat(source.args[0].low(width - kept.width), kept)
            return _extend(source.op, kept, width)
    return _node(Op.EXTRACT, width, (source,), low)


def _extend(op: Op, source: Expr, width: int) -> Expr:
    if width < source.width:
        raise TypeError(f"cannot extend {source.width} bits to {width}")
    if width == source.width:
        return source
    if source.op is Op.CONST:
        negative = op is Op.SEXT and source.sign is TRUE
        return const(source.value - (negative << source.width), width)
    if source.op in (op, Op.ZEXT):
        return _extend(source.op, source.args[0], width)
    return _node(op, width, (source,))


def rebuild(node: Expr, args: Iterable[Expr]) -> Expr:
    """The operation of `node` on other arguments."""
    match node.op:
        case Op.CONST | Op.VAR:
            return node
        case Op.ITE:
            return ite(*args)
        case Op.CONCAT:
            return concat(*args)
        case Op.EXTRACT:
            (source,) = args
            return source.bits(node.value, node.width)
        case Op.ZEXT | Op.SEXT:
            (source,) = args
            return _extend(node.op, source, node.width)
    return apply(node.op, *args)


def walk(roots: Iterable[Expr], skip: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Every node once, arguments first. Nothing is visited through a node that `skip` accepts."""
    seen: set[Expr] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, ready = pending.pop()
        if ready:
            yield node
        elif node not in seen and not (skip and skip(node)):
            seen.add(node)
            pending.append((node, True))
            pending.extend((arg, False) for arg in reversed(node.args))


def variables(roots: Iterable[Expr]) -> list[Expr]:
    return [node for node in walk(roots) if node.op is Op.VAR]


def substitution(replacements: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """A function that replaces these nodes in an expression, and shares its work between calls."""
    done = dict(replacements)

    def substitute(root: Expr) -> Expr:
        for node in walk([root], skip=done.__contains__):
            done[node] = rebuild(node, [done[arg] for arg in node.args])
        return done[root]

    return substitute
