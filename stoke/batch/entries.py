"""The functions of a batch, read one at a time as they are needed."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from stoke import __version__
from stoke.batch.builds import Build, Builds
from stoke.batch.files import InputFile, whole_names
from stoke.batch.folder import REWRITES
from stoke.batch.whole import WholeFile
from stoke.cfg.graph import Cfg
from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax, listing
from stoke.options import Options
from stoke.pipeline.plan import Plan, Whole, plan_for
from stoke.pipeline.start import names_target, read_attempts, with_start
from stoke.read.c.source import CompilerOutput
from stoke.read.elf.names import selected
from stoke.read.elf.source import AssemblySource, ElfSource, by_code
from stoke.read.profile import Profile, Samples, chosen_functions
from stoke.read.source import Source
from stoke.result import Result
from stoke.write.disassembly import Disassembly
from stoke.write.files import has_text

_LONGEST_STEM = 100


@dataclass(frozen=True)
class Entry:
    plan: Plan
    file: str
    output: str  # within the batch's folder
    builds: Mapping[str, Program | str]
    searched_build: str | None  # the label of the one that is the target
    aliases: tuple[str, ...] = ()
    whole: WholeFile | None = None

    @property
    def key(self) -> str:
        """A digest of all that its result depends on."""
        plan = self.plan
        cfg = plan.home if isinstance(plan, Whole) else plan.cfg
        parts = [
            [*map(_fingerprint, (each.original, *each.job.starts)), _limits(each.job.contract)]
            for each in plan.parts
        ]
        builds = {label: _fingerprint(build) for label, build in self.builds.items()}
        around = _surroundings(cfg) if cfg else None
        code = (
            plan.name,
            plan.syntax,
            plan.terms,
            parts,
            around,
            builds,
            plan.parts[-1].slot is None,
        )
        everything = __version__, code, plan.options.fingerprint
        return hashlib.sha256(ascii(everything).encode()).hexdigest()


@dataclass(frozen=True)
class BatchScope:
    """Which functions a batch searches, and what it makes of each file as a whole."""

    functions: Sequence[str] = ()  # names, globs or addresses; by default all
    profile: Profile | None = None
    is_patch: bool = False
    builds: Sequence[Build] = ()  # those of `compare`, which writes no whole files


class Entries:
    """Yields an `Entry` for each function, or a `Result` for one that cannot be read.

    A file that is written whole comes before its functions.
    """

    def __init__(self, files: Sequence[InputFile], options: Options, scope: BatchScope) -> None:
        self.expected = len(files)  # a file counts as one function until it has been opened
        self.unmatched = list(scope.functions)
        self.whole_names = {} if scope.builds else whole_names(files)
        self._files, self._options, self._scope = files, options, scope
        self._stems: dict[str, int] = {}
        self._attempts = read_attempts(options)

    @property
    def inputs(self) -> list[str]:
        starts = [self._attempts.file, *self._attempts.built_from()] if self._attempts else []
        return [*(each.name for each in self._files), *starts]

    def __iter__(self) -> Iterator[Entry | Result | WholeFile]:
        reading = replace(self._options.reading, is_written_whole=not self._scope.builds)
        for file in self._files:
            try:
                source = file.read(reading).exposing_all(self._scope.functions)
                samples = self._chosen(source, file)
                names = by_code(source, list(samples))
            except Exception as error:
                yield Result.failure(Path(file.name).stem, file.name, error)
                continue
            self.expected += len(names) - 1
            is_patch, whole = self._scope.is_patch and type(source) is ElfSource, None
            if file in self.whole_names and (is_patch or has_text(source)):
                yield (whole := WholeFile(source, self.whole_names[file]))
            builds = Builds(file, reading, self._scope.builds, source, self._scope.functions)
            for name, *aliases in names:
                try:
                    plan = plan_for(
                        source, name, self._options, is_patch=is_patch, samples=samples[name]
                    )
                    if self._attempts and names_target(self._attempts, plan.name):
                        plan = with_start(plan, self._attempts)
                    output = self._output_for(plan.name)
                    others = builds.of(name), builds.searched, tuple(aliases), whole
                    yield Entry(plan, file.name, output, *others)
                except Exception as error:
                    yield replace(Result.failure(name, file.name, error), aliases=tuple(aliases))

    def _chosen(self, source: Source, file: InputFile) -> dict[str, Samples | None]:
        wanted = self._scope.functions
        is_compiled = isinstance(source, CompilerOutput) and file in self.whole_names
        if not (wanted or source.names or is_compiled) and file.is_named:  # C may hold only data
            source.function()  # raises, with the reason for there being none
        self.unmatched = [each for each in self.unmatched if not selected([each], source.names)]
        return chosen_functions(source, wanted, self._scope.profile)

    def _output_for(self, name: str) -> str:
        """A safe file name that no other function has, even where case does not count."""
        stem = re.sub(r"\W", "_", name, flags=re.ASCII)[:_LONGEST_STEM]
        count = self._stems[stem.lower()] = self._stems.get(stem.lower(), 0) + 1
        return f"{REWRITES}/{stem}{f'-{count}' if count > 1 else ''}.s"


def _limits(contract: Contract) -> object:
    """What a proof rests on that the reported terms leave out."""
    return contract.live_out, contract.abi.red_zone, sorted(contract.reserved)


def _surroundings(cfg: Cfg) -> object:
    """What is written out around the regions."""
    if cfg.text:
        assert isinstance(cfg.source, AssemblySource)
        return _digest(cfg.source)
    return Disassembly(cfg, {}, Syntax.ATT).listing(), cfg.notes


@lru_cache(maxsize=4)
def _digest(source: AssemblySource) -> str:
    texts = [statement.text for statement in source.assembly.for_output]
    return hashlib.sha256(ascii(texts).encode()).hexdigest()


def _fingerprint(program: Program | str) -> object:
    if isinstance(program, str):
        return program
    return listing(program), len(program.code or b""), [each.data for each in program.symbols]
