"""The compilers' own code for a function, which `compare` sets beside the rewrite."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stoke.batch.files import InputFile
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.options import Options
from stoke.read.source import ReadOptions, Source
from stoke.result import Baseline, Result, cause_of


@dataclass(frozen=True)
class Build:
    compiler: str
    level: str

    @property
    def label(self) -> str:
        return f"{self.compiler} {self.level}"

    def reading(self, options: ReadOptions) -> ReadOptions:
        """The user's include paths and macros still apply; of two levels the last one counts."""
        cflags = f"{options.cflags or ''} {self.level}".strip()
        return replace(options, cc=self.compiler, cflags=cflags)

    def is_given_by(self, options: ReadOptions) -> bool:
        flags = "-O3" if options.cflags is None else f"-O0 {options.cflags}"
        return (options.cc, re.findall(r"(?<!\S)-O\S*", flags)[-1]) == (self.compiler, self.level)


class Builds:
    """One file as each compiler builds it. `known` is the build that `options` give."""

    def __init__(
        self,
        file: InputFile,
        options: ReadOptions,
        builds: Sequence[Build],
        known: Source,
        functions: Sequence[str],
    ) -> None:
        self.searched = next((each.label for each in builds if each.is_given_by(options)), None)
        self._sources: dict[str, Source | str] = {}
        for build in builds:
            try:
                is_known = build.label == self.searched
                source = None if is_known else file.read(build.reading(options))
                self._sources[build.label] = source.exposing_all(functions) if source else known
            except InputError as error:
                self._sources[build.label] = cause_of(error)

    def of(self, name: str) -> dict[str, Program | str]:
        """Each build's program, or why there is none."""
        return {label: _program(source, name) for label, source in self._sources.items()}


def with_target_as(label: str | None, result: Result) -> Result:
    """The build that was searched has figures even if it has loops or calls: the target's."""
    own = (Baseline(b.label, result.target) if b.label == label else b for b in result.baselines)
    return replace(result, baselines=tuple(own))


def comparison_with(compilers: Sequence[str], options: Options) -> tuple[Options, list[Build]]:
    """The options that make gcc's build the target, and the builds to compare with."""
    gcc = next((each for each in compilers if _is_gcc(each)), "gcc")
    everyone = list(dict.fromkeys([gcc, *compilers]))
    for compiler in everyone:
        if not shutil.which(_executable(compiler)):
            raise InputError(f"the compiler {compiler} was not found")
    return replace(options, cc=gcc), [Build(gcc, "-O0"), *(Build(each, "-O3") for each in everyone)]


def versions_of(builds: Sequence[Build]) -> tuple[str, ...]:
    """What each compiler calls itself."""
    commands = ([_executable(each), "--version"] for each in {b.compiler: b for b in builds})
    answers = (subprocess.run(each, capture_output=True, check=False).stdout for each in commands)
    return tuple(each.decode(errors="replace").partition("\n")[0] for each in answers)


def _is_gcc(compiler: str) -> bool:
    return not {"gcc", "g++"}.isdisjoint(Path(_executable(compiler)).name.split("-"))


def _executable(compiler: str) -> str:
    return compiler.strip().partition(" ")[0]


def _program(source: Source | str, name: str) -> Program | str:
    try:
        return source if isinstance(source, str) else source.target(name).program
    except InputError as error:
        return cause_of(error)
