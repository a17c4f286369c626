"""What a name can stand for while a function is lowered: a `Number`, or any plain Python value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoke.isa.bitvector.expr import Expr, const
from stoke.isa.bitvector.operators import Op
from stoke.read.python.numbers import Number, Refusal, choose

LONGEST_SEQUENCE = 1 << 16
_LARGEST_CONSTANT = 1 << 12  # in bits


@dataclass(frozen=True)
class Unknown:
    """Harmless until it is used. `reason` completes a sentence that starts with the name."""

    reason: str


def is_constant(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_constant, value))
    return not isinstance(value, Number)


def truth_of(value: object) -> Expr:
    return value.truth if isinstance(value, Number) else const(run(bool, value), 1)


def items_of(value: object) -> Sequence[Any]:
    if not isinstance(value, tuple | list | range | bytes | np.ndarray):
        raise Refusal("only a range, tuple, list or array of constant length can be iterated")
    if run(len, value) > LONGEST_SEQUENCE:
        raise Refusal(f"it is longer than the limit of {LONGEST_SEQUENCE:,} items")
    return tuple(value)


def merged(condition: Expr, then: object, otherwise: object) -> object:
    """`then` if the condition holds, and else `otherwise`."""
    if then is otherwise or condition.op is Op.CONST:
        return then if condition.value else otherwise
    for side in (then, otherwise):
        if isinstance(side, Unknown):
            return side
    if isinstance(then, tuple | list) and type(then) in (tuple, list):
        if not (isinstance(otherwise, type(then)) and len(then) == len(otherwise)):
            raise Refusal("the length of a sequence cannot depend on the arguments")
        return type(then)(merged(condition, *pair) for pair in zip(then, otherwise, strict=True))
    return choose(condition, Number.of(then), Number.of(otherwise)).simplest()


def run(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Calls, on constants, a function that is known to have no side effects."""
    try:
        with np.errstate(all="ignore"):
            result = function(*arguments, **keywords)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise Refusal(f"it raises {type(error).__name__}: {error}") from None
    if isinstance(result, int):
        check_size(result.bit_length())
    return result


def check_size(bits: int) -> None:
    if bits > _LARGEST_CONSTANT:
        raise Refusal(f"this constant is past the limit of {_LARGEST_CONSTANT:,} bits")
