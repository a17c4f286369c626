"""Runs the tactics: every one with a little effort, then every one with more.

No tactic can tell beforehand how long it needs, so none may starve the others. A tactic's model
counts only if it breaks the obligation itself, since all but the last tactic forget something.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial, reduce
from itertools import count, islice
from operator import and_, or_

from stoke.isa.bitvector.expr import TRUE, Expr, walk
from stoke.isa.bitvector.operators import Op
from stoke.validate.concrete.guesses import Guesser
from stoke.validate.smt.backend import Satisfiability
from stoke.validate.smt.smtlib import Query
from stoke.validate.smt.solver import Exhausted, Solver, Stopped, values_in
from stoke.validate.symbolic.lanes import shape_of
from stoke.validate.symbolic.obligation import Obligation, evaluate
from stoke.validate.tactics import (
    bit_vectors,
    branches,
    conversions,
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
)
from stoke.validate.tactics.cuts import generalizations, without_accumulators
from stoke.validate.tactics.merging import merged
from stoke.validate.tactics.words import WordProver
from stoke.validate.verdict import Meter

Tactic = Callable[[Obligation, Meter], Query | None]  # None if it does not apply

TACTICS: dict[str, Tactic] = {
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
    "conversions": conversions.encode,
    "bit-vectors": bit_vectors.encode,
}
TERMS, WORDS, MERGING = "terms", "words", "merging"

_FIRST_EFFORT = 400_000
_GLANCE = 20_000  # enough to see whether a small normal form cancels; no solver is asked
_GROWTH = 4
_MANY_NODES = 150
_FIRST_GUESSING = 10_000
_MOST_GUESSING = 20_000  # for a short claim, on which a solver does better
_GUESSED_SAMPLES = 64


@dataclass(frozen=True)
class Refutation:
    """Values of the variables that break an obligation. No program has been run on them yet."""

    obligation: Obligation
    values: dict[str, int]


class _Outcome(Enum):
    PROVED = auto()
    OPEN = auto()  # more effort may help
    SPENT = auto()  # it cannot


@dataclass
class _Trial:
    """One tactic on one obligation."""

    query: Query | None = None
    effort: float = 0
    outcome: _Outcome | Refutation = _Outcome.OPEN


class Portfolio:
    """`facts` hold of every input that counts. `samples` gives some such inputs."""

    def __init__(
        self,
        obligations: Sequence[Obligation],
        facts: Sequence[Expr],
        samples: Callable[[], Sequence[Mapping[str, int]]],
        solver: Solver,
    ) -> None:
        self.pending = list(obligations)
        self._facts, self._samples, self._solver = facts, samples, solver
        self._meter = solver.meter(math.inf)
        self._words = WordProver(self._terms, facts, self._meter)
        self._is_simplified = False
        self._seeds = count()
        self._trials: dict[tuple[str, Obligation], _Trial] = {}
        self._generalizations: dict[Obligation, list[Obligation]] = {}
        self._open: set[tuple[str, Obligation]] = set()
        self._used: set[str] = set()

    @property
    def tactics_used(self) -> str:
        used = [name for name in (WORDS, MERGING, *TACTICS) if name in self._used]
        return " + ".join(used) or TERMS

    def run(self) -> Refutation | None:
        """Until nothing is pending, or one of them is broken. Raises `Stopped`."""
        effort: float = _FIRST_EFFORT
        if not self._is_simplified:
            self._is_simplified = True
            self._simplify()
            self._try_diagrams(effort / 2)
        if self._is_long and (broken := self._guess(_FIRST_GUESSING)):
            return broken
        if broken := self._follow_branches(effort / 2):
            return broken
        while self.pending:
            if broken := self._round(effort):
                return broken
            if self.pending and (not self._open or effort == math.inf):
                self._solver.checkpoint()
                raise Stopped(
                    "the solver gave up" if self._open else "the solver ran out of memory"
                )
            is_last_hope = len(self._open) == 1 and effort > _FIRST_EFFORT and not self._is_long
            effort = math.inf if is_last_hope else effort * _GROWTH
        return None

    @property
    def _terms(self) -> list[Expr]:
        return [term for each in self.pending for term in each.terms]

    @property
    def _is_long(self) -> bool:
        return any(self._is_large(each) for each in self.pending)

    def _is_large(self, obligation: Obligation) -> bool:
        self._solver.checkpoint()
        return len(list(islice(walk(obligation.terms), _MANY_NODES + 1))) > _MANY_NODES

    def _simplify(self) -> None:
        """A short claim stays as it was written, which is how the other tactics know it best."""
        pairs = list(zip(self.pending, self._words.simplified(self.pending), strict=True))
        kept = [new if new.is_trivial or self._is_large(old) else old for old, new in pairs]
        self._used.update([WORDS] * (kept != self.pending))
        self.pending = []
        for each in dict.fromkeys(kept):
            self._solver.checkpoint()
            self.pending += [] if each.is_trivial else [each.given(self._facts)]

    def _round(self, effort: float) -> Refutation | None:
        self._open.clear()
        is_long = self._is_long
        if is_long and (broken := self._guess(2 * effort)):
            return broken
        if is_long or effort > _FIRST_EFFORT:
            self._merge(effort / _GROWTH)
        by_shape: dict[Obligation, _Outcome | Refutation] = {}
        for obligation in list(self.pending):
            self._solver.checkpoint()
            if (shape := shape_of(obligation)) not in by_shape:
                by_shape[shape] = self._settle(obligation, effort)
            outcome = by_shape[shape]
            if isinstance(outcome, Refutation):
                return outcome
            if outcome is _Outcome.PROVED:
                self.pending.remove(obligation)
            elif not is_long and (broken := self._guess(_MOST_GUESSING)):
                return broken
        return None

    def _guess(self, effort: float) -> Refutation | None:
        """Tries all that are pending at once, since they share most of their terms."""
        facts = set(self._facts)
        negations = {
            reduce(and_, (x for x in each.negation if x not in facts), TRUE): each
            for each in self.pending
        }
        any_broken = reduce(or_, negations)
        found = self._guesser([any_broken]).meeting(any_broken, effort, self._meter)
        for values in found:
            results = zip(negations.values(), evaluate(negations, values), strict=True)
            return Refutation(next(each for each, is_broken in results if is_broken), values)
        return None

    def _guesser(self, terms: list[Expr]) -> Guesser:
        return Guesser(terms, self._facts, self._samples(), next(self._seeds))

    def _try_diagrams(self, effort: float) -> None:
        """They settle an unrolled loop sooner than it can be guessed at or merged."""
        for obligation in filter(self._is_large, list(self.pending)):
            claim = next(without_accumulators(obligation), obligation)
            if self._try("diagrams", claim, effort) is _Outcome.PROVED:
                self._used.add("diagrams")
                self.pending.remove(obligation)

    def _follow_branches(self, effort: float) -> Refutation | None:
        """Before merging, whose lemmas are as hard as the claim where the paths are the trouble."""
        for obligation in list(self.pending):
            self._solver.checkpoint()
            outcome = self._try("branches", shape_of(obligation), effort)
            if outcome is _Outcome.PROVED:
                self._used.add("branches")
                self.pending.remove(obligation)
            elif isinstance(outcome, Refutation) and outcome.obligation == obligation:
                return outcome
        return None

    def _merge(self, effort: float) -> None:
        guessed = self._guesser(self._terms).meeting(TRUE, _FIRST_GUESSING, self._meter)
        samples = [*self._samples(), *islice(guessed, _GUESSED_SAMPLES)]
        after = merged(self.pending, samples, partial(self._are_equal, effort, set()), self._meter)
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
        if outcome is _Outcome.OPEN and term.width > 1:  # conditions often agree by chance
            doubtful.add(term)
        return outcome is _Outcome.PROVED

    def _settle(self, obligation: Obligation, effort: float) -> _Outcome | Refutation:
        if self._words.are_equal(obligation.left, obligation.right):
            self._used.add(WORDS)
            return _Outcome.PROVED
        if obligation not in self._generalizations:
            self._generalizations[obligation] = list(generalizations(obligation))
        for general in self._generalizations[obligation]:
            if self._try_tactics(general, effort) is _Outcome.PROVED:
                return _Outcome.PROVED
        return self._try_tactics(obligation, effort)

    def _try_tactics(self, obligation: Obligation, effort: float) -> _Outcome | Refutation:
        plan = _plan(obligation, effort)
        for name, share in plan:
            outcome = self._try(name, obligation, share)
            if outcome is _Outcome.PROVED:
                self._used.add(name)
            if outcome is _Outcome.PROVED or isinstance(outcome, Refutation):
                self._open -= {(each, obligation) for each in TACTICS}
                return outcome
            if outcome is _Outcome.OPEN:
                self._open.add((name, obligation))
        return _Outcome.OPEN

    def _try(self, name: str, obligation: Obligation, effort: float) -> _Outcome | Refutation:
        trial = self._trials.setdefault((name, obligation), _Trial())
        if trial.outcome is _Outcome.OPEN and effort > trial.effort:
            trial.effort = effort
            try:
                trial.query = trial.query or TACTICS[name](obligation, self._solver.meter(effort))
            except Exhausted:
                return _Outcome.OPEN
            trial.outcome = self._solve(trial.query, obligation, effort, name)
        return trial.outcome

    def _solve(
        self, query: Query | None, obligation: Obligation, effort: float, name: str
    ) -> _Outcome | Refutation:
        if query is None:
            return _Outcome.SPENT
        if effort <= _GLANCE and not query.is_absurd:
            return _Outcome.OPEN
        answer = self._solver.solve(query, effort, name)
        if answer.status is Satisfiability.SAT:
            values = values_in(answer, obligation.terms)
            return (
                Refutation(obligation, values)
                if obligation.is_broken_by(values)
                else _Outcome.SPENT
            )
        outcomes = {Satisfiability.UNSAT: _Outcome.PROVED, Satisfiability.UNKNOWN: _Outcome.OPEN}
        return outcomes.get(answer.status, _Outcome.SPENT)


def _plan(obligation: Obligation, effort: float) -> list[tuple[str, float]]:
    """The tactics in order, each with its effort. Plain logic soon goes to bit-vectors."""
    if floats.has_floats(obligation):
        return [("floats", effort), ("conversions", effort), ("bit-vectors", effort)]
    if any(unknowns.is_costly(node) or node.op is Op.POPCOUNT for node in obligation.nodes):
        return [(name, effort) for name in TACTICS]
    glance = [("integers", _GLANCE), ("orders", effort), ("bit-vectors", effort)]
    return glance + [(name, effort / 2) for name in TACTICS]
