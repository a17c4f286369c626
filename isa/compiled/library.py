"""Compiled modules: built for this CPU on first use, cached on disk, and loaded without Numba.

A module lists the `@compiled` functions that Python may call in a tuple, `EXPORTS`.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from llvmlite import binding

from stoke.isa.cache import cached
from stoke.isa.compiled.host import host_description, host_machine

_BUILDER = "stoke.isa.compiled.build"
_IMPORT = re.compile(rb"^ *from (stoke\.[\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


class Library:
    """Object code in this process. Calls release the GIL, so threads can run side by side."""

    def __init__(self) -> None:
        self._jit = binding.create_mcjit_compiler(binding.parse_assembly(""), host_machine(0))
        self.function = cache(self._function)

    def add(self, code: bytes) -> None:
        self._jit.add_object_file(binding.ObjectFileRef.from_data(code))
        self._jit.finalize_object()

    def address(self, symbol: str) -> int:
        if address := self._jit.get_function_address(symbol):
            return int(address)
        raise LookupError(f"no compiled function {symbol}")

    def _function(self, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
        """An export, given its ctypes. Numba passes the result and any exception by pointer."""
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *arguments)
        native = prototype(self.address(f"stoke_{name}"))

        def call(*values: Any) -> Any:
            returned, exception = result(), ctypes.c_void_p()
            if native(ctypes.byref(returned), ctypes.byref(exception), *values) > 0:
                raise RuntimeError(f"the compiled {name} raised an exception")
            return returned.value

        return call


_libraries: dict[str, Library] = {}
_locks: dict[str, threading.Lock] = {}


def load_library(module: str, on_compile: Callable[[], None] = lambda: None) -> Library:
    """`on_compile` is called if the module is not cached, which means a wait."""
    with _locks.setdefault(module, threading.Lock()):
        if module not in _libraries:
            library = Library()
            library.add(object_code(module, on_compile))
            _libraries[module] = library
        return _libraries[module]


def object_code(module: str, on_compile: Callable[[], None] = lambda: None) -> bytes:
    def build() -> bytes:
        on_compile()
        return _build_in_child(module)

    return cached(module.removeprefix("stoke."), build_key(module, _BUILDER), build)


def build_key(*modules: str) -> str:
    """Changes with these modules, with any of ours that they import, and with the CPU."""
    sources: dict[str, bytes] = {}
    pending = list(modules)
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name] = _source(name)
            for parent, members in _IMPORT.findall(sources[name]):
                imported = (b"%s.%s" % (parent, each) for each in re.findall(rb"\w+", members))
                pending += map(bytes.decode, (parent, *imported))
    digest = hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()
    return repr((digest, host_description(), metadata.version("llvmlite")))


@cache
def _source(module: str) -> bytes:
    """Empty if the name is not that of a module. It is found without importing it."""
    stem = Path(__file__).parents[2].joinpath(*module.split(".")[1:])
    paths = (stem.with_suffix(".py"), stem / "__init__.py")
    return next((path.read_bytes() for path in paths if path.is_file()), b"")


def _build_in_child(module: str) -> bytes:
    # The child takes Numba's memory with it when it ends. It optimizes the whole module at once,
    # so Numba need not optimize each function.
    child = subprocess.run(
        [sys.executable, "-P", "-m", _BUILDER, module],
        env=os.environ | {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if child.returncode:
        raise RuntimeError(f"{module} did not compile:\n{child.stderr.decode()}")
    return child.stdout
