"""Puts queries to Z3 under one budget."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from copy import copy

from stoke.isa.bitvector.expr import Expr, variables
from stoke.validate.smt.backend import RunningQuery, Satisfiability, SolverResult
from stoke.validate.smt.smtlib import Query, bit_vector_query, symbol_for
from stoke.validate.verdict import Budget, Meter

# Is given a file name and the SMT-LIB text of each query.
QueryObserver = Callable[[str, str], None]

_POLL_SECONDS = 0.01
_PATIENCE_SECONDS = 0.08  # for a cancelled query; after that it is left to end by itself
_WORK_PER_SECOND = 1_000_000  # a slow rate: some of what Z3 does is hardly counted as work
_WEIGHTS = {"QF_LIA": 10, "QF_NIA": 20}  # how much longer a unit takes than over bit-vectors
_LEAST_WORK = 10_000  # charged for a query, so that any budget of work ends


class Stopped(Exception):
    """The check cannot go on. The message says why."""


class OutOfBudget(Stopped):
    """It might, with more time or work."""


class Exhausted(Exception):
    """One attempt has had its share of the budget."""


class Solver:
    def __init__(self, budget: Budget) -> None:
        self.started = time.monotonic()
        self._interruption = threading.Event()
        self._whole: Solver | None = None  # whose share this is
        self.on_query: QueryObserver | None = None
        self._budget = budget
        self._deadline = math.inf if budget.seconds is None else self.started + budget.seconds
        self._work_left = math.inf if budget.work is None else budget.work
        self._file_names: dict[tuple[Query, str], str] = {}

    @property
    def is_interrupted(self) -> bool:
        return self._interruption.is_set()

    def interrupt(self) -> None:
        """From any thread."""
        self._interruption.set()

    def share(self, part: float) -> "Solver":
        """One that may spend this part of what is left. It is interrupted along with this one."""
        share, now = copy(self), time.monotonic()
        share._deadline = now + part * (self._deadline - now)
        share._work_left, share._whole = part * self._work_left, self
        return share

    def checkpoint(self) -> None:
        """Raises `Stopped` if it is time to."""
        if self.is_interrupted:
            raise Stopped("interrupted")
        if time.monotonic() >= self._deadline:
            raise OutOfBudget(f"the solver timed out after {self._budget.seconds:.3g} s")
        if self._work_left <= 0:
            raise OutOfBudget(f"the solver used up its {self._budget.work:,} units of work")

    def meter(self, effort: float) -> Meter:
        """Raises `Exhausted` past `effort`."""
        spent = 0

        def spend(work: int) -> None:
            nonlocal spent
            spent += work
            self._charge(work)
            self.checkpoint()
            if spent > effort:
                raise Exhausted

        return spend

    def solve(self, query: Query, effort: float, label: str) -> SolverResult:
        """Spends about `effort` units of work at most. `label` goes into the query's file name."""
        self.checkpoint()
        if query.is_absurd:
            answer = SolverResult(Satisfiability.UNSAT, {}, 0)
        else:
            deadline = self._deadline
            if self._budget.seconds is not None:
                deadline = min(deadline, time.monotonic() + 0.1 + effort / _WORK_PER_SECOND)
            weight = _WEIGHTS.get(query.logic, 1)
            allowed = math.ceil(min(effort, self._work_left, 2**63) / weight)
            answer = self._await(RunningQuery(query, allowed), deadline)
            self._charge(max(answer.work * weight, _LEAST_WORK))
        self.report(query, label, answer.status)
        return answer

    def satisfy(self, conditions: Iterable[Expr], effort: float, label: str) -> SolverResult:
        """As `solve`, with the model by the variables' names."""
        roots = list(conditions)
        answer = self.solve(bit_vector_query(roots), effort, label)
        return SolverResult(answer.status, values_in(answer, roots), answer.work)

    def report(self, query: Query, label: str, status: Satisfiability | None = None) -> None:
        if self.on_query:
            number = len(self._file_names)
            name = self._file_names.setdefault((query, label), f"{number:03}-{label}.smt2")
            self.on_query(name, f"; Z3 answered: {status}\n{query}" if status else str(query))

    def _charge(self, work: int) -> None:
        self._work_left -= work
        if self._whole:
            self._whole._charge(work)

    def _await(self, run: RunningQuery, deadline: float) -> SolverResult:
        try:
            while not (run.answer.done() or self.is_interrupted or time.monotonic() >= deadline):
                wait([run.answer], _POLL_SECONDS)
        finally:  # Ctrl-C, too, must stop Z3
            given_up = time.monotonic() + _PATIENCE_SECONDS
            while not run.answer.done() and time.monotonic() < given_up:
                run.cancel()
                wait([run.answer], _POLL_SECONDS)
        return (
            run.answer.result()
            if run.answer.done()
            else SolverResult(Satisfiability.UNKNOWN, {}, 0)
        )


def values_in(answer: SolverResult, terms: Iterable[Expr]) -> dict[str, int]:
    """What the model says of the variables of `terms`, by name."""
    if not answer.model:
        return {}
    return {each.name: answer.model.get(symbol_for(each), 0) for each in variables(terms)}
