"""A Python function under a signature: its meaning as one expression, and its test cases."""

import itertools
import random
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import TRUE, Expr, substitution, var, walk
from stoke.isa.bitvector.operators import Op, mask, signed
from stoke.isa.code.signature import Signature
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.machine.values import Values
from stoke.read.python import llvm
from stoke.read.python.definitions import Definition
from stoke.read.python.expressions import Hazard, Scope
from stoke.read.python.numbers import Number, NumberType, Refusal
from stoke.read.python.promotion import Forbid, construct
from stoke.read.python.statements import Interpreter
from stoke.validate.verdict import Budget

Inputs = tuple[int, ...]  # the bits of each argument

_TYPES = {kind.name.lower(): kind for kind in NumberType if kind.name[1:].isdigit()}
_MOST_ARGUMENTS = 31  # NumPy's ufuncs have a limit
_MOST_OPERATIONS = 10_000
_MOST_CASES, _LEAST_CASES, _OPERATIONS_CHECKED = 500, 20, 20_000
_PROOF_WORK = 20_000_000


@dataclass(frozen=True, eq=False)
class Kernel:
    """`result` is over the variables `inputs`. `function` is what Python itself would run."""

    name: str
    place: str
    signature: Signature
    inputs: tuple[Expr, ...]
    result: Expr
    function: Callable[..., Any]

    @staticmethod
    def lower(
        definition: Definition, signature: Signature, function: Callable[..., Any]
    ) -> "Kernel":
        """Raises `InputError`, with the line, unless it has a meaning for all arguments."""
        _check_signature(definition, signature)
        kinds = [_TYPES[name] for name in signature.arguments]
        inputs = tuple(var(f"argument{n}", kind.layout.width) for n, kind in enumerate(kinds))
        interpreter = Interpreter(Scope(definition.file, definition.lookup))
        try:
            value = interpreter.enter(definition, list(map(Number.typed, kinds, inputs)), {})
            result = Number.of(value).cast(_TYPES[signature.result]).bits
            if sum(1 for _ in walk([result])) > _MOST_OPERATIONS:
                raise Refusal(f"unrolled, it passes the limit of {_MOST_OPERATIONS:,} operations")
        except Refusal as refusal:
            raise UnsupportedError(f"{definition.place}: {definition.name}: {refusal}") from None
        except RecursionError:
            raise UnsupportedError(f"{definition.place}: it is nested too deeply") from None
        kernel = Kernel(definition.name, definition.place, signature, inputs, result, function)
        if interpreter.hazards:
            kernel._rule_out(interpreter.hazards)
        return kernel

    @property
    def argument_kinds(self) -> list[NumberType]:
        return [_TYPES[name] for name in self.signature.arguments]

    @property
    def result_kind(self) -> NumberType:
        return _TYPES[self.signature.result]

    @property
    def dtypes(self) -> list[np.dtype[Any]]:
        """The arguments' and then the result's."""
        return [kind.dtype for kind in (*self.argument_kinds, self.result_kind)]

    def __call__(self, *arguments: Any) -> Any:
        """What Python computes for scalars, cast to the result's type."""
        pairs = zip(self.argument_kinds, arguments, strict=True)
        with np.errstate(all="ignore"):
            value = int(self.function(*(kind.dtype.type(each) for kind, each in pairs)))
        return self.result_kind.dtype.type(_value(self.result_kind, value))

    def inline(self, arguments: Sequence[Number], forbid: Forbid) -> Number:
        """A call from another function, by a ufunc's rules."""
        if len(arguments) != len(self.inputs):
            raise Refusal(f"its signature is {self.signature}")
        bindings = {}
        for variable, kind, number in zip(self.inputs, self.argument_kinds, arguments, strict=True):
            for given, case in number.cases.items():
                if given is not NumberType.PYTHON_INT and not np.can_cast(given.dtype, kind.dtype):
                    forbid(case.guard, f"a ufunc does not take {given.value} for {kind.value}")
            bindings[variable] = construct(kind, number, forbid).bits
        return Number.typed(self.result_kind, substitution(bindings)(self.result))

    def ir_text(self, abi: str) -> str:
        return llvm.ir_text(self.name, self.inputs, self.result, abi)

    @cached_property
    def cases(self) -> list[Inputs]:
        nodes = list(walk([self.result]))
        values = Values(random.Random(0), (each.value for each in nodes if each.op is Op.CONST))
        count = min(max(_OPERATIONS_CHECKED // len(nodes), _LEAST_CASES), _MOST_CASES)
        draws = itertools.cycle([values.telling, values.telling, values.rng.getrandbits])
        return [
            tuple(draw(v.width) for v in self.inputs) for draw in itertools.islice(draws, count)
        ]

    @property
    def columns(self) -> list[np.ndarray[Any, Any]]:
        """The cases as an array for each argument."""
        return list(map(np.ndarray.astype, np.array(self.cases, np.uint64).T, self.dtypes))

    def check(self, results: Iterable[int | None]) -> None:
        """Compares with Python what compiled code gave on `cases`. None stands for a fault."""
        for case, bits in zip(self.cases, results, strict=True):
            try:
                expected = int(self(*map(_value, self.argument_kinds, case)))
            except Exception as error:
                cause = f"{self._call(case)} raises {type(error).__name__}: {error}"
                raise UnsupportedError(f"{self._place_of(error)}: {cause}") from None
            found = "a fault" if bits is None else _value(self.result_kind, bits)
            if found != expected:
                cause = f"is {expected} in Python, but the compiled code gives {found}"
                raise UnsupportedError(f"{self.place}: {self._call(case)} {cause}")

    def _rule_out(self, hazards: Sequence[Hazard]) -> None:
        from stoke.validate.smt.backend import (
            Satisfiability,  # Z3 is slow to load, and most functions need none
        )
        from stoke.validate.smt.solver import Solver

        conditions = [each.condition for each in hazards]
        answer = Solver(Budget()).satisfy([reduce(Expr.__or__, conditions)], _PROOF_WORK, "raises")
        if answer.status is Satisfiability.SAT:
            values = {each.name: answer.model.get(each.name, 0) for each in self.inputs}
            first = hazards[evaluator(conditions)(values).index(1)]
            example = "" if first.condition is TRUE else f", in {self._call((*values.values(),))}"
            raise UnsupportedError(first.message + example)
        if answer.status is not Satisfiability.UNSAT:
            cause = "the solver could not rule out this, or a later error"
            raise UnsupportedError(f"{hazards[0].message}; {cause}")

    def _place_of(self, error: Exception) -> str:
        file = self.place.rpartition(":")[0]
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        return f"{file}:{frames[-1].lineno}" if frames else self.place

    def _call(self, case: Inputs) -> str:
        return f"{self.name}({', '.join(map(str, map(_value, self.argument_kinds, case)))})"


def _value(kind: NumberType, bits: int) -> int:
    layout = kind.layout
    return signed(bits, layout.width) if layout.is_signed else bits & mask(layout.width)


def _check_signature(definition: Definition, signature: Signature) -> None:
    count = len(signature.arguments)
    if not {signature.result, *signature.arguments} <= _TYPES.keys():
        cause = f"the types of a Python function are {', '.join(_TYPES)}"
        raise UnsupportedError(f"{definition.place}: {signature}: {cause}")
    if not 1 <= count <= _MOST_ARGUMENTS:
        cause = f"a Python function takes 1 to {_MOST_ARGUMENTS} arguments"
        raise UnsupportedError(f"{definition.place}: {signature}: {cause}")
    try:
        definition.parameters.bind(*signature.arguments)
    except TypeError as error:
        cause = f"{signature} does not fit {definition.name}: {error}"
        raise InputError(f"{definition.place}: {cause}") from None
