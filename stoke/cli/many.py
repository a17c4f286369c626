"""`stoke batch` and `stoke compare`."""

import sys
from argparse import Namespace
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from stoke.batch.bench import Bench
from stoke.batch.builds import Build, comparison_with, versions_of
from stoke.batch.entries import BatchScope, Entries
from stoke.batch.files import input_files
from stoke.batch.folder import FILES
from stoke.batch.run import Listener, run_batch
from stoke.cli.console import COMPILING, emit, progress_bar, say, show
from stoke.cli.status import ExitStatus
from stoke.isa.errors import InputError
from stoke.llm.loading import client_for
from stoke.options import Options
from stoke.read.c.compiler import LANGUAGES
from stoke.read.profile import read_profile
from stoke.read.source import SUFFIXES
from stoke.report.files import PAGE
from stoke.report.run import Run
from stoke.report.table import run_view
from stoke.report.wording import counted, headline, model_lines, printable
from stoke.result import ModelUse, Result, Status, json_of

_MOST_FILES_NAMED = 5


def batch(arguments: Namespace, options: Options) -> ExitStatus:
    return _run(arguments, options, SUFFIXES, [])


def compare(arguments: Namespace, options: Options) -> ExitStatus:
    for path in arguments.paths:
        if path.is_file() and path.suffix not in LANGUAGES:
            raise InputError(f"{path}: compare needs C or C++; `stoke batch` takes other input")
    options, builds = comparison_with(arguments.compilers, options)
    return _run(arguments, options, LANGUAGES, builds)


def _run(
    arguments: Namespace, options: Options, suffixes: Collection[str], builds: Sequence[Build]
) -> ExitStatus:
    files = input_files(arguments.paths, arguments.out, suffixes)
    if options.model_settings and not options.scheduler:
        client_for(options.model_settings)  # so that what it lacks is one error, not one a function
    bench = None if arguments.bench is None else Bench(arguments.bench)
    profile = arguments.profile and read_profile(arguments.profile)
    jobs = Entries(files, options, BatchScope(arguments.function, profile, arguments.patch, builds))
    run = Run.starting(arguments.command, options, versions_of(builds))
    with _Ticker(jobs) as ticker:
        listener = Listener(ticker.tick, cache(lambda: say(COMPILING)), _say_of_bench)
        run = run_batch(jobs, options, arguments.out, run, listener, bench)
    is_built_with = not arguments.function and any(
        x.output and x.output[-2:] == ".s" for x in run.files
    )
    if run.complete and not (run.results or is_built_with):
        named = f" called {' or '.join(arguments.function)}" if arguments.function else ""
        sampled = f" that has samples in {arguments.profile}" if profile else ""
        raise InputError(f"found no function{named}{sampled}")

    if arguments.json:
        emit(json_of(run))
    elif run.results:
        show(run_view(run))
    _say_of_attempts(run, options)
    _say_of_files(run, arguments.out)
    if run.complete and jobs.unmatched:
        say(f"found no function called {' or '.join(jobs.unmatched)}")
    if run.complete and bench and not run.files:
        say(
            "--bench was not used: no file is written whole, and an ELF file needs --patch for that"
        )
    if ticker.recalled:
        say(f"kept {counted(ticker.recalled, 'result')} from an earlier run")
    if run.results:
        say(f"the report is {arguments.out / PAGE}")
    if not run.complete:
        say("interrupted: the same command resumes")
        return ExitStatus.INTERRUPTED
    has_error = any(each.status is Status.ERROR for each in run.results)
    has_error |= any(each.error for each in run.files)
    return ExitStatus.BAD_INPUT if has_error else ExitStatus.DONE


def _say_of_attempts(run: Run, options: Options) -> None:
    attempts = [attempt for each in run.results for attempt in each.attempts]
    if options.model:
        use = sum((each.model for each in run.results if each.model), ModelUse(options.model))
        for line in model_lines(use, attempts):
            say(f"model: {line}")
    if options.start and run.complete and not any(each.origin == "start" for each in attempts):
        say(f"--start was not used: {options.start} has no changed namesake of a target")


def _say_of_bench(file: str) -> None:
    say(f"timing --bench on {file}")


def _say_of_files(run: Run, out: Path) -> None:
    for result in (each for each in run.results if each.left_out):
        say(f"{result.name} is left out of its file: {result.left_out}")
    for file in run.files:
        if file.error:
            say(f"{file.file} was not written whole: {file.error}")
        elif file.output and (len(run.files) <= _MOST_FILES_NAMED or file.speedup):
            timed = f", and runs --bench at {file.speedup:.3f}x" if file.speedup else ""
            say(f"{out / file.output} has {counted(len(file.rewritten), 'rewrite')}{timed}")
    if len(run.files) > _MOST_FILES_NAMED:
        count = counted(sum(len(each.rewritten) for each in run.files), "rewrite")
        say(f"{out / FILES} has {counted(len(run.files), 'file')}, with {count}")


class _Ticker:
    """A line for each function as it finishes, and on a terminal a bar below them."""

    def __init__(self, jobs: Entries) -> None:
        self.recalled = self._done = 0
        self._jobs, self._bar = jobs, progress_bar()
        self._task = self._bar.add_task("starting", total=jobs.expected)

    def __enter__(self) -> "_Ticker":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def tick(self, result: Result, is_recalled: bool) -> None:
        self._done += 1
        self.recalled += is_recalled
        done, total = self._done, self._jobs.expected
        text = f"{done:,} of {counted(total, 'function')}"
        self._bar.update(self._task, completed=done, total=total, description=text)
        if not is_recalled:
            summary = headline(result).partition("\n")[0]
            line = f"[{done}/{total}] {result.name}: {result.status}: {summary}"
            emit(printable(line), sys.stderr)
