"""Runs searches in local processes or on a cluster, through any `concurrent.futures.Executor`."""

import contextlib
import pickle
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from stoke.batch.cluster import open_cluster
from stoke.batch.workers import WorkerError, WorkerReply, Workers, run_here
from stoke.isa.cost.simulator import load_simulation
from stoke.isa.errors import InputError
from stoke.options import Options
from stoke.pipeline.budget import JobOutcome
from stoke.pipeline.cegis import Findings
from stoke.search.engine.build import load_engine

Ticket = Future[WorkerReply]

_LOOK_UP_SECONDS = 2.0


@dataclass(frozen=True)
class WorkerPool:
    executor: Executor
    run: Callable[[bytes, float], WorkerReply]
    capacity: Callable[[], int]  # searches at once; raises `InputError` if none can run any more

    def submit(self, task: Callable[..., object], patience: float) -> Ticket:
        """The task takes a listener, and holds all that it needs: workers read no file of ours."""
        return self.executor.submit(self.run, pickle.dumps(task), patience)

    def answer(self, ticket: Ticket) -> tuple[list[JobOutcome], InputError | None]:
        """The outcomes of a ticket that is done, and the failure that cut them short, if any.

        Raises that failure if nothing was proved before it.
        """
        if ticket.cancelled() or ticket.exception():
            cause = "it was cancelled" if ticket.cancelled() else ticket.exception()
            raise WorkerError(f"its search was lost: {cause}")
        reply = ticket.result()
        outcomes: list[JobOutcome] = pickle.loads(reply.outcomes) if reply.outcomes else []
        if reply.failure:
            if not any(isinstance(each, Findings) and each.finalists for each in outcomes):
                raise reply.failure
            note = f"{reply.failure}; this is the best that was proved by then"
            outcomes = [with_error(e, note) if isinstance(e, Findings) else e for e in outcomes]
        return outcomes, reply.failure

    def wait_for_any(self, tickets: Collection[Ticket]) -> None:
        while not wait(tickets, _LOOK_UP_SECONDS, FIRST_COMPLETED).done:
            self.capacity()

    def wait_for_round(self, tickets: Collection[Ticket], seconds: float | None) -> None:
        """Waits for searches that began together, but for a straggler only as long again."""
        start = time.monotonic()
        self.wait_for_any(tickets)
        first = time.monotonic() - start
        wait(tickets, 2 * max(first, seconds or 0) + _LOOK_UP_SECONDS - first)


def with_error(findings: Findings, error: str) -> Findings:
    errors = (*findings.statistics.errors, error)
    return replace(findings, statistics=replace(findings.statistics, errors=errors))


@contextlib.contextmanager
def open_pool(
    options: Options, on_compiling: Callable[[], None] = lambda: None
) -> Iterator[WorkerPool]:
    """Local processes, or the cluster that the options name."""
    if options.scheduler:
        with open_cluster(options.scheduler) as (executor, capacity):
            yield WorkerPool(executor, run_here, capacity)
        return
    load_engine(on_compiling)  # once, rather than in every worker
    load_simulation(on_compiling)
    workers = Workers()
    with ThreadPoolExecutor(options.cores) as executor, contextlib.closing(workers):
        yield WorkerPool(executor, workers.run, lambda: options.cores)
