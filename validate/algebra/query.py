"""An obligation as a query in integer arithmetic."""

from collections import deque

from stoke.validate.algebra.polynomial import Monomial, Polynomial, highest, numbers
from stoke.validate.algebra.ring import Fact, Ring
from stoke.validate.algebra.translation import Cuts, Translation
from stoke.validate.smt.smtlib import ABSURD, Query, symbol_for
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.verdict import Meter


def integer_query(
    obligation: Obligation,
    cuts: Cuts,
    spend: Meter,
    kind: type[Translation] = Translation,
    *,
    is_linear: bool = True,
) -> Query:
    """A model gives each variable a value, which need not break the obligation."""
    translation = kind(cuts, Ring(spend))
    difference = translation.difference(obligation.left, obligation.right)
    if not difference.lies_in(0, 0):
        translation = kind(cuts, Ring(spend, keeps_comparisons=True))
        difference = translation.difference(obligation.left, obligation.right)
    if difference.lies_in(0, 0):
        return Query("QF_LIA", ABSURD)
    facts = [Fact("(distinct {} 0)", (difference,))]
    facts += [Fact("(= {} 1)", (translation.unsigned(each),)) for each in obligation.premises]
    script = _Script(translation.ring, is_linear=is_linear)
    for variable, value in translation.variables.items():
        name = f"|{symbol_for(variable)}|"
        script.declarations.append(f"(declare-const {name} Int)")
        facts.append(Fact(f"(= {name.replace('{', '{{').replace('}', '}}')} {{}})", (value,)))
    return Query("QF_LIA" if is_linear else "QF_NIA", script.text(facts))


class _Script:
    """Declares each monomial that it meets as a bounded unknown, with all that is known of it."""

    def __init__(self, ring: Ring, *, is_linear: bool) -> None:
        self.declarations: list[str] = []
        self._ring, self._is_linear = ring, is_linear
        self._names: dict[Monomial, str] = {}
        self._pending: deque[Fact] = deque()

    def text(self, facts: list[Fact]) -> str:
        self._pending += facts
        assertions: dict[Fact, str] = {}
        while self._pending:
            if (fact := self._pending.popleft()) not in assertions:
                assertions[fact] = f"(assert {fact.template.format(*map(self._sum, fact.values))})"
        return "\n".join([*self.declarations, *dict.fromkeys(assertions.values())])

    def _sum(self, value: Polynomial) -> str:
        terms = [
            self._name(monomial)
            if factor == 1
            else f"(* {_numeral(factor)} {self._name(monomial)})"
            for monomial, factor in value.variable_terms
        ]
        if value.offset or not terms:
            terms.append(_numeral(value.offset))
        return terms[0] if len(terms) == 1 else f"(+ {' '.join(terms)})"

    def _name(self, monomial: Monomial) -> str:
        if monomial not in self._names:
            self._names[monomial] = name = "*".join(f"n.{each}" for each in numbers(monomial))
            self.declarations.append(f"(declare-const {name} Int)")
            self._pending.append(Fact(f"(<= 0 {name} {highest(monomial)})", ()))
            self._pending += _definition(monomial) + self._ring.facts.get(monomial, [])
            if len(monomial) > 1 and not self._is_linear:
                factors = " ".join(self._name((atom,)) for atom in monomial)
                self._pending.append(Fact(f"(= {name} (* {factors}))", ()))
        return self._names[monomial]


def _definition(monomial: Monomial) -> list[Fact]:
    atom = monomial[0]
    if len(monomial) > 1 or atom.dividend is None:
        return []
    quotient = Polynomial.of(atom)
    if atom.high == 1:
        return [Fact(f"(= {{}} (ite (< {{}} {atom.divisor}) 0 1))", (quotient, atom.dividend))]
    return [Fact(f"(<= 0 {{}} {atom.divisor - 1})", (atom.dividend - quotient * atom.divisor,))]


def _numeral(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"
