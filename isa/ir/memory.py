"""Memory in the graph: which accesses may alias, and so which must keep their order.

Each store makes a new version of memory, and each access follows the versions that it can tell
apart. Sets of accesses are bit masks, numbered in program order.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from stoke.isa.code.entry import Span
from stoke.isa.forms.effect import ADDRESS
from stoke.isa.ir.graph import BASE, INDEX, Graph, Node, Value


@dataclass(frozen=True)
class Footprint:
    """The bytes at `offsets` from an address that is the same throughout a `region`."""

    region: Hashable
    offsets: range
    pointer: str | None = None  # the entry register whose value that address is
    is_constant: bool = False
    is_slot: bool = False  # at a fixed distance from the entry rsp
    is_dead_stack: bool = False
    may_reach_stack: bool = False  # the address is computed from rsp, but is no slot
    is_ordered: bool = False


@dataclass
class _Region:
    accesses: int = 0
    extent: range = range(0)  # from the first byte that is accessed to the last
    stored_extent: range = range(0)
    last_store: dict[int, int] = field(default_factory=dict)  # by offset
    loads_since: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))


class AliasAnalysis:
    """Is shown the nodes of a graph in order, and answers for the access that comes next."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._pointers = {value: location for location, value in graph.entry.items()}
        self._nodes: list[tuple[Node, Footprint]] = []
        self._regions: dict[Hashable, _Region] = defaultdict(_Region)
        self._by_pointer: dict[str, _Region] = {}
        self._stores = self._ordered = self._dead_stack = self._reaching_stack = 0
        self._observed = self._overwritten = 0
        self._bytes_left: dict[int, int] = {}  # of each store, that no later one has overwritten
        self._from_stack: set[Value] = set()
        self._stack_has_escaped = False

    def access_of(self, node: Node) -> Footprint:
        memory, effect = node.pattern.memory, node.pattern.form.effect
        transfer = effect.load or effect.store
        is_slot = bool(node.on_stack) and INDEX not in node.inputs
        is_ordered = self._graph.keeps_loads
        base, index = node.inputs.get(BASE), node.inputs.get(INDEX)
        from_stack = bool(node.on_stack) or not self._from_stack.isdisjoint((base, index))
        if not (memory and transfer and transfer.address is ADDRESS):  # `bt` reaches anywhere
            return Footprint(node, range(1), may_reach_stack=from_stack, is_ordered=is_ordered)
        start, is_narrow = memory.displacement, any(each.width < 64 for each in memory.registers)
        if base and base.based_on and not is_narrow:
            base, distance = base.based_on
            start += distance
        offsets = range(start, start + transfer.size)
        if is_slot:
            is_dead = offsets.stop <= self._graph.contract.dead_stack(0).stop
            return Footprint("rsp", offsets, is_slot=True, is_dead_stack=is_dead)
        if node.reads_constant:
            return Footprint(memory.symbol, offsets, is_constant=True)
        rest = index, memory.scale, memory.symbol, memory.thread_local, is_narrow
        is_plain = base and not (index or memory.thread_local or is_narrow)
        pointer = self._pointers.get(base) if base and is_plain else None
        region = base, bool(node.on_stack), rest
        return Footprint(
            region, offsets, pointer, may_reach_stack=from_stack, is_ordered=is_ordered
        )

    def conflicts(self, access: Footprint, *, is_store: bool) -> int:
        """The earlier accesses that it must follow, but for some that those follow in turn."""
        if access.is_constant:
            return 0
        region = self._regions[access.region]
        aliases = (1 << len(self._nodes)) - 1 & ~region.accesses
        if access.is_dead_stack:
            aliases &= self._reaching_stack
        elif not access.may_reach_stack:
            aliases &= ~self._dead_stack
        for pointer, other in self._by_pointer.items():
            extent = other.extent if is_store else other.stored_extent
            if extent and self._are_disjoint(access, pointer, extent):
                aliases &= ~other.accesses
        overlapping = {region.last_store[at] for at in access.offsets if at in region.last_store}
        if is_store:
            overlapping.update(*(region.loads_since.get(at, ()) for at in access.offsets))
        else:
            aliases &= self._stores
        aliases |= self._ordered if access.is_ordered else 0
        return aliases | sum(1 << number for number in overlapping)

    def _are_disjoint(self, access: Footprint, pointer: str, extent: range) -> bool:
        other, offsets = Span(pointer, extent.start, len(extent)), access.offsets
        own = access.pointer and Span(access.pointer, offsets.start, len(offsets))
        return bool(own and not self._graph.facts.may_overlap(own, other))

    def version(self, access: Footprint) -> int:
        """The same for two loads of one place if they are sure to find the same. 0 is the first."""
        if access.is_ordered:
            return len(self._nodes) + 1
        return self.conflicts(access, is_store=False).bit_length()

    def last_store(self, access: Footprint) -> Node | None:
        """The store whose low bytes a load is sure to find, if there is one."""
        version = 0 if access.is_ordered else self.version(access)
        if version:
            store, written = self._nodes[version - 1]
            is_same_place = (written.region, written.offsets[0]) == (
                access.region,
                access.offsets[0],
            )
            if is_same_place and len(written.offsets) >= len(access.offsets):
                return store
        return None

    def add(self, node: Node) -> int:
        """Returns its `conflicts`."""
        effect = node.pattern.form.effect
        data = (
            v for p, v in node.inputs.items() if not (node.touches_memory and p in (BASE, INDEX))
        )
        takes_stack_address = not self._from_stack.isdisjoint(data)
        makes_one = self._stack_has_escaped if effect.load else node.on_stack and not effect.store
        if takes_stack_address or makes_one:
            self._from_stack.update(node.outputs.values())
            self._stack_has_escaped |= bool(effect.store)
        if not node.touches_memory or (access := self.access_of(node)).is_constant:
            return 0
        conflicts = self.conflicts(access, is_store=bool(effect.store))
        if effect.load or effect.masks:  # a masked store lets earlier ones show through
            self._observed |= conflicts & ~self._overwritten
        self._record(node, access)
        return conflicts

    def _record(self, node: Node, access: Footprint) -> None:
        number, region, offsets = len(self._nodes), self._regions[access.region], access.offsets
        self._nodes.append((node, access))
        bit = 1 << number
        region.accesses |= bit
        region.extent = _hull(region.extent, offsets)
        if access.pointer:
            self._by_pointer[access.pointer] = region
        self._ordered |= bit * access.is_ordered
        self._dead_stack |= bit * access.is_dead_stack
        self._reaching_stack |= bit * access.may_reach_stack
        if not node.pattern.form.effect.store:
            for offset in offsets:
                region.loads_since[offset].append(number)
            return
        self._stores |= bit
        region.stored_extent = _hull(region.stored_extent, offsets)
        self._bytes_left[number] = len(offsets)
        for offset in offsets:
            if (earlier := region.last_store.get(offset)) is not None:
                self._bytes_left[earlier] -= 1
                if not self._bytes_left[earlier]:
                    self._overwritten |= 1 << earlier
            region.last_store[offset] = number
            region.loads_since.pop(offset, None)

    def dead_stores(self) -> set[Node]:
        """Those that nothing reads before they are overwritten, or their stack is given up."""
        dead = (self._overwritten | self._dead_stack) & self._stores
        dead &= ~(self._observed | self._ordered)
        return {n for i, (n, _) in enumerate(self._nodes) if dead >> i & 1 and not n.outputs}


def _hull(one: range, other: range) -> range:
    return range(min(one.start, other.start), max(one.stop, other.stop)) if one else other


def memory_order(graph: Graph) -> dict[Node, tuple[Node, ...]]:
    """For each access, the earlier ones that it must follow, and that no other of them follows.

    A load of read-only data is not listed: it may go anywhere.
    """
    analysis = AliasAnalysis(graph)
    order: dict[Node, tuple[Node, ...]] = {}
    accesses: list[Node] = []
    ancestors: list[int] = []  # of each access, with itself
    reduced: dict[int, tuple[tuple[Node, ...], int]] = {}
    for node in graph.nodes:
        conflicts = analysis.add(node)
        if node.touches_memory and not node.reads_constant:
            if conflicts not in reduced:
                nearest, covered = [], 0
                while left := conflicts & ~covered:
                    nearest.append(accesses[left.bit_length() - 1])
                    covered |= ancestors[left.bit_length() - 1]
                reduced[conflicts] = tuple(nearest), covered
            order[node], covered = reduced[conflicts]
            ancestors.append(covered | 1 << len(accesses))
            accesses.append(node)
    return order
