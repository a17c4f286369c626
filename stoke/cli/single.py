"""`stoke optimize` and `stoke verify`."""

import sys
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from stoke import api
from stoke.cli.console import emit, search_progress, show
from stoke.cli.status import ExitStatus
from stoke.isa.errors import InputError
from stoke.options import Options
from stoke.report.terminal import result_view, verification_view
from stoke.result import Answer, Result

_EXITS = {
    Answer.PROVED: ExitStatus.DONE,
    Answer.DIFFERS: ExitStatus.NOT_EQUIVALENT,
    Answer.UNDECIDED: ExitStatus.UNDECIDED,
}


def optimize(arguments: Namespace, options: Options) -> ExitStatus:
    if arguments.output == "-":
        result = _optimize_to_stdout(arguments, options)
    else:
        result = _search(arguments, options, arguments.output)
        _report(result, arguments, sys.stdout)
    return ExitStatus.INTERRUPTED if result.interrupted else ExitStatus.DONE


def verify(arguments: Namespace, options: Options) -> ExitStatus:
    report = api.verify(
        arguments.file, arguments.rewrite, options, function=arguments.function, smt=arguments.smt
    )
    if arguments.json:
        emit(report.to_json())
    else:
        show(verification_view(report, in_full=arguments.listing))
    return _EXITS[report.status]


def _search(arguments: Namespace, options: Options, output: Path | str | None) -> Result:
    try:
        with search_progress(options) as on_progress:
            return api.optimize(
                arguments.file,
                options,
                function=arguments.function,
                output=output,
                patch=arguments.patch,
                on_progress=on_progress,
            )
    except api.OutputError as error:
        view = result_view(error.result, in_full=True)  # since no file has the code
        show(view, sys.stderr if arguments.json else sys.stdout)
        raise


def _optimize_to_stdout(arguments: Namespace, options: Options) -> Result:
    """It goes by way of a file, which is read back as any other output is."""
    if arguments.json:
        raise InputError("--json and -o - cannot both have standard output")
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "rewrite.s")
        result = replace(_search(arguments, options, draft), output=None)
        _report(result, arguments, sys.stderr)
        emit(draft.read_text("utf-8").removesuffix("\n"))
    return result


def _report(result: Result, arguments: Namespace, stream: TextIO) -> None:
    if arguments.json:
        emit(result.to_json(), stream)
    else:
        show(result_view(result, in_full=arguments.listing), stream)
