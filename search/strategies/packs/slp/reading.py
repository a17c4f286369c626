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
    Dword,
    Factored,
    InMemory,
    InRegister,
    LaneGraph,
    LaneOperation,
    LaneOperator,
    Word,
    constant_word,
)
from stoke.search.strategies.packs.slp.words import (
    inverted_by,
    multiple_of,
    operation_on,
    producer_of,
    product_of,
    shifted,
    sum_of,
)
from stoke.search.terms.logic import BITWISE as FOLDS
from stoke.search.terms.term import Operator, Term, TermGraph

_COMPARISONS = (Operator.EQUAL, Operator.LESS, Operator.BELOW)
_READ_HIGH_BITS = (Operator.SHR, Operator.SAR, Operator.ROR, Operator.FUNNEL, *_COMPARISONS)
_ORDERS = {Operator.LESS: LaneOperator.ORDER_SIGNED, Operator.BELOW: LaneOperator.ORDER_UNSIGNED}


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
                return sum_of(32, [Factored(ones, 1 if is_inverted else -1)], is_inverted)
            case Operator.LOW:
                return self._column(args[0], width)
            case Operator.AND | Operator.OR | Operator.XOR:
                return self._bitwise(term, width)
            case Operator.SHR | Operator.SAR | Operator.ROR:
                return shifted(
                    LaneOperator[term.operator.name], self.word(args[0], width), term.value
                )
            case Operator.FUNNEL:
                high = sum_of(width, [Factored(self.word(args[0], width), 1 << width - term.value)])
                low = shifted(LaneOperator.SHR, self.word(args[1], width), term.value)
                return operation_on(LaneOperator.OR, width, high, low)
            case Operator.SELECT:
                return self._selected(term, width)
            case Operator.OUTPUT if (
                machine := args[0].instruction
            ) and machine.mnemonic == "movsxd":
                low = self.word(args[0].args[0], 32)
                return *low, *shifted(LaneOperator.SAR, low, 31)
        machine = args[0].instruction if term.operator is Operator.OUTPUT else None
        raise NoDataflow(f"no lane does `{machine.form.name if machine else term}`")

    def _column(self, column: Term, width: int) -> Word:
        addends = []
        for factor, term in column.entries:
            parts = [Factored(self.word(term, width))] if term.width else self._factors(term, width)
            for word, times in parts:
                addends += multiple_of(word, signed(factor * times, width))
        return sum_of(width, addends, column.value)

    def _factors(self, product: Term, width: int) -> list[Factored]:
        if product.operator is not Operator.PRODUCT:
            raise NoDataflow("no lane has a carry")
        return product_of(*(self._trimmed(each, width) for each in product.args))

    def _trimmed(self, term: Term, width: int) -> Word:
        """With a constant for a high half that is sure to be zero."""
        word = self.word(term, width)
        return (word[0], 0) if width == 64 and term.most <= mask(32) else word

    def _bitwise(self, term: Term, width: int) -> Word:
        """It takes in those of its kind that have no other use."""
        opcode, words, constants = LaneOperator[term.operator.name], list[Word](), []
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
        if opcode is LaneOperator.AND and len(words) == 2 and not constants:
            for inverse, other in (words, words[::-1]):
                if inverted := inverted_by(inverse):
                    return operation_on(LaneOperator.AND_NOT, width, inverted, other)
        identity = mask(width) if opcode is LaneOperator.AND else 0
        return operation_on(
            opcode, width, *words, constant=reduce(FOLDS[term.operator], constants, identity)
        )

    def _sole_operation(self, term: Term, word: Word) -> LaneOperation | None:
        operation = producer_of(word) if self._uses[term] == 1 else None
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
        return operation_on(LaneOperator.BLEND, width, *arms, choice)

    def _mask_of(self, bit: Term) -> Word:
        """All ones where the bit's comparison holds, or else where the bit is set."""
        if not (test := _comparison_in(bit)):
            return sum_of(32, [Factored(self.word(bit, 32), -1)])
        width, opcode = (
            test.width,
            LaneOperator.EQUAL if test.operator is Operator.EQUAL else LaneOperator.GREATER,
        )
        a, b = (self.word(each, width) for each in test.args)
        if test.operator is Operator.BELOW:
            a, b = (
                operation_on(LaneOperator.XOR, width, each, constant=1 << width - 1)
                for each in (a, b)
            )
        return operation_on(opcode, width, b, a)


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
