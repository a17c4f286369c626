"""Testing, finding and counting bits."""

from collections.abc import Callable

from stoke.isa.bitvector.expr import Expr, apply, concat, const, ite
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import ADDRESS, Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.form import NO_BYTES, instruction
from stoke.isa.forms.operands import Category
from stoke.isa.forms.registers import HAS_BMI
from stoke.isa.semantics.flags import set_only_flags


def _define_bit_test(mnemonic: str, change: Callable[[Expr, Expr], Expr] | None) -> None:
    @instruction(mnemonic, "r/m, r/i8", widths=NO_BYTES)
    def test_bit(m: Machine, dst: Parameter, index: Parameter) -> None:
        width, index_bits = dst.width, dst.width.bit_length() - 1
        address = ADDRESS
        if index.kind.category is Category.GENERAL:  # reaches beyond a memory operand
            address += m[index].sext(64).ashr(index_bits) << index_bits - 3
        word = m.load(address, width) if dst.in_memory else m[dst]
        position = m[index].low(index_bits).zext(width)
        set_only_flags(m, cf=(word >> position).bit(0))  # AMD leaves even ZF undefined
        if change:
            changed = change(word, const(1, width) << position)
            if dst.in_memory:
                m.store(address, changed)
            else:
                m[dst] = changed


_define_bit_test("bt", None)
_define_bit_test("bts", lambda word, bit: word | bit)
_define_bit_test("btr", lambda word, bit: word & ~bit)
_define_bit_test("btc", lambda word, bit: word ^ bit)


def _write_unless(m: Machine, keep: Expr, dst: Parameter, value: Expr) -> None:
    if dst.width == 32:  # some CPUs keep the upper half too and some clear it; none sets a bit
        upper = m[dst.whole].high(32) & m.undefined(32)
        m[dst.whole] = concat(ite(keep, upper, 0), ite(keep, m[dst], value))
    else:
        m[dst] = ite(keep, m[dst], value)


@instruction("bsf", "r, r/m", widths=NO_BYTES)
def scan_forward(m: Machine, dst: Parameter, src: Parameter) -> None:
    _write_unless(m, m[src].eq(0), dst, apply(Op.CTZ, m[src]))
    set_only_flags(m, zf=m[src].eq(0))


@instruction("bsr", "r, r/m", widths=NO_BYTES)
def scan_reverse(m: Machine, dst: Parameter, src: Parameter) -> None:
    _write_unless(m, m[src].eq(0), dst, apply(Op.CLZ, m[src]) ^ dst.width - 1)
    set_only_flags(m, zf=m[src].eq(0))


@instruction("rep bsf", "r, r/m", widths=NO_BYTES)
def scan_or_count(m: Machine, dst: Parameter, src: Parameter) -> None:
    """The bytes of `tzcnt`, in code that may also run where they mean `bsf`."""
    x, counts = m[src], m[HAS_BMI]
    _write_unless(m, x.eq(0) & ~counts, dst, apply(Op.CTZ, x))
    set_only_flags(m, cf=ite(counts, x.eq(0), m.undefined()), zf=ite(counts, x.bit(0), x.eq(0)))


@instruction("tzcnt", "r, r/m", widths=NO_BYTES, needs=Feature.BMI1)
def count_trailing_zeros(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = apply(Op.CTZ, m[src])
    set_only_flags(m, cf=m[src].eq(0), zf=m[src].bit(0))


@instruction("lzcnt", "r, r/m", widths=NO_BYTES, needs=Feature.LZCNT)
def count_leading_zeros(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = apply(Op.CLZ, m[src])
    set_only_flags(m, cf=m[src].eq(0), zf=m[src].sign)


@instruction("popcnt", "r, r/m", widths=NO_BYTES, needs=Feature.POPCNT)
def count_ones(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = apply(Op.POPCOUNT, m[src])
    m.set_flags(zf=m[src].eq(0), cf=0, pf=0, af=0, sf=0, of=0)
