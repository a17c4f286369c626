"""Cuts away what both sides of an obligation share: a long common past is any value at all."""

from collections.abc import Iterator, Sequence

from stoke.isa.bitvector.expr import Expr, const, substitution, var, variables, walk
from stoke.isa.bitvector.operators import Op
from stoke.validate.symbolic.known_bits import PossibleOnes
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.tactics.unknowns import is_costly

_FEW_NODES = 12
_MOST_ACCUMULATORS = 4
_WIRES = frozenset({Op.NOT, Op.EXTRACT, Op.CONCAT, Op.ZEXT, Op.SEXT})


def generalizations(obligation: Obligation) -> Iterator[Obligation]:
    """Claims that imply it. Each keeps more of what is shared than the first."""
    yield from without_accumulators(obligation)
    shared = set(walk([obligation.left])).intersection(walk([obligation.right]))
    if len(shared) <= _FEW_NODES and not any(map(is_costly, shared)):
        return
    size, costly = len(obligation.nodes), sum(map(is_costly, obligation.nodes))
    for is_kept, depth in ((_is_wire, 0), (_is_wire_or_sum, 0), (_is_wire, 3)):
        cut = substitution(_stand_ins(obligation, {x for x in shared if not is_kept(x)}, depth))
        general = Obligation(cut(obligation.left), cut(obligation.right))
        if size - len(general.nodes) > _FEW_NODES or sum(map(is_costly, general.nodes)) < costly:
            yield general


def without_accumulators(obligation: Obligation) -> Iterator[Obligation]:
    """A variable that both sides only add to, on every path, cancels: it may as well be zero."""
    sides = obligation.left, obligation.right
    if not any(each.op is Op.ITE for each in sides):
        return
    inputs = [each for each in variables(sides) if each.width == obligation.left.width]
    for total in inputs if len(inputs) <= _MOST_ACCUMULATORS else ():
        if _are_sums_with(total, sides):
            yield Obligation(*sides).rewritten(substitution({total: const(0, total.width)}))


def _are_sums_with(total: Expr, roots: Sequence[Expr]) -> bool:
    """Whether each is `total` plus something that does not depend on it."""
    sums = {total}
    for node in walk(roots):
        match node.op, [each in sums for each in node.args]:
            case (Op.ADD | Op.SUB, [True, False]) | (Op.ADD, [False, True]):
                sums.add(node)
            case Op.ITE, [False, True, True]:
                sums.add(node)
            case _, holds_total if any(holds_total):
                return False
    return sums.issuperset(roots)


def _stand_ins(obligation: Obligation, places: set[Expr], depth: int) -> dict[Expr, Expr]:
    """A variable for each of `places` that has at least `depth` others above it on every path."""
    ones = PossibleOnes()
    levels = {obligation.left: 0, obligation.right: 0}
    stand_ins: dict[Expr, Expr] = {}
    for node in reversed(list(walk(levels))):
        if node not in levels or not node.args:
            continue
        if node in places and levels[node] >= depth:
            width = max(1, ones(node).bit_length())
            stand_ins[node] = var(f"shared.{len(stand_ins)}", width).zext(node.width)
        else:
            for arg in node.args:
                levels[arg] = min(levels.get(arg, depth), levels[node] + (node in places))
    return stand_ins


def _is_wire(node: Expr) -> bool:
    """Cutting at two pieces of one value would forget that they belong together."""
    return node.op in _WIRES or (node.op in (Op.AND, Op.SHL) and node.args[1].op is Op.CONST)


def _is_wire_or_sum(node: Expr) -> bool:
    """Likewise a sum and its carry."""
    return _is_wire(node) or node.op in (Op.ADD, Op.SUB) or node.width == 1
