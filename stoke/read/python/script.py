"""The names that a Python file defines, found without running it.

Its top level goes through the interpreter, which only computes. What cannot be followed that way
becomes `Unknown`, and is an error only if a function needs it.
"""

import ast
import importlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from stoke.isa.code.signature import Signature
from stoke.isa.errors import InputError, UnsupportedError
from stoke.read.python.definitions import UNDEFINED, Definition, builtin, names_bound_by
from stoke.read.python.expressions import Scope
from stoke.read.python.kernel import Kernel
from stoke.read.python.statements import Interpreter
from stoke.read.python.values import Unknown

_HARMLESS_MODULES = ("numpy", "math", "operator")
_DECORATOR = object()
_STOKE = SimpleNamespace(superoptimize=_DECORATOR)
_READERS = ("len", "enumerate", "zip", "reversed", "tuple", "sum", "print")


@dataclass(frozen=True)
class Decorated:
    kernel: Kernel
    march: str | None


class PythonFile:
    def __init__(self, text: str, file: str) -> None:
        self.decorated: dict[str, Decorated | InputError] = {}
        self._scope = Scope(file, builtin)
        self._scope.variables["__name__"] = Path(file).stem
        tree = _parse(text, file)
        nodes = list(ast.walk(tree))
        self._rebound = {n for each in nodes if isinstance(each, ast.Global) for n in each.names}
        self._exposed = _names_not_just_read(nodes)
        self.defined = [each.name for each in tree.body if isinstance(each, ast.FunctionDef)]
        for statement in tree.body:
            self._follow(statement)

    def lookup(self, name: str) -> object:
        return self._scope.lookup(name)

    def _follow(self, statement: ast.stmt) -> None:
        names = list(names_bound_by(statement))
        for name in names:
            self.decorated.pop(name, None)
        try:
            match statement:
                case ast.Import() | ast.ImportFrom():
                    self._import(statement)
                case ast.FunctionDef(decorator_list=[_, *_]):
                    self._decorate(statement)
                case _ if names:
                    interpreter = Interpreter(self._scope)
                    interpreter.execute([statement])
                    if interpreter.hazards:
                        raise UnsupportedError(interpreter.hazards[0].message)
        except (InputError, RecursionError) as error:
            unknown = Unknown(f"is not known without running the file ({error})")
            replaced = self._scope.variables if "*" in names else names
            self._scope.variables |= dict.fromkeys(replaced, unknown)
        for name in names:
            self._check_constant(name)

    def _import(self, statement: ast.Import | ast.ImportFrom) -> None:
        variables = self._scope.variables
        for alias in statement.names:
            (name,) = names_bound_by(alias)
            if isinstance(statement, ast.Import):
                variables[name] = _module(alias.name if alias.asname else name)
                continue
            module = _module("." * statement.level + (statement.module or ""))
            if isinstance(module, Unknown):  # a star may replace any name
                variables |= dict.fromkeys(variables if name == "*" else [name], module)
            elif name == "*":
                public = getattr(module, "__all__", vars(module))
                variables |= {each: getattr(module, each) for each in public if each[0] != "_"}
            else:
                variables[name] = getattr(module, alias.name, UNDEFINED)

    def _decorate(self, node: ast.FunctionDef) -> None:
        """As the decorator would, this lowers the function with the names as they stand now."""
        interpreter = Interpreter(self._scope)
        place = f"{self._scope.file}:{node.lineno}"
        calls = [each for each in node.decorator_list if self._is_ours(each)]
        if not calls:
            raise UnsupportedError(f"{place}: it has a decorator other than superoptimize")
        try:
            call = calls[0]
            if not isinstance(call, ast.Call) or call is not node.decorator_list[-1]:
                raise InputError(f'{place}: put @superoptimize("u32(u32)") right above the def')
            given = {each.arg: each.value for each in call.keywords}
            given |= dict(zip(["sig"], call.args, strict=False))
            sig, march = (n and interpreter.evaluate(n) for n in map(given.get, ("sig", "march")))
            if not isinstance(sig, str) or not isinstance(march, str | None):
                raise InputError(f"{place}: superoptimize takes a signature and a march as text")
            definition = interpreter.define(node)
            kernel = Kernel.lower(definition, _signature(sig, definition), self._frozen(definition))
        except InputError as error:
            self.decorated[node.name] = error
            raise
        self.decorated[node.name] = Decorated(kernel, march)
        is_wrapped = len(node.decorator_list) > 1
        self._scope.variables[node.name] = Unknown("has other decorators") if is_wrapped else kernel

    def _frozen(self, definition: Definition) -> Callable[..., object]:
        """The function with the globals of this moment, whatever is assigned to them later."""
        scope, snapshot = self._scope, dict(self._scope.variables)

        def function(*arguments: object) -> object:
            current, scope.variables = scope.variables, snapshot
            try:
                return definition(*arguments)
            finally:
                scope.variables = current

        return function

    def _is_ours(self, decorator: ast.expr) -> bool:
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        try:
            return Interpreter(self._scope).evaluate(callee) is _DECORATOR
        except InputError:
            return False

    def _check_constant(self, name: str) -> None:
        """Code that is not followed could change it."""
        value = self._scope.lookup(name)
        if name in self._rebound:
            self._scope.variables[name] = Unknown("may be changed by a function, as a global")
        elif _is_mutable(value) and (name in self._exposed or _has_mutable_items(value)):
            self._scope.variables[name] = Unknown("may be changed as the file runs: use tuples")


def _parse(text: str, file: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.encode(errors="replace").decode(), file)
            compile(tree, file, "exec", dont_inherit=True)  # for the errors that parsing misses
    except SyntaxError as error:
        raise InputError(f"{file}:{error.lineno}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{file}: it is nested too deeply") from None
    return tree


def _signature(text: str, definition: Definition) -> Signature:
    try:
        return Signature.parse(text)
    except InputError as error:
        raise InputError(f"{definition.place}: {error}") from None


def _module(name: str) -> object:
    if name in _HARMLESS_MODULES:
        return importlib.import_module(name)
    return _STOKE if name == "stoke" else Unknown(f"comes from {name}, which stoke does not run")


def _is_mutable(value: object) -> bool:
    return isinstance(value, list | np.ndarray) or _has_mutable_items(value)


def _has_mutable_items(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 1
    return isinstance(value, tuple | list) and any(map(_is_mutable, value))


def _names_not_just_read(nodes: list[ast.AST]) -> set[str]:
    """Those that are used other than by indexing them or looping over them."""
    reads: set[ast.AST] = set()
    for node in nodes:
        match node:
            case ast.Subscript(ctx=ast.Load()) if not isinstance(node.slice, ast.Slice):
                reads.add(node.value)
            case ast.For() | ast.comprehension():
                reads.add(node.iter)
            case ast.Compare():
                reads.update(node.comparators)
            case ast.Call(func=ast.Name(id=name)) if name in _READERS:
                reads.update(node.args)
    uses = (each for each in nodes if isinstance(each, ast.Name) and each not in reads)
    updated = (each.target for each in nodes if isinstance(each, ast.AugAssign))
    return {each.id for each in uses if isinstance(each.ctx, ast.Load)} | {
        each.id for each in updated if isinstance(each, ast.Name)
    }
