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


@dataclass(frozen=True, eq=False)
class Cone:
    """`gain` is how many nodes go away if the root is computed otherwise."""

    root: Value
    leaves: list[Value]
    size: int
    gain: int
    width: int  # how much of the root is needed
    is_wide: bool
    constants: list[int]

    @property
    def has_vectors(self) -> bool:
        return any(each.is_vector for each in (self.root, *self.leaves))


class Dataflow:
    """A straight-line program's graph, with each value on every test case.

    `words` has a row for each word of a value, and `rows` the lowest of them.
    """

    def __init__(self, body: Program, slots: Array, contract: Contract, walker: Walker) -> None:
        """`walker` has the program's task loaded. Raises `UnsupportedError` for no graph."""
        self.vector_words = int(walker.chain.tests.words)
        locations = (*GENERAL, *(VECTOR if self.vector_words else ()))
        numbers = [NUMBER_OF_LOCATION[location] for location in locations]
        self.words: dict[Value, Array] = {}

        def words_in(number: int) -> Array:
            return walker.work_rows(rows_of([number], self.vector_words))

        walker.rewind()
        on_entry = dict(zip(locations, map(words_in, numbers), strict=True))

        def record(index: int, values: Environment) -> None:
            walker.run_on(slots[index : index + 1])
            written = unpacked(slots[index]["writes"])
            for number, location in zip(numbers, locations, strict=True):
                if written >> number & 1 and values[location] not in self.words:
                    self.words[values[location]] = words_in(number)

        self.graph, self.demand = lift(body, contract, record).pruned()
        for location, value in self.graph.entry.items():
            if location in on_entry:
                self.words[value] = on_entry[location]
        self.rows = {value: words[0] for value, words in self.words.items()}
        self.computed = {
            value: node
            for node in self.graph.nodes
            for value in node.outputs.values()
            if node.reads_constant or not node.touches_memory
        }
        self.position = {node: position for position, node in enumerate(self.graph.nodes)}
        self._users: dict[Value, list[Node | None]] = defaultdict(list)  # None is the caller
        for node in self.graph.nodes:
            for value in node.inputs.values():
                self._users[value].append(node)
        for value, _ in self.graph.results.values():
            self._users[value].append(None)
        self.roots = [each for each in self.computed if each in self.demand and each in self.rows]
        stores = {None, *(node for node in self.graph.nodes if node.pattern.form.effect.store)}
        self.results = [each for each in self.roots if not stores.isdisjoint(self._users[each])]
        self.fixed = {
            value
            for value, words in self.words.items()
            if value.constant is not None or (value.is_vector and (words == words[:, :1]).all())
        }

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

    def goal_bytes(self, cone: Cone) -> Array:
        """A row for each case, as long as the least power of two that holds the needed bits."""
        words = self.words[cone.root] if cone.root.is_vector else self.goal_of(cone)[None]
        return _bytes_of(words)[:, : max(1, 2 ** (cone.width - 1).bit_length() // 8)]

    def leaf_bytes(self, cone: Cone) -> list[Array]:
        return list(map(_bytes_of, self.leaf_words(cone)))

    def leaf_words(self, cone: Cone) -> list[Array]:
        return [
            self.words[each]
            if each.is_vector
            else self.low_bits(each, self._leaf_width(each))[None]
            for each in cone.leaves
        ]

    def _leaf_width(self, leaf: Value) -> int:
        """An upper half that nothing reads is cleared, which costs nothing unless it is used."""
        return 32 if self.demand.get(leaf, 64) <= 32 else 64

    def low_bits(self, value: Value, width: int) -> Array:
        return np.asarray(self.rows[value] & signed(mask(width), 64))

    def replacing(self, cone: Cone, replacement: Replacement) -> Graph:
        copy = Copy(self.graph)

        def compute() -> Value:
            leaves = [
                copy.of(leaf)
                if leaf.is_vector
                else copy.builder.combine("mov", self._leaf_width(leaf), Value(), copy.of(leaf))[0]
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


def _bytes_of(words: Array) -> Array:
    return np.ascontiguousarray(words.T).view(np.uint8)


def _reads_flags(node: Node) -> bool:
    """New code goes before a node, whose flags may be read later, unless it reads some itself."""
    return any(port in FLAGS for port in node.inputs)
