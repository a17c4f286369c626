"""A batch: searches in a pool, and the timing and saving of their results in this process.

A search on the same core would spoil a timing. Local searches therefore run in rounds, and each
round's finds are timed while the workers rest.
"""

import contextlib
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from stoke.batch.builds import with_target_as
from stoke.batch.entries import Entries, Entry
from stoke.batch.folder import ResultsFolder, open_folder
from stoke.batch.journal import UNFINISHED, Journal, open_journal
from stoke.batch.pool import Ticket, WorkerPool, open_pool
from stoke.isa.errors import UnsupportedError
from stoke.options import Options
from stoke.pipeline.budget import search_in_turn, weighted_jobs
from stoke.pipeline.outputs import Ending, output_for
from stoke.pipeline.start import with_earlier
from stoke.pipeline.summarize import summarize
from stoke.report.files import reports_of
from stoke.report.run import Run
from stoke.result import Result
from stoke.write.atomic import write_atomically

_REST_BETWEEN_REPORTS = 30  # times as long as they last took to write


@dataclass(frozen=True)
class Listener:
    """`on_result` also learns whether the result is from an earlier run."""

    on_result: Callable[[Result, bool], None] = lambda result, is_recalled: None
    on_compiling: Callable[[], None] = lambda: None


def run_batch(entries: Entries, options: Options, out: Path, run: Run, listener: Listener) -> Run:
    """`run` with its results. The reports hold whatever was finished, however this ends."""
    with open_folder(out, entries.start_files) as folder, open_journal(folder) as journal:
        ledger = _Ledger(folder, run, listener)
        try:
            with (
                contextlib.suppress(KeyboardInterrupt),
                open_pool(options, listener.on_compiling) as pool,
            ):
                _Batch(entries, options, pool, journal, ledger).run()
        finally:
            ledger.write_reports()
    return ledger.run


class _Ledger:
    """The results in the order of the input, and reports that are never far behind."""

    def __init__(self, folder: ResultsFolder, run: Run, listener: Listener) -> None:
        self.folder, self.is_complete = folder, False
        self._heading, self._listener = run, listener
        self._results: dict[int, Result] = {}
        self._reports_due = 0.0

    @property
    def run(self) -> Run:
        results = tuple(result for _, result in sorted(self._results.items()))
        return replace(self._heading, results=results, complete=self.is_complete)

    def enter(self, position: int, result: Result, *, is_recalled: bool = False) -> None:
        self._results[position] = result
        self._listener.on_result(result, is_recalled)

    def refresh_reports(self) -> None:
        if (start := time.monotonic()) >= self._reports_due:
            self.write_reports()
            self._reports_due = start + _REST_BETWEEN_REPORTS * (time.monotonic() - start)

    def write_reports(self) -> None:
        if self._results:
            for name, content in reports_of(self.run).items():
                write_atomically(self.folder.claim(name, content), content)


class _Batch:
    def __init__(
        self,
        entries: Entries,
        options: Options,
        pool: WorkerPool,
        journal: Journal,
        ledger: _Ledger,
    ) -> None:
        self._options, self._pool, self._journal, self._ledger = options, pool, journal, ledger
        self._unread = enumerate(entries)
        self._waiting: deque[tuple[int, Entry]] = deque()
        self._running: dict[Ticket, tuple[int, Entry]] = {}

    def run(self) -> None:
        is_timed_here = self._options.measure and not self._options.scheduler
        while (fresh := self._start_searches()) or self._running:
            self._read_ahead(len(fresh))
            self._ledger.refresh_reports()
            if is_timed_here and fresh:
                self._pool.wait_for_round(fresh, self._options.seconds)
            else:
                self._pool.wait_for_any(self._running)
            for ticket in [each for each in self._running if each.done()]:
                position, entry = self._running.pop(ticket)
                self._ledger.enter(position, self._finish(entry, ticket))
        self._journal.remove_outdated(self._ledger.run.results)
        self._ledger.is_complete = True

    def _start_searches(self) -> list[Ticket]:
        free = self._pool.capacity() - len(self._running)
        self._read_ahead(free)
        count = min(free, len(self._waiting))
        # The last functions share the spare cores, unless the run is meant to be repeatable.
        can_share = self._options.seconds and not self._options.scheduler
        tickets = []
        for _ in range(count):
            position, entry = self._waiting.popleft()
            jobs = weighted_jobs(entry.plan, free // count if can_share else 1)
            task = partial(search_in_turn, jobs, self._options.model_settings)
            tickets.append(self._pool.submit(task, self._options.patience))
            self._running[tickets[-1]] = position, entry
        return tickets

    def _read_ahead(self, count: int) -> None:
        while len(self._waiting) < count and (following := next(self._unread, None)):
            position, entry = following
            if isinstance(entry, Result):
                self._ledger.enter(position, entry)
                continue
            entry = replace(entry, output=self._ledger.folder.free_name(entry.output))
            if result := self._journal.recall(entry.output, entry.key):
                result = replace(result, file=entry.file, aliases=entry.aliases)
                self._ledger.enter(position, result, is_recalled=True)
                continue
            if earlier := self._journal.to_build_on(entry.output):
                file = self._ledger.folder.path / entry.output
                entry = replace(entry, plan=with_earlier(entry.plan, earlier, file))
            self._waiting.append((position, entry))

    def _finish(self, entry: Entry, ticket: Ticket) -> Result:
        """After a failure the next run tries again."""
        try:
            outcomes, failure = self._pool.answer(ticket)
            ending = summarize(entry.plan, outcomes, entry.builds)
            if failure and not ending.winners:
                raise failure
            if ending.result.interrupted:
                raise KeyboardInterrupt
            result = replace(self._saved(entry, ending), file=entry.file, aliases=entry.aliases)
            result = with_target_as(entry.searched_build, result)
        except Exception as error:
            self._pool.capacity()  # raises if it is the cluster that failed, not this function
            return replace(
                Result.failure(entry.plan.name, entry.file, error), aliases=entry.aliases
            )
        self._journal.record(entry.output, UNFINISHED if failure else entry.key, result)
        return result

    def _saved(self, entry: Entry, ending: Ending) -> Result:
        try:
            draft = output_for(ending.plan, Path(entry.output).suffix, ending.winners)
        except UnsupportedError as error:
            return replace(ending.result, not_written=str(error))
        draft.save(self._ledger.folder.claim(entry.output, draft.content))
        return replace(ending.result, output=entry.output)
