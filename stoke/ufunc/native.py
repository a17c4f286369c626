"""Loads a loop into this process, has NumPy make a ufunc of it, and times that."""

import ctypes
import math
import time
import timeit
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import binding
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from stoke.isa.compiled.host import host_machine
from stoke.isa.forms.features import Features, host_features
from stoke.isa.machine.native import can_run_natively
from stoke.read.python.kernel import Kernel
from stoke.ufunc.loop import LOOP

_FROM_FUNC_AND_DATA = 1  # the place of PyUFunc_FromFuncAndData in NumPy's C API
_NO_IDENTITY = -1  # PyUFunc_None, which also keeps `reduce` in order
_ELEMENTS_TIMED, _CALLS_TIMED, _SECONDS_TIMED = 16_384, 4, 0.03
_ADDRESS, _INT, _TEXT = ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p

# NumPy copies none of what a ufunc is made of, and a ufunc may outlive anything that holds it.
_kept: list[object] = []


def can_run(needs: Features) -> bool:
    return can_run_natively() and needs <= host_features()


def ufunc_of(image: bytes, kernel: Kernel, doc: str = "") -> np.ufunc:
    """`image` is an object file with `LOOP` in it, which the host must be able to run."""
    name, dtypes = kernel.name, kernel.dtypes
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), host_machine(0))
    engine.add_object_file(binding.ObjectFileRef.from_data(image))
    engine.finalize_object()

    loops, data = (_ADDRESS * 1)(engine.get_function_address(LOOP)), (_ADDRESS * 1)()
    types, texts = bytes(each.num for each in dtypes), (name.encode(), doc.encode(errors="replace"))
    _kept.append((engine, image, loops, data, types, texts))
    make = ctypes.PYFUNCTYPE(
        ctypes.py_object, _ADDRESS, _ADDRESS, _TEXT, *[_INT] * 4, _TEXT, _TEXT, _INT
    )
    ufunc: np.ufunc = make(_numpy_api()[_FROM_FUNC_AND_DATA])(
        loops, data, types, 1, len(dtypes) - 1, 1, _NO_IDENTITY, *texts, 0
    )
    return ufunc


def nanoseconds(ufuncs: Sequence[np.ufunc], kernel: Kernel) -> list[float]:
    """The least time of each for an element, as they take turns on the kernel's test cases."""
    picks = np.random.default_rng(0).integers(len(kernel.cases), size=_ELEMENTS_TIMED)
    operands = [column[picks] for column in kernel.columns]
    operands.append(np.empty(_ELEMENTS_TIMED, kernel.dtypes[-1]))
    least, deadline = [math.inf] * len(ufuncs), time.monotonic() + _SECONDS_TIMED
    while time.monotonic() < deadline:
        for index, ufunc in enumerate(ufuncs):
            seconds = timeit.timeit(partial(ufunc, *operands), number=_CALLS_TIMED)
            least[index] = min(least[index], seconds)
    return [each * 1e9 / _CALLS_TIMED / _ELEMENTS_TIMED for each in least]


def _numpy_api() -> Any:
    """The table of functions that C's `import_umath()` fetches."""
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(_ADDRESS), ctypes.py_object, _TEXT)
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(_multiarray_umath._UFUNC_API, None)
