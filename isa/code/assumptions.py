"""Preconditions as `--assume` spells them: `edi != 0 and esi < 32`, `u64[rsi + 8] < 1 << 52`.

The text is parsed into a tree and translated; none of it is ever run. Arithmetic is exact, so it
never wraps, and a register is an unsigned number unless it is written `signed(edi)`.
"""

import ast
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise

from stoke.isa.bitvector.expr import TRUE, Expr, var
from stoke.isa.code.aliasing import base_and_offset
from stoke.isa.code.exact import Integer, calculate, compare
from stoke.isa.errors import InputError
from stoke.isa.forms.operands import value_of
from stoke.isa.forms.registers import ALL_REGISTERS, FLAGS, GENERAL, REGISTERS

_LONGEST_TEXT = 500
_MOST_REPEATS = 256
_SPELLINGS = {r"&&": " and ", r"\|\|": " or ", r"!(?!=)": " not ", r"%(?=[a-z])|\$": ""}
_TYPES = {f"{sign}{width}": width for sign in "ui" for width in (8, 16, 32, 64, 128, 256, 512)}
_USAGE = {
    "signed": "signed(register)",
    "aligned": "aligned(address, power of two)",
    "disjoint": "disjoint(address, bytes, address, bytes)",
    "restrict": "restrict(register)",
    "all": "all(condition for i in range(count))",
}


@dataclass(frozen=True)
class Assumption:
    text: str

    @property
    def condition(self) -> Expr:
        """One bit, over the variables of locations and of `loads`. It leaves out `restricted`."""
        return _parse(self.text).condition

    @property
    def loads(self) -> Mapping[Expr, Expr]:
        """A variable for each word of memory that it speaks of, and the word's address."""
        return _parse(self.text).loads

    @property
    def restricted(self) -> tuple[str, ...]:
        """The registers that it says are restrict pointers."""
        return tuple(_parse(self.text).restricted)


def parse_assumptions(texts: Iterable[str]) -> tuple[Assumption, ...]:
    """Raises `InputError` for the first that cannot be read."""
    tidy = [" ".join(text.split()) for text in texts]
    for text in tidy:
        _parse(text)
    return tuple(map(Assumption, dict.fromkeys(tidy)))


@lru_cache(maxsize=1024)
def _parse(text: str) -> "_Translation":
    if len(text) > _LONGEST_TEXT:
        raise InputError(f"--assume: over {_LONGEST_TEXT} characters; split it into several")
    source = text.lower()
    for pattern, replacement in _SPELLINGS.items():
        source = re.sub(pattern, replacement, source)
    try:
        return _Translation(ast.parse(source.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError):
        raise InputError(f"--assume {text!r}: write it like 'edi != 0 and esi < 32'") from None
    except InputError as error:
        raise InputError(f"--assume {text!r}: {error}") from None


class _Translation:
    def __init__(self, tree: ast.expr) -> None:
        self.loads: dict[Expr, Expr] = {}
        self.restricted: list[str] = []
        self._counters: dict[str, int] = {}  # the variables of `all`
        self._repeats = 0
        self.condition = self._claim(tree)

    def _claim(self, node: ast.expr) -> Expr:
        """A condition that stands under no `or` or `not`, so that it may be a `restrict`."""
        match node:
            case ast.BoolOp(op=ast.And(), values=parts) | ast.Tuple(elts=[_, *_] as parts):
                return reduce(operator.and_, map(self._claim, parts))
            case ast.Call(func=ast.Name(id="restrict"), args=[_, *_] as pointers, keywords=[]):
                self.restricted += map(ast.unparse, pointers)
                if not {*self.restricted} <= {*GENERAL} - {"rsp"}:
                    raise InputError("write restrict(register), with a 64-bit register such as rdi")
                return TRUE
        return self._condition(node)

    def _condition(self, node: ast.expr) -> Expr:
        match node:
            case ast.BoolOp(op=op, values=parts):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return reduce(join, map(self._condition, parts))
            case ast.Tuple(elts=[_, *_] as parts):
                return reduce(operator.and_, map(self._condition, parts))
            case ast.UnaryOp(op=ast.Not(), operand=part):
                return ~self._condition(part)
            case ast.Compare(left=first, ops=ops, comparators=rest):
                pairs = pairwise(map(self._number, [first, *rest]))
                links = (compare(op, *pair) for op, pair in zip(ops, pairs, strict=True))
                return reduce(operator.and_, links)
            case ast.Call(func=ast.Name(id="aligned"), args=[address, size], keywords=[]):
                return _aligned(self._address(address), self._number(size))
            case ast.Call(func=ast.Name(id="disjoint"), args=[_, _, _, _] as args, keywords=[]):
                return _disjoint(*map(self._address, args))
            case ast.Call(
                func=ast.Name(id="all"), args=[ast.GeneratorExp(elt=part, generators=[loop])]
            ):
                return reduce(operator.and_, self._repeated(part, loop), TRUE)
            case ast.Call(func=ast.Name(id="restrict")):
                raise InputError("restrict(register) cannot stand under `or`, `not` or `all`")
            case ast.Name(id=name) if name in FLAGS:
                return value_of(REGISTERS[name])
        self._number(node)
        text = ast.unparse(node)
        raise InputError(f"`{text}` is a number, not a condition: compare it with another")

    def _repeated(self, condition: ast.expr, loop: ast.comprehension) -> Iterator[Expr]:
        match loop:
            case ast.comprehension(
                target=ast.Name(id=name), iter=ast.Call(ast.Name(id="range"), limits), ifs=[]
            ) if 1 <= len(limits) <= 3 and name not in (*REGISTERS, *self._counters):
                for value in range(*map(self._constant, limits)):
                    self._repeats += 1
                    if self._repeats > _MOST_REPEATS:
                        raise InputError(f"it repeats a condition over {_MOST_REPEATS} times")
                    self._counters[name] = value
                    yield self._condition(condition)
                self._counters.pop(name, None)
            case _:
                raise InputError(f"write {_USAGE['all']}")

    def _number(self, node: ast.expr) -> Integer:
        match node:
            case ast.Constant(value=int(value)):
                return Integer.of(value)
            case ast.Name(id=name) if name in self._counters:
                return Integer.of(self._counters[name])
            case ast.Name(id=name):
                locations = (*ALL_REGISTERS, *FLAGS)
                if name not in REGISTERS or REGISTERS[name].location not in locations:
                    raise InputError(f"`{name}` is not a register or a flag")
                return Integer(value_of(REGISTERS[name]))
            case ast.Subscript(value=ast.Name(id=kind), slice=address) if kind in _TYPES:
                return Integer(self._load(address, _TYPES[kind]), kind.startswith("i"))
            case ast.Subscript(ast.Attribute(ast.Name() as whole, kind), index) if kind in _TYPES:
                return Integer(self._lane(whole, _TYPES[kind], index), kind.startswith("i"))
            case ast.Subscript():
                raise InputError("write memory like u64[rsi + 8], and a lane like xmm0.u32[3]")
            case ast.Call(
                func=ast.Name(id="signed"), args=[ast.Name() | ast.Subscript() as part], keywords=[]
            ):
                return Integer(self._number(part).bits, is_signed=True)
            case ast.UnaryOp(op=ast.USub() | ast.Invert() as op, operand=part):
                minuend = ast.Constant(0 if isinstance(op, ast.USub) else -1)
                return self._number(ast.BinOp(minuend, ast.Sub(), part))
            case ast.BinOp(left=left, op=op, right=right):
                result = calculate(op, self._number(left), self._number(right))
                return result if result.constant is None else Integer.of(result.constant)
            case ast.Call():
                raise InputError(f"the functions are {', '.join(_USAGE.values())}")
        raise InputError(
            f"`{ast.unparse(node)}` is not a register, an integer or arithmetic on them"
        )

    def _constant(self, node: ast.expr) -> int:
        if (value := self._number(node).constant) is None:
            raise InputError(f"`{ast.unparse(node)}` must be a constant")
        return value

    def _address(self, node: ast.expr) -> Expr:
        """Modulo 2**64, so that it has the form of an instruction's address."""
        match node:
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._address(left) + self._address(right)
            case ast.BinOp(left=left, op=ast.Sub(), right=right):
                return self._address(left) - self._address(right)
        return self._number(node).at(64)

    def _load(self, node: ast.expr, width: int) -> Expr:
        address = self._address(node)
        base, offset = base_and_offset(address)
        place = f"{base.name}{offset:+}" if base.name else f"{ast.unparse(node)}{self._counters}"
        word = var(f"u{width}[{place}]", width)
        self.loads[word] = address
        return word

    def _lane(self, register: ast.Name, width: int, index: ast.expr) -> Expr:
        whole, number = self._number(register).bits, self._constant(index)
        if not 0 <= number < whole.width // width:
            raise InputError(f"{register.id} has no lane {number} of {width} bits")
        return whole.bits(number * width, width)


def _aligned(address: Expr, size: Integer) -> Expr:
    count = size.constant or 0
    if count < 1 or count.bit_count() != 1 or count >> 64:
        raise InputError(f"write {_USAGE['aligned']}")
    return (address & count - 1).eq(0)


def _disjoint(first: Expr, size: Expr, second: Expr, second_size: Expr) -> Expr:
    overlap = _distance(first, second).ult(size) | _distance(second, first).ult(second_size)
    return ~overlap | size.eq(0) | second_size.eq(0)


def _distance(start: Expr, end: Expr) -> Expr:
    (start_base, start_offset), (end_base, end_offset) = map(base_and_offset, (start, end))
    return end_base - start_base + (end_offset - start_offset)
