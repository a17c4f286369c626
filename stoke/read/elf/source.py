"""Sources that are ELF files, or become one by the assembler."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from stoke.isa.code.program import Program
from stoke.isa.code.syntax import text_of
from stoke.isa.errors import InputError, UnsupportedError
from stoke.read.asm.assembly import Assembly
from stoke.read.asm.statements import Statement
from stoke.read.comparison import is_same
from stoke.read.elf.catalogue import Catalogue, Extent
from stoke.read.elf.debug_info import DebugInfo, Description, recorded_commands
from stoke.read.elf.file import Elf
from stoke.read.elf.names import choose, plain_name, symbol_for_file
from stoke.read.evidence.findings import Evidence
from stoke.read.evidence.gather import gather
from stoke.read.evidence.signs import handlers_in_text
from stoke.read.formats import HEADER_GUARD, HEADERS
from stoke.read.function import Function, Platform
from stoke.read.options import ReadOptions
from stoke.read.target import Source, Target

# An alias may be called in a function's place, and under -mcmodel=large a register.
_MAY_CALL = ("call", "j", "bnd", "notrack", ".set", ".equ", "movabs")
_LISTED_FILE = re.compile(r"^(\S.*?):\s+file format ", re.MULTILINE)
_STRINGS = (".string", ".asciz", ".ascii")
_VERBOSE_FLAGS = re.compile(r"^# options passed:(.*(?:\n# +-.*)*)", re.MULTILINE)

_log = logging.getLogger(__name__)


class ElfSource(Source):
    def __init__(self, elf: Elf, options: ReadOptions) -> None:
        super().__init__(elf.name, options)
        self.elf = elf
        self._catalogue = Catalogue(elf, symbol_for_file(elf.name))
        self._debug_info = DebugInfo(elf)

    @property
    def names(self) -> list[str]:
        return self._catalogue.names

    def built_from(self, output: Path | None = None) -> list[str]:
        named = self.elf.file_names()
        beside = [str(Path(self.file).parent / each) for each in named]
        likely = [str(output)] if output and self._may_have_read(output, named) else []
        listed = self._debug_info.source_files(output.resolve().name if output else "")
        return [*named, *beside, *likely, *listed]

    def function(self, name: str | None = None) -> Function:
        extent = self._catalogue.find(name) if name else None
        if not (name and extent):
            if not self.names and self.elf.is_linked:
                advice = "give an address range, -f 0xSTART-0xEND"
                raise InputError(f"{self.file} is stripped, with no unwind information: {advice}")
            labels = self._catalogue.labels
            name = choose(name, self.names if name or not labels else labels, self.file)
            extent = self._catalogue.find(name)
        assert extent
        section, symbol = extent.section, extent.symbol
        code = self.elf.read(section, extent.start, extent.end - extent.start)
        if symbol or self.elf.is_linked or name not in self.names:
            name = symbol.name if symbol else f"sub_{extent.entry or extent.start:x}"
        lines = partial(self._lines, extent)
        return Function(name, self.file, code, extent.start, self.elf, section, symbol, lines)

    def _gather(self, function: Function) -> Evidence:
        return gather(function, self.options, self._debug_info.describe(function))

    def _lines(self, extent: Extent) -> dict[int, str]:
        return {}

    def _may_have_read(self, output: Path, named: list[str]) -> bool:
        """Nothing records a header of macros, an assembler's input or a linker's objects.

        As for `make`, a source is not newer than what was built from it.
        """
        path = Path(self.file)
        if not (path.is_file() and output.is_file()):
            return False
        if output.stat().st_mtime_ns > path.stat().st_mtime_ns:
            return False
        if output.suffix.lower() in HEADERS:
            return not output.read_bytes().startswith(f"#ifndef {HEADER_GUARD}".encode())
        own = path.name.partition(".")[0]
        stems = {own, own.removeprefix("lib"), *(Path(each).stem for each in named)}
        if output.suffix == ".o":
            return self.elf.is_linked and output.stem in stems
        return output.stem in stems - {Path(x).stem for x in named if not x.endswith(".o")}


class AssemblySource(ElfSource):
    is_compiled = False  # here, so its text is exactly what the user's build would assemble

    def __init__(
        self, assembly: Assembly, options: ReadOptions, included: Sequence[str] = ()
    ) -> None:
        self.assembly, self._included = assembly, included
        super().__init__(self.assembly.elf, options)
        self.syntax = self.assembly.syntax

    def built_from(self, output: Path | None = None) -> list[str]:
        """With the files that a compiler names in what it writes, and objdump above a listing."""
        named = (each.operands for each in self.assembly.statements if each.operation == ".file")
        paths = [Path(*re.findall(r'"([^"]*)"', operands)) for operands in named]
        listed = _LISTED_FILE.findall(self.assembly.text) if self.assembly.is_listing else []
        paths += map(Path, listed)
        beside = [Path(self.file).parent / each for each in paths]
        if paths and output and output.suffix.lower() in HEADERS:
            beside += [output] * self._may_have_read(output, [])
        return [*self._included, *map(str, paths + beside)]

    def function(self, name: str | None = None) -> Function:
        """A label like `f(int)` is called `f`, unless it has overloads."""
        function = super().function(name)
        words = partial(self._words_at, function)
        function = replace(function, read_words=words, platform=self._platform, has_source=True)
        plain = plain_name(function.name)
        if function.name.startswith("_Z") or not re.fullmatch(r"\w+", plain):
            return function
        is_unique = [plain_name(each) for each in self.names if plain in each].count(plain) == 1
        return replace(function, name=plain) if is_unique else function

    def target(self, name: str | None = None) -> Target:
        function = self.function(name)
        program = self.program(function)
        if self._by_text:
            try:
                _check_agreement(function, program, self._by_text.function(name).program())
            except UnsupportedError as error:
                _log.info("the text of the listing is not compared with its bytes: %s", error)
        return self.target_for(function, program)

    def has_known_callers(self, function: Function) -> bool:
        return function.symbol is not None and function.symbol.name in self._called

    def _gather(self, function: Function) -> Evidence:
        return gather(function, self.options, self._description)

    @cached_property
    def _description(self) -> Description:
        """What a compiler wrote has its flags among the strings, or under -fverbose-asm."""
        strings = (each.text for each in self.assembly.statements if each.operation in _STRINGS)
        commands = recorded_commands("".join(strings).encode(errors="replace"))
        commands += tuple(f"GNU C {each}" for each in _VERBOSE_FLAGS.findall(self.assembly.text))
        findings = tuple(handlers_in_text(each.text for each in self.assembly.statements))
        return Description(producers=commands, is_exact=True, is_text=True, findings=findings)

    @cached_property
    def _called(self) -> set[str]:
        statements = self.assembly.statements
        uses = (x for x in statements if x.operation.startswith(_MAY_CALL) or "=" in x.text)
        return {name for each in uses for name in each.names}

    @cached_property
    def _by_text(self) -> "AssemblySource | None":
        """A listing as it reads without its bytes: whoever edits one may forget the other."""
        twin = self.assembly.without_bytes()
        return AssemblySource(twin, self.options) if twin else None

    def line_numbers(self, function: Function) -> dict[int, int]:
        """The line of each of its instructions, by address: see `assembly.statements`."""
        assert function.section
        lines = self._catalogue.lines[function.section.index]
        return {at: line for at, line in lines.items() if function.address <= at < function.end}

    def _lines(self, extent: Extent) -> dict[int, str]:
        lines = self._catalogue.lines[extent.section.index]
        return {address: f"{self.file}:{line}" for address, line in lines.items()}

    @property
    def _platform(self) -> Platform:
        if self.assembly.is_for_windows:
            return Platform.WINDOWS_DIRECTIVES
        return Platform.WINDOWS_CONVENTION if self.options.abi == "win64" else Platform.ELF

    def _words_at(self, function: Function, address: int) -> set[str]:
        """Of the statement there, if it is the only one of its line that reaches through rip."""
        assert function.elf and function.section
        lines = self._catalogue.lines[function.section.index]
        marks = function.elf.symbols_before(function.section, address)
        found = self._through_rip.get(lines.get(marks[0].address, 0), []) if marks else []
        return found[0].names if len(found) == 1 else set()

    @cached_property
    def _through_rip(self) -> dict[int, list[Statement]]:
        by_line = defaultdict(list)
        for each in self.assembly.statements:
            if each.line and each.is_instruction and "rip" in each.operands.lower():
                by_line[each.line].append(each)
        return by_line

    def _spells_tzcnt(self, function: Function) -> bool:
        lines = self._lines_with_tzcnt
        return bool(lines) and not lines.isdisjoint(self.line_numbers(function).values())

    @cached_property
    def _lines_with_tzcnt(self) -> set[int]:
        if self.assembly.is_listing:  # a disassembler spells `rep bsf` that way too
            return set()
        return {each.line for each in self.assembly.statements if each.operation[:5] == "tzcnt"}


def by_code(source: Source, names: list[str]) -> list[list[str]]:
    """The names of each function, with the plainest first: `malloc` before `__libc_malloc`."""
    groups: dict[object, list[str]] = {}
    for name in names:
        groups.setdefault(_place_of(source, name) or name, []).append(name)
    return [sorted(each, key=lambda name: name.startswith("_")) for each in groups.values()]


def _place_of(source: Source, name: str) -> object:
    try:
        function = source.function(name) if isinstance(source, ElfSource) else None
    except InputError:  # its plan reports that
        return None
    return function and (function.section, function.address, function.end)


def _check_agreement(function: Function, by_bytes: Program, by_text: Program) -> None:
    for one, other, address in zip(by_bytes, by_text, by_bytes.addresses or (), strict=False):
        if not is_same(one, other):
            raise InputError(
                f"{function.place(address)}: the bytes are `{text_of(one)}`, but the text is "
                f"`{text_of(other)}`: make them agree, or delete the column of bytes"
            )
