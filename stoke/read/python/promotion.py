"""Operations on numbers of any types. NumPy itself is asked which type each is done in."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, ite
from stoke.read.python.arithmetic import ARITHMETIC
from stoke.read.python.numbers import (
    Interval,
    Number,
    NumberType,
    Refusal,
    Representation,
    TypeCase,
    choose,
    layouts_of,
)

# Is told a condition under which Python would raise here, and the cause.
Forbid = Callable[[Expr, str], None]

PREDICATES: dict[np.ufunc, Callable[..., Expr]] = {
    np.equal: Number.equals,
    np.not_equal: lambda a, b: ~a.equals(b),
    np.less: Number.is_below,
    np.greater: lambda a, b: b.is_below(a),
    np.less_equal: lambda a, b: ~b.is_below(a),
    np.greater_equal: lambda a, b: ~a.is_below(b),
    np.logical_not: lambda a: ~a.truth,
    np.logical_and: lambda a, b: a.truth & b.truth,
    np.logical_or: lambda a, b: a.truth | b.truth,
    np.logical_xor: lambda a, b: a.truth ^ b.truth,
}
_KEEPING_BOOLS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_ZERO = Number.of(0)


def operate(
    ufunc: np.ufunc, operands: Sequence[Number], forbid: Forbid, *, is_operator: bool
) -> Number:
    """An operator on Python ints alone is Python's, and never wraps; a ufunc's call does."""

    def on_kinds(kinds: Sequence[NumberType], forbid: Forbid) -> Number:
        is_python = is_operator and all(kind.is_python for kind in kinds)
        if ufunc in PREDICATES:  # NumPy 2 compares values, whatever their types
            kind = NumberType.PYTHON_BOOL if is_python else NumberType.BOOL
            return Number.typed(kind, PREDICATES[ufunc](*operands))
        return (_in_python if is_python else _in_numpy)(ufunc, operands, kinds, forbid)

    return _by_cases(operands, on_kinds, forbid)


def where(condition: Expr, then: Number, otherwise: Number, forbid: Forbid) -> Number:
    """`np.where`, which gives a 0-d array, and wraps a Python int that does not fit its type."""

    def on_kinds(kinds: Sequence[NumberType], forbid: Forbid) -> Number:
        kind = promoted(kinds)
        for side in (then, otherwise):
            forbid(
                side.is_outside(Interval(-(2**63), 2**64 - 1)), "a Python int needs over 64 bits"
            )
        a, b = then.cast(kind), otherwise.cast(kind)
        return Number.typed(kind, ite(condition, a.bits, b.bits), a.span | b.span)

    return replace(_by_cases([then, otherwise], on_kinds, forbid), arrays=frozenset([object()]))


def construct(kind: NumberType, number: Number, forbid: Forbid) -> Number:
    """`np.uint8(number)` and its like: a NumPy scalar wraps around, and a Python int must fit."""
    if (case := number.cases.get(NumberType.PYTHON_INT)) and kind is not NumberType.BOOL:
        _must_fit(number, kind, lambda fails, cause: forbid(case.guard & fails, cause))
    return number.cast(kind)


def promoted(kinds: Sequence[NumberType]) -> NumberType:
    weakly = (0 if kind is NumberType.PYTHON_INT else kind.dtype for kind in kinds)
    return _integer_kind(np.result_type(*weakly), kinds)


def _by_cases(
    operands: Sequence[Number],
    on_kinds: Callable[[Sequence[NumberType], Forbid], Number],
    forbid: Forbid,
) -> Number:
    """Types that do not go together are no fault unless the operands can have them at once."""
    results, refusals = [], []
    for combination in itertools.product(*(each.cases.items() for each in operands)):
        guard = reduce(Expr.__and__, (case.guard for _, case in combination))

        def forbid_here(fails: Expr, cause: str, guard: Expr = guard) -> None:
            forbid(guard & fails, cause)

        try:
            results.append((guard, on_kinds([kind for kind, _ in combination], forbid_here)))
        except Refusal as refusal:
            refusals.append(refusal)
            forbid(guard, str(refusal))
    if not results:
        raise refusals[0]
    return reduce(lambda rest, each: choose(each[0], each[1], rest), results[1:], results[0][1])


def _in_numpy(
    ufunc: np.ufunc, operands: Sequence[Number], kinds: Sequence[NumberType], forbid: Forbid
) -> Number:
    given = (int if kind is NumberType.PYTHON_INT else kind.dtype for kind in kinds)
    try:
        dtypes = ufunc.resolve_dtypes((*given, None))
    except TypeError:
        raise Refusal(f"NumPy has no {ufunc.__name__} for {_names(kinds)}: cast first") from None
    inner, outer = (_integer_kind(dtypes[index], kinds) for index in (0, -1))
    if ufunc is np.power and kinds[0] is NumberType.BOOL:
        raise Refusal("NumPy gives a bool's power one type as a scalar and another as an array")
    spans = []
    for operand, kind in zip(operands, kinds, strict=True):
        span = operand.cases[kind].span
        if span not in inner.layout.span:
            _must_fit(operand, inner, forbid)
        spans.append(span if span in inner.layout.span else inner.layout.span)
    if ufunc is np.power:
        forbid(operands[1].is_below(_ZERO), "NumPy raises ValueError for a negative exponent")
    result = _compute(ufunc, inner.layout, operands)
    width = outer.layout.width
    bits = result.low(width) if width <= result.width else result.zext(width)
    return Number.typed(outer, bits, ARITHMETIC[ufunc].bounds(*spans))


def _in_python(
    ufunc: np.ufunc, operands: Sequence[Number], kinds: Sequence[NumberType], forbid: Forbid
) -> Number:
    spans = [each.cases[kind].span for each, kind in zip(operands, kinds, strict=True)]
    if ufunc in (np.floor_divide, np.remainder):
        forbid(~operands[1].truth, "Python raises ZeroDivisionError")
    if ufunc in (np.left_shift, np.right_shift, np.power):
        forbid(operands[1].is_below(_ZERO), "Python's ints have no negative shift or power")
        spans[1] = Interval.of(max(end, 0) for end in spans[1].ends)
    span = ARITHMETIC[ufunc].bounds(*spans)
    wide_enough = [each for each in layouts_of(operands) if each.width > 1]
    layout = Representation.holding(reduce(Interval.__or__, spans, span), wide_enough)
    is_bool = ufunc in _KEEPING_BOOLS and NumberType.PYTHON_INT not in kinds
    cases = {NumberType.PYTHON_BOOL if is_bool else NumberType.PYTHON_INT: TypeCase(TRUE, span)}
    return Number(_compute(ufunc, layout, operands), layout.is_signed, cases)


def _compute(ufunc: np.ufunc, layout: Representation, operands: Sequence[Number]) -> Expr:
    return ARITHMETIC[ufunc].compute(layout.is_signed, *(n.at(layout.width) for n in operands))


def _must_fit(number: Number, kind: NumberType, forbid: Forbid) -> None:
    if (fails := number.is_outside(kind.layout.span)) is not FALSE:
        forbid(fails, f"NumPy raises OverflowError, as a Python int does not fit {kind.value}")


def _integer_kind(dtype: np.dtype[np.generic], kinds: Sequence[NumberType]) -> NumberType:
    if dtype.kind not in "biu":
        raise Refusal(f"NumPy makes {dtype} of {_names(kinds)}: cast one of them")
    return NumberType.of(dtype)


def _names(kinds: Sequence[NumberType]) -> str:
    return " and ".join(kind.value for kind in kinds)
