"""The seam between searches and the place where they run: any `concurrent.futures.Executor`."""

import contextlib
import pickle
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from stoke.batch.workers import Reply, WorkerError, Workers
from stoke.isa.errors import InputError
from stoke.options import Options
from stoke.search.engine.build import load_engine

Ticket = Future[Reply]

_LOOK_UP_SECONDS = 2.0


@dataclass(frozen=True)
class Pool:
    executor: Executor
    run: Callable[[bytes, float], Reply]
    capacity: Callable[[], int]  # searches at once; raises `InputError` if none can run any more

    def submit(self, task: Callable[..., object], patience: float) -> Ticket:
        """The task takes a listener, and holds all that it needs: workers read no file of ours."""
        return self.executor.submit(self.run, pickle.dumps(task), patience)

    def answer(self, ticket: Ticket) -> Any:
        """Of a ticket that is done. Raises `InputError` if its search failed."""
        if ticket.cancelled() or ticket.exception():
            cause = "it was cancelled" if ticket.cancelled() else ticket.exception()
            raise WorkerError(f"its search was lost: {cause}")
        if isinstance(reply := ticket.result(), InputError):
            raise reply
        return pickle.loads(reply)

    def wait_for_any(self, tickets: Collection[Ticket]) -> None:
        while not wait(tickets, _LOOK_UP_SECONDS, FIRST_COMPLETED).done:
            self.capacity()

    def wait_for_round(self, tickets: Collection[Ticket], seconds: float | None) -> None:
        """Waits for searches that began together, but for a straggler only as long again."""
        start = time.monotonic()
        self.wait_for_any(tickets)
        first = time.monotonic() - start
        wait(tickets, 2 * max(first, seconds or 0) + _LOOK_UP_SECONDS - first)


@contextlib.contextmanager
def open_pool(options: Options, on_compiling: Callable[[], None]) -> Iterator[Pool]:
    """Local processes, or the cluster that the options name."""
    if options.scheduler:
        from stoke.batch.cluster import cluster_pool

        with cluster_pool(options.scheduler) as pool:
            yield pool
        return
    load_engine(on_compiling)  # once, rather than in every worker
    workers = Workers()
    with ThreadPoolExecutor(options.cores) as executor, contextlib.closing(workers):
        yield Pool(executor, workers.run, lambda: options.cores)
