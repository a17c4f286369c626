"""What one thread's tactics work with."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.isa.ir.graph import Graph
from stoke.search.engine.task import Task
from stoke.search.engine.unicorn_walker import UnicornWalker
from stoke.search.engine.walker import Walker
from stoke.search.problem import Problem, searched
from stoke.search.strategies import walks
from stoke.search.strategies.cones.values import Dataflow
from stoke.search.strategies.enumeration.driver import Enumerator

LONGEST_WALKED = 32


class Context:
    """`whole` holds the whole problem and `part` a piece of it. `chain` walks whole programs."""

    def __init__(self, problem: Problem, rng: random.Random, *, in_unicorn: bool = False) -> None:
        self.problem, self.rng = problem, rng
        self.whole = self.chain = Walker(problem.engine, problem.vocabularies, rng.getrandbits(62))
        self.part = Walker(problem.engine, problem.vocabularies, rng.getrandbits(62))
        if in_unicorn:
            self.chain = UnicornWalker(problem, rng.getrandbits(62))
        self.walkers = list(dict.fromkeys((self.whole, self.part, self.chain)))
        self.enumerator = Enumerator(problem.engine, problem.step_tables, problem.hints)
        self.nothing = problem.slots_for([])
        self.solved: Counter[int] = Counter()  # see `pick_large_cone`
        self._dataflow = lru_cache(maxsize=16)(self._analyse)

    def slots_for(self, program: Program) -> Array:
        return self.whole.seal(self.problem.slots_for(searched(program)))

    def passes(self, slots: Array) -> bool:
        self.whole.load(self.problem.task_for(slots))
        return self.whole.passes(slots)

    def polished(self, slots: Array) -> Array:
        if len(slots) > LONGEST_WALKED or self.chain is not self.whole:
            return slots
        self.whole.load(self.problem.task_for(slots))
        found = self.whole.walk(slots, walks.polishing(len(slots)))
        return slots if found is None else found

    def allocated(self, graphs: Iterable[Graph]) -> Iterator[Array]:
        """Their programs, as far as those exist."""
        with suppress(UnsupportedError):
            for graph in graphs:
                yield self.slots_for(self.problem.program_of(graph))

    def dataflow_of(self, program: Program) -> Dataflow | None:
        return self._dataflow(program, self.problem.task_for(self.slots_for(program)))

    def _analyse(self, program: Program, task: Task) -> Dataflow | None:
        self.whole.load(task, afresh=True)
        body = Program(tuple(searched(program)))
        with suppress(UnsupportedError):
            return Dataflow(body, self.slots_for(program), self.problem.contract, self.whole)
        return None
