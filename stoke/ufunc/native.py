"""Loads a loop into this process, and has NumPy make a ufunc of it."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import binding
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from stoke.isa.compiled.host import host_machine
from stoke.isa.forms.features import Feature
from stoke.read.python.llvm import object_code
from stoke.ufunc.loop import LOOP

_FROM_FUNC_AND_DATA = 1  # the place of PyUFunc_FromFuncAndData in NumPy's C API
_NO_IDENTITY = -1  # PyUFunc_None, which also keeps `reduce` in order
_ADDRESS, _INT, _TEXT = ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p

# NumPy copies none of what a ufunc is made of, and a ufunc may outlive anything that holds it.
_kept: list[object] = []


def ufunc_of(loop: str, dtypes: Sequence[np.dtype[Any]], name: str, doc: str) -> np.ufunc:
    """`dtypes` are the arguments' and then the result's. The host must be able to run the loop."""
    binding.initialize_native_asmparser()
    image = object_code(loop, frozenset({Feature.BASELINE}))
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


def _numpy_api() -> Any:
    """The table of functions that C's `import_umath()` fetches."""
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(_ADDRESS), ctypes.py_object, _TEXT)
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(_multiarray_umath._UFUNC_API, None)
