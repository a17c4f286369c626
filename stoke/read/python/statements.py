"""Runs statements along every path at once: loops are unrolled, and branches become choices."""

import ast
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from types import FunctionType
from typing import Any, Protocol, runtime_checkable

import numpy as np

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr
from stoke.isa.bitvector.operators import Op
from stoke.isa.errors import UnsupportedError
from stoke.read.python.definitions import Definition
from stoke.read.python.expressions import OPERATORS, Evaluator, Scope
from stoke.read.python.numbers import Number, Refusal, either
from stoke.read.python.promotion import Forbid
from stoke.read.python.values import Unknown, items_of, merged, run

_DEEPEST_CALL = 20
_RESULT = "<result>"
_UNASSIGNED = Unknown("may not have been assigned at this point")
_LOOPS = "a loop must be a `for` over a constant range"


@runtime_checkable
class Inlinable(Protocol):
    """A function that has been lowered already."""

    def inline(self, arguments: Sequence[Number], forbid: Forbid) -> Number: ...


class Way(Enum):
    """How control leaves some statements."""

    ONWARD = auto()
    RETURN = auto()
    BREAK = auto()
    CONTINUE = auto()
    BROKEN = auto()  # out of the loop at hand, past its `else`


@dataclass(frozen=True)
class EarlyExit:
    """`guard` supposes that control reached the statements."""

    guard: Expr
    variables: Mapping[str, object]


Exits = dict[Way, EarlyExit]


class Interpreter(Evaluator):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._depth = 0
        self._references: Counter[object] = Counter()  # to each 0-d array

    def execute(self, statements: Iterable[ast.stmt]) -> Exits:
        return self._in_turn(partial(self._statement, each) for each in statements)

    def call(self, function: object, arguments: list[Any], keywords: Mapping[str, Any]) -> object:
        if isinstance(function, Inlinable) and not keywords:
            return function.inline(list(map(Number.of, arguments)), self._forbid).simplest()
        if isinstance(function, FunctionType):
            function = Definition.of(function)
        if not isinstance(function, Definition):
            return self._library.call(function, arguments, keywords)
        if self._depth >= _DEEPEST_CALL:
            raise Refusal(f"calls are nested over {_DEEPEST_CALL} deep; {_LOOPS}")
        try:
            return self.enter(function, arguments, keywords)
        except UnsupportedError as error:
            if self._depth != 1:
                raise
            caller = f"{self.scope.file}:{self._at[1].lineno}"
            raise UnsupportedError(f"{error} (called from {caller})") from None

    def enter(self, function: Definition, arguments: list[Any], keywords: Mapping[str, Any]) -> Any:
        bound = run(function.parameters.bind, *arguments, **keywords)
        bound.apply_defaults()
        variables: dict[str, object] = dict.fromkeys(function.local_names, _UNASSIGNED)
        variables |= {name: self._hold(value) for name, value in bound.arguments.items()}
        self._depth += 1
        try:
            with self._inside(Scope(function.file, function.lookup, variables)):
                exits = self.execute(function.body)
                with self._visiting(function.node):
                    return self._result(exits)
        finally:
            self._depth -= 1

    def _result(self, exits: Exits) -> object:
        if Way.RETURN not in exits:
            raise Refusal("it returns no value")
        if Way.ONWARD in exits:
            self._forbid(exits[Way.ONWARD].guard, "it ends without returning a value")
        self.scope.variables = dict(exits[Way.RETURN].variables)  # a closure may yet read them
        if isinstance(result := self.scope.variables[_RESULT], Unknown):
            raise Refusal(f"its result {result.reason}")
        return result

    def _statement(self, node: ast.stmt) -> Exits:
        with self._visiting(node):
            return self._run(node)

    def _run(self, node: ast.stmt) -> Exits:
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value=value):
                self.evaluate(value)
            case ast.Assign(targets=targets, value=value):
                result = self.evaluate(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, self.evaluate(value))
            case ast.AugAssign(target=ast.Name() as name, op=op) if type(op) in OPERATORS:
                self._assign(name, self._updated(self.evaluate(name), op, node.value))
            case ast.FunctionDef(name=name, decorator_list=[]):
                self.scope.variables[name] = self.define(node)
            case ast.Assert(test=test):
                self._forbid(~self._test(test), "the assertion fails")
            case ast.Raise():
                self._forbid(TRUE, "it is reached")
                return {}
            case ast.Return(value=ast.expr() as value):
                result = self.evaluate(value)
                self.scope.variables[_RESULT] = result
                return self._leaving(Way.RETURN)
            case ast.Break():
                return self._leaving(Way.BREAK)
            case ast.Continue():
                return self._leaving(Way.CONTINUE)
            case ast.If(test=test, body=then, orelse=otherwise):
                return self._branch(self._test(test), then, otherwise)
            case ast.For():
                return self._loop(node)
            case ast.While():
                raise Refusal(_LOOPS)
            case _:
                raise Refusal("this kind of statement is not supported")
        return self._leaving(Way.ONWARD)

    def _leaving(self, way: Way) -> Exits:
        return {way: EarlyExit(TRUE, dict(self.scope.variables))}

    def _in_turn(self, steps: Iterable[Callable[[], Exits]]) -> Exits:
        """Joined from the last backwards, so that early returns give a plain chain of choices."""
        early: list[tuple[Exits, Expr]] = []
        onward, reached = self._leaving(Way.ONWARD), TRUE
        for step in steps:
            with self._given(reached):
                exits = step()
            goes_on = exits.pop(Way.ONWARD, EarlyExit(FALSE, {}))
            early.append((exits, goes_on.guard))
            if goes_on.guard is FALSE:
                onward = {}
                break
            self.scope.variables, reached = dict(goes_on.variables), reached & goes_on.guard
            onward = self._leaving(Way.ONWARD)
        later = onward
        for exits, guard in reversed(early):
            later = {way: replace(each, guard=guard & each.guard) for way, each in later.items()}
            later |= {way: _joined(each, later.get(way)) for way, each in exits.items()}
        return later

    def _branch(self, condition: Expr, then: list[ast.stmt], otherwise: list[ast.stmt]) -> Exits:
        if condition.op is Op.CONST:
            return self.execute(then if condition.value else otherwise)
        before, sides = self.scope.variables, []
        for guard, statements in ((condition, then), (~condition, otherwise)):
            self.scope.variables = dict(before)
            with self._given(guard):
                sides.append(self.execute(statements))
        exits = {}
        for way in sides[0] | sides[1]:
            a, b = (side.get(way) for side in sides)
            guard = either(condition, a.guard if a else FALSE, b.guard if b else FALSE)
            present = [each.variables for each in (a, b) if each]
            exits[way] = EarlyExit(guard, _merged(condition, present[0], present[-1]))
        return exits

    def _loop(self, node: ast.For) -> Exits:
        def iteration(item: object) -> Exits:
            self._assign(node.target, item)
            exits = _redirected(self.execute(node.body), Way.CONTINUE, Way.ONWARD)
            return _redirected(exits, Way.BREAK, Way.BROKEN)

        steps = [partial(iteration, item) for item in items_of(self.evaluate(node.iter))]
        exits = self._in_turn([*steps, partial(self.execute, node.orelse)])
        return _redirected(exits, Way.BROKEN, Way.ONWARD)

    def _updated(self, before: object, op: ast.operator, operand: ast.expr) -> object:
        """`+=` and its like change an array in place, even the 0-d one that `np.where` gives."""
        after = self._library.apply(OPERATORS[type(op)], before, self.evaluate(operand))
        is_in_place = isinstance(before, list | np.ndarray)
        if isinstance(before, Number) and before.arrays:
            kinds = {kind for kind in before.cases if not kind.is_python}
            is_shared = any(self._references[each] > 1 for each in before.arrays)
            is_in_place = is_shared or len(kinds) > 1 or not kinds <= {Number.of(after).kind}
            after = replace(Number.of(after), arrays=frozenset([object()]))
        if is_in_place:
            raise Refusal("this changes an array or a list in place: write it as `a = a + b`")
        return after

    def _assign(self, target: ast.expr, value: object) -> None:
        match target:
            case ast.Name(id=name):
                self.scope.variables[name] = self._hold(value)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                if len(items := items_of(value)) != len(targets):
                    raise Refusal(f"it unpacks {len(items)} values into {len(targets)} names")
                for each, item in zip(targets, items, strict=True):
                    self._assign(each, item)
            case _:
                raise Refusal("only plain names can be assigned to")

    def _hold(self, value: object) -> object:
        if isinstance(value, Number):
            self._references.update(value.arrays)
        return value


def _redirected(exits: Exits, way: Way, into: Way) -> Exits:
    if way in exits:
        exits[into] = _joined(exits.pop(way), exits.get(into))
    return exits


def _joined(first: EarlyExit, second: EarlyExit | None) -> EarlyExit:
    if second is None:
        return first
    guard = TRUE if first.guard is ~second.guard else first.guard | second.guard
    return EarlyExit(guard, _merged(first.guard, first.variables, second.variables))


def _merged(
    condition: Expr, then: Mapping[str, object], otherwise: Mapping[str, object]
) -> dict[str, object]:
    variables = {}
    for name in {**then, **otherwise}:
        try:
            sides = (each.get(name, _UNASSIGNED) for each in (then, otherwise))
            variables[name] = merged(condition, *sides)
        except Refusal as refusal:
            variables[name] = Unknown(f"differs from path to path, and {refusal}")
    return variables
