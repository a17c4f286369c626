"""Instruction selection: one node for several, where x86 has an instruction that does it all."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import combinations
from operator import and_, or_, xor

from stoke.isa.bitvector.expr import FALSE
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.forms.features import Feature, Features
from stoke.isa.forms.operands import Immediate
from stoke.isa.forms.registers import FLAGS, Register
from stoke.isa.forms.roles import Port, roles_of
from stoke.isa.ir.builder import Copy
from stoke.isa.ir.graph import BASE, INDEX, Graph, Node, Value, width_read
from stoke.isa.ir.moves import build_if_possible, is_plain_move
from stoke.search.codegen.sums import Sum, address_of, sum_of
from stoke.search.codegen.ternary import with_ternary_logic

Selection = tuple[Instruction, dict[Port, Value]]

_BITWISE = {"and": and_, "or": or_, "xor": xor}
_UPDATES = ("add", "sub", "and", "or", "xor", "inc", "dec", "neg", "not")


def fused(graph: Graph, features: Features) -> Graph:
    graph = with_ternary_logic(graph, features)
    if any(node.pattern.form.effect.store for node in graph.nodes):
        graph = _Fusion(*graph.pruned(), features).with_updates_in_place()
    return _Fusion(*graph.pruned(), features).with_all_else()


def gives_flags(node: Node, demand: dict[Value, int]) -> bool:
    return any(port in FLAGS and value in demand for port, value in node.outputs.items())


def sparing_its_input(node: Node, features: Features) -> Node | None:
    """A node with the same result, but not the flags, that updates no operand in place."""
    selection = (total := sum_of(node)) and total.as_lea()
    match node.pattern.mnemonic, *node.pattern.operands:
        case ("rol" | "ror") as name, Register(width=32 | 64) as register, Immediate(count):
            right = Immediate((count if name == "ror" else -count) % register.width)
            if Feature.BMI2 in features:
                selection = build("rorx", register, register, right), {1: node.inputs[0]}
    return Node(*selection, {0: node.outputs[0]}) if selection else None


class _Fusion:
    def __init__(self, graph: Graph, demand: dict[Value, int], features: Features) -> None:
        self._graph, self._demand, self._features = graph, demand, features
        self._uses = Counter(value for node in graph.nodes for value in set(node.inputs.values()))
        self._uses.update(value for value, _ in graph.results.values())
        self._made: dict[Value, Node] = {}  # by the node as it was selected
        self._movable_loads: set[Value] = set()  # nothing since has come between

    def with_updates_in_place(self) -> Graph:
        """These go first, or the load would be taken in by the operation alone."""
        return self._run(self._update)

    def with_all_else(self) -> Graph:
        rules = self._sum, self._address, self._masks, self._and_not, self._shift, self._load
        return self._run(*rules)

    def _run(self, *rules: Callable[[Node], Selection | None]) -> Graph:
        copy = Copy(self._graph)
        for node in self._graph.nodes:
            for rule in rules:
                if selection := rule(node):
                    kept = roles_of(selection[0].form).writes
                    node = Node(*selection, {p: v for p, v in node.outputs.items() if p in kept})
            self._note(node)
            copy.add(node)
        return copy.graph()

    def _note(self, node: Node) -> None:
        effect = node.pattern.form.effect
        if effect.store or (effect.load and self._graph.keeps_loads):
            self._movable_loads.clear()
        if 0 in node.outputs:
            self._made[node.outputs[0]] = node
            if effect.load and is_plain_move(node.pattern.form) and not self._graph.keeps_loads:
                self._movable_loads.add(node.outputs[0])

    def _sole_source(self, value: Value) -> Node | None:
        """The node that makes the value, if it is there for one user alone."""
        node = self._made.get(value)
        is_spare = node and self._uses[value] == 1 and not gives_flags(node, self._demand)
        return node if is_spare else None

    def _expansions(self, total: Sum, source: Callable[[Value], Node | None]) -> Iterator[Sum]:
        """The largest first."""
        inner = {
            value: part
            for value in total.factors
            if (node := source(value)) and (part := sum_of(node)) and part.width >= total.width
        }
        for count in (2, 1):
            for terms in combinations(inner.items(), count):
                yield reduce(lambda so_far, term: so_far.expanding(*term), terms, total)

    def _sum(self, node: Node) -> Selection | None:
        total = None if gives_flags(node, self._demand) else sum_of(node)
        larger = self._expansions(total, self._sole_source) if total else ()
        return next(filter(None, map(Sum.as_lea, larger)), None)

    def _address(self, node: Node) -> Selection | None:
        memory, total = node.pattern.memory, address_of(node)
        if memory and total and memory.width:
            for larger in self._expansions(total, self._made.get):
                if address := larger.as_address(memory.width):
                    moved = replace(address[0], copies=memory.copies)
                    operands = (moved if o is memory else o for o in node.pattern.operands)
                    rest = {p: v for p, v in node.inputs.items() if p not in (BASE, INDEX)}
                    pattern = build_if_possible(node.pattern.mnemonic, *operands)
                    return (pattern, rest | address[1]) if pattern else None
        return None

    def _masks(self, node: Node) -> Selection | None:
        """Two constants of one bitwise operation become one."""
        source = self._sole_source(node.inputs[0]) if 0 in node.inputs else None
        if not (source and source.pattern.mnemonic == node.pattern.mnemonic in _BITWISE):
            return None
        match *node.pattern.operands, *source.pattern.operands:
            case Register(width=32 | 64) as own, Immediate(a), Register(width=width), Immediate(b):
                both = Immediate(_BITWISE[node.pattern.mnemonic](a, b))
                if width == own.width:
                    return build(node.pattern.mnemonic, own, both), source.inputs
        return None

    def _and_not(self, node: Node) -> Selection | None:
        form, register = node.pattern.form, node.pattern.operands[:1]
        if form.name in ("and r32, r32", "and r64, r64") and Feature.BMI1 in self._features:
            for port in (0, 1):
                source = self._sole_source(node.inputs[port])
                is_not = source and source.pattern.form.name == f"not {form.kinds[0]}"
                if source and is_not and not gives_flags(node, self._demand):
                    inputs: dict[Port, Value] = {1: source.inputs[0], 2: node.inputs[1 - port]}
                    return build("andn", *register * 3), inputs
        return None

    def _shift(self, node: Node) -> Selection | None:
        """By a count in any register."""
        if Feature.BMI2 not in self._features or gives_flags(node, self._demand):
            return None
        match node.pattern.mnemonic, *node.pattern.operands:
            case ("shl" | "shr" | "sar") as name, Register(width=32 | 64) as register, Register():
                return build(f"{name}x", *[register] * 3), {
                    1: node.inputs[0],
                    2: node.inputs["rcx"],
                }
        return None

    def _load(self, node: Node) -> Selection | None:
        """A load becomes its user's last operand."""
        operands, roles = node.pattern.operands, roles_of(node.pattern.form)
        last, inputs = len(operands) - 1, node.inputs
        if node.pattern.memory or last not in inputs or last in roles.writes:
            return None
        if roles.commutes and 0 in inputs and inputs[last] not in self._movable_loads:
            inputs = inputs | {0: inputs[last], last: inputs[0]}
        value, register = inputs[last], operands[last]
        load = self._sole_source(value) if value in self._movable_loads else None
        memory = load.pattern.memory if load else None
        if not (load and memory and isinstance(register, Register)):
            return None
        if register.offset or not 32 <= width_read(node.pattern, last) <= memory.width:
            return None
        if not (fused := build_if_possible(node.pattern.mnemonic, *operands[:last], memory)):
            return None
        needs_alignment = memory.width > 64 and fused.effect.faults is not FALSE
        if needs_alignment and load.pattern.form.effect.faults is FALSE:
            return None
        rest = {port: each for port, each in inputs.items() if port != last}
        if value in rest.values():
            return None
        return fused, rest | load.address

    def _update(self, node: Node) -> Selection | None:
        """A load, an operation on it and a store to the same place become one instruction."""
        memory, is_store = node.pattern.memory, node.pattern.mnemonic == "mov" and not node.outputs
        source = self._sole_source(node.inputs[1]) if is_store and 1 in node.inputs else None
        if not (memory and source and 0 in source.inputs) or source.pattern.memory:
            return None
        roles, (register, *others) = roles_of(source.pattern.form), source.pattern.operands
        if register != node.pattern.operands[1] or not set(source.inputs) <= {0, 1}:
            return None
        for port in source.inputs if roles.commutes else (0,):
            old = source.inputs[port]
            load = self._made[old] if old in self._movable_loads else None
            pattern = build_if_possible(source.pattern.mnemonic, memory, *others)
            is_in_place = load and (load.pattern.memory, load.address) == (memory, node.address)
            if pattern and is_in_place and pattern.mnemonic in _UPDATES:
                rest = [value for each, value in source.inputs.items() if each != port]
                return pattern, node.address | dict(enumerate(rest, 1))
        return None
