"""The ways to cut two procedures that are worth a try, the likeliest first. None is trusted."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import combinations, islice, pairwise, product

from stoke.isa.code.flow import NaturalLoop
from stoke.validate.induction.cuts import Cutting, Segment
from stoke.validate.induction.invariants import Point
from stoke.validate.induction.procedure import SIDES, Procedure, is_idle

_MOST_ROUNDS = 64
_MOST_UNROLLED = 6000  # instructions
_MOST_CHOICES = 6
_MOST_LAPS = 16

_Procedures = tuple[Procedure, Procedure]
_Loops = frozenset[NaturalLoop]


@dataclass(frozen=True)
class CutChoice:
    """If it `is_precise`, it guesses arithmetic relations too.

    With `has_strides`, a side whose loop does less in a round takes several. The side `peeled`
    takes the first round of each inner loop before its first cut.
    """

    cuttings: tuple[Cutting, Cutting]
    is_precise: bool = True
    has_strides: bool = False
    peeled: int | None = None

    def segments(self, point: Point) -> tuple[Segment, Segment]:
        one, other = (self._segment(side, point) for side in SIDES)
        return one, other

    def _segment(self, side: int, point: Point) -> Segment:
        cutting, start = self.cuttings[side], point.nodes[side]
        passed, laps = frozenset[int](), 0
        if self.has_strides and point.is_cut:
            own, other = (
                _work(self.cuttings[x].procedure, point.nodes[x]) for x in (side, 1 - side)
            )
            passed, laps = frozenset({start}), min(_MOST_LAPS, round(other / own) - 1) if own else 0
        elif self.peeled == side:
            others = (
                x for x in cutting.procedure.inner_loops if not (point.is_cut and start in x.body)
            )
            passed, laps = frozenset(x for each in others for x in each.body & cutting.heads), 1
        return cutting.segment(start, leaves_cut=point.is_cut, passed=passed, laps=laps)


def attempts(procedures: _Procedures) -> Iterator[CutChoice]:
    """Many cuts keep the segments short where the sides are alike. Few lose the least."""
    joins, choices = _matching(procedures, _joins), []
    if (blocks := _matching(procedures, _block_starts)) != joins:
        unrolled = next(_unrollings(procedures, joins))
        yield CutChoice(_cuttings(procedures, unrolled, blocks), is_precise=False)
    for unrolled in islice(_unrollings(procedures, joins), _MOST_CHOICES):
        choices.append(unrolled)
        yield CutChoice(_cuttings(procedures, unrolled, joins), is_precise=False)
    seen = set()
    for unrolled in choices:
        none: list[set[int]] = [set(), set()]
        ways = [(joins, (False, False)), *((none, x) for x in product((False, True), repeat=2))]
        for extra, rotations in ways:
            cuttings = _cuttings(procedures, unrolled, extra, rotations)
            if (heads := tuple(each.heads for each in cuttings)) not in seen:
                seen.add(heads)
                yield CutChoice(cuttings)
    if all(each.loops for each in procedures):
        plain = CutChoice(_cuttings(procedures, (frozenset(), frozenset()), [set(), set()]))
        yield replace(plain, has_strides=True)
        for side, is_rotated in product(SIDES, (True, False)):
            rotations = (is_rotated and side == 1, is_rotated and side == 0)
            cuttings = _cuttings(procedures, (frozenset(), frozenset()), [set(), set()], rotations)
            if not is_rotated or cuttings[1 - side].heads != plain.cuttings[1 - side].heads:
                yield CutChoice(cuttings, peeled=side)
    if (
        everything := (frozenset(procedures[0].loops), frozenset(procedures[1].loops))
    ) not in choices:
        yield CutChoice(_cuttings(procedures, everything, [set(), set()]))


def _cuttings(
    procedures: _Procedures,
    unrolled: tuple[_Loops, _Loops],
    joins: list[set[int]],
    rotations: tuple[bool, ...] = (False, False),
) -> tuple[Cutting, Cutting]:
    def cutting(procedure: Procedure, loops: _Loops, extra: set[int], is_rotated: bool) -> Cutting:
        inside = {node for each in loops for node in each.body}
        kept = (each for each in procedure.loops if each not in loops)
        heads = {_after_test(procedure, each) if is_rotated else each.header for each in kept}
        is_nested = any(one.body < other.body for one in loops for other in loops)
        rounds = min(_MOST_ROUNDS << 2 * is_nested, _MOST_UNROLLED // (len(inside) + 1))
        return Cutting(procedure, frozenset(heads | extra - inside), loops, rounds)

    one, other = map(cutting, procedures, unrolled, joins, rotations)
    return one, other


def _matching(
    procedures: _Procedures, places_in: Callable[[Procedure], list[int]]
) -> list[set[int]]:
    """The places that both sides have, by the mnemonics up to the next such place."""
    places = [places_in(each) for each in procedures]
    texts = [
        [_mnemonics(procedure, *span) for span in pairwise([*own, procedure.end])]
        for procedure, own in zip(procedures, places, strict=True)
    ]
    matched: list[set[int]] = [set(), set()]
    for _, *ends in SequenceMatcher(None, texts[0], texts[1], autojunk=False).get_opcodes():
        spans = places[0][ends[0] : ends[1]], places[1][ends[2] : ends[3]]
        count = len(spans[0]) if len(spans[0]) == len(spans[1]) else min(1, *map(len, spans))
        for side in SIDES:
            matched[side].update(spans[side][:count])
    return [each - {-1} for each in matched]


def _joins(procedure: Procedure) -> list[int]:
    """The first stands for the entry."""
    arrivals = Counter([0, *(x for at in procedure.rank for x in procedure.flow.successors[at])])
    nodes = (at for at, count in arrivals.items() if count > 1 and at < procedure.end)
    return [-1, *sorted(at for at in nodes if not procedure.opaque(at))]


def _block_starts(procedure: Procedure) -> list[int]:
    """The joins, and where each branch leads."""
    branches = (procedure.flow.successors[at] for at in procedure.rank if not procedure.opaque(at))
    starts = {at for each in branches if len(each) > 1 for at in each if at < procedure.end}
    return sorted({*_joins(procedure), *(at for at in starts if not procedure.opaque(at))})


def _mnemonics(procedure: Procedure, start: int, stop: int) -> tuple[str, ...]:
    code = procedure.instructions(at for at in range(start, stop) if at in procedure.rank)
    return tuple(each.mnemonic for each in code if not is_idle(each))


def _unrollings(procedures: _Procedures, joins: list[set[int]]) -> Iterator[tuple[_Loops, _Loops]]:
    """The side with more loops loses some inner ones, first those that match nothing."""
    surplus, none = len(procedures[0].loops) - len(procedures[1].loops), frozenset[NaturalLoop]()
    side = int(surplus < 0)
    inner = sorted(
        procedures[side].inner_loops, key=lambda x: (x.header in joins[side], len(x.body))
    )
    choices = combinations(inner, abs(surplus)) if surplus else ()
    for number, chosen in enumerate(map(frozenset, choices)):
        yield (none, chosen) if side else (chosen, none)
        if not number:
            yield none, none
    if not 0 < abs(surplus) <= len(inner):
        yield none, none


def _after_test(procedure: Procedure, loop: NaturalLoop) -> int:
    """The place after an exit test at the loop's top, which every round passes."""
    node, successors = loop.header, procedure.flow.successors
    for _ in loop.body:
        inside = [each for each in successors[node] if each in loop.body]
        if len(inside) != 1 or inside == [loop.header]:
            break
        if len(successors[node]) == 2:
            return inside[0]
        node = inside[0]
    return loop.header


def _work(procedure: Procedure, head: int) -> int:
    """Of a round: the bytes that it moves, or else its length."""
    body = next((each.body for each in procedure.inner_loops if each.header == head), ())
    code = procedure.instructions(body)
    memories = (each.memory for each in code if each.memory and "rsp" not in each.reads)
    return sum(each.width for each in memories if not each.symbol) or len(code)
