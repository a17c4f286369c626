"""Preconditions as `--assume` spells them: `edi != 0 and esi < 32`, `aligned(rdi, 16)`.

The text is parsed into a tree and translated; none of it is ever run. Arithmetic is exact, so it
never wraps, and a register is an unsigned number unless it is written `signed(edi)`.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise

from stoke.isa.bitvector.expr import Expr, apply, const
from stoke.isa.bitvector.operators import Op, signed
from stoke.isa.errors import InputError
from stoke.isa.forms.operands import value_of
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS

_LONGEST_TEXT = 500
_WIDEST_NUMBER = 512
_SPELLINGS = {r"&&": " and ", r"\|\|": " or ", r"!(?!=)": " not ", r"%(?=[a-z])|\$": ""}
_USAGE = {
    "signed": "signed(register)",
    "aligned": "aligned(address, power of two)",
    "disjoint": "disjoint(address, bytes, address, bytes)",
}


@dataclass(frozen=True)
class Assumption:
    text: str

    @property
    def condition(self) -> Expr:
        """One bit, over the variables that are named for locations."""
        return _parse(self.text)


def parse_assumptions(texts: Iterable[str]) -> tuple[Assumption, ...]:
    """Raises `InputError` for the first that cannot be read."""
    tidy = [" ".join(text.split()) for text in texts]
    for text in tidy:
        _parse(text)
    return tuple(map(Assumption, dict.fromkeys(tidy)))


@lru_cache(maxsize=256)
def _parse(text: str) -> Expr:
    if len(text) > _LONGEST_TEXT:
        raise InputError(f"--assume: over {_LONGEST_TEXT} characters; split it into several")
    source = text.lower()
    for pattern, replacement in _SPELLINGS.items():
        source = re.sub(pattern, replacement, source)
    try:
        return _condition(ast.parse(source.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError):
        raise InputError(f"--assume {text!r}: write it like 'edi != 0 and esi < 32'") from None
    except InputError as error:
        raise InputError(f"--assume {text!r}: {error}") from None


@dataclass(frozen=True)
class _Number:
    """An integer, in enough bits to hold it."""

    bits: Expr
    is_signed: bool = False

    @staticmethod
    def of(value: int) -> "_Number":
        return _Number(const(value, max(1, value.bit_length() + (value < 0))), value < 0)

    @property
    def constant(self) -> int | None:
        if self.bits.op is not Op.CONST:
            return None
        return signed(self.bits.value, self.bits.width) if self.is_signed else self.bits.value

    def at(self, width: int) -> Expr:
        """Modulo 2**width."""
        if width > _WIDEST_NUMBER:
            raise InputError(f"a number in it needs over {_WIDEST_NUMBER} bits")
        if width < self.bits.width:
            return self.bits.low(width)
        return self.bits.sext(width) if self.is_signed else self.bits.zext(width)


def _condition(node: ast.expr) -> Expr:
    match node:
        case ast.BoolOp(op=op, values=parts):
            join = operator.and_ if isinstance(op, ast.And) else operator.or_
            return reduce(join, map(_condition, parts))
        case ast.Tuple(elts=[_, *_] as parts):
            return reduce(operator.and_, map(_condition, parts))
        case ast.UnaryOp(op=ast.Not(), operand=part):
            return ~_condition(part)
        case ast.Compare(left=first, ops=ops, comparators=rest):
            pairs = pairwise(map(_number, [first, *rest]))
            links = (_compare(op, *pair) for op, pair in zip(ops, pairs, strict=True))
            return reduce(operator.and_, links)
        case ast.Call(func=ast.Name(id="aligned"), args=[address, size], keywords=[]):
            return _aligned(_number(address), _number(size))
        case ast.Call(func=ast.Name(id="disjoint"), args=[_, _, _, _] as args, keywords=[]):
            return _disjoint(*(_number(arg).at(64) for arg in args))
        case ast.Name(id=name) if name in FLAGS:
            return value_of(REGISTERS[name])
    _number(node)
    raise InputError(f"`{ast.unparse(node)}` is a number, not a condition: compare it with another")


def _number(node: ast.expr) -> _Number:
    match node:
        case ast.Constant(value=int(value)):
            return _Number.of(value)
        case ast.Name(id=name):
            if name not in REGISTERS or REGISTERS[name].location not in (*GENERAL, *FLAGS):
                raise InputError(f"`{name}` is not a general register or a flag")
            return _Number(value_of(REGISTERS[name]))
        case ast.Call(func=ast.Name(id="signed"), args=[ast.Name() as name], keywords=[]):
            return _Number(_number(name).bits, is_signed=True)
        case ast.UnaryOp(op=ast.USub(), operand=part):
            return _calculate(ast.Sub(), _Number.of(0), _number(part))
        case ast.UnaryOp(op=ast.Invert(), operand=part):
            return _calculate(ast.Sub(), _Number.of(-1), _number(part))
        case ast.BinOp(left=left, op=op, right=right):
            result = _calculate(op, _number(left), _number(right))
            return result if result.constant is None else _Number.of(result.constant)
        case ast.Call():
            raise InputError(f"the functions are {', '.join(_USAGE.values())}")
    raise InputError(f"`{ast.unparse(node)}` is not a register, an integer or arithmetic on them")


def _common_width(a: _Number, b: _Number) -> tuple[int, bool]:
    is_signed = a.is_signed or b.is_signed
    return max(each.bits.width + (is_signed and not each.is_signed) for each in (a, b)), is_signed


def _calculate(op: ast.operator, a: _Number, b: _Number) -> _Number:
    width, is_signed = _common_width(a, b)

    def at(width: int, operation: Callable[[Expr, Expr], Expr]) -> Expr:
        return operation(a.at(width), b.at(width))

    match op, b.constant:
        case ast.Add(), _:
            return _Number(at(width + 1, operator.add), is_signed)
        case ast.Sub(), _:
            return _Number(at(width + 1, operator.sub), is_signed=True)
        case ast.Mult(), _:
            return _Number(at(a.bits.width + b.bits.width, operator.mul), is_signed)
        case ast.BitAnd(), _:
            return _Number(at(width, operator.and_), is_signed)
        case ast.BitOr(), _:
            return _Number(at(width, operator.or_), is_signed)
        case ast.BitXor(), _:
            return _Number(at(width, operator.xor), is_signed)
        case ast.LShift(), int(count) if count >= 0:
            return _Number(a.at(a.bits.width + count) << count, a.is_signed)
        case ast.RShift(), int(count) if count >= 0:
            bits, count = a.at(a.bits.width + 1), min(count, a.bits.width)
            return _Number(bits.ashr(count).low(a.bits.width), a.is_signed)
        case ast.Mod(), int(divisor) if divisor > 0:  # the sign is the dividend's, as in C
            remainder = Op.SREM if is_signed else Op.UREM
            return _Number(apply(remainder, a.at(width), b.at(width)), is_signed)
    raise InputError("the operators are + - * & | ^ ~, and << >> % with a positive constant")


def _compare(op: ast.cmpop, a: _Number, b: _Number) -> Expr:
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


def _aligned(address: _Number, size: _Number) -> Expr:
    count = size.constant or 0
    if count < 1 or count.bit_count() != 1 or count >> 64:
        raise InputError(f"write {_USAGE['aligned']}")
    return (address.at(64) & count - 1).eq(0)


def _disjoint(first: Expr, size: Expr, second: Expr, second_size: Expr) -> Expr:
    overlap = (second - first).ult(size) | (first - second).ult(second_size)
    return ~overlap | size.eq(0) | second_size.eq(0)
