"""What a solver is given, and the expressions that it answers with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stoke.isa.code.constants import constant_operand
from stoke.isa.code.instruction import Instruction
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import Feature, Features
from stoke.isa.forms.operands import Immediate, Memory, Operand
from stoke.isa.forms.registers import part_of
from stoke.isa.forms.roles import Port
from stoke.isa.ir.branches import Condition, two_valued
from stoke.isa.ir.builder import Builder
from stoke.isa.ir.graph import Value, input_ports
from stoke.isa.ir.moves import build_if_possible, vector_move, vector_register

SUFFIXES = {1: "b", 2: "w", 4: "d", 8: "q"}  # by the bytes in a lane


@dataclass(frozen=True)
class Leaf:
    number: int


@dataclass(frozen=True)
class Constant:
    """In a general register, or as an immediate where a form takes one."""

    value: int


@dataclass(frozen=True)
class Application:
    """An instruction on registers of one `width`. `sources` leaves out a mere destination.

    An int among them is an immediate, and bytes are a vector in memory.
    """

    mnemonic: str
    width: int
    sources: tuple["Solution | int | bytes", ...]
    last_width: int | None = None  # of the last source, if that is another


@dataclass(frozen=True)
class Selection:
    """One of two constants, by a flag of `test`. `width` bits of it are needed."""

    test: Application
    flag: str
    if_set: int
    if_clear: int
    width: int


Solution = Leaf | Constant | Application | Selection


def apply(mnemonic: str, width: int, *sources: Solution | int | bytes) -> Application:
    return Application(mnemonic, width, sources)


@dataclass(frozen=True, eq=False)
class Problem:
    """A goal and the leaves to compute it from. Each is an array of bytes, with a row for a case.

    The goal has just the `width` bits that are needed. A scalar leaf has eight bytes.
    """

    goal: Array
    width: int
    is_vector: bool
    leaves: Sequence[Array]
    features: Features

    @property
    def size(self) -> int:
        """Of the goal, in bytes."""
        return int(self.goal.shape[1])

    @property
    def register_width(self) -> int:
        """Of the narrowest vector register that holds the goal."""
        return max(128, 8 * self.size)

    @cached_property
    def vectors(self) -> dict[Leaf, Array]:
        return {Leaf(n): each for n, each in enumerate(self.leaves) if each.shape[1] > 8}

    @cached_property
    def scalars(self) -> dict[Leaf, Array]:
        leaves = {Leaf(n): each for n, each in enumerate(self.leaves) if each.shape[1] == 8}
        return {leaf: lanes(each, 8)[:, 0] for leaf, each in leaves.items()}

    @cached_property
    def word(self) -> Array:
        """A scalar goal."""
        return lanes(self.goal, self.size)[:, 0].astype(np.uint64)

    def has(self, extensions: str) -> bool:
        return {*extensions.split()} <= self.features

    def vector(self, mnemonic: str, *sources: Solution | int | bytes) -> Application:
        return apply(mnemonic, self.register_width, *sources)

    def filled(self, values: Array) -> bytes:
        """A vector constant that begins with these lanes, and repeats them."""
        return np.resize(values, self.register_width // 8 // values.itemsize).tobytes()


def lanes(vectors: Array, size: int, kind: str = "u") -> Array:
    return np.ascontiguousarray(vectors).view(f"{kind}{size}")


def length_of(solution: Solution) -> int:
    """About so many instructions. Copies, constants and the shifts that `lea` does are free."""
    return sum(not _is_scaling(each) for each in set(_operations(solution)))


def _is_scaling(solution: Solution) -> bool:
    match solution:
        case Application("shl", _, (_, 1 | 2 | 3)):
            return True
    return False


def _operations(solution: Solution | int | bytes) -> Iterator[Solution]:
    if isinstance(solution, Selection):
        yield from (solution, *_operations(solution.test))
    elif isinstance(solution, Application):
        yield solution
        for source in solution.sources:
            yield from _operations(source)


class Emitter:
    """Adds solutions to a graph. Raises `UnsupportedError` for what the features do not have."""

    def __init__(self, builder: Builder, leaves: Sequence[Value], features: Features) -> None:
        self._builder, self._leaves, self._features = builder, leaves, features
        self._is_vex = Feature.AVX in features

    def value_of(self, solution: Solution) -> Value:
        match solution:
            case Leaf(number):
                return self._leaves[number]
            case Constant(value):
                return self._builder.constant(value)
            case Application():
                return self._outputs(solution)[0]
        return self._selected(solution)

    def _selected(self, selection: Selection) -> Value:
        builder, flag = self._builder, selection.flag
        sides = selection.if_set, selection.if_clear
        flags = ((flag, self._outputs(selection.test)[flag]),)
        is_set = Condition({"zf": "e", "cf": "b"}[flag], flags)
        return two_valued(builder, is_set, sides, selection.width)

    def _outputs(self, application: Application) -> dict[Port, Value]:
        width, sources = application.width, application.sources
        operands = [_operand(each, width) for each in sources]
        if application.last_width:
            operands[-1] = _register(application.last_width)
        pattern = self._pattern(application, operands)
        if not pattern:  # no form has the constant in memory there
            operands = [_register(width) if isinstance(o, Memory) else o for o in operands]
            pattern = self._pattern(application, operands)
        if not pattern or not pattern.features <= self._features:
            raise UnsupportedError(f"`{application.mnemonic}` cannot be had on {width} bits")
        inputs: dict[Port, Value] = {}
        for port, source in enumerate(sources, len(pattern.operands) - len(sources)):
            if isinstance(source, bytes) and not isinstance(pattern.operands[port], Memory):
                load = _register(width), _operand(source, width)
                inputs[port] = self._builder.emit(
                    vector_move(*load, width, is_vex=self._is_vex), {}
                )[0]
            elif isinstance(source, Solution):
                inputs[port] = self.value_of(source)
        if application.mnemonic == "mulx":  # its first source is implied
            inputs["rdx"] = inputs[1]
        return self._builder.emit(
            pattern, {p: inputs.get(p) or Value() for p in input_ports(pattern)}
        )

    def _pattern(self, application: Application, sources: list[Operand]) -> Instruction | None:
        has_vectors = max(application.width, application.last_width or 0) > 64
        name = "v" * (self._is_vex and has_vectors) + application.mnemonic
        destination = _register(application.width)
        return build_if_possible(name, destination, *sources) or build_if_possible(name, *sources)


def _register(width: int) -> Operand:
    return vector_register(width) if width > 64 else part_of("rax", width)


def _operand(source: Solution | int | bytes, width: int) -> Operand:
    if isinstance(source, bytes):
        return constant_operand(int.from_bytes(source, "little"), width)
    return Immediate(source) if isinstance(source, int) else _register(width)
