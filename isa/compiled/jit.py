"""How a function is compiled, and the few things that it needs which Python cannot say."""

from collections.abc import Callable
from typing import Any, TypeVar, cast, get_type_hints

import numba
from llvmlite import ir
from numba import types
from numba.cpython import slicing
from numba.extending import intrinsic

from stoke.isa.compiled.host import declare
from stoke.isa.compiled.struct import AnyStruct, Struct, dtype_of

Function = TypeVar("Function", bound=Callable[..., Any])

# No index here is negative, so Numba need not test each for one that counts from the end.
slicing.fix_index = lambda _, index, __: index

RARELY_RUN: list[Any] = []

NUMBA_TYPES: dict[Any, Any] = {
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
    type(None): types.none,
}


def _numba_type(annotation: Any) -> Any:
    return NUMBA_TYPES.get(annotation) or numba.from_dtype(dtype_of(annotation))


def _signature(function: Callable[..., Any]) -> Any:
    *arguments, result = map(_numba_type, get_type_hints(function).values())
    return result(*arguments)


def compiled(function: Function) -> Function:
    """Compiles for the annotated types. The code allocates nothing, and needs no Numba to run."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "no_rewrites": True}
    jit = numba.njit(_signature(function), _nrt=False, error_model="numpy", **options)
    return cast(Function, jit(function))


def rarely_run(function: Function) -> Function:
    """Keeps a compiled function out of its callers, whose common path it would slow."""
    RARELY_RUN.append(function)
    return function


def emitted(emit: Callable[..., Any]) -> Callable[[Function], Function]:
    """Gives the decorated declaration a body: `emit(builder, *arguments)` writes it in LLVM."""

    def define(declaration: Function) -> Function:
        signature = _signature(declaration)

        def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> Any:
            result = emit(builder, *arguments)
            return context.get_dummy_value() if signature.return_type is types.none else result

        by_arity = (
            lambda _, a: (signature, generate),
            lambda _, a, b: (signature, generate),
            lambda _, a, b, c: (signature, generate),
        )
        return cast(Function, intrinsic(by_arity[len(signature.args) - 1]))

    return define


def pointer_to(struct: type[AnyStruct]) -> Callable[[int], AnyStruct]:
    """A function from an address to the struct that is there."""

    def at(address: int) -> AnyStruct:
        raise NotImplementedError

    at.__annotations__["return"] = struct
    bytes_of_struct = ir.ArrayType(ir.IntType(8), dtype_of(struct).itemsize)
    return emitted(lambda builder, n: builder.inttoptr(n, bytes_of_struct.as_pointer()))(at)


def address_taker(struct: type[Struct]) -> Callable[[Any], int]:
    """A function from a struct to its address."""

    def address(value: Struct) -> int:
        raise NotImplementedError

    address.__annotations__["value"] = struct
    return emitted(lambda builder, value: builder.ptrtoint(value, ir.IntType(64)))(address)


def _llvm(name: str, *flags: Any) -> Callable[..., Any]:
    def emit(builder: ir.IRBuilder, value: Any) -> Any:
        argument_types = (each.type for each in (value, *flags))
        function = declare(builder.module, f"llvm.{name}.i64", value.type, *argument_types)
        return builder.call(function, [value, *flags])

    return emit


@emitted(_llvm("ctpop"))
def count_bits(value: int) -> int:
    raise NotImplementedError


@emitted(_llvm("cttz", ir.IntType(1)(0)))
def lowest_bit(value: int) -> int:
    """Its position; 64 if there is none."""
    raise NotImplementedError


def _emit_call(builder: ir.IRBuilder, kernel: Any, rows: Any, slot: Any) -> None:
    kernel_type = ir.FunctionType(ir.VoidType(), [rows.type, slot.type])
    builder.call(builder.inttoptr(kernel, kernel_type.as_pointer()), [rows, slot])


@emitted(_emit_call)
def call_kernel(kernel: int, rows: int, slot: int) -> None:
    """All three are addresses."""
    raise NotImplementedError
