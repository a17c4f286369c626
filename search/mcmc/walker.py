"""One chain and its test cases, as Python drives them."""

import ctypes
import math
import time
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from stoke.isa.compiled.struct import Array, address_of, allocate, new
from stoke.search.engine import layout
from stoke.search.engine.build import Engine
from stoke.search.engine.layout import (
    FIRST_CELL,
    LANES,
    Block,
    Chain,
    Move,
    SlotArray,
    Tests,
    packed,
)
from stoke.search.engine.task import Task
from stoke.search.proposals.vocabulary import Vocabularies
from stoke.search.statistics import Counters

MAX_CASES = 256
MAX_LENGTH = layout.MAX_SLOTS - 1  # moves use one empty slot as scratch

_MOVE_NAMES = [move.name.lower().replace("_", " ") for move in Move]
_INT, _FLOAT = ctypes.c_int64, ctypes.c_double


@dataclass(frozen=True)
class Walk:
    """How to walk: see `Chain`. `moves` gives each move's share of 64."""

    steps: int
    capacity: int
    temperature: float
    error_weight: float
    moves: dict[Move, int]
    wrong_case_bits: int = 8
    arithmetic_distance: bool = False
    is_synthesis: bool = False
    active_blocks: int = 1
    patience: int = 50_000


def in_blocks(columns: Array) -> Array:
    """The same values, with the block as the first axis and the lane as the last."""
    return np.moveaxis(
        columns.reshape(*columns.shape[:-1], columns.shape[-1] // LANES, LANES), -2, 0
    )


def in_columns(blocks: Array) -> Array:
    """A copy that undoes `in_blocks`."""
    moved = np.moveaxis(blocks, 0, -2).copy()
    return moved.reshape(*moved.shape[:-2], len(blocks) * LANES)


def _vectors_in(rows: Array, tests: Tests) -> Array:
    """A view of the words that are in use, by block, register, word and lane."""
    words = rows[:, layout.FIRST_WORD : layout.LOADED_WORDS]
    return words.reshape(len(rows), -1, layout.WORDS, LANES)[:, : tests.vector_count, : tests.words]


def _lay_out(task: Task, used: Array, tests: Tests) -> None:
    """Writes the task where compiled code reads it."""
    tests.vector_count, tests.words = len(task.vectors), task.words
    cell_count, output_count = len(task.cells), len(task.outputs)
    rows, contents = in_blocks(task.rows), in_blocks(task.contents)
    for copy in ("entry", "checkpoint", "work"):
        used[copy][:, : len(task.rows)] = rows
        used[copy][:, layout.IS_WIDE] = task.words > 4
        used[copy][:, FIRST_CELL : FIRST_CELL + cell_count] = contents
        if task.words:
            _vectors_in(used[copy], tests)[:] = in_blocks(task.vectors)
    used["stale"] = used["moved"] = packed(0)
    used["expected"][:, : len(task.expected)] = in_blocks(task.expected)
    used["care"][:, : len(task.care)] = in_blocks(task.care)
    if cell_count:
        for field, values in zip(layout.CELL_FIELDS, task.cells.swapaxes(0, 1), strict=True):
            used["cells"][field][:, :cell_count] = in_blocks(values)
    tests.blocks, tests.block_count = address_of(used), len(used)
    tests.row_count, tests.cell_count, tests.scalar_count = (
        len(task.rows),
        cell_count,
        task.scalar_count,
    )
    tests.output_count, tests.outputs[:output_count] = output_count, task.outputs
    for field in ("live", "inputs", "writable"):
        setattr(tests, field, packed(getattr(task, field)))


class Walker:
    """Slots that it is given must write only what its task allows."""

    def __init__(
        self, engine: Engine, vocabularies: Vocabularies, seed: int, counters: Counters
    ) -> None:
        self.chain = new(Chain)
        self.chain.random_state = seed % 2**62 * 2 + 1
        self._vocabularies, self._counters = vocabularies, counters
        self.chain.forms = address_of(engine.infos)
        self.task: Task | None = None
        self._address = address_of(self.chain)
        self._all_blocks = self.blocks = allocate(Block, 0)
        self._walk = engine.function("walk", _INT, _INT, _INT)
        self._restart = engine.function("restart", _INT, _INT)
        self._seal_all = engine.function("seal_all", _INT, _INT, _INT, _INT)
        self._run_on = engine.function("run_on", _INT, _INT, _INT, _INT)
        self._first_failure = engine.function("first_failure", _INT, _INT, _INT, _INT)
        self._cost_of = engine.function("cost_of", _FLOAT, _INT, _INT, _INT)

    def load(self, task: Task, *, afresh: bool = False) -> None:
        """Else a task that is loaded already keeps in front the cases that walks have failed on.

        Those turn away wrong programs sooner, but ordinary ones show better how near one is.
        """
        if afresh or task is not self.task:
            if len(self._all_blocks) < (count := task.case_count // LANES):
                self._all_blocks = allocate(Block, count)
            self.task, self.blocks = task, self._all_blocks[:count]
            _lay_out(task, self.blocks, self.chain.tests)
            vocabulary = self._vocabularies.for_task(len(task.cells) > 0, task.words > 0)
            self.chain.vocabulary = address_of(vocabulary)

    def seal(self, slots: Array) -> Array:
        self._seal_all(self._address, address_of(slots), len(slots))
        return slots

    def passes(self, slots: Array) -> bool:
        own = slots.copy()  # compiled code leaves notes in slots, and other threads share them
        return bool(self._first_failure(self._address, address_of(own), len(own)) < 0)

    def cost(self, slots: Array) -> float:
        own = slots.copy()
        return float(self._cost_of(self._address, address_of(own), len(own)))

    def without_dead_code(self, slots: Array) -> Array:
        own = slots.copy()
        self._cost_of(self._address, address_of(own), len(own))
        return np.compress(own["is_live"], own)

    def rewind(self) -> None:
        """Puts the entry state into the work rows."""
        for rows in (slice(self.chain.tests.row_count), self._cell_rows):
            self.blocks["work"][:, rows] = self.blocks["entry"][:, rows]
        work, entry = (_vectors_in(self.blocks[at], self.chain.tests) for at in ("work", "entry"))
        work[:], self.blocks["stale"] = entry, self.blocks["moved"]

    def run_on(self, slots: Array) -> None:
        own = slots.copy()
        self._run_on(self._address, address_of(own), len(own))

    def work_rows(self, rows: slice | list[int]) -> Array:
        return in_columns(self.blocks["work"][:, rows])

    def work_vectors(self) -> Array:
        return in_columns(_vectors_in(self.blocks["work"], self.chain.tests))

    def work_contents(self) -> Array:
        return self.work_rows(self._cell_rows)

    @property
    def _cell_rows(self) -> slice:
        return slice(FIRST_CELL, FIRST_CELL + self.chain.tests.cell_count)

    def walk(self, start: Array, how: Walk) -> Array | None:
        """The best program met that passes every case."""
        self.begin(start, how)
        return self.go_on(how.steps)

    def begin(self, start: Array, how: Walk) -> None:
        chain = self.chain
        chain.start.slots[: len(start)], chain.start.length = start, len(start)
        chain.capacity = min(how.capacity, MAX_LENGTH)
        chain.temperature, chain.error_weight = how.temperature, how.error_weight
        chain.bits_per_cost = 1 / how.error_weight
        chain.wrong_case_bits, chain.patience = how.wrong_case_bits, how.patience
        chain.arithmetic_distance = how.arithmetic_distance
        chain.is_synthesizing = how.is_synthesis
        chain.active_blocks = min(how.active_blocks, len(self.blocks))
        chain.moves[:] = np.repeat(list(how.moves), list(how.moves.values()))
        chain.best_cost = math.inf
        self._restart(self._address)

    def go_on(self, steps: int) -> Array | None:
        chain, counters = self.chain, self._counters
        started, proposed, accepted = time.monotonic(), chain.proposed, chain.accepted
        chain.evaluated = proposed[:] = accepted[:] = 0
        self._advance(steps)
        counters.seconds += time.monotonic() - started
        counters.steps += (proposals := int(proposed.sum()))
        counters.proposals += proposals
        counters.evaluated += int(chain.evaluated)
        counters.proposed.update(dict(zip(_MOVE_NAMES, proposed.tolist(), strict=True)))
        counters.accepted.update(dict(zip(_MOVE_NAMES, accepted.tolist(), strict=True)))
        return slots_of(chain.best) if chain.best_cost < math.inf else None

    def _advance(self, steps: int) -> None:
        self._walk(self._address, steps)


def slots_of(code: SlotArray) -> Array:
    return cast(Array, np.array(cast(Any, code).slots[: code.length]).view(np.ndarray))
