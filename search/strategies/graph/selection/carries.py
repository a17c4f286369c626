"""Selection for multi-word sums: their columns are covered with chains of carries.

A row is the products of one factor in successive columns. Its low and high halves are two chains,
which ADX can run side by side. A chain ends where the bounds show that nothing is carried.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from stoke.isa.forms.features import Feature, Features
from stoke.search.strategies.graph.nodes import SchedulingGraph, Variant, VirtualRegister
from stoke.search.strategies.graph.selection.columns import Column, Summand, columns_of
from stoke.search.strategies.graph.selection.policy import Policy
from stoke.search.strategies.graph.templates import flag_mask, on_itself, scalar
from stoke.search.terms.term import WORD, Operator, Term

CARRY, OVERFLOW = flag_mask(["cf"]), flag_mask(["of"])

_Operand = Callable[[], VirtualRegister]  # placed when it is called, and leaves the flags alone
_Layer = dict[Column, _Operand]
_Row = dict[Column, Summand]


class CarrySelector:
    """`word` gives the low word of any term times a factor. What `arrivals` shows to come late
    in a loop's round is added last."""

    def __init__(
        self,
        graph: SchedulingGraph,
        policy: Policy,
        features: Features,
        terms: Sequence[Term],
        word: Callable[[Term, int, int], VirtualRegister],
        arrivals: Mapping[str, float],
    ) -> None:
        self._graph, self._policy, self._features, self._word = graph, policy, features, word
        self.columns = columns_of(terms)
        self._unfinished = (1 << len(self.columns)) - 1
        self._words = {each.args[0] for each in terms if each.operator is Operator.LOW}
        self._unread = {c for term, c in self.columns.items() if term not in self._words}
        self._awaits: dict[Term, int] = {}
        ready: dict[Term, float] = {}
        for term in terms:
            self._awaits[term] = self.columns[term].bit if term in self.columns else 0
            is_entry = term.operator is Operator.ENTRY
            ready[term] = arrivals.get(str(term.ports[0]), 0) if is_entry else 0
            for each in term.args:
                self._awaits[term] |= self._awaits[each]
                ready[term] = max(ready[term], ready[each] * (term.operator is not Operator.LOAD))
        for column in self.columns.values():
            column.summands.sort(key=lambda each: ready[each.term])
        self._products: dict[object, tuple[_Operand, _Operand]] = {}
        self._fillers: dict[Column, tuple[Summand, VirtualRegister]] = {}

    def finished(self, term: Term) -> Column:
        self._finish(self.columns[term])
        return self.columns[term]

    def total(self, column: Column) -> VirtualRegister:
        if column.carry:
            (sign, flag), graph, column.carry = column.carry, self._graph, None
            setter = scalar("setb" if flag.flags == CARRY else "seto", 8, 1)
            node = graph.node(Variant(setter, (graph.constant(0),), (flag,)))
            (column.total,) = graph.place_beside_flags(node).outputs
            if sign < 0:
                column.total = graph.emit(Variant(scalar("neg", 64, 1), (column.total,)))
        return column.total or self._graph.constant(0)

    def _finish(self, column: Column) -> None:
        if not self._unfinished & column.bit:
            return
        for child in column.children:
            self._finish(child)
        for summand in list(column.summands):
            if summand in column.summands and self._awaits[summand.term] & self._unfinished:
                for term in summand.factors or [summand.term]:
                    self._word(term, 1, 0)
        while column.summands or (column.constant and not column.is_quotient):
            if products := [each for each in column.summands if each.factors]:
                self._add_row(column, *self._next_row(column, products))
            else:
                self._add_words(column)
        for each in column.path:
            is_waiting = any(child.bit & self._unfinished for child in each.children)
            if is_waiting or each.summands or (each.constant and not each.is_quotient):
                break
            self._unfinished &= ~each.bit

    def _next_row(self, start: Column, products: list[Summand]) -> tuple[Term, _Row]:
        """One that ends low carries least far. Rows that share a factor can share rdx too."""
        longest = self._policy.pick("row", 64, 1, 2) if Feature.BMI2 in self._features else 1
        path, ranked = list(start.path), []
        for first in products:
            factors = self._policy.pick("factor", first.factors[::-1], first.factors)
            rows = {f: self._row(start, first, f, longest) for f in factors if not f.is_constant}
            factor = max(rows, key=lambda each: len(rows[each]))
            reach, number = path.index(list(rows[factor])[-1]), first.term.number
            rank = self._policy.pick(
                "products", (reach, factor.number), (number,), (factor.number,)
            )
            ranked.append((rank, factor, rows[factor]))
        return min(ranked, key=lambda each: each[0])[1:]

    def _ready(self, column: Column) -> list[Summand]:
        return [s for s in column.summands if not self._awaits[s.term] & self._unfinished]

    def _ready_words(self, column: Column, sign: int) -> list[Summand]:
        """A word that comes late had better be added after the products."""
        ready = self._ready(column)
        if sum(bool(each.factors) for each in ready) > 1 and self._policy.pick("words last", 1, 0):
            ready = [each for each in ready if each.term.operator is Operator.LOAD]
        return [each for each in ready if not each.factors and each.sign == sign]

    def _value(self, summand: Summand) -> VirtualRegister:
        return self._word(summand.term, summand.scale, summand.offset)

    def _prepare(self, start: Column, sign: int, layers: Sequence[_Layer]) -> None:
        """Computes the words that the chains may take along: nothing can be once they run."""
        self._fillers = {}
        for column in start.path:
            if column.carry:
                self.total(column)
            if not column.total and (words := self._ready_words(column, 1)):
                column.total = self._value(words[0])
                column.take(words[0])
            has_room = any(column not in layer for layer in layers)
            if has_room and (words := self._ready_words(column, sign)):
                self._fillers[column] = words[0], self._value(words[0])

    def _add_words(self, start: Column) -> None:
        if not (start.total or start.carry) and start.summands:
            self._prepare(start, 1, ())
        if start.summands or start.constant:
            sign = max((each.sign for each in start.summands), default=1)
            self._prepare(start, sign, [{}])
            operand = self._filler(start, sign)
            self._chain(start, {start: lambda: operand} if operand else {}, sign)

    def _add_row(self, start: Column, factor: Term, row: _Row) -> None:
        first = row[start]
        layers: tuple[_Layer, _Layer] = {}, {}
        for column, product in row.items():
            assert column.parent
            low, high = self._halves(factor, product)
            layers[column in layers[0]][column], layers[0][column.parent] = low, high
        self._prepare(start, first.sign, [each for each in layers if each])
        for column, product in row.items():
            column.take(product)
        styles = [self._in_turn]
        if layers[1] and any(column.total for column in list(layers[0])[1:]):
            has_adx = Feature.ADX in self._features and first.sign > 0
            styles = [self._side_by_side] * has_adx + [self._summed_first, self._in_turn]
        style = self._policy.pick(("style", first.factors[1].is_constant), *styles)
        style(start, layers, first.sign)

    def _row(self, start: Column, first: Summand, factor: Term, longest: int) -> _Row:
        row = {start: first}
        for column in list(start.path)[1:]:
            alike = (s for s in self._ready(column) if factor in s.factors and s.sign == first.sign)
            if len(row) < longest and (product := next(alike, None)):
                row[column] = product
        return row

    def _halves(self, factor: Term, product: Summand) -> tuple[_Operand, _Operand]:
        key = product.term, product.scale
        if key not in self._products:
            graph, other = self._graph, product.factors[product.factors[0] is factor]
            inputs = self._word(factor, 1, 0), self._word(other, 1, 0)
            is_power = other.is_constant and other.value.bit_count() == 1
            if is_power and self._policy.pick("powers of two", True, False):
                shift = other.value.bit_length() - 1
                low = self._word(factor, other.value, 0)
                high = graph.emit(Variant(scalar("shr", 64, 1, 64 - shift), inputs[:1]))
                self._products[key] = lambda: low, lambda: high
            else:
                variants = [Variant(scalar("mul", 64, 1), inputs)]
                if Feature.BMI2 in self._features:
                    variants.insert(0, Variant(scalar("mulx", 64, 3), inputs))
                node = graph.node(*variants)
                if len(variants) == 1:
                    graph.place(node)
                self._products[key] = (
                    lambda: graph.place(node).outputs[0],
                    lambda: graph.place(node).outputs[1],
                )
        return self._products[key]

    def _in_turn(self, start: Column, layers: Sequence[_Layer], sign: int) -> None:
        for layer in layers:
            self._chain(start, layer, sign)

    def _summed_first(self, start: Column, layers: Sequence[_Layer], sign: int) -> None:
        """The row on its own, where a high half always has room for the carry."""
        row, carry = dict(layers[0]), None
        for column, high in layers[0].items():
            if column in layers[1] or carry:
                operands = high(), layers[1][column]() if column in layers[1] else self._zero
                total, carry = self._add(operands, carry, 1, may_carry=column in layers[1])
                row[column] = partial(lambda word: word, total)
        self._chain(start, row, sign)

    def _side_by_side(self, start: Column, layers: Sequence[_Layer], sign: int) -> None:
        """The high halves are carried in CF and the low halves in OF. Neither chain has a gap."""
        cleared = self._graph.node(Variant(on_itself("xor", 32)), flags=(CARRY, OVERFLOW))
        carries: list[VirtualRegister | None] = [*self._graph.place(cleared).flags]
        for column in start.path:
            for k in self._policy.pick("first of two chains", (0, 1), (1, 0)):
                operand = layers[k][column]() if column in layers[k] else None
                is_empty = not (column.total or column.carry)
                if carries[k] in cleared.flags and (is_empty or not operand):
                    self._step(column, operand, None, sign)
                else:
                    goes_on = any(each in layers[k] for each in list(column.path)[1:])
                    carries[k] = self._step(column, operand, carries[k], sign, goes_on)

    def _chain(self, start: Column, layer: _Layer, sign: int) -> None:
        carry = None
        for column in start.path:
            carry = self._step(column, layer[column]() if column in layer else None, carry, sign)

    def _filler(self, column: Column, sign: int) -> VirtualRegister | None:
        if column in self._fillers:
            summand, word = self._fillers.pop(column)
            column.take(summand)
            return word
        unfinished = [each for each in column.children if each.bit & self._unfinished]
        if column.is_quotient or not column.constant or len(unfinished) > 1:
            return None
        amount = column.constant if sign > 0 else WORD - column.constant
        column.add_constant(-sign * amount)
        column.count(sign, amount)
        return self._graph.constant(amount)

    def _step(
        self,
        column: Column,
        operand: VirtualRegister | None,
        carry: VirtualRegister | None,
        sign: int,
        keeps_carry: bool = False,
    ) -> VirtualRegister | None:
        """Adds to the column, and returns what that carries."""
        if not (operand or carry):
            return None
        operand = operand or self._filler(column, sign)
        if not (column.total or column.carry):
            if not carry and sign > 0:
                column.total = operand
                return None
            if carry and not (operand or keeps_carry) and (sign > 0 or not column.parent):
                column.carry = sign, carry
                return None
        operands = self.total(column), operand or self._zero
        is_last = column in self._unread and not (column.summands or column.constant)
        if sign < 0 and not carry and is_last and not column.children and column.parent:
            compare = Variant(scalar("cmp", 64, 2), operands)
            return self._graph.place(self._graph.node(compare, flags=[CARRY])).flags[0]
        column.total, carry = self._add(
            operands, carry, sign, may_carry=column.may_carry or keeps_carry
        )
        return carry

    def _add(
        self,
        operands: tuple[VirtualRegister, VirtualRegister],
        carry: VirtualRegister | None,
        sign: int,
        *,
        may_carry: bool,
    ) -> tuple[VirtualRegister, VirtualRegister | None]:
        flag = carry.flags if carry else CARRY
        mnemonic = (("sub", "sbb"), ("add", "adox" if flag == OVERFLOW else "adc"))[sign > 0][
            bool(carry)
        ]
        template = scalar(mnemonic, 64, 2)
        variant = Variant(template, operands, (carry,) if carry else ())
        node = self._graph.place(self._graph.node(variant, flags=[flag] * may_carry))
        return node.outputs[0], node.flags[0] if may_carry else None

    @property
    def _zero(self) -> VirtualRegister:
        return self._graph.constant(0)
