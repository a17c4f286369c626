"""Which operation runs in which lane of which pack, and the vector code that comes of that.

Every layout computes the same, since each operand is gathered from wherever its dwords are.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from stoke.search.strategies.packs.slp.grouping import Grouping, group
from stoke.search.strategies.packs.slp.instructions import Pack, results_of
from stoke.search.strategies.packs.slp.lanes import (
    Computed,
    InMemory,
    InRegister,
    LaneGraph,
    LaneOperation,
    Word,
    producers_of,
)
from stoke.search.strategies.packs.slp.shuffles import Element, gather
from stoke.search.strategies.packs.slp.vectors import (
    XMM,
    Vector,
    VectorTiming,
    constant,
    from_register,
    load,
    result_of,
)

_CALL_LATENCY, _CALL_WORK = 10, 4  # what every layout pays, in its loads and stores
_LEVELS_FOLLOWED = 24

Lane = tuple[int, int]  # the number of a pack, and of a lane in it


def runs_of(places: Iterable[InMemory], widest: int) -> Iterator[list[InMemory]]:
    """The adjacent dwords that one access takes."""
    by_region = defaultdict(set)
    for place in places:
        by_region[place.region].add(place.number)
    for region, numbers in by_region.items():
        for first in sorted(numbers):
            runs = (range(first, first + size) for size in (8, 4, 2, 1) if size <= widest)
            if run := next(filter(numbers.issuperset, runs), None):
                numbers -= set(run)
                yield [InMemory(region, number) for number in run]


class PackLayout:
    """`vectors` has the results of each pack, and last what is stored and what is returned.

    `cost` is the logarithm of latency times work, so that the two count alike.
    """

    def __init__(
        self, graph: LaneGraph, bits: int, timing: VectorTiming, grouping: Grouping
    ) -> None:
        self.graph, self.stores = graph, list(runs_of(graph.stores, bits // 32))
        self._timing = timing
        self._outputs = [tuple(graph.stores[place] for place in run) for run in self.stores]
        self._outputs += graph.results.values()
        self._inputs = dict.fromkeys(e for e in graph.dwords() if not isinstance(e, Computed))
        # A load that spans two of the last call's stores would wait for both to retire.
        loaded = [each for each in self._inputs if isinstance(each, InMemory)]
        runs = [*self.stores, *runs_of((e for e in loaded if e not in graph.stores), bits // 32)]
        self._loads = {
            p: (load(timing, run[0], len(run)), n) for run in runs for n, p in enumerate(run)
        }
        operations = graph.operations()
        self.packs: list[Pack] = group(operations, self._outputs, bits, grouping)
        self._regions = list(dict.fromkeys(each.region for each in loaded))
        self.lanes: dict[LaneOperation | None, Lane] = {}
        self._note_lanes()
        self._producers = {each: each.producers for each in operations}
        self._users: dict[LaneOperation, list[LaneOperation]] = defaultdict(list)
        for operation, producers in self._producers.items():
            for producer in producers:
                self._users[producer].append(operation)
        self._final = {each for word in self._outputs for each in producers_of(word)}
        self.vectors: list[list[Vector]] = [[] for _ in range(len(self.packs) + 1)]
        self.cost = math.inf
        self.update(range(len(self.vectors)))
        self._follow_inputs()

    def _follow_inputs(self) -> None:
        """Puts the first packs in the order of their operands, for as far as that pays.

        The later ones stay in the order that the stores ask for, and shuffles join the two.
        """
        best = self.cost, list(self.vectors), [list(pack) for pack in self.packs]
        for level in islice(self._levels(), _LEVELS_FOLLOWED):
            lanes = [(n, at) for n in level for at, each in enumerate(self.packs[n]) if each]
            operations = [each for number in level for each in self.packs[number] if each]
            for (number, at), each in zip(lanes, sorted(operations, key=self._origin), strict=True):
                self.packs[number][at], self.lanes[each] = each, (number, at)
            self.update(self.affected_by(lanes))
            if self.cost < best[0]:
                best = self.cost, list(self.vectors), [list(pack) for pack in self.packs]
        self.cost, self.vectors, self.packs = best
        self._note_lanes()

    def _levels(self) -> Iterator[range]:
        """The runs of packs of one kind that do not need one another."""
        start = 0
        for number, pack in enumerate(self.packs):
            if not all(self.fits(e, start) and start in self.turns_of(e) for e in pack if e):
                yield range(start, number)
                start = number
        yield range(start, len(self.packs))

    def _origin(self, operation: LaneOperation) -> list[tuple[int, ...]]:
        """Where its operands are."""
        places: list[tuple[int, ...]] = []
        for first in (each.word[0] for each in operation.operands if each.factor):
            if isinstance(first, Computed):
                number, lane = self.lanes[first.operation]
                places.append((number, first.result, lane))
            elif isinstance(first, InMemory):
                places.append((len(self.packs), self._regions.index(first.region), first.number))
        return sorted(places)

    def _note_lanes(self) -> None:
        for number, pack in enumerate(self.packs):
            self.lanes.update((each, (number, lane)) for lane, each in enumerate(pack))

    def fits(self, operation: LaneOperation, number: int) -> bool:
        peer = next(filter(None, self.packs[number]), None)
        return bool(peer and (peer.opcode, peer.width) == (operation.opcode, operation.width))

    def update(self, numbers: Iterable[int]) -> None:
        """After a change that affects these packs."""
        for number in numbers:
            self.vectors[number] = self._vectors_of(number)
        ready = {-1: 0.0}
        for number, vectors in enumerate(self.vectors):
            times = (ready[pack] + delay for each in vectors for pack, delay in each.delays.items())
            ready[number] = max(times, default=0)
        self.cost = math.log((_CALL_LATENCY + ready[len(self.packs)]) * self.work)

    @property
    def work(self) -> float:
        results = [each for vectors in self.vectors for each in vectors]
        parts = set(results).union(*(each.parts for each in results))
        return _CALL_WORK + len(self.stores) + math.fsum(each.own_work for each in parts)

    def turns_of(self, operation: LaneOperation) -> range:
        first = max((self.lanes[each][0] for each in self._producers[operation]), default=-1) + 1
        users = (self.lanes[each][0] for each in self._users[operation])
        return range(first, min(users, default=len(self.packs)))

    def swap_lanes(self, pairs: list[tuple[Lane, Lane]]) -> None:
        for (one, at), (other, other_at) in pairs:
            a, b = self.packs[one][at], self.packs[other][other_at]
            self.packs[one][at], self.packs[other][other_at] = b, a
            self.lanes[b], self.lanes[a] = (one, at), (other, other_at)

    def affected_by(self, lanes: list[Lane]) -> set[int]:
        displaced = [each for number, at in lanes if (each := self.packs[number][at])]
        numbers = {self.lanes[user][0] for each in displaced for user in self._users[each]}
        numbers |= {number for number, _ in lanes}
        return numbers if self._final.isdisjoint(displaced) else {*numbers, len(self.packs)}

    def _vectors_of(self, number: int) -> list[Vector]:
        if number == len(self.packs):
            return [self._gather((*word, *[None] * (-len(word) % XMM))) for word in self._outputs]
        pack = self.packs[number]
        return results_of(pack, self._gather, self._timing) if any(pack) else []

    def _gather(self, word: Word) -> Vector:
        pattern: list[Element | None] = []
        for at, dword in enumerate(word):
            if isinstance(dword, Computed):
                number, lane = self.lanes[dword.operation]
                position = lane * dword.operation.width // 32 + dword.part
                pattern.append((result_of(self._timing, number, dword.result), position))
            elif isinstance(dword, InMemory):
                pattern.append(self._loads[dword])
            elif isinstance(dword, InRegister):
                size = 1 + (dword._replace(part=1) in self._inputs)
                pattern.append((from_register(self._timing, dword.location, size), dword.part))
            elif dword is None:
                pattern.append(None)
            else:
                numbers = [each if isinstance(each, int) else 0 for each in word]
                pattern.append((constant(self._timing, numbers), at))
        return gather(tuple(pattern))
