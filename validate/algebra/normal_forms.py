"""Each term as a sum, or as a form of logic, at a cost that does not grow with its past."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from stoke.isa.bitvector.expr import Expr, walk
from stoke.isa.bitvector.operators import Op, mask
from stoke.validate.algebra import logic
from stoke.validate.algebra.carries import CarryRing
from stoke.validate.algebra.cases import is_multiple_either_way
from stoke.validate.algebra.logic import Form
from stoke.validate.algebra.polynomial import Polynomial
from stoke.validate.algebra.translation import Cuts, Translation
from stoke.validate.algebra.words import Words

_LONGEST_SUM = 256
_LONGEST_FORM = 48
_WORD, _NARROWEST_LANE = 64, 32

_WIRES = frozenset({Op.CONST, Op.NOT, Op.EXTRACT, Op.CONCAT, Op.ZEXT, Op.SEXT})
_LOGIC = frozenset({Op.AND, Op.OR, Op.XOR, Op.ITE})


class NormalForms(Translation):
    """`limits` gives the greatest value of some terms, on the inputs that count.

    `nodes` are those that will be asked about, or at least like them.
    """

    def __init__(self, nodes: Sequence[Expr], limits: Mapping[Expr, int], ring: CarryRing) -> None:
        super().__init__(_lanes(nodes, limits), ring)
        self._limits, self._words = limits, Words(ring)
        self._compared_widths = {node.args[0].width for node in nodes if node.op is Op.ULT}
        self._forms: dict[Expr, Form] = {}
        self._is_wire: dict[Expr, bool] = {}  # of each term that was visited
        self._other_sums: dict[Expr, Polynomial] = {}  # of an equal term, which it may replace
        self._bits: dict[int, set[Hashable]] = defaultdict(set)  # sums that are 0 or 1, by modulus

    def are_equal(self, a: Expr, b: Expr) -> bool:
        """False if that does not follow."""
        self._visit(a)
        self._visit(b)
        words, modulus = self._words, 1 << a.width
        is_logic = all(self._is_wire[each] or each in self._forms for each in (a, b))
        if is_logic and words.is_zero(logic.exclusive_or(self._form(a), self._form(b))):
            return True
        gap = (self.congruent(a) - self.congruent(b)) % modulus
        is_worth_more = a.width > 1 and a.op is not Op.CONST  # samples often agree by chance
        if not (gap.terms and is_worth_more):
            return not gap.terms
        if not (words.is_multiple(gap, modulus) or is_multiple_either_way(words, gap, modulus)):
            return False
        self._other_sums[a] = self.congruent(b)
        return True

    def congruent(self, root: Expr) -> Polynomial:
        if root not in self._is_wire:
            self._visit(root)
        if root not in self._values:
            for node in walk([root], skip=lambda x: x in self._values or self._is_one_atom(x)):
                self._keep(node, self._translate(node))
            if root not in self._values:
                self._keep(root, self._words.value_of(self._form(root)))
        return self._values[root]

    def unsigned(self, node: Expr) -> Polynomial:
        value = super().unsigned(node)
        return value.within(0, self._limits[node]) if node in self._limits else value

    def _visit(self, root: Expr) -> None:
        """Gives each operation the form that suits it. Wires have both, so theirs can wait."""
        for node in walk([root], skip=self._is_wire.__contains__):
            self._is_wire[node] = self._only_moves_bits(node)
            if self._is_wire[node]:
                continue
            if node.op not in _LOGIC:
                self._keep(node, self._translate(node))
            elif total := self._sum_of_carries(node) or self._sum_of_fields(node):
                self._keep(node, total)
            else:
                self._keep_form(node, self._logic(node))

    def _only_moves_bits(self, node: Expr) -> bool:
        match node.op, node.args:
            case Op.AND | Op.SHL, (_, Expr(op=Op.CONST)):
                return True
            case Op.OR | Op.XOR | Op.ADD, (a, b):
                return not self._ones(a) & self._ones(b)
        return node.op in _WIRES

    def _is_one_atom(self, node: Expr) -> bool:
        """Logic is, and so is a rotation: as a sum it would bring its word's whole past along."""
        if not self._is_wire[node]:
            return True
        if node.op not in (Op.OR, Op.XOR, Op.CONCAT):
            return False
        literals = [literal for term in self._form(node) for literal in term]
        return len(literals) > 1 and len({each.word for each in literals}) == 1

    def _keep(self, node: Expr, value: Polynomial) -> None:
        self.ring.charge(value)
        if len(value.terms) > _LONGEST_SUM:
            value = self.ring.named(self.ring.remainder(value, 1 << node.width))
        self._values[node] = value
        if node.op is Op.ZEXT and self._ones(node) <= 1:
            self._bits[1 << node.width].add((value % (1 << node.width)).key)

    def _keep_form(self, node: Expr, form: Form) -> None:
        self.ring.charge_for(len(form))
        self._forms[node] = self._words.shortened(form) if len(form) > _LONGEST_FORM else form

    def _variable(self, node: Expr) -> Polynomial:
        return self._limbs(node, lambda part: self._limits.get(part, mask(part.width)))

    def _translate(self, node: Expr) -> Polynomial:
        match node.op, node.args:
            case Op.MUL, (a, b) if b.op is not Op.CONST:
                return self.ring.product(self._operand(a), self._operand(b))
            case Op.EXTRACT, (x,) if (value := self.congruent(x)).high - value.low < 1 << x.width:
                return self.ring.floor(value, 1 << node.value)
            case Op.AND, (x, Expr(op=Op.CONST, value=kept)):
                return self._masked(self.congruent(x), kept)
            case Op.OR | Op.XOR, (a, b):  # of fields that do not overlap, so that nothing carries
                return (self.unsigned(a) + self.unsigned(b)).within(0, self._ones(node))
            case Op.ADD, (a, b):
                return self._summand(a) + self._summand(b)
            case Op.SUB, (a, b):
                return self._summand(a) - self._summand(b)
        return super()._translate(node)

    def _summand(self, node: Expr) -> Polynomial:
        """The ring must learn now that it fits its width: a carry will ask, without its bounds."""
        value = self.congruent(node)
        if node.width in self._compared_widths and value.high - value.low < 4 << node.width:
            self.unsigned(node)
        return value

    def _operand(self, node: Expr) -> Polynomial:
        return self.signed(node.args[0]) if node.op is Op.SEXT else self.unsigned(node)

    def _sum_of_carries(self, node: Expr) -> Polynomial | None:
        """Of `a | b` or `a ^ b`, for two bits that are never both set."""
        if node.op not in (Op.OR, Op.XOR) or self._ones(node) > 1:
            return None
        a, b = node.args
        total = self.unsigned(a) + self.unsigned(b)
        if self._are_halves_of_a_carry(a, b) or self._are_halves_of_a_carry(b, a):
            return total.within(0, 1)
        bit = self._words.ring.as_bit(total)
        return bit if bit and bit.high <= 1 else None

    def _sum_of_fields(self, node: Expr) -> Polynomial | None:
        """Of `a | b`, where a bound shows that `b` fits below the lowest bit that `a` can have."""
        for a, b in (node.args, node.args[::-1]) if node.op is Op.OR else ():
            room = self._ones(a) & -self._ones(a)
            if room > 1 and self.unsigned(b).high < room:
                return (self.unsigned(a) + self.unsigned(b)).within(0, self._ones(a) + room - 1)
        return None

    def _are_halves_of_a_carry(self, first: Expr, second: Expr) -> bool:
        """As `adc` and `sbb` spell it. Bounds mostly show as much, but take longer."""
        if not (first.op is second.op is Op.ULT and first.args[0].width == second.args[0].width):
            return False
        a, b, c = map(self.congruent, (*first.args, second.args[0]))
        modulus = 1 << first.args[0].width
        if first.args[0] is second.args[1]:  # a < b, so a + 1 does not wrap
            totals = (c, self._other_sums.get(second.args[0], c))
            return any(((each - a) % modulus).key in self._bits[modulus] for each in totals)
        is_difference = not ((a - b - c) % modulus).terms  # a < b, so a - b is not 0
        return is_difference and self._ones(second.args[1]) <= 1

    def _form(self, root: Expr) -> Form:
        if root not in self._forms:
            for node in walk([root], skip=lambda x: x in self._forms or not self._is_wire[x]):
                self._keep_form(node, self._logic(node))
            if root not in self._forms:
                self._forms[root] = self._form_of_sum(root)
        return self._forms[root]

    def _form_of_sum(self, node: Expr) -> Form:
        form = self._words.form_of(self._values[node], node.width)
        return logic.both(form, logic.constant(self._ones(node)))

    def _logic(self, node: Expr) -> Form:
        form, width = self._form, node.width
        match node.op, node.args:
            case Op.NOT, (x,):
                return logic.exclusive_or(form(x), logic.constant(mask(width)))
            case Op.EXTRACT | Op.ZEXT, (x,):
                return logic.moved(form(x), node.value, width)
            case Op.SHL, (x, count):
                return logic.moved(form(x), -min(count.value, width), width)
            case Op.CONCAT, (high, low):
                return logic.exclusive_or(logic.moved(form(high), -low.width, width), form(low))
            case Op.SEXT, (x,):
                above = logic.constant(mask(width) ^ mask(x.width))
                return logic.exclusive_or(logic.both(self._spread(x.sign, width), above), form(x))
            case Op.XOR | Op.ADD, (a, b):
                return logic.exclusive_or(form(a), form(b))
            case Op.AND, (a, b):
                return self._both(form(a), form(b))
            case Op.OR, (a, b):
                odd = logic.exclusive_or(form(a), form(b))
                if self._is_wire[node]:
                    return odd
                return logic.exclusive_or(odd, self._both(form(a), form(b)))
            case Op.ITE, (condition, then, otherwise):
                change = logic.exclusive_or(form(then), form(otherwise))
                chosen = self._both(self._spread(condition, width), change)
                return logic.exclusive_or(form(otherwise), chosen)
        return logic.constant(node.value)

    def _spread(self, bit: Expr, width: int) -> Form:
        self._visit(bit)
        return self._words.form_of(-self.unsigned(bit), width)

    def _both(self, a: Form, b: Form) -> Form:
        if len(a) * len(b) > _LONGEST_FORM:
            a, b = self._words.shortened(a), self._words.shortened(b)
        return logic.both(a, b)


def _lanes(nodes: Sequence[Expr], limits: Mapping[Expr, int]) -> Cuts:
    """Where to cut variables: around the lanes of a vector, and around what has a limit."""
    cuts: dict[Expr, list[int]] = defaultdict(list)
    for node in (*nodes, *limits):
        if node.op is Op.EXTRACT and (source := node.args[0]).op is Op.VAR:
            is_lane = node.width >= _NARROWEST_LANE and node.value % node.width == 0
            if (is_lane and source.width > _WORD) or node in limits:
                cuts[source] += [node.value, node.value + node.width]
    return cuts
