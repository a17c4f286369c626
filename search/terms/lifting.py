"""From a dataflow graph to terms. An instruction that has none stays, as a `MACHINE` term."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache, partial

from stoke.isa.bitvector.expr import Expr, const, substitution, var, variables
from stoke.isa.bitvector.operators import Op, mask
from stoke.isa.code.entry import Span
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.forms.effect import ADDRESS, LOADED
from stoke.isa.forms.operands import Category, Immediate, Memory
from stoke.isa.forms.registers import FLAGS, MASKS, REGISTERS, WIDTHS, part_of
from stoke.isa.forms.roles import Port, is_register
from stoke.isa.ir.fission import with_plain_accesses
from stoke.isa.ir.graph import BASE, INDEX, Graph, NoDataflow, Node, Value
from stoke.isa.ir.memory import memory_order
from stoke.isa.ir.moves import is_plain_move
from stoke.search.terms.conditions import ADDITIONS, Conditions
from stoke.search.terms.expressions import ExpressionReader, NoTerm
from stoke.search.terms.logic import TermBuilder
from stoke.search.terms.sums import has_few_values
from stoke.search.terms.term import Operator, Term, TermGraph

_LOGIC = {"and": Operator.AND, "or": Operator.OR, "xor": Operator.XOR}
_MOST_PASSES = 6
_BETTER_WHOLE = ("blsi", "blsr", "blsmsk", "bextr", "bts", "btr", "btc", "movbe", "bswap", "crc32")

_Part = tuple[Value, int, int]  # so many bits of a value: their offset and width


class Depth(IntEnum):
    """How much is turned into arithmetic."""

    MOVES = 0  # only constants, loads and stores
    SCALARS = 1
    LANES = 2  # vector code too, lane by lane


def lift_terms(
    graph: Graph, depth: Depth = Depth.LANES, *, factors_choices: bool = False
) -> TermGraph:
    """Raises `NoDataflow` if it cannot.

    A sum that is needed as a word should not be added up again inside others. Which those are
    shows only at the end, so each pass cuts the sums that the last one found.
    """
    if any(kind.width > 256 for node in graph.nodes for kind in node.pattern.form.kinds):
        raise NoDataflow("a vector of 512 bits")
    graph = with_plain_accesses(graph.pruned()[0]).pruned()[0]
    cuts, order = set[_Part](), memory_order(graph)
    for _ in range(_MOST_PASSES):
        lifter = _TermLifter(
            graph, depth, cuts, order, TermBuilder(factors_choices=factors_choices)
        )
        terms = lifter.lift()
        if (needed := lifter.needed_sums(terms)) <= cuts:
            break
        cuts |= needed
    if _needs_masks(terms):
        raise NoDataflow("a mask register that does more than hold a spilled word")
    return lifter.ordered(terms)


def _needs_masks(terms: TermGraph) -> bool:
    kinds = (kind for x in terms.terms if x.instruction for kind in x.instruction.form.kinds)
    moved = [term for at, term in terms.results.items() if term.ports != (at,)]
    read = [*moved, *(arg for term in terms.terms for arg in term.args)]
    return (
        any(kind.category in (Category.MASK, Category.WRITE_MASK) for kind in kinds)
        or any(x.operator is Operator.ENTRY and x.ports[0] in MASKS for x in read)
        or any(terms.results[at].ports != (at,) for at in MASKS if at in terms.results)
    )


class _TermLifter:
    def __init__(
        self,
        graph: Graph,
        depth: Depth,
        cuts: set[_Part],
        order: dict[Node, tuple[Node, ...]],
        builder: TermBuilder,
    ) -> None:
        self._graph, self._facts, self._cuts = graph, graph.facts, cuts
        self._depth = min(depth, Depth.SCALARS) if graph.keeps_loads else depth
        self._builder = builder
        self._conditions = Conditions(self._builder, self._operand)
        self._parts: dict[_Part, Term | None] = {}
        self._machines: dict[Node, Term] = {}
        self._accesses: dict[Node, list[Term]] = defaultdict(list)
        self._constants: dict[Value, int] = {}
        self._entry = {value: location for location, value in graph.entry.items()}
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._order = order
        self._setting_flags = {graph.results[at][0].producer for at in FLAGS if at in graph.results}

    def lift(self) -> TermGraph:
        effects = []
        for node, position in self._positions.items():
            self._builder.position = position
            if node.pattern.form.effect.store:
                self._lift_store(node)
            else:
                self._lift_results(node)
            is_free = not self._graph.keeps_loads or node.on_stack or node.reads_constant
            if node.pattern.form.effect.store or (node.touches_memory and not is_free):
                effects += self._accesses[node] or [self._machine(node)]
        results = {at: self._whole(value) for at, (value, _) in self._graph.results.items()}
        return TermGraph(tuple(dict.fromkeys(effects)), results)

    def needed_sums(self, terms: TermGraph) -> set[_Part]:
        live, merged_into = set(terms.terms), self._builder.merged_into
        return {
            part
            for part, word in self._parts.items()
            if word and word in merged_into and not has_few_values(word)
            if word.args[0] in live or _are_several(word.args[0], merged_into[word])
        }

    def ordered(self, terms: TermGraph) -> TermGraph:
        """Gives each access those that it follows, looking past the ones that are gone."""
        live, last = set(terms.terms), dict[Node, tuple[Term, ...]]()
        for node, earlier in self._order.items():
            before = tuple(dict.fromkeys(term for each in earlier for term in last[each]))
            own = tuple(dict.fromkeys(each for each in self._accesses[node] if each in live))
            for term in own:
                term.after = before
            last[node] = own or before
        return terms

    def _lift_store(self, node: Node) -> None:
        memory, source = node.pattern.memory, node.inputs.get(1)
        if not (memory and is_plain_move(node.pattern.form)):
            self._machine(node)
            return
        has_lanes = source and source.is_vector and self._depth is Depth.LANES
        for width in (64, 32) if has_lanes else ():
            offsets = range(0, memory.width, width)
            lanes = [self._part(source, at, width) for at in offsets] if source else []
            if width <= memory.width and all(lanes):
                for offset, lane in zip(offsets, filter(None, lanes), strict=True):
                    pattern = build("mov", _lane_of(memory, offset, width), part_of("rax", width))
                    self._access(Operator.STORE, node, pattern, {1: self._builder.needed(lane)})
                return
        data: dict[Port, Term] = {1: self._builder.needed(self._whole(source))} if source else {}
        self._access(Operator.STORE, node, node.pattern, data)

    def _lift_results(self, node: Node) -> None:
        """In order, so that no later question recurses far."""
        form = node.pattern.form
        for port, value in node.outputs.items():
            if value.is_vector:
                self._whole(value)
                if self._depth is Depth.LANES:
                    self._note_constant(node, port, value)
                    for offset in range(
                        0, form.kinds[0].width if form.lane >= 32 else 0, form.lane
                    ):
                        self._part(value, offset, min(form.lane, 64))
            elif is_register(port):
                self._whole(value)

    def _note_constant(self, node: Node, port: Port, value: Value) -> None:
        if (meaning := self._meaning(node, port)).op is Op.CONST:
            self._constants[value] = meaning.value

    def _whole(self, value: Value) -> Term:
        """The term for all of a register, or for a flag."""
        builder, node = self._builder, value.producer
        if value in self._entry:
            location = self._entry[value]
            most = self._facts.upper_bound(REGISTERS[location])
            return builder.term(Operator.ENTRY, WIDTHS[location], ports=(location,), most=most)
        if node is None:
            return builder.constant(0)
        port = next(port for port, each in node.outputs.items() if each is value)
        if is_register(port) and not value.is_vector and (word := self._part(value, 0, 64)):
            return word
        if _is_plain_load(node) and set(node.inputs) <= {BASE, INDEX}:
            return self._access(Operator.LOAD, node, node.pattern, {})
        width = 256 if value.is_vector else 64
        most = mask(min(value.significant_bits, width))
        return builder.term(Operator.OUTPUT, width, self._machine(node), ports=(port,), most=most)

    def _machine(self, node: Node) -> Term:
        if node not in self._machines:
            if self._accesses[node] and self._graph.keeps_loads:
                raise NoDataflow(f"`{node.pattern.form.name}` would access memory twice")
            inputs = {
                port: self._builder.needed(self._whole(value))
                for port, value in node.inputs.items()
                if value.producer or value in self._entry or port in (BASE, INDEX)
            }
            self._machines[node] = self._access(Operator.MACHINE, node, node.pattern, inputs)
        return self._machines[node]

    def _access(
        self, operator: Operator, node: Node, pattern: Instruction, data: dict[Port, Term]
    ) -> Term:
        address = {port: self._builder.needed(self._whole(v)) for port, v in node.address.items()}
        inputs, memory, width = data | address, pattern.memory, 0
        most = mask(memory.width) if memory else 0
        if operator is Operator.LOAD and memory:
            width = 256 if pattern.form.is_vector else max(32, memory.width)
            pointer = self._entry.get(node.inputs[BASE]) if set(address) == {BASE} else None
            if pointer and not self._order[node] and not memory.thread_local:
                most = self._facts.upper_bound(
                    Span(pointer, memory.displacement, memory.width // 8)
                )
        fields = {"instruction": pattern, "ports": tuple(inputs), "most": most, "unique": node}
        term = self._builder.term(operator, width, *inputs.values(), **fields)
        term.position = self._positions[node]
        if node.touches_memory:
            self._accesses[node].append(term)
        return term

    def _part(self, value: Value, offset: int, width: int) -> Term | None:
        """None if only the instruction itself gives it."""
        part = value, offset, width
        if part not in self._parts:
            self._parts[part] = None
            with suppress(NoTerm):
                self._parts[part] = word = self._computed(value, offset, width)
                if part in self._cuts:
                    self._builder.needed(word)
        return self._parts[part]

    def _computed(self, value: Value, offset: int, width: int) -> Term:
        node, builder = value.producer, self._builder
        if value.constant is not None:
            return builder.constant(value.constant >> offset & mask(width))
        if node is None or (node.touches_memory and not _is_plain_load(node)):
            raise NoTerm
        form, port = node.pattern.form, next(p for p, v in node.outputs.items() if v is value)
        has_lanes = form.is_vector and not form.mnemonic.startswith("kmov")
        least_depth = Depth.LANES if has_lanes else Depth(not node.touches_memory)
        is_whole = form.mnemonic in _BETTER_WHOLE or node in self._setting_flags
        if self._depth < least_depth or is_whole:
            raise NoTerm
        size = form.kinds[0].width if form.kinds else 0
        if form.mnemonic in ("mul", "mulx") and size == 64:
            factors = ("rax", 0) if form.mnemonic == "mul" else ("rdx", 2)
            low, high = builder.multiply(*(self._operand(node, each) for each in factors))
            return low if port in ("rax", 1) else high
        if form.mnemonic in ADDITIONS and size in (32, 64):
            return builder.sum(self._conditions.addends(node), size)
        if form.mnemonic.startswith("cmov") and size in (32, 64):
            arms = self._operand(node, 1), self._operand(node, 0)
            return builder.select(self._conditions.tested_by(node), *arms, size)
        is_partial = not value.is_vector and size < 32
        source = node.pattern.operands[-1] if is_partial and form.mnemonic in _LOGIC else None
        if isinstance(source, Immediate):  # as gcc shortens `xor eax, 88` to `xor al, 88`
            start, operator = form.parameters[0].offset, _LOGIC[form.mnemonic]
            untouched = ~(mask(size) << start) if operator is Operator.AND else 0
            bits = builder.constant(source.value << start | untouched)
            return builder.bitwise(operator, self._operand(node, 0), bits, 64)
        if is_partial and port in node.inputs and not self._fits(node.inputs[port], size):
            raise NoTerm
        if form.mnemonic.startswith("set") and form.kinds[0] == _LOW_BYTE:
            return self._conditions.tested_by(node)
        meaning = self._meaning(node, port)
        if offset + width > meaning.width and not is_partial:
            raise NoTerm
        reader = ExpressionReader(builder, partial(self._read, node))
        word = reader.word(meaning if is_partial else meaning.bits(offset, width))
        if is_partial and not (node.touches_memory or word.is_constant or word.most <= 1):
            raise NoTerm
        return word

    def _fits(self, value: Value, width: int) -> bool:
        return self._whole(value).most <= mask(width)

    def _meaning(self, node: Node, port: Port) -> Expr:
        known = tuple(
            (each, constant)
            for each, value in node.inputs.items()
            if (constant := self._constants.get(value, value.constant)) is not None
        )
        return _meaning(node.pattern, port, known, frozenset(node.inputs))

    def _operand(self, node: Node, port: Port) -> Term:
        if isinstance(port, int) and isinstance(operand := node.pattern.operands[port], Immediate):
            return self._builder.constant(operand.value)
        return self._whole(node.inputs.get(port) or Value())

    def _read(self, node: Node, name: str, offset: int, width: int) -> Term:
        builder, memory = self._builder, node.pattern.memory
        if name == LOADED and memory and width in (8, 16, 32, 64) and offset % width == 0:
            mnemonic, register = ("movzx", 32) if width < 32 else ("mov", width)
            pattern = build(mnemonic, part_of("rax", register), _lane_of(memory, offset, width))
            return self._access(Operator.LOAD, node, pattern, {})
        value = node.inputs.get(int(name[-1]) if name.startswith("operand") else name)
        if value is None or width == 1:
            raise NoTerm
        if value.is_vector:
            lane = self._part(value, offset, width) if width in (32, 64) else None
            if lane:
                return lane
            if not (word := self._part(value, offset & ~63, 64)):
                raise NoTerm
            offset %= 64
        else:
            word = self._whole(value)
        if offset not in (0, 32):
            raise NoTerm
        word = builder.shift(Operator.SHR, word, offset, 64)
        return builder.bitwise(Operator.AND, word, builder.constant(mask(width)), 64)


_LOW_BYTE = build("sete", REGISTERS["al"]).form.kinds[0]


def _is_plain_load(node: Node) -> bool:
    return bool(node.pattern.form.effect.load) and is_plain_move(node.pattern.form)


def _are_several(own: Term, columns: set[Term]) -> bool:
    """A column in which some of its entries cancel is a comparison, and no second use."""
    return sum(set(own.args) <= set(each.args) for each in columns) > 1


def _lane_of(memory: Memory, offset: int, width: int) -> Memory:
    return replace(memory, width=width, displacement=memory.displacement + offset // 8)


@lru_cache(maxsize=4096)
def _meaning(
    pattern: Instruction, port: Port, known: tuple[tuple[Port, int], ...], inputs: frozenset[Port]
) -> Expr:
    """What it writes there. Its variables are named for its ports."""
    *_, write = (each for each in pattern.form.effect.writes if each.target == port)
    constants, memory = dict(known), pattern.memory
    constants |= {n: op.value for n, op in enumerate(pattern.operands) if isinstance(op, Immediate)}
    bindings = {}
    for each in variables([write.value]):
        source: Port = int(each.name[-1]) if each.name.startswith("operand") else each.name
        if source in constants or (isinstance(source, int) and source not in inputs):
            bindings[each] = const(constants.get(source, 0), each.width)
        elif each is ADDRESS and memory and _is_plain_address(memory):
            base, index = (
                const(constants[at], 64) if at in constants else var(at, 64) if at in inputs else 0
                for at in (BASE, INDEX)
            )
            bindings[each] = const(memory.displacement, 64) + base + const(memory.scale, 64) * index
        elif each.name == LOADED and memory and memory.symbol and memory.displacement >= 0:
            data = (memory.symbol.data or b"")[memory.displacement :][: each.width // 8]
            if len(data) == each.width // 8:
                bindings[each] = const(int.from_bytes(data, "little"), each.width)
    return var("high byte", 8) if write.offset else substitution(bindings)(write.value)


def _is_plain_address(memory: Memory) -> bool:
    is_wide = all(each.width == 64 and each.location != "rsp" for each in memory.registers)
    return is_wide and not memory.symbol
