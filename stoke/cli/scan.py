"""`stoke scan`."""

from argparse import Namespace
from functools import cache
from itertools import zip_longest

from stoke.batch.files import input_files
from stoke.cli.console import COMPILING, emit, progress_bar, say
from stoke.cli.status import ExitStatus
from stoke.options import Options
from stoke.read.profile import read_profile
from stoke.read.source import SUFFIXES
from stoke.report.files import PAGE
from stoke.report.findings import ScanReport
from stoke.report.wording import counted, printable
from stoke.result import json_of
from stoke.scan.run import ScanListener, run_scan
from stoke.scan.survey import Survey

_FINDINGS_SHOWN = 5


def scan(arguments: Namespace, options: Options) -> ExitStatus:
    files = input_files(arguments.paths, arguments.out, SUFFIXES | {".a"})
    profile = arguments.profile and read_profile(arguments.profile)
    with progress_bar() as bar:
        task = bar.add_task("starting", total=1)

        def show_progress(share: float, survey: Survey) -> None:
            slices = survey.inventory
            text = f"{counted(survey.instructions, 'instruction')}, {slices.searched:,} of "
            text += f"{counted(len(slices), 'slice')} searched, {len(slices.solved):,} improved"
            bar.update(task, completed=share, description=text)

        listener = ScanListener(show_progress, cache(lambda: say(COMPILING)))
        report = run_scan(files, options, arguments.out, listener, profile)
    emit(json_of(report) if arguments.json else _text_of(report))
    errors = [each.error for each in report.files if each.error]
    for error in errors:
        say(error)
    say(f"the report is {arguments.out / PAGE}")
    if not report.complete:
        say("interrupted: the same command goes on from here")
        return ExitStatus.INTERRUPTED
    return ExitStatus.BAD_INPUT if errors else ExitStatus.DONE


def _text_of(report: ScanReport) -> str:
    lines = []
    for rank, each in enumerate(report.findings[:_FINDINGS_SHOWN], 1):
        old, new = each.target.splitlines(), each.rewrite.splitlines()
        width = max(map(len, old))
        lines += [f"{rank}. {counted(each.count, 'place')}, such as {each.places[0]}"]
        lines += [
            f"     {a:{width}}  {'  ' if n else '=>'}  {b}".rstrip()
            for n, (a, b) in enumerate(zip_longest(old, new, fillvalue=""))
        ]
        lines += [f"   {each.costs}", ""]
    return printable("\n".join([*lines, *report.summary]))
