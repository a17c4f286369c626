"""What every form of input gives: a `Source` of functions, and a `Target` for each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from stoke.isa.code.contract import MemoryModel
from stoke.isa.code.program import Program
from stoke.isa.code.signature import Signature
from stoke.isa.code.syntax import Syntax
from stoke.isa.forms.features import Feature, Features, features_of
from stoke.read.elf.names import is_clone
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
    keeps_all_registers: bool  # its callers may rely on more than the ABI promises
    has_known_callers: bool = False  # they may keep values in the registers that it leaves alone
    march: str | None = None  # the level that the input itself names
    has_red_zone: bool = True  # if the ABI has one


class Source(ABC):
    """The functions of one file."""

    def __init__(self, file: str, options: ReadOptions) -> None:
        self.file, self.options = file, options
        self.syntax = options.syntax or Syntax.INTEL

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def function(self, name: str | None = None) -> Function:
        """Its bytes and their surroundings, even if they cannot be modelled."""

    @property
    def built_from(self) -> list[str]:
        """The paths of the sources and headers behind this file, as far as they are known."""
        return []

    @property
    def memory(self) -> MemoryModel:
        return MemoryModel.ORDERED

    @property
    def has_red_zone(self) -> bool:
        return True

    def signature(self, function: Function) -> Signature | None:
        return None

    def keeps_all_registers(self, function: Function) -> bool:
        return is_clone(function.name)

    def has_known_callers(self, function: Function) -> bool:
        return False

    def as_assembly(self) -> "Source":
        """The same code with its text, if it has one."""
        return self

    def target(self, name: str | None = None) -> Target:
        """Errors name the file, the line or address, and the cause."""
        function = self.function(name)
        return self.target_for(function, function.program())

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
            self.signature(function),
            self.memory,
            allowed or program.features,
            self.keeps_all_registers(function),
            self.has_known_callers(function),
            has_red_zone=self.has_red_zone,
        )

    def _spells_tzcnt(self, function: Function) -> bool:
        return False
