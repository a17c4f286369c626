"""What is taken to hold at a pair of cut points, and what each way there must show.

An invariant says that, for some values of its variables that meet its facts, each location holds
its term. A way there proves it by naming those values. Any choice of them is sound, so neither that
choice nor the invariant's origin is trusted.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, const, substitution, variables
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.registers import FLAGS
from stoke.validate.induction.crossing import States
from stoke.validate.induction.execution import Location, Snapshot
from stoke.validate.induction.frames import Escape, FrameModel
from stoke.validate.induction.procedure import REWRITE, SIDES, TARGET, Mismatch
from stoke.validate.induction.samples import Samples
from stoke.validate.symbolic.addresses import RSP, Addresses
from stoke.validate.symbolic.known_bits import PossibleOnes
from stoke.validate.symbolic.obligation import Obligation

TARGET_RSP = Location(TARGET, "rsp", 64)


class Point(NamedTuple):
    """A node of each side. After an opaque step, either may still have a way to its cut point."""

    nodes: tuple[int, int]
    is_cut: bool


@dataclass(frozen=True)
class EdgeContext:
    """What the edges out of one pair of segments share. `carried` are its invariant's variables."""

    frames: FrameModel
    facts: tuple[Expr, ...]
    carried: frozenset[Expr]
    samples: Samples
    addresses: Addresses
    ones: PossibleOnes

    def is_in_frame(self, term: Expr) -> bool:
        """Then no variable may stand for it: a variable is taken to point elsewhere."""
        return self.frames.is_private and self.addresses.stack_origin(term) is not FALSE


@dataclass(frozen=True, eq=False)
class Edge:
    """Both sides go to `point` if `guard` holds. A `source` that is a number is an entry."""

    source: Point | int
    exits: tuple[int, int]
    point: Point
    guard: Expr
    states: States
    context: EdgeContext
    is_plain: bool  # what the sides have alike, they spell alike

    @property
    def key(self) -> tuple[object, ...]:
        """The same each time that the source is visited."""
        return self.source, self.exits, self.point

    def value(self, location: Location) -> Expr:
        return self.states[location.side].read(location.place, location.width)

    def demand(self, left: Expr, right: Expr) -> Obligation:
        return Obligation(left, right, () if self.guard is TRUE else (self.guard,))

    def likenesses(self, locations: Sequence[Location]) -> dict[Location, Expr]:
        """Their values, in the target's spelling wherever the samples show no difference."""
        values = {each: self.value(each) for each in locations}
        own = [each for each in locations if each.side == TARGET]
        spelled = {values[each] for each in own}
        foreign = [x for x in locations if x.side == REWRITE and values[x] not in spelled]
        if self.is_plain or not foreign:
            return values
        rows = self.context.samples.under(TRUE, [values[each] for each in own + foreign])
        columns = dict(zip(own + foreign, zip(*rows, strict=True), strict=bool(rows)))
        for each in foreign if rows else ():
            for other in sorted(own, key=lambda other: other.place != each.place):
                width = min(each.width, other.width)
                differences = zip(columns[each], columns[other], strict=True)
                is_varied = len(set(columns[each])) > 1 and not {each.place, other.place} & {*FLAGS}
                is_likely = each.place == other.place or is_varied
                if is_likely and not any((x ^ y) % 2**width for x, y in differences):
                    values[each] = values[each].with_bits(0, values[other].low(width))
                    break
        return values


@dataclass(frozen=True)
class Invariant:
    """`own` are the variables that stand for bits of a location, from the given one up.

    `ghosts` stand for what no location holds: the values of variables on the way `origin`.
    """

    terms: Mapping[Location, Expr]
    facts: tuple[Expr, ...] = ()
    own: Mapping[Expr, tuple[Location, int]] = field(default_factory=dict, compare=False)
    ghosts: Mapping[Expr, Expr] = field(default_factory=dict, compare=False)
    origin: tuple[object, ...] = field(default=(), compare=False)

    @cached_property
    def variables(self) -> frozenset[Expr]:
        return frozenset(variables([*self.terms.values(), *self.facts]))

    @cached_property
    def states(self) -> States:
        one, other = (
            Snapshot(
                {p: x for (s, p, _), x in self.terms.items() if s == side and isinstance(p, str)},
                {
                    p: x
                    for (s, p, _), x in self.terms.items()
                    if s == side and not isinstance(p, str)
                },
            )
            for side in SIDES
        )
        return one, other

    def witness(self, edge: Edge, values: Mapping[Location, Expr]) -> dict[Expr, Expr]:
        """`values` need only be like the locations' own."""
        chosen = {x: values[at].bits(low, x.width) for x, (at, low) in self.own.items()}
        for ghost, value in self.ghosts.items():
            known = (each for each in (ghost, value) if each in edge.context.carried)
            chosen[ghost] = value if edge.key == self.origin else next(known, const(0, ghost.width))
        return chosen

    def wanted(
        self, edge: Edge, values: Mapping[Location, Expr]
    ) -> Iterator[tuple[Location | Expr, Expr, Expr]]:
        """Each location and fact that does not plainly hold, what it should be, and what it is."""
        witness = self.witness(edge, values)
        instance = substitution(witness)
        for location, term in self.terms.items():
            wanted, found = witness[term] if term in witness else instance(term), values[location]
            if wanted is not found and not _is_extension(wanted, found, edge.context.ones):
                yield location, wanted, found
        for fact in self.facts:
            if instance(fact) not in (TRUE, edge.guard, *edge.context.facts):
                yield fact, TRUE, instance(fact)

    def demands(self, edge: Edge) -> Iterator[Obligation]:
        """All that the edge must show. Raises `Mismatch`."""
        frames, values = edge.context.frames, {each: edge.value(each) for each in self.terms}
        witness = self.witness(edge, values)
        rsps = self.terms[TARGET_RSP], witness.get(RSP)
        if not frames.is_private and rsps != (RSP, values[TARGET_RSP]):
            raise Mismatch("the frames differ")
        # Any other variable would mean something else in the next segment. A slot that is left
        # out counts as undefined, and the target's would then be taken to equal the rewrite's.
        is_closed = all((each in witness) != frames.is_fixed(each) for each in self.variables)
        if not (is_closed and _bytes_of(edge.states[TARGET]) <= _bytes_of(self.states[TARGET])):
            raise Mismatch("no invariant was found")
        if any(map(edge.context.is_in_frame, witness.values())):
            raise Escape("a pointer into the frame varies")
        return (edge.demand(*equation) for _, *equation in self.wanted(edge, values))


def _is_extension(wanted: Expr, found: Expr, ones: PossibleOnes) -> bool:
    """Whether the one is the other without upper bits that are zero anyway."""
    width = wanted.args[0].width if wanted.op is Op.ZEXT else wanted.width
    return not ones(found) >> width and wanted.low(width) is found.low(width)


def _bytes_of(state: Snapshot) -> set[tuple[Expr, int]]:
    return {(x.base, x.offset + at) for x, size in state.spans for at in range(size)}
