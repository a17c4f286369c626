"""Sums as columns of whole numbers, in which carries add up however they were spelled.

A word is `S - 2**64 * (S // 2**64)` for its column `S`. So adding `T` to it carries
`(S + T) // 2**64 - S // 2**64`, and the carries of all additions to one column come to a single
quotient. Each word of a multi-word sum is then one column, with the quotient of the last in it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from stoke.isa.bitvector.operators import mask
from stoke.search.terms.term import WORD, Operator, Term

Addends = Sequence[tuple[int, Term]]  # each with its coefficient
LinearForm = dict[Term, int]  # the constant is the coefficient of the term 1
Interval = tuple[int, int]

_MOST_SUBSTITUTIONS = 40
_LONGEST_COLUMN = 256
_FEW_VALUES = 3


class Sums:
    """Makes terms. A sum takes in the columns of its addends, but for those that are `cut`."""

    def __init__(self) -> None:
        self.position = 0
        self.cut: set[Term] = set()  # the words that are computed in any case
        self.merged_into: dict[Term, set[Term]] = defaultdict(set)
        self._known: dict[object, Term] = {}
        self._quotients: dict[Term, LinearForm] = {}
        self._equations: dict[Term, tuple[int, Addends]] = {}  # so many times it is this sum
        self._carries: dict[tuple[Term, Term], Term] = {}  # by a sum and one of its two addends
        self._one = self.constant(1)

    def term(self, operator: Operator, width: int, *args: Term, **fields: Any) -> Term:
        """`least` and `most` narrow what is known of it; `unique` sets it apart from its likes."""
        least, most = fields.pop("least", 0), fields.pop("most", mask(width))
        key = operator, width, args, fields.pop("unique", None), *sorted(fields.items())
        if term := self._known.get(key):
            term.least, term.most = max(term.least, least), min(term.most, most)
            return term
        term = Term(operator, width, args, least=least, most=most, **fields)
        term.number, term.position = len(self._known), self.position
        return self._known.setdefault(key, term)

    def constant(self, value: int) -> Term:
        value %= WORD
        return self.term(Operator.CONSTANT, 64, value=value, least=value, most=value)

    def needed(self, word: Term) -> Term:
        if not has_few_values(word):
            self.cut.add(word)
        return word

    def narrow(self, word: Term) -> Term:
        """Its low half."""
        if word.most <= mask(32):
            return word
        return self.sum([(1, word)], 32) if has_few_values(word) else self._word({word: 1}, 32)

    def sum(self, addends: Addends, width: int) -> Term:
        if width == 64 and all(abs(factor) == 1 for factor, _ in addends):
            return self.add(addends)[0]
        return self._word(self._expanded(addends, width)[0], width)

    def add(self, addends: Addends) -> tuple[Term, Term]:
        """The 64-bit sum, and its carry; its borrow, if something is subtracted."""
        low, high = self._expanded(addends, 64)
        total, carry = self._words(addends, low, high)
        if [factor for factor, _ in addends] == [1, 1]:
            self._carries |= {(total, addend): carry for _, addend in addends}
        return total, carry

    def borrow(self, a: Term, b: Term) -> Term:
        """Whether `a < b`, which is how C asks for the carry of a sum `a` of `b`."""
        return self._carries.get((a, b)) or self.add([(1, a), (-1, b)])[1]

    def multiply(self, a: Term, b: Term) -> tuple[Term, Term]:
        """The low and high words of the unsigned product."""
        addends = [self.product(a, b)]
        return self._words(addends, _combined((f, self._leaf(t)) for f, t in addends), {})

    def product(self, a: Term, b: Term) -> tuple[int, Term]:
        a, b = sorted((a, b), key=lambda each: (not each.is_constant, each.number))
        if a.is_constant:
            return a.value, self.needed(b)
        bounds = {"least": a.least * b.least, "most": a.most * b.most}
        return 1, self.term(Operator.PRODUCT, 0, self.needed(a), self.needed(b), **bounds)

    def bit_of(self, column: Term) -> Term:
        """For a column with two values, whether it has the greater."""
        form = _combined([(1, self._form(column)), (-column.least, {self._one: 1})])
        return self._word(form, 64, (0, 1))

    def _leaf(self, term: Term) -> LinearForm:
        return {self._one: term.value} if term.is_constant else {term: 1}

    def _form(self, column: Term) -> LinearForm:
        return {**dict(zip(column.args, column.coefficients, strict=True)), self._one: column.value}

    def _expanded(self, addends: Addends, width: int) -> tuple[LinearForm, LinearForm]:
        """The sum as `low + 2**64 * high`. For a width of 32, only `low` modulo 2**32 holds."""
        lows, highs, merged = [], [], []
        for factor, word in addends:
            column = word.args[0] if word.operator is Operator.LOW and word.width >= width else None
            if column is None or word in self.cut or not _may_merge(column, factor):
                lows.append((factor, self._leaf(word)))
                continue
            merged.append(word)
            lows.append((factor, self._form(column)))
            if width == 64:
                highs.append((-factor, self._quotient(column)))
        low = _combined(lows)
        for word in merged:
            self.merged_into[word].add(self._column(low, width)[0])
        return low, _combined(highs)

    def _words(self, addends: Addends, low: LinearForm, high: LinearForm) -> tuple[Term, Term]:
        least, most = _interval(addends)[0], self._upper_bound(addends)
        column, excess = self._column(low, 64)
        excess = _combined([(1, high), (1, excess)])
        if excess.keys() <= {self._one}:
            offset = excess.get(self._one, 0) * WORD
            column.least = max(column.least, least - offset)
            column.most = min(column.most, most - offset)
        total, carried = self._low(column, 64), least // WORD
        if carried == most // WORD:
            quotient = _combined([(carried, {self._one: 1}), (-1, excess)])
            self._quotients.setdefault(column, quotient)
            total.least = max(total.least, least % WORD)
            total.most = min(total.most, most % WORD)
            self._note(total, 1, [*addends, (-carried * WORD, self._one)])
        sign = -1 if any(factor < 0 for factor, _ in addends) else 1
        lower, upper = sorted((sign * carried, sign * (most // WORD)))
        form = _combined([(sign, self._quotient(column)), (sign, excess)])
        carry = self.constant(lower) if lower == upper else self._word(form, 64, (lower, upper))
        if lower >= 0:
            self._note(carry, sign * WORD, [*addends, (-1, total)])
        return total, carry

    def _note(self, word: Term, multiple: int, addends: Addends) -> None:
        if not word.is_constant and all(each.number < word.number for _, each in addends):
            self._equations.setdefault(word, (multiple, addends))

    def _upper_bound(self, addends: Addends) -> int:
        """Puts in the latest word's equation, again and again: `a * b + c + d` fits two words."""
        best, scale = _interval(addends)[1], 1
        if not any(_is_carried(each) for _, each in addends):
            return best
        form = _combined((factor, {term: 1}) for factor, term in addends)
        for _ in range(_MOST_SUBSTITUTIONS):
            latest = max(form.keys() & self._equations.keys(), key=_number, default=None)
            if latest is None or WORD // 2 < best < WORD:
                break
            (multiple, parts), weight = self._equations[latest], form.pop(latest)
            if weight % multiple:
                form, weight, scale = _combined([(WORD, form)]), weight * WORD, scale * WORD
            form = _combined([(1, form), *((weight // multiple * f, {t: 1}) for f, t in parts)])
            best = min(best, _interval([(f, t) for t, f in form.items()])[1] // scale)
        return best

    def _quotient(self, column: Term) -> LinearForm:
        least, most = column.least // WORD, column.most // WORD
        if column in self._quotients:
            return self._quotients[column]
        if least == most:
            return {self._one: least}
        if column.most - column.least == 1:
            return _combined([(1, self._form(column)), (least - column.least, {self._one: 1})])
        return {self.term(Operator.QUOTIENT, 0, column, least=least, most=most): 1}

    def _column(self, form: LinearForm, width: int) -> tuple[Term, LinearForm]:
        """The form as `column + 2**width * excess`."""
        modulus, entries, excess = 1 << width, [], {}
        for term in sorted(form.keys() - {self._one}, key=_number):
            factor = form[term]
            if width == 64:
                rest = factor % modulus if factor > 0 else -(-factor % modulus)
            else:
                rest = modulus // 2 - (modulus // 2 - factor) % modulus
            entries += [(rest, term)] if rest else []
            excess[term] = (factor - rest) // modulus
        excess[self._one], constant = divmod(form.get(self._one, 0), modulus)
        least, most = (constant + each for each in _interval(entries))
        column = self.term(
            Operator.COLUMN,
            0,
            *(term for _, term in entries),
            coefficients=tuple(factor for factor, _ in entries),
            value=constant,
            least=least,
            most=most,
        )
        return column, _combined([(1, excess)])

    def _word(self, form: LinearForm, width: int, bounds: Interval | None = None) -> Term:
        column, excess = self._column(form, width)
        if bounds and excess.keys() <= {self._one}:
            least, most = (each - (excess.get(self._one, 0) << width) for each in bounds)
            column.least, column.most = max(column.least, least), min(column.most, most)
        word = self._low(column, width)
        if bounds and bounds[0] >= 0 and bounds[1] <= mask(width):
            word.least, word.most = max(word.least, bounds[0]), min(word.most, bounds[1])
        return word

    def _low(self, column: Term, width: int) -> Term:
        least, most = column.least & mask(width), column.most & mask(width)
        if column.least == column.most:
            return self.constant(least)
        if column.least >> width != column.most >> width:
            least, most = 0, mask(width)
        elif not column.least >> width:
            if column.coefficients == (1,) and not column.value and column.args[0].width:
                return column.args[0]
            width = 64
        return self.term(Operator.LOW, width, column, least=least, most=most)


def has_few_values(word: Term) -> bool:
    """Whether it is a carry, a mask or the like."""
    source = word.args[0] if word.operator is Operator.LOW else word
    return min(source.most - source.least, word.most - word.least) < _FEW_VALUES


def whole(word: Term) -> Term:
    """The word of which it is the low half, or else itself."""
    if word.operator is Operator.LOW and word.width == 32:
        column = word.args[0]
        if column.coefficients == (1,) and not column.value and column.args[0].width:
            return column.args[0]
    return word


def _may_merge(column: Term, factor: int) -> bool:
    """To multiply out a longer sum would take more multiplications."""
    if abs(factor) == 1:
        return len(column.args) <= _LONGEST_COLUMN
    return len(column.args) == 1 and (column.args[0].width > 0 or has_few_values(column))


def _is_carried(word: Term) -> bool:
    column = word.args[0] if word.operator is Operator.LOW else None
    return bool(column and any(each.operator is Operator.QUOTIENT for each in column.args))


def _number(term: Term) -> int:
    return term.number


def _combined(parts: Iterable[tuple[int, LinearForm]]) -> LinearForm:
    total: LinearForm = {}
    for factor, form in parts:
        for term, coefficient in form.items():
            total[term] = total.get(term, 0) + factor * coefficient
    return {term: coefficient for term, coefficient in total.items() if coefficient}


def _interval(addends: Addends) -> Interval:
    least = sum(f * (term.least if f > 0 else term.most) for f, term in addends)
    return least, sum(f * (term.most if f > 0 else term.least) for f, term in addends)
