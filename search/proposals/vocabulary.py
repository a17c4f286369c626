"""The tables from which compiled moves draw forms, constants and addresses."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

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
from stoke.search.engine.forms import SCALAR_FORMS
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
        self._forms = (*SCALAR_FORMS, *(vector_hints.forms if vector_hints else ()))
        self._engine, self._numbers = engine, _numbers_of(engine, self._forms)
        self._common = words = new(Vocabulary)
        words.timings, words.form_count = address_of(engine.timings(cpu)), self._numbers.max() + 1
        words.goal, words.issue_width = _GOALS[goal], cpu.issue_width
        words.load_latency, words.store_forwarding = cpu.load_latency, cpu.store_forwarding
        plain_lea = cpu.table["lea r64, address"]
        words.scaled_lea_delay = cpu.table[SCALED_LEA].latency - plain_lea.latency
        self._add_operands(words, solved_constants)
        self._made: dict[tuple[bool, bool], tuple[Vocabulary, Array]] = {}

    def for_task(self, has_memory: bool, has_vectors: bool) -> Vocabulary:
        """Chains hold only its address, so one that is made stays."""
        if (has_memory, has_vectors) not in self._made:
            words, weights = copy_of(self._common), self._weights(has_memory, has_vectors)
            relatives = self._relatives(weights)
            words.draws[:] = _table(self._numbers, weights, layout.DRAWS)
            words.relatives = address_of(relatives)
            self._made.setdefault((has_memory, has_vectors), (words, relatives))
        return self._made[has_memory, has_vectors][0]

    def _add_operands(self, words: Vocabulary, solved_constants: Sequence[int]) -> None:
        hints, own = self._hints, constants_in(self._hints.instructions)
        width = 64 if hints.widths[64] > hints.widths[32] else 32
        words.copy_form = self._engine.number_of(FORMS[f"mov r{width}, r{width}"])
        words.counts[:] = _by_rank(hints.counts)
        words.constants[:] = _by_rank(likely_constants(own, hints.counts, width))
        accesses = [each for each in hints.instructions if each.memory and each.memory.width]
        distinct = list({each.memory: each for each in accesses}.values())[: layout.PLACES]
        words.places[: len(distinct)] = to_slots(distinct, self._data)
        words.place_count, words.pool = len(distinct), address_of(self._data.pool)
        if vectors := self._vector_hints:
            register = vector_register(vectors.width)
            copy = vector_copy(register, register, is_vex=vectors.prefers_vex)
            words.vector_copy_form = self._engine.number_of(copy.form)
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
            weights[scalars:] = vectors.share * vectors.weights
        if not has_memory:
            infos = self._engine.infos[["store_size", "load_size", "is_vector"]][self._numbers]
            weights *= (infos["store_size"] == 0) & ((infos["load_size"] == 0) | infos["is_vector"])
        return weights

    def _relatives(self, weights: Array) -> Array:
        """For each form, others that are like it; the form itself, where none may be used."""
        numbers = self._numbers
        table = np.arange(numbers.max() + 1, dtype=np.int16).repeat(layout.RELATIVES)
        picks = [
            # Flattened, or the few entries would leave out all but the commonest.
            _groups(key, self._forms, size).pick(np.sqrt(weights))
            for key, size in ((_same_operation, 12), (_same_operands, 12), (_same_family, 8))
        ]
        table.reshape(-1, layout.RELATIVES)[numbers] = numbers[np.hstack(picks)]
        return table


@lru_cache(maxsize=8)
def _numbers_of(engine: Engine, forms: tuple[Form, ...]) -> Array:
    engine.load(forms)
    return np.array([engine.number_of(form) for form in forms], np.int16)


def _table(values: Array, weights: Array, size: int) -> Array:
    """`size` entries, in which each value stands about in proportion to its weight."""
    bounds = np.cumsum(weights)
    places = np.searchsorted(bounds, (np.arange(size) + 0.5) * (bounds[-1] / size))
    return np.asarray(values[places])


def _by_rank(values: Sequence[int]) -> Array:
    return _table(np.array(values), 1 / (np.arange(len(values)) + 3), layout.CONSTANTS)


def _same_operation(form: Form) -> Hashable:
    """The last letter of most vector mnemonics is the width of a lane."""
    return (form.mnemonic[:-1], form.operand_count) if form.is_vector else form.mnemonic


def _same_operands(form: Form) -> Hashable:
    return form.kinds


def _same_family(form: Form) -> Hashable:
    operation, condition = operation_of(form.mnemonic)
    return operation if condition else form.definition.__module__, form.kinds


class _Groups:
    """Forms with the same key. Each has `size` entries, and a group's entries are one table."""

    def __init__(self, key: Callable[[Form], Hashable], forms: tuple[Form, ...], size: int) -> None:
        numbers: dict[Hashable, int] = {}
        groups = np.array([numbers.setdefault(key(form), len(numbers)) for form in forms])
        self._order = np.argsort(groups, kind="stable")
        self._ends = [
            np.searchsorted(groups[self._order], groups, side) for side in ("left", "right")
        ]
        first, stop = self._ends
        within = (np.argsort(self._order) - first + 0.5) / (stop - first)
        self._fractions = (np.arange(size) + within[:, None]) / size

    def pick(self, weights: Array) -> Array:
        bounds = np.concatenate([[0], np.cumsum(weights[self._order])])
        low, high = (bounds[each] for each in self._ends)
        picks = np.arange(len(weights))[:, None].repeat(self._fractions.shape[1], axis=1)
        used = np.flatnonzero(high > low)
        places = low[used, None] + self._fractions[used] * (high - low)[used, None]
        picks[used] = self._order[np.searchsorted(bounds, places) - 1]
        return picks


_groups = lru_cache(maxsize=24)(_Groups)
