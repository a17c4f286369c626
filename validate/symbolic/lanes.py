"""Vector code, lane by lane: an obligation about a vector becomes a small one for each lane."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from stoke.isa.bitvector.expr import Expr, concat, const, ite, rebuild, substitution, var, walk
from stoke.isa.bitvector.operators import Op, mask
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.symbolic.terms import order_of

_BITWISE = frozenset({Op.NOT, Op.AND, Op.OR, Op.XOR})
_WORD = 64

_Slice = tuple[Expr, int, int]  # of a term, from a bit, so many bits


def by_lane(obligations: Iterable[Obligation]) -> Iterator[Obligation]:
    """Each is split wherever both sides come apart. Together the parts say what it says."""
    slicer = _ByteExtractor()
    for each in obligations:
        whole = each.rewritten(slicer.pushed_down)
        left, right = whole.left, whole.right
        possible, joints = slicer.seams(left).beside(slicer.seams(right))
        seams = possible & joints
        inner = (bit for bit in range(8, left.width, 8) if seams >> bit & 1 or bit % _WORD == 0)
        for low, top in pairwise([0, *inner, left.width]):
            parts = (slicer.bits(side, low, top - low) for side in (left, right))
            yield Obligation(next(parts), next(parts), whole.premises)


def shape_of(obligation: Obligation) -> Obligation:
    """With the used part of each vector moved down to bit 0: lanes that are alike come out equal.

    It holds exactly if the obligation does.
    """
    used: dict[Expr, int] = {}
    for node in obligation.nodes:
        for arg in node.args:
            if arg.op is Op.VAR and arg.width > _WORD:
                bits = mask(node.width) << node.value if node.op is Op.EXTRACT else mask(arg.width)
                used[arg] = used.get(arg, 0) | bits
    moved = {}
    for vector, bits in used.items():
        low = (bits & -bits).bit_length() - 1
        if vector not in obligation.terms:
            part = var(f"{vector.name}.lane", bits.bit_length() - low)
            moved[vector] = const(0, vector.width).with_bits(low, part)
    return obligation.rewritten(substitution(moved)) if moved else obligation


class _Seams(NamedTuple):
    """Masks of bits at which a term could be cut, and of those at which it was put together."""

    possible: int
    joints: int

    def beside(self, other: "_Seams") -> "_Seams":
        return _Seams(self.possible & other.possible, self.joints | other.joints)

    def below(self, width: int, high: "_Seams") -> "_Seams":
        pairs = zip(self, high, strict=True)
        return _Seams(*(low & mask(width) | (top | 1) << width for low, top in pairs))


class _ByteExtractor:
    """Takes bytes out of a term by taking them out of what it is made of."""

    def __init__(self) -> None:
        self._pushed: dict[Expr, Expr] = {}
        self._slices: dict[_Slice, Expr] = {}
        self._seams: dict[Expr, _Seams] = {}

    def pushed_down(self, root: Expr) -> Expr:
        """The same value, in which no bytes are extracted from a bitwise operation or a choice."""
        for node in walk([root], skip=self._pushed.__contains__):
            args = [self._pushed[arg] for arg in node.args]
            if node.op is Op.EXTRACT:
                self._pushed[node] = self.bits(args[0], node.value, node.width)
            else:
                self._pushed[node] = rebuild(node, args)
        return self._pushed[root]

    def bits(self, term: Expr, low: int, width: int) -> Expr:
        """Cuts only between lanes, or a chain of rotations would make too many slices."""
        possible = self.seams(term).possible
        start = next((at for at in range(low & -8, 0, -8) if possible >> at & 1), 0)
        above = range(low + width + 7 & -8, term.width, 8)
        stop = next((at for at in above if possible >> at & 1), term.width)
        pending = [wanted := (term, start, stop - start)]
        while pending:  # a long program is deeper than Python's stack
            if missing := [each for each in _sources(*pending[-1]) if each not in self._slices]:
                pending += missing
            else:
                piece = pending.pop()
                parts = [self._slices[each] for each in _sources(*piece)]
                self._slices[piece] = _assembled(*piece, parts)
        return self._slices[wanted].bits(low - start, width)

    def seams(self, root: Expr) -> _Seams:
        for node in walk([root], skip=self._seams.__contains__):
            self._seams[node] = _seams(node, [self._seams[arg] for arg in node.args])
        return self._seams[root]


def _sources(term: Expr, low: int, width: int) -> list[_Slice]:
    """The slices of its arguments that make up this slice; none if it is to stay as it is."""
    if width == term.width:
        return []
    if term.op in _BITWISE or term.op is Op.ITE:
        return [(arg, low, width) for arg in term.args[-2:]]
    if term.op in (Op.CONCAT, Op.ZEXT):
        top, joint = low + width, term.args[-1].width
        below = [(term.args[-1], low, min(top, joint) - low)] if low < joint else []
        if term.op is Op.ZEXT or top <= joint:
            return below
        return [(term.args[0], max(low - joint, 0), top - max(low, joint)), *below]
    return []


def _assembled(term: Expr, low: int, width: int, parts: list[Expr]) -> Expr:
    if not parts:
        return term.bits(low, width)
    if term.op is Op.ITE:
        return ite(term.args[0], *parts)
    return rebuild(term, parts) if term.op in _BITWISE else concat(*parts).zext(width)


def _seams(node: Expr, inner: list[_Seams]) -> _Seams:
    match node.op:
        case Op.CONST | Op.VAR:
            return _Seams(-1, 0)
        case Op.NOT | Op.EXTRACT:
            return _Seams(*(bits >> node.value for bits in inner[0]))
        case Op.ITE if order_of(node):
            pass  # such as a minimum, which is one number
        case Op.AND | Op.OR | Op.XOR | Op.ITE:
            return inner[-2].beside(inner[-1])
        case Op.ZEXT:
            return inner[0].below(node.args[0].width, _Seams(-1, 0))
        case Op.CONCAT:
            return inner[1].below(node.args[1].width, inner[0])
    return _Seams(0, 0)
