"""A cone as a task for a chain: the leaves come in registers, and the root goes to rax."""

from functools import cache

import numpy as np

from stoke.isa.bitvector.operators import mask, signed
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.registers import WIDTHS
from stoke.isa.ir.builder import Builder
from stoke.isa.ir.graph import Value
from stoke.search.engine import layout
from stoke.search.engine.layout import ROW_OF
from stoke.search.engine.task import BOOKKEEPING, Task
from stoke.search.mcmc.splice import emit_slot
from stoke.search.mcmc.values import Cone, Dataflow, Replacement

_LEAF_ROWS = [ROW_OF[name] for name in ("rdi", "rsi", "r8", "r9", "r10")]
_ROOT_ROW = ROW_OF["rax"]


@cache
def junk_rows(case_count: int) -> Array:
    rows = np.random.default_rng(0).integers(-(2**63), 2**63, (layout.FIRST_SYMBOL, case_count))
    rows[[row for name, row in ROW_OF.items() if WIDTHS[name] == 1]] &= 1
    rows[[layout.ZERO, layout.FAULT]] = 0
    return rows


def cone_task(dataflow: Dataflow, cone: Cone) -> Task:
    goal = dataflow.goal_of(cone)
    rows, used = junk_rows(len(goal)).copy(), _LEAF_ROWS[: len(cone.leaves)]
    rows[used] = dataflow.leaves_of(cone)
    return Task(
        rows,
        contents=rows[:0],
        cells=rows[:0, None],
        outputs=(_ROOT_ROW,),
        expected=goal[None],
        care=np.full((1, len(goal)), signed(mask(cone.width), 64)),
        inputs=sum(1 << row for row in used),
        writable=layout.REGISTER_ROWS & ~(1 << layout.RSP) | layout.FLAG_ROWS | BOOKKEEPING,
    )


def replacement_by(slots: Array) -> Replacement:
    """`slots` are a solution of a cone's task."""

    def emit(builder: Builder, leaves: list[Value]) -> Value:
        values = dict(zip(_LEAF_ROWS, leaves, strict=False))
        for slot in slots:
            emit_slot(builder, slot, values)
        return values.get(_ROOT_ROW, Value())

    return emit
