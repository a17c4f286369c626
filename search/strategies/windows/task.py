"""A slice of a long program as a task of its own, with its real context as test cases."""

import random

import numpy as np

from stoke.isa.bitvector.operators import mask
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.roles import roles_of
from stoke.search.engine import layout
from stoke.search.engine.data import words_of
from stoke.search.engine.layout import ALL_FILES, FLAG_ROWS, MEMORY, TRACE, VECTOR_FILE
from stoke.search.engine.slots import form_of, live_before, members, union_of
from stoke.search.engine.task import BOOKKEEPING, Task, rows_of
from stoke.search.mcmc.walker import Walker, in_columns

_LOCATIONS = ALL_FILES | FLAG_ROWS
_NAMES = {number: name for name, number in layout.NUMBER_OF_LOCATION.items()}
_BYSTANDERS = 2  # values that the slice does not read, but is offered


def window_task(
    walker: Walker, whole: Task, slots: Array, window: slice, rng: random.Random
) -> Task:
    """`walker` has `whole` loaded. The slice must leave what the rest of the program reads."""
    inside, after = slots[window], slots[window.stop :]
    walker.rewind()
    walker.run_on(slots[: window.start])
    rows, contents = walker.work_rows(slice(len(whole.rows))), walker.work_contents()
    vectors = walker.work_vectors()
    cells = _cell_fields(walker, len(whole.cells))
    touched = _run_noting_cells(walker, inside, cells)
    cells = cells[touched]
    cells[:, layout.CELL_EXPECTED] = walker.work_contents()[touched]
    cells[:, layout.CELL_CARE] = cells[:, layout.WRITABLE]

    live, written = live_before(after, whole.live), union_of(inside, "writes")
    outputs = members(live & written & _LOCATIONS | whole.live & written & 1 << TRACE)
    needed = [
        word
        for each in outputs
        for word in words_of(_bits_needed(each, after, whole), len(rows_of([each], whole.words)))
    ]
    read = live_before(inside, 0) & _LOCATIONS
    earlier = whole.inputs | union_of(slots[: window.start], "writes")
    bystanders = members(earlier & ALL_FILES & ~read)
    offered = rng.sample(bystanders, min(len(bystanders), rng.randint(0, _BYSTANDERS)))
    return Task(
        rows,
        contents[touched],
        cells,
        tuple(outputs),
        expected=walker.work_rows(rows_of(outputs, whole.words)),
        care=np.repeat(np.array(needed, np.int64)[:, None], whole.case_count, axis=1),
        inputs=read | sum(1 << row for row in offered),
        writable=written | whole.writable & _LOCATIONS & ~live | BOOKKEEPING,
        checks_memory=bool(written & MEMORY),
        vectors=vectors,
    )


def _cell_fields(walker: Walker, count: int) -> Array:
    cells = walker.blocks["cells"][:, :count]
    return np.stack([in_columns(cells[field]) for field in layout.CELL_FIELDS], axis=1)


def _run_noting_cells(walker: Walker, slots: Array, cells: Array) -> Array:
    """Runs the slots, and says for each cell whether they touch it in any case."""
    touched, start = np.zeros(len(cells), bool), 0
    for position in np.flatnonzero(
        (slots["touches_memory"] != 0) & (slots["constant"] == 0)
    ).tolist():
        walker.run_on(slots[start : position + 1])
        effect, start = form_of(slots[position]).effect, position + 1
        for row, transfer in (
            (layout.LOAD_ADDRESS, effect.load),
            (layout.STORE_ADDRESS, effect.store),
        ):
            if transfer:
                distance = walker.work_rows([row]) - cells[:, layout.CELL_ADDRESS]
                touched |= ((distance > -transfer.size) & (distance < 8)).any(axis=1)
    walker.run_on(slots[start:])
    return touched


def _bits_needed(row: int, after: Array, whole: Task) -> int:
    """Those of a row that the slots `after` read, or leave to an output."""
    if not ALL_FILES >> row & 1:
        return mask(64)
    width = 0
    for at, (reads, kills) in enumerate(after[["reads", "kills"]].tolist()):
        if layout.unpacked(reads) >> row & 1:
            width = max(width, _width_read(after[at], row))
        if layout.unpacked(kills) >> row & 1:
            return mask(width)
    return mask(width) | (whole.bits_cared_for(row) if row in whole.outputs else 0)


def _width_read(slot: Array, row: int) -> int:
    form = form_of(slot)
    widths = [
        width
        for port, width in roles_of(form).read_widths.items()
        if port == _NAMES[row] or (isinstance(port, int) and slot["registers"][port] == row)
    ]
    if row < VECTOR_FILE and row in (slot["base_row"], slot["index_row"]):
        widths.append(form.kinds[0].width if form.mnemonic == "lea" else 64)
    return max(widths, default=64)
