"""The compiled chain and kernels: built for this CPU on the first run, then loaded from disk."""

import io
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from llvmlite import binding

from stoke.isa.cache import cached
from stoke.isa.compiled.host import host_machine
from stoke.isa.compiled.library import Library, build_key, object_code
from stoke.isa.compiled.struct import allocate
from stoke.search.engine.forms import SCALAR_FORMS, STRAIGHT_FORMS, describe_forms
from stoke.search.engine.layout import FormInfo

_CHAIN = "stoke.search.engine.chain.exports"
# The vector forms are compiled apart, and only for a target that may gain by them.
_FORMS_IN = {"scalar": slice(len(SCALAR_FORMS)), "vector": slice(len(SCALAR_FORMS), None)}


class Engine(Library):
    """The chain, and a kernel for each form. `forms` describes `STRAIGHT_FORMS`."""

    def __init__(self) -> None:
        super().__init__()
        self.forms = allocate(FormInfo, len(STRAIGHT_FORMS))
        self.parts: set[str] = set()

    def add_kernels(self, part: str, archive: bytes) -> None:
        with np.load(io.BytesIO(archive)) as stored:
            self.add(stored["code"].tobytes())
            forms = stored["forms"]
            for field, names in zip(("kernel", "address_kernel"), stored["names"].T, strict=True):
                forms[field] = [self.address(str(name)) for name in names]
        self.forms[_FORMS_IN[part]] = forms
        self.parts.add(part)


_engine = cache(Engine)
_loading = threading.Lock()


def load_engine(on_compile: Callable[[], None] = lambda: None, *, vectors: bool = False) -> Engine:
    """`on_compile` is called if a part is not cached, which means a wait."""
    announce = cache(on_compile)
    with _loading:
        engine = _engine()
        if not engine.parts:
            with ThreadPoolExecutor() as beside:
                chain = beside.submit(object_code, _CHAIN, announce)
                kernels = _kernels("scalar", announce)
            engine.add(chain.result())
            engine.add_kernels("scalar", kernels)
        if vectors and "vector" not in engine.parts:
            engine.add_kernels("vector", _kernels("vector", announce))
        return engine


def _kernels(part: str, on_compile: Callable[[], None]) -> bytes:
    def build() -> bytes:
        from stoke.search.engine.kernels.module import build_kernels

        on_compile()
        forms = STRAIGHT_FORMS[_FORMS_IN[part]]
        module, names = build_kernels(forms, prefix=part)
        code = host_machine(optimization=1).emit_object(binding.parse_assembly(str(module)))
        archive = io.BytesIO()
        np.savez(archive, code=bytearray(code), names=names, forms=describe_forms(forms))
        return archive.getvalue()

    return cached(f"{part}-kernels", build_key(__name__), build)
