"""What the workers and the prover of one search share, and what each worker has to itself."""

import logging
import math
import random
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Self, TypeVar, cast

from stoke.isa.code.job import Job
from stoke.isa.errors import InputError
from stoke.isa.machine.state import State
from stoke.search.attempts import Attempt
from stoke.search.candidates import Candidate, CandidatePool
from stoke.search.statistics import Counters

_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())  # the result reports a crash; only `-v` shows its traceback
_Resource = TypeVar("_Resource")


class _Resources:
    def __init__(self) -> None:
        self._made: dict[object, Future[Any]] = {}

    def get(self, make: Callable[[Self], _Resource]) -> _Resource:
        """`make(self)`, called only once. Every caller gets its result, or its exception."""
        mine: Future[Any] = Future()
        if self._made.setdefault(make, mine) is mine:
            try:
                mine.set_result(make(self))
            except BaseException as error:
                mine.set_exception(error)
        return cast(_Resource, self._made[make].result())


class SearchState(_Resources):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job, self.pool = job, CandidatePool()
        self.target = Candidate(job, job.target, "target")
        self.best = self.target  # of those that are proved, by the model
        self.attempts: list[Candidate | Attempt] = []  # the latter never came to a program
        self.lemmas: deque[tuple[SearchState, Candidate]] = deque()  # of smaller jobs, to prove
        self.examples: list[State] = []  # inputs that meet the contract
        self.counterexamples: list[State] = []
        self.gave_up: dict[str, str] = {}  # why, for each part that is switched off
        self.crashed: dict[str, str] = {}
        self.started = time.monotonic()
        self.deadline = job.budget.seconds or math.inf  # for the workers; proofs get the rest
        self.is_interrupted = False

    def clock(self) -> float:
        return time.monotonic() - self.started

    def is_off(self, name: str) -> bool:
        return name in self.gave_up or name in self.crashed

    @contextmanager
    def contained(self, name: str) -> Iterator[None]:
        """An exception switches the part with this name off, and the search goes on."""
        try:
            yield
        except InputError as reason:
            _log.info("%s gave up: %s", name, reason)
            self.gave_up[name] = str(reason)
        except Exception as error:
            _log.exception("%s crashed", name)
            self.crashed[name] = f"{type(error).__name__}: {error}"


class Context(_Resources):
    """One worker's. Worker 0 runs whatever is to be done only once."""

    def __init__(self, state: SearchState, index: int = 0, seed: int = 0) -> None:
        super().__init__()
        self.state, self.pool, self.index = state, state.pool, index
        self.rng, self.counters = random.Random(seed), Counters()

    def progress(self) -> float:
        """The fraction of its budget that is spent. From 1 on, a strategy should return."""
        state, budget = self.state, self.state.job.budget
        if state.is_interrupted:
            return 1.0
        if budget.iterations is None:
            return state.clock() / state.deadline
        return self.counters.steps * budget.threads / budget.iterations
