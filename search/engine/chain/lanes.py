"""A row as one value in compiled code, so that work on test cases is plain arithmetic."""

import operator
from collections.abc import Callable
from typing import Any, Protocol

from llvmlite import ir

from stoke.isa.compiled.host import declare
from stoke.isa.compiled.jit import emitted
from stoke.search.engine.chain.operators import define_operator, define_type
from stoke.search.engine.kernels import lowering
from stoke.search.engine.kernels.lowering import constant, intrinsic, lanes_of
from stoke.search.engine.layout import LANES

_ROW = lanes_of(64)
_I64 = ir.IntType(64)


class Lanes(Protocol):
    """Lanes are unsigned, and a shift by 64 or more gives zero."""

    def __add__(self, other: "Lanes") -> "Lanes": ...
    def __sub__(self, other: "Lanes") -> "Lanes": ...
    def __and__(self, other: "Lanes") -> "Lanes": ...
    def __or__(self, other: "Lanes") -> "Lanes": ...
    def __xor__(self, other: "Lanes") -> "Lanes": ...
    def __lshift__(self, other: "Lanes") -> "Lanes": ...
    def __rshift__(self, other: "Lanes") -> "Lanes": ...


_LANES = define_type(Lanes, _ROW)


def _total_shift(shift: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: ir.IRBuilder, value: Any, count: Any) -> Any:
        in_range = builder.icmp_unsigned("<", count, constant(64))
        return builder.select(in_range, shift(builder, value, count), constant(0))

    return emit


for _function, _emit in {
    operator.add: ir.IRBuilder.add,
    operator.sub: ir.IRBuilder.sub,
    operator.and_: ir.IRBuilder.and_,
    operator.or_: ir.IRBuilder.or_,
    operator.xor: ir.IRBuilder.xor,
    operator.lshift: _total_shift(ir.IRBuilder.shl),
    operator.rshift: _total_shift(ir.IRBuilder.lshr),
}.items():
    define_operator(_function, _LANES(_LANES, _LANES), _emit)


def _row(builder: ir.IRBuilder, rows: Any, number: Any) -> Any:
    return builder.gep(builder.inttoptr(rows, _ROW.as_pointer()), [number])


def _reduction(name: str) -> Callable[..., Any]:
    def emit(builder: ir.IRBuilder, lanes: Any) -> Any:
        full_name = f"llvm.vector.reduce.{name}.v{LANES}i64"
        return builder.call(declare(builder.module, full_name, _I64, _ROW), [lanes])

    return emit


@emitted(lambda builder, rows, number: builder.load(_row(builder, rows, number), align=64))
def load(rows: int, number: int) -> Lanes:
    """Row `number` of those at the address `rows`."""
    raise NotImplementedError


@emitted(lambda builder, rows, n, lanes: builder.store(lanes, _row(builder, rows, n), align=64))
def store(rows: int, number: int, lanes: Lanes) -> None:
    raise NotImplementedError


@emitted(lowering.splat)
def splat(value: int) -> Lanes:
    raise NotImplementedError


@emitted(lambda builder, lanes, lane: builder.extract_element(lanes, lane))
def lane_of(lanes: Lanes, lane: int) -> int:
    raise NotImplementedError


@emitted(lambda builder, lanes: intrinsic(builder, "ctpop", lanes))
def bit_counts(lanes: Lanes) -> Lanes:
    raise NotImplementedError


@emitted(lambda builder, a, b: intrinsic(builder, "smin", a, b))
def least(a: Lanes, b: Lanes) -> Lanes:
    """For lanes below 2**63."""
    raise NotImplementedError


@emitted(lambda builder, a: builder.sext(builder.icmp_unsigned("!=", a, constant(0)), _ROW))
def nonzero(lanes: Lanes) -> Lanes:
    """All ones in each lane that is not zero."""
    raise NotImplementedError


def _emit_nonzero_lanes(builder: ir.IRBuilder, lanes: Any) -> Any:
    bits = builder.bitcast(builder.icmp_unsigned("!=", lanes, constant(0)), ir.IntType(LANES))
    return builder.zext(bits, _I64)


@emitted(_emit_nonzero_lanes)
def nonzero_lanes(lanes: Lanes) -> int:
    """As a set."""
    raise NotImplementedError


@emitted(_reduction("add"))
def total(lanes: Lanes) -> int:
    raise NotImplementedError


@emitted(_reduction("umax"))
def greatest(lanes: Lanes) -> int:
    raise NotImplementedError


@emitted(_reduction("or"))
def union(lanes: Lanes) -> int:
    raise NotImplementedError


@emitted(lambda builder, a, b: builder.sext(builder.icmp_unsigned("<", a, b), _ROW))
def is_below(a: Lanes, b: Lanes) -> Lanes:
    """All ones in each lane where it is."""
    raise NotImplementedError
