"""Evaluates expressions, along every path at once."""

import ast
import contextlib
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr
from stoke.isa.bitvector.operators import Op
from stoke.isa.errors import UnsupportedError
from stoke.read.python.definitions import Definition, Lookup, parameters_of
from stoke.read.python.library import Builtins, Function
from stoke.read.python.numbers import Number, NumberType, Refusal
from stoke.read.python.values import Unknown, items_of, merged, run, truth_of

OPERATORS: dict[type[ast.AST], Function] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_MOST_STEPS = 100_000
_LONGEST_QUOTE = 60


@dataclass
class Scope:
    file: str
    outer: Lookup
    variables: dict[str, object] = field(default_factory=dict)

    def lookup(self, name: str) -> object:
        return self.variables[name] if name in self.variables else self.outer(name)


@dataclass(frozen=True)
class Hazard:
    """If `condition` can hold, the function has no meaning there, and `message` says why."""

    condition: Expr
    message: str


class Evaluator(ABC):
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.hazards: list[Hazard] = []
        self._library = Builtins(self._forbid)
        self._reached = TRUE  # on which arguments control gets here
        self._at: tuple[str, ast.expr | ast.stmt] = scope.file, ast.Pass(lineno=1)
        self._steps = 0

    def evaluate(self, node: ast.expr) -> Any:
        with self._visiting(node):
            return self._evaluate(node)

    @abstractmethod
    def call(self, function: object, arguments: list[Any], keywords: Mapping[str, Any]) -> object:
        """Any function, the user's own included."""

    @abstractmethod
    def _assign(self, target: ast.expr, value: object) -> None: ...

    @abstractmethod
    def _hold(self, value: object) -> object:
        """Notes that one more variable or sequence refers to the value."""

    def define(self, node: ast.FunctionDef | ast.Lambda) -> Definition:
        parameters = parameters_of(node.args, self.evaluate)
        return Definition(node, self.scope.file, parameters, self.scope.lookup)

    def _evaluate(self, node: ast.expr) -> object:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                if isinstance(found := self.scope.lookup(name), Unknown):
                    raise Refusal(f"it {found.reason}")
                return found
            case ast.Tuple(elts=elements):
                return tuple(map(self._hold, self._spread(elements)))
            case ast.List(elts=elements):
                return list(map(self._hold, self._spread(elements)))
            case ast.ListComp(elt=element, generators=loops) | ast.GeneratorExp(element, loops):
                with self._inside(Scope(self.scope.file, self.scope.lookup)):
                    return list(self._comprehend(element, loops))
            case ast.Attribute(value=owner, attr=name):
                return self._library.attribute(self.evaluate(owner), name)
            case ast.Subscript(value=sequence, slice=index):
                return self._library.item(self.evaluate(sequence), self.evaluate(index))
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(each and self.evaluate(each) for each in (lower, upper, step)))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _python_bool(~truth_of(self.evaluate(operand)))
            case ast.UnaryOp(op=op, operand=operand):
                return self._library.apply(OPERATORS[type(op)], self.evaluate(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                return self._library.apply(OPERATORS[type(op)], *map(self.evaluate, (left, right)))
            case ast.BoolOp(op=op, values=parts):
                return self._short_circuit(isinstance(op, ast.And), parts)
            case ast.Compare(left=left, ops=ops, comparators=rest):
                return self._chain(self.evaluate(left), ops, rest)
            case ast.IfExp(test=test, body=then, orelse=otherwise):
                sides = (partial(self.evaluate, side) for side in (then, otherwise))
                return self._fork(self._test(test), *sides)
            case ast.Lambda():
                return self.define(node)
            case ast.Call(func=function, args=arguments, keywords=keywords):
                callee = self.evaluate(function)
                return self.call(callee, self._spread(arguments), self._keywords(keywords))
        raise Refusal("this kind of expression is not supported")

    def _test(self, node: ast.expr) -> Expr:
        """Only the truth matters here, so the parts need not be numbers of one type."""
        if not isinstance(node, ast.BoolOp):
            return truth_of(self.evaluate(node))
        is_and = isinstance(node.op, ast.And)
        goes_on = TRUE
        for part in node.values:
            if goes_on is not FALSE:
                with self._given(goes_on):
                    goes_on &= self._test(part) if is_and else ~self._test(part)
        return goes_on if is_and else ~goes_on

    def _fork(
        self, condition: Expr, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> object:
        if condition.op is Op.CONST:
            return then() if condition.value else otherwise()
        with self._given(condition):
            first = then()
        with self._given(~condition):
            return merged(condition, first, otherwise())

    def _short_circuit(self, is_and: bool, parts: Sequence[ast.expr]) -> object:
        first = self.evaluate(parts[0])
        if len(parts) == 1:
            return first
        goes_on = truth_of(first) if is_and else ~truth_of(first)
        return self._fork(goes_on, lambda: self._short_circuit(is_and, parts[1:]), lambda: first)

    def _chain(self, left: object, ops: Sequence[ast.cmpop], rest: Sequence[ast.expr]) -> object:
        right = self.evaluate(rest[0])
        holds = self._compare(ops[0], left, right)
        if len(ops) == 1:
            return holds
        return self._fork(
            truth_of(holds), lambda: self._chain(right, ops[1:], rest[1:]), lambda: holds
        )

    def _compare(self, op: ast.cmpop, left: object, right: object) -> object:
        if isinstance(op, ast.In | ast.NotIn):
            matches = (self._library.apply(operator.eq, left, each) for each in items_of(right))
            is_in = reduce(Expr.__or__, map(truth_of, matches), FALSE)
            return _python_bool(is_in if isinstance(op, ast.In) else ~is_in)
        if isinstance(op, ast.Is | ast.IsNot):
            if left is not None and right is not None:
                raise Refusal("`is` is supported only with None")
            return (left is right) == isinstance(op, ast.Is)
        return self._library.apply(OPERATORS[type(op)], left, right)

    def _comprehend(self, element: ast.expr, loops: Sequence[ast.comprehension]) -> Iterator[Any]:
        if not loops:
            yield self._hold(self.evaluate(element))
            return
        for item in items_of(self.evaluate(loops[0].iter)):
            self._assign(loops[0].target, item)
            for condition in map(self._test, loops[0].ifs):
                if condition.op is not Op.CONST:
                    raise Refusal("the length of a sequence cannot depend on the arguments")
                if not condition.value:
                    break
            else:
                yield from self._comprehend(element, loops[1:])

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            value = self.evaluate(node.value if isinstance(node, ast.Starred) else node)
            values += items_of(value) if is_starred else [value]
        return values

    def _keywords(self, nodes: Sequence[ast.keyword]) -> dict[str, Any]:
        keywords: dict[str, Any] = {}
        for node in nodes:
            value = self.evaluate(node.value)
            keywords |= {node.arg: value} if node.arg else run(dict, value)
        return keywords

    def _forbid(self, condition: Expr, cause: str) -> None:
        if (condition := self._reached & condition) is not FALSE:
            self.hazards.append(Hazard(condition, self._located(cause)))

    def _located(self, cause: str) -> str:
        file, node = self._at
        text = ast.unparse(node).partition("\n")[0]
        quote = text if len(text) <= _LONGEST_QUOTE else f"{text[: _LONGEST_QUOTE - 3]}..."
        return f"{file}:{node.lineno}: `{quote}`: {cause}"

    @contextlib.contextmanager
    def _visiting(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        before, self._at = self._at, (self.scope.file, node)
        try:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise Refusal(f"unrolled, this passes the limit of {_MOST_STEPS:,} steps")
            yield
        except Refusal as refusal:
            raise UnsupportedError(self._located(str(refusal))) from None
        finally:
            self._at = before

    @contextlib.contextmanager
    def _given(self, condition: Expr) -> Iterator[None]:
        before, self._reached = self._reached, self._reached & condition
        try:
            yield
        finally:
            self._reached = before

    @contextlib.contextmanager
    def _inside(self, scope: Scope) -> Iterator[None]:
        before, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = before


def _python_bool(condition: Expr) -> object:
    return Number.typed(NumberType.PYTHON_BOOL, condition).simplest()
