"""Normalized terms: one spelling for what instructions can say in several.

Terms are shared, so whatever both programs compute alike is one node and needs no solver. The
rules only move wires and narrow operations. They leave sums as they were written, because a
solver finds a carry easier beside the very sum that it came from.
"""

from collections.abc import Sequence

from stoke.isa.bitvector.expr import FALSE, Expr, apply, concat, const, ite, rebuild, walk
from stoke.isa.bitvector.operators import Op, mask
from stoke.validate.symbolic.known_bits import PossibleOnes

# The low bits of these depend on nothing but the low bits of their operands.
_FROM_BELOW = frozenset({Op.NOT, Op.AND, Op.OR, Op.XOR, Op.ADD, Op.SUB, Op.MUL})
_EXTENSIONS = {
    Op.MUL: (Expr.zext, Expr.sext),
    **dict.fromkeys((Op.UDIV, Op.UREM), (Expr.zext,)),
    **dict.fromkeys((Op.SDIV, Op.SREM), (Expr.sext,)),
}


class Normalizer:
    """Shares its work between calls. An operator that it has no rule for passes through."""

    def __init__(self) -> None:
        self._ones = PossibleOnes()
        self._normal: dict[Expr, Expr] = {}

    def __call__(self, root: Expr) -> Expr:
        for node in walk([root], skip=self._normal.__contains__):
            self._normal[node] = self.build(node, [self._normal[arg] for arg in node.args])
        return self._normal[root]

    def build(self, node: Expr, args: list[Expr]) -> Expr:
        """The operation of `node` on arguments that are normal already."""
        built = rebuild(node, args)
        if built not in self._normal:
            self._normal[built] = self._simplified(built)
        return self._normal[built]

    def _simplified(self, node: Expr) -> Expr:
        if not self._ones(node):
            return const(0, node.width)
        match node.op, node.args:
            case Op.EXTRACT, (Expr(op=Op.SEXT, args=(x,)),) if node.value >= x.width:
                return x.sign.sext(node.width)
            case Op.EXTRACT, (source,) if not node.value:
                return _low_half(source, node.width)
            case Op.LSHR, (x, Expr(op=Op.CONST, value=count)):
                return x.high(x.width - count).zext(x.width)
            case Op.ASHR, (x, Expr(op=Op.CONST, value=count)):
                return self._sign_extended(x.high(max(1, x.width - count)), x.width)
            case Op.SEXT, (x,):
                return self._sign_extended(x, node.width)
            case Op.CONCAT, (high, low) if high is low.sign.sext(high.width):  # after `cdq`
                return low.sext(node.width)
            case Op.CONCAT, (Expr(op=Op.ITE) as high, low):
                return _blended(high, low)
            case Op.SLT, (Expr(op=Op.XOR, args=(a, flip)), Expr(op=Op.XOR, args=(b, other))):
                if flip is other is const(1 << a.width - 1, a.width):  # as vectors compare unsigned
                    return _compared(Op.ULT, a, b)
            case Op.AND, (x, Expr(op=Op.CONST, value=kept)):
                return self._masked(x, kept)
            case Op.OR, (a, b) if node.width == 1:
                return _either(a, b)
            case Op.XOR, (a, b):
                return _exclusive_or(a, b)
            case Op.EQ, (a, b):
                return _equal(a, b)
            case Op.ULT, (a, b):
                return _compared(Op.ULT, a, b)
            case Op.ITE, (condition, then, otherwise):
                return _selected(condition, then, otherwise)
        return node

    def _sign_extended(self, x: Expr, width: int) -> Expr:
        return x.sext(width) if self._ones(x) >> x.width - 1 else x.zext(width)

    def _masked(self, x: Expr, kept: int) -> Expr:
        if not self._ones(x) & ~kept:
            return x
        return x.low(kept.bit_length()).zext(x.width) if kept & kept + 1 == 0 else x & kept


def narrowed(roots: Sequence[Expr]) -> list[Expr]:
    """With each operation no wider than its users need: a 32-bit `lea` becomes a 32-bit sum."""
    nodes = list(walk(roots))
    needed = {root: root.width for root in roots}
    for node in reversed(nodes):
        for index, arg in enumerate(node.args):
            needed[arg] = max(needed.get(arg, 1), _needed_of(node, index, needed[node]))
    normal = Normalizer()
    new: dict[Expr, Expr] = {}
    for node in nodes:
        new[node] = _at_width(node, [new[arg] for arg in node.args], needed[node], normal)
    return [new[root] for root in roots]


class Narrower:
    """As `narrowed`, for one root after another. It shares its work between calls."""

    def __init__(self) -> None:
        self._normal = Normalizer()
        self._new: dict[tuple[Expr, int], Expr] = {}

    def __call__(self, root: Expr) -> Expr:
        new, pending = self._new, [(root, root.width)]
        while pending:
            node, width = pending[-1]
            needs = [
                (arg, min(arg.width, _rounded_up(_needed_of(node, index, width))))
                for index, arg in enumerate(node.args)
            ]
            if missing := [each for each in needs if each not in new]:
                pending += missing
            elif pending.pop() not in new:
                new[node, width] = _at_width(node, [new[x] for x in needs], width, self._normal)
        return new[root, root.width]


def _rounded_up(width: int) -> int:
    """So that a term has few narrow forms."""
    return max(8, 1 << (width - 1).bit_length())


def _at_width(node: Expr, args: list[Expr], width: int, normal: Normalizer) -> Expr:
    """A term whose low `width` bits are the node's."""
    if width == node.width or not _has_narrow_form(node):
        return normal.build(node, args)
    narrow = [arg.low(min(width, arg.width)) for arg in args]
    if node.op is Op.SHL:
        narrow[1] = const(min(args[1].value, width), width)
    return normal.build(node, narrow).zext(node.width)


def _has_narrow_form(node: Expr) -> bool:
    is_shift = node.op is Op.SHL and node.args[1].op is Op.CONST
    return is_shift or node.op in _FROM_BELOW or node.op is Op.ITE


def _needed_of(node: Expr, index: int, width: int) -> int:
    """How many low bits of an argument decide the low `width` bits of the node."""
    arg = node.args[index]
    if node.op is Op.EXTRACT:
        return node.value + width
    is_low_part = node.op in (Op.ZEXT, Op.SEXT) or (node.op is Op.CONCAT and index == 1)
    return min(width, arg.width) if is_low_part or _has_narrow_form(node) else arg.width


def _low_half(node: Expr, width: int) -> Expr:
    """`mul` and `div` work at twice the width, mostly on operands that were only extended."""
    for extend in _EXTENSIONS.get(node.op, ()) if 2 * width == node.width else ():
        if all(arg is extend(arg.low(width), node.width) for arg in node.args):
            return apply(node.op, *(arg.low(width) for arg in node.args))
    return node.low(width)


def _equal(a: Expr, b: Expr) -> Expr:
    if b.op is Op.CONST and a.op is Op.ADD and a.args[1].op is Op.CONST:
        a, b = a.args[0], b - a.args[1]
    elif b is const(0, b.width) and a.op in (Op.SUB, Op.XOR):
        a, b = a.args
    for wide, other in ((a, b), (b, a)):
        if wide.op is Op.SDIV and other.op is Op.SEXT:  # whether `idiv` faults
            quotient = other.args[0]
            if quotient.op is Op.SDIV and quotient is _low_half(wide, quotient.width):
                x, y = (arg.low(quotient.width) for arg in wide.args)
                return ~(x.eq(1 << x.width - 1) & y.eq(mask(y.width)))
    return _compared(Op.EQ, a, b)


def _compared(op: Op, a: Expr, b: Expr) -> Expr:
    """At the width that the operands had before they were extended."""
    width = max(map(_width_before_extension, (a, b)))
    return apply(op, a.low(width), b.low(width))


def _width_before_extension(x: Expr) -> int:
    if x.op is Op.CONST:
        return max(1, x.value.bit_length())
    return x.args[0].width if x.op is Op.ZEXT else x.width


def _either(a: Expr, b: Expr) -> Expr:
    """Less or equal is not greater."""
    for less, equal in ((a, b), (b, a)):
        if less.op in (Op.ULT, Op.SLT) and equal in (_equal(*less.args), _equal(*less.args[::-1])):
            return ~apply(less.op, *reversed(less.args))
    return a | b


def _exclusive_or(a: Expr, b: Expr) -> Expr:
    for one, other in ((a, b), (b, a)):
        if one.op is Op.XOR and other in one.args:
            return one.args[other is one.args[0]]
    return a ^ b


def _selected(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if then.op is Op.ITE and then.args[0] is condition:
        then = then.args[1]
    if otherwise.op is Op.ITE and otherwise.args[0] is condition:
        otherwise = otherwise.args[2]
    if then.width == 1 and then.op is otherwise.op is Op.CONST and then is not otherwise:
        return condition if otherwise is FALSE else ~condition
    if condition.op in (Op.ULT, Op.SLT) and {then, otherwise} == set(condition.args):
        a, b = condition.args  # a minimum or a maximum: on a tie either operand will do
        if a.digest > b.digest:
            return ite(apply(condition.op, b, a), otherwise, then)
    if then.op is otherwise.op is Op.ZEXT and then.args[0].width == otherwise.args[0].width:
        return _selected(condition, then.args[0], otherwise.args[0]).zext(then.width)
    return ite(condition, then, otherwise)


def _blended(high: Expr, low: Expr) -> Expr:
    """Neighbours that one condition selects are one selection, as in a blend of bytes."""
    top, *rest = low.args if low.op is Op.CONCAT else (low,)
    if top.op is not Op.ITE or top.args[0] is not high.args[0]:
        return concat(high, low)
    return concat(_selected(top.args[0], *map(concat, high.args[1:], top.args[1:])), *rest)


def order_of(node: Expr) -> Op | None:
    """The comparison by which a term chooses, if that is among values of its own width."""
    if node.op is not Op.ITE:
        return None
    test = node.args[0]
    return test.op if test.op in (Op.ULT, Op.SLT) and test.args[0].width == node.width else None
