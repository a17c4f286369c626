"""The functions of a C or C++ file."""

import re
from dataclasses import replace
from functools import cached_property

from stoke.isa.code.contract import MemoryModel
from stoke.isa.errors import InputError, UnsupportedError
from stoke.read.asm.assembly import assemble_text
from stoke.read.c.compiler import Compilation
from stoke.read.c.preprocessed import Traits, traits_of
from stoke.read.elf.catalogue import Extent
from stoke.read.elf.file import MAGIC, Elf
from stoke.read.elf.names import is_clone
from stoke.read.elf.source import AssemblySource, ElfSource
from stoke.read.function import Function, Platform
from stoke.read.target import Source, Target

_RESERVES_REGISTERS = re.compile(r"-mno-sse2?|-mgeneral-regs-only|-f(fixed|call-saved)-.+")


class CompiledSource(ElfSource):
    def __init__(self, compilation: Compilation) -> None:
        self.compilation = compilation
        image = compilation.object_code()
        if not image.startswith(MAGIC):
            raise InputError(f"{compilation.name}: {compilation.command[0]} wrote no ELF object")
        super().__init__(Elf(image, compilation.name), compilation.options)

    @property
    def built_from(self) -> list[str]:
        return self.compilation.included_files

    @property
    def memory(self) -> MemoryModel:
        return MemoryModel.ORDERED if self._traits.orders_memory else MemoryModel.ORDINARY

    @property
    def has_red_zone(self) -> bool:
        flags = [each for each in self.compilation.command if each.endswith("red-zone")]
        return flags[-1:] != ["-mno-red-zone"]

    def has_known_callers(self, function: Function) -> bool:
        """They count on registers that no code of theirs touches, as a kernel does on `xmm0`."""
        return any(map(_RESERVES_REGISTERS.fullmatch, self.compilation.command))

    def keeps_all_registers(self, function: Function) -> bool:
        is_windows = self.options.abi == "win64"
        unusual = self._traits.conventions - {"ms_abi" if is_windows else "sysv_abi"}
        is_mismatched = "-mabi=ms" in self.compilation.command and not is_windows
        return is_clone(function.name) or bool(unusual) or is_mismatched

    def function(self, name: str | None = None) -> Function:
        platform = Platform.WINDOWS_CONVENTION if self.options.abi == "win64" else Platform.ELF
        platform = Platform.WINDOWS_TARGET if self.compilation.is_for_windows else platform
        return replace(super().function(name), platform=platform, has_source=True)

    def target(self, name: str | None = None) -> Target:
        target = super().target(name)
        if not target.program.is_function:
            raise UnsupportedError(f"{self.function(name).place()}: {target.name} never returns")
        return target

    def as_assembly(self) -> Source:
        return self._assembly

    @cached_property
    def _assembly(self) -> AssemblySource:
        options = replace(self.options, syntax=None)
        return AssemblySource(
            assemble_text(self.compilation.assembly(), self.file, options), options
        )

    @cached_property
    def _traits(self) -> Traits:
        return traits_of(self.compilation.preprocessed)

    def _lines(self, extent: Extent) -> dict[int, str]:
        return self._debug_info.lines(extent.symbol) if extent.symbol else {}
