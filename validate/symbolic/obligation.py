"""The unit of proof."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import TRUE, Expr, variables, walk


@dataclass(frozen=True)
class Obligation:
    """`left` equals `right` wherever all of `premises` hold."""

    left: Expr
    right: Expr
    premises: tuple[Expr, ...] = ()

    @property
    def is_trivial(self) -> bool:
        return self.left is self.right

    @property
    def terms(self) -> tuple[Expr, ...]:
        return (self.left, self.right, *self.premises)

    @cached_property
    def nodes(self) -> list[Expr]:
        """Each once, arguments first."""
        return list(walk(self.terms))

    @property
    def negation(self) -> tuple[Expr, ...]:
        """The conditions that a counterexample meets."""
        return (self.left.ne(self.right), *self.premises)

    def is_broken_by(self, values: Mapping[str, int]) -> bool:
        """A variable without a value is 0."""
        return all(evaluate(self.negation, values))

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> Obligation:
        left, right, *premises = map(rewrite, self.terms)
        return Obligation(left, right, tuple(each for each in premises if each is not TRUE))

    def given(self, facts: Iterable[Expr]) -> Obligation:
        """With those of `facts` that bear on it, directly or through one another."""
        waiting = {fact: set(variables([fact])) for fact in facts if fact not in self.premises}
        reached = set(variables(self.terms)) if waiting else set()
        premises = list(self.premises)
        while related := [fact for fact, names in waiting.items() if names & reached]:
            premises += related
            reached.update(*map(waiting.pop, related))
        return Obligation(self.left, self.right, tuple(premises))


def evaluate(terms: Iterable[Expr], values: Mapping[str, int]) -> list[int]:
    """A variable without a value is 0."""
    roots = list(terms)
    return evaluator(roots)({each.name: values.get(each.name, 0) for each in variables(roots)})
