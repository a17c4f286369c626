"""A program's values on every test case, and the program with one of them replaced."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stoke.isa.bitvector.operators import mask, signed
from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.registers import FLAGS, GENERAL, VECTOR
from stoke.isa.ir.branches import Environment
from stoke.isa.ir.builder import Builder, Copy
from stoke.isa.ir.graph import Graph, Node, Value
from stoke.isa.ir.lift import lift
from stoke.search.engine.layout import NUMBER_OF_LOCATION, unpacked
from stoke.search.engine.task import rows_of
from stoke.search.mcmc.walker import Walker

Replacement = Callable[[Builder, list[Value]], Value]  # computes the root from the leaves


@dataclass(frozen=True)
class Cone:
    """`gain` is how many nodes go away if the root is computed otherwise."""

    root: Value
    leaves: list[Value]
    size: int
    gain: int
    width: int  # how much of the root is needed
    is_wide: bool
    constants: list[int]


class Dataflow:
    """A straight-line program's graph, with the low 64 bits of each value on every test case."""

    def __init__(self, body: Program, slots: Array, contract: Contract, walker: Walker) -> None:
        """`walker` has the program's task loaded. Raises `UnsupportedError` for no graph."""
        locations = (*GENERAL, *(VECTOR if walker.chain.tests.words else ()))
        numbers = [NUMBER_OF_LOCATION[location] for location in locations]
        self.rows: dict[Value, Array] = {}
        walker.rewind()
        on_entry = dict(zip(locations, walker.work_rows(rows_of(numbers, 1)), strict=True))

        def record(index: int, values: Environment) -> None:
            walker.run_on(slots[index : index + 1])
            written = unpacked(slots[index]["writes"])
            for number, location in zip(numbers, locations, strict=True):
                if written >> number & 1 and values[location] not in self.rows:
                    self.rows[values[location]] = walker.work_rows(rows_of([number], 1))[0]

        self.graph, self.demand = lift(body, contract, record).pruned()
        for location, value in self.graph.entry.items():
            if location in on_entry:
                self.rows[value] = on_entry[location]
        self.computed = {
            value: node
            for node in self.graph.nodes
            for value in node.outputs.values()
            if not (node.touches_memory or node.pattern.form.is_vector)
        }
        self.position = {node: position for position, node in enumerate(self.graph.nodes)}
        self._users: dict[Value, list[Node | None]] = defaultdict(list)  # None is the caller
        for node in self.graph.nodes:
            for value in node.inputs.values():
                self._users[value].append(node)
        for value, _ in self.graph.results.values():
            self._users[value].append(None)
        self.roots = [each for each in self.computed if each in self.demand and each in self.rows]
        self.results = [each for each in self.roots if None in self._users[each]]

    def position_of(self, value: Value) -> int:
        return self.position[self.computed[value]]

    def needless_without(self, root: Value, nodes: list[Node]) -> set[Node | None]:
        """Those of the nodes that can go if the root is computed otherwise."""
        gone: set[Node | None] = set()
        for node in sorted(nodes, key=self.position.__getitem__, reverse=True):
            outputs = (value for value in node.outputs.values() if value is not root)
            if all(user in gone for value in outputs for user in self._users[value]):
                gone.add(node)
        return gone

    def goal_of(self, cone: Cone) -> Array:
        """The root's needed bits on each case."""
        return self.low_bits(cone.root, cone.width)

    def leaves_of(self, cone: Cone) -> Array:
        """Their values on each case, as a replacement gets them."""
        return np.array([self.low_bits(each, self._leaf_width(each)) for each in cone.leaves])

    def _leaf_width(self, leaf: Value) -> int:
        """An upper half that nothing reads is cleared, which costs nothing unless it is used."""
        return 32 if self.demand.get(leaf, 64) <= 32 else 64

    def low_bits(self, value: Value, width: int) -> Array:
        return self.rows[value] & signed(mask(width), 64)

    def replacing(self, cone: Cone, replacement: Replacement) -> Graph:
        copy = Copy(self.graph)

        def compute() -> Value:
            leaves = [
                copy.builder.combine("mov", self._leaf_width(leaf), Value(), copy.of(leaf))[0]
                for leaf in cone.leaves
            ]
            return replacement(copy.builder, leaves)

        for node in self.graph.nodes:
            is_root = cone.root in node.outputs.values()
            early = compute() if is_root and not _reads_flags(node) else None
            copy.add(node)
            if is_root:
                copy.values[cone.root] = early or compute()
        return copy.graph()


def _reads_flags(node: Node) -> bool:
    """New code goes before a node, whose flags may be read later, unless it reads some itself."""
    return any(port in FLAGS for port in node.inputs)
