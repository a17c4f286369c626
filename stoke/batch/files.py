"""Which files a batch reads."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stoke import corpus
from stoke.batch.compile_commands import CompileCommand, read_compile_commands
from stoke.batch.folder import FILES, JOURNAL, REWRITES
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.forms.features import features_of
from stoke.read.c.compiler import LANGUAGES
from stoke.read.elf.file import MAGIC
from stoke.read.source import SUFFIXES, ReadOptions, Source, read_source, read_text
from stoke.report.files import REPORTS

_NEEDS_MARCH = re.compile(r'#error "needs --march ([\w+-]+)"')
_DECORATED = re.compile(rb"^@[\w.]*superoptimize\b|import superoptimize as", re.MULTILINE)
_TEXTS = {*LANGUAGES, ".rs", ".s", ".asm", ".nasm", ".txt"}
_OURS = (JOURNAL, REWRITES, FILES, *REPORTS)


@dataclass(frozen=True)
class InputFile:
    name: str
    text: str | None = None  # of a bundled kernel
    is_named: bool = True  # and not just met in a folder
    command: CompileCommand | None = None

    def read(self, options: ReadOptions) -> Source:
        if command := self.command:  # the user's own flags come last, and so decide
            cc, cflags = options.cc or command.compiler, f"{command.flags} {options.cflags or ''}"
            options = replace(options, cc=cc, cflags=cflags, directory=command.directory)
        if self.text is None:
            return read_source(self.name, options)
        needs = _NEEDS_MARCH.search(self.text)
        if needs and not features_of(needs[1]) <= features_of(options.march or "x86-64"):
            raise UnsupportedError(f"{self.name}: needs --march {needs[1]}")
        return read_text(self.text, self.name, options)


def input_files(paths: Sequence[Path], out: Path, suffixes: Collection[str]) -> list[InputFile]:
    """Each file once, in a fixed order. Without `paths`, the bundled corpus."""
    if not paths:
        home = Path(corpus.__file__).parent
        kernels = [*sorted(home.glob("*.c")), *sorted(home.glob("long/*.c"))]
        return [InputFile(f"corpus/{k.relative_to(home)}", k.read_text("utf-8")) for k in kernels]
    files: dict[object, InputFile] = {}
    ours = [out.resolve() / name for name in _OURS]
    for file in (each for path in paths for each in _files_for(path, suffixes)):
        real = Path(os.path.realpath(file.name))
        if any(map(real.is_relative_to, ours)):
            raise InputError(f"{file.name}: the results would overwrite it: choose another --out")
        files.setdefault((real, file.command), file)
    if not files:
        raise InputError(f"found no input file in {', '.join(map(str, paths))}")
    return list(files.values())


def whole_names(files: Sequence[InputFile]) -> dict[InputFile, str]:
    """The name in `FILES` of each. Namesakes keep as much of their folders as tells them apart."""
    namesakes = defaultdict(list)
    for file in files:
        path = Path(os.path.abspath(file.name))  # noqa: PTH100  # a link keeps its own name
        path = path.with_suffix(".s") if path.suffix.lower() in _TEXTS else path
        namesakes[path.name.lower()].append((file, path))
    names, counts = {}, Counter[str]()
    for group in namesakes.values():
        home = os.path.commonpath([path.parent for _, path in group])
        for file, path in group:
            counts[str(path).lower()] += 1
            count = counts[str(path).lower()]
            name = path.with_stem(f"{path.stem}-{count}") if count > 1 else path
            names[file] = f"{FILES}/{name.relative_to(home)}"
    return names


def _files_for(path: Path, suffixes: Collection[str]) -> Iterator[InputFile]:
    """A compilation database holds commands, so only one that the user names is read."""
    if path.suffix.lower() == ".json" and not path.is_dir():
        for command in read_compile_commands(path):
            if Path(command.file).suffix in {*LANGUAGES, ".s", ".S"} - {".h", ".hpp"}:
                yield InputFile(command.file, is_named=False, command=command)
    else:
        found = _walk(path, suffixes) if path.is_dir() else [path]
        yield from (InputFile(str(file), is_named=file == path) for file in found)


def _walk(folder: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """Leaves out what is hidden, what a batch wrote, and links to folders."""
    if not os.access(folder, os.R_OK | os.X_OK):
        yield folder  # to be a row that says so
        return
    children = sorted(folder.iterdir())
    ours = _OURS if folder / JOURNAL in children else ()
    for child in children:
        if child.name.startswith(".") or child.name in ours:
            continue
        if child.is_dir() and not child.is_symlink():
            yield from _walk(child, suffixes)
        elif _is_input(child, suffixes):
            yield child


def _is_input(path: Path, suffixes: Collection[str]) -> bool:
    if path.suffix.lower() == ".py" and path.is_file() and os.access(path, os.R_OK):
        return ".py" in suffixes and _DECORATED.search(path.read_bytes()) is not None
    if path.suffix in suffixes or path.suffix.lower() in suffixes:
        return path.is_file() or not path.exists()  # a broken link is reported; a pipe would hang
    if not SUFFIXES.issubset(suffixes) or not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as stream:  # programs and libraries go by any name
        return stream.read(len(MAGIC)) == MAGIC
