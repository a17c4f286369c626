"""Inputs by trial, for what a solver is slow to find.

A lost carry in a sum of products shows on a few inputs in a hundred with edge values in them,
while the steps that can prove such sums do not know what a product is.
"""

import random
from collections.abc import Iterator, Sequence

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import Expr, variables, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.machine.values import Values
from stoke.validate.verdict import Meter

_WORK_PER_NODE = 2
_WORK_PER_VARIABLE = 20


def guesses(
    conditions: Sequence[Expr], others: Sequence[Expr], effort: float, spend: Meter
) -> Iterator[dict[str, int]]:
    """Values that meet `conditions`, for the variables of `others` too. They vary with `effort`."""
    nodes, inputs = list(walk([*conditions, *others])), variables([*conditions, *others])
    source = Values(random.Random(effort), (node.value for node in nodes if node.op is Op.CONST))
    evaluate = evaluator(conditions)
    work = _WORK_PER_NODE * len(nodes) + _WORK_PER_VARIABLE * len(inputs)
    for number in range(int(effort / work)):
        spend(work)
        draw = source.telling if number % 4 else source.rng.getrandbits
        values = {each.name: draw(each.width) for each in inputs}
        if all(evaluate(values)):
            yield values
