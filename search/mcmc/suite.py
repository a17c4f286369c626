"""The target's test cases, with what a rewrite must do on each."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from stoke.isa.bitvector.operators import mask
from stoke.isa.code.contract import STACK_SIZE, Contract, MemoryModel
from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.registers import VECTOR, VEX_VECTOR
from stoke.isa.machine.expectation import Expectation
from stoke.isa.machine.state import Access, State
from stoke.search.engine import layout
from stoke.search.engine.layout import FIRST_SYMBOL, MAX_CELLS, ROW_OF, RSP, TRACE, VECTOR_FILE
from stoke.search.engine.slots import members
from stoke.search.engine.task import BOOKKEEPING, Task
from stoke.search.lowering import clears_upper_halves

_ALL = mask(64)
_SCALARS = layout.REGISTER_ROWS | layout.FLAG_ROWS
_OF_VECTOR_CODE = layout.VECTORS | layout.MASK_ROWS
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_STACK_ARGUMENTS = 4096  # bytes above rsp that are taken to be stack slots
_FIRST_COUNTEREXAMPLE = 10  # the position that a new one takes: inside the first block


class Case:
    """One column of a task. A cell is its contents, and then the fields of a `Cell`."""

    def __init__(
        self, target: Program, contract: Contract, state: State, expectation: Expectation
    ) -> None:
        self.state, self.expectation = state, expectation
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
        self._ordered = frozenset(
            at for at in self._touched if at not in self._stack and at not in self._constants
        )
        self.trace = 0, 0  # as in `Expectation.registers`
        if contract.memory is MemoryModel.ORDERED:
            self.trace = self.digest_of(self._accesses), _ALL
        self.cells = self._cells()
        if len(self.cells) > MAX_CELLS:
            raise UnsupportedError(
                f"the search takes code that touches up to {8 * MAX_CELLS} bytes"
            )

    def digest_of(self, accesses: list[Access]) -> int:
        """What the compiled loads and stores build up in the `TRACE` row."""
        digest, turn = 0, layout.TRACE_ROTATION
        for each in accesses:
            if not self._ordered.isdisjoint(each.addresses):
                event = each.address + ((-each.size if each.is_store else each.size) << 56)
                digest = (digest << turn | digest >> 64 - turn) + event & _ALL
        return digest

    def _cells(self) -> list[list[int]]:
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
            contents |= self._constants.get(address, self.state.memory.get(address, 0)) << shift
            readable |= 0xFF << shift
            if address in self.expectation.memory:
                value, defined = self.expectation.memory[address]
                writable |= 0xFF << shift
                expected, care = expected | value << shift, care | defined << shift
        ordered = _ALL if start in self._ordered else 0
        return [contents, start, readable, writable, ordered, expected, care]

    @cached_property
    def scratch(self) -> list[list[int]]:
        """The dead stack that the target uses; if it uses any, also room to spill registers."""
        starts = {address & ~7 for address in self._touched if address in self._dead}
        if starts:
            starts.update(range(self._dead.stop - 128, self._dead.stop, 8))
        return [
            [self._initial_word(start), start, _ALL, _ALL, 0, 0, 0]
            for start in sorted(starts, reverse=True)
        ]

    def _initial_word(self, start: int) -> int:
        return int.from_bytes([self.state.memory.get(start + n, 0) for n in range(8)], "little")


def _columns(values: Sequence[Sequence[Any]]) -> Array:
    return np.moveaxis(np.array(values, np.uint64).view(np.int64), 0, -1)


@dataclass(frozen=True, eq=False)
class TestSuite:
    """A counterexample goes near the front, and pushes the last case out."""

    target: Program
    cases: tuple[Case, ...]
    live: int  # the registers and flags that the contract names
    forbidden: int = 0  # the locations that a rewrite may not write, unless the target does
    vector_count: int = 0
    words: int = 0
    _tasks: dict[tuple[int, int, bool, bool], Task] = field(default_factory=dict, init=False)

    def with_counterexample(self, case: Case) -> "TestSuite":
        at = _FIRST_COUNTEREXAMPLE
        return replace(self, cases=(*self.cases[:at], case, *self.cases[at:-1]))

    def task(self, inputs: int, written: int, uses_stack: bool) -> Task:
        """A live location that the target preserves may be written only if it is in `written`."""
        guarded = self.live | self.forbidden
        key = inputs, written & guarded, uses_stack, bool((inputs | written) & _OF_VECTOR_CODE)
        if key not in self._tasks:
            self._tasks[key] = self._make_task(*key)
        return self._tasks[key]

    def _make_task(self, inputs: int, written: int, uses_stack: bool, uses_vectors: bool) -> Task:
        memories = [each.cells + each.scratch if uses_stack else each.cells for each in self.cases]
        count, unused = min(max(map(len, memories)), MAX_CELLS), [0] * 7
        padded = [(memory + [unused] * count)[:count] for memory in memories]
        cells = _columns(padded).reshape(count, 7, len(self.cases))

        rows, vectors = self._rows, self._vectors
        changed, cared_for = (
            _having(scalar[:VECTOR_FILE]) | _having(vector) << VECTOR_FILE
            for scalar, vector in ((_changes(*rows), _changes(*vectors)), (rows[2], vectors[2]))
        )
        words = self.words if uses_vectors or changed & _OF_VECTOR_CODE else 0
        locations = _SCALARS | (layout.MASK_ROWS | mask(self.vector_count) << VECTOR_FILE) * bool(
            words
        )
        writable = locations & ~(1 << RSP | self.forbidden | cared_for) | changed | written
        outputs = members(writable & cared_for & self.live | changed & 1 << TRACE)
        scalars = [each for each in outputs if each < VECTOR_FILE]
        expected, care = (
            np.concatenate([rows[n, scalars], *vectors[n, [at - VECTOR_FILE for at in wide]]])
            for wide in [outputs[len(scalars) :]]
            for n in (1, 2)
        )
        stores = bool(cells[:, 1 + layout.WRITABLE].any())
        return Task(
            rows[0],
            cells[:, 0],
            cells[:, 1:],
            tuple(outputs),
            expected,
            care,
            inputs,
            writable | BOOKKEEPING | (layout.MEMORY if stores else 0),
            checks_memory=stores,
            cases=self.cases,
            vectors=vectors[0, : self.vector_count * bool(words), :words],
        )

    @cached_property
    def _rows(self) -> Array:
        """The value on entry, the expected one and its bits that count: by row and case."""
        symbols = {each.variable: FIRST_SYMBOL + n for n, each in enumerate(self.target.symbols)}
        rows = np.zeros((3, FIRST_SYMBOL + len(symbols), len(self.cases)), np.int64)
        names = ROW_OF | symbols
        entry = _columns([[each.state.registers.get(n, 0) for n in names] for each in self.cases])
        rows[0, list(names.values())] = entry
        rows[0, layout.JUNK] = (entry.view(np.uint64) * _MIXER >> 7).sum(axis=0) * _MIXER
        rows[0, layout.CASE] = range(len(self.cases))
        live = [name for name in self.cases[0].expectation.registers if name in ROW_OF]
        results = [[*map(each.expectation.registers.get, live), each.trace] for each in self.cases]
        rows[1:, [*(ROW_OF[name] for name in live), TRACE]] = _columns(results).swapaxes(0, 1)
        return rows

    @cached_property
    def _vectors(self) -> Array:
        """The same by register, word and case."""
        bits = mask(64 * self.words)
        counted = bits, mask(128) if clears_upper_halves(self.target) else bits
        values = b"".join(
            (each & bits).to_bytes(8 * self.words, "little")
            for case in self.cases
            for name in VECTOR[: self.vector_count]
            for value, care in [case.expectation.registers.get(name, (0, 0))]
            for each in (
                case.state.registers.get(name, 0),
                value,
                care & counted[name in VEX_VECTOR],
            )
        )
        shape = len(self.cases), self.vector_count, 3, self.words
        return np.frombuffer(values, np.int64).reshape(shape).transpose(2, 1, 3, 0)


def _changes(entry: Array, expected: Array, care: Array) -> Array:
    return np.asarray((entry ^ expected) & care)


def _having(values: Array) -> int:
    """The set of the rows, or registers, with a bit set in some case."""
    in_use = values.any(axis=tuple(range(1, values.ndim)))
    return sum(1 << each for each in np.flatnonzero(in_use).tolist())
