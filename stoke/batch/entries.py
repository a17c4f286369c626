"""The functions of a batch, read one at a time as they are needed."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stoke import __version__
from stoke.batch.builds import Build, Builds
from stoke.batch.files import InputFile
from stoke.batch.folder import REWRITES
from stoke.cfg.graph import Cfg
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax, listing
from stoke.isa.errors import InputError
from stoke.options import Options
from stoke.pipeline.plan import Plan, Whole, plan_for
from stoke.pipeline.start import names_target, read_attempts, with_start
from stoke.read.elf.names import matching
from stoke.read.elf.source import ElfSource
from stoke.read.source import Source
from stoke.result import Result
from stoke.write.disassembly import Disassembly

_LONGEST_STEM = 100


@dataclass(frozen=True)
class Entry:
    plan: Plan
    file: str
    output: str  # within the batch's folder
    builds: Mapping[str, Program | str]
    searched_build: str | None  # the label of the one that is the target
    aliases: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """A digest of all that its result depends on."""
        plan = self.plan
        cfg = plan.home if isinstance(plan, Whole) else plan.cfg
        parts = [
            [*map(_fingerprint, (each.original, *each.job.starts)), each.job.contract.live_out]
            for each in plan.parts
        ]
        builds = {label: _fingerprint(build) for label, build in self.builds.items()}
        around = _surroundings(cfg) if cfg else None
        code = (plan.name, plan.syntax, plan.terms, parts, around, builds)
        everything = __version__, code, plan.options.fingerprint
        return hashlib.sha256(ascii(everything).encode()).hexdigest()


class Entries:
    """Yields an `Entry` for each function, or a `Result` for one that cannot be read."""

    def __init__(
        self,
        files: Sequence[InputFile],
        options: Options,
        function: str | None = None,
        builds: Sequence[Build] = (),
    ) -> None:
        self.expected = len(files)  # a file counts as one function until it has been opened
        self._files, self._options, self._function, self._builds = files, options, function, builds
        self._stems: dict[str, int] = {}
        self._attempts = read_attempts(options)

    @property
    def start_files(self) -> list[str]:
        return [self._attempts.file, *self._attempts.built_from()] if self._attempts else []

    def __iter__(self) -> Iterator[Entry | Result]:
        for file in self._files:
            try:
                source = file.read(self._options.reading).exposing(self._function)
                names = _by_code(source, self._names(source, file))
            except Exception as error:
                yield Result.failure(Path(file.name).stem, file.name, error)
                continue
            self.expected += len(names) - 1
            builds = Builds(file, self._options.reading, self._builds, source, self._function)
            for name, *aliases in names:
                try:
                    plan = plan_for(source, name, self._options)
                    if self._attempts and names_target(self._attempts, plan.name):
                        plan = with_start(plan, self._attempts)
                    output = self._output_for(plan.name)
                    others = builds.of(name), builds.searched, tuple(aliases)
                    yield Entry(plan, file.name, output, *others)
                except Exception as error:
                    yield replace(Result.failure(name, file.name, error), aliases=tuple(aliases))

    def _names(self, source: Source, file: InputFile) -> list[str]:
        if (wanted := self._function) and wanted.startswith("0x"):
            return [wanted]
        if wanted:
            return matching(wanted, source.names)
        if not source.names and file.is_named:  # a header in a folder may well have none
            source.function()  # raises, with the reason for there being none
        return source.names

    def _output_for(self, name: str) -> str:
        """A safe file name that no other function has, even where case does not count."""
        stem = re.sub(r"\W", "_", name, flags=re.ASCII)[:_LONGEST_STEM]
        count = self._stems[stem.lower()] = self._stems.get(stem.lower(), 0) + 1
        return f"{REWRITES}/{stem}{f'-{count}' if count > 1 else ''}.s"


def _by_code(source: Source, names: list[str]) -> list[list[str]]:
    """The names of each function, with the plainest first: `malloc` before `__libc_malloc`."""
    groups: dict[object, list[str]] = {}
    for name in names:
        groups.setdefault(_extent(source, name) or name, []).append(name)
    return [sorted(each, key=lambda name: name.startswith("_")) for each in groups.values()]


def _extent(source: Source, name: str) -> object:
    try:
        function = source.function(name) if isinstance(source, ElfSource) else None
    except InputError:  # its plan reports that
        return None
    return function and (function.section, function.address, function.end)


def _surroundings(cfg: Cfg) -> object:
    """What is written out around the regions."""
    if cfg.text:
        return [statement.text for statement in cfg.text.statements]
    return Disassembly(cfg, {}, Syntax.ATT).listing(), cfg.notes


def _fingerprint(program: Program | str) -> object:
    if isinstance(program, str):
        return program
    return listing(program), len(program.code or b""), [each.data for each in program.symbols]
