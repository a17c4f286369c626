"""The functions of a C or C++ file."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from stoke.isa.code.abi import SYSV, WIN64
from stoke.isa.code.classification import Passing
from stoke.isa.code.contract import MemoryModel
from stoke.isa.code.signature import Signature
from stoke.isa.errors import InputError, UnsupportedError
from stoke.read.asm.assembly import Assembly, assemble_text
from stoke.read.c.compiler import Compilation
from stoke.read.c.definitions import Declaration
from stoke.read.c.preprocessed import Preprocessed
from stoke.read.elf.catalogue import Extent
from stoke.read.elf.file import MAGIC, Elf
from stoke.read.elf.names import is_glob, matching, plain_name
from stoke.read.elf.source import AssemblySource, ElfSource
from stoke.read.evidence.findings import Evidence
from stoke.read.evidence.gather import Declared, gather
from stoke.read.function import Function, Platform
from stoke.read.options import ReadOptions
from stoke.read.target import Source, Target


class CompilerOutput(ElfSource):
    """An object that was compiled here, and so can be had as assembly too."""

    @property
    @abstractmethod
    def assembly_text(self) -> str: ...

    def as_assembly(self) -> Source:
        return self._assembly

    def has_known_callers(self, function: Function) -> bool:
        try:
            text = self._assembly if self.options.is_written_whole else None
        except InputError:  # then no rewrite goes into it
            return False
        return bool(text and text.has_known_callers(function))

    @cached_property
    def _assembly(self) -> Source:
        options = replace(self.options, syntax=None)
        return _CompilerAssembly(
            assemble_text(self.assembly_text, self.file, options), options, self
        )


_SCALAR = re.compile(r"void|ptr|[iuf](8|16|32|64)")


class CompiledSource(CompilerOutput):
    def __init__(self, compilation: Compilation, kept: Sequence[Declaration] = ()) -> None:
        self.compilation, self._definitions = compilation, kept
        self._kept = {each.name for each in kept}
        image = compilation.object_code()
        if not image.startswith(MAGIC):
            raise InputError(f"{compilation.name}: {compilation.command[0]} wrote no ELF object")
        super().__init__(Elf(image, compilation.name), compilation.options)

    @cached_property
    def assembly_text(self) -> str:
        return self.compilation.assembly()

    def built_from(self, output: Path | None = None) -> list[str]:
        return self.compilation.included_files

    @property
    def memory(self) -> MemoryModel:
        return MemoryModel.ORDERED if self._text.orders_memory else MemoryModel.ORDINARY

    def declared_signature(self, name: str) -> Signature | None:
        """Only if all its types are scalar. gcc does not record that a callee has `ms_abi`."""
        subprogram, command = self._debug_info.declaration(name), self.compilation.command
        may_be_win64 = self.options.abi == WIN64.name or "-mabi=ms" in command
        if not subprogram or subprogram.convention or may_be_win64 or self._text.mentions("ms_abi"):
            return None
        signature = subprogram.signature(Passing(SYSV, 16, is_clang=False), has_x87=True)
        types = (signature.result, *signature.arguments) if signature else ()
        return signature if all(map(_SCALAR.fullmatch, types)) else None

    def exposing(self, name: str | None) -> Source:
        """A compiler drops a static or inline function, or fits it to the calls that it sees."""
        if name is None:
            return self._keeping(self._text.main_definitions) if not self.names else self
        if is_glob(name):
            return self
        wanted = _source_name(name)
        found = [self.function(each).symbol for each in matching(name, self.names)]
        if "." in name or (found and not any(each and each.is_local for each in found)):
            return self
        return self._keeping([each for each in self._text.definitions if each.name == wanted])

    def function(self, name: str | None = None) -> Function:
        platform = Platform.WINDOWS_CONVENTION if self.options.abi == "win64" else Platform.ELF
        platform = Platform.WINDOWS_TARGET if self.compilation.is_for_windows else platform
        return replace(super().function(name), platform=platform, has_source=True)

    def target(self, name: str | None = None) -> Target:
        target = super().target(name)
        if not target.program.is_function:
            raise UnsupportedError(f"{self.function(name).place()}: {target.name} never returns")
        return target

    def _gather(self, function: Function) -> Evidence:
        described, text = self._debug_info.describe(function), self._text
        name = _source_name(described.subprogram.name if described.subprogram else function.name)
        own = [each for each in text.declarations.functions if each.name == name]
        # Any declaration may be that of a function whose own was not made out.
        others = () if own else text.declarations.functions
        bodies = [each for each in own if each.body is not None]
        declared = Declared(
            self.compilation.command[1:],
            [*(a for each in own for a in each.attributes), *["used"] * (name in self._kept)],
            [*text.stray_attributes, *(a for each in others for a in each.attributes)],
            text.findings,
            text.declarations.register_variables,
            bodies[0].assumed_alignments() if len(bodies) == 1 else {},
        )
        return gather(function, self.options, described, declared)

    def _keeping(self, definitions: Sequence[Declaration]) -> "CompiledSource":
        if not (new := [each for each in definitions if each not in self._definitions]):
            return self
        kept = sorted([*self._definitions, *new], key=lambda each: each.position)
        text = self._text.marked_as_used(kept, is_c=self.compilation.language == "c")
        return CompiledSource(replace(self.compilation, edited=text), kept)

    @cached_property
    def _text(self) -> Preprocessed:
        return Preprocessed(self.compilation.preprocessed)

    def _lines(self, extent: Extent) -> dict[int, str]:
        return self._debug_info.lines(extent.symbol) if extent.symbol else {}


class _CompilerAssembly(AssemblySource):
    """It has the evidence of the source that it was compiled from."""

    is_compiled = True

    def __init__(self, assembly: Assembly, options: ReadOptions, origin: CompilerOutput) -> None:
        super().__init__(assembly, options)
        self._origin = origin

    def _gather(self, function: Function) -> Evidence:
        return self._origin.evidence(self._origin.function(function.name))


def _source_name(name: str) -> str:
    """As `Declaration` has it: without a scope, template arguments or parameters."""
    if re.search(r"\boperator\b", name):
        return "operator"
    return re.sub(r"^__regcall\d__", "", plain_name(name).rpartition("::")[2])
