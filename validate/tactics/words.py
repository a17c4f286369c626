"""Sums, products and bitwise logic in whatever order a compiler or the search left them.

Words form a ring under `+` and `*`, and another under `^` and `&`. Each term gets the number of
its polynomial in one of them, so two that are only grouped differently get the same number. A
solver would have to rediscover that bit by bit.
"""

import operator
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from stoke.isa.bitvector.expr import FALSE, Expr, walk
from stoke.isa.bitvector.operators import Op, mask
from stoke.validate.smt.smtlib import Query, bit_vector_query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.verdict import Meter

_MOST_PRODUCTS = 64  # past that, or this degree, a product of sums is left as it is
_HIGHEST_DEGREE = 16
_WORK_PER_NODE = 10

_Terms = dict[tuple[int, ...], int]  # the factor of each product of numbered terms


def encode(obligation: Obligation, spend: Meter) -> Query | None:
    """It settles the matter itself: a query without solutions, or none."""
    numbering, numbers = _Numbering(), dict[Expr, int]()
    spend(_WORK_PER_NODE * len(obligation.nodes))
    for node in walk([obligation.left, obligation.right]):
        numbers[node] = numbering.of(node, [numbers[arg] for arg in node.args])
    is_proved = numbers[obligation.left] == numbers[obligation.right]
    return bit_vector_query([FALSE]) if is_proved else None


@dataclass(frozen=True, eq=False)
class _Ring:
    plus: Callable[[int, int], int]
    times: Callable[[int, int], int]
    one: int
    gather: Callable[[Iterable[int]], Iterable[int]]  # the factors that count: `x & x` is `x`

    def sum(self, *parts: _Terms) -> _Terms:
        total: _Terms = {}
        for part in parts:
            for monomial, factor in part.items():
                total[monomial] = self.plus(total.get(monomial, 0), factor)
        return total

    def product(self, a: _Terms, b: _Terms) -> _Terms:
        return self.sum(
            *(
                {tuple(sorted(self.gather(one + other))): self.times(factor, other_factor)}
                for one, factor in a.items()
                for other, other_factor in b.items()
            )
        )


_ARITHMETIC = _Ring(operator.add, operator.mul, 1, list)
_LOGIC = _Ring(operator.xor, operator.and_, -1, set)
_RING_OF = {
    **dict.fromkeys((Op.ADD, Op.SUB, Op.MUL), _ARITHMETIC),
    **dict.fromkeys((Op.NOT, Op.AND, Op.OR, Op.XOR), _LOGIC),
}


class _Numbering:
    """Terms with one number are equal on every input."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._polynomials: dict[tuple[_Ring, int], _Terms] = {}

    def of(self, node: Expr, args: list[int]) -> int:
        if node.op is Op.CONST:
            return self._constant(node.value, node.width)
        if node.op is Op.SHL and node.args[1].op is Op.CONST:
            scale = self._constant(1 << min(node.args[1].value, node.width), node.width)
            return self._operation(Op.MUL, node.width, [args[0], scale])
        if node.op in _RING_OF:
            return self._operation(node.op, node.width, args)
        if node.op is Op.ITE:
            return self._selection(node.width, *args)
        operands = sorted(args) if node.op is Op.EQ else args
        return self._number((node.op, node.width, node.value, node.name, *operands))

    def _selection(self, width: int, condition: int, then: int, otherwise: int) -> int:
        """As a mask would do it, so that `^ x` may move into both arms or out of them."""
        chosen = condition if width == 1 else self._number((Op.SEXT, width, 0, "", condition))
        change = self._operation(Op.XOR, width, [then, otherwise])
        return self._operation(
            Op.XOR, width, [otherwise, self._operation(Op.AND, width, [chosen, change])]
        )

    def _operation(self, op: Op, width: int, args: list[int]) -> int:
        ring = _RING_OF[op]
        a, b = (self._polynomials.get((ring, x), {(x,): ring.one}) for x in (args[0], args[-1]))
        if op in (Op.MUL, Op.AND, Op.OR) and _is_too_large(a, b):
            return self._number((op, width, *sorted(args)))
        match op:
            case Op.ADD | Op.XOR:
                terms = ring.sum(a, b)
            case Op.SUB:
                terms = ring.sum(a, ring.product(b, {(): -1}))
            case Op.NOT:
                terms = ring.sum(a, {(): -1})
            case Op.OR:
                terms = ring.sum(a, b, ring.product(a, b))
            case _:
                terms = ring.product(a, b)
        return self._polynomial(ring, terms, width)

    def _polynomial(self, ring: _Ring, terms: _Terms, width: int) -> int:
        terms = {each: kept for each, factor in terms.items() if (kept := factor & mask(width))}
        match list(terms.items()):
            case [] | [((), _)]:
                return self._constant(terms.get((), 0), width)
            case [((alone,), factor)] if factor == ring.one & mask(width):
                return alone
        number = self._number((ring, width, frozenset(terms.items())))
        self._polynomials[ring, number] = terms
        return number

    def _constant(self, value: int, width: int) -> int:
        value &= mask(width)
        number = self._number((Op.CONST, width, value))
        for ring in (_ARITHMETIC, _LOGIC):
            self._polynomials[ring, number] = {(): value}
        return number

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def _is_too_large(a: _Terms, b: _Terms) -> bool:
    degrees = [max(map(len, each)) for each in (a, b)]
    return all(degrees) and (sum(degrees) > _HIGHEST_DEGREE or len(a) * len(b) > _MOST_PRODUCTS)
