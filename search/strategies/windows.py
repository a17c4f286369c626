"""Walks of a few neighbouring instructions, whose pace does not depend on the program's length."""

from collections.abc import Iterator

import numpy as np

from stoke.isa.compiled.struct import Array
from stoke.search.candidates import Candidate
from stoke.search.strategies import walks
from stoke.search.strategies.context import LONGEST_WALKED, Context
from stoke.search.strategies.window_task import window_task

_SLACK = 0.05  # in instructions: a change of equal cost may open the way to a gain


def optimize_windows(bench: Context, parent: Candidate, steps: int) -> Iterator[Array]:
    slots = parent.slots
    while steps > 0 and len(slots):
        window = _load_window(bench, slots, bench.rng.randint(3, 9))
        share = min(steps, 4000 * len(slots[window]), max(4000, 40 * steps // len(slots)))
        how = walks.optimizing(bench.rng, len(slots[window]), share)
        slots = _spliced(bench, slots, window, bench.part.walk(slots[window], how))
        steps -= share
    # Ranking a long program takes as long as the round, so that is kept for a gain.
    to_beat = bench.whole.cost(parent.slots) - _SLACK
    if slots is not parent.slots and (
        len(slots) <= LONGEST_WALKED or bench.whole.cost(slots) < to_beat
    ):
        yield slots


def synthesize_window(bench: Context, parent: Candidate, steps: int) -> Iterator[Array]:
    window = _load_window(bench, parent.slots, bench.rng.randint(3, 12))
    how = walks.synthesizing(bench.rng, min(len(parent.slots[window]), 7), steps)
    if (found := bench.part.walk(bench.nothing, how)) is not None:
        found = bench.part.walk(found, walks.polishing(len(found)))
        if (slots := _spliced(bench, parent.slots, window, found)) is not parent.slots:
            yield bench.polished(slots)


def _load_window(bench: Context, slots: Array, length: int) -> slice:
    start = bench.rng.randint(-1, max(0, len(slots) - length) + 1)
    window = slice(max(0, start), min(len(slots), start + length))
    task = bench.problem.task_for(slots)
    bench.whole.load(task)
    bench.part.load(window_task(bench.whole, task, slots, window, bench.rng))
    return window


def _spliced(bench: Context, slots: Array, window: slice, found: Array | None) -> Array:
    """The program with the window replaced, unless that is wrong or dearer as a whole."""
    if found is None:
        return slots
    pieces = slots[: window.start], found, slots[window.stop :]
    spliced = np.frombuffer(bytearray(b"".join(each.tobytes() for each in pieces)), slots.dtype)
    spliced = bench.whole.without_dead_code(spliced)
    is_no_worse = bench.whole.cost(spliced) <= bench.whole.cost(slots) + _SLACK
    return spliced if is_no_worse and bench.passes(spliced) else slots
