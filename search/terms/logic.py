"""Bitwise logic, shifts and choices, simplified as they are built.

A mask that is all zeros or all ones is a choice between two constants, so what is done with it
becomes a choice too: `r ^ (t ^ r) & mask` selects `t` or `r`.
"""

from collections.abc import Callable
from operator import and_, or_, xor

from stoke.isa.bitvector.operators import mask, signed
from stoke.search.terms.sums import Sums, whole
from stoke.search.terms.term import Operator, Term

BITWISE: dict[Operator, Callable[[int, int], int]] = {
    Operator.AND: and_,
    Operator.OR: or_,
    Operator.XOR: xor,
}


class TermBuilder(Sums):
    def __init__(self, *, factors_choices: bool = False) -> None:
        super().__init__()
        self._factors_choices = factors_choices

    def choice(self, word: Term) -> tuple[Term, Term, Term] | None:
        """A bit, and what the word is when that is 1 and 0, if it has that shape."""
        if word.operator is Operator.SELECT:
            condition, then, otherwise = word.args
            return condition, self._fitted(then, word.width), self._fitted(otherwise, word.width)
        column = word.args[0] if word.operator is Operator.LOW else None
        if column and column.most - column.least == 1:
            bit = self.bit_of(column)
            high, low = (self.constant(n & mask(word.width)) for n in (column.most, column.least))
            return (bit, high, low) if column.coefficients[0] > 0 else (self.invert(bit), low, high)
        return (word, self.constant(1), self.constant(0)) if word.most == 1 > word.least else None

    def invert(self, bit: Term) -> Term:
        return self.sum([(1, self.constant(1)), (-1, bit)], 64)

    def select(self, bit: Term, then: Term, otherwise: Term, width: int) -> Term:
        then, otherwise = self._operand(then, width), self._operand(otherwise, width)
        if bit.is_constant or then is otherwise:
            return self._fitted(then if bit.value else otherwise, width)
        if self._factors_choices and (factored := self._factored(bit, then, otherwise, width)):
            return factored
        if then.is_constant and otherwise.is_constant:
            for bits in (width, 32) if max(then.value, otherwise.value) <= mask(32) else (width,):
                if abs(step := signed(then.value - otherwise.value, bits)) == 1:
                    return self.sum([(1, otherwise), (step, bit)], bits)
        if (choice := self.choice(bit)) and choice[1].is_constant and choice[2].is_constant:
            bit, then, otherwise = choice[0], *(then if k.value else otherwise for k in choice[1:])
        is_extremum = bit.operator in (Operator.LESS, Operator.BELOW) and bit.width == width
        if is_extremum and {*bit.args} == {then, otherwise}:
            a, b = bit.args
            if a.number > b.number:  # so that the least and the greatest share a comparison
                bit, then, otherwise = self.compare(bit.operator, b, a, width), otherwise, then
        most = min(max(then.most, otherwise.most), mask(width))
        arms = self.needed(then), self.needed(otherwise)
        return self.term(Operator.SELECT, width, bit, *arms, most=most)

    def compare(self, operator: Operator, a: Term, b: Term, width: int) -> Term:
        if operator is Operator.BELOW and width == 64:
            return self.borrow(a, b)
        a, b = (self.needed(self._operand(each, width)) for each in (a, b))
        return self.term(operator, width, a, b, most=1)

    def bitwise(self, operator: Operator, a: Term, b: Term, width: int) -> Term:
        a, b = self._operand(a, width), self._operand(b, width)
        a, b = sorted((a, b), key=lambda each: (each.is_constant, each.number))
        simpler = self._simplified(operator, a, b, width) or self._chosen(operator, a, b, width)
        if not simpler and operator is not Operator.AND:
            simpler = self._joined(a, b, width) or self._joined(b, a, width)
        if simpler:
            return self._fitted(simpler, width)
        either = mask(max(a.most, b.most).bit_length())
        most = min(mask(width), min(a.most, b.most) if operator is Operator.AND else either)
        return self.term(operator, width, self.needed(a), self.needed(b), most=most)

    def shift(self, operator: Operator, word: Term, count: int, width: int) -> Term:
        """To the right."""
        word, is_signed = self._operand(word, width), operator is Operator.SAR
        if not count:
            return self._fitted(word, width)
        if word.is_constant:
            value = signed(word.value, width) if is_signed else word.value
            return self.constant(value >> count & mask(width))
        if (choice := self.choice(word)) and choice[1].is_constant and choice[2].is_constant:
            then, otherwise = (self.shift(operator, each, count, width) for each in choice[1:])
            return self.select(choice[0], then, otherwise, width)
        most = mask(width) if is_signed else min(word.most, mask(width)) >> count
        if not most:
            return self.constant(0)
        return self.term(operator, width, self.needed(word), value=min(count, width - 1), most=most)

    def _factored(self, bit: Term, then: Term, otherwise: Term, width: int) -> Term | None:
        """`c ? x + a : x + b` as `x + (c ? a : b)`, in which `x` may come late; also for xor."""
        forms = [self._expanded([(1, each)], width)[0] for each in (then, otherwise)]
        common = {t: f for t, f in forms[0].items() if forms[1].get(t) == f and not t.is_constant}
        if common and all(each.width for form in forms for each in form):
            rests = ({t: f for t, f in form.items() if t not in common} for form in forms)
            a, b = (self._word(each, width) for each in rests)
            rest = self.select(bit, a, b, width)
            return self.sum([*((f, t) for t, f in common.items()), (1, rest)], width)
        ours, theirs = (
            each.args if (each.operator, each.width) == (Operator.XOR, width) else (each,)
            for each in (then, otherwise)
        )
        if shared := next((each for each in ours if each in theirs and not each.is_constant), None):
            a, b = (self.bitwise(Operator.XOR, each, shared, width) for each in (then, otherwise))
            return self.bitwise(Operator.XOR, shared, self.select(bit, a, b, width), width)
        return None

    def _operand(self, word: Term, width: int) -> Term:
        if word.is_constant:
            return self.constant(word.value & mask(width))
        return whole(word) if width == 32 else word

    def _fitted(self, word: Term, width: int) -> Term:
        return self.narrow(word) if width == 32 else word

    def _simplified(self, operator: Operator, a: Term, b: Term, width: int) -> Term | None:
        """A constant or an existing word that is equal in this width, if there is one."""
        if a.is_constant:
            if b.is_constant:
                return self.constant(BITWISE[operator](a.value, b.value))
            a, b = b, a
        if a is b:
            return self.constant(0) if operator is Operator.XOR else a
        if b.is_constant and operator is Operator.AND:
            possible = mask(min(a.most.bit_length(), width))
            if b.value == mask(32):
                return self.narrow(a)
            return {possible: a, 0: self.constant(0)}.get(b.value & possible)
        if b.is_constant and not b.value:
            return a
        if b.is_constant and operator is Operator.OR and b.value == mask(width):
            return b
        for one, other in ((a, b), (b, a)) if operator is Operator.XOR else ():
            if one.operator is operator and one.width == width and other in one.args:
                return one.args[one.args[0] is other]
        return None

    def _chosen(self, operator: Operator, a: Term, b: Term, width: int) -> Term | None:
        """The operation on each side of a choice, if that leaves nothing to compute."""
        first, second = self.choice(a), self.choice(b)
        for choice in filter(None, (first, second)):
            bit = choice[0]
            sides = (
                own[1:] if own and own[0] is bit else (word, word)
                for word, own in ((a, first), (b, second))
            )
            then, otherwise = (
                self._simplified(operator, self._operand(x, width), self._operand(y, width), width)
                for x, y in zip(*sides, strict=True)
            )
            if then and otherwise:
                return self.select(bit, then, otherwise, width)
        return None

    def _joined(self, high: Term, low: Term, width: int) -> Term | None:
        """Two words with no bit in common: a rotation, a funnel shift, or two carries of a sum."""
        if high.most == low.most == 1 and (total := self.sum([(1, high), (1, low)], 64)).most == 1:
            return total
        if (low.operator, low.width) != (Operator.SHR, width):
            return None
        (source,), factor = low.args, 1 << width - low.value
        if self._operand(self.sum([(factor, source)], width), width) is high:
            return self.term(Operator.ROR, width, source, value=low.value)
        column = high.args[0] if (high.operator, high.width) == (Operator.LOW, width) else None
        if (
            column
            and column.coefficients == (factor,)
            and not column.value
            and column.args[0].width
        ):
            return self.term(Operator.FUNNEL, width, column.args[0], source, value=low.value)
        return None
