"""Flags as terms that are 0 or 1."""

from collections.abc import Callable

from stoke.isa.bitvector.expr import Expr, const, substitution
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.operands import Category
from stoke.isa.forms.registers import FLAGS
from stoke.isa.forms.roles import Port
from stoke.isa.ir.graph import Node, Value
from stoke.isa.semantics.conditions import CONDITIONS, opposite
from stoke.search.terms.expressions import NoTerm
from stoke.search.terms.logic import TermBuilder
from stoke.search.terms.sums import Addends, whole
from stoke.search.terms.term import Operator, Term

# The sign of the second operand, and the flag that comes in and goes out with that sign.
ADDITIONS = {
    "add": (1, None),
    "adc": (1, "cf"),
    "adcx": (1, "cf"),
    "adox": (1, "of"),
    "sub": (-1, None),
    "cmp": (-1, None),
    "sbb": (-1, "cf"),
}

_FLAG_TESTS = {"o": "of", "b": "cf", "e": "zf", "s": "sf"}
_COMPARISONS = {  # and whether the operands change places, and the answer is inverted
    "e": (Operator.EQUAL, False, False),
    "b": (Operator.BELOW, False, False),
    "be": (Operator.BELOW, True, True),
    "l": (Operator.LESS, False, False),
    "le": (Operator.LESS, True, True),
}


class Conditions:
    """Its methods raise `NoTerm`."""

    def __init__(self, builder: TermBuilder, operand: Callable[[Node, Port], Term]) -> None:
        self._builder, self._operand = builder, operand
        self._flags: dict[Value, Term] = {}

    def addends(self, node: Node) -> Addends:
        (sign, flag), width = ADDITIONS[node.pattern.mnemonic], node.pattern.form.kinds[0].width
        words = [self._operand(node, 0), self._operand(node, 1)]
        words = [whole(each) for each in words] if width == 32 else words
        addends = [(1, words[0]), (sign, words[1])]
        return [*addends, (sign, self._flag(node.inputs[flag], flag))] if flag else addends

    def tested_by(self, node: Node) -> Term:
        """For a `cmov` or a `set`."""
        code = node.pattern.mnemonic.removeprefix("cmov").removeprefix("set")
        flags = {flag: node.inputs[flag] for flag in FLAGS if flag in node.inputs}
        if CONDITIONS.index(code) % 2:
            return self._builder.invert(self._condition(opposite(code), flags))
        return self._condition(code, flags)

    def _condition(self, code: str, flags: dict[str, Value]) -> Term:
        if code in _FLAG_TESTS:
            return self._flag(flags[_FLAG_TESTS[code]], _FLAG_TESTS[code])
        source, *others = {value.producer for value in flags.values()}
        if others or source is None:
            raise NoTerm
        return self._compared(code, source)

    def _flag(self, value: Value, flag: str) -> Term:
        if value not in self._flags:
            node = value.producer
            if node is None or node.touches_memory:
                raise NoTerm
            self._flags[value] = self._by_cases(node, flag) or self._computed(node, flag)
        return self._flags[value]

    def _computed(self, node: Node, flag: str) -> Term:
        mnemonic, kinds = node.pattern.mnemonic, node.pattern.form.kinds
        if mnemonic in ADDITIONS and kinds[0].width == 64:
            sign, carry = ADDITIONS[mnemonic]
            if flag == carry or (flag, carry, sign) == ("cf", None, 1):
                return self._builder.add(self.addends(node))[1]
        if (mnemonic, flag) == ("neg", "cf") and kinds[0].width >= 32:
            operands = self._builder.constant(0), self._operand(node, 0)
            return self._builder.compare(Operator.BELOW, *operands, kinds[0].width)
        return self._compared(next((c for c, f in _FLAG_TESTS.items() if f == flag), ""), node)

    def _compared(self, code: str, node: Node) -> Term:
        builder, mnemonic, kinds = self._builder, node.pattern.mnemonic, node.pattern.form.kinds
        if mnemonic not in ("cmp", "sub", "test") or kinds[0].width < 32 or node.touches_memory:
            raise NoTerm
        a, b = self._operand(node, 0), self._operand(node, 1)
        if mnemonic == "test":
            if a is not b:
                raise NoTerm
            b, code = builder.constant(0), "l" if code == "s" else code
        if code not in _COMPARISONS:
            raise NoTerm
        operator, is_swapped, is_inverted = _COMPARISONS[code]
        bit = builder.compare(operator, *((b, a) if is_swapped else (a, b)), kinds[0].width)
        return builder.invert(bit) if is_inverted else bit

    def _by_cases(self, node: Node, flag: str) -> Term | None:
        """If the operands depend on one bit at most, as when `add al, 255` restores a carry."""
        builder, form = self._builder, node.pattern.form
        (meaning,) = (each.value for each in form.effect.writes if each.target == flag)
        cases, bits = (dict[Expr, Expr](), dict[Expr, Expr]()), set[Term]()
        for parameter in form.parameters:
            if parameter.kind.category not in (Category.GENERAL, Category.IMMEDIATE):
                return None
            word = self._operand(node, parameter.position)
            choice = builder.choice(word)
            bits.update(choice[:1] if choice else ())
            for case, each in zip(cases, choice[1:] if choice else (word, word), strict=True):
                if not each.is_constant:
                    return None
                case[parameter.variable] = const(each.value, parameter.variable.width)
        then, otherwise = (substitution(case)(meaning) for case in cases)
        if len(bits) > 1 or then.op is not Op.CONST or otherwise.op is not Op.CONST:
            return None
        outcomes = builder.constant(then.value), builder.constant(otherwise.value)
        return builder.select(bits.pop() if bits else outcomes[0], *outcomes, 64)
