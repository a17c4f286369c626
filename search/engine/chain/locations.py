"""Sets of locations in compiled code: integers as wide as the register tables make them.

An ordinary integer becomes one where it is needed. The way back is through `low_bits`.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.imputils import lower_constant
from numba.core.typeconv import Conversion
from numba.extending import lower_cast, typeof_impl
from numba.np import numpy_support

from stoke.isa.compiled.host import declare
from stoke.isa.compiled.jit import compiled, emitted
from stoke.isa.compiled.struct import dtype_of
from stoke.search.engine.chain.operators import define_operator, define_type
from stoke.search.engine.layout import LOCATION_WORDS, Locations

_BITS, _I64 = ir.IntType(64 * LOCATION_WORDS), ir.IntType(64)


def _can_convert_from(_: Any, __: Any, other: Any) -> Any:
    return Conversion.safe if isinstance(other, types.Integer) else None


def _is_empty(builder: ir.IRBuilder, locations: Any) -> Any:
    return builder.icmp_unsigned("==", locations, _BITS(0))


_SET = define_type(Locations, _BITS, can_convert_from=_can_convert_from)
typeof_impl.register(Locations)(lambda *_: _SET)
lower_constant(type(_SET))(lambda _, __, ___, value: _BITS(int(value)))
lower_cast(types.Integer, type(_SET))(lambda _, builder, __, ___, n: builder.sext(n, _BITS))

# So that a struct may hold one. Numba has no hook for the way from its type to NumPy's.
_support: Any = numpy_support
_DTYPE, _as_dtype = dtype_of(Locations), numpy_support.as_dtype
_support.FROM_DTYPE[_DTYPE] = _SET
_support.as_dtype = lambda kind: _DTYPE if kind == _SET else _as_dtype(kind)

for _function, _emit in {
    operator.and_: ir.IRBuilder.and_,
    operator.iand: ir.IRBuilder.and_,
    operator.or_: ir.IRBuilder.or_,
    operator.ior: ir.IRBuilder.or_,
    operator.sub: ir.IRBuilder.sub,
    operator.lshift: ir.IRBuilder.shl,
    operator.rshift: ir.IRBuilder.lshr,
}.items():
    define_operator(_function, _SET(_SET, _SET), _emit)
define_operator(operator.invert, _SET(_SET), ir.IRBuilder.not_)
define_operator(operator.neg, _SET(_SET), ir.IRBuilder.neg)
define_operator(operator.not_, types.boolean(_SET), _is_empty)
define_operator(bool, types.boolean(_SET), lambda b, value: b.not_(_is_empty(b, value)))


@emitted(lambda builder, locations: builder.trunc(locations, _I64))
def low_bits(locations: Locations) -> int:
    raise NotImplementedError


def _emit_first(builder: ir.IRBuilder, locations: Any) -> Any:
    count_zeros = declare(builder.module, f"llvm.cttz.{_BITS}", _BITS, _BITS, ir.IntType(1))
    return builder.trunc(builder.call(count_zeros, [locations, ir.IntType(1)(0)]), _I64)


@emitted(_emit_first)
def first_in(locations: Locations) -> int:
    """Of a set that is not empty."""
    raise NotImplementedError


@emitted(lambda builder, bit, location: builder.shl(bit, builder.zext(location, _BITS)))
def only_if(bit: Locations, location: int) -> Locations:
    """The set of this location alone if the bit is 1, and the empty set if it is 0."""
    raise NotImplementedError


@compiled
def only(location: int) -> Locations:
    return only_if(1, location)
