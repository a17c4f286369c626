"""Results go to standard output; progress and messages go to standard error."""

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TextIO

from rich.console import Console, RenderableType
from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bar

from stoke.options import Options
from stoke.report.wording import counted, cycles, printable

if TYPE_CHECKING:
    from stoke.pipeline.cegis import Progress

COMPILING = "compiling the search engine for this machine; later runs start at once"

_NOTICEABLE_SECONDS = 1.0
_UNWRAPPED = 10_000  # a pipe has no width, and a wrapped line is harder to grep


def say(message: str) -> None:
    print(f"stoke: {printable(message)}", file=sys.stderr, flush=True)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        name = record.name.removeprefix("stoke.")
        say(f"{record.relativeCreated / 1000:7.3f} {name}: {self.format(record)}")


@contextlib.contextmanager
def logging_to_stderr(verbosity: int) -> Iterator[None]:
    logger, handler = logging.getLogger("stoke"), _LogHandler()
    level = logger.level
    if verbosity:
        logger.setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)


def emit(text: str, stream: TextIO | None = None) -> None:
    """A reader that has seen enough, like `head`, changes nothing of the exit status."""
    stream = stream or sys.stdout
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show(view: RenderableType, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    console = Console(file=stream, width=None if stream.isatty() else _UNWRAPPED, highlight=False)
    with console.capture() as capture:
        console.print(view)
    emit("\n".join(line.rstrip() for line in capture.get().splitlines()), stream)


@contextlib.contextmanager
def if_slow(message: str) -> Iterator[None]:
    """Says why there is a wait, if there is one."""
    timer = threading.Timer(_NOTICEABLE_SECONDS, say, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def progress_bar() -> Bar:
    """A line that is redrawn on a terminal and leaves no trace. In a pipe there is none."""
    return Bar(
        SpinnerColumn(),
        BarColumn(bar_width=16),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
        disable=not sys.stderr.isatty(),
    )


@contextlib.contextmanager
def search_progress(options: Options) -> "Iterator[Callable[[Progress], None]]":
    """The bar appears with the first report, so that it never covers input being typed."""
    bar = progress_bar()
    task = bar.add_task("", total=options.seconds or options.iterations)
    stages = set()

    def report(progress: "Progress") -> None:
        if progress.stage == "compiling" and progress.stage not in stages:
            say(COMPILING)
        stages.add(progress.stage)
        done = progress.seconds if options.seconds else progress.proposals
        is_searching = progress.stage == "searching"
        text = _search_line(progress) if is_searching else progress.stage
        bar.update(task, completed=done if is_searching else 0, description=text)
        bar.start()

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()


def _search_line(progress: "Progress") -> str:
    line = f"{progress.seconds:.1f} s, {progress.proposals / 1e6:,.1f}M proposals"
    if best := progress.best:
        size = counted(best.instructions, "instruction")
        line += f"; best: {size}, latency {cycles(best.latency)}"
    return line
