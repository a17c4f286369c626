"""From a layout's vector expressions to a dataflow graph."""

from dataclasses import replace

from stoke.isa.code.constants import constant_operand
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.forms.operands import Immediate, Memory, Operand
from stoke.isa.forms.registers import REGISTERS, part_of
from stoke.isa.forms.roles import Port
from stoke.isa.ir.graph import BASE, Graph, Node, Value, is_vector_port
from stoke.isa.ir.moves import build_if_possible, vector_move, vector_register
from stoke.search.strategies.packs.slp.lanes import InMemory
from stoke.search.strategies.packs.slp.layout import PackLayout
from stoke.search.strategies.packs.slp.vectors import PLAIN_LOAD, RESULT, XMM, YMM, Vector

_COMMUTATIVE = ("vpadd", "vpand", "vpor", "vpxor", "vpmul", "vpmin", "vpmax", "vpcmpeq")
_LOAD_LIFE = 8  # instructions; after so many a vector is loaded again, to spare its register


def graph_of(layout: PackLayout, original: Graph) -> Graph:
    return _LayoutEmitter(layout, original).graph()


class _LayoutEmitter:
    def __init__(self, layout: PackLayout, original: Graph) -> None:
        self._layout, self._original = layout, original
        self._nodes: list[Node] = []
        self._values: dict[Vector, Value] = {}
        self._loaded: dict[tuple[Vector, int], tuple[Value, int]] = {}  # and when it was last used

    def graph(self) -> Graph:
        layout, results = self._layout, dict(self._original.results)
        for vector in (each for vectors in layout.vectors[:-1] for each in vectors if each.args):
            self._value(vector, vector.size)
        sizes = [*map(len, layout.stores), *map(len, layout.graph.results.values())]
        outputs = list(map(self._value, layout.vectors[-1], sizes))
        for run, value in zip(layout.stores, outputs, strict=False):
            memory, inputs = self._memory(run[0], len(run))
            register = vector_register(memory.width)
            self._add(vector_move(memory, register, memory.width, is_vex=True), inputs | {1: value})
        returned = zip(layout.graph.results.items(), outputs[len(layout.stores) :], strict=True)
        for (location, word), value in returned:
            register = part_of("rax", 32 * len(word))
            move = vector_move(register, vector_register(128), register.width, is_vex=True)
            results[location] = self._add(move, {1: value}), results[location][1]
        return replace(self._original, nodes=self._nodes, results=results)

    def _add(self, pattern: Instruction, inputs: dict[Port, Value]) -> Value:
        node = Node(pattern, inputs)
        self._nodes.append(node)
        value = Value.in_vector(node) if is_vector_port(pattern, 0) else Value(node)
        node.outputs = {} if pattern.form.effect.store else {0: value}
        return value

    def _resolved(self, vector: Vector) -> Vector:
        while vector.mnemonic == RESULT and isinstance(vector.detail, tuple):
            pack, result = vector.detail
            vector = self._layout.vectors[pack][result]
        return vector

    def _value(self, vector: Vector, size: int) -> Value:
        """A register that has the first `size` dwords of it."""
        vector = self._resolved(vector)
        if vector.is_load or vector.is_constant:
            key = vector, YMM if size > XMM else XMM
            value, last_use = self._loaded.get(key, (None, 0))
            if not value or len(self._nodes) - last_use > _LOAD_LIFE:
                value = self._load(*key)
            self._loaded[key] = value, len(self._nodes)
            return value
        if vector not in self._values:
            self._values[vector] = self._compute(vector)
        return self._values[vector]

    def _load(self, vector: Vector, size: int) -> Value:
        if isinstance(vector.detail, bytes) and not any(vector.detail):
            return self._add(build("vpxor", *[vector_register(128)] * 3), {})
        is_broadcast = vector.is_load and vector.mnemonic != PLAIN_LOAD
        memory, inputs = self._in_memory(vector, min(size, vector.size))
        if is_broadcast:
            register = vector_register(256 if vector.size == XMM else 32 * size)
            return self._add(build(vector.mnemonic, register, memory), inputs)
        register = vector_register(memory.width)
        return self._add(vector_move(register, memory, memory.width, is_vex=True), inputs)

    def _compute(self, vector: Vector) -> Value:
        mnemonic, args = vector.mnemonic, [self._resolved(each) for each in vector.args]
        if isinstance(vector.detail, str):
            move = build(mnemonic, vector_register(128), part_of("rax", 32 * vector.size))
            return self._add(move, {1: self._original.entry[vector.detail]})
        sizes = [vector.size] * (1 + len(args))
        if mnemonic in ("vextracti128", "vinserti128"):
            sizes[0 if mnemonic == "vextracti128" else 2] = XMM
        if (
            mnemonic.startswith(_COMMUTATIVE)
            and mnemonic != "vpandn"
            and _is_plain(args[0], sizes[1])
        ):
            args.reverse()
        operands: list[Operand] = [vector_register(32 * size) for size in sizes]
        immediate = [Immediate(vector.detail)] if isinstance(vector.detail, int) else []
        pattern, inputs = build(mnemonic, *operands, *immediate), dict[Port, Value]()
        if _is_plain(args[-1], sizes[-1]):
            memory, address = self._in_memory(args[-1], sizes[-1])
            if folded := build_if_possible(mnemonic, *operands[:-1], memory, *immediate):
                pattern, inputs, args = folded, address, args[:-1]
        inputs |= {port: self._value(each, sizes[port]) for port, each in enumerate(args, 1)}
        return self._add(pattern, inputs)

    def _in_memory(self, vector: Vector, size: int) -> tuple[Memory, dict[Port, Value]]:
        if isinstance(vector.detail, InMemory):
            return self._memory(vector.detail, size)
        assert isinstance(vector.detail, bytes)
        return constant_operand(int.from_bytes(vector.detail[: 4 * size], "little"), 32 * size), {}

    def _memory(self, place: InMemory, size: int) -> tuple[Memory, dict[Port, Value]]:
        region = place.region
        memory = replace(
            region, width=32 * size, displacement=region.displacement + 4 * place.number
        )
        if region.base and region.base.location != "rsp":
            base = self._original.entry[region.base.location]
            return replace(memory, base=REGISTERS["rax"]), {BASE: base}
        return memory, {}


def _is_plain(vector: Vector, size: int) -> bool:
    """Whether an instruction can read so many dwords of it straight from memory."""
    is_in_memory = vector.is_constant or vector.mnemonic == PLAIN_LOAD
    return is_in_memory and vector.size >= size
