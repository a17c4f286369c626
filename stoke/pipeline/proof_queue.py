"""Decides which candidate to prove next and for how long, and keeps those that are proved."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from stoke.isa.code.goal import Costs
from stoke.isa.code.program import Program
from stoke.search.attempts import ProofStatus
from stoke.search.candidates import Candidate
from stoke.search.state import SearchState
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted, Undecided, Verdict

_FIRST_TRY_SECONDS = 0.5
_LONGEST_TRY_SECONDS = 60.0
_ATTEMPT_SHARE = 0.4  # of the time that is left; a proof that needs more is taken up again
_MOST_WASTED = 0.35  # of the time, on tries that end undecided: the workers need the core
_MOST_WHILE_MEASURING = 0.2  # of the time, on all proofs: most of those are soon superseded
_LONG, _HEAD_START = 100, 0.3  # instructions; and the share of the time before any such is proved
_LEAST_RESERVE, _MOST_RESERVE = 0.06, 0.4  # of the time, for the last proofs
_SECONDS_AN_INSTRUCTION = 0.0008  # of a long proof, until one has been timed
_MODELLED_FINALISTS = 4  # under a timed goal, since the model may be wrong about which is fastest
_MEASURED_FINALISTS = 3
_LAST_TRIES = 8
_LEMMA_WORK = 1_000_000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finalist:
    program: Program
    costs: Costs
    proof: Proved
    origin: str
    seconds: float  # when it was proved
    measured: float | None = None  # its time over the target's, if the search has timed it


class ProofQueue:
    """One thread proves; any may read."""

    def __init__(self, state: SearchState) -> None:
        self._state, self._job, self._pool = state, state.job, state.pool
        self._proved: dict[Candidate, Finalist] = {}  # the model's best first
        self._failures: Counter[float] = Counter()  # undecided tries, by score
        self._spent = self._wasted = self._last_proof = 0.0  # seconds
        self.history: list[tuple[float, float]] = []
        self.refuted = self.undecided = 0

    def start(self) -> None:
        """Raises `InputError` if no input meets the contract."""
        seconds = self._job.budget.seconds
        budget = Budget(None if seconds is None else max(seconds / 2, _FIRST_TRY_SECONDS))
        self._state.examples = self._validator.examples(budget)
        self.history.append((0.0, self._state.target.rank[0]))

    def interrupt(self) -> None:
        self._state.is_interrupted = True
        self._validator.interrupt()

    def finalists(self) -> tuple[Finalist, ...]:
        """The model's best few that differ in cost, the shortest, and the fastest by the clock."""
        proved = self._proved
        distinct = [*{each.rank[:2]: each for each in reversed(proved)}.values()][::-1]
        chosen = distinct[:1]
        if proved and self._job.goal.is_timed:
            shortest = min(proved, key=lambda each: each.length)
            chosen = [*distinct[:_MODELLED_FINALISTS], shortest]
        timed = sorted((each for each in proved if each.measured), key=_measured)
        chosen += timed[:_MEASURED_FINALISTS]
        return tuple(replace(proved[c], measured=c.measured) for c in proved if c in chosen)

    def reserve(self, seconds: float) -> float:
        """How much of so long a search to keep for its last proofs."""
        if self._pool.measured or any(each.length > _LONG for each in self._improvements()):
            proof = self._last_proof or _SECONDS_AN_INSTRUCTION * self._state.target.length
            return min(max(2 * proof, _LEAST_RESERVE * seconds), _MOST_RESERVE * seconds)
        return _LEAST_RESERVE * seconds if self._improvements() else 0.0

    def judge_awaited(self, budget: Budget) -> bool:
        """Whether a strategy was waiting for a verdict, on a lemma or on an attempt."""
        return self._judge_lemma(budget) or self._judge_attempt(budget)

    def _judge_lemma(self, budget: Budget) -> bool:
        if not self._state.lemmas:
            return False
        state, lemma = self._state.lemmas.popleft()
        seconds = budget.seconds and min(budget.seconds, _FIRST_TRY_SECONDS)
        queue = ProofQueue(state)
        with self._state.contained("a proof"):
            queue.start()
            queue._judge(lemma, Budget(seconds, budget.work and _LEMMA_WORK))
        lemma.status = lemma.status or ProofStatus.UNDECIDED
        return True

    def _judge_attempt(self, budget: Budget) -> bool:
        """It is judged whatever it costs, and then seeds the search."""
        attempts = (each for each in self._state.attempts if isinstance(each, Candidate))
        if not (attempt := next((each for each in attempts if each.status is None), None)):
            return False
        if budget.seconds is not None:
            share = max(_FIRST_TRY_SECONDS, _ATTEMPT_SHARE * budget.seconds)
            budget = Budget(seconds=min(budget.seconds, share))
        if not self._judge(attempt, budget):
            attempt.status = ProofStatus.UNDECIDED
        self._pool.add(attempt, is_root=True)
        return True

    def judge_next(self, budget: Budget) -> bool:
        """Whether there was a candidate to judge. Each try at a score gets longer than the last."""
        waiting = self._faster() or self._improvements()
        candidate = min(waiting, key=self._priority) if waiting else self._runner_up()
        if not candidate:
            return False
        if budget.seconds is None:
            return not candidate.proof_tries and self._judge(candidate, budget)
        failures, clock = self._failures[candidate.rank[0]], self._state.clock()
        if failures and self._wasted > _MOST_WASTED * clock:
            return False
        is_long = candidate.length > _LONG
        if (is_long or self._pool.measured) and self._spent > _MOST_WHILE_MEASURING * clock:
            return False
        seconds = self._job.budget.amount
        if is_long and not _HEAD_START * seconds < clock < seconds - 2 * self.reserve(seconds):
            return False
        size = max(1, min(candidate.length, _LONG) / 20, candidate.length / _LONG)
        patience = _FIRST_TRY_SECONDS * 2 ** min(8, failures) * size
        seconds = min(budget.seconds, patience, _LONGEST_TRY_SECONDS)
        return self._judge(candidate, Budget(seconds=seconds))

    def finish(self, budget_left: Callable[[], Budget]) -> None:
        """Spends what is left on the best candidates, the clock's before the model's."""
        tried: set[Candidate] = set()
        while len(tried) < _LAST_TRIES:
            budget, improvements = budget_left(), self._improvements()
            if budget.seconds:
                improvements.sort(key=self._priority)
            fastest = [each for each in self._pool.measured[:_MEASURED_FINALISTS] if _gains(each)]
            waiting = [c for c in fastest + improvements if not (c.is_proved or c in tried)]
            if not (waiting and self._judge(waiting[0], budget)):
                return
            tried.add(waiting[0])

    @cached_property
    def _validator(self) -> Validator:
        return Validator(self._job.target, self._job.contract, self._job.seed)

    @property
    def _to_beat(self) -> tuple[float, ...]:
        """Any rewrite beats a target that uses extensions which the job does not allow."""
        best = self._state.best
        must_go = best is self._state.target and not best.program.features <= self._job.features
        return (math.inf,) if must_go else best.rank

    def _improvements(self) -> list[Candidate]:
        to_beat = self._to_beat
        return [each for each in self._pool.ranked if each.rank < to_beat and not each.is_proved]

    def _faster(self) -> list[Candidate]:
        """By the clock, than the target and all that is proved."""
        to_beat = min([1.0, *map(_measured, self._proved)])
        return [each for each in self._pool.measured if _measured(each) < to_beat]

    def _priority(self, candidate: Candidate) -> tuple[object, ...]:
        """The best goes first, but every time-out gives the next best a turn."""
        setbacks = self._failures[candidate.rank[0]] + min(candidate.undecided_ancestors, 1)
        return setbacks, candidate.proof_tries, _measured(candidate), candidate.rank

    def _runner_up(self) -> Candidate | None:
        ranked = self._pool.ranked if self._job.goal.is_timed else []
        leaders = list(dict.fromkeys(each.rank[:2] for each in ranked))[:_MODELLED_FINALISTS]
        wanted = set(leaders) - {each.rank[:2] for each in self._proved}
        untried = (each for each in ranked if not (each.status or each.undecided_ancestors))
        untried = (each for each in untried if each.length <= _LONG)
        return next((each for each in untried if each.rank[:2] in wanted), None)

    def _judge(self, candidate: Candidate, budget: Budget) -> bool:
        """False if it is too late."""
        state = self._state
        if state.is_interrupted or (budget.seconds is not None and budget.seconds <= 0):
            return False
        candidate.proof_tries += 1
        started, worked = state.clock(), time.thread_time()
        verdict = self._check(candidate.program, budget)
        self._spent += (seconds := state.clock() - started)
        if verdict.leak and not isinstance(verdict, Refuted):
            self._pool.refute(candidate, f"it breaks the timing rule: {verdict.leak}")
            candidate.status = ProofStatus.REJECTED
        elif isinstance(verdict, Proved):
            self._last_proof = time.thread_time() - worked  # the last ones share no GIL
            self._keep(candidate, verdict)
        elif isinstance(verdict, Refuted):
            self.refuted += 1
            state.counterexamples.append(verdict.state)
            self._pool.refute(candidate, _difference(verdict))
        else:
            self.undecided += 1
            self._wasted += seconds
            self._failures[candidate.rank[0]] += 1
            candidate.detail, candidate.status = verdict.reason, ProofStatus.UNDECIDED
        outcome = f"{candidate.status} in {seconds:.2f} s: {candidate.detail}"
        _log.info("%.2f s: a candidate of %s is %s", state.clock(), candidate.origin, outcome)
        return True

    def _check(self, program: Program, budget: Budget) -> Verdict:
        """A crash on one candidate does not lose the others."""
        with self._state.contained("a proof"):
            return self._validator.check(program, budget)
        return Undecided("the prover failed")

    def _keep(self, candidate: Candidate, proof: Proved) -> None:
        state, is_better = self._state, candidate.rank < self._to_beat
        program, origin = candidate.program, candidate.origin
        finalist = Finalist(program, candidate.costs, proof, origin, state.clock())
        proved = [*self._proved.items(), (candidate, finalist)]
        self._proved = dict(sorted(proved, key=lambda each: each[0].rank))
        self._pool.finds[program] = candidate
        if is_better:
            state.best = candidate
        if candidate.rank[0] < self.history[-1][1]:
            self.history.append((round(finalist.seconds, 3), candidate.rank[0]))
        comparison = "better" if is_better else "no better"
        candidate.detail = f"{candidate.costs}; {comparison} than the best before it"
        candidate.status, candidate.undecided_ancestors = ProofStatus.PROVED, 0


def _measured(candidate: Candidate) -> float:
    return math.inf if candidate.measured is None else candidate.measured


def _gains(candidate: Candidate) -> bool:
    return _measured(candidate) < 1


def _difference(refuted: Refuted) -> str:
    broken = refuted.violation
    inputs = ", ".join(f"{name} = {value:#x}" for name, value in refuted.inputs.items())
    return (
        f"on {inputs or 'any input'} it breaks the {broken.rule} rule at {broken.place}: "
        f"target {broken.target}, attempt {broken.rewrite}"
    )
