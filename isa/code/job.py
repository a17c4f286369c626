"""One search: a target, its contract, a goal and a budget."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from stoke.isa.code.contract import Contract
from stoke.isa.code.goal import Costs, Goal
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.loop import Loop
from stoke.isa.code.program import Program
from stoke.isa.cost import model
from stoke.isa.cost.cpu import Cpu, load_cpu
from stoke.isa.forms.features import Features
from stoke.isa.ir.hoisting import invariant_indices


@dataclass(frozen=True)
class SearchBudget:
    """Exactly one of `seconds` and `iterations` is set."""

    seconds: float | None = None
    iterations: int | None = None
    threads: int = 1

    @property
    def amount(self) -> float:
        return self.seconds or self.iterations or 0

    def of(self, amount: float) -> "SearchBudget":
        """The same kind of budget, with this many seconds or iterations."""
        if self.iterations is None:
            return replace(self, seconds=amount)
        return replace(self, iterations=max(1, int(amount)))


@dataclass(frozen=True)
class Job:
    """All that a search needs. It can be pickled, and names no file."""

    target: Program
    contract: Contract
    goal: Goal
    features: Features  # the extensions that a rewrite may use
    cpu: Cpu = field(default_factory=load_cpu)
    budget: SearchBudget = SearchBudget(iterations=1)
    seed: int = 0
    engine: str = "jit"
    measure: bool = False  # whether candidates may be timed on this CPU

    starts: tuple[Program, ...] = ()  # the user's own attempts
    inherited: tuple[tuple[Program, str], ...] = ()  # an earlier search's finds and their origins

    # What the code around a region adds to the contract. `admission.objection` enforces it.
    writable: frozenset[str] | None = None  # all that may change even briefly: an unwinder may look
    has_atomic_slots: bool = False  # a proof leaves the order of stack accesses free
    most_bytes: int | None = None
    loop: Loop | None = None  # then both latency and throughput are cycles a round

    def costs(self, program: Program) -> Costs:
        """The model's figures for the target, or for a rewrite of it."""
        if self.loop:
            hoisted = self._hoisted(program)
            return model.round_costs(program, hoisted, self.contract, self.cpu, self.loop)
        return model.costs(program, self.contract, self.cpu, self.target)

    def hoisted_and_body(self, program: Program) -> tuple[tuple[Instruction, ...], Program]:
        """What runs before the loop, and what in each round."""
        assert self.loop
        if program == self.target:
            return self.loop.constants, self.loop.original
        hoisted, code = self._hoisted(program), list(enumerate(program.without_return()))
        body = Program(tuple(each for index, each in code if index not in hoisted))
        return tuple(each for index, each in code if index in hoisted), body

    def _hoisted(self, program: Program) -> Collection[int]:
        if not (self.loop and self.loop.hoists):
            return ()
        if program == self.target:
            return range(len(self.loop.constants))
        return invariant_indices(program.without_return().instructions, self.contract)
