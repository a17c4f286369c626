"""Multiplication and division."""

from stoke.isa.bitvector.expr import Expr, apply, concat
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.form import NO_BYTES, WIDE, instruction
from stoke.isa.forms.registers import Register, part_of
from stoke.isa.semantics.flags import set_only_flags


def _accumulator_pair(width: int) -> tuple[Register, Register]:
    """The high and low halves of a double-width operand."""
    high = part_of("rax", 8, 8) if width == 8 else part_of("rdx", width)
    return high, part_of("rax", width)


def _unsigned_product(a: Expr, b: Expr) -> Expr:
    return a.zext(2 * a.width) * b.zext(2 * a.width)


def _signed_product(m: Machine, a: Expr, b: Expr) -> Expr:
    product = a.sext(2 * a.width) * b.sext(2 * a.width)
    overflow = product.high(a.width).ne(product.low(a.width).ashr(a.width - 1))
    set_only_flags(m, cf=overflow, of=overflow)
    return product


@instruction("mul", "r/m")
def multiply_unsigned(m: Machine, src: Parameter) -> None:
    high, low = _accumulator_pair(src.width)
    product = _unsigned_product(m[low], m[src])
    m[low], m[high] = product.lanes(src.width)
    overflow = product.high(src.width).ne(0)
    set_only_flags(m, cf=overflow, of=overflow)


@instruction("imul", "r/m")
def multiply_signed(m: Machine, src: Parameter) -> None:
    high, low = _accumulator_pair(src.width)
    m[low], m[high] = _signed_product(m, m[low], m[src]).lanes(src.width)


@instruction("imul", "r, r/m | r, r/m, i", widths=NO_BYTES)
def multiply_truncating(m: Machine, *operands: Parameter) -> None:
    a, b = m[operands[-2]], m[operands[-1]]
    _signed_product(m, a, b)
    m[operands[0]] = a * b


@instruction("mulx", "r, r, r/m", widths=WIDE, needs=Feature.BMI2)
def multiply_without_flags(m: Machine, high: Parameter, low: Parameter, src: Parameter) -> None:
    m[low], m[high] = _unsigned_product(m[part_of("rdx", src.width)], m[src]).lanes(src.width)


def _divide(m: Machine, src: Parameter, *, is_signed: bool) -> None:
    high, low = _accumulator_pair(src.width)
    extend = Expr.sext if is_signed else Expr.zext
    dividend, divisor = concat(m[high], m[low]), extend(m[src], 2 * src.width)
    quotient = apply(Op.SDIV if is_signed else Op.UDIV, dividend, divisor)
    if is_signed:
        m.fault_if(m[src].eq(0) | quotient.ne(quotient.low(src.width).sext(quotient.width)))
    else:
        m.fault_if(~m[high].ult(m[src]))
    m[low] = quotient.low(src.width)
    m[high] = apply(Op.SREM if is_signed else Op.UREM, dividend, divisor).low(src.width)
    set_only_flags(m)


@instruction("div", "r/m")
def divide_unsigned(m: Machine, src: Parameter) -> None:
    _divide(m, src, is_signed=False)


@instruction("idiv", "r/m")
def divide_signed(m: Machine, src: Parameter) -> None:
    _divide(m, src, is_signed=True)
