"""Walks of the whole program: STOKE's two phases, and the repair of a near miss."""

from collections.abc import Iterator

from stoke.isa.compiled.struct import Array
from stoke.search.candidates import Candidate
from stoke.search.engine.task import Task
from stoke.search.engine.walker import MAX_LENGTH, Walk
from stoke.search.strategies import walks
from stoke.search.strategies.context import Context

_LONGEST_SYNTHESIZED = 10
_LONGEST_REPAIRED = MAX_LENGTH - 2


def optimize(bench: Context, parent: Candidate, steps: int) -> Iterator[Array]:
    how = walks.optimizing(bench.rng, len(parent.slots), steps)
    return _walk(bench, bench.problem.task_for(parent.slots), parent.slots, how)


def synthesize(
    bench: Context, parent: Candidate | None, steps: int, *, with_vectors: bool = False
) -> Iterator[Array]:
    known = parent.slots if parent else bench.nothing
    longest = min(len(known) + 1, _LONGEST_SYNTHESIZED) if parent else _LONGEST_SYNTHESIZED
    task = bench.problem.task_for(known, with_vectors=with_vectors)
    return _walk(bench, task, bench.nothing, walks.synthesizing(bench.rng, longest, steps))


def repair(bench: Context, slots: Array, steps: int) -> Iterator[Array]:
    """From a program that may be wrong."""
    if len(slots) <= _LONGEST_REPAIRED:
        how = walks.repairing(bench.rng, len(slots), steps)
        yield from _walk(bench, bench.problem.task_for(slots), slots, how)


def _walk(bench: Context, task: Task, start: Array, how: Walk) -> Iterator[Array]:
    bench.chain.load(task, afresh=how.is_synthesis and bench.rng.random() < 0.5)
    if (found := bench.chain.walk(start, how)) is not None:
        yield bench.polished(found)
