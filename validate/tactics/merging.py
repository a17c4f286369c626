"""Inner values that agree on the test cases are proved equal, and merged.

Working up from the inputs, each of those proofs is a small one, since all below it is shared by
then. The test cases only suggest what to try.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import Expr, apply, const, walk
from stoke.isa.bitvector.operators import Op
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.symbolic.terms import Normalizer
from stoke.validate.verdict import Meter

_MOST_CANDIDATES = 2
_MOST_ALIKE = 16
_WORK_PER_NODE = 10


def merged(
    obligations: Sequence[Obligation],
    samples: Sequence[Mapping[str, int]],
    are_equal: Callable[[Expr, Expr], bool],
    spend: Meter,
) -> list[Obligation]:
    """The same obligations, with the left sides' terms in place of equal ones on the right."""
    on_the_left = set(walk(each.left for each in obligations))
    nodes = list(
        walk([*(each.left for each in obligations), *(each.right for each in obligations)])
    )
    evaluate, rows = evaluator(nodes), []
    for sample in samples:
        spend(len(nodes) // 2)
        rows.append(evaluate(defaultdict(int, sample)))
    normal = Normalizer()
    alike: dict[tuple[int, ...], list[Expr]] = defaultdict(list)
    new: dict[Expr, Expr] = {}
    for node, values in zip(nodes, zip(*rows, strict=True), strict=True):
        spend(_WORK_PER_NODE)
        term = normal.build(node, [new[arg] for arg in node.args])
        if len(set(values)) == 1:
            candidates = [const(values[0], node.width)]
        elif node in on_the_left:
            candidates = []
            alike[values].append(term)
            if node.width == 1:
                alike[tuple(1 - value for value in values)].append(~term)
        else:
            resized = (
                normal(each.zext(max(each.width, node.width)).low(node.width))
                for each in alike[values][-_MOST_ALIKE:]
            )
            candidates = [x for x in dict.fromkeys(resized) if not _differ_on_a_tie(x, term)]
        if term not in candidates:
            proved = (each for each in candidates[::-1][:_MOST_CANDIDATES] if are_equal(each, term))
            term = next(proved, term)
        new[node] = term
    return [Obligation(new[each.left], new[each.right], each.premises) for each in obligations]


def _differ_on_a_tie(one: Expr, other: Expr) -> bool:
    """Samples seldom tell `a < b` from `a <= b`, and a solver may take long to."""
    return any(
        less.op in (Op.ULT, Op.SLT) and ~rest is apply(less.op, *reversed(less.args))
        for less, rest in ((one, other), (other, one))
    )
