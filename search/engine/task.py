"""What a chain is asked for: test cases with their expected results, one column a case."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stoke.isa.compiled.struct import Array
from stoke.search.engine.layout import (
    ALL_FILES,
    FIRST_WORD,
    FLAG_ROWS,
    MEMORY,
    TRACE,
    VECTOR_FILE,
    WORDS,
)

BOOKKEEPING = 1 << TRACE
EVERYTHING = ALL_FILES | FLAG_ROWS | MEMORY | BOOKKEEPING


@dataclass(frozen=True, eq=False)
class Task:
    """The number of cases is a multiple of `LANES`."""

    rows: Array  # on entry, up to the last symbol
    contents: Array  # of each cell on entry
    cells: Array  # for each cell, the rows of a `Cell`
    outputs: tuple[int, ...]  # in rising order
    expected: Array  # a row for each output, or `words` for a vector
    care: Array
    inputs: int
    writable: int
    checks_memory: bool = False
    cases: tuple[Any, ...] = ()  # where the columns came from, if they are whole states
    vectors: Array = field(default_factory=lambda: np.zeros((0, 0, 0), np.int64))  # on entry

    @property
    def words(self) -> int:
        """`vectors` has the registers that are in use, and so many words of each."""
        return int(self.vectors.shape[1])

    @property
    def case_count(self) -> int:
        return int(self.rows.shape[1])

    @property
    def scalar_count(self) -> int:
        return sum(output < VECTOR_FILE for output in self.outputs)

    def bits_cared_for(self, output: int) -> int:
        """On any case."""
        position, scalars = self.outputs.index(output), self.scalar_count
        first = scalars + (position - scalars) * self.words
        rows = self.care[position, None] if position < scalars else self.care[first:][: self.words]
        return int.from_bytes(np.bitwise_or.reduce(rows, axis=1).tobytes(), "little")

    @property
    def live(self) -> int:
        return sum(1 << row for row in self.outputs) | (MEMORY if self.checks_memory else 0)


def rows_of(locations: Iterable[int], words: int) -> list[int]:
    """Where their values are."""
    rows: list[int] = []
    for each in locations:
        first = FIRST_WORD + WORDS * (each - VECTOR_FILE)
        rows += range(first, first + words) if each >= VECTOR_FILE else [each]
    return rows
