"""A batch: searches in a pool, and the timing and saving of their results in this process.

A search on the same core would spoil a timing. Local searches therefore run in rounds, and each
round's finds are timed while the workers rest.
"""

import contextlib
import hashlib
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from stoke.batch.bench import Bench
from stoke.batch.builds import with_target_as
from stoke.batch.entries import Entries, Entry
from stoke.batch.files import InputFile
from stoke.batch.folder import ResultsFolder, open_folder
from stoke.batch.journal import UNFINISHED, Journal, open_journal
from stoke.batch.pool import Ticket, WorkerPool, open_pool
from stoke.batch.whole import WholeFile
from stoke.isa.errors import UnsupportedError
from stoke.options import Options
from stoke.pipeline.budget import search_in_turn, weighted_jobs
from stoke.pipeline.outputs import Ending, output_for
from stoke.pipeline.start import with_earlier
from stoke.pipeline.summarize import summarize
from stoke.report.files import reports_of
from stoke.report.run import Run, WrittenFile
from stoke.result import Result, Status, cause_of
from stoke.write.atomic import write_atomically

_REST_BETWEEN_REPORTS = 30  # times as long as they last took to write


@dataclass(frozen=True)
class Listener:
    """`on_result` also learns whether the result is from an earlier run."""

    on_result: Callable[[Result, bool], None] = lambda result, is_recalled: None
    on_compiling: Callable[[], None] = lambda: None
    on_bench: Callable[[str], None] = lambda file: None


def run_batch(
    entries: Entries,
    options: Options,
    out: Path,
    run: Run,
    listener: Listener,
    bench: Bench | None = None,
) -> Run:
    """`run` with its results. The reports hold whatever was finished, however this ends."""
    with open_folder(out, entries.inputs) as folder, open_journal(folder) as journal:
        for name in entries.whole_names.values():
            folder.require_free(name)
        reporter = _Reporter(folder, run, listener)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                with open_pool(options, listener.on_compiling) as pool:
                    unwritten = _Batch(entries, options, pool, journal, reporter, bench).run()
                for whole in unwritten:
                    reporter.write_whole(whole, bench)
                reporter.complete(entries.whole_names)
        finally:
            reporter.write_reports()
    return reporter.run


class _Reporter:
    """The results in the order of the input, and reports that are never far behind."""

    def __init__(self, folder: ResultsFolder, run: Run, listener: Listener) -> None:
        self.folder, self.is_complete = folder, False
        self._heading, self._listener = run, listener
        self._results: dict[int, Result] = {}
        self._files: list[WrittenFile] = []
        self._reports_due = 0.0

    @property
    def run(self) -> Run:
        results = tuple(result for _, result in sorted(self._results.items()))
        files = tuple(sorted(self._files, key=lambda each: each.file))
        return replace(self._heading, results=results, files=files, complete=self.is_complete)

    def enter(self, position: int, result: Result, *, is_recalled: bool = False) -> None:
        self._results[position] = result
        self._listener.on_result(result, is_recalled)

    def write_whole(self, whole: WholeFile, bench: Bench | None) -> None:
        file, speedup = whole.source.file, None
        try:
            if bench and whole.patches:
                self._listener.on_bench(file)
                speedup = whole.judge(bench)
            whole.save(partial(self.folder.claim, whole.output))
        except Exception as error:
            self._files.append(WrittenFile(file, None, error=cause_of(error)))
            return
        for position, reason in whole.left_out.items():
            self._results[position] = replace(self._results[position], left_out=reason)
        names = tuple(self._results[position].name for position in sorted(whole.patches))
        self._files.append(WrittenFile(file, whole.output, names, speedup))

    def complete(self, whole_names: Mapping[InputFile, str]) -> None:
        """No build may go on with the earlier file of an input that now fails."""
        failed = {each.file for each in self._results.values() if each.status is Status.ERROR}
        failed |= {each.file for each in self._files if each.error}
        written = {each.output for each in self._files}
        for file, name in whole_names.items():
            if file.name in failed and name not in written and self.folder.is_free(name):
                (self.folder.path / name).unlink(missing_ok=True)
        self.is_complete = True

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
        reporter: _Reporter,
        bench: Bench | None,
    ) -> None:
        self._options, self._pool, self._journal, self._reporter = options, pool, journal, reporter
        self._unread, self._bench = enumerate(entries), bench
        self._unwritten: list[WholeFile] = []
        self._checked: set[bytes] = set()
        self._waiting: deque[tuple[int, Entry]] = deque()
        self._running: dict[Ticket, tuple[int, Entry]] = {}

    def run(self) -> list[WholeFile]:
        """Returns the files that are yet to be written. A benchmark waits for the cores."""
        is_timed_here = self._options.measure and not self._options.scheduler
        while (fresh := self._start_searches()) or self._running:
            self._read_ahead(len(fresh))
            self._reporter.refresh_reports()
            if is_timed_here and fresh:
                self._pool.wait_for_round(fresh, self._options.seconds)
            else:
                self._pool.wait_for_any(self._running)
            for ticket in [each for each in self._running if each.done()]:
                position, entry = self._running.pop(ticket)
                self._reporter.enter(position, self._finish(position, entry, ticket))
        self._journal.remove_outdated(self._reporter.run.results)
        return self._unwritten

    def _write_finished(self) -> None:
        """Before another file is opened, so that few are held at a time."""
        busy = {entry.whole for _, entry in (*self._waiting, *self._running.values())}
        for whole in [each for each in self._unwritten if each not in busy]:
            if not (self._bench and whole.patches):
                self._unwritten.remove(whole)
                self._reporter.write_whole(whole, None)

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
                self._reporter.enter(position, entry)
                continue
            if isinstance(entry, WholeFile):
                self._write_finished()
                self._unwritten.append(entry)
                continue
            if self._bench and entry.whole:
                entry.whole.try_bench(self._bench)
            entry = replace(entry, output=self._reporter.folder.free_name(entry.output))
            if recalled := self._journal.recall(entry.output, entry.key):
                result, winners = recalled
                if entry.whole:
                    entry.whole.add(position, entry.plan, winners)
                result = replace(result, file=entry.file, aliases=entry.aliases)
                self._reporter.enter(position, result, is_recalled=True)
                continue
            if earlier := self._journal.to_build_on(entry.output):
                file = self._reporter.folder.path / entry.output
                entry = replace(entry, plan=with_earlier(entry.plan, earlier, file))
            self._waiting.append((position, entry))

    def _finish(self, position: int, entry: Entry, ticket: Ticket) -> Result:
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
        self._journal.record(
            entry.output, UNFINISHED if failure else entry.key, result, ending.winners
        )
        if entry.whole:
            entry.whole.add(position, ending.plan, ending.winners)
        return result

    def _saved(self, entry: Entry, ending: Ending) -> Result:
        try:
            draft = output_for(ending.plan, Path(entry.output).suffix, ending.winners)
        except UnsupportedError as error:
            return replace(ending.result, not_written=str(error))
        if (digest := hashlib.sha256(draft.content).digest()) in self._checked:
            draft = replace(draft, check=lambda _: None)  # each function that stays gives one text
        draft.save(self._reporter.folder.claim(entry.output, draft.content))
        self._checked.add(digest)
        return replace(ending.result, output=entry.output)
