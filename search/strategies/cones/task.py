"""A cone as a task for a chain: the leaves come in registers, and the root goes to the first."""

from functools import cache

import numpy as np

from stoke.isa.bitvector.operators import mask
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.registers import WIDTHS
from stoke.isa.ir.builder import Builder
from stoke.isa.ir.graph import Value
from stoke.search.engine import layout
from stoke.search.engine.data import Data, words_of
from stoke.search.engine.layout import ROW_OF, VECTOR_FILE
from stoke.search.engine.task import BOOKKEEPING, Task
from stoke.search.mcmc.splice import emit_slot
from stoke.search.mcmc.values import Cone, Dataflow, Replacement

_LEAF_ROWS = [ROW_OF[name] for name in ("rdi", "rsi", "r8", "r9", "r10")]
_VECTOR_COUNT = 16


@cache
def junk_rows(case_count: int) -> Array:
    rows = np.random.default_rng(0).integers(-(2**63), 2**63, (layout.FIRST_SYMBOL, case_count))
    rows[[row for name, row in ROW_OF.items() if WIDTHS[name] == 1]] &= 1
    rows[[layout.ZERO, layout.FAULT]] = 0
    return rows


def cone_task(dataflow: Dataflow, cone: Cone) -> Task:
    goal = dataflow.words[cone.root] if cone.root.is_vector else dataflow.goal_of(cone)[None]
    rows, numbers = junk_rows(goal.shape[1]).copy(), _leaf_numbers(cone)
    shape = (_VECTOR_COUNT, dataflow.vector_words) if cone.has_vectors else (0, 0)
    vectors = np.resize(rows[: layout.FIRST_FLAG], (*shape, goal.shape[1]))
    for number, words in zip(numbers, dataflow.leaf_words(cone), strict=True):
        if number < VECTOR_FILE:
            rows[number] = words[0]
        else:
            vectors[number - VECTOR_FILE] = words
    general = layout.REGISTER_ROWS & ~(1 << layout.RSP) | layout.FLAG_ROWS
    return Task(
        rows,
        contents=rows[:0],
        cells=rows[:0, None],
        outputs=(_root_number(cone),),
        expected=goal,
        care=np.broadcast_to(np.c_[words_of(mask(cone.width), len(goal))], goal.shape),
        inputs=sum(1 << number for number in numbers),
        writable=general | mask(len(vectors)) << VECTOR_FILE | BOOKKEEPING,
        vectors=vectors,
    )


def replacement_by(slots: Array, cone: Cone, data: Data) -> Replacement:
    """`slots` are a solution of the cone's task."""

    def emit(builder: Builder, leaves: list[Value]) -> Value:
        values = dict(zip(_leaf_numbers(cone), leaves, strict=True))
        for slot in slots:
            emit_slot(builder, slot, values, data)
        return values.get(_root_number(cone), Value())

    return emit


def _leaf_numbers(cone: Cone) -> list[int]:
    return [
        VECTOR_FILE + 1 + at if leaf.is_vector else _LEAF_ROWS[at]
        for at, leaf in enumerate(cone.leaves)
    ]


def _root_number(cone: Cone) -> int:
    return VECTOR_FILE if cone.root.is_vector else ROW_OF["rax"]
