"""The compiled chain and kernels: built for this CPU on the first run, then loaded from disk."""

import ctypes
import hashlib
import io
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding

from stoke.isa import semantics
from stoke.isa.cache import cached
from stoke.isa.compiled.host import host_description, host_machine
from stoke.isa.compiled.struct import allocate
from stoke.search.engine.forms import SCALAR_FORMS, STRAIGHT_FORMS, describe_forms
from stoke.search.engine.layout import FormInfo

# The vector forms are compiled apart, and only for a target that may gain by them.
_FORMS_IN = {"scalar": slice(len(SCALAR_FORMS)), "vector": slice(len(SCALAR_FORMS), None)}
_SEARCH_SOURCES = ("build", "enumeration_layout", "forms", "layout")


class Engine:
    """`forms` describes `STRAIGHT_FORMS`. Calls release the GIL, so chains can be threads."""

    def __init__(self) -> None:
        self._jit = binding.create_mcjit_compiler(binding.parse_assembly(""), host_machine(0))
        self.forms = allocate(FormInfo, len(STRAIGHT_FORMS))
        self.parts: set[str] = set()

    def add(self, part: str, archive: bytes) -> None:
        with np.load(io.BytesIO(archive)) as stored:
            for name in (each for each in stored.files if each.endswith(".o")):
                self._jit.add_object_file(binding.ObjectFileRef.from_data(stored[name].tobytes()))
            self._jit.finalize_object()
            forms = stored["forms"]
            for field, names in zip(("kernel", "address_kernel"), stored["names"].T, strict=True):
                forms[field] = [self._jit.get_function_address(str(name)) for name in names]
        self.forms[_FORMS_IN[part]] = forms
        self.parts.add(part)

    def function(self, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
        """One of the chain's exports. Numba passes the result and any exception by pointer."""
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *arguments)
        native = prototype(self._jit.get_function_address(f"stoke_{name}"))

        def call(*values: Any) -> Any:
            returned, exception = result(), ctypes.c_void_p()
            if native(ctypes.byref(returned), ctypes.byref(exception), *values) > 0:
                raise RuntimeError(f"the compiled {name} raised an exception")
            return returned.value

        return call


_engine = cache(Engine)
_loading = threading.Lock()


def load_engine(on_compile: Callable[[], None] = lambda: None, *, vectors: bool = False) -> Engine:
    """`on_compile` is told if a part is not cached, and so means a wait."""

    def build(part: str) -> bytes:
        on_compile()
        return _build_scalar() if part == "scalar" else _archive(_kernels(part))

    with _loading:
        engine = _engine()
        for part in ("scalar", "vector") if vectors else ("scalar",):
            if part not in engine.parts:
                engine.add(part, cached(f"{part}-engine", _cache_key(part), partial(build, part)))
        return engine


def _cache_key(part: str) -> str:
    search, isa = Path(__file__).parent, Path(semantics.__file__).parents[1]
    own = search / "chain" if part == "scalar" else isa / "semantics/vector"
    folders = (
        isa / "bitvector",
        isa / "compiled",
        isa / "forms",
        isa / "semantics",
        search / "kernels",
        own,
    )
    sources = [
        *(search / f"{name}.py" for name in _SEARCH_SOURCES),
        *(path for folder in folders for path in sorted(folder.glob("*.py"))),
    ]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return repr((digest, host_description(), metadata.version("llvmlite")))


def _kernels(part: str) -> dict[str, Any]:
    from stoke.search.engine.kernels.module import build_kernels

    forms = STRAIGHT_FORMS[_FORMS_IN[part]]
    module, names = build_kernels(forms, prefix=part)
    code = host_machine(optimization=1).emit_object(binding.parse_assembly(str(module)))
    return {"kernels.o": bytearray(code), "names": names, "forms": describe_forms(forms)}


def _build_scalar() -> bytes:
    # A process of its own runs beside us, and takes Numba's memory with it when it ends. The
    # whole chain is optimized at once there, so Numba need not optimize each function.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "stoke.search.engine.chain.build"],
        env=os.environ | {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as compiler:
        kernels = _kernels("scalar")
        chain, complaint = compiler.communicate()
    if compiler.returncode:
        raise RuntimeError(f"the search engine did not compile:\n{complaint.decode()}")
    return _archive({"chain.o": bytearray(chain), **kernels})


def _archive(arrays: dict[str, Any]) -> bytes:
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    return archive.getvalue()
