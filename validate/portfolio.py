"""The ladder: every step is tried with a little effort, then every step with more.

No step can tell beforehand how long it needs, so none may starve the others. A step's model counts
only if it breaks the obligation itself, since all but the last step forget something.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import islice

from stoke.isa.bitvector.expr import Expr
from stoke.isa.bitvector.operators import Op
from stoke.validate.concrete.guesses import guesses
from stoke.validate.smt.backend import Status
from stoke.validate.smt.smtlib import Query
from stoke.validate.smt.solver import Exhausted, Solver, Stopped, values_in
from stoke.validate.symbolic.lanes import shape_of
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.tactics import (
    bit_vectors,
    branches,
    counting,
    diagrams,
    floats,
    integers,
    inverses,
    limbs,
    orders,
    products,
    shifts,
    unknowns,
    words,
)
from stoke.validate.tactics.cuts import generalizations
from stoke.validate.tactics.merging import merged
from stoke.validate.verdict import Meter

Step = Callable[[Obligation, Meter], Query | None]  # None if it does not apply

STEPS: dict[str, Step] = {
    "words": words.encode,
    "diagrams": diagrams.encode,
    "orders": orders.encode,
    "counting": counting.encode,
    "inverses": inverses.encode,
    "limbs": limbs.encode,
    "integers": integers.encode,
    "unknowns": unknowns.encode,
    "products": products.encode,
    "shifts": shifts.encode,
    "branches": branches.encode,
    "floats": floats.encode,
    "bit-vectors": bit_vectors.encode,
}
TERMS, MERGING = "terms", "merging"

_FIRST_EFFORT = 400_000
_GLANCE = 20_000  # enough to see whether a small normal form cancels; no solver is asked
_GROWTH = 4
_MANY_NODES = 150
_MOST_GUESSING = 2_000_000
_GUESSED_SAMPLES = 64


@dataclass(frozen=True)
class Breach:
    obligation: Obligation
    values: dict[str, int]


class _Progress(Enum):
    PROVED = auto()
    OPEN = auto()  # more effort may help
    SPENT = auto()  # it cannot


@dataclass
class _Attempt:
    """One step on one obligation."""

    query: Query | None = None
    effort: float = 0
    outcome: _Progress | Breach = _Progress.OPEN


class Portfolio:
    """`facts` hold of every input that counts. `samples` gives some such inputs."""

    def __init__(
        self,
        obligations: Sequence[Obligation],
        facts: Sequence[Expr],
        samples: Callable[[], Sequence[Mapping[str, int]]],
        solver: Solver,
    ) -> None:
        self.pending = [each.given(facts) for each in obligations]
        self._facts, self._samples, self._solver = facts, samples, solver
        self._attempts: dict[tuple[str, Obligation], _Attempt] = {}
        self._generalizations: dict[Obligation, list[Obligation]] = {}
        self._open: set[tuple[str, Obligation]] = set()
        self._used: set[str] = set()

    @property
    def steps_used(self) -> str:
        return " + ".join(name for name in (MERGING, *STEPS) if name in self._used) or TERMS

    def climb(self) -> Breach | None:
        """Until nothing is pending, or one of them is broken. Raises `Stopped`."""
        effort: float = _FIRST_EFFORT
        self.pending = [each for each in self.pending if not self._is_regrouped(each)]
        if breach := self._follow_branches(effort / 2):
            return breach
        while self.pending:
            self._open.clear()
            if effort > _FIRST_EFFORT or any(len(x.nodes) > _MANY_NODES for x in self.pending):
                self._merge(effort / _GROWTH)
            by_shape: dict[Obligation, _Progress | Breach] = {}
            for obligation in list(self.pending):
                if (shape := shape_of(obligation)) not in by_shape:
                    by_shape[shape] = self._decide(obligation, effort)
                outcome = by_shape[shape]
                if isinstance(outcome, Breach):
                    return outcome
                if outcome is _Progress.PROVED:
                    self.pending.remove(obligation)
            if self.pending and (not self._open or effort == math.inf):
                self._solver.checkpoint()
                raise Stopped(
                    "the solver gave up" if self._open else "the solver ran out of memory"
                )
            is_last_hope = len(self._open) == 1 and effort > _FIRST_EFFORT
            effort = math.inf if is_last_hope else effort * _GROWTH
        return None

    def _decide(self, obligation: Obligation, effort: float) -> _Progress | Breach:
        outcome = self._settle(obligation, effort)
        if outcome is not _Progress.OPEN:
            return outcome
        share = min(effort / 2, _MOST_GUESSING)
        found = guesses(obligation.breach, (), share, self._solver.meter(share))
        return next((Breach(obligation, values) for values in found), outcome)

    def _is_regrouped(self, obligation: Obligation) -> bool:
        """The cheapest step, which gains nothing from merging or from cuts."""
        is_proved = self._try("words", obligation, math.inf) is _Progress.PROVED
        self._used.update(["words"] * is_proved)
        return is_proved

    def _follow_branches(self, effort: float) -> Breach | None:
        """Before merging, whose lemmas are as hard as the claim where the paths are the trouble."""
        for obligation in list(self.pending):
            outcome = self._try("branches", shape_of(obligation), effort)
            if outcome is _Progress.PROVED:
                self._used.add("branches")
                self.pending.remove(obligation)
            elif isinstance(outcome, Breach) and outcome.obligation == obligation:
                return outcome
        return None

    def _merge(self, effort: float) -> None:
        terms = [term for each in self.pending for term in each.terms]
        guessed = guesses(self._facts, terms, _FIRST_EFFORT, self._solver.meter(_FIRST_EFFORT))
        samples = [*self._samples(), *islice(guessed, _GUESSED_SAMPLES)]
        after = merged(self.pending, samples, partial(self._are_equal, effort, set()))
        if after != self.pending:
            self._used.add(MERGING)
        self.pending = [each for each in dict.fromkeys(after) if not each.is_trivial]

    def _are_equal(self, effort: float, doubtful: set[Expr], known: Expr, term: Expr) -> bool:
        """What is built on a term that could not be merged is harder still, so it gets little."""
        self._solver.checkpoint()
        lemma = Obligation(known, term).given(self._facts)
        if known.op is Op.CONST and not lemma.premises:
            return False  # most likely it is only seldom anything else
        outcome = self._settle(lemma, effort if doubtful.isdisjoint(lemma.nodes) else effort / 16)
        if outcome is _Progress.OPEN and term.width > 1:  # conditions often agree by chance
            doubtful.add(term)
        return outcome is _Progress.PROVED

    def _settle(self, obligation: Obligation, effort: float) -> _Progress | Breach:
        if self._is_regrouped(obligation):
            return _Progress.PROVED
        if obligation not in self._generalizations:
            self._generalizations[obligation] = list(generalizations(obligation))
        for general in self._generalizations[obligation]:
            if self._try_steps(general, effort) is _Progress.PROVED:
                return _Progress.PROVED
        return self._try_steps(obligation, effort)

    def _try_steps(self, obligation: Obligation, effort: float) -> _Progress | Breach:
        plan = _plan(obligation, effort)
        for name, share in plan:
            outcome = self._try(name, obligation, share)
            if outcome is _Progress.PROVED:
                self._used.add(name)
            if outcome is _Progress.PROVED or isinstance(outcome, Breach):
                self._open -= {(each, obligation) for each in STEPS}
                return outcome
            if outcome is _Progress.OPEN:
                self._open.add((name, obligation))
        return _Progress.OPEN

    def _try(self, name: str, obligation: Obligation, effort: float) -> _Progress | Breach:
        attempt = self._attempts.setdefault((name, obligation), _Attempt())
        if attempt.outcome is _Progress.OPEN and effort > attempt.effort:
            attempt.effort = effort
            try:
                attempt.query = attempt.query or STEPS[name](obligation, self._solver.meter(effort))
            except Exhausted:
                return _Progress.OPEN
            attempt.outcome = self._solve(attempt.query, obligation, effort, name)
        return attempt.outcome

    def _solve(
        self, query: Query | None, obligation: Obligation, effort: float, name: str
    ) -> _Progress | Breach:
        if query is None:
            return _Progress.SPENT
        if effort <= _GLANCE and not query.is_absurd:
            return _Progress.OPEN
        answer = self._solver.solve(query, effort, name)
        if answer.status is Status.SAT:
            values = values_in(answer, obligation.terms)
            return (
                Breach(obligation, values) if obligation.is_broken_by(values) else _Progress.SPENT
            )
        outcomes = {Status.UNSAT: _Progress.PROVED, Status.UNKNOWN: _Progress.OPEN}
        return outcomes.get(answer.status, _Progress.SPENT)


def _plan(obligation: Obligation, effort: float) -> list[tuple[str, float]]:
    """The steps in order, each with its effort. Plain logic goes to bit-vectors almost at once."""
    if floats.has_floats(obligation):
        return [("floats", effort), ("bit-vectors", effort)]
    if any(unknowns.is_costly(node) or node.op is Op.POPCOUNT for node in obligation.nodes):
        return [(name, effort) for name in STEPS]
    glance = [("integers", _GLANCE), ("orders", effort), ("bit-vectors", effort)]
    return glance + [(name, effort / 2) for name in STEPS]
