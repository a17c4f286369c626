"""The two things that stoke does, for Python callers and the command line."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stoke.batch.whole import WholeFile
from stoke.isa.errors import InputError, UnsupportedError
from stoke.options import Options
from stoke.pipeline.interpreter import tuned_interpreter
from stoke.pipeline.outputs import Ending, output_for, patch_for
from stoke.pipeline.plan import Plan, Regions, check_patchable, pair_for, plan_for
from stoke.pipeline.start import names_target, read_attempts, with_start
from stoke.read.c.compiler import LANGUAGES
from stoke.read.elf.names import selected
from stoke.read.elf.source import by_code
from stoke.read.formats import HEADERS
from stoke.read.profile import Samples, chosen_functions, read_profile
from stoke.read.source import Source, read_source, read_text
from stoke.result import Result, Verification
from stoke.write.atomic import write_atomically
from stoke.write.destination import check_destination, make_folder
from stoke.write.files import OBJECT, has_text, mode_for, whole_file

if TYPE_CHECKING:
    from stoke.pipeline.cegis import Progress

_NOT_AN_OUTPUT = {*LANGUAGES, ".py", ".rs", ".so", ".csv", ".tsv", ".hex", ".json"} - {*HEADERS}
_SOURCES = {*LANGUAGES, *HEADERS, ".s", ".asm", ".py", ".rs"}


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
    return _optimize(opened, function, options, attempts, output, patch, on_progress)


@tuned_interpreter()
def optimize_all(
    source: Input,
    options: Options | None = None,
    *,
    functions: Sequence[str] = (),
    profile: StrPath | None = None,
    output: StrPath | None = None,
    patch: StrPath | None = None,
    on_progress: "Callable[[Progress], None] | None" = None,
) -> list[Result]:
    """As `optimize`, for each function that these names and globs stand for, or for all.

    Of them a `profile` leaves the hottest. `output` gets the whole source as assembly, and `patch`
    the whole ELF file, with every rewrite. A function that cannot be searched is one result.
    """
    options, is_patch = options or Options(), patch is not None
    opened = _read(source, options, is_written_whole=output is not None).exposing_all(functions)
    attempts = read_attempts(options)
    _check_paths(output, patch, [(source, opened), (options.start, attempts)], profile)
    for each in functions:
        if not selected([each], opened.names):
            opened.function(each)  # raises, with the names that there are
    chosen = chosen_functions(opened, functions, read_profile(Path(profile)) if profile else None)
    if not chosen:
        raise InputError(f"{opened.file}: found no function" + f" in {profile}" * bool(profile))
    if len(chosen) == 1:
        ((name, samples),) = chosen.items()
        return [_optimize(opened, name, options, attempts, output, patch, on_progress, samples)]
    check_patchable(opened, is_patch=is_patch)
    if output is not None and (Path(output).suffix in (OBJECT, *HEADERS) or not has_text(opened)):
        raise InputError(f"{output}: -o takes several functions only from source, and as assembly")

    whole, results = WholeFile(opened, ""), list[Result]()
    for name, *aliases in by_code(opened, list(chosen)):
        try:
            plan = plan_for(opened, name, options, is_patch=is_patch, samples=chosen[name])
            if attempts and names_target(attempts, plan.name):
                plan = with_start(plan, attempts)
            ending = _search(plan, on_progress)
        except UnsupportedError as error:
            results.append(Result.failure(name, opened.file, error))
            continue
        whole.add(len(results), ending.plan, ending.winners if output or patch else {})
        results.append(replace(ending.result, file=opened.file, aliases=tuple(aliases)))
        if ending.result.interrupted:
            break
    if path := output or patch:
        whole.save(lambda _: Path(path))
    names = (output and os.fspath(output)) or None, (patch and os.fspath(patch)) or None
    return [
        replace(each, output=names[0], patch=names[1], left_out=whole.left_out.get(number))
        for number, each in enumerate(results)
    ]


def _optimize(
    opened: Source,
    function: str | None,
    options: Options,
    attempts: Source | None,
    output: StrPath | None,
    patch: StrPath | None,
    on_progress: "Callable[[Progress], None] | None",
    samples: Samples | None = None,
) -> Result:
    suffix = Path(output or "").suffix
    is_header = suffix.lower() in HEADERS
    plan = plan_for(
        opened, function, options, is_patch=patch is not None, is_header=is_header, samples=samples
    )
    if attempts:
        plan = with_start(plan, attempts)
    if is_header and isinstance(plan, Regions) and plan.whole:
        plan = plan.whole  # which can be inlined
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
            draft = whole_file(opened, [patch_for(ending.plan, ending.winners)])
            draft.save(Path(patch), mode_for(opened))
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
    rewrites = _read(rewrite, options).exposing(function)
    pair = pair_for(targets, rewrites, function, options)

    from stoke.pipeline.verification import judge

    if smt is None:
        return judge(pair)
    make_folder(Path(smt))

    def save(name: str, text: str) -> None:
        path = Path(smt, name)
        check_destination(path, _files_of([(target, targets), (rewrite, rewrites)], path))
        write_atomically(path, text)

    return judge(pair, save)


def _search(plan: Plan, on_progress: "Callable[[Progress], None] | None") -> Ending:
    # Numba, LLVM and Z3 load only once the input is known to be good.
    from stoke.batch.pool import open_pool
    from stoke.batch.rounds import search_in_rounds
    from stoke.pipeline.budget import search_in_turn, weighted_jobs
    from stoke.pipeline.summarize import summarize

    options = plan.options
    search = partial(search_in_turn, weighted_jobs(plan, options.cores), options.model_settings)
    if not options.scheduler:
        return summarize(plan, search(on_progress))
    with open_pool(options) as pool:
        outcomes = search(on_progress, partial(search_in_rounds, pool, options.patience))
    return summarize(plan, outcomes)


def _read(source: Input, options: Options, **purpose: Any) -> Source:
    reading = replace(options.reading, **purpose)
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
            yield from source.built_from(path)


def _check_paths(
    output: StrPath | None, patch: StrPath | None, inputs: _Inputs, profile: StrPath | None = None
) -> None:
    paths = [Path(each) for each in (output, patch) if each is not None]
    for path in paths:
        profiles = [Path(profile)] if profile else []
        check_destination(path, chain(_files_of(inputs, path), profiles))
    if len({os.path.realpath(each) for each in paths}) < len(paths):
        raise InputError(f"{patch}: -o and --patch need a file each")
    if output is not None and Path(output).suffix.lower() in _NOT_AN_OUTPUT:
        raise InputError(f"{output}: the name of the output should end in .s, .o or .h")
    if patch is not None and Path(patch).suffix.lower() in _SOURCES:
        raise InputError(f"{patch}: --patch writes an ELF file, and this is a name for source code")
