"""The operators that no vector unit has, as LLVM functions on one lane."""

from typing import Any

from llvmlite import ir

from stoke.isa.bitvector.operators import Op, byte_inverses
from stoke.isa.compiled.host import declare
from stoke.isa.forms.features import Feature, host_features

_I64 = ir.IntType(64)


def scalar_cfg(module: ir.Module, op: Op, lane: ir.IntType) -> ir.Function:
    name = op.name.lower()
    if op in (Op.PDEP, Op.PEXT) and Feature.BMI2 in host_features():
        return declare(module, f"llvm.x86.bmi.{name}.64", lane, lane, lane)
    function = declare(module, f"stoke_{name}_{lane}", lane, lane, lane)
    if function.is_declaration:
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        if op in (Op.PDEP, Op.PEXT):
            _move_bits(builder, op, *function.args)
        elif op is Op.GFINV:
            _look_up(builder, byte_inverses(), function.args[0])
        elif op in (Op.SDIV, Op.SREM):
            _divide_signed(builder, op, *function.args)
        else:
            _divide(builder, op, *function.args)
    return function


def _look_up(builder: ir.IRBuilder, values: tuple[int, ...], index: Any) -> None:
    kind = ir.ArrayType(_I64, len(values))
    table = ir.GlobalVariable(builder.module, kind, f"{builder.function.name}.table")
    table.initializer, table.global_constant, table.linkage = kind(values), True, "internal"
    builder.ret(builder.load(builder.gep(table, [_I64(0), index])))


def _divide(builder: ir.IRBuilder, op: Op, a: Any, b: Any) -> None:
    lane = a.type
    divide = builder.udiv if op is Op.UDIV else builder.urem
    with builder.if_then(builder.icmp_unsigned("==", b, lane(0))):
        builder.ret(lane(-1) if op is Op.UDIV else a)
    if lane == _I64:
        builder.ret(divide(a, b))
        return
    with builder.if_then(builder.icmp_unsigned("<", builder.or_(a, b), lane(1 << 64))):
        builder.ret(builder.zext(divide(builder.trunc(a, _I64), builder.trunc(b, _I64)), lane))
    # At 128 bits LLVM would call the C runtime; at more it writes the loop itself.
    wider = ir.IntType(129)
    builder.ret(builder.trunc(divide(builder.zext(a, wider), builder.zext(b, wider)), lane))


def _divide_signed(builder: ir.IRBuilder, op: Op, a: Any, b: Any) -> None:
    def negated_like(sign: Any, value: Any) -> Any:
        is_negative = builder.icmp_signed("<", sign, sign.type(0))
        return builder.select(is_negative, builder.neg(value), value)

    unsigned = scalar_cfg(builder.module, Op.UDIV if op is Op.SDIV else Op.UREM, a.type)
    size = builder.call(unsigned, [negated_like(a, a), negated_like(b, b)])
    builder.ret(negated_like(builder.xor(a, b) if op is Op.SDIV else a, size))


def _move_bits(builder: ir.IRBuilder, op: Op, value: Any, places: Any) -> None:
    """Pairs the set bits of `places`, lowest first, with bits 0, 1, 2 and so on."""
    result, left, packed = _I64(0), places, _I64(1)
    for _ in range(64):
        spread = builder.and_(left, builder.neg(left))
        source, destination = (packed, spread) if op is Op.PDEP else (spread, packed)
        is_set = builder.icmp_unsigned("!=", builder.and_(value, source), _I64(0))
        result = builder.or_(result, builder.select(is_set, destination, _I64(0)))
        left, packed = builder.xor(left, spread), builder.shl(packed, _I64(1))
    builder.ret(result)
