"""Drives the compiled enumeration on a cone, and turns its matches into graph nodes."""

import ctypes
import zlib
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from stoke.isa.compiled.struct import Array, address_of, allocate, new
from stoke.isa.forms.registers import GENERAL
from stoke.isa.ir.builder import Builder
from stoke.isa.ir.graph import Value
from stoke.search.engine.enumeration_layout import (
    FIRST_CONSTANT,
    FIRST_INPUT,
    FIRST_RESULT,
    MAX_MATCHES,
    MAX_STEP_COST,
    MAX_STEPS,
    Enumeration,
)
from stoke.search.engine.layout import JUNK, LANES, Block
from stoke.search.mcmc.setup import Setup
from stoke.search.mcmc.splice import emit_slot
from stoke.search.mcmc.values import Cone, Dataflow, Replacement
from stoke.search.mcmc.walker import MAX_CASES, in_blocks
from stoke.search.proposals.hints import likely_constants
from stoke.search.state import Context, SearchState
from stoke.search.strategies.enumeration.aim import Aim
from stoke.search.strategies.enumeration.steps import CONSTANT_COUNT, StepTables

_TRIES_PER_STEP = 16  # about what enumeration tries in the time of one proposal
_FIRST_BUDGET = 24
_LAST_BUDGET = 90
_INT = ctypes.c_int64
_MOST_WRONG_LANES = 3
_MOST_WRONG_SHARE = 0.25


class Matches(NamedTuple):
    """A near miss is often the right idea, without its special case."""

    right: list[Replacement]
    near: list[Replacement]


def _step_tables(state: SearchState) -> StepTables:
    return StepTables(state.get(Setup).hints)


class Enumerator:
    """For `context.get`."""

    def __init__(self, context: Context) -> None:
        setup, self._counters = context.state.get(Setup), context.counters
        self._tables, self._counts = context.state.get(_step_tables), setup.hints.counts[:4]
        self._search = new(Enumeration)
        self._blocks = allocate(Block, MAX_CASES // LANES)
        self._explore = setup.engine.function("explore", _INT, _INT, _INT, _INT, _INT)
        self._budgets: dict[int, int] = {}  # how far each goal has been searched

    def search(self, dataflow: Dataflow, cone: Cone, steps: int) -> Matches:
        """Goes on from where the last search for the same goal stopped."""
        search, length = self._search, min(cone.gain, MAX_STEPS - 1)
        fuel = steps * _TRIES_PER_STEP
        width = 64 if cone.is_wide else 32
        likely = likely_constants(cone.constants, self._counts, width)
        constants = list(islice(cycle(likely), CONSTANT_COUNT))
        aim = Aim(dataflow.goal_of(cone), cone.width, constants)
        leaves = dataflow.leaves_of(cone)
        self._lay_out(leaves, aim)
        levels = [self._tables.steps(level, len(leaves), cone.is_wide) for level in range(length)]
        for level, table in enumerate(levels):
            search.steps[level] = address_of(table)
            search.cheaper_than[level] = np.searchsorted(table["cost"], range(MAX_STEP_COST + 2))
        # Sums do not depend on the order of the cases.
        salt = zlib.crc32(
            np.array([*leaves.sum(axis=1), aim.values.sum(), length, *constants]).data
        )
        search.max_length, search.salt, search.fuel, search.match_count = length, salt << 8, fuel, 0
        budget = self._budgets.get(salt, _FIRST_BUDGET)
        while budget < _LAST_BUDGET and search.fuel > 0 and search.match_count < MAX_MATCHES:
            self._explore(address_of(search), 0, budget, 0)
            budget += 2 * (search.fuel > 0)
        self._budgets[salt] = budget
        self._counters.enumerated += (tried := int(fuel - search.fuel))
        self._counters.steps += tried // _TRIES_PER_STEP
        matches = search.matches[: search.match_count].copy()
        near_miss = np.array(search.near_miss)
        return Matches(
            [partial(_emit_match, levels, match, aim) for match in matches],
            [partial(_emit_match, levels, near_miss, aim)] if search.near_miss.length else [],
        )

    def _lay_out(self, leaves: Array, aim: Aim) -> None:
        blocks = self._blocks[: len(aim.values) // LANES]
        work, care = blocks["work"], aim.care_rows
        work[:, FIRST_INPUT : FIRST_INPUT + len(leaves)] = in_blocks(leaves[:, aim.order])
        work[:, FIRST_CONSTANT : FIRST_CONSTANT + CONSTANT_COUNT] = np.c_[aim.constants]
        work[:, JUNK] = in_blocks(np.roll(leaves[0], 1) * 0x5851F42D4C957F2D)
        blocks["expected"][:, 0] = in_blocks(aim.values[aim.order])
        blocks["care"][:, : len(care)] = in_blocks(care[:, aim.order])
        self._search.tests.blocks, self._search.tests.block_count = address_of(blocks), len(blocks)
        self._search.has_two_values = bool(aim.sides)
        may_miss = aim.distinct >= LANES  # else much would come near it by chance
        self._search.most_wrong_lanes = _MOST_WRONG_LANES * may_miss
        self._search.most_wrong = int(_MOST_WRONG_SHARE * len(aim.values)) * may_miss
        self._search.near_miss.length = 0


def _emit_match(
    levels: list[Array], match: Array, aim: Aim, builder: Builder, leaves: list[Value]
) -> Value:
    steps = [levels[level][at] for level, at in enumerate(match["steps"][: match["length"]])]
    values: dict[int, Value] = dict(enumerate(leaves, start=FIRST_INPUT))
    used = {int(row) for step in steps for row in (*step["slot"]["registers"], *step["copy_from"])}
    used |= {int(step["slot"][part]) for step in steps for part in ("base_row", "index_row")}
    for row, value in enumerate(aim.constants, start=FIRST_CONSTANT):
        if row in used:
            values[row] = builder.constant(value)
    result = Value()
    for level, step in enumerate(steps):
        for row in range(len(GENERAL)):
            values.pop(row, None)
        for number in range(step["copy_count"]):
            values[int(step["copy_to"][number])] = values[int(step["copy_from"][number])]
        emit_slot(builder, step["slot"], values)
        result = values[FIRST_RESULT + level] = values.get(int(step["result"]), Value())
    return aim.finish(builder, result, match)
