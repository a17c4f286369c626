"""The one place that calls Z3."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from enum import StrEnum

import z3

from stoke.isa.bitvector.expr import Expr
from stoke.validate.smt.smtlib import Query, Script

_MEGABYTES = 300  # as Z3 counts them, which leaves out what the allocator keeps
_MOST_WORK = 2**32 - 1


class Satisfiability(StrEnum):
    UNSAT = "unsat"
    SAT = "sat"
    UNKNOWN = "unknown"
    TOO_BIG = "out of memory"


@dataclass(frozen=True)
class SolverResult:
    """`model` gives the value of each number or bit-vector, by its symbol."""

    status: Satisfiability
    model: dict[str, int]
    work: int


def lower(roots: Sequence[Expr], context: z3.Context | None = None) -> list[z3.BitVecRef]:
    """The Z3 term of each root, in which a variable is `z3.BitVec(name, width)`."""
    script = Script()
    holders = [f"(assert (= {name} {name}))" for name in map(script.term, roots)]
    parsed = z3.parse_smt2_string("\n".join(script.commands + holders), ctx=context)
    return [equation.arg(0) for equation in parsed]


class RunningQuery:
    """One query, in a thread and a context of its own.

    So the caller stays in Python, where Ctrl-C and the clock can reach it; no query's answer
    depends on an earlier one; and its memory is freed with it.
    """

    def __init__(self, query: Query, work: int) -> None:
        self.answer: Future[SolverResult] = Future()
        self._context: z3.Context | None = None
        self._is_cancelled = False
        self._lock = threading.Lock()
        threading.Thread(target=self._main, args=(query, work), name="z3").start()

    def cancel(self) -> None:
        """Z3 may miss a call that comes just as it starts: repeat it until there is an answer."""
        with self._lock:
            self._is_cancelled = True
            if self._context:
                z3.Z3_interrupt(self._context.ref())

    def _main(self, query: Query, work: int) -> None:
        context = z3.Context()
        try:
            self._solve(_solver_for(query.logic, context), query, min(work, _MOST_WORK))
        except z3.Z3Exception as error:
            if "memory" in str(error) or self._is_cancelled:
                self.answer.set_result(SolverResult(Satisfiability.TOO_BIG, {}, work))
            else:
                self.answer.set_exception(error)

    def _solve(self, solver: z3.Solver, query: Query, work: int) -> None:
        solver.set(ctrl_c=False, rlimit=work, max_memory=_MEGABYTES)
        solver.from_string(query.body)
        with self._lock:
            self._context = solver.ctx
        try:
            status = (
                Satisfiability.UNKNOWN
                if self._is_cancelled
                else Satisfiability(str(solver.check()))
            )
        finally:
            with self._lock:
                self._context = None
        if status is Satisfiability.UNKNOWN and "memory" in solver.reason_unknown():
            status = Satisfiability.TOO_BIG
        model = _values(solver.model()) if status is Satisfiability.SAT else {}
        statistics = solver.statistics()
        counted = "rlimit count" in statistics.keys()  # noqa: SIM118 (it is no dict)
        spent = statistics.get_key_value("rlimit count") if counted else 0
        self.answer.set_result(SolverResult(status, model, int(spent)))


def _solver_for(logic: str, context: z3.Context) -> z3.Solver:
    if logic not in ("QF_LIA", "QF_NIA"):
        return z3.SolverFor(logic, ctx=context)
    solver = z3.SimpleSolver(ctx=context)  # their own tactics are many times slower on ours
    solver.set(relevancy=0)
    return solver


def _values(model: z3.ModelRef) -> dict[str, int]:
    values = {symbol.name(): model[symbol] for symbol in model.decls()}
    numbers = (z3.BitVecNumRef, z3.IntNumRef)
    return {name: value.as_long() for name, value in values.items() if isinstance(value, numbers)}
