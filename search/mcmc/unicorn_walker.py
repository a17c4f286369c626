"""The classic loop: the same moves, cost and acceptance, but every proposal runs in Unicorn."""

import ctypes
from dataclasses import replace

import numpy as np

from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.isa.machine.state import Outcome
from stoke.isa.machine.unicorn import Batch, Emulator
from stoke.search.engine import layout
from stoke.search.engine.layout import FIRST_CELL, ROW_OF
from stoke.search.engine.slots import to_instructions
from stoke.search.engine.task import Task
from stoke.search.mcmc.setup import Setup
from stoke.search.mcmc.suite import Case
from stoke.search.mcmc.walker import Walk, Walker, slots_of
from stoke.search.statistics import Counters

_INT = ctypes.c_int64


class UnicornWalker(Walker):
    """For the whole target only, since Unicorn needs whole states."""

    def __init__(self, setup: Setup, seed: int, counters: Counters) -> None:
        super().__init__(setup.engine, setup.vocabularies, seed, counters)
        self._setup, self._emulator = setup, Emulator()
        self._propose = setup.engine.function("propose", _INT, _INT)
        self._judge = setup.engine.function("judge", _INT, _INT)
        self._cases: tuple[Case, ...] = ()
        self._active: list[Case] = []
        self._batch = Batch.of([])

    def load(self, task: Task, *, afresh: bool = False) -> None:
        super().load(task, afresh=afresh)
        self._cases = task.cases

    def begin(self, start: Array, how: Walk) -> None:
        super().begin(start, replace(how, active_blocks=1))

    def _advance(self, steps: int) -> None:
        for _ in range(steps):
            self._propose(self._address)
            try:
                trial = to_instructions(slots_of(self.chain.trial), self._setup.data)
                outcomes = self._emulator.run_batch(Program(tuple(trial)), self._active_batch())
            except UnsupportedError:
                continue
            self._record(outcomes)
            self._judge(self._address)

    def _active_batch(self) -> Batch:
        """The chain changes which cases are in the first block."""
        active = [self._cases[number] for number in self.blocks["entry"][0, layout.CASE]]
        if list(map(id, active)) != list(map(id, self._active)):
            self._active, self._batch = active, Batch.of([case.state for case in active])
        return self._batch

    def _record(self, outcomes: list[Outcome]) -> None:
        """Leaves the work rows as the kernels would."""
        block = self.blocks[0]
        work = block["work"].view(np.uint64)
        for lane, (case, outcome) in enumerate(zip(self._active, outcomes, strict=True)):
            work[list(ROW_OF.values()), lane] = [outcome.registers.get(name, 0) for name in ROW_OF]
            work[layout.FAULT, lane] = outcome.faulted
            if self.chain.tests.cell_count or outcome.accesses:
                self._record_memory(block, lane, case, outcome)

    def _record_memory(self, block: Array, lane: int, case: Case, outcome: Outcome) -> None:
        work, count = block["work"].view(np.uint64), self.chain.tests.cell_count
        allowed: dict[bool, set[int]] = {False: set(), True: set()}
        for number, cell in enumerate((case.cells + case.scratch)[:count]):
            contents, start, readable, writable, *_ = cell
            for offset in range(8):
                for is_store, bits in ((False, readable), (True, writable)):
                    if bits >> 8 * offset & 1:
                        allowed[is_store].add(start + offset)
                if writable >> 8 * offset & 1 and start + offset in outcome.written:
                    contents &= ~(0xFF << 8 * offset)
                    contents |= outcome.written[start + offset] << 8 * offset
            work[FIRST_CELL + number, lane] = contents
        if any(not allowed[each.is_store] >= set(each.addresses) for each in outcome.accesses):
            work[layout.FAULT, lane] = 1
        work[layout.TRACE, lane] = case.digest_of(outcome.accesses)
