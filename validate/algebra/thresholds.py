"""Networks of minima and maxima, by the zero-one principle.

For any threshold, whether such a term reaches it is a Boolean function of whether its inputs do.
Two terms with the same function are equal, since some threshold lies between any two values.
"""

from stoke.isa.bitvector.expr import Expr
from stoke.isa.bitvector.operators import Op
from stoke.validate.algebra.diagram import ZERO, Diagrams, TooLarge
from stoke.validate.symbolic.terms import order_of
from stoke.validate.verdict import Meter

_MOST_INPUTS = 256  # a diagram is as deep


class Thresholds:
    def __init__(self, spend: Meter) -> None:
        self._spend = spend
        self._forget()

    def are_equal(self, a: Expr, b: Expr) -> bool:
        """False if that does not follow."""
        order = order_of(a)
        if order is None or order is not order_of(b):
            return False
        try:
            return self._function(a, order) == self._function(b, order)
        except TooLarge:
            self._forget()
            return False

    def _forget(self) -> None:
        self._diagrams, self._inputs = Diagrams(self._spend), 0
        self._functions: dict[tuple[Expr, Op], int] = {}

    def _function(self, root: Expr, order: Op) -> int:
        known, pending = self._functions, [root]
        while pending:
            node = pending[-1]
            parts = (*node.args[0].args, *node.args[1:]) if order_of(node) is order else ()
            if missing := [each for each in parts if (each, order) not in known]:
                pending += missing
            elif (pending.pop(), order) not in known:
                chosen = self._choice(*(known[each, order] for each in parts)) if parts else None
                known[node, order] = self._input() if chosen is None else chosen
        return known[root, order]

    def _choice(self, a: int, b: int, then: int, otherwise: int) -> int | None:
        """Of `then if a < b else otherwise`. A threshold that does not part a and b tells nothing
        of their order, so there both choices must agree.
        """
        diagrams = self._diagrams
        if diagrams.choose(diagrams.differ(a, b), ZERO, diagrams.differ(then, otherwise)) != ZERO:
            return None
        return diagrams.choose(a, otherwise, then)

    def _input(self) -> int:
        self._inputs += 1
        if self._inputs > _MOST_INPUTS:
            raise TooLarge
        return self._diagrams.variable(self._inputs)
