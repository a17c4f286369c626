"""Guesses the invariant at a pair of cut points. Nothing here is trusted."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from operator import or_

from stoke.isa.bitvector.expr import Expr, concat, const, rebuild, var, variables, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.aliasing import base_and_offset
from stoke.isa.code.entry import conjuncts
from stoke.validate.induction.execution import Location, pieces
from stoke.validate.induction.invariants import TARGET_RSP, Edge, Invariant
from stoke.validate.induction.procedure import SIDES, Mismatch
from stoke.validate.induction.relations import Relations, orders, range_of
from stoke.validate.symbolic.addresses import RSP

_MOST_GUESSES = 200
_MOST_FACT_NODES = 40
_WIDTHS = (1, 8, 16, 32, 64, 128, 256, 512)
_GHOST = "ghost"

_Values = dict[Location, Expr]


@dataclass(frozen=True)
class Outlook:
    """`unstable` are the registers that the loop around the point writes.

    With `limits`, which the code compares with, arithmetic relations are guessed from samples.
    Without, only how the terms are spelled counts: that is quick, and finds what both sides share.
    """

    name: str
    registers: list[Location]
    unstable: Collection[Location]
    limits: Collection[int] | None


class Inference:
    """The invariant starts as the state on the first way in, and weakens as others arrive.

    A location keeps that first term for as long as no way contradicts it, so a value that was
    computed before a loop is still known for what it is.
    """

    def __init__(self, outlook: Outlook, first: Edge) -> None:
        self.invariant = Invariant({})
        self._outlook, self._first = outlook, first
        self._locations: list[Location] = []
        self._varying: set[Location | Expr] = set()  # and the facts that do not hold
        self._kept: set[Location | Expr] = set()
        self._seen: dict[tuple[Edge, int], _Values] = {}
        self._rows: dict[tuple[int, ...], None] = {}
        self._sampled: set[tuple[Edge, int]] = set()
        self._checked: set[tuple[Edge, int]] = set()
        self._is_in_cycle = False
        self._guesses = 0

    def arrive(self, edge: Edge, *, goes_back: bool) -> bool:
        """Makes the invariant fit the edge, as far as can be seen. True if it has changed."""
        before, arrival = self.invariant, (edge, edge.context.samples.found)
        if arrival in self._checked:
            return False
        self._is_in_cycle |= goes_back
        is_origin = edge.key == self._first.key
        self._first = edge if is_origin else self._first
        if self._gains_locations(edge) or (is_origin and self._contradicted(edge)):
            self._guess(edge)
        while wrong := self._contradicted(edge):
            grown, last = wrong & self._kept, self.invariant
            self._varying |= grown
            self._guess(edge)
            if not grown and last == self.invariant:
                break
        self._checked = {arrival, *(self._checked if before == self.invariant else ())}
        return before != self.invariant

    def _gains_locations(self, edge: Edge) -> bool:
        locations: list[Location] = []
        for side in SIDES:
            locations += (each for each in self._outlook.registers if each.side == side)
            known = (x for x in self._locations if x.side == side)
            spans = [(x.place, x.width // 8) for x in known if not isinstance(x.place, str)]
            slots = pieces([*spans, *edge.states[side].spans])
            locations += (Location(side, address, 8 * size) for address, size in slots)
        if locations == self._locations:
            return False
        self._locations, self._rows, self._sampled = locations, {}, set()
        self._seen = {each: each[0].likenesses(locations) for each in self._seen}
        return True

    def _values(self, edge: Edge) -> _Values:
        if (arrival := (edge, edge.context.samples.found)) not in self._seen:
            self._seen[arrival] = edge.likenesses(self._locations)
        return self._seen[arrival]

    def _contradicted(self, edge: Edge) -> set[Location | Expr]:
        wanted = list(self.invariant.wanted(edge, self._values(edge)))
        if self._outlook.limits is None or not wanted:
            return {key for key, _, _ in wanted}
        differences = [left.ne(right) for _, left, right in wanted]
        rows = edge.context.samples.under(edge.guard, differences, seeks=True)
        return {key for at, (key, _, _) in enumerate(wanted) if any(row[at] for row in rows)}

    def _guess(self, edge: Edge) -> None:
        self._guesses += 1
        if self._guesses > _MOST_GUESSES:
            raise Mismatch("no invariant was found")
        self._values(edge)
        first = self._values(self._first)
        draft = _Draft(self._outlook, self._first)
        draft.inherit({x: term for x, term in first.items() if x not in self._varying})
        draft.facts = [each for each in draft.inherited_facts() if each not in self._varying]
        self._kept = {*draft.terms, *draft.facts}
        if varying := [each for each in first if each not in draft.terms]:
            describe = self._by_spelling if self._outlook.limits is None else self._by_samples
            describe(draft, varying)
        self.invariant = draft.invariant()

    def _by_spelling(self, draft: "_Draft", varying: list[Location]) -> None:
        """Locations share as many low bits as have been the same term on every way."""
        widths = sorted({each.width for each in self._locations}, reverse=True)
        holders: dict[tuple[Expr, ...], Location] = {}
        for each in [*draft.terms, *sorted(varying, key=lambda each: each.width)]:
            terms = [values[each] for values in self._seen.values()]
            columns = [
                tuple(x.low(n) for x in terms)
                for n in widths
                if each.width >= n > 1 or n == each.width
            ]
            if each not in draft.terms and len(set(terms)) == 1 and draft.is_fixed(terms[0]):
                draft.terms[each] = terms[0]
            elif each not in draft.terms:
                shared = (draft.terms[holders[x]].low(x[0].width) for x in columns if x in holders)
                parts = [
                    x for x in islice(shared, 1) if x.width == each.width or x.op is not Op.CONST
                ]
                low, top = sum(x.width for x in parts), min(each.width, self._bits_of(terms))
                parts += [draft.unknown(each, low, top)] if low < top else []
                draft.terms[each] = concat(*reversed(parts)).zext(each.width)
            holders.update((x, each) for x in columns if x not in holders)

    def _bits_of(self, terms: list[Expr]) -> int:
        """Rounded up in a loop, where they might otherwise grow by one in each sweep."""
        bits = max(1, reduce(or_, map(self._first.context.ones, terms)).bit_length())
        return next((x for x in _WIDTHS if x >= bits), bits) if self._is_in_cycle else bits

    def _by_samples(self, draft: "_Draft", varying: list[Location]) -> None:
        for arrival in [each for each in self._seen if each not in self._sampled]:
            self._sampled.add(arrival)
            edge = arrival[0]
            terms = [edge.value(each) for each in self._locations]
            rows = edge.context.samples.under(edge.guard, terms, seeks=True)
            self._rows |= dict.fromkeys(map(tuple, rows))
        columns = {x: [row[at] for row in self._rows] for at, x in enumerate(self._locations)}
        relations = Relations(columns)
        affine = {each: relations.define(each) for each in reversed(varying)}
        for each in [*(x for x in varying if not affine[x]), *filter(affine.get, reversed(affine))]:
            parts, low = [], 0
            if found := affine[each]:
                terms = [draft.terms[x].low(found.width) * weight for x, weight in found.weights]
                parts, low = [sum(terms, const(found.offset, found.width))], found.width
            bounds = range_of(columns[each], each.width, self._outlook.limits or ())
            if low < bounds.free:
                parts.append(unknown := draft.unknown(each, low, bounds.free))
                if bounds.limit is not None and not low:
                    draft.facts.append(unknown.ult(bounds.limit + 1))
            term = concat(*reversed(parts))
            draft.terms[each] = term.sext(max(bounds.width, term.width)).zext(each.width)
        draft.facts += orders(columns, draft.terms, varying)


class _Draft:
    """An invariant in the making."""

    def __init__(self, outlook: Outlook, first: Edge) -> None:
        self.terms: _Values = {}
        self.facts: list[Expr] = []
        self._outlook, self._first = outlook, first
        self._own: dict[Expr, tuple[Location, int]] = {}
        self._ghosts: dict[Expr, Expr] = {}
        self._renamings: list[Callable[[Expr], Expr]] = []

    def invariant(self) -> Invariant:
        facts = tuple(dict.fromkeys(self.facts))
        used = set(variables([*self.terms.values(), *facts]))
        ghosts = {ghost: value for ghost, value in self._ghosts.items() if ghost in used}
        return Invariant(self.terms, facts, self._own, ghosts, self._first.key)

    def unknown(self, location: Location, start: int, stop: int) -> Expr:
        """Named for its place, so that a change upstream seldom shows."""
        unknown = var(f"{location.name}.{start}.{stop}", stop - start)
        self._own[unknown] = location, start
        return unknown

    def is_fixed(self, term: Expr) -> bool:
        return all(map(self._first.context.frames.is_fixed, variables([term])))

    def inherit(self, values: Mapping[Location, Expr]) -> None:
        """What stays the same in a loop must not be told in terms of what changes."""
        stable = {x: term for x, term in values.items() if x not in self._outlook.unstable}
        shared = self._shared(values) if self._outlook.limits is None else set()
        names = dict(self._stack_pointer(values))
        for group in (stable, {x: term for x, term in values.items() if x not in stable}):
            for each in sorted(group, key=lambda x: (not isinstance(x.place, str), -x.width)):
                names |= self._naming(each, group[each], shared, names)
            self._renamings.append(rename := self._renaming(dict(names)))
            self.terms |= {each: rename(term) for each, term in group.items()}

    def inherited_facts(self) -> Iterator[Expr]:
        """Those of the first way in that speak of something that is still known."""
        guards = () if self._outlook.limits is None else conjuncts(self._first.guard)
        if not (facts := (*self._first.context.facts, *guards)):
            return
        used = {each for each in variables(self.terms.values()) if not self.is_fixed(each)} | {RSP}
        for fact in facts:
            if len(list(walk([fact]))) <= _MOST_FACT_NODES:
                renamed = (rename(fact) for rename in self._renamings)
                yield from (each for each in renamed if used.issuperset(variables([each])))

    def _shared(self, values: Mapping[Location, Expr]) -> set[Expr]:
        """The terms of locations that the other side has too, perhaps within a term of its own."""
        one, other = ({x for each, x in values.items() if each.side == side} for side in SIDES)
        return (
            one & other
            | one.intersection(walk(other - one))
            | other.intersection(walk(one - other))
        )

    def _stack_pointer(self, values: Mapping[Location, Expr]) -> Iterator[tuple[Expr, Expr]]:
        if not self._first.context.frames.is_private:
            self._own[RSP] = TARGET_RSP, 0
            base, offset = base_and_offset(values[TARGET_RSP])
            yield base, RSP - offset

    def _naming(
        self, location: Location, term: Expr, shared: set[Expr], names: Mapping[Expr, Expr]
    ) -> dict[Expr, Expr]:
        """A variable of the location's own, if its term is a variable or both sides have it."""
        context = self._first.context
        core = term.args[0] if term.op is Op.ZEXT else term
        whole = core.args[0] if core.op is Op.EXTRACT else core
        if core in names or whole in names or not (whole.op is Op.VAR or term in shared):
            return {}
        is_near_rsp = self._own.get(RSP) and base_and_offset(core)[0] is next(iter(names))
        if is_near_rsp or self.is_fixed(core) or context.is_in_frame(core):
            return {}
        bits = max(1, context.ones(core).bit_length())
        return {core: self.unknown(location, 0, bits).zext(core.width)}

    def _renaming(self, names: dict[Expr, Expr]) -> Callable[[Expr], Expr]:
        is_fixed = self._first.context.frames.is_fixed

        def rename(term: Expr) -> Expr:
            if term in names:
                return names[term]
            for node in walk([term], skip=names.__contains__):
                if node.op is Op.VAR and not is_fixed(node):
                    is_ghost = node.name.startswith(_GHOST)
                    name = f"{_GHOST}.{node.name}.{node.width}.{self._outlook.name}"
                    names[node] = node if is_ghost else var(name, node.width)
                    self._ghosts[names[node]] = node
                else:
                    names[node] = rebuild(node, [names[arg] for arg in node.args])
            return names[term]

        return rename
