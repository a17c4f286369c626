"""Which value to compute anew, and from which others."""

import random
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from stoke.isa.ir.graph import Node, Value
from stoke.isa.ir.moves import is_plain_move
from stoke.search.mcmc.values import Cone, Dataflow
from stoke.search.proposals.hints import constants_in

MAX_LEAVES = 5

_LARGEST_GROWN = 40  # nodes; past that, only a result's cut at the inputs is tried
_ROOTS_TRIED = 2
_LARGE_ROOTS_TRIED = 8
_LARGE = 6


class _Cut(NamedTuple):
    root: Value
    leaves: list[Value]
    inside: list[Node]

    @property
    def has_vectors(self) -> bool:
        return any(each.is_vector for each in (self.root, *self.leaves))

    @property
    def promise(self) -> float:
        """The more that it takes in and the fewer its leaves, the likelier and larger a gain."""
        return float(min(len(self.inside), _LARGEST_GROWN) ** 1.5 / 2 ** len(self.leaves))


def pick_cone(dataflow: Dataflow, rng: random.Random, *, has_vectors: bool = True) -> Cone | None:
    """Without `has_vectors`, there are vectors only inside it."""
    roots = [*_some(dataflow.roots, _ROOTS_TRIED, rng), *_some(dataflow.results, 1, rng)]
    cuts = [cut for root in roots for cut in _cuts(dataflow, root, rng)]
    cuts = [cut for cut in cuts if cut.leaves and (has_vectors or not cut.has_vectors)]
    picks = rng.choices(cuts, [cut.promise for cut in cuts], k=3) if cuts else ()
    return next((cone for cut in picks if (cone := _cone(dataflow, cut, rng)).gain > 1), None)


def promising_cones(dataflow: Dataflow, count: int, rng: random.Random) -> list[Cone]:
    """Of many roots: about half are the narrowest cuts, and the others any. Some have no leaves."""
    roots = dict.fromkeys(
        _some(dataflow.results, count // 3, rng) + _some(dataflow.roots, count, rng)
    )
    chances = {}
    for root in roots:
        growing = list(_cuts(dataflow, root, rng))
        narrowest = list(_narrowest(growing))
        for cut in growing:
            weight = 8 * (cut in narrowest) * (1 + (root in dataflow.results)) + 1 / len(growing)
            chances[root, *cut.leaves] = rng.expovariate(weight * len(cut.inside)), cut
    ranked = sorted(chances.values(), key=lambda each: each[0])
    return [_cone(dataflow, cut) for _, cut in ranked[:count]]


def pick_large_cone(dataflow: Dataflow, solved: Counter[int], rng: random.Random) -> Cone | None:
    """`solved` counts, by position, how often each value has had a new way: those can wait."""
    roots = [*_some(dataflow.roots, _LARGE_ROOTS_TRIED, rng), *_some(dataflow.results, 1, rng)]
    cuts = [cut for root in roots for cut in _narrowest(list(_cuts(dataflow, root, rng)))]
    cuts = [cut for cut in cuts if cut.leaves and len(cut.inside) >= _LARGE]
    if not cuts:
        return None
    weights = [
        cut.promise / 2 ** len(cut.leaves) / (1 + solved[dataflow.position_of(cut.root)]) ** 3
        for cut in cuts
    ]
    (cut,) = rng.choices(cuts, weights)
    return _cone(dataflow, cut)


def _some(values: list[Value], count: int, rng: random.Random) -> list[Value]:
    return rng.sample(values, min(count, len(values)))


def _cuts(dataflow: Dataflow, root: Value, rng: random.Random) -> Iterator[_Cut]:
    """Takes in the producer of one leaf after another, and yields each cut that is narrow."""
    computed, rows = dataflow.computed, dataflow.rows
    inside: dict[Node, None] = {}
    leaves = [root]
    while len(inside) < _LARGEST_GROWN or root in dataflow.results:
        forced = [
            each
            for each in leaves
            if each is root or each not in rows or (each in dataflow.fixed and each in computed)
        ]
        growable = [value for value in forced or leaves if value in computed]
        is_offered = len(inside) > 1 and (len(inside) <= _LARGEST_GROWN or not growable)
        if is_offered and not forced and len(leaves) <= MAX_LEAVES:
            yield _Cut(root, leaves, list(inside))
        if not growable:
            break
        # Taking the latest first makes paths meet again, which keeps the cut narrow.
        latest = max(growable, key=dataflow.position_of)
        node = computed[latest if rng.random() < 0.6 else rng.choice(growable)]
        inside[node] = None
        leaves = [
            value
            for value in dict.fromkeys([*leaves, *node.inputs.values()])
            if computed.get(value) not in inside and (value.producer or value in rows)
        ]


def _narrowest(growing: list[_Cut]) -> Iterator[_Cut]:
    """Those that have fewer leaves than any larger one."""
    fewest = MAX_LEAVES + 1
    for cut in reversed(growing):
        if len(cut.leaves) < fewest:
            fewest = len(cut.leaves)
            yield cut


def _cone(dataflow: Dataflow, cut: _Cut, rng: random.Random | None = None) -> Cone:
    """With `rng` it may get spare leaves: values that stay anyway, and might be of use."""
    root, leaves, inside = cut
    gone = dataflow.needless_without(root, inside)
    before = dataflow.graph.nodes[: dataflow.position_of(root)]
    spare = [
        value
        for node in before[-_LARGEST_GROWN:]
        for value in node.outputs.values()
        if node not in gone and value in dataflow.rows and value not in leaves
        if value not in dataflow.fixed and (cut.has_vectors or not value.is_vector)
    ]
    spare = _some(spare, rng.choice((0, MAX_LEAVES - len(leaves))), rng) if rng else []
    width = min(dataflow.demand[root], 64 * len(dataflow.words[root]))
    widths = [node.pattern.form.kinds[0].width for node in inside if node.pattern.form.kinds]
    return Cone(
        root,
        [*sorted(leaves, key=list(dataflow.rows).index), *spare],
        size=len(inside),
        gain=sum(
            not (node.reads_constant and is_plain_move(node.pattern.form))
            for node in inside
            if node in gone
        ),
        width=width,
        is_wide=dataflow.demand[root] > 32 or 2 * widths.count(64) > len(widths),
        constants=constants_in(node.pattern for node in inside),
    )
