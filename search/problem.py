"""One target, and all that its chains share."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from stoke.isa.code.admission import objection
from stoke.isa.code.contract import MemoryModel
from stoke.isa.code.goal import Costs
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.code.upper_halves import transition_penalty
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.registers import VECTOR
from stoke.isa.ir.allocate import allocate
from stoke.isa.ir.fission import with_plain_accesses
from stoke.isa.ir.fusion import fused
from stoke.isa.ir.graph import Graph
from stoke.isa.ir.lift import lift
from stoke.isa.ir.runs import Run, load_runs, store_runs
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.state import State
from stoke.search.candidates import Candidate, CandidatePool
from stoke.search.engine.build import Engine
from stoke.search.engine.data import Data, constant_of
from stoke.search.engine.layout import (
    BOTH_FILES,
    FLAG_ROWS,
    LANES,
    NUMBER_OF_LOCATION,
    RSP,
    VECTOR_FILE,
)
from stoke.search.engine.slots import live_before, to_instructions, to_slots, union_of
from stoke.search.engine.task import Task
from stoke.search.engine.walker import MAX_CASES
from stoke.search.proposals.hints import Hints
from stoke.search.proposals.vector_hints import VectorHints, shuffle_controls
from stoke.search.proposals.vocabulary import Vocabularies
from stoke.search.seeds import Seeds
from stoke.search.strategies.enumeration.steps import StepTables
from stoke.search.suite import TestSuite, clears_upper_halves, live_rows, make_case

_INTERPRETED_STEPS = 8000  # what making test cases may take, since that is done in Python
_FEWEST_CASES = 4 * LANES


def searched(program: Program) -> list[Instruction]:
    """What the chains see of it. `Problem.program_in` does the reverse."""
    return [each for each in program.body if each.mnemonic != "vzeroupper"]


class Problem:
    def __init__(self, job: Job) -> None:
        self.job, self.target, self.contract = job, job.target, job.contract
        self.goal, self.features, self.cpu = job.goal, job.features, job.cpu
        self.finds, self.leads = CandidatePool(), Seeds()
        self.bank, self.data = TestSuite((), 0), Data(job.target.symbols)

    def prepare(
        self, engine: Engine, seed: int, examples: Sequence[State], most_cases: int
    ) -> None:
        """Raises `UnsupportedError` if the engine cannot hold the target's memory."""
        count = min(
            most_cases, MAX_CASES, _INTERPRETED_STEPS // (self.target.instruction_count + 1)
        )
        count = max(_FEWEST_CASES, count // LANES * LANES)
        states = generate_cases(self.target, self.contract, count, seed, examples)
        plain = [each for each in searched(self.simplified or self.target) if not each.form.is_jump]
        self.engine, self.hints = engine, Hints.of(plain, self.features)
        vector_hints, words = None, 0
        if self.uses_vectors:
            runs = [(run.lane, run.width) for run in self.runs]
            own = [*plain, *(each for each in searched(self.target) if each.form.is_vector)]
            vector_hints = VectorHints.of(own, self.features, runs)
            words = 4 if vector_hints.is_wide or self._has_live_upper_halves else 2
        cases = [case for s in states if (case := make_case(self.target, self.contract, s, words))]
        self.bank = TestSuite(tuple((cases * count)[:count]), live_rows(self.contract), words)
        shuffles = shuffle_controls(self.task_for(self.slots_for([]))) if words else []
        self.vocabularies = Vocabularies(
            engine, self.hints, self.cpu, self.goal, self.data, vector_hints, shuffles
        )
        self.step_tables = StepTables(engine, self.hints)

    @cached_property
    def _graph(self) -> Graph | None:
        with suppress(UnsupportedError):
            return fused(lift(self.target, self.contract), self.features).pruned()[0]
        return None

    @cached_property
    def simplified(self) -> Program | None:
        """The target without its stack slots, branches, copies and dead code. It may be wrong."""
        with suppress(UnsupportedError):
            return self.program_of(self._graph) if self._graph else None
        return None

    @cached_property
    def unfused(self) -> Program | None:
        """As `simplified`, with each access a plain move, so that like lanes look alike."""
        with suppress(UnsupportedError):
            if self._graph:
                graph = with_plain_accesses(self._graph)
                return self.target.with_body(allocate(graph, self.contract, None))
        return None

    @property
    def uses_vectors(self) -> bool:
        return self.target.has_vectors or bool(self.runs)

    @cached_property
    def runs(self) -> list[Run]:
        """Of adjacent scalars in memory, if a rewrite may access them as one."""
        is_free = self.contract.memory is MemoryModel.ORDINARY
        if not (self._graph and is_free and set(VECTOR) - set(self.contract.live_out)):
            return []
        return store_runs(self._graph, self.features) + load_runs(self._graph, self.features)

    @property
    def _has_live_upper_halves(self) -> bool:
        return any(bits >> 128 for bits in self.contract.live_out.values())

    def program_of(self, graph: Graph) -> Program:
        """Raises `UnsupportedError` if there is none."""
        return self._program_with(allocate(graph, self.contract, self.features))

    def program_in(self, slots: Array) -> Program:
        """Raises `UnsupportedError` if a slot is no real instruction."""
        return self._program_with(to_instructions(slots, self.data))

    def _program_with(self, body: list[Instruction]) -> Program:
        """It clears the upper halves of the ymm registers if it has to."""
        program = self.target.with_body(body)
        is_owed = clears_upper_halves(self.target) and self._has_live_upper_halves
        if is_owed or (program.has_vectors and self._transition_penalty(program)):
            return self.target.with_body([*body, build("vzeroupper")])
        return program

    def _transition_penalty(self, program: Program) -> bool:
        return transition_penalty(program, self.target, self.contract) is not None

    def refute(self, find: Candidate, counterexample: State) -> None:
        self.finds.refute(find)
        with suppress(UnsupportedError):
            case = make_case(self.target, self.contract, counterexample, self.bank.words)
            if case and self.bank.cases:
                self.bank = self.bank.with_case(case)

    def slots_for(self, instructions: Iterable[Instruction]) -> Array:
        return to_slots(instructions, self.data)

    def task_for(self, slots: Array, *, with_vectors: bool = False) -> Task:
        """The whole problem, with the registers and the stack that this program uses."""
        written, read = union_of(slots, "writes"), union_of(slots, "reads")
        written |= with_vectors << VECTOR_FILE
        inputs = self._inputs | live_before(slots, 0) & (BOTH_FILES | FLAG_ROWS)
        return self.bank.task(inputs, written, uses_stack=bool(read >> RSP & 1))

    @cached_property
    def _inputs(self) -> int:
        """What the target reads before it writes it, other than to save it."""
        read, written = set[str](), set[str]()
        for index in self.target.order:
            instruction = self.target.instructions[index]
            if instruction.mnemonic not in ("push", "vzeroupper"):
                read |= instruction.reads - written
            written |= instruction.writes
        if self.contract.signature:
            read &= {argument.place for argument in self.contract.arguments}
        numbers = (NUMBER_OF_LOCATION[name] for name in read - {"rsp"})
        return sum(1 << number for number in numbers) & (BOTH_FILES | FLAG_ROWS)

    def allows(self, program: Program) -> bool:
        """As a rewrite that the chains can run."""
        fits_engine = self.uses_vectors or not program.has_vectors
        named = (
            each.memory.symbol for each in program if each.memory and constant_of(each) is None
        )
        has_own_symbols = set(named) <= {None, *self.target.symbols}
        return fits_engine and has_own_symbols and not objection(self.job, program)

    def costs(self, program: Program) -> Costs:
        return self.job.costs(program)

    def find_of(self, program: Program, slots: Array, origin: str) -> Candidate:
        modelled = self.costs(program)
        return Candidate(program, slots, modelled, self.goal.rank(modelled), origin)
