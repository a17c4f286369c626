"""Counterexample-guided search: the loop that joins the workers and the prover.

Each worker is a thread, and so is the prover: both spend their time in native code, without the
GIL. Workers go on from whatever passes the tests, so a slow proof holds up nothing, and a
counterexample reaches them as a new test case.
"""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from stoke.isa.code.admission import objection
from stoke.isa.code.goal import Costs
from stoke.isa.code.job import Job
from stoke.isa.cost.simulator import load_simulation
from stoke.isa.errors import UnsupportedError
from stoke.llm.conversation import Conversation
from stoke.llm.settings import ModelSettings
from stoke.pipeline.interpreter import tuned_interpreter
from stoke.pipeline.proof_queue import Finalist, ProofQueue
from stoke.result import ModelUse
from stoke.search.attempts import Attempt, ProofStatus
from stoke.search.candidates import Candidate
from stoke.search.state import Context, SearchState
from stoke.search.statistics import SearchStatistics, StopReason, total
from stoke.search.worker import Worker
from stoke.validate.verdict import Budget

__all__ = ["Finalist", "Findings", "Progress", "superoptimize"]

_TICK = 0.05
_NAP = 0.01
_PROVER_HEAD_START = 0.05  # its first proof is mostly Python, which would share the GIL three ways
_SECONDS_TO_SETTLE = 1.0  # enough to try every single instruction
_SINGLE_INSTRUCTION_LATENCY = 4
_LEAST_WORK = 2_000_000  # of the solver, which does about as many units a second as a chain steps


@dataclass(frozen=True)
class Findings:
    """`finalists` are proved, the model's best first; some may be no better than the target."""

    finalists: tuple[Finalist, ...]
    statistics: SearchStatistics
    attempts: tuple[Attempt, ...] = ()
    model: ModelUse | None = None

    @property
    def interrupted(self) -> bool:
        return self.statistics.stop is StopReason.INTERRUPTED


@dataclass(frozen=True)
class Progress:
    stage: str  # "compiling", on the first run only, or "searching"
    seconds: float
    proposals: int
    best: Costs | None
    finalists: tuple[Finalist, ...] = ()  # proved so far


@tuned_interpreter()
def superoptimize(
    job: Job,
    on_progress: Callable[[Progress], None] | None = None,
    model: ModelSettings | None = None,
) -> Findings:
    """On Ctrl-C it returns what is proved so far."""
    search = Cegis(job, on_progress or (lambda _: None))
    conversation = search.workers[0].add(partial(Conversation, model)) if model else None
    findings = search.run()
    return replace(findings, model=conversation.use) if conversation else findings


class Cegis:
    def __init__(self, job: Job, on_progress: Callable[[Progress], None]) -> None:
        self._job, self._on_progress = job, on_progress
        self._state = state = SearchState(job)
        self._queue, seeds = ProofQueue(state), random.Random(job.seed)
        self._prover_has_begun = threading.Event()
        self.workers = [
            Worker(Context(state, index, seeds.getrandbits(64)))
            for index in range(job.budget.threads)
        ]

    def run(self) -> Findings:
        """Raises `UnsupportedError` if every strategy gave up without a candidate."""
        try:
            self._start()
            is_repeatable = self._job.budget.iterations is not None and len(self.workers) == 1
            stop = self._take_turns() if is_repeatable else self._run_in_threads()
        except KeyboardInterrupt:
            stop = StopReason.INTERRUPTED
        state, finalists = self._state, self._queue.finalists()
        statistics = replace(
            total([each.statistics() for each in self.workers], in_parallel=True),
            refuted=self._queue.refuted,
            undecided=self._queue.undecided,
            finalists=len(finalists),
            elapsed=round(state.clock(), 3),
            history=tuple(self._queue.history),
            stop=stop,
            errors=tuple(f"{name} crashed: {error}" for name, error in state.crashed.items()),
        )
        has_tried = state.attempts or any(each.origin != "target" for each in state.pool.ranked)
        if stop is StopReason.EXHAUSTED and state.gave_up and not (has_tried or state.crashed):
            raise UnsupportedError("; ".join(dict.fromkeys(state.gave_up.values())))
        attempts = (a.as_attempt() if isinstance(a, Candidate) else a for a in state.attempts)
        return Findings(finalists, statistics, tuple(attempts))

    def _start(self) -> None:
        job, state = self._job, self._state

        def on_compile() -> None:
            compiling_since.append(time.monotonic())
            self._on_progress(Progress("compiling", 0.0, 0, None))

        state.started, compiling_since = time.monotonic(), list[float]()
        load_simulation(on_compile)
        self._queue.start()
        for worker in self.workers:
            worker.load(on_compile)
        if compiling_since:
            state.started += time.monotonic() - compiling_since[0]
        state.target.status = ProofStatus.PROVED
        for known in (state.target, *(Candidate(job, *each) for each in job.inherited)):
            if not objection(job, known.program):
                state.pool.add(known, is_root=True)
        self.workers[0].poll()
        if job.budget.iterations is not None:
            self._report_progress()
            self._await_attempts()  # first, since workers that count iterations wait for nobody

    def _await_attempts(self) -> None:
        while not self._state.is_interrupted:
            self.workers[0].poll()
            if not self._queue.judge_awaited(self._budget_left()):
                if not self.workers[0].pending:
                    return
                time.sleep(_NAP)

    def _budget_left(self) -> Budget:
        budget = self._job.budget
        if budget.iterations is not None:
            return Budget(work=max(_LEAST_WORK, budget.iterations))
        return Budget(seconds=budget.amount - self._state.clock())

    def _take_turns(self) -> StopReason:
        """In one thread and with no look at the clock, so that a seed gives one result."""
        (worker,), next_proof = self.workers, 0
        while not (stop := self._advance(worker)):
            self._queue.judge_awaited(self._budget_left())
            if (steps := worker.context.counters.steps) >= next_proof:
                self._queue.judge_next(Budget(work=_LEAST_WORK))
                next_proof = steps + min(int(self._job.budget.amount) // 20, 500_000)
            self._report_progress()
        self._queue.finish(self._budget_left)
        return stop

    def _run_in_threads(self) -> StopReason:
        with ThreadPoolExecutor(len(self.workers) + 1, "stoke") as threads:
            workers = [threads.submit(self._work, each) for each in self.workers]
            prover = threads.submit(self._prove, workers)
            running: list[Future[Any]] = [*workers, prover]
            try:
                while (waited := wait(running, _TICK, FIRST_EXCEPTION)).not_done:
                    for each in waited.done:
                        each.result()
                    self._report_progress()
                prover.result()
                return workers[0].result()
            finally:
                self._queue.interrupt()
                while not wait([prover], _NAP).done:
                    self._queue.interrupt()

    def _work(self, worker: Worker) -> StopReason:
        self._prover_has_begun.wait(_PROVER_HEAD_START)
        while not (stop := self._advance(worker)):
            pass
        return stop

    def _advance(self, worker: Worker) -> StopReason | None:
        """Runs one round, or says why there is none."""
        state, budget, done = self._state, self._job.budget, worker.context.counters.steps
        if state.is_interrupted:
            return StopReason.INTERRUPTED
        if budget.iterations is not None:
            steps, spent = budget.iterations // budget.threads - done, StopReason.ITERATIONS
        elif self._is_minimal():
            return StopReason.MINIMAL
        else:
            state.deadline = budget.amount - self._queue.reserve(budget.amount)
            clock = state.clock()
            steps, spent = int((state.deadline - clock) * max(done / clock, 1000)), StopReason.TIME
        if steps <= 0:
            return spent
        if not worker.round(steps):
            if not worker.pending:
                return StopReason.EXHAUSTED
            time.sleep(_NAP)
        return None

    def _is_minimal(self) -> bool:
        """Whether one quick instruction, or none, has stood as the best for a while."""
        best, since = self._state.best.costs, self._queue.history[-1][0]
        is_single = best.instructions <= 1 and best.latency <= _SINGLE_INSTRUCTION_LATENCY
        has_stood = self._state.clock() - since > _SECONDS_TO_SETTLE
        is_allowed = self._state.best.program.features <= self._job.features
        return is_single and has_stood and is_allowed and not self.workers[0].pending

    def _prove(self, workers: list[Future[StopReason]]) -> None:
        queue, has_changed = self._queue, self._state.pool.has_changed
        while not all(each.done() for each in workers):
            has_changed.clear()
            has_judged = queue.judge_awaited(left := self._budget_left()) or queue.judge_next(left)
            self._prover_has_begun.set()
            if not has_judged:
                has_changed.wait(_NAP)
        queue.finish(self._budget_left)
        self._await_attempts()

    def _report_progress(self) -> None:
        state = self._state
        proposals = sum(each.context.counters.proposals for each in self.workers)
        best = None if state.best is state.target else state.best.costs
        self._on_progress(
            Progress("searching", state.clock(), proposals, best, self._queue.finalists())
        )
