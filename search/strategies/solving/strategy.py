"""Asks each solver for a shorter way to a program's values."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from itertools import islice

from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.isa.ir.builder import Builder
from stoke.isa.ir.graph import Value
from stoke.search.candidates import Candidate
from stoke.search.lowering import simplified
from stoke.search.mcmc.values import Cone, Dataflow
from stoke.search.state import Context
from stoke.search.strategies.cones.picking import promising_cones
from stoke.search.strategies.instructions import InstructionStrategy
from stoke.search.strategies.solving.checksums import checksums
from stoke.search.strategies.solving.division import divisions
from stoke.search.strategies.solving.lanes import lane_functions
from stoke.search.strategies.solving.logic import ternary_logic, vector_tests
from stoke.search.strategies.solving.problem import Emitter, Problem, Solution, length_of
from stoke.search.strategies.solving.reductions import reductions
from stoke.search.strategies.solving.routing import routings
from stoke.search.strategies.solving.shuffles import shuffles

SOLVERS: list[Callable[[Problem], Iterator[Solution]]] = [
    routings,
    divisions,
    checksums,
    ternary_logic,
    vector_tests,
    reductions,
    lane_functions,
    shuffles,
]

_STEPS_PER_PROBLEM, _STEPS_PER_CONE = 2000, 200
_FEWEST_CONES = 32
_SOLUTIONS_TRIED = 4
_SLACK = 3  # instructions that a longer spelling may lose again, as its loads are fused
_MOST_REMEMBERED = 10_000
_LONGEST_FIRST_LOOK = 100

_log = logging.getLogger(__name__)


class Solving(InstructionStrategy):
    """It takes a first look before the walks, which would obscure what it recognizes."""

    name = "solving"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        is_short = self.job.target.instruction_count <= _LONGEST_FIRST_LOOK
        self.is_pending = context.index == 0 and is_short
        self._solutions: dict[Hashable, list[Solution]] = {}
        self._tries: Counter[Solution] = Counter()
        self._fruitless = 0  # rounds in a row

    def weight_at(self, length: int) -> float:
        return 2 / (1 + self._fruitless / 2)

    def propose(self, parent: Candidate, steps: int) -> Iterator[Candidate]:
        if self.is_pending:
            self.is_pending = False
            if program := self.context.state.get(simplified):
                parent = self.candidate(program)
        while self.weight(parent):
            found = list(super().propose(parent, steps))
            yield from found
            best = min([parent, *found], key=lambda each: each.rank[0])
            self._fruitless = self._fruitless + 1 if best is parent else 0
            if best is parent or self.context.progress() >= 1:
                return
            parent = best

    def improve(self, parent: Candidate, slots: Array, steps: int) -> Iterator[Array]:
        rng, spellings = self.context.rng, self.walkers.spellings(parent.program)
        count = max(_FEWEST_CONES, steps // _STEPS_PER_PROBLEM) // len(spellings)
        savings = {
            (dataflow, cone, solution): saving + rng.random()
            for spelling in spellings
            for dataflow in [self.walkers.dataflow_of(spelling)]
            for cone in promising_cones(dataflow, count, rng)
            for solution in self._solutions_for(dataflow, cone)
            if (
                saving := min(
                    cone.gain, cone.gain + parent.length - spelling.instruction_count + _SLACK
                )
                - length_of(solution)
            )
            >= 0
            if rng.random() * (1 + self._tries[solution]) ** (1 if saving else 3) < 1
        }
        ranked = sorted(savings, key=savings.__getitem__, reverse=True)
        programs = (found for each in ranked for found in self._tried(*each))
        return map(self.walkers.polished, islice(programs, _SOLUTIONS_TRIED))

    def _solutions_for(self, dataflow: Dataflow, cone: Cone) -> list[Solution]:
        goal, leaves = dataflow.goal_bytes(cone), dataflow.leaf_bytes(cone)
        key = cone.width, cone.root.is_vector, *(hash(each.tobytes()) for each in (goal, *leaves))
        self.context.counters.steps += _STEPS_PER_CONE
        if len(self._solutions) > _MOST_REMEMBERED:
            self._solutions.clear()
        if key not in self._solutions:
            self.context.counters.steps += _STEPS_PER_PROBLEM
            problem = Problem(goal, cone.width, cone.root.is_vector, leaves, self.job.features)
            self._solutions[key] = [each for solver in SOLVERS for each in solver(problem)]
        return self._solutions[key]

    def _tried(self, dataflow: Dataflow, cone: Cone, solution: Solution) -> Iterator[Array]:
        def replacement(builder: Builder, leaves: list[Value]) -> Value:
            return Emitter(builder, leaves, self.job.features).value_of(solution)

        self._tries[solution] += 1
        try:
            programs = self.walkers.allocated([dataflow.replacing(cone, replacement)])
            yield from filter(self.walkers.passes, programs)
        except UnsupportedError as reason:
            _log.debug("a solution has no program: %s", reason)
