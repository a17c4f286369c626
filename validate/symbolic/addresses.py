"""Addresses as a base and a constant, so that most overlaps are settled without a solver."""

from collections import defaultdict
from dataclasses import dataclass
from functools import reduce
from operator import or_

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, const, ite, var, walk
from stoke.isa.bitvector.operators import COMPARISONS, Op, mask, signed
from stoke.validate.symbolic.known_bits import PossibleOnes
from stoke.validate.symbolic.terms import Narrower

RSP = var("rsp", 64)
_ZERO, _OTHER = const(0, 64), var("other", 64)
_MOST_SUMMANDS = 16


@dataclass(frozen=True, slots=True)
class Address:
    """`from_stack` holds if it was computed from rsp: nothing else may reach dead stack."""

    base: Expr
    offset: int
    from_stack: Expr
    is_slot: bool  # rsp alone decides it

    def __add__(self, size: int) -> "Address":
        return Address(self.base, self.offset + size, self.from_stack, self.is_slot)

    @property
    def term(self) -> Expr:
        return self.base + self.offset


ENTRY_RSP = Address(RSP, 0, TRUE, is_slot=True)


@dataclass(frozen=True, slots=True)
class Distance:
    """`unknown + offset`, where `unknown` lies in `low..high`, all modulo 2**64."""

    unknown: Expr
    low: int
    high: int
    offset: int = 0

    def __add__(self, size: int) -> "Distance":
        return Distance(self.unknown, self.low, self.high, self.offset + size)

    @property
    def term(self) -> Expr:
        return self.unknown + self.offset

    @property
    def exact(self) -> int | None:
        return signed(self.low + self.offset, 64) if self.low == self.high else None

    def within(self, start: int, stop: int) -> Expr:
        first = self.low + self.offset - start & mask(64)
        last = first + self.high - self.low
        if last < stop - start:
            return TRUE
        if first >= stop - start and last <= mask(64):
            return FALSE
        return (self.term - start).ult(stop - start)


class Addresses:
    """Resolves terms to addresses and measures between them, sharing its work between calls."""

    def __init__(self) -> None:
        self._ones, self._narrower = PossibleOnes(), Narrower()
        self._sums: dict[Expr, tuple[dict[Expr, int], int]] = {}
        self._resolved: dict[Expr, Address] = {}
        self._anchors: dict[Expr, frozenset[Expr]] = {}
        self._from_stack: dict[Expr, Expr] = {RSP: TRUE}
        self._distances: dict[tuple[Expr, Expr], Distance] = {}

    def resolve(self, term: Expr) -> Address:
        if term.op is Op.ADD and term.args[1].op is Op.CONST:
            start = self.resolve(term.args[0])
            return start + (signed(start.offset + term.args[1].value, 64) - start.offset)
        if term not in self._resolved:
            weights, offset = self._linear_form(self._narrower(term))
            base = _sum(weights)
            is_slot = self._anchors_of(base) == {RSP}
            self._resolved[term] = Address(base, offset, self.stack_origin(base), is_slot)
        return self._resolved[term]

    def symbols_in(self, address: Address) -> list[Expr]:
        """The variables for the addresses of symbols that it depends on."""
        return sorted(self._anchors_of(address.base) - {RSP, _OTHER}, key=lambda each: each.name)

    def distance(self, address: Address, origin: Address) -> Distance:
        bases = address.base, origin.base
        if bases not in self._distances:
            weights, offset = self._linear_form(address.base - origin.base)
            reach = [weight * self._ones(term) for term, weight in weights.items()]
            low, high = sum(min(0, each) for each in reach), sum(max(0, each) for each in reach)
            self._distances[bases] = Distance(_sum(weights), low, high, offset)
        return self._distances[bases] + (address.offset - origin.offset)

    def _linear_form(self, root: Expr) -> tuple[dict[Expr, int], int]:
        """`root` as a weighted sum of a few terms, and a constant."""

        def form_of(node: Expr) -> tuple[dict[Expr, int], int]:
            if node.op is Op.CONST:
                return {}, signed(node.value, 64)
            return self._sums.get(node, ({node: 1}, 0))

        for node in walk([root], skip=lambda x: x in self._sums or not _summands(x)):
            weights, constant = defaultdict[Expr, int](int), 0
            for part, factor in _summands(node):
                inner, offset = form_of(part)
                constant += offset * factor
                for term, weight in inner.items():
                    weights[term] += weight * factor
            kept = {x: signed(weight, 64) for x, weight in weights.items() if weight & mask(64)}
            is_short = len(kept) <= _MOST_SUMMANDS
            self._sums[node] = (kept, signed(constant, 64)) if is_short else ({node: 1}, 0)
        return form_of(root)

    def _anchors_of(self, root: Expr) -> frozenset[Expr]:
        """Its variables, with `_OTHER` for any that is neither rsp nor a symbol."""
        known = self._anchors
        for node in walk([root], skip=known.__contains__):
            if node.op is Op.VAR:
                known[node] = frozenset({node if node is RSP or node.name[0] == "&" else _OTHER})
            else:
                known[node] = frozenset().union(*(known[arg] for arg in node.args))
        return known[root]

    def stack_origin(self, root: Expr) -> Expr:
        """The condition under which it was computed from rsp."""
        known = self._from_stack
        for node in walk([root], skip=known.__contains__):
            origins = [known[arg] for arg in node.args]
            if node.op is Op.ITE:
                known[node] = ite(node.args[0], origins[1], origins[2])
            elif node.op in (Op.SHL, Op.LSHR):  # a count is no address
                known[node] = origins[0]
            else:
                known[node] = FALSE if node.op in COMPARISONS else reduce(or_, origins, FALSE)
        return known[root]


def _summands(node: Expr) -> list[tuple[Expr, int]]:
    if node.width != 64:
        return []
    match node.op, node.args:
        case Op.ADD, (a, b):
            return [(a, 1), (b, 1)]
        case Op.SUB, (a, b):
            return [(a, 1), (b, -1)]
        case Op.MUL, (a, Expr(op=Op.CONST, value=factor)):
            return [(a, factor)]
        case Op.SHL, (a, Expr(op=Op.CONST, value=shift)):
            return [(a, 1 << shift)]
        case Op.AND, (a, Expr(op=Op.CONST, value=kept)) if (-kept & mask(64)).bit_count() == 1:
            return [(a, 1), (a.low(64 - kept.bit_count()).zext(64), -1)]  # rounds down
    return []


def _sum(weights: dict[Expr, int]) -> Expr:
    total = _ZERO
    for term in sorted(weights, key=lambda term: (weights[term] < 0, term.digest)):
        weight = weights[term]
        total = total + term * weight if weight > 0 else total - term * -weight
    return total
