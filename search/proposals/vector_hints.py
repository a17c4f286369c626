"""Which vector forms and constants a rewrite is likely to be made of."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from stoke.isa.bitvector.operators import mask, signed
from stoke.isa.code.instruction import Instruction
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.features import LEVELS, Feature, Features
from stoke.isa.forms.form import Form
from stoke.isa.forms.operands import Category
from stoke.isa.semantics import VECTOR_FORMS, extended_forms
from stoke.search.engine.data import constant_of, repeated
from stoke.search.engine.forms import family_of, is_common, width_of
from stoke.search.engine.layout import VECTOR_FILE
from stoke.search.engine.slots import members
from stoke.search.engine.task import Task

# How often an operation earns a place in good code, by how its mnemonic begins. Any other has 1.
_USEFULNESS = {
    6.0: "pand por pxor movdqu pternlog",
    4.0: "padd psub pcmp pshufb pshufd movd movq pmovmskb pbroadcast gf2p8affineqb",
    2.0: "pmin pmax psll psrl psra pmul pavg pblendvb palignr prol pror pblendm ptestm kmov",
    0.3: "ph psign pmovsx pmovzx pinsr pextr perm2 padds psubs k",
    0.0: "zero lddqu",
}
_BY_PREFIX = sorted(
    ((prefix, weight) for weight, names in _USEFULNESS.items() for prefix in names.split()),
    key=lambda entry: -len(entry[0]),
)
_IN_TARGET = 3.0
_OTHER_DOMAIN = 0.08  # a float's shuffle or logic in integer code
_SYNONYMS = ("and", "or", "xor", "movap", "movup", "unpck")  # of an integer instruction
_ARITHMETIC = ("floats", "conversions")
_HAS_LANES = ("integers", "shifts", *_ARITHMETIC)
_LANES = (8, 16, 32, 64)
_WITHOUT_EXTENDED_FORMS = LEVELS["x86-64-v3"] | {Feature.ADX, Feature.AES, Feature.SHA}


def operation_name(form: Form) -> str:
    return form.mnemonic.removeprefix("v")


@cache
def _common_forms(features: Features) -> list[Form]:
    """Of the extended ones, which take a while even to list."""
    if features <= _WITHOUT_EXTENDED_FORMS:
        return []
    return [form for form in extended_forms() if form.features <= features and is_common(form)]


def _is_packed_float(form: Form) -> bool:
    return family_of(form) in _ARITHMETIC and form.mnemonic.endswith(("ps", "pd", "dq"))


@dataclass(frozen=True)
class VectorHints:
    """`lanes` has the share of each width of lane, and `share` that of vector instructions."""

    features: Features
    instructions: tuple[Instruction, ...]  # the vector ones
    lanes: dict[int, float]
    share: float
    width: int  # of the widest
    has_runs: bool

    @staticmethod
    def of(
        instructions: Sequence[Instruction], features: Features, runs: Sequence[tuple[int, int]]
    ) -> "VectorHints":
        """`runs` has the lane and the whole width of each run of adjacent scalars in memory."""
        own = tuple(each for each in instructions if each.form.is_vector)
        used = Counter(each.form.lane for each in own if family_of(each.form) in _HAS_LANES)
        used.update(lane for lane, _ in runs)
        return VectorHints(
            features,
            own,
            lanes={lane: 0.15 + used[lane] / max(1, used.total()) for lane in _LANES},
            share=min(0.95, len(own) / len(instructions) + 0.1) if own else 0.8,
            width=max([128, *(width_of(each.form) for each in own), *(n for _, n in runs)]),
            has_runs=bool(runs),
        )

    @property
    def prefers_vex(self) -> bool:
        return Feature.AVX in self.features and all(each.form.is_vex for each in self.instructions)

    @cached_property
    def has_floats(self) -> bool:
        return any(family_of(each.form) in _ARITHMETIC for each in self.instructions)

    @property
    def has_integers(self) -> bool:
        return any(operation_name(each.form).startswith("p") for each in self.instructions)

    @cached_property
    def forms(self) -> list[Form]:
        """Past AVX2 there are too many to compile them all."""
        own = [each.form for each in self.instructions]
        widths = {self.width, *map(width_of, own)}
        extended = [
            form
            for form in _common_forms(self.features)
            if width_of(form) in widths or family_of(form) == "masks"
            if self.has_floats or family_of(form) not in _ARITHMETIC
        ]
        return list(dict.fromkeys([*VECTOR_FORMS.values(), *extended, *own]))

    @cached_property
    def weights(self) -> Array:
        """Of `forms`. They add up to 1."""
        forms = self.forms
        seen = {operation_name(each.form) for each in self.instructions}
        # Arithmetic on lanes that hold junk may hit denormals, which are slow.
        may_pack = self.has_runs or any(_is_packed_float(each.form) for each in self.instructions)
        prefers_vex = self.prefers_vex
        shares = np.array(
            [self._share(form) * (form.is_vex or not prefers_vex) for form in forms], float
        )
        shares *= [may_pack or not _is_packed_float(form) for form in forms]
        totals: Counter[str] = Counter()
        for form, share in zip(forms, shares, strict=True):
            totals[operation_name(form)] += share
        worth = {
            name: self._worth(form) * (_IN_TARGET if name in seen else 1) / totals[name]
            for name, form in {operation_name(form): form for form in forms}.items()
            if totals[name]
        }
        weights = shares * [worth.get(operation_name(form), 0) for form in forms]
        return np.asarray(weights / weights.sum())

    def _share(self, form: Form) -> float:
        if not form.features <= self.features or width_of(form) > self.width:
            return 0
        share = 0.25 if width_of(form) < self.width else 1.0
        is_in_memory = any(kind.category is Category.MEMORY for kind in form.kinds)
        return share * (0.6 if is_in_memory else 1) * (self._masked_share if form.is_masked else 1)

    @cached_property
    def _masked_share(self) -> float:
        return 0.5 if any(each.form.is_masked for each in self.instructions) else 0.1

    def _worth(self, form: Form) -> float:
        name, family, has_floats = operation_name(form), family_of(form), self.has_floats
        worth = next((weight for prefix, weight in _BY_PREFIX if name.startswith(prefix)), 1.0)
        if family in _ARITHMETIC:
            worth *= has_floats * (0.1 if name.startswith("f") else 1)
        elif name.endswith(("ps", "pd", "ss", "sd", "dup", "f128")) and family != "integers":
            is_synonym = name.startswith(_SYNONYMS)
            worth *= (
                (3 if is_synonym else 1) if has_floats else (0 if is_synonym else _OTHER_DOMAIN)
            )
        elif name.startswith(("pand", "por", "pxor", "movdq")):
            worth *= not has_floats or self.has_integers
        return worth * (self.lanes[min(form.lane, 64)] if family in _HAS_LANES else 0.5)

    def constants(self, scalars: Sequence[int]) -> list[int]:
        """The code's own, then lanes that are all alike: the likeliest first."""
        own = [
            repeated(value, each.memory.width)
            for each in self.instructions
            if each.memory and (value := constant_of(each)) is not None
        ]
        lanes = sorted(_LANES, key=self.lanes.__getitem__, reverse=True)
        ranked = sorted(
            ((rank + 2) / self.lanes[lane], repeated(value, lane))
            for lane in lanes
            for rank, value in enumerate(dict.fromkeys(_likely_lanes(lane, own, scalars)))
        )
        return list(dict.fromkeys([*own, *(value for _, value in ranked)]))


def _likely_lanes(lane: int, own: Sequence[int], scalars: Sequence[int]) -> Iterator[int]:
    top = 1 << lane - 1
    known = [*(signed(each, lane) for each in own), *scalars]
    yield from (0, -1, 1, *known, top, top - 1)
    for value in known:
        yield from (value + 1, value - 1, -value, ~value, value ^ top, top - value, top - 1 - value)
    yield from (2, 0x0F, 0xFF, mask(lane // 2), lane - 1)


def shuffle_controls(task: Task) -> list[int]:
    """For each vector output that has bytes of an input, what `pshufb` needs to put them there."""
    if not task.words:
        return []
    inputs = task.vectors[members(task.inputs >> VECTOR_FILE)]
    outputs = task.expected[task.scalar_count :].reshape(-1, task.words, task.case_count)
    return [control for each in outputs for control in _controls(inputs, each)]


def _controls(inputs: Array, output: Array) -> Iterator[int]:
    def columns(words: Array) -> list[bytes]:
        by_byte = np.ascontiguousarray(words).view(np.uint8).reshape(len(words), -1, 8)
        return [by_byte[word, :, byte].tobytes() for word in range(len(words)) for byte in range(8)]

    wanted = columns(output)
    for source in map(columns, inputs):
        blocks = [source[at // 16 * 16 :][:16] for at in range(len(wanted))]
        picks = [
            block.index(column) if column in block else 0x80
            for block, column in zip(blocks, wanted, strict=True)
        ]
        if set(picks) != {0x80}:
            yield repeated(int.from_bytes(bytes(picks), "little"), 8 * len(picks))
