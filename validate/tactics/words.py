"""Sums, carries, products and bitwise logic, in whatever order a compiler or the search left them.

Inner values that agree on a few inputs are compared by their normal forms, bottom up, and merged.
No solver is asked, so the time grows in step with the programs.
"""

from collections.abc import Sequence
from functools import partial

from stoke.isa.bitvector.expr import Expr, walk
from stoke.validate.algebra.carries import CarryRing
from stoke.validate.algebra.normal_forms import NormalForms
from stoke.validate.algebra.thresholds import Thresholds
from stoke.validate.concrete.guesses import Guesser
from stoke.validate.symbolic.limits import limits_of
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.tactics.merging import merged
from stoke.validate.verdict import Meter

_SAMPLES = 16
_MOST_PASSES = 3


class WordProver:
    """For equations among `terms`, and terms over the same variables, wherever `facts` hold."""

    def __init__(self, terms: Sequence[Expr], facts: Sequence[Expr], spend: Meter) -> None:
        self._facts, self._spend = facts, spend
        self._ring = CarryRing(spend)
        self._fresh_forms = partial(NormalForms, list(walk(terms)), limits_of(facts), self._ring)
        self._forms = self._fresh_forms()
        self._thresholds = Thresholds(spend)

    def are_equal(self, a: Expr, b: Expr) -> bool:
        """False if that does not follow."""
        return a is b or self._thresholds.are_equal(a, b) or self._forms.are_equal(a, b)

    def simplified(self, obligations: Sequence[Obligation]) -> list[Obligation]:
        """Each with equal terms merged, which leaves it trivial if it is proved."""
        sides = [term for each in obligations for term in (each.left, each.right)]
        samples = Guesser(sides, self._facts, (), seed=0).uniform(_SAMPLES)
        for _ in range(_MOST_PASSES):
            learned = len(self._ring.equations)
            obligations = [
                Obligation(each.left, each.left) if self.are_equal(each.left, each.right) else each
                for each in merged(obligations, samples, self.are_equal, self._spend)
            ]
            if all(each.is_trivial for each in obligations) or len(self._ring.equations) == learned:
                break
            self._forms = self._fresh_forms()
        return list(obligations)
