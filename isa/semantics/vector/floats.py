"""Arithmetic and comparisons on floats, bit for bit as under the default MXCSR."""

from itertools import cycle

from stoke.isa.bitvector.expr import Expr, apply, ite
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.semantics.vector.families import BINARY, UNARY, blockwise, lanewise, scalar, vector
from stoke.isa.semantics.vector.lanes import each_lane, each_pair, join
from stoke.isa.semantics.vector.nans import is_nan, negated, unless_nan

# The conditions of `cmpps` by number, as assemblers put them into its name. Legacy SSE has eight.
PREDICATES = (
    *("eq", "lt", "le", "unord", "neq", "nlt", "nle", "ord"),
    *("eq_uq", "nge", "ngt", "false", "neq_oq", "ge", "gt", "true"),
    *("eq_os", "lt_oq", "le_oq", "unord_s", "neq_us", "nlt_uq", "nle_uq", "ord_s"),
    *("eq_us", "nge_uq", "ngt_uq", "false_os", "neq_os", "ge_oq", "gt_oq", "true_us"),
)


@lanewise(BINARY, addps=32, addpd=64)
@scalar(addss=32, addsd=64)
def add(a: Expr, b: Expr) -> Expr:
    return unless_nan(apply(Op.FADD, a, b), a, b)


@lanewise(BINARY, subps=32, subpd=64)
@scalar(subss=32, subsd=64)
def subtract(a: Expr, b: Expr) -> Expr:
    return unless_nan(apply(Op.FADD, a, negated(b)), a, b)


@lanewise(BINARY, mulps=32, mulpd=64)
@scalar(mulss=32, mulsd=64)
def multiply(a: Expr, b: Expr) -> Expr:
    return unless_nan(apply(Op.FMUL, a, b), a, b)


@lanewise(BINARY, divps=32, divpd=64)
@scalar(divss=32, divsd=64)
def divide(a: Expr, b: Expr) -> Expr:
    return unless_nan(apply(Op.FDIV, a, b), a, b)


@lanewise(UNARY, sqrtps=32, sqrtpd=64)
def square_root(a: Expr) -> Expr:
    return unless_nan(apply(Op.FSQRT, a), a)


@scalar(sqrtss=32, sqrtsd=64)
def square_root_of_second(_: Expr, b: Expr) -> Expr:
    return square_root(b)


@blockwise(BINARY, Feature.SSE3, addsubps=32, addsubpd=64)
def subtract_and_add(lane: int, a: Expr, b: Expr) -> Expr:
    lanes = zip(cycle((subtract, add)), a.lanes(lane), b.lanes(lane))
    return join(operation(x, y) for operation, x, y in lanes)


@blockwise(BINARY, Feature.SSE3, haddps=32, haddpd=64)
def add_neighbours(lane: int, a: Expr, b: Expr) -> Expr:
    return each_pair(lane, add, a, b)


@blockwise(BINARY, Feature.SSE3, hsubps=32, hsubpd=64)
def subtract_neighbours(lane: int, a: Expr, b: Expr) -> Expr:
    return each_pair(lane, subtract, a, b)


def _define_fused(name: str, order: str, *, negates_product: bool, signs: str) -> None:
    """`order` numbers the operands that are the two factors and the addend.

    The lanes take turns at `signs`, which say whether the addend is added or subtracted.
    """

    def fused(m: Machine, lane: int, operands: tuple[Parameter, ...]) -> list[Expr]:
        sources = (m[operands[int(digit) - 1]].lanes(lane) for digit in order)
        results = []
        for sign, a, b, c in zip(cycle(signs), *sources):
            factor, addend = negated(a) if negates_product else a, c if sign == "+" else negated(c)
            results.append(unless_nan(apply(Op.FMA, factor, b, addend), a, b, c))
        return results

    @vector("v, v, v/m", Feature.FMA, **{f"{name}{order}ps": 32, f"{name}{order}pd": 64})
    def multiply_add(m: Machine, lane: int, *operands: Parameter) -> None:
        m[operands[0]] = join(fused(m, lane, operands))

    if len(signs) == 1:

        @vector("x, x, x/m32", Feature.FMA, **{f"{name}{order}ss": 32})
        @vector("x, x, x/m64", Feature.FMA, **{f"{name}{order}sd": 64})
        def multiply_add_lowest(m: Machine, lane: int, *operands: Parameter) -> None:
            m[operands[0]] = m[operands[0]].with_bits(0, fused(m, lane, operands)[0])


for _order in ("132", "213", "231"):
    _define_fused("vfmadd", _order, negates_product=False, signs="+")
    _define_fused("vfmsub", _order, negates_product=False, signs="-")
    _define_fused("vfnmadd", _order, negates_product=True, signs="+")
    _define_fused("vfnmsub", _order, negates_product=True, signs="-")
    _define_fused("vfmaddsub", _order, negates_product=False, signs="-+")
    _define_fused("vfmsubadd", _order, negates_product=False, signs="+-")


def _rank(x: Expr) -> Expr:
    """A signed integer that is ordered as the floats are, and the same for both zeros."""
    size = x.low(x.width - 1).zext(x.width)
    return ite(x.sign, -size, size)


def _unordered(a: Expr, b: Expr) -> Expr:
    return is_nan(a) | is_nan(b)


def is_less(a: Expr, b: Expr) -> Expr:
    return ~_unordered(a, b) & _rank(a).slt(_rank(b))


def _equal(a: Expr, b: Expr) -> Expr:
    return ~_unordered(a, b) & _rank(a).eq(_rank(b))


@lanewise(BINARY, minps=32, minpd=64)
@scalar(minss=32, minsd=64)
def minimum(a: Expr, b: Expr) -> Expr:
    return ite(is_less(a, b), a, b)


@lanewise(BINARY, maxps=32, maxpd=64)
@scalar(maxss=32, maxsd=64)
def maximum(a: Expr, b: Expr) -> Expr:
    return ite(is_less(b, a), a, b)


def compared(a: Expr, b: Expr, predicate: Expr) -> Expr:
    """Bit 2 gives the opposite, and bit 3 the opposite for NaNs. Bit 4 only affects exceptions."""
    less, equal, unordered = is_less(a, b), _equal(a, b), _unordered(a, b)
    low, high, opposite, swaps_unordered = predicate.low(4).lanes(1)
    holds = ite(high, ite(low, unordered, less | equal), ite(low, less, equal))
    return (holds ^ opposite ^ (swaps_unordered & unordered)).sext(a.width)


def _predicate(m: Machine, control: Parameter) -> Expr:
    return m[control] if m.is_vex else m[control] & 0b111


@vector(f"{BINARY}, i8", cmpps=32, cmppd=64)
def compare(
    m: Machine, lane: int, dst: Parameter, a: Parameter, b: Parameter, control: Parameter
) -> None:
    m[dst] = each_lane(lane, lambda x, y: compared(x, y, _predicate(m, control)), m[a], m[b])


@vector("x, (x), x/m32, i8", cmpss=32)
@vector("x, (x), x/m64, i8", cmpsd=64)
def compare_lowest(
    m: Machine, lane: int, dst: Parameter, a: Parameter, b: Parameter, control: Parameter
) -> None:
    m[dst] = m[a].with_bits(0, compared(m[a].low(lane), m[b].low(lane), _predicate(m, control)))


@vector("x, x/m32", comiss=32, ucomiss=32)
@vector("x, x/m64", comisd=64, ucomisd=64)
def compare_into_flags(m: Machine, lane: int, first: Parameter, second: Parameter) -> None:
    a, b = m[first].low(lane), m[second].low(lane)
    nan = _unordered(a, b)
    m.set_flags(zf=nan | _equal(a, b), pf=nan, cf=nan | is_less(a, b), af=0, sf=0, of=0)
