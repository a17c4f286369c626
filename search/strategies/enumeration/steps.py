"""The steps that enumeration may take at each level, sorted by how unlikely they are.

A step is a template, which is a form with its count or scale, and up to two sources. An immediate
that is not a count is a source like any other: a row that holds a constant.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from stoke.isa.compiled.struct import Array, allocate, dtype_of, offset_of
from stoke.isa.forms.features import Feature
from stoke.isa.forms.operands import Immediate
from stoke.search.engine import layout
from stoke.search.engine.build import load_engine
from stoke.search.engine.enumeration_layout import (
    FIRST_CONSTANT,
    FIRST_INPUT,
    FIRST_RESULT,
    EnumeratedStep,
)
from stoke.search.engine.forms import SCALAR_FORMS
from stoke.search.engine.layout import FIRST_FLAG, ROW_OF, Slot, unpacked
from stoke.search.engine.slots import members
from stoke.search.proposals.hints import Hints

CONSTANT_COUNT = 28
_COUNT_COUNT = 14
_DEAREST_STEP = 36
_SCRATCH = (ROW_OF["rbx"], ROW_OF["rbp"])  # where the first two operands are written
_COMMON_FLAGS = (layout.FLAG_ROWS & ~layout.RARE_FLAG_ROWS) >> FIRST_FLAG
_FLAGS_ARE_USED = 0.25  # of a step that also has a result
_UNWANTED = ("xchg", "xadd", "cmpxchg", "div", "idiv", "adcx", "adox", "rep bsf", "lahf", "sahf")
_BY_CL_ONLY = ("rol", "ror")  # BMI2 has the other shifts with a count in any register
_NOWHERE = offset_of(Slot, "is_live")  # a byte that a step does not use


class _TemplateKind(NamedTuple):
    """What decides which sources make sense."""

    sources: int
    commutes: bool
    cancels: bool
    reads_flags: bool


@dataclass(frozen=True)
class _Templates:
    """`steps` are rows of bytes, and `places` the offsets in each at which its two sources go."""

    steps: Array
    chances: Array
    places: Array
    by_kind: dict[_TemplateKind, Array]


class StepTables:
    """Made when first asked for, and then shared by all chains."""

    def __init__(self, hints: Hints) -> None:
        self._forms, self._hints, self._lock = load_engine().infos, hints, threading.Lock()
        self._steps, self._templates = cache(self._make_steps), cache(self._make_templates)

    def steps(self, level: int, input_count: int, is_wide: bool) -> Array:
        with self._lock:
            return self._steps(level, input_count, is_wide)

    def _make_steps(self, level: int, input_count: int, is_wide: bool) -> Array:
        templates, found = self._templates(is_wide), []
        for kind, own in templates.by_kind.items():
            rows, uses, chances = _choices_of_sources(kind, level, input_count)
            joint = np.outer(templates.chances[own], chances)
            template, choice = np.nonzero(joint > 2 ** (-_DEAREST_STEP / 2))
            found.append((own[template], rows[choice], uses[choice], joint[template, choice]))
        template, rows, uses, chances = map(np.concatenate, zip(*found, strict=True))
        costs = np.rint(-2 * np.log2(chances)).astype(np.int16)
        order = np.argsort(costs, kind="stable")
        steps = np.take(templates.steps, template[order], axis=0)
        np.put_along_axis(steps, templates.places[template[order]], rows[order], axis=1)
        steps = steps.view(dtype_of(EnumeratedStep)).ravel()
        steps["cost"], steps["uses"] = costs[order], uses[order]
        return steps

    def _make_templates(self, is_wide: bool) -> _Templates:
        numbers = [number for number in _candidates() if self._is_enumerated(number)]
        forms = [SCALAR_FORMS[number] for number in numbers]
        widths = {8: 0.1, 16: 0, 32: 0.25 if is_wide else 0.8, 64: 0.75 if is_wide else 0.2}
        weights = self._hints.weights(forms, widths)
        weights[[form.mnemonic == "mov" for form in forms]] /= 8  # here it can only zero-extend
        found = [
            (step, extra, chance * likelihood * share, places)
            for number, chance in zip(numbers, weights / weights.sum(), strict=True)
            if chance
            for extra, likelihood in self._counts_or_scales(self._forms[number])
            for step, share, places in _variants(number)
        ]
        codes, extras, chances, places = zip(*found, strict=True)
        steps = np.frombuffer(bytearray().join(codes), dtype_of(EnumeratedStep))
        slots, infos = steps["slot"], self._forms[steps["slot"]["form"]]
        slots["shift"] = np.where(infos["is_lea"], extras, 0)
        slots["immediate"] = np.where(infos["is_lea"], 0, extras)
        sources = np.count_nonzero(np.array(places) != _NOWHERE, axis=1)
        traits = np.c_[sources, infos["commutes"], infos["cancels"], steps["reads_flags"] != 0]
        kinds = dict.fromkeys(map(tuple, traits.tolist()))
        return _Templates(
            steps.view(np.uint8).reshape(len(steps), -1),
            np.array(chances),
            np.array(places),
            {_TemplateKind(*each): np.flatnonzero((traits == each).all(axis=1)) for each in kinds},
        )

    def _is_enumerated(self, number: int) -> bool:
        form, reads = SCALAR_FORMS[number], unpacked(self._forms[number]["reads"])
        width = form.kinds[0].width if form.kinds else 64
        if reads >> ROW_OF["rcx"] & 1 and form.mnemonic not in _BY_CL_ONLY:
            is_needed = Feature.BMI2 not in self._hints.features and len(form.kinds) == 2
            return is_needed and width >= 32
        return (
            form.mnemonic not in _UNWANTED
            and not (form.mnemonic == "mov" and width == 64)
            and not any(kind.only == Immediate(1) for kind in form.kinds)
            and (width >= 32 or form.mnemonic.startswith("set"))
        )

    def _counts_or_scales(self, info: Array) -> Iterator[tuple[int, float]]:
        """With how likely each is."""
        extras = [0]
        if info["is_lea"]:
            extras = [1, 2, 3]  # the unscaled sum is `add`
        elif layout.COUNT in info["kinds"].tolist():
            counts = dict.fromkeys(count & int(info["width"]) - 1 for count in self._hints.counts)
            extras = [count for count in counts if count][:_COUNT_COUNT]
        return zip(extras, _by_rank(len(extras)).tolist(), strict=True)


@cache
def _variants(number: int) -> list[tuple[bytes, float, list[int]]]:
    """A form's step for each of its results and for its flags, with its share and its places."""
    step, info = allocate(EnumeratedStep, 1)[0], load_engine().infos[number]
    slot, places = step["slot"], _prepare(step, info)
    slot["form"], slot["kernel"] = number, info["kernel"]
    step["reads_flags"] = unpacked(info["reads"]) >> FIRST_FLAG & _COMMON_FLAGS
    step["writes_flags"] = unpacked(info["writes"]) >> FIRST_FLAG & _COMMON_FLAGS
    flags = int(step["writes_flags"]) & ~(unpacked(info["garbled"]) >> FIRST_FLAG)
    results = [_SCRATCH[position] for position in members(int(info["written_operands"]))]
    results += members(unpacked(info["writes"]) & layout.REGISTER_ROWS)
    outcomes = [(row, 0, 1 / len(results)) for row in results]
    if flags:
        outcomes.append(
            (results[-1], flags, _FLAGS_ARE_USED) if results else (layout.ZERO, flags, 1)
        )
    variants = []
    for step["result"], step["offers_flags"], share in outcomes:
        slot["needed_flags"] = step["offers_flags"]
        variants.append((step.tobytes(), share, places))
    return variants


@cache
def _candidates() -> list[int]:
    """The forms that work on registers and counts alone."""
    forms = load_engine().infos[: len(SCALAR_FORMS)]
    unwanted_kinds = np.isin(forms["kinds"], (layout.IN_MEMORY, layout.HIGH_BYTE, layout.IMMEDIATE))
    unwanted_rows = layout.RARE_FLAG_ROWS | 1 << layout.RSP | layout.MEMORY
    return [
        number
        for number in np.flatnonzero(~unwanted_kinds.any(axis=1)).tolist()
        if unpacked(forms["writes"][number]) or forms["written_operands"][number]
        if not unpacked(forms["reads"][number]) & unwanted_rows
    ]


def _prepare(step: Array, info: Array) -> list[int]:
    """A source that is updated in place, or implied, is first copied to where the form wants it."""
    slot = step["slot"]
    slot["registers"][:2] = _SCRATCH
    slot["base_row"] = slot["index_row"] = slot["segment_row"] = layout.ZERO
    if info["is_lea"]:
        return [offset_of(Slot, "base_row"), offset_of(Slot, "index_row")]
    read, written = int(info["read_operands"]), int(info["written_operands"])
    copied = [_SCRATCH[position] for position in members(read & written)]
    copied += members(unpacked(info["reads"]) & layout.REGISTER_ROWS)
    step["copy_count"], step["copy_to"][: len(copied)] = len(copied), copied
    places = [offset_of(EnumeratedStep, "copy_from") + number for number in range(len(copied))]
    places += [offset_of(Slot, "registers") + position for position in members(read & ~written)]
    return [*places, _NOWHERE, _NOWHERE][:2]


@cache
def _by_rank(count: int) -> Array:
    chances = 1 / (np.arange(count) + 2)
    return np.asarray(chances / chances.sum())


@cache
def _choices_of_sources(
    kind: _TemplateKind, level: int, input_count: int
) -> tuple[Array, Array, Array]:
    """As `_sources`, for the pairs that do not just make a constant."""
    rows, uses, chances = _sources(level, input_count)
    only_first = np.arange(len(rows)) == 0
    pairs = np.outer(*(chances if n < kind.sources else only_first * 1.0 for n in range(2)))
    if kind.commutes:
        pairs *= 2 * np.tri(len(rows)).T
    if kind.cancels:
        np.fill_diagonal(pairs, only_first)
    picks = np.argwhere(pairs)
    is_cancelled = bool(kind.cancels) & (picks[:, :1] == picks[:, 1:])
    is_read = (np.arange(2) < kind.sources) & ~is_cancelled
    varies = (is_read & (rows[picks] < FIRST_CONSTANT)).any(axis=1)
    kept = varies | bool(kind.reads_flags or not kind.sources)
    used = np.bitwise_or.reduce(uses[picks] * is_read, axis=1)
    return rows[picks][kept], used[kept], pairs[*picks.T][kept]


def _sources(level: int, input_count: int) -> tuple[Array, Array, Array]:
    """The rows that a step can read, the step that made each as a set, and how likely each is."""
    results = 2.0 ** np.arange(level)  # the newest is the likeliest
    inputs = np.full(input_count, (0.7 if level else 1) / input_count)
    values = np.concatenate([inputs, results / max(1, results.sum())])
    rows = [
        *range(FIRST_INPUT, FIRST_INPUT + input_count),
        *range(FIRST_RESULT, FIRST_RESULT + level),
        *range(FIRST_CONSTANT, FIRST_CONSTANT + CONSTANT_COUNT),
    ]
    uses = [*[0] * input_count, *(1 << earlier for earlier in range(level)), *[0] * CONSTANT_COUNT]
    chances = np.concatenate([values / values.sum(), 0.5 * _by_rank(CONSTANT_COUNT)])
    return np.array(rows), np.array(uses, np.int8), chances
