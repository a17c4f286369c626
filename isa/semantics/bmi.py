"""The field and lowest-bit instructions of BMI1 and BMI2."""

from stoke.isa.bitvector.expr import Expr, apply, const
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.form import WIDE, instruction
from stoke.isa.semantics.flags import set_only_flags


def _with_flags(m: Machine, result: Expr, carry: Expr | int) -> Expr:
    set_only_flags(m, cf=carry, zf=result.eq(0), sf=result.sign, of=0)
    return result


def _low_bits(x: Expr, count: Expr) -> Expr:
    return x & ~(const(-1, x.width) << count.zext(x.width))


@instruction("andn", "r, r, r/m", widths=WIDE, needs=Feature.BMI1)
def and_not(m: Machine, dst: Parameter, inverted: Parameter, src: Parameter) -> None:
    m[dst] = _with_flags(m, ~m[inverted] & m[src], carry=0)


@instruction("blsi", "r, r/m", widths=WIDE, needs=Feature.BMI1)
def isolate_lowest_bit(m: Machine, dst: Parameter, src: Parameter) -> None:
    x = m[src]
    m[dst] = _with_flags(m, x & -x, carry=x.ne(0))


@instruction("blsr", "r, r/m", widths=WIDE, needs=Feature.BMI1)
def clear_lowest_bit(m: Machine, dst: Parameter, src: Parameter) -> None:
    x = m[src]
    m[dst] = _with_flags(m, x & (x - 1), carry=x.eq(0))


@instruction("blsmsk", "r, r/m", widths=WIDE, needs=Feature.BMI1)
def mask_up_to_lowest_bit(m: Machine, dst: Parameter, src: Parameter) -> None:
    x = m[src]
    m[dst] = _with_flags(m, x ^ (x - 1), carry=x.eq(0))


@instruction("bextr", "r, r/m, r", widths=WIDE, needs=Feature.BMI1)
def extract_field(m: Machine, dst: Parameter, src: Parameter, control: Parameter) -> None:
    start, length = m[control].low(16).lanes(8)
    m[dst] = result = _low_bits(m[src] >> start.zext(dst.width), length)
    set_only_flags(m, zf=result.eq(0), cf=0, of=0)


@instruction("bzhi", "r, r/m, r", widths=WIDE, needs=Feature.BMI2)
def zero_high_bits(m: Machine, dst: Parameter, src: Parameter, index: Parameter) -> None:
    count = m[index].low(8)
    m[dst] = _with_flags(m, _low_bits(m[src], count), carry=~count.ult(dst.width))


@instruction("pdep", "r, r, r/m", widths=WIDE, needs=Feature.BMI2)
def deposit_bits(m: Machine, dst: Parameter, src: Parameter, places: Parameter) -> None:
    m[dst] = apply(Op.PDEP, m[src], m[places])


@instruction("pext", "r, r, r/m", widths=WIDE, needs=Feature.BMI2)
def gather_bits(m: Machine, dst: Parameter, src: Parameter, places: Parameter) -> None:
    m[dst] = apply(Op.PEXT, m[src], m[places])
