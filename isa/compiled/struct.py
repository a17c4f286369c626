"""C-like records, declared once as annotated classes and shared by NumPy, Numba and LLVM."""

import math
from functools import cache
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Byte = Annotated[int, np.int8]
Short = Annotated[int, np.int16]
Int32 = Annotated[int, np.int32]

_CACHE_LINE = 64


class Struct:
    """A field is a number, a struct, or `Annotated[Array, type, *shape]`."""


AnyStruct = TypeVar("AnyStruct", bound=Struct)


def dtype_of(annotation: Any) -> np.dtype[Any]:
    return _dtype_of(annotation)


@cache
def _dtype_of(annotation: Any) -> np.dtype[Any]:
    if get_origin(annotation) is Annotated:
        _, element, *shape = get_args(annotation)
        return np.dtype((dtype_of(element), tuple(shape))) if shape else np.dtype(element)
    if not issubclass(annotation, Struct):
        return cast(np.dtype[Any], np.dtype(annotation))
    fields = get_type_hints(annotation, include_extras=True)
    return np.dtype([(name, dtype_of(field)) for name, field in fields.items()], align=True)


def offset_of(struct: type[Struct], field: str) -> int:
    return int(cast(Any, dtype_of(struct).fields)[field][1])


def allocate(element: Any, *shape: int) -> Array:
    """Zeros that start on a cache line."""
    dtype = dtype_of(element)
    size = dtype.itemsize * math.prod(shape)
    spare = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -address_of(spare) % _CACHE_LINE
    return spare[start : start + size].view(dtype).reshape(shape)


def new(struct: type[AnyStruct]) -> AnyStruct:
    return cast(AnyStruct, allocate(struct, 1).view(np.recarray)[0])


def copy_of(original: AnyStruct) -> AnyStruct:
    copy = allocate(np.uint8, cast(Any, original).nbytes)
    copy[:] = cast(Any, original).base.view(np.ndarray).view(np.uint8)
    return cast(AnyStruct, copy.view(cast(Any, original).dtype).view(np.recarray)[0])


def address_of(data: Array | Struct) -> int:
    array = data if isinstance(data, np.ndarray) else cast(Any, data).base
    return int(array.ctypes.data)
