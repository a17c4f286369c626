"""From an instruction's meaning to terms, one word of its result at a time."""

from collections.abc import Callable, Iterator

from stoke.isa.bitvector.expr import Expr
from stoke.isa.bitvector.operators import Op, mask, signed
from stoke.search.terms.logic import TermBuilder
from stoke.search.terms.sums import whole
from stoke.search.terms.term import Operator, Term

Reader = Callable[[str, int, int], Term]  # a variable's bits, by their offset and width

_BITWISE = {Op.AND: Operator.AND, Op.OR: Operator.OR, Op.XOR: Operator.XOR}
_SHIFTS = {Op.LSHR: Operator.SHR, Op.ASHR: Operator.SAR}
_COMPARISONS = {Op.EQ: Operator.EQUAL, Op.SLT: Operator.LESS, Op.ULT: Operator.BELOW}
_ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL, Op.SHL)


class NoTerm(Exception):
    """The value has no term, so its instruction is left as it is."""


class ExpressionReader:
    def __init__(self, builder: TermBuilder, read: Reader) -> None:
        self._builder, self._read = builder, read

    def word(self, expression: Expr) -> Term:
        """Zero-extended. Raises `NoTerm`."""
        builder, width, offset = self._builder, expression.width, 0
        if expression.op is Op.EXTRACT:
            expression, offset = expression.args[0], expression.value
        op, args = expression.op, expression.args
        if op is Op.CONST:
            return builder.constant(expression.value)
        if op is Op.VAR:
            return self._read(expression.name, offset, width)
        if op is Op.ZEXT and not offset:
            return self.word(args[0])
        if op in _COMPARISONS and args[0].width in (32, 64):
            a, b = map(self.word, args)
            return builder.compare(_COMPARISONS[op], a, b, args[0].width)
        if op in (*_BITWISE, Op.NOT):
            a, b = (*(self.word(each.bits(offset, width)) for each in args), self._ones(width))[:2]
            return builder.bitwise(_BITWISE.get(op, Operator.XOR), a, b, max(width, 32))
        if width not in (32, 64):
            raise NoTerm
        if op is Op.ITE:
            then, otherwise = (self.word(each.bits(offset, width)) for each in args[1:])
            return builder.select(self.word(args[0]), then, otherwise, width)
        if op in _ARITHMETIC and not offset:
            return builder.sum(list(self._addends(expression, 1, width)), width)
        if op in _SHIFTS and width == expression.width:
            return builder.shift(_SHIFTS[op], self.word(args[0]), self._count(args[1]), width)
        raise NoTerm

    def _ones(self, width: int) -> Term:
        return self._builder.constant(mask(width))

    def _count(self, count: Expr) -> int:
        if not (term := self.word(count)).is_constant:
            raise NoTerm
        return min(term.value, count.width)

    def _addends(self, expression: Expr, factor: int, width: int) -> Iterator[tuple[int, Term]]:
        op, args = expression.op, expression.args
        if op in (Op.ADD, Op.SUB):
            yield from self._addends(args[0], factor, width)
            yield from self._addends(args[1], factor if op is Op.ADD else -factor, width)
        elif op is Op.SHL:
            yield from self._addends(args[0], factor << self._count(args[1]), width)
        elif op is Op.MUL:
            factors = (self.word(each.low(width)) for each in args)
            scale, product = self._builder.product(*(_within(each, width) for each in factors))
            yield factor * signed(scale, width), product
        else:
            yield factor, _within(self.word(expression.low(width)), width)


def _within(word: Term, width: int) -> Term:
    return whole(word) if width == 32 else word
