"""A pack as a task for a chain, and recipes as nodes in place of the scalar stores."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from stoke.isa.code.constants import constant_operand
from stoke.isa.code.instruction import Instruction
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.features import Feature, Features
from stoke.isa.forms.operands import Immediate
from stoke.isa.forms.registers import part_of
from stoke.isa.forms.roles import Port
from stoke.isa.ir.builder import Copy
from stoke.isa.ir.graph import BASE, INDEX, Graph, Node, Value, input_ports
from stoke.isa.ir.moves import vector_instruction, vector_move, vector_register
from stoke.search.engine import layout
from stoke.search.engine.data import Data
from stoke.search.engine.layout import VECTOR_FILE
from stoke.search.engine.task import BOOKKEEPING, Task
from stoke.search.mcmc.splice import emit_slot
from stoke.search.proposals.runs import AccessRun
from stoke.search.strategies.cones.task import junk_rows
from stoke.search.strategies.packs.recipes import Broadcast, Computation, Load, Recipe

_RESULT = VECTOR_FILE  # and the sources come in the registers after it
_REGISTERS = 16
_SUFFIXES = {8: "b", 16: "w", 32: "d", 64: "q"}
_DOUBLINGS = {8: "punpcklbw", 16: "punpcklwd", 64: "punpcklqdq"}


def pack_task(goal: Array, sources: list[Array], words: int) -> Task:
    used, cases = goal.shape
    rows = junk_rows(cases)
    vectors = np.resize(rows[: layout.FIRST_FLAG], (_REGISTERS, words, cases))
    vectors[1 : 1 + len(sources), :used] = sources
    expected, care = np.zeros((2, words, cases), np.int64)
    expected[:used], care[:used] = goal, -1
    return Task(
        rows,
        contents=rows[:0],
        cells=rows[:0, None],
        outputs=(_RESULT,),
        expected=expected,
        care=care,
        inputs=(1 << len(sources)) - 1 << _RESULT + 1,
        writable=(1 << _REGISTERS) - 1 << VECTOR_FILE | BOOKKEEPING,
        vectors=vectors,
    )


def vectorized(
    graph: Graph, features: Features, data: Data, recipes: dict[AccessRun, Recipe]
) -> Graph:
    """Each vector access takes the place of the last of its scalar ones."""
    copy, position = Copy(graph), {node: number for number, node in enumerate(graph.nodes)}
    due: dict[Node, list[tuple[_Emitter, Recipe]]] = defaultdict(list)
    for stores, recipe in recipes.items():
        emitter = _Emitter(copy, stores, features, data)
        for load in _loads_in(recipe):
            due[max(load.run.nodes, key=position.__getitem__)].append((emitter, load))
        due[max(stores.nodes, key=position.__getitem__)].append((emitter, recipe))
    replaced = {node for stores in recipes for node in stores.nodes}
    for node in graph.nodes:
        if node not in replaced:
            copy.add(node)
        for emitter, recipe in due[node]:
            value = emitter.value_of(recipe)
            if node in replaced:
                emitter.store(value)
    return copy.graph()


def _loads_in(recipe: Recipe) -> Iterator[Load]:
    if isinstance(recipe, Load):
        yield recipe
    elif isinstance(recipe, Computation):
        for source in recipe.sources:
            yield from _loads_in(source)


class _Emitter:
    def __init__(self, copy: Copy, stores: AccessRun, features: Features, data: Data) -> None:
        self._copy, self._builder, self._stores, self._data = copy, copy.builder, stores, data
        self._is_vex, self._can_broadcast = Feature.AVX in features, Feature.AVX2 in features
        self._register = vector_register(stores.width)
        self.value_of = cache(self._emit)

    def store(self, value: Value) -> None:
        stores = self._stores
        memory = replace(stores.first, width=stores.width)
        pattern = vector_move(memory, self._register, stores.width, is_vex=self._is_vex)
        self._builder.emit(pattern, {**self._address(stores), 1: value})

    def _emit(self, recipe: Recipe) -> Value:
        width = self._stores.width
        if isinstance(recipe, Broadcast):
            return self._broadcast(self._copy.of(recipe.value))
        if isinstance(recipe, Computation):
            values = dict(enumerate(map(self.value_of, recipe.sources), start=_RESULT + 1))
            for slot in recipe.slots:
                emit_slot(self._builder, slot, values, self._data)
            return values.get(_RESULT, Value())
        if isinstance(recipe, Load):
            width = recipe.run.width
            memory, address = replace(recipe.run.first, width=width), self._address(recipe.run)
        else:
            constant = int.from_bytes(recipe.words[:, 0].tobytes(), "little")
            memory, address = constant_operand(constant, width), {}
        load = vector_move(vector_register(width), memory, width, is_vex=self._is_vex)
        return self._builder.emit(load, address)[0]

    def _address(self, run: AccessRun) -> dict[Port, Value]:
        inputs = run.nodes[0].inputs
        return {port: self._copy.of(inputs[port]) for port in (BASE, INDEX) if port in inputs}

    def _broadcast(self, value: Value) -> Value:
        lane, xmm, is_vex = self._stores.lane, vector_register(128), self._is_vex
        if not value.is_vector:
            scalar = part_of("rax", max(32, lane))
            value = self._apply(vector_move(xmm, scalar, scalar.width, is_vex=is_vex), value)
        if self._can_broadcast:
            name = f"pbroadcast{_SUFFIXES[lane]}"
            return self._apply(vector_instruction(name, self._register, xmm, is_vex=True), value)
        while lane in _DOUBLINGS:
            operands = [xmm] * (2 + is_vex)
            value = self._apply(
                vector_instruction(_DOUBLINGS[lane], *operands, is_vex=is_vex), value
            )
            lane *= 2
        shuffle = vector_instruction("pshufd", xmm, xmm, Immediate(0), is_vex=is_vex)
        return self._apply(shuffle, value) if lane == 32 else value

    def _apply(self, pattern: Instruction, value: Value) -> Value:
        return self._builder.emit(pattern, dict.fromkeys(input_ports(pattern), value))[0]
