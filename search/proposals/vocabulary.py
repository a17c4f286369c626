"""The tables from which compiled moves draw forms, constants and addresses."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache

import numpy as np

from stoke.isa.code.goal import Goal
from stoke.isa.compiled.struct import Array, address_of, copy_of, new
from stoke.isa.cost.cpu import Cpu
from stoke.isa.cost.table import SCALED_LEA
from stoke.isa.forms.form import Form
from stoke.isa.ir.moves import vector_copy, vector_register
from stoke.isa.semantics import FORMS
from stoke.search.engine import layout
from stoke.search.engine.build import Engine
from stoke.search.engine.data import Data
from stoke.search.engine.forms import NUMBER_OF, SCALAR_FORMS, STRAIGHT_FORMS
from stoke.search.engine.layout import Vocabulary
from stoke.search.engine.slots import to_slots
from stoke.search.proposals.hints import Hints, constants_in, likely_constants, operation_of
from stoke.search.proposals.vector_hints import VectorHints

_GOALS = {
    Goal.INSTRUCTIONS: layout.INSTRUCTIONS_GOAL,
    Goal.BYTES: layout.BYTES_GOAL,
    Goal.LATENCY: layout.LATENCY_GOAL,
    Goal.THROUGHPUT: layout.THROUGHPUT_GOAL,
    Goal.SPEED: layout.SPEED_GOAL,
}


class Vocabularies:
    """One for each kind of task, so that no proposal is spent on what a task lacks."""

    def __init__(
        self,
        engine: Engine,
        hints: Hints,
        cpu: Cpu,
        goal: Goal,
        data: Data,
        vector_hints: VectorHints | None = None,
        solved_constants: Sequence[int] = (),
    ) -> None:
        self._hints, self._vector_hints, self._data = hints, vector_hints, data
        self._forms = STRAIGHT_FORMS if vector_hints else SCALAR_FORMS
        self._infos = engine.forms[: len(self._forms)]
        self._common = self._with_timing(cpu, goal)
        self._add_operands(self._common, solved_constants)
        self._made: dict[tuple[bool, bool], Vocabulary] = {}

    def for_task(self, has_memory: bool, has_vectors: bool) -> Vocabulary:
        """Chains hold only its address, so one that is made stays."""
        if (has_memory, has_vectors) not in self._made:
            words = copy_of(self._common)
            self._add_forms(words, self._weights(has_memory, has_vectors))
            self._made.setdefault((has_memory, has_vectors), words)
        return self._made[has_memory, has_vectors]

    def _with_timing(self, cpu: Cpu, goal: Goal) -> Vocabulary:
        words, count = new(Vocabulary), len(self._forms)
        words.forms[:count] = self._infos
        rows = [cpu.summary(form) for form in self._forms]
        for field in ("latency", "uops"):
            words.forms[field][:count] = [getattr(row, field) for row in rows]
        steps = np.rint(np.array([row.pressure for row in rows]) * layout.PRESSURE_STEPS)
        words.forms["pressure"][:count] = steps.astype(np.uint16).view(np.int64)
        words.goal, words.issue_width = _GOALS[goal], cpu.issue_width
        words.load_latency, words.store_forwarding = cpu.load_latency, cpu.store_forwarding
        plain_lea = cpu.table["lea r64, address"]
        words.scaled_lea_delay = cpu.table[SCALED_LEA].latency - plain_lea.latency
        return words

    def _add_operands(self, words: Vocabulary, solved_constants: Sequence[int]) -> None:
        hints, own = self._hints, constants_in(self._hints.instructions)
        width = 64 if hints.widths[64] > hints.widths[32] else 32
        words.copy_form = NUMBER_OF[FORMS[f"mov r{width}, r{width}"]]
        words.counts[:] = _by_rank(hints.counts)
        words.constants[:] = _by_rank(likely_constants(own, hints.counts, width))
        accesses = [each for each in hints.instructions if each.memory and each.memory.width]
        distinct = list({each.memory: each for each in accesses}.values())[: layout.PLACES]
        words.places[: len(distinct)] = to_slots(distinct, self._data)
        words.place_count, words.pool = len(distinct), address_of(self._data.pool)
        if vectors := self._vector_hints:
            register = vector_register(256 if vectors.is_wide else 128)
            copy = vector_copy(register, register, is_vex=vectors.prefers_vex)
            words.vector_copy_form = NUMBER_OF[copy.form]
            lanes, shares = map(np.array, zip(*vectors.lanes.items(), strict=True))
            words.lanes[:] = _table(lanes, shares, len(words.lanes))
            constants = [*solved_constants, *vectors.constants(own)][: layout.CONSTANTS]
            words.pool_draws[:] = _by_rank(list(map(self._data.entry_for, constants)))

    def _weights(self, has_memory: bool, has_vectors: bool) -> Array:
        weights: Array = np.zeros(len(self._forms))
        scalars = len(SCALAR_FORMS)
        weights[:scalars] = self._hints.weights(SCALAR_FORMS)
        if has_vectors and (vectors := self._vector_hints):
            weights *= (1 - vectors.share) / weights.sum()
            weights[scalars:] = vectors.share * vectors.weights(self._forms[scalars:])
        if not has_memory:
            infos = self._infos
            weights *= (infos["store_size"] == 0) & ((infos["load_size"] == 0) | infos["is_vector"])
        return weights

    def _add_forms(self, words: Vocabulary, weights: Array) -> None:
        words.draws[:] = _table(np.arange(len(weights)), weights, layout.DRAWS)
        words.relatives[: len(weights)] = np.hstack(
            [
                _relatives(_same_operation, weights, 12),
                _relatives(_same_operands, weights, 12),
                _relatives(_same_family, weights, 8),
            ]
        )


def _table(values: Array, weights: Array, size: int) -> Array:
    """`size` entries, in which each value stands about in proportion to its weight."""
    bounds = np.cumsum(weights)
    places = np.searchsorted(bounds, (np.arange(size) + 0.5) * (bounds[-1] / size))
    return np.asarray(values[places])


def _by_rank(values: Sequence[int]) -> Array:
    return _table(np.array(values), 1 / (np.arange(len(values)) + 3), layout.CONSTANTS)


def _same_operation(form: Form) -> Hashable:
    """The last letter of most vector mnemonics is the width of a lane."""
    return (form.mnemonic[:-1], len(form.kinds)) if form.is_vector else form.mnemonic


def _same_operands(form: Form) -> Hashable:
    return form.kinds


def _same_family(form: Form) -> Hashable:
    operation, condition = operation_of(form.mnemonic)
    return operation if condition else form.definition.__module__, form.kinds


@cache
def _groups(key: Callable[[Form], Hashable], count: int) -> list[Array]:
    groups = defaultdict(list)
    for number, form in enumerate(STRAIGHT_FORMS[:count]):
        groups[key(form)].append(number)
    return [np.array(group) for group in groups.values()]


def _relatives(key: Callable[[Form], Hashable], weights: Array, size: int) -> Array:
    """For each form, others with the same key; the form itself, where none may be used."""
    table = np.repeat(np.arange(len(weights))[:, None], size, axis=1)
    for group in _groups(key, len(weights)):
        if len(group) > 1 and weights[group].any():
            # Flattened, or the few entries would leave out all but the commonest.
            table[group] = (
                _table(group, np.sqrt(weights[group]), size * len(group)).reshape(size, -1).T
            )
    return table
