"""How each pack becomes a vector.

A pack is one value from each lane, where the lanes do the same. It is made a vector at once if it
is a run of loads, one value for all, or constant. For any other a chain looks for a few vector
instructions, from the packs that go into it, so no table pairs scalar operations with vector ones.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from stoke.isa.bitvector.operators import signed
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.operands import Immediate
from stoke.isa.forms.roles import roles_of
from stoke.isa.ir.graph import Node, Value
from stoke.search.mcmc.values import Dataflow
from stoke.search.proposals.runs import AccessRun, displacement_of, run_of

MAX_SOURCES = 4
_NEAR, _FAR = 3, 5  # instructions, from the packs next below and from the lowest

Pack = tuple[Value, ...]
Solver = Callable[[Array, list[Array], int], Array | None]  # goal, sources, most instructions


@dataclass(frozen=True, eq=False)
class Recipe:
    """How a pack becomes a vector. `words` holds it on each test case."""

    words: Array


@dataclass(frozen=True, eq=False)
class Load(Recipe):
    run: AccessRun


@dataclass(frozen=True, eq=False)
class Broadcast(Recipe):
    value: Value


@dataclass(frozen=True, eq=False)
class ConstantPack(Recipe):
    pass


@dataclass(frozen=True, eq=False)
class Computation(Recipe):
    sources: list[Recipe]
    slots: Array


class Packer:
    """For one run of stores, in a graph whose accesses are plain moves."""

    def __init__(
        self, dataflow: Dataflow, stores: AccessRun, solve: Solver, rng: random.Random
    ) -> None:
        self._rows, self._stores, self._solve, self._rng = dict(dataflow.rows), stores, solve, rng
        self._made_by = {v: node for node in dataflow.graph.nodes for v in node.outputs.values()}
        self._recipes: dict[bytes, Recipe | None] = {}
        self._shape = cache(self._shape_of)
        self._leaves, self._nearest = cache(self._leaves_under), cache(self._nearest_under)

    def recipe(self) -> Recipe | None:
        """Some lanes are wider on the way than a vector's, so it may be best to skip the way."""
        pack = tuple(map(self._stored_by, self._stores.nodes))
        if self._rng.random() < 0.5 and self._has_rows(pack):
            return self._computed(pack, self._leaves(pack), _FAR)
        return self._recipe_for(pack)

    def _stored_by(self, store: Node) -> Value:
        source = store.pattern.operands[1]
        if not isinstance(source, Immediate):
            return store.inputs[1]
        value = Value(constant=source.value)
        self._rows[value] = np.full_like(next(iter(self._rows.values())), signed(source.value, 64))
        return value

    def _recipe_for(self, pack: Pack) -> Recipe | None:
        if not self._has_rows(pack):
            return None
        key = self._words(pack).tobytes()
        if key not in self._recipes:
            recipe = self._computed(pack, self._nearest(pack), _NEAR)
            self._recipes[key] = recipe or self._computed(pack, self._leaves(pack), _FAR)
        return self._recipes[key]

    def _computed(self, pack: Pack, sources: list[Recipe], longest: int) -> Recipe | None:
        distinct = {each.words.tobytes(): each for each in sources}
        words, sources = self._words(pack), list(distinct.values())
        if words.tobytes() in distinct:
            return distinct[words.tobytes()]
        if not 0 < len(sources) <= MAX_SOURCES:
            return None
        slots = self._solve(words, [each.words for each in sources], longest)
        return None if slots is None else Computation(words, sources, slots)

    def _nearest_under(self, pack: Pack) -> list[Recipe]:
        if leaf := self._leaf(pack):
            return [leaf]
        recipes: list[Recipe] = []
        for part in self._parts(pack):
            recipes += [recipe] if (recipe := self._recipe_for(part)) else self._nearest(part)
        return list(dict.fromkeys(recipes))

    def _leaves_under(self, pack: Pack) -> list[Recipe]:
        if leaf := self._leaf(pack):
            return [leaf]
        return list(
            dict.fromkeys(leaf for part in self._parts(pack) for leaf in self._leaves(part))
        )

    def _leaf(self, pack: Pack) -> Recipe | None:
        if not self._has_rows(pack):
            return None
        words = self._words(pack)
        if all(value.constant is not None for value in pack):
            return ConstantPack(words)
        if len(set(pack)) == 1:
            return Broadcast(words, pack[0])
        return self._load(pack)

    def _load(self, pack: Pack) -> Load | None:
        """The memory as it lies, which may be narrower than the pack or in another order."""
        loads = [n for each in pack if (n := self._made_by.get(each)) and n.touches_memory]
        run = run_of(sorted(loads, key=displacement_of)) if len(loads) == len(pack) else None
        if not run or not 32 <= run.width <= self._stores.width:
            return None
        return Load(self._words(tuple(node.outputs[0] for node in run.nodes), run.lane), run)

    def _parts(self, pack: Pack) -> Iterator[Pack]:
        """The packs of its inputs, if the lanes have as many."""
        inputs = [self._inputs(value) for value in pack]
        if len(set(map(len, inputs))) == 1:
            yield from zip(*inputs, strict=True)

    def _inputs(self, value: Value) -> list[Value]:
        """In an order that is the same for each lane, however its compiler spelled it."""
        node = self._made_by.get(value)
        if not node or node.touches_memory:
            return []
        inputs = [each for each in node.inputs.values() if each.producer or each in self._rows]
        is_symmetric = roles_of(node.pattern.form).commutes or node.pattern.mnemonic == "lea"
        return sorted(inputs, key=self._shape) if is_symmetric else inputs

    def _shape_of(self, value: Value) -> tuple[int, int]:
        """Its depth, and the first entry value that it comes from."""
        node = self._made_by.get(value)
        if not node:
            return 0, next((n for n, each in enumerate(self._rows) if each is value), 0)
        shapes = [self._shape(each) for each in node.inputs.values()] or [(0, 0)]
        return 1 + max(shapes)[0], min(origin for _, origin in shapes)

    def _has_rows(self, pack: Pack) -> bool:
        return all(value in self._rows for value in pack)

    def _words(self, pack: Pack, lane: int = 0) -> Array:
        lane = lane or self._stores.lane
        lanes = np.zeros((len(self._rows[pack[0]]), self._stores.width // lane), f"u{lane // 8}")
        lanes[:, : len(pack)] = np.transpose([self._rows[value] for value in pack])
        return lanes.view(np.int64).T
