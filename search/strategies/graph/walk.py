"""One chain over one scheduling graph, as Python drives it."""

import math
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_bool, c_double, c_int64, c_void_p
from functools import cache
from typing import Any

import numpy as np

from stoke.isa.code.goal import Goal
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.job import Job
from stoke.isa.compiled.library import load_library
from stoke.isa.compiled.struct import Array, address_of, allocate, new
from stoke.isa.cost.layout import Operation
from stoke.isa.cost.simulator import Simulator
from stoke.isa.ir.graph import NoDataflow
from stoke.search.strategies.graph.decoding import Decoder
from stoke.search.strategies.graph.layout import MOVES, Allocated, GraphChain, Position
from stoke.search.strategies.graph.nodes import SchedulingGraph, SchedulingNode
from stoke.search.strategies.graph.selection.policy import Policy
from stoke.search.strategies.graph.tables import Tables

CHAIN = "stoke.search.strategies.graph.chain.metropolis"

# Of the logarithms of chained and of independent cycles.
_WEIGHTS = {Goal.SPEED: (0.5, 0.5), Goal.LATENCY: (0.95, 0.05), Goal.THROUGHPUT: (0.05, 0.95)}
_SIZE_WEIGHTS = (1.0, 0.2, 4.0)  # an instruction that the model finds free seldom is
_ARGUMENTS = {"anneal": (c_int64, c_double, c_double), "restart": (c_int64,)}
_INSTRUCTIONS_PER_NODE = 4

Snapshot = tuple[Array, Array, Array, Array, int]


@cache
def _compiled(name: str) -> Callable[..., Any]:
    return load_library(CHAIN).function(name, c_bool, c_void_p, *_ARGUMENTS[name])


class GraphWalk:
    """Raises `NoDataflow` if `order` cannot be given registers."""

    def __init__(
        self,
        graph: SchedulingGraph,
        order: Sequence[SchedulingNode],
        job: Job,
        policy: Policy,
        simulator: Simulator,
        seed: int,
    ) -> None:
        self.policy, self._chain = policy, (chain := new(GraphChain))
        self._tables = tables = Tables(graph, job, policy, chain)
        self._decoder, count = Decoder(tables, chain), len(tables.nodes) + 1
        chain.capacity = _INSTRUCTIONS_PER_NODE * count + 128
        self._wish, self._code = allocate(np.int32, count), allocate(Allocated, chain.capacity)
        self._scratch = {
            "wish": self._wish,
            "code": self._code,
            "stack": allocate(np.int32, count),
            "schedule": allocate(Position, count),
            "trial": allocate(Position, count),
            "operations": allocate(Operation, chain.capacity),
        }
        for name, array in self._scratch.items():
            setattr(chain, name, address_of(array))
        if any(each.pattern.form.is_extended for each in tables.templates):
            simulator.load_extended_rows()
        self._simulator, chain.simulation = simulator, address_of(simulator.state)
        chain.random_state = seed >> 1 | 1
        chain.chained_weight, chain.independent_weight = _WEIGHTS.get(job.goal, (0.0, 0.0))
        if job.loop:  # each round takes up what the last one left
            chain.chained_weight, chain.independent_weight = 1.0, 0.0
        chain.size_weight = policy.pick("weight of size", *_SIZE_WEIGHTS)
        self._restart([tables.node_numbers[each] for each in order])

    @property
    def cycles(self) -> float:
        """The goal's figure, by the model. For a goal that counts, the instructions."""
        chain = self._chain
        if not chain.chained_weight:
            return self.length
        return math.exp(chain.time_cost)

    @property
    def length(self) -> int:
        """In instructions."""
        return int(self._chain.end - self._chain.start)

    def anneal(self, proposals: int, first: float, last: float) -> None:
        """Temperatures are in instructions: 1 accepts a loss of one's time, once in e."""
        scale = 1 / max(self.length, 1)
        _compiled("anneal")(address_of(self._chain), proposals, first * scale, last * scale)

    def take_counts(self) -> Iterator[tuple[str, int, int]]:
        """Each move's proposals and acceptances since the last call."""
        chain = self._chain
        yield from zip(MOVES, chain.proposed.tolist(), chain.accepted.tolist(), strict=True)
        chain.proposed[:] = chain.accepted[:] = 0

    def take_evaluated(self) -> int:
        count, self._chain.evaluated = int(self._chain.evaluated), 0
        return count

    def snapshot(self) -> Snapshot:
        tables, chain = self._tables, self._chain
        (schedule,) = (
            each
            for each in (self._scratch["schedule"], self._scratch["trial"])
            if address_of(each) == chain.schedule
        )
        order = schedule["node"][: chain.length].copy()
        copies = tables.nodes.copy(), tables.variants.copy(), tables.values.copy()
        return order, *copies, int(chain.most_saved)

    def restore(self, snapshot: Snapshot) -> None:
        tables = self._tables
        order, tables.nodes[:], tables.variants[:], tables.values[:], self._chain.most_saved = (
            snapshot
        )
        self._restart(order)

    def body(self) -> list[Instruction]:
        return self._decoder.body(self._code[self._chain.start : self._chain.end])

    def _restart(self, order: Sequence[int] | Array) -> None:
        self._wish[: len(order)] = order
        if not _compiled("restart")(address_of(self._chain), len(order)):
            raise NoDataflow("its values and flags do not fit the registers")
