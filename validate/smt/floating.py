"""The float operators in SMT-LIB's theory of floating point."""

from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.expr import Expr
from stoke.isa.bitvector.operators import TO_NEAREST, Op

_FUNCTIONS = {
    Op.FADD: "fp.add RNE",
    Op.FMUL: "fp.mul RNE",
    Op.FDIV: "fp.div RNE",
    Op.FSQRT: "fp.sqrt RNE",
    Op.FMA: "fp.fma RNE",
    Op.FNEAREST: "fp.roundToIntegral RNE",
    Op.FFLOOR: "fp.roundToIntegral RTN",
}
_MODES = ("RNE", "RTN", "RTP", "RTZ")  # by `ieee.Rounding`


def float_template(node: Expr) -> str:
    """The node's bits, with `{}` for those of each argument."""
    if node.op in TO_NEAREST:
        *args, mode = node.args
        nearest = Expr(TO_NEAREST[node.op], node.width, tuple(args), 0, "")
        return float_template(nearest).replace("RNE", _MODES[mode.value])
    width = node.args[0].width
    if node.op in (Op.ITOF32, Op.ITOF64):
        return f"(fp.to_ieee_bv ({_to_float(node.width)} RNE {{}}))"
    argument = f"({_to_float(width)} {{}})"
    if node.op is Op.FTOINT:
        limit = argument.format(f"(_ bv{ieee.bits_of(width, 2.0**63)} {width})")
        whole = f"(ite (fp.lt (fp.abs x) {limit}) ((_ fp.to_sbv 64) RTZ x) (_ bv{2**63} 64))"
        return f"(let ((x {argument})) {whole})"
    function = _FUNCTIONS.get(node.op, f"{_to_float(node.width)} RNE")
    # The theory has one NaN, and does not say what its bits are.
    bits = f"(ite (fp.isNaN x) (_ bv{ieee.default_nan(node.width)} {node.width}) (fp.to_ieee_bv x))"
    return f"(let ((x ({function} {' '.join([argument] * len(node.args))}))) {bits})"


def _to_float(width: int) -> str:
    precision = ieee.FRACTION_BITS[width] + 1
    return f"(_ to_fp {width - precision} {precision})"
