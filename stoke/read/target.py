"""What every form of input gives: a `Source` of functions, and a `Target` for each."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stoke.isa.code.contract import MemoryModel
from stoke.isa.code.program import Program
from stoke.isa.code.signature import Signature
from stoke.isa.code.syntax import Syntax
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import Feature, Features, features_of
from stoke.read.evidence.findings import Evidence, Reliance
from stoke.read.evidence.gather import gather
from stoke.read.function import Function
from stoke.read.options import ReadOptions


@dataclass(frozen=True)
class Target:
    name: str
    program: Program
    syntax: Syntax
    signature: Signature | None
    memory: MemoryModel  # the default for this input
    features: Features  # what a rewrite may use
    evidence: Evidence
    has_known_callers: bool = False  # they may keep values in the registers that it leaves alone
    march: str | None = None  # the level that the input itself names

    @property
    def has_aligned_stack(self) -> bool:
        """A compiler that sees the callers may spare them that."""
        doubts = map(self.evidence.finding, (Reliance.UNALIGNED_STACK, Reliance.OWN_CONVENTION))
        return not (self.has_known_callers or any(doubts))


class Source(ABC):
    """The functions of one file."""

    def __init__(self, file: str, options: ReadOptions) -> None:
        self.file, self.options = file, options
        self.syntax = options.syntax or Syntax.INTEL
        self._last_evidence: tuple[object, Evidence] | None = None

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def function(self, name: str | None = None) -> Function:
        """Its bytes and their surroundings, even if they cannot be modelled."""

    def built_from(self, output: Path | None = None) -> list[str]:
        """The paths of the sources and headers behind this file, as far as they are known.

        `output` is among them if it may be one. A large file is slow to ask, and may give no more.
        """
        return []

    @property
    def memory(self) -> MemoryModel:
        return MemoryModel.ORDERED

    def exposing(self, name: str | None) -> "Source":
        """The same input, read so that it has the function that a user asks for by this name."""
        return self

    def exposing_all(self, names: Sequence[str]) -> "Source":
        source = self if names else self.exposing(None)
        for name in names:
            source = source.exposing(name)
        return source

    def evidence(self, function: Function) -> Evidence:
        key = function.name, function.section, function.address, function.code
        if self._last_evidence is None or self._last_evidence[0] != key:
            self._last_evidence = key, self._gather(function)
        return self._last_evidence[1]

    def has_known_callers(self, function: Function) -> bool:
        return False

    def declared_signature(self, name: str) -> Signature | None:
        """Of a function that it calls and does not define."""
        return None

    def as_assembly(self) -> "Source":
        """The same code with its text, if it has one."""
        return self

    def target(self, name: str | None = None) -> Target:
        """Errors name the file, the line or address, and the cause."""
        function = self.function(name)
        return self.target_for(function, self.program(function))

    def program(self, function: Function) -> Program:
        """Raises `UnsupportedError` unless a rewrite may replace all of it."""
        evidence = self.evidence(function)
        if finding := evidence.finding(Reliance.REDUNDANCY):
            raise function.located(UnsupportedError(f"{function.name} is built with {finding}"))
        program = function.program()
        for instruction, address in zip(program, program.addresses or (), strict=True):
            if reason := evidence.reason_to_keep(instruction):
                raise function.located(UnsupportedError(reason, address))
        return program

    def target_for(self, function: Function, program: Program) -> Target:
        """`program` is the function, or a part of it."""
        allowed = features_of(self.options.march) if self.options.march else None
        used = program.for_cpus_with(frozenset()).features
        if Feature.BMI2 in used or self._spells_tzcnt(function):
            program = program.for_cpus_with(used | {Feature.BMI1})
        else:
            program = program.for_cpus_with(used | (allowed or frozenset()))
        return Target(
            function.name,
            program,
            self.syntax,
            self.evidence(function).signature,
            self.memory,
            allowed or program.features,
            self.evidence(function),
            self.has_known_callers(function),
        )

    def _gather(self, function: Function) -> Evidence:
        return gather(function, self.options)

    def _spells_tzcnt(self, function: Function) -> bool:
        return False
