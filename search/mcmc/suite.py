"""The target's test cases, with what a rewrite must do on each."""

import random
from dataclasses import dataclass, field, replace

import numpy as np

from stoke.isa.bitvector.operators import mask
from stoke.isa.code.contract import STACK_SIZE, Contract, MemoryModel
from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.registers import VECTOR
from stoke.isa.machine.expectation import Expectation, expect
from stoke.isa.machine.state import Access, State
from stoke.search.engine import layout
from stoke.search.engine.data import words_of
from stoke.search.engine.layout import (
    FIRST_SYMBOL,
    FIRST_WORD,
    MAX_CELLS,
    MAX_SYMBOLS,
    ROW_OF,
    RSP,
    TRACE,
)
from stoke.search.engine.slots import members
from stoke.search.engine.task import BOOKKEEPING, Task, rows_of
from stoke.search.lowering import clears_upper_halves

_ALL = mask(64)
_LOCATIONS = layout.REGISTER_ROWS | layout.FLAG_ROWS
_STACK_ARGUMENTS = 4096  # bytes above rsp that are taken to be stack slots
_FIRST_COUNTEREXAMPLE = 10  # the position that a new one takes: inside the first block


@dataclass(frozen=True)
class Case:
    """One column of a task. `expected` and `care` are by row, like `rows`."""

    state: State
    rows: list[int]
    expected: list[int]
    care: list[int]
    cells: list[list[int]]  # the contents, then the fields of a `Cell`
    scratch: list[list[int]]  # the same, for dead stack
    ordered: frozenset[int]  # the addresses at which the order of accesses counts


def make_case(target: Program, contract: Contract, state: State, words: int) -> Case | None:
    """None if the state is outside the contract. Of each vector, `words` count."""
    if len(target.symbols) > MAX_SYMBOLS:
        raise UnsupportedError(f"the search takes code that names up to {MAX_SYMBOLS} symbols")
    expectation = expect(target, contract, state)
    if expectation is None:
        return None
    rows = [0] * FIRST_SYMBOL + [state.registers.get(s.variable, 0) for s in target.symbols]
    rows += [0] * (FIRST_WORD - len(rows)) * (words > 0)
    expected, care = [0] * len(rows), [0] * len(rows)
    for location, row in ROW_OF.items():
        rows[row] = state.registers.get(location, 0)
        expected[row], care[row] = expectation.registers.get(location, (0, 0))
    for location in VECTOR if words else ():
        value, defined = expectation.registers.get(location, (0, 0))
        rows += _unsigned_words(state.registers.get(location, 0))
        expected += _unsigned_words(value)
        care += _unsigned_words(defined & mask(128 if clears_upper_halves(target) else 64 * words))
    rows[layout.JUNK] = random.Random(sum(rows)).getrandbits(64)
    memory = _Memory(target, contract, state, expectation)
    if contract.memory is MemoryModel.ORDERED:
        expected[TRACE], care[TRACE] = trace_digest(memory.ordered_accesses), _ALL
    cells = memory.cells()
    if len(cells) > MAX_CELLS:
        raise UnsupportedError(f"the search takes code that touches up to {8 * MAX_CELLS} bytes")
    return Case(state, rows, expected, care, cells, memory.scratch_cells(), memory.ordered)


def _unsigned_words(value: int) -> list[int]:
    return [word & _ALL for word in words_of(value)]


def trace_digest(accesses: list[Access]) -> int:
    """What the compiled loads and stores build up in the `TRACE` row."""
    digest, turn = 0, layout.TRACE_ROTATION
    for address, size, is_store in accesses:
        event = address + ((-size if is_store else size) << 56)
        digest = (digest << turn | digest >> 64 - turn) + event & _ALL
    return digest


class _Memory:
    """The bytes that a rewrite may touch in one case."""

    def __init__(
        self, target: Program, contract: Contract, state: State, expectation: Expectation
    ) -> None:
        self._state, self._expectation = state, expectation
        self._accesses = expectation.outcome.accesses
        rsp = state.registers.get("rsp", 0)
        self._stack = range(rsp - STACK_SIZE, rsp + _STACK_ARGUMENTS)
        dead = contract.dead_stack(rsp)
        pushed = (at for at in expectation.memory if at in dead)  # by a snippet that lowers rsp
        self._dead = range(dead.start, min(pushed, default=dead.stop))
        self._touched = dict.fromkeys(at for access in self._accesses for at in access.addresses)
        self._constants = {
            address: symbol.data[address - start]
            for symbol in target.symbols
            if symbol.data is not None
            for start in [state.registers.get(symbol.variable, 0)]
            for address in self._touched
            if 0 <= address - start < len(symbol.data)
        }
        self.ordered = frozenset(
            at for at in self._touched if at not in self._stack and at not in self._constants
        )
        self.ordered_accesses = [each for each in self._accesses if each.address in self.ordered]

    def cells(self) -> list[list[int]]:
        """In the order of first access, so that a cell serves the same purpose in most cases."""
        used = [address for address in self._touched if address not in self._dead]
        cells, covered = [], set[int]()
        for address in used:
            if address not in covered:
                own = [at for at in range(address, address + 8) if at in self._touched]
                own = [at for at in own if at not in covered and at not in self._dead]
                covered.update(own)
                cells.append(self._cell(address, own))
        return cells

    def _cell(self, start: int, addresses: list[int]) -> list[int]:
        contents = readable = writable = expected = care = 0
        for address in addresses:
            shift = 8 * (address - start)
            contents |= self._constants.get(address, self._state.memory.get(address, 0)) << shift
            readable |= 0xFF << shift
            if address in self._expectation.memory:
                value, defined = self._expectation.memory[address]
                writable |= 0xFF << shift
                expected, care = expected | value << shift, care | defined << shift
        ordered = _ALL if start in self.ordered else 0
        return [contents, start, readable, writable, ordered, expected, care]

    def scratch_cells(self) -> list[list[int]]:
        """The dead stack that the target uses; if it uses any, also room to spill registers."""
        starts = {address & ~7 for address in self._touched if address in self._dead}
        if starts:
            starts.update(range(self._dead.stop - 128, self._dead.stop, 8))
        return [
            [self._initial_word(start), start, _ALL, _ALL, 0, 0, 0]
            for start in sorted(starts, reverse=True)
        ]

    def _initial_word(self, start: int) -> int:
        return sum(self._state.memory.get(start + offset, 0) << 8 * offset for offset in range(8))


def _columns(values: list[list[int]] | list[list[list[int]]]) -> Array:
    return np.moveaxis(np.array(values, np.uint64).view(np.int64), 0, -1)


@dataclass(frozen=True, eq=False)
class TestSuite:
    """A fixed number of cases. A counterexample goes near the front and pushes the last one out."""

    cases: tuple[Case, ...]
    live: int  # the registers and flags that the contract names
    words: int = 0
    forbidden: int = 0  # the locations that a rewrite may not write, unless the target does
    _tasks: dict[tuple[int, int, bool, bool], Task] = field(default_factory=dict)

    def with_case(self, case: Case) -> "TestSuite":
        at = _FIRST_COUNTEREXAMPLE
        return replace(self, cases=(*self.cases[:at], case, *self.cases[at:-1]), _tasks={})

    def task(self, inputs: int, written: int, uses_stack: bool) -> Task:
        """A live location that the target preserves may be written only if it is in `written`."""
        guarded = self.live | self.forbidden
        key = inputs, written & guarded, uses_stack, bool((inputs | written) & layout.VECTORS)
        if key not in self._tasks:
            self._tasks[key] = self._make_task(*key)
        return self._tasks[key]

    def _make_task(self, inputs: int, written: int, uses_stack: bool, uses_vectors: bool) -> Task:
        rows = _columns([case.rows for case in self.cases])
        rows[layout.CASE] = range(len(self.cases))
        expected = _columns([case.expected for case in self.cases])
        care = _columns([case.care for case in self.cases])
        memories = [(each.cells + each.scratch * uses_stack)[:MAX_CELLS] for each in self.cases]
        count, unused = max(map(len, memories)), [0] * 7
        padded = [memory + [unused] * (count - len(memory)) for memory in memories]
        cells = _columns(padded).reshape(count, 7, len(self.cases))

        changed, cared_for = self._having((rows ^ expected) & care), self._having(care)
        words = self.words if uses_vectors or changed & layout.VECTORS else 0
        locations = _LOCATIONS | (layout.VECTORS if words else 0)
        writable = locations & ~(1 << RSP | self.forbidden | cared_for) | changed | written
        outputs = members(writable & cared_for & self.live | changed & 1 << TRACE)
        stores = bool(cells[:, 1 + layout.WRITABLE].any())
        return Task(
            rows[:FIRST_WORD],
            cells[:, 0],
            cells[:, 1:],
            tuple(outputs),
            expected[rows_of(outputs, words)],
            care[rows_of(outputs, words)],
            inputs,
            writable | BOOKKEEPING | (layout.MEMORY if stores else 0),
            checks_memory=stores,
            cases=self.cases,
            vectors=rows[FIRST_WORD:] if words else None,
            words=words,
        )

    def _having(self, rows: Array) -> int:
        """The locations with a bit set in some case."""
        in_use = set(np.flatnonzero(rows.any(axis=1)))
        locations = members(_LOCATIONS | 1 << TRACE | (layout.VECTORS if self.words else 0))
        return sum(1 << each for each in locations if in_use & {*rows_of([each], self.words)})
