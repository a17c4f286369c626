"""The float operators, on values that are zero-extended in 64-bit lanes."""

from typing import Any

from llvmlite import ir

from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.expr import Expr
from stoke.isa.bitvector.operators import TO_NEAREST, Op
from stoke.isa.compiled.host import declare
from stoke.search.engine.layout import LANES

_FLOATS = {32: ir.VectorType(ir.FloatType(), LANES), 64: ir.VectorType(ir.DoubleType(), LANES)}
_INTEGERS = {width: ir.VectorType(ir.IntType(width), LANES) for width in _FLOATS}
_INSTRUCTIONS = {Op.FADD: "fadd", Op.FMUL: "fmul", Op.FDIV: "fdiv"}
_INTRINSICS = {Op.FSQRT: "sqrt", Op.FMA: "fma", Op.FNEAREST: "roundeven", Op.FFLOOR: "floor"}
_LLVM_ROUNDINGS = (1, 3, 2, 0)  # for each `ieee.Rounding`


def lower_float(builder: ir.IRBuilder, node: Expr, *args: Any) -> Any:
    if node.op in TO_NEAREST:
        return _directed(builder, node, *args[:-1])
    inner, width = node.args[0].width, node.width
    whole = [each if inner == 64 else builder.trunc(each, _INTEGERS[inner]) for each in args]
    floats = [builder.bitcast(each, _FLOATS[inner]) for each in whole]
    if node.op is Op.FTOINT:
        return _truncated(builder, floats[0], inner)
    if node.op in _INSTRUCTIONS:
        result = getattr(builder, _INSTRUCTIONS[node.op])(*floats)
    elif node.op in _INTRINSICS:
        result = _call(builder, _INTRINSICS[node.op], width, *floats)
    elif node.op is Op.FRESIZE:
        result = (builder.fpext if width == 64 else builder.fptrunc)(floats[0], _FLOATS[width])
    else:
        result = builder.sitofp(whole[0], _FLOATS[width])
    is_nan = builder.fcmp_unordered("uno", result, result)
    nan = _INTEGERS[width]([ieee.default_nan(width)] * LANES)
    bits = builder.select(is_nan, nan, builder.bitcast(result, _INTEGERS[width]))
    return bits if width == 64 else builder.zext(bits, _INTEGERS[64])


def _directed(builder: ir.IRBuilder, node: Expr, *args: Any) -> Any:
    """The ordinary operation under another rounding mode. A call keeps it between the switches."""
    module, (*sources, mode) = builder.module, node.args
    name = f"{node.op.name}.{sources[0].width}"
    operation = declare(module, name, _INTEGERS[64], *(each.type for each in args))
    if operation.is_declaration:
        operation.linkage, inside = "internal", ir.IRBuilder(operation.append_basic_block())
        nearest = Expr(TO_NEAREST[node.op], node.width, tuple(sources), 0, "")
        inside.ret(lower_float(inside, nearest, *operation.args))
    set_rounding = declare(module, "llvm.set.rounding", ir.VoidType(), ir.IntType(32))
    builder.call(set_rounding, [ir.IntType(32)(_LLVM_ROUNDINGS[mode.value])])
    result = builder.call(operation, args)
    builder.call(set_rounding, [ir.IntType(32)(_LLVM_ROUNDINGS[0])])
    return result


def _call(builder: ir.IRBuilder, name: str, width: int, *args: Any) -> Any:
    kinds = [_FLOATS[width]] * (len(args) + 1)
    return builder.call(declare(builder.module, f"llvm.{name}.v{LANES}f{width}", *kinds), args)


def _truncated(builder: ir.IRBuilder, value: Any, width: int) -> Any:
    limit = _FLOATS[width]([2.0**63] * LANES)
    fits = builder.fcmp_ordered("<", _call(builder, "fabs", width, value), limit)
    indefinite = _INTEGERS[64]([-(2**63)] * LANES)
    return builder.select(fits, builder.fptosi(value, _INTEGERS[64]), indefinite)
