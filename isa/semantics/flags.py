"""Flag computations that several families share."""

from stoke.isa.bitvector.expr import TRUE, Expr, apply
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import UNDEFINED, Machine
from stoke.isa.forms.registers import FLAGS


def result_flags(result: Expr) -> dict[str, Expr]:
    even_parity = ~apply(Op.POPCOUNT, result.low(8)).bit(0)
    return {"zf": result.eq(0), "sf": result.sign, "pf": even_parity}


def set_result_flags(
    m: Machine, result: Expr, when: Expr = TRUE, **rest: Expr | int | None
) -> None:
    """ZF, SF and PF as `result` gives them, and the other flags as named."""
    m.set_flags(when, **result_flags(result), **rest)


def set_only_flags(m: Machine, **defined: Expr | int) -> None:
    """The named flags; all others become undefined."""
    m.set_flags(TRUE, **{flag: defined.get(flag, UNDEFINED) for flag in FLAGS})
