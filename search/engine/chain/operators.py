"""Gives compiled code new types of value, with Python's operators on them."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from stoke.isa.compiled.jit import NUMBA_TYPES


class _Unaligned(models.PrimitiveModel):  # type: ignore[misc]
    """In memory it is a packed struct, since LLVM expects more alignment than NumPy gives."""

    def get_data_type(self) -> ir.Type:
        return ir.LiteralStructType([self.be_type], packed=True)

    def as_data(self, builder: ir.IRBuilder, value: Any) -> Any:
        return builder.insert_value(self.get_data_type()(ir.Undefined), value, 0)

    def from_data(self, builder: ir.IRBuilder, value: Any) -> Any:
        return builder.extract_value(value, 0)


def define_type(annotation: type, representation: ir.Type, **methods: Any) -> Any:
    """The Numba type for which the annotation stands from now on."""
    kind = type(f"{annotation.__name__}Type", (types.Type,), methods)
    register_model(kind)(lambda manager, own: _Unaligned(manager, own, representation))
    NUMBA_TYPES[annotation] = kind(annotation.__name__)
    return NUMBA_TYPES[annotation]


def define_operator(function: Callable[..., Any], signature: Any, emit: Callable[..., Any]) -> None:
    """It applies if any operand has the type of the signature's first. `emit` writes it in LLVM."""

    def resolve(_: Any, operands: tuple[Any, ...], __: Any) -> Any:
        return signature if signature.args[0] in operands else None

    infer_global(function)(type("Template", (AbstractTemplate,), {"generic": resolve}))
    lower_builtin(function, *signature.args)(lambda _, builder, __, args: emit(builder, *args))
