"""Expressions as LLVM vector code. A value of up to 64 bits is zero-extended in a 64-bit lane."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from stoke.isa.bitvector.expr import Expr, walk
from stoke.isa.bitvector.operators import FLOATING, Op, mask, signed
from stoke.isa.compiled.host import declare
from stoke.search.engine.kernels.floats import lower_float
from stoke.search.engine.kernels.scalars import scalar_cfg
from stoke.search.engine.layout import LANES

Value = Any  # an llvmlite value

_PLAIN = {Op.AND: "and_", Op.OR: "or_", Op.XOR: "xor"}
_WRAPPING = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul"}


def lanes_of(width: int) -> ir.VectorType:
    return ir.VectorType(ir.IntType(64 if width <= 64 else 128), LANES)


def splat(builder: ir.IRBuilder, scalar: Value) -> Value:
    vector = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(vector, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, vector, ir.VectorType(ir.IntType(32), LANES)(None))


def constant(value: int, width: int = 64) -> Value:
    lanes = lanes_of(width)
    vector = ir.FormattedConstant(lanes, "")
    vector.constant = f"splat ({lanes.element} {signed(value, lanes.element.width)})"
    return vector


def intrinsic(builder: ir.IRBuilder, name: str, *args: Value) -> Value:
    lanes = args[0].type
    full_name = f"llvm.{name}.v{LANES}{lanes.element}"
    return builder.call(declare(builder.module, full_name, lanes, *(a.type for a in args)), args)


class Lowering:
    """Emits each node once. `known` holds the variables, and whatever is already computed."""

    def __init__(self, builder: ir.IRBuilder, known: dict[Expr, Value]) -> None:
        self._builder = builder
        self.known = dict(known)

    def __call__(self, root: Expr) -> Value:
        for node in walk([root], skip=self.known.__contains__):
            self.known[node] = self._lower(node, *(self.known[arg] for arg in node.args))
        return self.known[root]

    def _lower(self, node: Expr, *args: Value) -> Value:
        builder, width = self._builder, node.width
        if node.op is Op.CONST:
            return constant(node.value, width)
        if node.op in _PLAIN:
            return getattr(builder, _PLAIN[node.op])(*args)
        if node.op in _WRAPPING:
            return self._cut(getattr(builder, _WRAPPING[node.op])(*args), width)
        if node.op in FLOATING:
            return lower_float(builder, node, *args)
        first, last, inner = args[0], args[-1], node.args[-1].width
        match node.op:
            case Op.NOT:
                return builder.xor(first, constant(mask(width), width))
            case Op.ITE:
                return builder.select(builder.icmp_unsigned("!=", first, constant(0)), *args[1:])
            case Op.EXTRACT:
                shifted = builder.lshr(first, constant(node.value, inner)) if node.value else first
                return self._cut(self._resize(shifted, width), width)
            case Op.ZEXT:
                return self._resize(first, width)
            case Op.SEXT:
                return self._cut(self._signed(self._resize(first, width), inner), width)
            case Op.CONCAT:
                high = builder.shl(self._resize(first, width), constant(inner, width))
                return builder.or_(high, self._resize(last, width))
            case Op.EQ | Op.ULT | Op.SLT:
                return builder.zext(self._compare(node.op, first, last, inner), lanes_of(1))
            case Op.SHL | Op.LSHR | Op.ASHR:
                return self._shift(node.op, first, last, width)
            case Op.POPCOUNT:
                return intrinsic(builder, "ctpop", first)
            case Op.CLZ:
                count = intrinsic(builder, "ctlz", first, ir.IntType(1)(0))
                return builder.sub(count, constant(64 - width))
            case Op.CTZ:
                stopped = builder.or_(first, constant(~mask(width)))
                return intrinsic(builder, "cttz", stopped, ir.IntType(1)(0))
            case Op.CLMUL:
                return self._cut(self._carryless_product(first, last, width), width)
            case Op.SDIV | Op.SREM:
                first, last = self._signed(first, width), self._signed(last, width)
        cfg = scalar_cfg(builder.module, node.op, first.type.element)
        return self._cut(self._each_lane(lambda *pair: builder.call(cfg, pair), first, last), width)

    def _cut(self, value: Value, width: int) -> Value:
        is_full = width == value.type.element.width
        return value if is_full else self._builder.and_(value, constant(mask(width), width))

    def _resize(self, value: Value, width: int) -> Value:
        lanes = lanes_of(width)
        if lanes == value.type:
            return value
        return (self._builder.zext if width > 64 else self._builder.trunc)(value, lanes)

    def _signed(self, value: Value, width: int) -> Value:
        """A value of this width, sign-extended to fill its lane."""
        lane = value.type.element.width
        if width == lane:
            return value
        sign = constant(1 << width - 1, lane)
        return self._builder.sub(self._builder.xor(value, sign), sign)

    def _compare(self, op: Op, a: Value, b: Value, width: int) -> Value:
        if op is Op.SLT:
            return self._builder.icmp_signed("<", self._signed(a, width), self._signed(b, width))
        if op is Op.ULT and width < 64:  # AVX2 compares signed lanes only
            return self._builder.icmp_signed("<", a, b)
        return self._builder.icmp_unsigned("==" if op is Op.EQ else "<", a, b)

    def _shift(self, op: Op, value: Value, count: Value, width: int) -> Value:
        builder, lane = self._builder, value.type.element.width
        in_range = builder.icmp_unsigned("<", count, constant(lane, width))
        if op is Op.ASHR:
            count = builder.select(in_range, count, constant(lane - 1, width))
            return self._cut(builder.ashr(self._signed(value, width), count), width)
        shifted = builder.shl(value, count) if op is Op.SHL else builder.lshr(value, count)
        return self._cut(builder.select(in_range, shifted, constant(0, width)), width)

    def _carryless_product(self, a: Value, b: Value, width: int) -> Value:
        builder, product = self._builder, constant(0)
        for bit in range(width):
            is_set = builder.icmp_unsigned("!=", builder.and_(b, constant(1 << bit)), constant(0))
            term = builder.select(is_set, builder.shl(a, constant(bit)), constant(0))
            product = builder.xor(product, term)
        return product

    def _each_lane(self, operation: Callable[..., Value], *args: Value) -> Value:
        result = args[0]
        for lane in map(ir.IntType(32), range(LANES)):
            scalars = (self._builder.extract_element(arg, lane) for arg in args)
            result = self._builder.insert_element(result, operation(*scalars), lane)
        return result
