"""The steps that enumeration may take at each level, sorted by how unlikely they are.

A step is a template, which is a form with its count or scale, and up to two sources. An immediate
that is not a count is a source like any other: a row that holds a constant.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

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


@dataclass(frozen=True)
class _Templates:
    """`places` are the offsets within a step at which the rows of its two sources go."""

    steps: Array
    chances: Array
    places: Array
    commutes: Array
    cancels: Array


class StepTables:
    """Made when first asked for, and then shared by all chains."""

    def __init__(self, hints: Hints) -> None:
        self._forms, self._hints, self._lock = load_engine().infos, hints, threading.Lock()
        self._steps, self._templates = cache(self._make_steps), cache(self._make_templates)

    def steps(self, level: int, input_count: int, is_wide: bool) -> Array:
        with self._lock:
            return self._steps(level, input_count, is_wide)

    def _make_steps(self, level: int, input_count: int, is_wide: bool) -> Array:
        templates = self._templates(is_wide)
        rows, uses, chances = _sources(level, input_count)
        is_used = templates.places != _NOWHERE
        only_first = np.arange(len(rows)) == 0
        first, second = (np.where(is_used[:, n, None], chances, only_first) for n in range(2))
        pairs = first[:, :, None].astype(np.float32) * second[:, None, :].astype(np.float32)
        same = np.eye(len(rows), dtype=bool)
        pairs[templates.commutes] *= 2 * np.tri(len(rows)).T
        pairs[templates.cancels] = np.where(same, only_first, pairs[templates.cancels])
        pairs *= templates.chances[:, None, None]
        template, *picks = np.nonzero(pairs > 2 ** (-_DEAREST_STEP / 2))
        costs = np.rint(-2 * np.log2(pairs[template, picks[0], picks[1]])).astype(np.int16)
        cancelled = templates.cancels[template] & (picks[0] == picks[1])
        reads = [is_used[template, n] & ~cancelled for n in range(2)]
        variable = sum(
            read & (rows[pick] < FIRST_CONSTANT) for read, pick in zip(reads, picks, strict=True)
        )
        varies = (
            (variable > 0) | (templates.steps["reads_flags"][template] != 0) | ~is_used[template, 0]
        )
        order = np.flatnonzero(varies)[np.argsort(costs[varies], kind="stable")]

        raw = templates.steps.view(np.uint8).reshape(len(templates.steps), -1)[template[order]]
        steps = raw.view(dtype_of(EnumeratedStep)).ravel()
        steps["cost"] = costs[order]
        for n, (read, pick) in enumerate(zip(reads, picks, strict=True)):
            raw[np.arange(len(order)), templates.places[template[order], n]] = rows[pick[order]]
            steps["uses"] |= uses[pick[order]] * read[order]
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
        commutes, cancels = infos["commutes"] != 0, infos["cancels"] != 0
        return _Templates(steps, np.array(chances), np.array(places), commutes, cancels)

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
