"""One worker's chains, and the steps that the strategies on instructions have in common."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial

from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import Feature
from stoke.isa.ir.fission import with_plain_accesses, with_wide_loads
from stoke.isa.ir.graph import Graph
from stoke.isa.ir.lift import lift
from stoke.search.codegen.allocate import allocate
from stoke.search.engine.slots import to_slots
from stoke.search.engine.task import Task
from stoke.search.lowering import body_of, program_of
from stoke.search.mcmc import walks
from stoke.search.mcmc.setup import Setup, runs_in_unicorn
from stoke.search.mcmc.unicorn_walker import UnicornWalker
from stoke.search.mcmc.values import Dataflow
from stoke.search.mcmc.walker import MAX_LENGTH, Walk, Walker
from stoke.search.state import Context

LONGEST_OPTIMIZED = 32
_LONGEST_SYNTHESIZED = 10
_LONGEST_REPAIRED = MAX_LENGTH - 2


class Walkers:
    """For `context.get`. `whole` holds the whole target's task, and `part` that of a piece."""

    def __init__(self, context: Context) -> None:
        self.job, self.rng = context.state.job, context.rng
        self.setup = setup = context.state.get(Setup)
        self.whole, self.part = (
            Walker(setup.engine, setup.vocabularies, self.rng.getrandbits(62), context.counters)
            for _ in range(2)
        )
        self._chosen = self.whole  # by `--engine`, to walk whole programs
        if runs_in_unicorn(context.state):
            self._chosen = UnicornWalker(setup, self.rng.getrandbits(62), context.counters)
        if loop := self.job.loop:
            self.whole.chain.is_loop = self._chosen.chain.is_loop = True
            self.whole.chain.hoists = self.part.chain.hoists = loop.hoists
        self.spellings = lru_cache(maxsize=16)(self._spellings)
        self._dataflow = lru_cache(maxsize=16)(self._analyse)

    def slots_for(self, program: Program) -> Array:
        return self.whole.seal(to_slots(body_of(program), self.setup.data))

    def passes(self, slots: Array) -> bool:
        self.whole.load(self.setup.task_for(slots))
        return self.whole.passes(slots)

    def optimize(self, slots: Array, steps: int) -> Iterator[Array]:
        how = walks.optimizing(self.rng, len(slots), steps)
        return self._walk(self.setup.task_for(slots), slots, how)

    def synthesize(self, like: Array, steps: int, *, with_vectors: bool = False) -> Iterator[Array]:
        """From nothing, with the registers of a known program, and about as long at most."""
        longest = min(len(like) + 1, _LONGEST_SYNTHESIZED) if len(like) else _LONGEST_SYNTHESIZED
        task = self.setup.task_for(like, with_vectors=with_vectors)
        return self._walk(task, self.setup.nothing, walks.synthesizing(self.rng, longest, steps))

    def repair(self, slots: Array, steps: int) -> Iterator[Array]:
        """From a program that may be wrong."""
        if len(slots) <= _LONGEST_REPAIRED:
            how = walks.repairing(self.rng, len(slots), steps)
            yield from self._walk(self.setup.task_for(slots), slots, how)

    def _walk(self, task: Task, start: Array, how: Walk) -> Iterator[Array]:
        self._chosen.load(task, afresh=how.is_synthesis and self.rng.random() < 0.5)
        if (found := self._chosen.walk(start, how)) is not None:
            yield self.polished(found)

    def polished(self, slots: Array) -> Array:
        if len(slots) > LONGEST_OPTIMIZED or self._chosen is not self.whole:
            return slots
        self.whole.load(self.setup.task_for(slots))
        found = self.whole.walk(slots, walks.polishing(len(slots)))
        return slots if found is None else found

    def allocated(self, graphs: Iterable[Graph]) -> Iterator[Array]:
        return (self.slots_for(program_of(self.job, graph)) for graph in graphs)

    def dataflow_of(self, program: Program) -> Dataflow:
        return self._dataflow(program, self.setup.task_for(self.slots_for(program)))

    def any_dataflow_of(self, program: Program) -> Dataflow:
        return self.dataflow_of(self.rng.choice(self.spellings(program)))

    def _spellings(self, program: Program) -> list[Program]:
        """The program, and the same with its accesses so that cones can reach up to them."""
        if not any(each.memory and each.memory.width and each.memory.registers for each in program):
            return [program]
        graph = lift(Program(tuple(body_of(program))), self.job.contract).pruned()[0]
        graphs: list[Callable[[], Graph]] = [lambda: graph]
        widths = {
            64,
            min(256 if Feature.AVX2 in self.job.features else 128, 64 * self.setup.suite.words),
        }
        for widest in sorted(widths - {0}) if not graph.keeps_loads else ():
            is_vex = Feature.AVX in self.job.features
            graphs.append(partial(with_wide_loads, graph, widest, is_vex=is_vex))
        programs = {0: program}
        for make in graphs:
            with suppress(UnsupportedError):
                body = allocate(with_plain_accesses(make()), self.job.contract, None)
                programs[len(body)] = self.job.target.with_body(body)
        return list(programs.values())

    def _analyse(self, program: Program, task: Task) -> Dataflow:
        self.whole.load(task, afresh=True)
        body = Program(tuple(body_of(program)))
        return Dataflow(body, self.slots_for(program), self.job.contract, self.whole)
