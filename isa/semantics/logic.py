"""Bitwise logic."""

from stoke.isa.bitvector.expr import Expr
from stoke.isa.forms.effect import UNDEFINED, Machine, Parameter
from stoke.isa.forms.form import instruction
from stoke.isa.semantics.arithmetic import BINARY
from stoke.isa.semantics.flags import set_result_flags


def _logical(m: Machine, result: Expr) -> Expr:
    set_result_flags(m, result, cf=0, of=0, af=UNDEFINED)
    return result


@instruction("and", BINARY)
def bitwise_and(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = _logical(m, m[dst] & m[src])


@instruction("or", BINARY)
def bitwise_or(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = _logical(m, m[dst] | m[src])


@instruction("xor", BINARY)
def bitwise_xor(m: Machine, dst: Parameter, src: Parameter) -> None:
    m[dst] = _logical(m, m[dst] ^ m[src])


@instruction("test", "r/m, r/i")
def test_bits(m: Machine, left: Parameter, right: Parameter) -> None:
    _logical(m, m[left] & m[right])


@instruction("not", "r/m")
def bitwise_not(m: Machine, dst: Parameter) -> None:
    m[dst] = ~m[dst]
