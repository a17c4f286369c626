"""The compiled chain and kernels: built for this CPU when first needed, then loaded from disk."""

import io
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from llvmlite import binding

from stoke.isa.cache import cached
from stoke.isa.compiled.host import host_machine
from stoke.isa.compiled.library import Library, build_key, object_code
from stoke.isa.compiled.struct import Array, allocate
from stoke.isa.cost.cpu import Cpu
from stoke.isa.forms.form import Form
from stoke.isa.semantics import VECTOR_FORMS
from stoke.search.engine.forms import (
    SCALAR_FORMS,
    describe_forms,
    family_of,
    is_common,
    width_of,
)
from stoke.search.engine.layout import MAX_FORMS, PRESSURE_STEPS, FormInfo, FormTiming

_CHAIN = "stoke.search.engine.chain.exports"
_BASIC_VECTOR_FORMS = list(VECTOR_FORMS.values())


class Engine(Library):
    """The chain, and the forms that this process has needed so far, the scalar ones first.

    A form is known by its position in `forms`. `infos` has a `FormInfo` at the same position.
    """

    def __init__(self) -> None:
        super().__init__()
        self.forms: list[Form] = []
        self.infos = allocate(FormInfo, MAX_FORMS)
        self._numbers: dict[Form, int] = {}
        self._timings: dict[Cpu, Array] = {}

    def number_of(self, form: Form) -> int:
        if form not in self._numbers:
            self.load([form])
        return self._numbers[form]

    def load(self, forms: Iterable[Form], on_compile: Callable[[], None] = lambda: None) -> None:
        """Forms that jobs tend to need together are compiled together, and cached as one."""
        with _loading:
            missing = [form for form in forms if form not in self._numbers]
            unmasked = [form.unmasked for form in missing if form.masked_lanes]
            groups = defaultdict[Hashable, list[Form]](list)
            for form in dict.fromkeys(unmasked + missing):
                if form.is_extended and form not in self._numbers:
                    key = (family_of(form), width_of(form)) if is_common(form) else form.mnemonic
                    groups[form.is_masked, key].append(form)
                elif form not in self._numbers:
                    groups[False, None] = _BASIC_VECTOR_FORMS
            for _, group in sorted(groups.items(), key=lambda each: each[1][0].is_masked):
                self.add_kernels(group, _kernels(group, on_compile))

    def add_kernels(self, forms: Sequence[Form], archive: bytes) -> None:
        stored = io.BytesIO(archive)
        code, names, infos = (np.load(stored) for _ in range(3))
        self.add(code.tobytes())
        addresses = np.vectorize(cache(self.address))(names.astype(object))
        infos["kernel"], infos["address_kernel"] = addresses.T
        for position in np.flatnonzero(infos["masked_count"]).tolist():
            infos["kernel"][position] = self.infos["kernel"][
                self._numbers[forms[position].unmasked]
            ]
        first = len(self.forms)
        self.infos[first : first + len(forms)] = infos
        for cpu, table in self._timings.items():
            _fill_timings(table[first:], cpu, forms)
        self.forms += forms
        self._numbers |= {form: number for number, form in enumerate(forms, first)}

    def timings(self, cpu: Cpu) -> Array:
        """A `FormTiming` for each form, also for those that come later."""
        with _loading:
            if cpu not in self._timings:
                self._timings[cpu] = allocate(FormTiming, MAX_FORMS)
                _fill_timings(self._timings[cpu], cpu, self.forms)
            return self._timings[cpu]


_engine = cache(Engine)
_loading = threading.RLock()


def load_engine(on_compile: Callable[[], None] = lambda: None, *, vectors: bool = False) -> Engine:
    """`on_compile` is called if a part is not cached, which means a wait."""
    with _loading:
        engine = _engine()
        if not engine.forms:
            on_compile = cache(on_compile)
            with ThreadPoolExecutor() as beside:
                chain = beside.submit(object_code, _CHAIN, on_compile)
                kernels = _kernels(SCALAR_FORMS, on_compile)
            engine.add(chain.result())
            engine.add_kernels(SCALAR_FORMS, kernels)
        if vectors:
            engine.load(VECTOR_FORMS.values(), on_compile)
        return engine


def _fill_timings(table: Array, cpu: Cpu, forms: Sequence[Form]) -> None:
    rows, own = [cpu.summary(form) for form in forms], table[: len(forms)]
    own["latency"], own["uops"] = [row.latency for row in rows], [row.uops for row in rows]
    steps = np.rint(np.array([row.pressure for row in rows]) * PRESSURE_STEPS)
    own["pressure"] = steps.astype(np.uint16).view(np.int64)


def _kernels(forms: Sequence[Form], on_compile: Callable[[], None]) -> bytes:
    def build() -> bytes:
        from stoke.search.engine.kernels.module import build_kernels

        on_compile()
        module, names = build_kernels(forms, prefix=f"{forms[0].name}.")
        code = host_machine(optimization=1).emit_object(binding.parse_assembly(str(module)))
        archive = io.BytesIO()
        for part in (np.frombuffer(code, np.uint8), np.array(names), describe_forms(forms)):
            np.save(archive, part)
        return archive.getvalue()

    return cached("kernels", _source_key() + ";".join(form.name for form in forms), build)


@cache
def _source_key() -> str:
    return build_key(__name__)
