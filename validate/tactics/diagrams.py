"""Long chains of branches over few bits, as an unrolled loop leaves them, by decision diagrams.

A solver has to tell apart the exponentially many ways in which a count can come about. A diagram
keeps only the count so far.
"""

from collections.abc import Callable
from functools import reduce

from stoke.isa.bitvector.expr import FALSE, Expr, variables, walk
from stoke.isa.bitvector.operators import Op
from stoke.validate.algebra.diagram import ONE, ZERO, Diagrams, TooLarge, Word
from stoke.validate.smt.circuits import CIRCUITS
from stoke.validate.smt.smtlib import Query, bit_vector_query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.verdict import Meter

_MANY_CHOICES = 7
_MOST_BITS = 256  # a diagram is built by recursion, one level for each bit
_WITHOUT_SMALL_DIAGRAMS = frozenset({Op.MUL, Op.UDIV, Op.UREM, Op.SDIV, Op.SREM, Op.PDEP, Op.PEXT})


def encode(obligation: Obligation, spend: Meter) -> Query | None:
    """It settles the matter itself: a query without solutions, or none."""
    operators = [node.op for node in obligation.nodes]
    is_suited = (
        operators.count(Op.ITE) >= _MANY_CHOICES
        and _WITHOUT_SMALL_DIAGRAMS.isdisjoint(operators)
        and sum(each.width for each in variables(obligation.terms)) <= _MOST_BITS
    )
    try:
        is_proved = is_suited and never_hold(obligation.negation, spend)
    except TooLarge:
        return None
    return bit_vector_query([FALSE]) if is_proved else None


def never_hold(conditions: tuple[Expr, ...], spend: Meter) -> bool:
    """Whether no values of the variables meet them all."""
    words = _Words(Diagrams(spend), variables(conditions))
    return reduce(words.diagrams.both, (words.of(each)[0] for each in conditions), ONE) == ZERO


class _Words:
    """The variables' bits are interleaved, the highest on top, so that a carry costs one node."""

    def __init__(self, diagrams: Diagrams, inputs: list[Expr]) -> None:
        self.diagrams = diagrams
        self._known = {
            each: [diagrams.variable(bit * len(inputs) + rank) for bit in range(each.width)]
            for rank, each in enumerate(inputs)
        }

    def of(self, root: Expr) -> Word:
        for node in walk([root], skip=self._known.__contains__):
            if node not in self._known:
                self._known[node] = self._apply(node, *(self._known[arg] for arg in node.args))
        return self._known[root]

    def _apply(self, node: Expr, *args: Word) -> Word:
        diagrams, width = self.diagrams, node.width
        bitwise: dict[Op, Callable[..., int]] = {
            Op.NOT: diagrams.invert,
            Op.AND: diagrams.both,
            Op.OR: diagrams.either,
            Op.XOR: diagrams.differ,
        }
        if node.op in bitwise:
            return list(map(bitwise[node.op], *args))
        match node.op, args:
            case Op.CONST, _:
                return [node.value >> bit & 1 for bit in range(width)]
            case Op.EXTRACT, (a,):
                return a[node.value : node.value + width]
            case ((Op.ZEXT | Op.SEXT), (a,)):
                return a + [a[-1] if node.op is Op.SEXT else ZERO] * (width - len(a))
            case Op.CONCAT, (high, low):
                return low + high
            case Op.ITE, ([condition], then, otherwise):
                return self._select(condition, then, otherwise)
            case Op.ADD, (a, b):
                return diagrams.add(a, b)
            case Op.SUB, (a, b):
                return diagrams.add(a, list(map(diagrams.invert, b)), ONE)
            case Op.EQ, (a, b):
                return [diagrams.are_equal(a, b)]
            case Op.ULT, (a, b):
                return [diagrams.is_below(a, b)]
            case Op.SLT, (a, b):  # the sign bits count the other way round
                return [diagrams.is_below([*a[:-1], b[-1]], [*b[:-1], a[-1]])]
            case ((Op.SHL | Op.LSHR | Op.ASHR), (a, count)):
                return self._shift(node.op, a, count)
            case Op.POPCOUNT, (a,):
                return reduce(
                    lambda total, bit: diagrams.add(total, [ZERO] * width, bit), a, [ZERO] * width
                )
        return self.of(CIRCUITS[node.op](*node.args))

    def _select(self, condition: int, then: Word, otherwise: Word) -> Word:
        pairs = zip(then, otherwise, strict=True)
        return [self.diagrams.choose(condition, one, other) for one, other in pairs]

    def _shift(self, op: Op, word: Word, count: Word) -> Word:
        width, fill = len(word), word[-1] if op is Op.ASHR else ZERO
        for position, bit in enumerate(count):
            filler = [fill] * min(1 << position, width)
            shifted = (filler + word)[:width] if op is Op.SHL else (word + filler)[-width:]
            word = self._select(bit, shifted, word)
        return word
