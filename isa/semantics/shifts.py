"""Shifts and rotates. A count of zero, after masking, leaves every flag alone."""

from stoke.isa.bitvector.expr import Expr, apply, const, ite
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import UNDEFINED, Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.form import NO_BYTES, WIDE, instruction
from stoke.isa.semantics.flags import result_flags, set_result_flags

SHIFT = "r/m, 1/i8/cl"
DOUBLE_SHIFT = "r/m, r, i8/cl"


def _count(m: Machine, amount: Parameter, width: int) -> Expr:
    return m[amount].low(6 if width == 64 else 5).zext(width)


def _set_shift_flags(m: Machine, result: Expr, count: Expr, carry: Expr, overflow: Expr) -> None:
    overflow = ite(count.eq(1), overflow, m.undefined())
    set_result_flags(m, result, when=count.ne(0), cf=carry, of=overflow, af=UNDEFINED)


def _set_rotate_flags(m: Machine, count: Expr, carry: Expr, overflow: Expr) -> None:
    m.set_flags(when=count.ne(0), cf=carry, of=ite(count.eq(1), overflow, m.undefined()))


def _undefined_from(m: Machine, limit: int, count: Expr, value: Expr) -> Expr:
    """`value`, unless the count reaches `limit`, as it can only for 8 and 16 bits."""
    return value if count.width >= 32 else ite(count.ult(limit), value, m.undefined(value.width))


@instruction("shl", SHIFT)
def shift_left(m: Machine, dst: Parameter, amount: Parameter) -> None:
    x, count = m[dst], _count(m, amount, dst.width)
    m[dst] = result = x << count
    carry = _undefined_from(m, dst.width, count, (x << count - 1).sign)
    _set_shift_flags(m, result, count, carry, result.sign ^ x.sign)


@instruction("shr", SHIFT)
def shift_right(m: Machine, dst: Parameter, amount: Parameter) -> None:
    x, count = m[dst], _count(m, amount, dst.width)
    m[dst] = result = x >> count
    carry = _undefined_from(m, dst.width, count, (x >> count - 1).bit(0))
    _set_shift_flags(m, result, count, carry, x.sign)


@instruction("sar", SHIFT)
def shift_right_signed(m: Machine, dst: Parameter, amount: Parameter) -> None:
    x, count = m[dst], _count(m, amount, dst.width)
    m[dst] = result = x.ashr(count)
    _set_shift_flags(m, result, count, x.ashr(count - 1).bit(0), const(0, 1))


def _finish_double_shift(
    m: Machine, dst: Parameter, count: Expr, result: Expr, carry: Expr
) -> None:
    m[dst] = _undefined_from(m, dst.width + 1, count, result)
    overflow = ite(count.eq(1), result.sign ^ m[dst].sign, m.undefined())
    flags = {
        flag: _undefined_from(m, dst.width + 1, count, value)
        for flag, value in (result_flags(result) | {"cf": carry}).items()
    }
    m.set_flags(count.ne(0), of=overflow, af=UNDEFINED, **flags)


@instruction("shld", DOUBLE_SHIFT, widths=NO_BYTES)
def shift_left_double(m: Machine, dst: Parameter, src: Parameter, amount: Parameter) -> None:
    x, count = m[dst], _count(m, amount, dst.width)
    result = x << count | m[src] >> dst.width - count
    _finish_double_shift(m, dst, count, result, (x << count - 1).sign)


@instruction("shrd", DOUBLE_SHIFT, widths=NO_BYTES)
def shift_right_double(m: Machine, dst: Parameter, src: Parameter, amount: Parameter) -> None:
    x, count = m[dst], _count(m, amount, dst.width)
    result = x >> count | m[src] << dst.width - count
    _finish_double_shift(m, dst, count, result, (x >> count - 1).bit(0))


def _rotated_right(x: Expr, count: Expr) -> Expr:
    steps = count & x.width - 1
    return x >> steps | x << x.width - steps


@instruction("rol", SHIFT)
def rotate_left(m: Machine, dst: Parameter, amount: Parameter) -> None:
    count = _count(m, amount, dst.width)
    m[dst] = result = _rotated_right(m[dst], -count)
    _set_rotate_flags(m, count, result.bit(0), result.sign ^ result.bit(0))


@instruction("ror", SHIFT)
def rotate_right(m: Machine, dst: Parameter, amount: Parameter) -> None:
    count = _count(m, amount, dst.width)
    m[dst] = result = _rotated_right(m[dst], count)
    _set_rotate_flags(m, count, result.sign, result.sign ^ result.bit(dst.width - 2))


def _steps_through_carry(count: Expr) -> Expr:
    return (
        count if count.width >= 32 else apply(Op.UREM, count, const(count.width + 1, count.width))
    )


@instruction("rcl", SHIFT)
def rotate_left_through_carry(m: Machine, dst: Parameter, amount: Parameter) -> None:
    x, count = m[dst], _count(m, amount, dst.width)
    steps = _steps_through_carry(count)
    m[dst] = result = x << steps | m["cf"].zext(x.width) << steps - 1 | x >> x.width + 1 - steps
    carry = ite(steps.eq(0), m["cf"], (x << steps - 1).sign)
    _set_rotate_flags(m, count, carry, result.sign ^ x.sign)


@instruction("rcr", SHIFT)
def rotate_right_through_carry(m: Machine, dst: Parameter, amount: Parameter) -> None:
    x, count = m[dst], _count(m, amount, dst.width)
    steps = _steps_through_carry(count)
    m[dst] = x >> steps | m["cf"].zext(x.width) << x.width - steps | x << x.width + 1 - steps
    carry = ite(steps.eq(0), m["cf"], (x >> steps - 1).bit(0))
    _set_rotate_flags(m, count, carry, x.sign ^ m["cf"])


@instruction("rorx", "r, r/m, i8", widths=WIDE, needs=Feature.BMI2)
def rotate_without_flags(m: Machine, dst: Parameter, src: Parameter, amount: Parameter) -> None:
    m[dst] = _rotated_right(m[src], _count(m, amount, dst.width))


def _define_shift_without_flags(mnemonic: str, op: Op) -> None:
    @instruction(mnemonic, "r, r/m, r", widths=WIDE, needs=Feature.BMI2)
    def shift(m: Machine, dst: Parameter, src: Parameter, amount: Parameter) -> None:
        m[dst] = apply(op, m[src], _count(m, amount, dst.width))


_define_shift_without_flags("shlx", Op.SHL)
_define_shift_without_flags("shrx", Op.LSHR)
_define_shift_without_flags("sarx", Op.ASHR)
