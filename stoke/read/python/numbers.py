"""Integers that depend on a function's arguments.

Their type may depend on the arguments too: `min(x, 255)` is a NumPy scalar or a Python int, and
only the first wraps around. So a `Number` is one mathematical integer, and a case for each type.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import reduce
from typing import Any

import numpy as np

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, const, ite
from stoke.isa.bitvector.operators import Op, signed

WIDEST = 256  # bits of a Python int that depends on the arguments


class Refusal(Exception):
    """Why something cannot be lowered. The interpreter adds the line."""


@dataclass(frozen=True)
class Interval:
    """The integers from `low` to `high`, inclusive."""

    low: int
    high: int

    @staticmethod
    def of(values: Iterable[int]) -> "Interval":
        ordered = sorted(values)
        return Interval(ordered[0], ordered[-1])

    def __or__(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def __contains__(self, other: "Interval") -> bool:
        return self.low <= other.low and other.high <= self.high

    @property
    def ends(self) -> tuple[int, int]:
        return self.low, self.high

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)


@dataclass(frozen=True)
class Representation:
    """How bits stand for an integer."""

    width: int
    is_signed: bool

    @staticmethod
    def holding(span: Interval, preferred: Iterable["Representation"] = ()) -> "Representation":
        usual = [
            Representation(width, sign) for width in (32, 64, 128, WIDEST) for sign in (False, True)
        ]
        for layout in (*preferred, *usual):
            if span in layout.span:
                return layout
        raise Refusal(
            f"this Python int may need over {WIDEST} bits: mask it, or what it comes from"
        )

    @property
    def span(self) -> Interval:
        low = -(1 << self.width - 1) if self.is_signed else 0
        return Interval(low, low + (1 << self.width) - 1)


class NumberType(Enum):
    """A type. NumPy's have the names of their dtypes as values, and of signatures as names."""

    PYTHON_BOOL = "Python bool"
    PYTHON_INT = "Python int"
    BOOL = "bool"
    U8 = "uint8"
    U16 = "uint16"
    U32 = "uint32"
    U64 = "uint64"
    I8 = "int8"
    I16 = "int16"
    I32 = "int32"
    I64 = "int64"

    @staticmethod
    def of(dtype: Any) -> "NumberType":
        if np.dtype(dtype).kind not in "biu":
            raise Refusal(f"this gives {np.dtype(dtype)}, and only integers are supported")
        return NumberType(np.dtype(dtype).name)

    @property
    def is_python(self) -> bool:
        return self in (NumberType.PYTHON_BOOL, NumberType.PYTHON_INT)

    @property
    def dtype(self) -> np.dtype[Any]:
        """For a Python type, what NumPy makes of it when there is nothing else to go by."""
        return np.dtype(self.value.removeprefix("Python "))

    @property
    def layout(self) -> Representation:
        dtype = self.dtype
        return Representation(1 if dtype.kind == "b" else 8 * dtype.itemsize, dtype.kind == "i")


@dataclass(frozen=True)
class TypeCase:
    """When a number has a certain type, and the values that it can then have."""

    guard: Expr
    span: Interval


@dataclass(frozen=True, eq=False)
class Number:
    """`arrays` identifies the 0-d arrays that it may be: `+=` changes those in place."""

    bits: Expr
    is_signed: bool
    cases: Mapping[NumberType, TypeCase]
    arrays: frozenset[object] = frozenset()

    @staticmethod
    def typed(kind: NumberType, bits: Expr, span: Interval | None = None) -> "Number":
        """`span` bounds the value before it wrapped around, if it did."""
        whole = kind.layout.span
        case = TypeCase(TRUE, span if span and span in whole else whole)
        return Number(bits, kind.layout.is_signed, {kind: case})

    @staticmethod
    def of(value: object) -> "Number":
        if isinstance(value, Number):
            return value
        if type(value) is int:
            span = Interval(value, value)
            layout = Representation.holding(span)
            cases = {NumberType.PYTHON_INT: TypeCase(TRUE, span)}
            return Number(const(value, layout.width), layout.is_signed, cases)
        if type(value) is bool:
            return Number.typed(
                NumberType.PYTHON_BOOL, const(value, 1), Interval(int(value), int(value))
            )
        if isinstance(value, np.generic | np.ndarray) and not value.ndim:
            kind, exact = NumberType.of(value.dtype), int(value.item())
            return Number.typed(kind, const(exact, kind.layout.width), Interval(exact, exact))
        raise Refusal(f"only integers are supported, and this has a {type(value).__name__}")

    @property
    def layout(self) -> Representation:
        return Representation(self.bits.width, self.is_signed)

    @property
    def span(self) -> Interval:
        return reduce(Interval.__or__, (case.span for case in self.cases.values()))

    @property
    def truth(self) -> Expr:
        return self.bits.ne(0)

    @property
    def kind(self) -> NumberType:
        if len(self.cases) > 1:
            names = " or ".join(kind.value for kind in self.cases)
            raise Refusal(f"its type is {names}, depending on the arguments: cast it to one")
        return next(iter(self.cases))

    def at(self, width: int) -> Expr:
        """Modulo 2**width."""
        if width <= self.bits.width:
            return self.bits.low(width)
        return self.bits.sext(width) if self.is_signed else self.bits.zext(width)

    def is_below(self, other: "Number") -> Expr:
        if self.span.high < other.span.low or self.span.low >= other.span.high:
            return const(self.span.high < other.span.low, 1)
        layout = common_layout(self, other)
        less = Expr.slt if layout.is_signed else Expr.ult
        return less(self.at(layout.width), other.at(layout.width))

    def equals(self, other: "Number") -> Expr:
        width = common_layout(self, other).width
        return self.at(width).eq(other.at(width))

    def is_outside(self, span: Interval) -> Expr:
        return self.is_below(Number.of(span.low)) | Number.of(span.high).is_below(self)

    def cast(self, kind: NumberType) -> "Number":
        """As `astype` does it, wrapping around."""
        bits = self.truth if kind.layout.width == 1 else self.at(kind.layout.width)
        return Number.typed(kind, bits, self.span)

    def as_python_int(self) -> "Number":
        return Number(self.bits, self.is_signed, {NumberType.PYTHON_INT: TypeCase(TRUE, self.span)})

    def simplest(self) -> object:
        """The plain value, if it does not depend on the arguments after all."""
        if self.bits.op is not Op.CONST or len(self.cases) > 1 or self.arrays:
            return self
        value = signed(self.bits.value, self.bits.width) if self.is_signed else self.bits.value
        if self.kind.is_python:
            return bool(value) if self.kind is NumberType.PYTHON_BOOL else value
        return self.kind.dtype.type(value)


def layouts_of(numbers: Sequence[Number]) -> list[Representation]:
    """Those to try first. In a NumPy type's own, the cases of an operation come out as one."""
    kinds = [kind for number in numbers for kind in number.cases if not kind.is_python]
    variables = [number for number in numbers if number.bits.op is not Op.CONST]
    return [*(kind.layout for kind in kinds), *(number.layout for number in variables)]


def common_layout(a: Number, b: Number) -> Representation:
    return Representation.holding(a.span | b.span, layouts_of([a, b]))


def either(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """`ite` for conditions, as simple as it can be."""
    if then is otherwise:
        return then
    if then is TRUE or otherwise is TRUE:
        return condition | otherwise if then is TRUE else ~condition | then
    return (condition & then) | (~condition & otherwise)


def choose(condition: Expr, then: Number, otherwise: Number) -> Number:
    """One or the other, each with its own type."""
    if condition.op is Op.CONST:
        return then if condition.value else otherwise
    cases = {}
    kinds = [*{**then.cases, **otherwise.cases}]
    for kind in kinds:
        sides = then.cases.get(kind), otherwise.cases.get(kind)
        guard = either(condition, *(side.guard if side else FALSE for side in sides))
        span = reduce(Interval.__or__, (side.span for side in sides if side))
        cases[kind] = TypeCase(guard if len(kinds) > 1 else TRUE, span)
    layout = common_layout(then, otherwise)
    bits = ite(condition, then.at(layout.width), otherwise.at(layout.width))
    return Number(bits, layout.is_signed, cases, then.arrays | otherwise.arrays)
