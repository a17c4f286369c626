"""What all chains on one target share: the engine, the test suite and the tables of proposals."""

import threading
from collections.abc import Iterable

from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.isa.machine.cases import generate_cases
from stoke.search.engine.build import load_engine
from stoke.search.engine.data import Data
from stoke.search.engine.layout import (
    BOTH_FILES,
    FLAG_ROWS,
    LANES,
    NUMBER_OF_LOCATION,
    RSP,
    VECTOR_FILE,
    WORDS,
)
from stoke.search.engine.slots import live_before, to_instructions, to_slots, union_of
from stoke.search.engine.task import Task
from stoke.search.lowering import (
    adjacent_scalars,
    body_of,
    has_live_upper_halves,
    program_with,
    simplified,
)
from stoke.search.mcmc.suite import TestSuite, make_case
from stoke.search.mcmc.walker import MAX_CASES
from stoke.search.proposals.hints import Hints
from stoke.search.proposals.vector_hints import VectorHints, shuffle_controls
from stoke.search.proposals.vocabulary import Vocabularies
from stoke.search.state import SearchState

LONGEST_TARGET = 1000

# Test cases are made in Python, so a long target or a small budget gets fewer.
_INTERPRETED_STEPS = 8000
_MOST_INTERPRETED_STEPS = LANES * LONGEST_TARGET
_ENOUGH_CASES = 4 * LANES
_CASES_PER_SECOND = 400
_ITERATIONS_PER_CASE = 64


def uses_vectors(state: SearchState) -> bool:
    return state.job.target.has_vectors or bool(state.get(adjacent_scalars))


def runs_in_unicorn(state: SearchState) -> bool:
    """Unicorn runs VEX code wrongly or not at all."""
    return state.job.engine == "unicorn" and not uses_vectors(state)


class Setup:
    """For `state.get`. Raises `UnsupportedError` if the engine cannot hold the target."""

    def __init__(self, state: SearchState) -> None:
        self._state, self._job = state, state.job
        job, target, count = state.job, state.job.target, _case_count(state.job)
        self.engine, self.data = load_engine(vectors=uses_vectors(state)), Data(target.symbols)
        plain = [each for each in body_of(state.get(simplified) or target) if not each.form.is_jump]
        self.hints = Hints.of(plain, job.features)
        vector_hints, words = None, 0
        if uses_vectors(state):
            runs = [(run.lane, run.width) for run in state.get(adjacent_scalars)]
            own = [*plain, *(each for each in body_of(target) if each.form.is_vector)]
            vector_hints = VectorHints.of(own, job.features, runs)
            words = WORDS if vector_hints.is_wide or has_live_upper_halves(job.contract) else 2
        inputs = generate_cases(target, job.contract, count, job.seed, state.examples)
        cases = [case for each in inputs if (case := make_case(target, job.contract, each, words))]
        allowed = set(job.writable or NUMBER_OF_LOCATION) - job.contract.reserved
        live, forbidden = map(_as_set, (job.contract.live_out, NUMBER_OF_LOCATION.keys() - allowed))
        self.suite = TestSuite(tuple((cases * count)[:count]), live, words, forbidden)
        self._inputs, self._counterexamples, self._lock = _inputs_of(job), 0, threading.Lock()
        self.nothing = to_slots([], self.data)
        shuffles = shuffle_controls(self.task_for(self.nothing)) if words else []
        self.vocabularies = Vocabularies(
            self.engine, self.hints, job.cpu, job.goal, self.data, vector_hints, shuffles
        )

    def program_in(self, slots: Array) -> Program:
        """Raises `UnsupportedError` if a slot is no real instruction."""
        return program_with(self._job, to_instructions(slots, self.data))

    def task_for(self, slots: Array, *, with_vectors: bool = False) -> Task:
        """The whole target's, with the registers and the stack that this program uses."""
        self._add_counterexamples()
        written, read = union_of(slots, "writes"), union_of(slots, "reads")
        written |= with_vectors << VECTOR_FILE
        inputs = self._inputs | live_before(slots, 0) & (BOTH_FILES | FLAG_ROWS)
        return self.suite.task(inputs, written, uses_stack=bool(read >> RSP & 1))

    def _add_counterexamples(self) -> None:
        with self._lock:
            for each in self._state.counterexamples[self._counterexamples :]:
                self._counterexamples += 1
                if case := make_case(self._job.target, self._job.contract, each, self.suite.words):
                    self.suite = self.suite.with_case(case)


def _case_count(job: Job) -> int:
    length, budget = max(1, job.target.instruction_count), job.budget
    affordable = (budget.seconds or 0) * _CASES_PER_SECOND
    affordable += (budget.iterations or 0) // _ITERATIONS_PER_CASE
    count = max(_ENOUGH_CASES, min(int(affordable), MAX_CASES, _INTERPRETED_STEPS // (length + 1)))
    if length > LONGEST_TARGET:
        raise UnsupportedError(f"the chains take up to {LONGEST_TARGET} instructions")
    return min(count, _MOST_INTERPRETED_STEPS // length) // LANES * LANES


def _inputs_of(job: Job) -> int:
    """What the target reads before it writes it, other than to save it."""
    read, written = set[str](), set[str]()
    for index in job.target.order:
        instruction = job.target.instructions[index]
        if instruction.mnemonic not in ("push", "vzeroupper"):
            read |= instruction.reads - written
        written |= instruction.writes
    if job.contract.signature:
        read &= {argument.place for argument in job.contract.arguments}
    return _as_set(read - {"rsp"}) & (BOTH_FILES | FLAG_ROWS)


def _as_set(locations: Iterable[str]) -> int:
    return sum(1 << NUMBER_OF_LOCATION[each] for each in locations)
