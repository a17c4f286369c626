"""The two things that stoke does, for Python callers and the command line."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from stoke.isa.errors import InputError
from stoke.options import Options
from stoke.pipeline.interpreter import tuned_interpreter
from stoke.pipeline.outputs import Ending, output_for, patch_for
from stoke.pipeline.plan import Plan, Regions, plan_for, whole_for
from stoke.pipeline.start import read_attempts, with_start
from stoke.read.c.compiler import LANGUAGES
from stoke.read.source import Source, read_source, read_text
from stoke.result import Result, Verification
from stoke.write.atomic import write_atomically
from stoke.write.destination import check_destination, make_folder
from stoke.write.files import HEADERS, patched_file

if TYPE_CHECKING:
    from stoke.pipeline.cegis import Progress

_NOT_AN_OUTPUT = {*LANGUAGES, ".py", ".so", ".csv", ".tsv", ".hex", ".json"} - {*HEADERS}
_SOURCES = {*LANGUAGES, *HEADERS, ".s", ".asm", ".py"}


@dataclass(frozen=True)
class Code:
    """Input that is not in a file. `name` is for messages, and its suffix may tell the language."""

    text: str
    name: str = "code"


StrPath = str | os.PathLike[str]
Input = StrPath | Code | Source
_Inputs = list[tuple[Input | None, Source | None]]  # each as it was given, and as it was read


class OutputError(InputError):
    """The search ended, but its file could not be written. `result` is not lost."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result


@tuned_interpreter()
def optimize(
    source: Input,
    options: Options | None = None,
    *,
    function: str | None = None,
    output: StrPath | None = None,
    patch: StrPath | None = None,
    on_progress: "Callable[[Progress], None] | None" = None,
) -> Result:
    """Searches for a better program that is proved equivalent, and writes it to `output`.

    `patch` is where a copy of an ELF file goes, with the rewrite in place. Raises `InputError` for
    what cannot be read, modelled or written. After Ctrl-C it returns the best proved so far, with
    `interrupted` set.
    """
    options = options or Options()
    if source == options.start == "-":
        raise InputError("only one of the target and --start can come from standard input")
    opened = _read(source, options).exposing(function)
    attempts = read_attempts(options)
    _check_paths(output, patch, [(source, opened), (options.start, attempts)])
    suffix = Path(output or "").suffix
    is_header = suffix.lower() in HEADERS
    plan = plan_for(opened, function, options, is_patch=patch is not None, is_header=is_header)
    if attempts:
        plan = with_start(plan, attempts)
    if is_header and isinstance(plan, Regions) and plan.unrolled:
        plan = plan.unrolled  # which can be inlined
    if output is not None:
        output_for(plan, suffix)  # what cannot be written is refused before the search

    ending = _search(plan, on_progress)
    result = replace(ending.result, file=opened.file)
    try:
        if output is not None:
            output_for(ending.plan, suffix, ending.winners).save(Path(output))
            result = replace(result, output=os.fspath(output))
        if patch is not None:
            if result.refused:
                raise InputError(
                    f"{patch} was not written: the rewrite is proved, but {result.refused}"
                )
            assert plan.function.elf
            draft = patched_file(plan.function.elf, [patch_for(ending.plan, ending.winners)])
            draft.save(Path(patch), _mode_of(source))
            result = replace(result, patch=os.fspath(patch))
    except InputError as error:
        raise OutputError(str(error), result) from None
    return result


@tuned_interpreter()
def verify(
    target: Input,
    rewrite: Input,
    options: Options | None = None,
    *,
    function: str | None = None,
    smt: StrPath | None = None,
) -> Verification:
    """Proves that `rewrite` may stand in for `target`, or finds an input on which it may not.

    The solver's queries are saved in the folder `smt`. Raises `InputError` as `optimize` does.
    """
    options = options or Options()
    if target == rewrite == "-":
        raise InputError("only one of the two programs can come from standard input")
    targets = _read(target, options, is_verified=True).exposing(function)
    before = whole_for(targets, function, options)
    rewrites = _read(rewrite, options).exposing(function)
    name = None if len(rewrites.names) == 1 else function or before.name
    after = whole_for(rewrites, name, options, before.contract)

    from stoke.pipeline.verification import judge

    if smt is None:
        return judge(before, after)
    make_folder(Path(smt))

    def save(name: str, text: str) -> None:
        path = Path(smt, name)
        check_destination(path, _files_of([(target, targets), (rewrite, rewrites)], path))
        write_atomically(path, text)

    return judge(before, after, save)


def _search(plan: Plan, on_progress: "Callable[[Progress], None] | None") -> Ending:
    # Numba, LLVM and Z3 load only once the input is known to be good.
    from stoke.batch.cluster import cluster_pool
    from stoke.batch.rounds import search_in_rounds
    from stoke.pipeline.budget import search_in_turn, weighted_jobs
    from stoke.pipeline.summarize import summarize

    options = plan.options
    search = partial(search_in_turn, weighted_jobs(plan, options.cores), options.model_settings)
    if not options.scheduler:
        return summarize(plan, search(on_progress))
    with cluster_pool(options.scheduler) as pool:
        outcomes = search(on_progress, partial(search_in_rounds, pool, options.patience))
    return summarize(plan, outcomes)


def _read(source: Input, options: Options, *, is_verified: bool = False) -> Source:
    reading = replace(options.reading, is_verified=is_verified)
    if isinstance(source, Source):
        return source
    if isinstance(source, Code):
        return read_text(source.text, source.name, reading)
    if isinstance(source, str) and "\n" in source:
        raise InputError("a string is taken for a path: pass program text as stoke.Code(text)")
    return read_source(os.fspath(source), reading)


def _files_of(inputs: _Inputs, path: Path) -> Iterator[str]:
    """All that the inputs were read or built from. That takes time, so it is found on demand."""
    for given, source in inputs:
        if source:
            if not isinstance(given, Code):
                yield "-" if given == "-" else source.file
            yield from source.built_from(path.resolve().name)


def _check_paths(output: StrPath | None, patch: StrPath | None, inputs: _Inputs) -> None:
    paths = [Path(each) for each in (output, patch) if each is not None]
    for path in paths:
        check_destination(path, _files_of(inputs, path))
    if len({os.path.realpath(each) for each in paths}) < len(paths):
        raise InputError(f"{patch}: -o and --patch need a file each")
    if output is not None and Path(output).suffix.lower() in _NOT_AN_OUTPUT:
        raise InputError(f"{output}: the name of the output should end in .s, .o or .h")
    if patch is not None and Path(patch).suffix.lower() in _SOURCES:
        raise InputError(f"{patch}: --patch writes an ELF file, and this is a name for source code")


def _mode_of(source: Input) -> int:
    """Without set-user-ID, which changed code should not inherit."""
    if isinstance(source, Code | Source) or source == "-":
        return 0o777
    return Path(source).stat().st_mode & 0o777
