"""The operators, built-in functions, NumPy functions and methods that a function may use."""

import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, apply, concat, const
from stoke.isa.bitvector.operators import Op
from stoke.read.python.arithmetic import ARITHMETIC
from stoke.read.python.numbers import Interval, Number, NumberType, Refusal
from stoke.read.python.promotion import PREDICATES, Forbid, construct, operate, promoted, where
from stoke.read.python.values import (
    LONGEST_SEQUENCE,
    check_size,
    is_constant,
    items_of,
    merged,
    run,
    truth_of,
)

Function = Callable[..., Any]

_UFUNCS: dict[Function, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.invert: np.invert,
    operator.pos: np.positive,
    operator.neg: np.negative,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    abs: np.absolute,
}
_FOR_CONSTANTS: tuple[Function, ...] = (
    *(range, round, float, np.iinfo, np.dtype, np.array),
    *(math.ceil, math.floor, math.gcd, math.isqrt, math.log2, math.sqrt),
)
_ACTIVE_KEYWORDS = ("out", "key")  # these would have Python change or run something
_LARGEST_TABLE = 256


@dataclass(frozen=True)
class Method:
    name: str
    receiver: object


class Builtins:
    """Operands and results are `Number`s or plain values. On constants, Python does the work."""

    def __init__(self, forbid: Forbid) -> None:
        self._forbid = forbid
        self._functions: dict[Function, Function] = {
            int: lambda value: Number.of(value).as_python_int(),
            bool: lambda value: Number.typed(NumberType.PYTHON_BOOL, truth_of(value)),
            min: lambda *values: self._extreme(operator.lt, values),
            max: lambda *values: self._extreme(operator.gt, values),
            divmod: lambda a, b: (
                self.apply(operator.floordiv, a, b),
                self.apply(operator.mod, a, b),
            ),
            np.where: self._where,
            np.clip: self._clip,
        }
        # Not even on constants are these left to Python, which might not stop, or be too lazy.
        self._bounded: dict[Function, Function] = {
            pow: lambda base, exp: self.apply(operator.pow, base, exp),
            type: _type_of,
            np.arange: self._arange,
            len: lambda items: len(items_of(items)),
            tuple: lambda items: tuple(items_of(items)),
            list: lambda items: list(items_of(items)),
            reversed: lambda items: items_of(items)[::-1],
            enumerate: lambda items, start=0: tuple(run(enumerate, items_of(items), start)),
            zip: lambda *each, strict=False: run(tuple, zip(*map(items_of, each), strict=strict)),
            sum: lambda items, start=0: reduce(self._add, items_of(items), start),
            any: lambda items: _joined(Expr.__or__, items_of(items), FALSE),
            all: lambda items: _joined(Expr.__and__, items_of(items), TRUE),
        }

    def apply(self, function: Function, *operands: Any) -> object:
        """One of the `operator` module's."""
        if not any(isinstance(each, Number) for each in operands):
            _check_constants(function, *operands)
            return run(function, *operands)
        if function not in _UFUNCS:
            raise Refusal("`/` gives a float: use `//`")
        numbers = [Number.of(each) for each in operands]
        return operate(_UFUNCS[function], numbers, self._forbid, is_operator=True).simplest()

    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> object:
        if isinstance(function, Method):
            model, arguments = _METHODS[function.name], [function.receiver, *arguments]
            if is_constant(arguments):
                return run(getattr(function.receiver, function.name), *arguments[1:], **keywords)
        elif not callable(function) or type(function).__hash__ is None:
            raise Refusal("this is not a function")
        elif function in self._bounded:
            model = self._bounded[function]
        else:
            model = self._model_of(function)
            if is_constant([*arguments, *keywords.values()]) and keywords.keys().isdisjoint(
                _ACTIVE_KEYWORDS
            ):
                checked = (items_of(a) if isinstance(a, range) else a for a in arguments)
                return run(function, *checked, **keywords)
        try:
            inspect.signature(model).bind(*arguments, **keywords)
        except TypeError:
            raise Refusal("it is not supported with these arguments") from None
        result = model(*arguments, **keywords)
        return result.simplest() if isinstance(result, Number) else result

    def attribute(self, value: object, name: str) -> object:
        if name in _METHODS and isinstance(value, Number | int | np.generic):
            return Method(name, value)
        if not isinstance(value, Number):
            return run(getattr, value, name)
        if name == "dtype":
            return _numpy_kind(value).dtype
        raise Refusal(f"a number's attributes are dtype, {', '.join(_METHODS)}")

    def item(self, sequence: object, index: object) -> object:
        if isinstance(sequence, Number):
            if isinstance(index, tuple) and not index:  # the scalar in a 0-d array
                return sequence.cast(_numpy_kind(sequence))
            raise Refusal("the arguments are scalars, and have no items")
        if not isinstance(index, Number):
            return run(operator.getitem, sequence, index)
        items = items_of(sequence)
        if not 0 < len(items) <= _LARGEST_TABLE or NumberType.BOOL in index.cases:
            raise Refusal(f"a table takes an integer, and has 1 to {_LARGEST_TABLE} items")
        fails = index.is_outside(Interval(-len(items), len(items) - 1))
        self._forbid(fails, "Python raises IndexError")
        position = index.at(32) + (index.is_below(Number.of(0)).sext(32) & len(items))
        for bit in map(position.bit, range((len(items) - 1).bit_length())):
            pairs = (items[start : start + 2] for start in range(0, len(items), 2))
            items = [merged(bit, pair[-1], pair[0]) for pair in pairs]
        return items[0]

    def _model_of(self, function: Function) -> Function:
        if function in self._functions:
            return self._functions[function]
        if function in _UFUNCS:
            return lambda *operands: self.apply(function, *_exactly(_UFUNCS[function], operands))
        if isinstance(function, np.ufunc) and (function in ARITHMETIC or function in PREDICATES):
            return lambda *operands: self._ufunc(function, *_exactly(function, operands))
        if isinstance(function, type) and issubclass(function, np.integer | np.bool_):
            return lambda value: construct(NumberType.of(function), Number.of(value), self._forbid)
        if function in _FOR_CONSTANTS:
            return _refuse_variables
        raise Refusal("this function is not supported")

    def _ufunc(self, ufunc: np.ufunc, *operands: object) -> Number:
        return operate(ufunc, list(map(Number.of, operands)), self._forbid, is_operator=False)

    def _add(self, a: object, b: object) -> object:
        return self.apply(operator.add, a, b)

    def _arange(self, *bounds: object, dtype: object = None) -> object:
        items_of(self.call(range, bounds, {}))
        return run(np.arange, *bounds, dtype=dtype)

    def _extreme(self, beats: Function, values: Sequence[object]) -> object:
        """Python's `min` and `max` give the first of equals, with the type that it had."""
        items = items_of(values[0]) if len(values) == 1 else values
        return reduce(lambda a, b: merged(truth_of(self.apply(beats, b, a)), b, a), items)

    def _where(self, condition: object, then: object, otherwise: object, /) -> Number:
        sides = Number.of(then), Number.of(otherwise)
        return where(Number.of(condition).truth, *sides, self._forbid)

    def _clip(self, a: object, a_min: object, a_max: object) -> Number:
        """NumPy drops a Python int that is beyond the type of `a`, as it would change nothing."""
        number = Number.of(a)
        whole = _numpy_kind(number).layout.span
        if number.kind is not NumberType.BOOL:
            a_min = None if type(a_min) is int and a_min <= whole.low else a_min
            a_max = None if type(a_max) is int and a_max >= whole.high else a_max
        given = [(np.maximum, a_min), (np.minimum, a_max)]
        limits = [(ufunc, Number.of(limit)) for ufunc, limit in given if limit is not None]
        number = number.cast(promoted([number.kind, *(limit.kind for _, limit in limits)]))
        for ufunc, limit in limits:
            number = self._ufunc(ufunc, number, limit)
        return number


def _check_constants(function: Function, a: Any, b: Any = None) -> None:
    """Before Python fills the memory with a constant, or compares `Number`s by identity."""
    if isinstance(a, int) and isinstance(b, int):
        grows = function is operator.lshift or (function is operator.pow and abs(a) > 1)
        check_size(b * grows)
    for sequence, other in ((a, b), (b, a)):
        if not isinstance(sequence, tuple | list | str | bytes):
            continue
        is_repeated = function is operator.mul and isinstance(other, int | np.integer)
        if len(sequence) * (int(other) if is_repeated else 1) > LONGEST_SEQUENCE:
            raise Refusal(f"it is longer than the limit of {LONGEST_SEQUENCE:,} items")
        is_joined = function is operator.add and type(other) is type(sequence)
        if not (is_repeated or is_joined or is_constant(sequence)):
            raise Refusal("sequences that depend on the arguments can only be joined and repeated")


def _exactly(ufunc: np.ufunc, operands: Sequence[object]) -> Sequence[object]:
    if len(operands) != ufunc.nin:
        raise Refusal("it is not supported with these arguments")
    return operands


def _refuse_variables(*_: object, **__: object) -> None:
    raise Refusal("this needs constants, and cannot depend on the function's arguments")


def _joined(join: Callable[[Expr, Expr], Expr], items: Sequence[object], start: Expr) -> Number:
    return Number.typed(NumberType.PYTHON_BOOL, reduce(join, map(truth_of, items), start))


def _numpy_kind(number: Number) -> NumberType:
    if number.kind.is_python:
        raise Refusal(f"this needs a NumPy scalar, and has a {number.kind.value}")
    return number.kind


def _type_of(value: object) -> type:
    if not isinstance(value, Number):
        return type(value)
    if value.arrays:
        raise Refusal("this may be a 0-d array: use `.dtype.type`")
    return _numpy_kind(value).dtype.type


def _astype(number: Number, dtype: object) -> Number:
    if any(kind.is_python for kind in number.cases):
        raise Refusal("a Python int, which this may be, has no astype")
    return replace(number.cast(NumberType.of(run(np.dtype, dtype))), arrays=number.arrays)


def _view(number: Number, dtype: object) -> Number:
    if NumberType.of(run(np.dtype, dtype)).layout.width != _numpy_kind(number).layout.width:
        raise Refusal("a view must have the same width")
    return _astype(number, dtype)


def _byteswap(number: Number) -> Number:
    kind = _numpy_kind(number)
    bits = number.at(kind.layout.width)
    swapped = Number.typed(kind, concat(*bits.lanes(min(8, bits.width))))
    return replace(swapped, arrays=number.arrays)


def _of_magnitude(count: Callable[[Expr], Expr]) -> Callable[[Number], Number]:
    def method(number: Number) -> Number:
        width = max(number.bits.width, 8)
        magnitude = ARITHMETIC[np.absolute].compute(number.is_signed, number.at(width))
        bits = Number(count(magnitude), False, {}).at(32)
        return Number.typed(NumberType.U32, bits, Interval(0, width)).as_python_int()

    return method


_METHODS: dict[str, Function] = {
    "astype": _astype,
    "view": _view,
    "byteswap": _byteswap,
    "item": lambda n: (
        n.cast(NumberType.PYTHON_BOOL) if n.kind is NumberType.BOOL else n.as_python_int()
    ),
    "bit_count": _of_magnitude(lambda bits: apply(Op.POPCOUNT, bits)),
    "bit_length": _of_magnitude(lambda bits: const(bits.width, bits.width) - apply(Op.CLZ, bits)),
}
