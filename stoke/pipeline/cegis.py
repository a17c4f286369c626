"""The loop that joins search and proof.

Each chain is a thread, and so is the prover: both spend their time in native code, without the
GIL. Chains go on from whatever passes the tests, so a slow proof holds up nothing, and a
counterexample reaches them as a new test case. The prover's thread also keeps the door through
which a person's or a model's attempts come in.
"""

import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from stoke.isa.code.goal import Costs
from stoke.isa.code.job import Job
from stoke.isa.errors import UnsupportedError
from stoke.llm.conversation import Conversation
from stoke.llm.settings import ModelSettings
from stoke.pipeline.attempts import Door
from stoke.pipeline.proof_queue import Finalist, ProofQueue
from stoke.result import Attempt, ModelUse
from stoke.search.candidates import Standing
from stoke.search.engine.build import Engine, load_engine
from stoke.search.problem import Problem
from stoke.search.statistics import SearchStatistics, StopReason
from stoke.search.worker import Worker
from stoke.validate.verdict import Budget

__all__ = ["Finalist", "Findings", "Progress", "superoptimize"]

_TICK = 0.05
_SWITCH_INTERVAL = 0.0003
_NAP = 0.01
_LAST_PROOFS_SHARE = 0.06  # of the time, kept for proving what the chains found last
_SECONDS_TO_SETTLE = 1.0  # enough to try every single instruction
_CASES_PER_SECOND = 400
_ITERATIONS_PER_CASE = 64
_WORK_PER_ITERATION = 1  # the solver does about as many units a second as a chain proposals
_LEAST_WORK = 2_000_000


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


def superoptimize(
    job: Job,
    on_progress: Callable[[Progress], None] | None = None,
    model: ModelSettings | None = None,
) -> Findings:
    """On Ctrl-C it returns what is proved so far."""
    return Run(job, on_progress or (lambda _: None), model).findings()


@contextmanager
def _quick_switches() -> Iterator[None]:
    """A chain needs the GIL only for moments, and should not wait a whole turn for each."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


class Run:
    def __init__(
        self,
        job: Job,
        on_progress: Callable[[Progress], None],
        model: ModelSettings | None = None,
    ) -> None:
        self._job, self._on_progress = job, on_progress
        self.problem = Problem(job)
        self._workers: list[Worker] = []
        self._starts = list(job.starts)
        self._door: Door | None = None
        self._conversation = Conversation(model, job) if model else None
        self._stop = threading.Event()

    def findings(self) -> Findings:
        proof_queue, interrupted, started = None, False, time.monotonic()
        try:
            announce = partial(self._on_progress, Progress("compiling", 0.0, 0, None))
            engine = load_engine(announce, vectors=self.problem.uses_vectors)
            started = time.monotonic()
            self.proof_queue = proof_queue = ProofQueue(self.problem, self._job.seed, started)
            self._door = Door(self.problem, proof_queue)
            self._search(engine, self._door)
        except KeyboardInterrupt:
            interrupted = True
        workers, conversation = self._workers, self._conversation
        finalists = proof_queue.finalists() if proof_queue else ()
        history = proof_queue.history if proof_queue else []
        statistics = SearchStatistics(
            proposals=int(sum(each.proposals for each in workers)),
            evaluated=int(sum(each.evaluated for each in workers)),
            seconds=sum(each.walking_seconds for each in workers) / max(1, len(workers)),
            refuted=proof_queue.refuted if proof_queue else 0,
            undecided=proof_queue.undecided if proof_queue else 0,
            finalists=len(finalists),
            enumerated=int(sum(each.enumerated for each in workers)),
            elapsed=time.monotonic() - started,
            history=tuple((round(at, 3), round(score, 3)) for at, score in history),
            stop=StopReason.INTERRUPTED if interrupted else None,
        )
        return Findings(
            finalists,
            statistics,
            attempts=self._door.attempts() if self._door else (),
            model=conversation.use if conversation else None,
        )

    def _search(self, engine: Engine, door: Door) -> None:
        job, problem = self._job, self.problem
        known = list(job.inherited)
        if problem.simplified and problem.allows(problem.simplified):
            known.append((problem.simplified, "simplification"))
        most_cases = int(min(job.budget.seconds or 0, 10) * _CASES_PER_SECOND)
        if job.budget.iterations is not None:
            most_cases = job.budget.iterations // _ITERATIONS_PER_CASE
        try:
            problem.prepare(engine, job.seed, self.proof_queue.examples, most_cases)
        except UnsupportedError:
            if not (known or job.starts or self._conversation):
                raise
            for program, origin in known:
                self.proof_queue.judge_attempt(program, origin, self._budget_left())
            self._hear_out(door)
            return
        rng = random.Random(job.seed)
        self._workers = [
            Worker(problem, rng.getrandbits(64), job.engine) for _ in range(job.budget.threads)
        ]
        self._workers[0].adopt(problem.target, "target", Standing.PROVED)
        for program, origin in known:
            self._workers[0].adopt(program, origin)
        if job.budget.iterations is not None:
            self._report_progress()
            self._hear_out(door)  # first, since chains that count iterations wait for nobody
        if job.budget.iterations is not None and job.budget.threads == 1:
            self._take_turns(job.budget.iterations)
        else:
            self._run_in_threads(door)

    def _attend(self, door: Door) -> bool:
        """Takes the next attempt from outside a step further. Whether there was one."""
        if self._starts:
            door.submit(self._starts.pop(0), "start", self._budget_left())
            return True
        return bool(self._conversation and self._conversation.advance(door, self._budget_left()))

    def _expects_attempts(self) -> bool:
        return bool(self._starts or (self._conversation and self._conversation.is_open))

    def _hear_out(self, door: Door) -> None:
        while self._expects_attempts() and not self._stop.is_set():
            if not self._attend(door):
                time.sleep(_NAP)

    def _budget_left(self) -> Budget:
        job = self._job
        if job.budget.iterations is not None:
            return Budget(work=max(_LEAST_WORK, job.budget.iterations * _WORK_PER_ITERATION))
        return Budget(seconds=(job.budget.seconds or 0) - self.proof_queue.clock())

    def _take_turns(self, iterations: int) -> None:
        """In one thread and with no look at the clock, so that a seed gives one result."""
        (worker,) = self._workers
        next_proof = 0
        while worker.iterations < iterations:
            worker.round(iterations - worker.iterations)
            if worker.iterations >= next_proof:
                self.proof_queue.judge_next(Budget(work=_LEAST_WORK))
                next_proof = worker.iterations + min(iterations // 20, 500_000)
            self._report_progress()
        self.proof_queue.finish(self._budget_left)

    def _run_in_threads(self, door: Door) -> None:
        with _quick_switches(), ThreadPoolExecutor(len(self._workers) + 1, "stoke") as pool:
            try:
                chains = [pool.submit(self._explore, each) for each in self._workers]
                prover = pool.submit(self._prove, door, chains)
                while wait([*chains, prover], _TICK, FIRST_EXCEPTION).not_done:
                    for each in (*chains, prover):
                        if each.done():
                            each.result()
                    self._report_progress()
                for each in (*chains, prover):
                    each.result()
            finally:
                self.stop()
                while not wait([prover], _NAP).done:
                    self.proof_queue.interrupt()

    def stop(self) -> None:
        self._stop.set()
        self.proof_queue.interrupt()

    def _explore(self, worker: Worker) -> None:
        while not self._stop.is_set() and (steps := self._steps_left(worker)) > 0:
            worker.round(steps)

    def _steps_left(self, worker: Worker) -> int:
        job, clock = self._job, self.proof_queue.clock()
        if job.budget.iterations is not None:
            return job.budget.iterations // job.budget.threads - worker.iterations
        seconds = job.budget.seconds or 0
        has_settled = self.proof_queue.has_settled(min(seconds, _SECONDS_TO_SETTLE))
        if has_settled and not self._expects_attempts():
            return 0
        reserved = _LAST_PROOFS_SHARE * seconds if self.proof_queue.has_work() else 0
        pace = max(worker.iterations / clock, 1000)
        return int((seconds - reserved - clock) * pace)

    def _prove(self, door: Door, chains: list[Future[None]]) -> None:
        news = self.problem.finds.news
        while not (self._stop.is_set() or all(each.done() for each in chains)):
            news.clear()
            if not (self._attend(door) or self.proof_queue.judge_next(self._budget_left())):
                news.wait(_NAP)
        if not self._stop.is_set():
            self.proof_queue.finish(self._budget_left)
            self._hear_out(door)

    def _report_progress(self) -> None:
        proposals = sum(each.proposals for each in self._workers)
        leader = self.proof_queue.leader
        self._on_progress(
            Progress(
                "searching",
                self.proof_queue.clock(),
                proposals,
                leader.costs if leader else None,
                self.proof_queue.finalists(),
            )
        )
