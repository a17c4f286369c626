"""A scan: workers harvest, search and generalize, and this process keeps count and reports."""

import contextlib
import logging
import math
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from stoke.batch.files import InputFile
from stoke.batch.folder import ResultsFolder, open_folder
from stoke.batch.pool import Ticket, WorkerPool, open_pool
from stoke.batch.workers import WorkerError
from stoke.options import Options
from stoke.read.profile import Profile
from stoke.report.files import PAGE
from stoke.report.findings import FINDINGS, ScanReport
from stoke.report.page import scan_page_of
from stoke.result import json_of
from stoke.scan.harvest import harvest
from stoke.scan.inputs import units_of
from stoke.scan.rules import rules_for
from stoke.scan.solving import Request, SliceOutcome, solve_all
from stoke.scan.survey import Survey
from stoke.scan.tasks import run_task
from stoke.search.engine.build import load_engine
from stoke.write.atomic import write_atomically

SCAN_SECONDS = 600.0

# Of the time: reading may go on past the first mark only while the search keeps up with it.
_READING, _LONGEST_READING, _SEARCHING, _GENERALIZING = 0.25, 0.75, 0.92, 0.97
_MOST_SLICES = 400_000  # reading stops there, which bounds the memory
_BATCH_SECONDS = 1.0
_RULES_IN_A_BATCH = 8
_PATIENCE = 120.0
_TICK = 0.25
_REST_BETWEEN_REPORTS = 30  # times as long as they last took to write
_LEAST_REST = 5.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScanListener:
    on_progress: Callable[[float, Survey], None] = lambda share, survey: None
    on_compiling: Callable[[], None] = lambda: None


def run_scan(
    files: Sequence[InputFile],
    options: Options,
    out: Path,
    listener: ScanListener,
    profile: Profile | None = None,
) -> ScanReport:
    """The reports hold whatever was found, however this ends."""
    with open_folder(out, [each.name for each in files], (FINDINGS, PAGE)) as folder:
        survey = Survey([each.name for each in files], options, is_sampled=profile is not None)
        try:
            with (
                contextlib.suppress(KeyboardInterrupt),
                open_pool(options, listener.on_compiling) as pool,
            ):
                if not options.scheduler:
                    load_engine(listener.on_compiling, vectors=True)
                _Scan(files, options, pool, survey, folder, listener, profile).run()
        finally:
            report = _write(folder, survey.report(with_lines=True))
    return report


def _write(folder: ResultsFolder, report: ScanReport) -> ScanReport:
    for name, text in ((FINDINGS, json_of(report) + "\n"), (PAGE, scan_page_of(report))):
        content = text.encode(errors="backslashreplace")
        write_atomically(folder.claim(name, content), content)
    return report


@dataclass(frozen=True)
class _Work:
    """`finish` gets what `call` returns in a worker, and `fail` the cause of there being none."""

    call: Callable[[], object]
    finish: Callable[[Any], None]
    fail: Callable[[Exception], None]


class _Scan:
    def __init__(
        self,
        files: Sequence[InputFile],
        options: Options,
        pool: WorkerPool,
        survey: Survey,
        folder: ResultsFolder,
        listener: ScanListener,
        profile: Profile | None,
    ) -> None:
        self._files, self._options, self._pool, self._profile = files, options, pool, profile
        self._survey, self._inventory = survey, survey.inventory
        self._folder, self._listener = folder, listener
        self._is_timed = options.iterations is None
        self._seconds = (options.time or SCAN_SECONDS) if self._is_timed else math.inf
        self._steps_left = options.iterations or math.inf
        self._running: dict[Ticket, _Work] = {}
        self._alone: deque[Request] = deque()  # of a batch that its worker did not survive
        self._reports_due = _LEAST_REST
        self._cores = pool.capacity()

    def run(self) -> None:
        self._survey.started = time.monotonic()
        self._work(partial(next, self._harvests(), None), _SEARCHING)
        self._work(lambda: self._search() if self._inventory.unproved else None, _SEARCHING)
        if self._inventory.solved:
            _log.info("the store's %d rewrites are proved again", len(self._inventory.solved))
            self._reports_due = 0
        self._work(self._search, _SEARCHING)
        self._work(partial(next, self._generalizations(), None), _GENERALIZING)
        self._survey.is_complete = True

    @property
    def _share(self) -> float:
        """Of the time, that is spent."""
        return self._survey.seconds / self._seconds

    def _work(self, following: Callable[[], _Work | None], until: float) -> None:
        """Keeps the workers busy. Without a clock, results are taken in order, so they repeat."""
        own: set[Ticket] = set()
        while self._share < until:
            self._cores = self._pool.capacity()
            while (
                len(self._running) <= self._cores and self._share < until and (work := following())
            ):
                ticket = self._pool.submit(partial(run_task, work.call), _PATIENCE)
                self._running[ticket] = work
                own.add(ticket)
            if own.isdisjoint(self._running) and len(self._running) <= self._cores:
                return
            awaited = list(self._running)[: None if self._is_timed else 1]
            for ticket in wait(awaited, _TICK, FIRST_COMPLETED).done:
                self._finish(ticket, self._running.pop(ticket))
            self._show_progress()

    def _finish(self, ticket: Ticket, work: _Work) -> None:
        if ticket.cancelled() or ticket.exception():
            self._pool.capacity()  # raises if it is the cluster that failed
            work.fail(WorkerError("its worker was lost"))
        elif (reply := ticket.result()).failure or not reply.outcomes:
            work.fail(reply.failure or WorkerError("its worker gave no answer"))
        else:
            work.finish(pickle.loads(reply.outcomes))

    def _show_progress(self) -> None:
        survey, iterations = self._survey, self._options.iterations
        self._listener.on_progress(
            1 - self._steps_left / iterations if iterations else self._share, survey
        )
        if (start := survey.seconds) >= self._reports_due and self._share < _SEARCHING:
            _write(self._folder, survey.report(with_lines=False))
            rest = _REST_BETWEEN_REPORTS * (survey.seconds - start)
            self._reports_due = start + max(rest, _LEAST_REST)

    def _harvests(self) -> Iterator[_Work]:
        survey = self._survey
        for file in self._files:
            if not self._may_read():
                return
            for unit in units_of(file, self._options, self._profile):
                number = survey.open(file.name, unit)
                fail = partial(survey.fail, number)
                for read in unit.portions:
                    if not self._may_read():
                        break
                    try:
                        portion = read()
                    except Exception as error:
                        fail(error)
                        break
                    yield _Work(
                        partial(harvest, portion.routines),
                        partial(survey.add, number, portion),
                        fail,
                    )

    def _may_read(self) -> bool:
        keeps_up = self._inventory.backlog < self._cores * (self._seconds - self._survey.seconds)
        is_in_time = self._share < (_LONGEST_READING if keeps_up else _READING)
        return is_in_time and len(self._inventory) < _MOST_SLICES

    def _search(self) -> _Work | None:
        left = _SEARCHING * self._seconds - self._survey.seconds
        seconds = min(_BATCH_SECONDS, left / 2)
        if self._alone:
            requests = [self._alone.popleft()]
        elif requests := self._inventory.next_batch(seconds, left, self._steps_left):
            self._steps_left -= sum(each.effort for each in requests)
        else:
            return None

        def fail(error: Exception) -> None:
            if len(requests) > 1:
                self._alone += requests
            else:
                _log.warning("%s is not searched: %s", requests[0].key.decode(), error)
                self._inventory.settle(requests, [SliceOutcome(requests[0].number, None)])

        call = partial(solve_all, requests, self._options, 2 * seconds if self._is_timed else None)
        return _Work(call, partial(self._inventory.settle, requests), fail)

    def _generalizations(self) -> Iterator[_Work]:
        families = self._survey.to_generalize()
        for start in range(0, len(families), _RULES_IN_A_BATCH):
            some = families[start : start + _RULES_IN_A_BATCH]
            fail = partial(_log.warning, "some findings are not generalized: %s")
            yield _Work(
                partial(rules_for, some, self._options), partial(self._survey.add_rules, some), fail
            )
