"""Another way to one of the program's values, wherever its instructions stand."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.search.candidates import Candidate
from stoke.search.strategies import walks
from stoke.search.strategies.cones.picking import pick_cone, pick_large_cone
from stoke.search.strategies.cones.routing import routings
from stoke.search.strategies.cones.task import cone_task, replacement_by
from stoke.search.strategies.cones.values import Cone, Dataflow, Replacement
from stoke.search.strategies.context import Context
from stoke.search.strategies.whole import repair

CANDIDATES_PER_PROPOSAL = 16  # about what enumeration tries in the time of one proposal

_MATCHES_TRIED = 3
_ROOM_FOR_REPAIR = 2
_LONGEST_SYNTHESIZED = 8
_CHANCE_OF_SYNTHESIS = 0.6


def synthesize_cone(bench: Context, parent: Candidate, steps: int) -> Iterator[Array]:
    dataflow = bench.dataflow_of(parent.program)
    if dataflow and (cone := pick_cone(dataflow, bench.rng)):
        yield from map(bench.polished, _synthesized(bench, dataflow, cone, steps))


def enumerate_cone(bench: Context, parent: Candidate, steps: int) -> Iterator[Array]:
    dataflow = bench.dataflow_of(parent.program)
    if dataflow and (cone := pick_cone(dataflow, bench.rng)):
        yield from map(bench.polished, _enumerated(bench, dataflow, cone, steps))


def change_algorithm(bench: Context, parent: Candidate, steps: int) -> Iterator[Array]:
    """A far shorter way to one of the program's values, even if the whole does not gain yet."""
    dataflow = bench.dataflow_of(parent.program)
    if dataflow and (cone := pick_large_cone(dataflow, bench.solved, bench.rng)):
        solve = _synthesized if bench.rng.random() < _CHANCE_OF_SYNTHESIS else _enumerated
        halved = replace(cone, size=cone.size // 2, gain=cone.size // 2)
        found = list(solve(bench, dataflow, halved, steps))
        bench.solved[dataflow.position_of(cone.root)] += bool(found)
        for slots in found:
            yield bench.polished(_merged(bench, slots))


def _synthesized(bench: Context, dataflow: Dataflow, cone: Cone, steps: int) -> Iterator[Array]:
    bench.part.load(cone_task(dataflow, cone))
    how = walks.synthesizing(bench.rng, min(cone.size + 2, _LONGEST_SYNTHESIZED), steps)
    if (found := bench.part.walk(bench.nothing, how)) is not None:
        yield from filter(bench.passes, _replaced(bench, dataflow, cone, [replacement_by(found)]))


def _enumerated(bench: Context, dataflow: Dataflow, cone: Cone, steps: int) -> Iterator[Array]:
    right, near = bench.enumerator.search(dataflow, cone, steps * CANDIDATES_PER_PROPOSAL)
    ways = [
        *routings(dataflow, cone, bench.problem.features, bench.rng),
        *bench.rng.sample(right, min(_MATCHES_TRIED, len(right))),
    ]
    yield from filter(bench.passes, _replaced(bench, dataflow, cone, ways))
    for slots in _replaced(bench, dataflow, cone, [] if ways else near):
        if len(slots) + _ROOM_FOR_REPAIR <= len(dataflow.graph.nodes):
            yield from repair(bench, slots, steps)


def _replaced(
    bench: Context, dataflow: Dataflow, cone: Cone, ways: list[Replacement]
) -> Iterator[Array]:
    return bench.allocated(dataflow.replacing(cone, way) for way in ways)


def _merged(bench: Context, slots: Array) -> Array:
    """The new way may give another value too, as a wide product gives both halves."""
    with suppress(UnsupportedError):
        if dataflow := bench.dataflow_of(bench.problem.program_in(slots)):
            return next(filter(bench.passes, bench.allocated(dataflow.merges())), slots)
    return slots
