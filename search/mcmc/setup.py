"""What all chains on one target share: the engine, the test suite and the tables of proposals."""

import threading
from dataclasses import replace
from itertools import islice

from stoke.isa.code.instruction import Instruction
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import Feature, vector_registers
from stoke.isa.forms.registers import MASKS, VECTOR
from stoke.isa.machine.cases import generate_runs
from stoke.isa.machine.expectation import expect
from stoke.isa.machine.state import Outcome, State
from stoke.search.engine.build import load_engine
from stoke.search.engine.data import Data
from stoke.search.engine.layout import (
    ALL_FILES,
    FLAG_ROWS,
    LANES,
    MAX_SYMBOLS,
    NUMBER_OF_LOCATION,
    RSP,
    VECTOR_FILE,
    as_set,
)
from stoke.search.engine.slots import live_before, to_instructions, to_slots, union_of
from stoke.search.engine.task import Task
from stoke.search.lowering import (
    adjacent_scalars,
    body_of,
    program_with,
    simplified,
)
from stoke.search.mcmc.suite import Case, TestSuite
from stoke.search.mcmc.walker import MAX_CASES
from stoke.search.proposals.hints import Hints
from stoke.search.proposals.vector_hints import VectorHints, shuffle_controls
from stoke.search.proposals.vocabulary import Vocabularies
from stoke.search.state import SearchState

LONGEST_TARGET = 1000

# Test cases are made in Python, so a search starts with few, and a long target never gets many.
_FIRST_CASES = 2 * LANES
_INTERPRETED_STEPS = 8000
_ENOUGH_CASES = 4 * LANES
_STEPS_PER_CASE, _STEPS_PER_INSTRUCTION = 1000, 100  # that a search takes before it gets one more


def uses_vectors(state: SearchState) -> bool:
    return state.job.target.has_vectors or bool(state.get(adjacent_scalars))


def runs_in_unicorn(state: SearchState) -> bool:
    """Unicorn runs VEX code wrongly or not at all."""
    return state.job.engine == "unicorn" and not uses_vectors(state)


def vector_hints(state: SearchState) -> VectorHints | None:
    """For `state.get`."""
    if not uses_vectors(state):
        return None
    runs = [(run.lane, run.width) for run in state.get(adjacent_scalars)]
    own = [each for each in body_of(state.job.target) if each.form.is_vector]
    return VectorHints.of([*_plain_code(state), *own], state.job.features, runs)


def _plain_code(state: SearchState) -> list[Instruction]:
    program = state.get(simplified) or state.job.target
    return [each for each in body_of(program) if not each.form.is_jump]


class Setup:
    """For `state.get`. Raises `UnsupportedError` if the engine cannot hold the target."""

    def __init__(self, state: SearchState) -> None:
        self._state, self._job = state, state.job
        job, target, vectors = state.job, state.job.target, state.get(vector_hints)
        if (length := max(1, target.instruction_count)) > LONGEST_TARGET:
            raise UnsupportedError(f"the chains take up to {LONGEST_TARGET} instructions")
        if len(target.symbols) > MAX_SYMBOLS:
            raise UnsupportedError(f"the search takes code that names up to {MAX_SYMBOLS} symbols")
        self.engine, self.data = load_engine(), Data(target.symbols)
        self.hints = Hints.of(_plain_code(state), job.features)
        most = max(_ENOUGH_CASES, min(MAX_CASES, _INTERPRETED_STEPS // (length + 1)))
        self._most_cases = min(most, LANES * LONGEST_TARGET // length) // LANES * LANES
        self._runs = generate_runs(target, job.contract, job.seed, state.examples)
        allowed = set(job.writable or NUMBER_OF_LOCATION) - job.contract.reserved
        allowed -= {*MASKS[: 1 if Feature.AVX512F in job.features else None]}  # k0 masks nothing
        self.suite = TestSuite(
            target,
            self._new_cases(min(_FIRST_CASES, self._most_cases)),
            live=as_set(job.contract.live_out),
            forbidden=as_set(NUMBER_OF_LOCATION.keys() - allowed),
            vector_count=_vector_count(job) if vectors else 0,
            words=_vector_width(job, vectors) // 64 if vectors else 0,
        )
        self._inputs, self._counterexamples, self._lock = _inputs_of(job), 0, threading.Lock()
        self.nothing = to_slots([], self.data)
        shuffles = shuffle_controls(self.task_for(self.nothing)) if vectors else []
        self.vocabularies = Vocabularies(
            self.engine, self.hints, job.cpu, job.goal, self.data, vectors, shuffles
        )

    def grow(self, steps: int) -> None:
        """Doubles the test cases after so much work, or sooner if they have let a wrong one by."""
        count, length = len(self.suite.cases), self._job.target.instruction_count
        is_due = steps > 2 * count * (_STEPS_PER_CASE + _STEPS_PER_INSTRUCTION * length)
        is_owed = count < _FIRST_CASES << len(self._state.counterexamples)
        if count < self._most_cases and (is_due or is_owed):
            cases = self._new_cases(min(count, self._most_cases - count))
            with self._lock:
                self.suite = replace(self.suite, cases=self.suite.cases + cases)

    def program_in(self, slots: Array) -> Program:
        """Raises `UnsupportedError` if a slot is no real instruction."""
        return program_with(self._job, to_instructions(slots, self.data))

    def task_for(self, slots: Array, *, with_vectors: bool = False) -> Task:
        """The whole target's, with the registers and the stack that this program uses."""
        self._add_counterexamples()
        written, read = union_of(slots, "writes"), union_of(slots, "reads")
        written |= with_vectors << VECTOR_FILE
        inputs = self._inputs | live_before(slots, 0) & (ALL_FILES | FLAG_ROWS)
        return self.suite.task(inputs, written, uses_stack=bool(read >> RSP & 1))

    def _add_counterexamples(self) -> None:
        with self._lock:
            for each in self._state.counterexamples[self._counterexamples :]:
                self._counterexamples += 1
                if case := self._case_for(each):
                    self.suite = self.suite.with_counterexample(case)

    def _new_cases(self, count: int) -> tuple[Case, ...]:
        cases = [case for run in islice(self._runs, count) if (case := self._case_for(*run))]
        if not cases:
            raise UnsupportedError("no test case meets the contract")
        return tuple(cases * count)[:count]

    def _case_for(self, state: State, run: Outcome | None = None) -> Case | None:
        """None if the state is outside the contract."""
        target, contract = self._job.target, self._job.contract
        expectation = expect(target, contract, state, known=run)
        return Case(target, contract, state, expectation) if expectation else None


def _vector_count(job: Job) -> int:
    return len(VECTOR if Feature.AVX512F in job.target.features else vector_registers(job.features))


def _vector_width(job: Job, vectors: VectorHints) -> int:
    """Bits that are live count as far as an instruction of the job can tell them from zeros."""
    live = max((bits.bit_length() for bits in job.contract.live_out.values()), default=0)
    return max(vectors.width, min(live, 512 if Feature.AVX512F in job.features else 256))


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
    return as_set(read - {"rsp"})
