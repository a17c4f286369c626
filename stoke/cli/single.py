"""`stoke optimize` and `stoke verify`."""

import sys
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from stoke import api
from stoke.cli.console import emit, say, search_progress, show
from stoke.cli.status import ExitStatus
from stoke.isa.errors import InputError
from stoke.options import Options
from stoke.read.elf.names import is_glob, selected
from stoke.read.elf.source import by_code
from stoke.read.source import read_source
from stoke.report.terminal import result_view, verification_view
from stoke.result import Answer, Result, Verification, json_of

_EXITS = {
    Answer.PROVED: ExitStatus.DONE,
    Answer.DIFFERS: ExitStatus.NOT_EQUIVALENT,
    Answer.UNDECIDED: ExitStatus.UNDECIDED,
}


def optimize(arguments: Namespace, options: Options) -> ExitStatus:
    if arguments.output == "-":
        results = _optimize_to_stdout(arguments, options)
    else:
        results = _search(arguments, options, arguments.output)
        _report(results, arguments, sys.stdout)
    return ExitStatus.INTERRUPTED if results[-1].interrupted else ExitStatus.DONE


def verify(arguments: Namespace, options: Options) -> ExitStatus:
    if _may_be_several(arguments.function):
        return _verify_each(arguments, options)
    function = next(iter(arguments.function), None)
    report = api.verify(
        arguments.file, arguments.rewrite, options, function=function, smt=arguments.smt
    )
    if arguments.json:
        emit(report.to_json())
    else:
        show(verification_view(report, in_full=arguments.listing))
    return _EXITS[report.status]


def _may_be_several(functions: list[str]) -> bool:
    return len(functions) > 1 or any(map(is_glob, functions))


def _verify_each(arguments: Namespace, options: Options) -> ExitStatus:
    """One function that differs outweighs all others."""
    wanted, reading = arguments.function, replace(options.reading, is_verified=True)
    target = read_source(arguments.file, reading).exposing_all(wanted)
    rewrite = read_source(arguments.rewrite, options.reading).exposing_all(wanted)
    for each in (each for each in wanted if not selected([each], target.names)):
        target.function(each)  # raises, with the names that there are
    reports, statuses = list[Verification | Result](), set()
    for number, (name, *_) in enumerate(by_code(target, selected(wanted, target.names)), 1):
        smt = arguments.smt and arguments.smt / str(number)
        try:
            reports.append(report := api.verify(target, rewrite, options, function=name, smt=smt))
        except InputError as error:
            reports.append(Result.failure(name, target.file, error))
            statuses.add(ExitStatus.BAD_INPUT)
            say(str(error))
            continue
        statuses.add(_EXITS[report.status])
        if not arguments.json:
            show(verification_view(report, in_full=arguments.listing))
    if arguments.json:
        emit(json_of(reports if reports[1:] else reports[0]))
    return min(statuses - {ExitStatus.DONE}, default=ExitStatus.DONE)


def _search(arguments: Namespace, options: Options, output: Path | str | None) -> list[Result]:
    file, wanted, profile = arguments.file, arguments.function, arguments.profile
    try:
        with search_progress(options) as on_progress:
            rest: dict[str, Any] = {"output": output, "patch": arguments.patch}
            rest["on_progress"] = on_progress
            if profile or _may_be_several(wanted):
                return api.optimize_all(file, options, functions=wanted, profile=profile, **rest)
            return [api.optimize(file, options, function=next(iter(wanted), None), **rest)]
    except api.OutputError as error:
        view = result_view(error.result, in_full=True)  # since no file has the code
        show(view, sys.stderr if arguments.json else sys.stdout)
        raise


def _optimize_to_stdout(arguments: Namespace, options: Options) -> list[Result]:
    """It goes by way of a file, which is read back as any other output is."""
    if arguments.json:
        raise InputError("--json and -o - cannot both have standard output")
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "rewrite.s")
        results = [replace(each, output=None) for each in _search(arguments, options, draft)]
        _report(results, arguments, sys.stderr)
        emit(draft.read_text("utf-8").removesuffix("\n"))
    return results


def _report(results: list[Result], arguments: Namespace, stream: TextIO) -> None:
    if arguments.json:
        emit(json_of(results if results[1:] else results[0]), stream)
        return
    for each in results:
        if each.error:
            say(each.error)
        else:
            show(result_view(each, in_full=arguments.listing), stream)
