"""Addition and subtraction."""

from stoke.isa.bitvector.expr import FALSE, Expr, const, ite
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.form import WIDE, instruction
from stoke.isa.forms.registers import part_of
from stoke.isa.semantics.flags import set_result_flags

BINARY = "r, r/m/i | m, r/i"


def _sum_and_carry(a: Expr, b: Expr, carry: Expr) -> tuple[Expr, Expr]:
    partial = a + b
    total = partial + carry.zext(a.width)
    return total, partial.ult(a) | total.ult(partial)


def _add(m: Machine, a: Expr, b: Expr, carry: Expr = FALSE, *, sets_carry: bool = True) -> Expr:
    result, carry_out = _sum_and_carry(a, b, carry)
    overflow = ((a ^ result) & (b ^ result)).sign
    set_result_flags(m, result, of=overflow, af=(a ^ b ^ result).bit(4))
    if sets_carry:
        m["cf"] = carry_out
    return result


def _subtract(
    m: Machine, a: Expr, b: Expr, borrow: Expr = FALSE, *, sets_carry: bool = True
) -> Expr:
    partial, borrowed = a - b, borrow.zext(a.width)
    result = partial - borrowed
    # Spelled so that SF != OF, which is what `jl` tests, simplifies to the signed comparison.
    overflow = (a.slt(b) | (a.eq(b) & borrow)) ^ result.sign
    set_result_flags(m, result, of=overflow, af=(a ^ b ^ result).bit(4))
    if sets_carry:
        m["cf"] = a.ult(b) | partial.ult(borrowed)
    return result


@instruction("add", BINARY)
def add(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = _add(m, m[dst], m[src])


@instruction("adc", BINARY)
def add_with_carry(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = _add(m, m[dst], m[src], m["cf"])


@instruction("sub", BINARY)
def subtract(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = _subtract(m, m[dst], m[src])


@instruction("sbb", BINARY)
def subtract_with_borrow(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = _subtract(m, m[dst], m[src], m["cf"])


@instruction("cmp", BINARY)
def compare(m: Machine, left: Parameter, right: Parameter) -> None:
    _subtract(m, m[left], m[right])


@instruction("neg", "r/m")
def negate(m: Machine, dst: Parameter) -> None:
    m[dst] = _subtract(m, const(0, dst.width), m[dst])


@instruction("inc", "r/m")
def increment(m: Machine, dst: Parameter) -> None:
    m[dst] = _add(m, m[dst], const(1, dst.width), sets_carry=False)


@instruction("dec", "r/m")
def decrement(m: Machine, dst: Parameter) -> None:
    m[dst] = _subtract(m, m[dst], const(1, dst.width), sets_carry=False)


@instruction("xadd", "r, r")
def exchange_and_add(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[src] = m[dst]
    m[dst] = _add(m, m[dst], m[src])


@instruction("cmpxchg", "r, r")
def compare_and_exchange(m: Machine, dst: Parameter, src: Parameter) -> None:
    accumulator = part_of("rax", dst.width)
    equal = m[accumulator].eq(m[dst])
    _subtract(m, m[accumulator], m[dst])
    if dst.width == 32:  # only the register that is written loses its upper half
        m["rax"] = ite(equal, m["rax"], m[dst].zext(64))
        m[dst.whole] = ite(equal, m[src].zext(64), m[dst.whole])
    else:
        m[accumulator] = m[dst]
        m[dst] = ite(equal, m[src], m[dst])


@instruction("adcx", "r, r/m", widths=WIDE, needs=Feature.ADX)
def add_through_carry(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst], m["cf"] = _sum_and_carry(m[dst], m[src], m["cf"])


@instruction("adox", "r, r/m", widths=WIDE, needs=Feature.ADX)
def add_through_overflow(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst], m["of"] = _sum_and_carry(m[dst], m[src], m["of"])
