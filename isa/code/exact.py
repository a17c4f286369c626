"""Arithmetic that never wraps, on bit-vectors that widen as needed: the numbers of `--assume`."""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass

from stoke.isa.bitvector.expr import Expr, apply, const
from stoke.isa.bitvector.operators import Op, signed
from stoke.isa.errors import InputError

_WIDEST_NUMBER = 512


@dataclass(frozen=True)
class Integer:
    """An integer, in enough bits to hold it."""

    bits: Expr
    is_signed: bool = False

    @staticmethod
    def of(value: int) -> "Integer":
        _check_width(value.bit_length())
        return Integer(const(value, max(1, value.bit_length() + (value < 0))), value < 0)

    @property
    def constant(self) -> int | None:
        if self.bits.op is not Op.CONST:
            return None
        return signed(self.bits.value, self.bits.width) if self.is_signed else self.bits.value

    def at(self, width: int) -> Expr:
        """Modulo 2**width."""
        _check_width(width)
        if width < self.bits.width:
            return self.bits.low(width)
        return self.bits.sext(width) if self.is_signed else self.bits.zext(width)


def _common_width(a: Integer, b: Integer) -> tuple[int, bool]:
    is_signed = a.is_signed or b.is_signed
    return max(each.bits.width + (is_signed and not each.is_signed) for each in (a, b)), is_signed


def calculate(op: ast.operator, a: Integer, b: Integer) -> Integer:
    width, is_signed = _common_width(a, b)

    def at(width: int, operation: Callable[[Expr, Expr], Expr]) -> Expr:
        return operation(a.at(width), b.at(width))

    match op, b.constant:
        case ast.Add(), _:
            return Integer(at(width + 1, operator.add), is_signed)
        case ast.Sub(), _:
            return Integer(at(width + 1, operator.sub), is_signed=True)
        case ast.Mult(), _:
            return Integer(at(a.bits.width + b.bits.width, operator.mul), is_signed)
        case ast.BitAnd(), _:
            return Integer(at(width, operator.and_), is_signed)
        case ast.BitOr(), _:
            return Integer(at(width, operator.or_), is_signed)
        case ast.BitXor(), _:
            return Integer(at(width, operator.xor), is_signed)
        case ast.LShift(), int(count) if count >= 0:
            return Integer(a.at(a.bits.width + count) << count, a.is_signed)
        case ast.RShift(), int(count) if count >= 0:
            bits, count = a.at(a.bits.width + 1), min(count, a.bits.width)
            return Integer(bits.ashr(count).low(a.bits.width), a.is_signed)
        case ast.Mod(), int(divisor) if divisor > 0:  # the sign is the dividend's, as in C
            remainder = Op.SREM if is_signed else Op.UREM
            return Integer(apply(remainder, a.at(width), b.at(width)), is_signed)
        case ast.Pow(), int(power) if a.constant is not None and 0 <= power <= _WIDEST_NUMBER:
            return Integer.of(a.constant**power)
    raise InputError("the operators are + - * & | ^ ~, and << >> % ** with a positive constant")


def compare(op: ast.cmpop, a: Integer, b: Integer) -> Expr:
    for one, other in ((a, b), (b, a)):
        if (other.constant or 0) < 0 and not one.is_signed and one.constant is None:
            raise InputError("a register is never negative: write it like signed(edi)")
    width, is_signed = _common_width(a, b)
    x, y, less = a.at(width), b.at(width), Expr.slt if is_signed else Expr.ult
    comparisons = {
        ast.Eq: x.eq(y),
        ast.NotEq: x.ne(y),
        ast.Lt: less(x, y),
        ast.Gt: less(y, x),
        ast.LtE: ~less(y, x),
        ast.GtE: ~less(x, y),
    }
    if type(op) not in comparisons:
        raise InputError("the comparisons are == != < <= > >=")
    return comparisons[type(op)]


def _check_width(width: int) -> None:
    if width > _WIDEST_NUMBER:
        raise InputError(f"a number in it needs over {_WIDEST_NUMBER} bits")
