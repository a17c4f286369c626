"""The entry point. Whatever goes wrong ends in one message and an exit status."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoke.cli.status import ExitStatus

if TYPE_CHECKING:
    from stoke.options import Options


def main(words: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        # The imports are slow enough for a Ctrl-C to land in them.
        from stoke.cli.arguments import parse

        return _run(parse(sys.argv[1:] if words is None else words))
    except KeyboardInterrupt:
        print("stoke: interrupted", file=sys.stderr)
        return ExitStatus.INTERRUPTED


def _run(arguments: Namespace) -> ExitStatus:
    from stoke.cli.arguments import options_of
    from stoke.cli.console import emit, logging_to_stderr, say
    from stoke.result import Result, cause_of

    try:
        with logging_to_stderr(arguments.verbose):
            return _dispatch(arguments, options_of(arguments))
    except Exception as error:
        if os.environ.get("STOKE_TRACEBACK"):
            raise
        say(cause_of(error))
        if arguments.json and "file" in arguments:
            name = ", ".join(arguments.function) or arguments.file
            emit(Result.failure(name, arguments.file, error).to_json())
        return ExitStatus.BAD_INPUT


def _dispatch(arguments: Namespace, options: "Options") -> ExitStatus:
    from stoke.cli.console import if_slow
    from stoke.isa.cost.cpu import load_cpu

    if options.cpu == "native":
        with if_slow("timing this CPU's instructions for --cpu native; later runs reuse them"):
            load_cpu(options.cpu)
    if arguments.command in ("optimize", "verify"):
        from stoke.cli.single import optimize, verify

        return (optimize if arguments.command == "optimize" else verify)(arguments, options)
    if arguments.command == "scan":
        from stoke.cli.scan import scan

        return scan(arguments, options)
    from stoke.cli.many import batch, compare

    return (batch if arguments.command == "batch" else compare)(arguments, options)
