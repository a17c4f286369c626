"""One search: a target, its contract, a goal and a budget."""

from dataclasses import dataclass, field, replace

from stoke.isa.code.contract import Contract
from stoke.isa.code.goal import Costs, Goal
from stoke.isa.code.program import Program
from stoke.isa.cost import model
from stoke.isa.cost.cpu import Cpu, load_cpu
from stoke.isa.forms.features import Features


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

    def costs(self, program: Program) -> Costs:
        """The model's figures for the target, or for a rewrite of it."""
        return model.costs(program, self.contract, self.cpu, self.target)
