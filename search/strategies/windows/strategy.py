"""MCMC on a few neighbouring instructions, whose pace does not depend on the program's length."""

from collections.abc import Iterator

import numpy as np

from stoke.isa.compiled.struct import Array
from stoke.search.candidates import Candidate
from stoke.search.mcmc import walks
from stoke.search.mcmc.walkers import LONGEST_OPTIMIZED
from stoke.search.strategies.instructions import InstructionStrategy
from stoke.search.strategies.windows.task import window_task

_SLACK = 0.05  # in instructions: a change of equal cost may open the way to a gain
_CHANCE_OF_SYNTHESIS = 0.15


class Windows(InstructionStrategy):
    name = "windows"

    def weight_at(self, length: int) -> float:
        return min(13, 5 * max(0, length - 4) / 8)

    def improve(self, parent: Candidate, slots: Array, steps: int) -> Iterator[Array]:
        is_synthesis = self.context.rng.random() < _CHANCE_OF_SYNTHESIS
        return self._synthesize(slots, steps) if is_synthesis else self._optimize(slots, steps)

    def _optimize(self, start: Array, steps: int) -> Iterator[Array]:
        slots, walkers, rng = start, self.walkers, self.context.rng
        while steps > 0 and len(slots):
            window = self._load_window(slots, rng.randint(3, 9))
            share = min(steps, 4000 * len(slots[window]), max(4000, 40 * steps // len(slots)))
            how = walks.optimizing(rng, len(slots[window]), share)
            slots = self._spliced(slots, window, walkers.part.walk(slots[window], how))
            steps -= share
        # Ranking a long program takes as long as the round, so that is kept for a gain.
        to_beat = walkers.whole.cost(start) - _SLACK
        is_short = len(slots) <= LONGEST_OPTIMIZED
        if slots is not start and (is_short or walkers.whole.cost(slots) < to_beat):
            yield slots

    def _synthesize(self, start: Array, steps: int) -> Iterator[Array]:
        walkers, rng = self.walkers, self.context.rng
        window = self._load_window(start, rng.randint(3, 12))
        how = walks.synthesizing(rng, min(len(start[window]), 7), steps)
        if (found := walkers.part.walk(walkers.setup.nothing, how)) is not None:
            found = walkers.part.walk(found, walks.polishing(len(found)))
            if (slots := self._spliced(start, window, found)) is not start:
                yield walkers.polished(slots)

    def _load_window(self, slots: Array, length: int) -> slice:
        walkers, rng = self.walkers, self.context.rng
        start = rng.randint(-1, max(0, len(slots) - length) + 1)
        window = slice(max(0, start), min(len(slots), start + length))
        task = walkers.setup.task_for(slots)
        walkers.whole.load(task)
        walkers.part.load(window_task(walkers.whole, task, slots, window, rng))
        return window

    def _spliced(self, slots: Array, window: slice, found: Array | None) -> Array:
        """The program with the window replaced, unless that is wrong or dearer as a whole."""
        if found is None:
            return slots
        whole, pieces = self.walkers.whole, (slots[: window.start], found, slots[window.stop :])
        spliced = np.frombuffer(bytearray(b"".join(each.tobytes() for each in pieces)), slots.dtype)
        spliced = whole.without_dead_code(spliced)
        is_no_worse = whole.cost(spliced) <= whole.cost(slots) + _SLACK
        return spliced if is_no_worse and self.walkers.passes(spliced) else slots
