"""A sequence of instructions without loops: a function if it returns, else a snippet."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError

from stoke.isa.code.flow import FlowGraph
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import Feature, Features, with_implied
from stoke.isa.forms.operands import Label, Symbol


@dataclass(frozen=True)
class Program:
    """`code` and `addresses` say where a decoded program came from; they are no part of it."""

    instructions: tuple[Instruction, ...]
    code: bytes | None = field(default=None, compare=False, repr=False)
    addresses: tuple[int, ...] | None = field(default=None, compare=False, repr=False)

    def __iter__(self) -> Iterator[Instruction]:
        return iter(self.instructions)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        """Without the hash, which is another in each process."""
        return Program, (self.instructions, self.code, self.addresses)

    @cached_property
    def _hash(self) -> int:
        return hash(self.instructions)

    @cached_property
    def is_function(self) -> bool:
        return any(instruction.mnemonic == "ret" for instruction in self)

    @property
    def has_branches(self) -> bool:
        return any(instruction.form.is_jump for instruction in self)

    @cached_property
    def has_vectors(self) -> bool:
        return any(instruction.form.is_vector for instruction in self)

    @cached_property
    def vector_width(self) -> int:
        """Of the widest vector register that it names, and at least 128."""
        wide = (each.wide_registers.values() for each in self if each.form.is_vex)
        return max((width for widths in wide for width in widths), default=128)

    @property
    def instruction_count(self) -> int:
        return sum(instruction.mnemonic != "ret" for instruction in self)

    @property
    def body(self) -> tuple[Instruction, ...]:
        """What a straight-line program does, without the frame that `with_body` puts around it."""
        return tuple(each for each in self if each.mnemonic not in ("ret", "endbr64", "nop"))

    def with_body(self, body: Iterable[Instruction]) -> "Program":
        """A rewrite that can stand in for this program: it keeps the landing pad, and returns."""
        landing_pad = [each for each in self.instructions[:1] if each.mnemonic == "endbr64"]
        return Program((*landing_pad, *body, *([build("ret")] if self.is_function else [])))

    def without_return(self) -> "Program":
        """For a program that returns at its end, if at all."""
        return Program(self.instructions[:-1]) if self.is_function else self

    @cached_property
    def features(self) -> Features:
        return with_implied(*set[Feature]().union(*(each.features for each in self)))

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        memories = (instruction.memory for instruction in self)
        return tuple(dict.fromkeys(each.symbol for each in memories if each and each.symbol))

    def successors(self, index: int) -> list[int]:
        """Where control may go next. The program's length stands for its end."""
        instruction = self.instructions[index]
        if instruction.mnemonic == "ret":
            return [len(self.instructions)]
        taken = [instruction.label.index] if instruction.label else []
        return taken if instruction.mnemonic == "jmp" else [index + 1, *taken]

    @cached_property
    def flow(self) -> FlowGraph:
        return FlowGraph([self.successors(index) for index in range(len(self.instructions))])

    @property
    def order(self) -> tuple[int, ...]:
        """The indices, each after all that can precede it. Raises `UnsupportedError` for a loop."""
        try:
            return self.flow.order
        except CycleError as cycle:
            address = self.addresses[max(cycle.args[1])] if self.addresses else None
            raise UnsupportedError("this jump closes a loop", address) from None

    def for_cpus_with(self, features: Features) -> "Program":
        """Reads the bytes that `tzcnt` and `rep bsf` share as what they mean on these CPUs."""
        meaning = "tzcnt" if Feature.BMI1 in features else "rep bsf"
        instructions = tuple(
            build(meaning, *each.operands) if each.mnemonic in ("tzcnt", "rep bsf") else each
            for each in self
        )
        return replace(self, instructions=instructions)


def joined(snippets: Iterable[Program]) -> Program:
    """One after the other."""
    code: list[Instruction] = []
    for snippet in snippets:
        start = len(code)
        code += (
            replace(each, operands=(Label(start + each.label.index),)) if each.label else each
            for each in snippet
        )
    return Program(tuple(code))
