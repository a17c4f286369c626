"""One selection of instructions for a program, and the best schedules found for it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.cost.simulator import Simulator
from stoke.search.candidates import Candidate
from stoke.search.lowering import program_with
from stoke.search.strategies.graph.nodes import (
    SchedulingGraph,
    SchedulingNode,
    demand_order,
    latest_starts,
    reordered,
)
from stoke.search.strategies.graph.selection.policy import Policy
from stoke.search.strategies.graph.selection.selector import select
from stoke.search.strategies.graph.walk import GraphWalk, Snapshot
from stoke.search.terms.term import TermGraph

_KEPT = 3
_MEMORY = 4  # how many timings a score averages, at most


@dataclass(frozen=True, eq=False)
class Origin:
    """A program as terms."""

    terms: TermGraph
    candidate: Candidate


@dataclass(eq=False)
class Schedule:
    program: Program
    snapshot: Snapshot
    score: float  # the model's cycles; once it is timed, its score as a fraction of the target's
    timings: int = 0

    def record(self, score: float) -> None:
        self.timings += 1
        self.score += (score - self.score) / min(self.timings, _MEMORY)


@dataclass(eq=False)
class Lineage:
    origin: Origin
    walk: GraphWalk
    schedules: list[Schedule] = field(default_factory=list)  # the best first

    @property
    def score(self) -> float:
        return self.schedules[0].score

    def note_schedule(self, job: Job) -> None:
        """Adds where the walk stands."""
        program = program_with(job, self.walk.body())
        if all(program != each.program for each in self.schedules):
            self.schedules.append(Schedule(program, self.walk.snapshot(), self.walk.cycles))

    def keep_best(self) -> None:
        self.schedules.sort(key=lambda each: (each.score, len(each.program.instructions)))
        del self.schedules[_KEPT:]


def first_policies() -> tuple[Policy, ...]:
    """The target's order, and that of the critical path, which interleaves independent chains."""
    return Policy(), Policy({"order": 1})


def new_lineage(
    origin: Origin, job: Job, policy: Policy, simulator: Simulator, seed: int
) -> Lineage:
    """Raises `NoDataflow` if the policy leads nowhere."""
    graph = select(origin.terms, job, policy)
    order = policy.pick("order", *_ORDERS)(graph)
    return Lineage(origin, GraphWalk(graph, order, job, policy, simulator, seed))


_ORDERS: tuple[Callable[[SchedulingGraph], list[SchedulingNode]], ...] = (
    lambda graph: graph.order,
    lambda graph: reordered(graph, latest_starts(graph).__getitem__),
    lambda graph: reordered(graph, demand_order(graph).__getitem__),
)
