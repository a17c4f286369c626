"""From terms to lane operations. Raises `NoDataflow` for code that has anything else in it."""

from collections import Counter
from dataclasses import replace
from functools import reduce

from stoke.isa.bitvector.operators import mask, signed
from stoke.isa.forms.operands import Immediate
from stoke.isa.forms.registers import GENERAL, REGISTERS
from stoke.isa.ir.graph import BASE, INDEX, Graph, NoDataflow
from stoke.search.strategies.packs.slp.lanes import (
    BITWISE,
    Computed,
    Dword,
    Factored,
    InMemory,
    InRegister,
    LaneGraph,
    LaneOperation,
    Opcode,
    Word,
    constant_word,
)
from stoke.search.terms.logic import BITWISE as FOLDS
from stoke.search.terms.term import Operator, Term, TermGraph

_COMPARISONS = (Operator.EQUAL, Operator.LESS, Operator.BELOW)
_READ_HIGH_BITS = (Operator.SHR, Operator.SAR, Operator.ROR, Operator.FUNNEL, *_COMPARISONS)
_ORDERS = {Operator.LESS: Opcode.ORDER_SIGNED, Operator.BELOW: Opcode.ORDER_UNSIGNED}
_MOST_SHIFTS = 3  # in place of a 64-bit multiplication by a constant


def lanes_of(terms: TermGraph, graph: Graph) -> LaneGraph:
    """`terms` are those of `graph`."""
    needed = terms.terms
    if any(earlier.operator is not Operator.LOAD for each in needed for earlier in each.after):
        raise NoDataflow("an access may depend on an earlier store")
    changed = {at: term for at, term in terms.results.items() if not _is_entry(term, at)}
    if not changed.keys() <= set(GENERAL):
        raise NoDataflow("a result is in a flag or a vector register")
    widths = {at: 32 if graph.results[at][1] <= 32 else 64 for at in changed}
    reader = _LaneReader(needed, {changed[at] for at in changed if widths[at] == 64})
    stores: dict[InMemory, Dword] = {}
    for store in terms.effects:
        stores |= reader.stored_by(store)
    lanes = LaneGraph(stores, {at: reader.word(term, widths[at]) for at, term in changed.items()})
    lanes.simplify()
    return lanes


def _is_entry(term: Term, location: str) -> bool:
    return term.operator is Operator.ENTRY and term.ports == (location,)


def _places(access: Term) -> list[InMemory]:
    memory = access.instruction.memory if access.instruction else None
    inputs = dict(zip(access.ports, access.args, strict=True))
    if not memory or memory.width not in (32, 64) or INDEX in inputs:
        raise NoDataflow("an access is narrow, indexed, or of a vector that has no lanes")
    if base := inputs.get(BASE):
        column = base.args[0] if (base.operator, base.width) == (Operator.LOW, 64) else None
        if column and column.coefficients == (1,):
            base = column.args[0]
            memory = replace(memory, displacement=memory.displacement + signed(column.value, 64))
        if base.operator is not Operator.ENTRY or memory.registers[0].width < 64:
            raise NoDataflow("an address is computed")
        memory = replace(memory, base=REGISTERS[str(base.ports[0])])
    first, misalignment = divmod(memory.displacement, 4)
    region = replace(memory, width=0, displacement=misalignment)
    return [InMemory(region, first + part) for part in range(memory.width // 32)]


def _needed_in_64_bits(terms: list[Term], roots: set[Term]) -> set[Term]:
    wide = set(roots)
    for term in reversed(terms):
        memory = term.instruction.memory if term.instruction else None
        if term.operator is Operator.STORE:
            is_wide = memory is not None and memory.width == 64
        elif term.operator is Operator.QUOTIENT:
            is_wide = True
        elif term.operator in _READ_HIGH_BITS:
            is_wide = term.width == 64
        else:
            is_wide = term in wide and term.width != 32
        wide.update([term, *term.args] if is_wide else ())
    return wide


def _signed_digits(number: int) -> list[int]:
    """The fewest powers of two, of either sign, that add up to it."""
    digits = []
    while number:
        lowest = number & -number
        digits.append(-lowest if number & 2 * lowest else lowest)
        number -= digits[-1]
    return digits


def _operation(opcode: Opcode, width: int, *words: Word, constant: int = 0) -> Word:
    return LaneOperation(opcode, width, [Factored(word) for word in words], constant).word()


def _sum(width: int, addends: list[Factored], constant: int = 0) -> Word:
    if not constant and [each.factor for each in addends] == [1]:
        return addends[0].word  # at once, so that a sign extension or an inverse is still seen
    return LaneOperation(Opcode.SUM, width, addends, constant & mask(width)).word()


def _is_sign_extended(word: Word) -> bool:
    low, high = word
    if isinstance(high, Computed):
        shift = high.operation
        return (shift.opcode, shift.constant, shift.operands[0].word) == (Opcode.SAR, 31, (low,))
    return isinstance(low, int) and high == -(low >> 31) & mask(32)


def _product(a: Word, b: Word) -> list[Factored]:
    """Addends that make up the low bits of the product."""
    if len(a) == 1:
        return [Factored(_operation(Opcode.MULTIPLY, 32, a, b))]
    if (a[1], b[1]) != (0, 0) and _is_sign_extended(a) and _is_sign_extended(b):
        return [Factored(_operation(Opcode.MULTIPLY_SIGNED, 64, (a[0], None), (b[0], None)))]
    parts = ((a[0], b[0], 1), (a[1], b[0], 1 << 32), (a[0], b[1], 1 << 32))
    return [
        Factored(_operation(Opcode.MULTIPLY_UNSIGNED, 64, (x, None), (y, None)), factor)
        for x, y, factor in parts
        if 0 not in (x, y)
    ]


def _multiple(word: Word, factor: int) -> list[Factored]:
    """In 64 bits, a sum has only shifts for factors."""
    digits = _signed_digits(factor)
    if len(word) == 1 or len(digits) == 1:
        return [Factored(word, factor)] if factor else []
    if word[1] != 0 and not _is_sign_extended(word) and len(digits) <= _MOST_SHIFTS:
        return [Factored(word, digit) for digit in digits]
    sign = -1 if factor < 0 and not _is_sign_extended(word) else 1
    product = _product(word, constant_word(sign * factor, 64))
    return [Factored(each, sign * times) for each, times in product]


class _LaneReader:
    def __init__(self, terms: list[Term], wide_results: set[Term]) -> None:
        self._wide = _needed_in_64_bits(terms, wide_results)
        self._uses = Counter(arg for term in terms for arg in term.args)
        self._words: dict[Term, Word | NoDataflow] = {}
        for term in terms:  # in order, so that nothing recurses far
            if term.width and term.operator is not Operator.STORE:
                try:
                    self._words[term] = self._read(term)
                except NoDataflow as cause:  # which matters only if a lane needs the word
                    self._words[term] = cause

    def word(self, term: Term, width: int) -> Word:
        word = self._words.get(term) or NoDataflow("a sum is wider than 64 bits")
        if isinstance(word, NoDataflow):
            raise word
        return word[:1] if width == 32 else (*word, 0)[:2]

    def stored_by(self, store: Term) -> dict[InMemory, Dword]:
        if store.operator is not Operator.STORE or not store.instruction:
            raise NoDataflow("an access has to stay as it is")
        places, source = _places(store), store.instruction.operands[1]
        if isinstance(source, Immediate):
            return dict(zip(places, constant_word(source.value, 64), strict=False))
        word = self.word(store.args[store.ports.index(1)], 32 * len(places))
        return dict(zip(places, word, strict=True))

    def _read(self, term: Term) -> Word:
        width, args = 64 if term in self._wide and term.width == 64 else 32, term.args
        match term.operator:
            case Operator.CONSTANT:
                return constant_word(term.value, 64)
            case Operator.ENTRY if term.width == 64:
                return tuple(InRegister(str(term.ports[0]), part) for part in (0, 1))
            case Operator.LOAD:
                return tuple(_places(term))
            case _ if _comparison_in(term):
                is_inverted, ones = _is_inverted(term), self._mask_of(term)[:1]
                return _sum(32, [Factored(ones, 1 if is_inverted else -1)], is_inverted)
            case Operator.LOW:
                return self._column(args[0], width)
            case Operator.AND | Operator.OR | Operator.XOR:
                return self._bitwise(term, width)
            case Operator.SHR | Operator.SAR | Operator.ROR:
                return _shifted(Opcode[term.operator.name], self.word(args[0], width), term.value)
            case Operator.FUNNEL:
                high = _sum(width, [Factored(self.word(args[0], width), 1 << width - term.value)])
                low = _shifted(Opcode.SHR, self.word(args[1], width), term.value)
                return _operation(Opcode.OR, width, high, low)
            case Operator.SELECT:
                return self._selected(term, width)
            case Operator.OUTPUT if (
                machine := args[0].instruction
            ) and machine.mnemonic == "movsxd":
                low = self.word(args[0].args[0], 32)
                return *low, *_shifted(Opcode.SAR, low, 31)
        machine = args[0].instruction if term.operator is Operator.OUTPUT else None
        raise NoDataflow(f"no lane does `{machine.form.name if machine else term}`")

    def _column(self, column: Term, width: int) -> Word:
        addends = []
        for factor, term in column.entries:
            parts = [Factored(self.word(term, width))] if term.width else self._factors(term, width)
            for word, times in parts:
                addends += _multiple(word, signed(factor * times, width))
        return _sum(width, addends, column.value)

    def _factors(self, product: Term, width: int) -> list[Factored]:
        if product.operator is not Operator.PRODUCT:
            raise NoDataflow("no lane has a carry")
        return _product(*(self._trimmed(each, width) for each in product.args))

    def _trimmed(self, term: Term, width: int) -> Word:
        """With a constant for a high half that is sure to be zero."""
        word = self.word(term, width)
        return (word[0], 0) if width == 64 and term.most <= mask(32) else word

    def _bitwise(self, term: Term, width: int) -> Word:
        """It takes in those of its kind that have no other use."""
        opcode, words, constants = Opcode[term.operator.name], list[Word](), []
        for arg in term.args:
            word = self.word(arg, width)
            inner = self._sole_operation(arg, word)
            if arg.is_constant:
                constants.append(arg.value & mask(width))
            elif inner and inner.opcode is opcode:
                words += [each.word for each in inner.operands]
                constants.append(inner.constant)
            else:
                words.append(word)
        if opcode is Opcode.AND and len(words) == 2 and not constants:
            for inverse, other in (words, words[::-1]):
                if inverted := _inverted_by(inverse):
                    return _operation(Opcode.AND_NOT, width, inverted, other)
        identity = mask(width) if opcode is Opcode.AND else 0
        return _operation(
            opcode, width, *words, constant=reduce(FOLDS[term.operator], constants, identity)
        )

    def _sole_operation(self, term: Term, word: Word) -> LaneOperation | None:
        operation = _operation_of(word) if self._uses[term] == 1 else None
        return operation if operation and operation.opcode in BITWISE else None

    def _selected(self, term: Term, width: int) -> Word:
        bit, then, otherwise = term.args
        if _is_inverted(bit):
            then, otherwise = otherwise, then
        test = _comparison_in(bit)
        is_order = test and test.operator in _ORDERS and test.width == term.width
        if test and is_order and {then, otherwise} == set(test.args):
            operands = [Factored(self.word(each, test.width)) for each in test.args]
            order = LaneOperation(_ORDERS[test.operator], test.width, operands)
            return order.word(result=int(then is test.args[1]))
        choice = (self._mask_of(bit) * 2)[: width // 32]
        arms = self.word(otherwise, width), self.word(then, width)
        return _operation(Opcode.BLEND, width, *arms, choice)

    def _mask_of(self, bit: Term) -> Word:
        """All ones where the bit's comparison holds, or else where the bit is set."""
        if not (test := _comparison_in(bit)):
            return _sum(32, [Factored(self.word(bit, 32), -1)])
        width, opcode = (
            test.width,
            Opcode.EQUAL if test.operator is Operator.EQUAL else Opcode.GREATER,
        )
        a, b = (self.word(each, width) for each in test.args)
        if test.operator is Operator.BELOW:
            a, b = (_operation(Opcode.XOR, width, each, constant=1 << width - 1) for each in (a, b))
        return _operation(opcode, width, b, a)


def _is_inverted(bit: Term) -> bool:
    """Whether it is set where its comparison does not hold."""
    return bit.operator is Operator.LOW and bool(_comparison_in(bit) and bit.args[0].value)


def _comparison_in(bit: Term) -> Term | None:
    """An unsigned one of 64 bits is spelled as the borrow of a difference, or as its inverse."""
    if bit.operator is not Operator.LOW:
        return bit if bit.operator in _COMPARISONS else None
    column = bit.args[0]
    is_borrow = (column.value, *column.coefficients) in ((0, -1), (1, 1))
    if not is_borrow or column.args[0].operator is not Operator.QUOTIENT:
        return None
    difference = column.args[0].args[0]
    words = {factor: term for factor, term in difference.entries if term.width}
    if difference.value or len(difference.args) != 2 or words.keys() != {1, -1}:
        return None
    return Term(Operator.BELOW, 64, (words[1], words[-1]))


def _operation_of(word: Word) -> LaneOperation | None:
    """The one whose whole first result it is."""
    first = word[0]
    return (
        first.operation if isinstance(first, Computed) and first.operation.word() == word else None
    )


def _inverted_by(word: Word) -> Word | None:
    """Compilers fold an inversion into a constant, which then has mostly ones."""
    xor = _operation_of(word)
    if not xor or xor.opcode is not Opcode.XOR or 2 * xor.constant.bit_count() <= xor.width:
        return None
    words, rest = [each.word for each in xor.operands], xor.constant ^ mask(xor.width)
    return (
        _operation(Opcode.XOR, xor.width, *words, constant=rest) if rest or words[1:] else words[0]
    )


def _shifted(opcode: Opcode, word: Word, count: int) -> Word:
    width = 32 * len(word)
    if count == 32 and opcode is not Opcode.SAR:
        return word[1], word[0] if opcode is Opcode.ROR else 0
    if opcode is Opcode.SAR and width == 64:  # which AVX2 has only for 32 bits
        high = word[1:]
        low = (
            _shifted(Opcode.SHR, word, count) if count < 32 else _shifted(opcode, high, count - 32)
        )
        return low[0], *_shifted(opcode, high, min(count, 31))
    return _operation(opcode, width, word, constant=count) if count else word
