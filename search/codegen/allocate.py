"""From a graph back to instructions, by one pass that gives each value a register."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from stoke.isa.code.contract import Contract
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.forms.features import Feature, Features
from stoke.isa.forms.operands import Category, Memory, Operand
from stoke.isa.forms.registers import (
    FLAGS,
    GENERAL,
    MASKS,
    REGISTERS,
    VECTOR,
    VEX_VECTOR,
    Register,
    part_of,
)
from stoke.isa.forms.roles import Port, roles_of
from stoke.isa.ir.graph import (
    BASE,
    INDEX,
    Graph,
    NoDataflow,
    Node,
    Value,
    is_mask_port,
    is_vector_port,
    register_positions,
)
from stoke.isa.ir.moves import vector_copy, vector_move
from stoke.search.codegen.flags import with_fresh_flags
from stoke.search.codegen.fusion import fused, gives_flags, sparing_its_input

_ANY = tuple(location for location in GENERAL if location != "rsp")
_NAMED = (*GENERAL, *VEX_VECTOR)
_BESIDE_HIGH_BYTES = GENERAL[:4]
_RSP = REGISTERS["rsp"]


def allocate(graph: Graph, contract: Contract, features: Features | None) -> list[Instruction]:
    """With no `features` each node stays as it is. Raises `UnsupportedError` if it cannot."""
    graph = fused(graph, features) if features else graph
    graph, demand = with_fresh_flags(graph.pruned()[0]).pruned()
    return _with_frame(_Allocator(graph, demand, contract, features).run(), contract)


def _with_frame(code: list[Instruction], contract: Contract) -> list[Instruction]:
    """Lowers rsp if the slots reach below the red zone."""
    offsets = (
        each.memory.displacement for each in code if each.memory and each.memory.base == _RSP
    )
    size = -min(offsets, default=0) - contract.abi.red_zone
    if size <= 0:
        return code
    size += -size % 8

    def moved(operand: Operand) -> Operand:
        if isinstance(operand, Memory) and operand.base == _RSP:
            return replace(operand, displacement=operand.displacement + size)
        return operand

    enter, leave = (build("lea", _RSP, Memory(0, _RSP, displacement=n)) for n in (-size, size))
    return [enter, *(build(each.mnemonic, *map(moved, each.operands)) for each in code), leave]


def _file_of(location: str) -> tuple[str, ...]:
    return VECTOR if location in VECTOR else MASKS if location in MASKS else _ANY


def _preferences(graph: Graph) -> dict[Value, str]:
    """The register in which each value is wanted, by a result or by what updates it in place."""
    wanted = {value: location for location, (value, _) in graph.results.items()}
    for node in reversed(graph.nodes):
        for port, value in node.inputs.items():
            if port in _NAMED:
                wanted[value] = str(port)
            elif port in node.outputs and node.outputs[port] in wanted:
                wanted.setdefault(value, wanted[node.outputs[port]])
    return wanted


class _Allocator:
    def __init__(
        self, graph: Graph, demand: dict[Value, int], contract: Contract, features: Features | None
    ) -> None:
        self._features = features
        self._is_vex = any(node.pattern.form.is_vex for node in graph.nodes)
        self._graph, self._demand, self._may_spill = graph, demand, contract.is_function
        self._wanted, self._reserved = _preferences(graph), contract.reserved
        self._uses: dict[Value, list[int]] = defaultdict(list)  # those to come, the next last
        for value, _ in graph.results.values():
            self._uses[value].append(len(graph.nodes))
        for position, node in reversed(list(enumerate(graph.nodes))):
            for value in dict.fromkeys(node.inputs.values()):
                self._uses[value].append(position)
        self._holds = {at: value for at, value in graph.entry.items() if at not in FLAGS}
        if features and Feature.AVX512VL in features:  # the graph may know only those of AVX
            spare = (x for x in (*VECTOR, *MASKS) if x not in (*graph.entry, *contract.live_out))
            self._holds |= {location: Value() for location in spare}
        self._spilled: dict[Value, Memory] = {}
        in_use = (node.on_stack.displacement for node in graph.nodes if node.on_stack)
        self._lowest_slot = min(0, *in_use, 0) // 8 * 8
        self._busy: set[str] = set()  # the registers of the instruction in hand
        self._taken: set[str] = set()  # those of them that it overwrites
        self._code: list[Instruction] = []

    def run(self) -> list[Instruction]:
        for node in self._graph.nodes:
            self._busy = set()
            self._place(self._without_copy(node) or node)
        results = {at: value for at, (value, _) in self._graph.results.items() if at not in FLAGS}
        self._busy = {at for at, value in results.items() if self._holds[at] is value}
        while waiting := [at for at in results if at not in self._busy]:
            at = min(waiting, key=self._is_precious)
            self._bring(results[at], at)
            self._busy.add(at)
        return self._code

    def _without_copy(self, node: Node) -> Node | None:
        """Another node, if this one's update in place would cost a copy before or after it."""
        if not self._features or gives_flags(node, self._demand):
            return None
        other = sparing_its_input(node, self._features)
        if other and 0 in node.inputs:
            sources = [node.inputs[port] for port in (0, 1) if port in node.inputs]
            is_needed_later, is_elsewhere = min(map(self._cost_to_update(node), sources))
            target = self._wanted.get(node.outputs[0])
            if is_needed_later or (is_elsewhere and target and not self._is_precious(target)):
                return other
        return None

    def _place(self, node: Node) -> None:
        form, inputs = node.pattern.form, dict(node.inputs)
        allowed = {port: self._file_at(node.pattern, port) for port in (*inputs, *node.outputs)}
        roles = roles_of(form)
        if roles.commutes and 0 in inputs and 0 not in roles.kept:
            inputs[0], inputs[1] = sorted((inputs[0], inputs[1]), key=self._cost_to_update(node))
        fixed = [str(port) for port in (*inputs, *node.outputs) if port in _NAMED]
        self._busy.update(fixed)
        for location in fixed:
            if location in inputs:
                self._bring(inputs[location], location)
        chosen: dict[Port, str] = {location: location for location in fixed}
        for port, value in inputs.items():
            if port not in chosen and port not in FLAGS:
                chosen[port] = self._register_with(value, allowed[port])
                self._busy.add(chosen[port])
        for value in dict.fromkeys(inputs.values()):
            self._uses[value].pop()
        for location in fixed:
            if location in node.outputs:
                self._rescue(location)
        self._choose_destinations(node, inputs, chosen, allowed)
        self._code.append(build(form.mnemonic, *self._operands(node, chosen)))
        for port, value in node.outputs.items():
            if port not in FLAGS:
                self._holds[chosen[port]] = value
        self._taken = set()

    def _file_at(self, pattern: Instruction, port: Port) -> tuple[str, ...]:
        """The registers that may stand there. k0 is no write mask, so it comes last."""
        form = pattern.form
        if is_mask_port(pattern, port):
            is_plain = form.kinds[int(port)].category is Category.MASK
            return self._held((*MASKS[1:], *MASKS[:is_plain]))
        if is_vector_port(pattern, port):
            needs = form.evex_features if VECTOR[-1] in self._holds else None
            reaches_all = needs and (self._features is None or needs <= self._features)
            return self._held(VECTOR) if reaches_all else VEX_VECTOR
        has_high_byte = any(kind.category is Category.HIGH_BYTE for kind in form.kinds)
        return _BESIDE_HIGH_BYTES if has_high_byte else _ANY

    def _held(self, file: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(filter(self._holds.__contains__, file))

    def _cost_to_update(self, node: Node) -> Callable[[Value], tuple[bool, bool]]:
        target = self._wanted.get(node.outputs[0]) if 0 in node.outputs else None
        return lambda value: (len(self._uses[value]) > 1, target not in self._locations(value))

    def _choose_destinations(
        self,
        node: Node,
        inputs: dict[Port, Value],
        chosen: dict[Port, str],
        files: dict[Port, tuple[str, ...]],
    ) -> None:
        taken = self._taken = {str(port) for port in node.outputs if port in _NAMED}
        for port, value in node.outputs.items():
            if isinstance(port, int):
                allowed = files[port]
                if port not in inputs:
                    dying = [
                        at
                        for at in allowed
                        if at in self._busy - taken and not self._is_precious(at)
                    ]
                    chosen[port] = self._free_register(value, allowed, dying)
                elif self._is_precious(chosen[port]) or chosen[port] in taken | self._reserved:
                    copy = self._free_register(value, allowed)
                    self._copy(inputs[port], copy)
                    chosen[port] = copy
                taken.add(chosen[port])
                self._busy.add(chosen[port])

    def _operands(self, node: Node, chosen: dict[Port, str]) -> Iterator[Operand]:
        positions = register_positions(node.pattern)
        for position, operand in enumerate(node.pattern.operands):
            if isinstance(operand, Register) and position in positions:
                location = chosen.get(position) or chosen.get(0, "rax")  # unread, as in `xor`
                if _file_of(location) is not _file_of(operand.location):
                    location = operand.location
                yield part_of(location, operand.width, operand.offset)
            elif isinstance(operand, Memory):
                base, index = (
                    (part and port in chosen and part_of(chosen[port], part.width)) or part
                    for port, part in ((BASE, operand.base), (INDEX, operand.index))
                )
                yield replace(operand, base=base, index=index)
            else:
                yield operand

    def _locations(self, value: Value) -> list[str]:
        return [location for location, held in self._holds.items() if held is value]

    def _is_precious(self, location: str) -> bool:
        """Whether it holds the only copy in a register of a value that is still needed."""
        value = self._holds[location]
        is_home = self._graph.results.get(location, (None,))[0] is value
        others = set(self._locations(value)) - self._taken - {location}
        return bool(self._uses[value]) and (is_home or not others)

    def _register_with(self, value: Value, allowed: Collection[str]) -> str:
        for location in self._locations(value):
            if location in allowed:
                return location
        location = self._free_register(value, allowed)
        self._copy(value, location)
        return location

    def _bring(self, value: Value, location: str) -> None:
        if self._holds[location] is not value:
            self._rescue(location)
            self._copy(value, location)

    def _rescue(self, location: str) -> None:
        """Copies elsewhere what the register holds, if that is still needed."""
        value = self._holds[location]
        if self._uses[value] and not set(self._locations(value)) - self._busy - {location}:
            was_busy = location in self._busy
            self._busy.add(location)
            self._copy(value, self._free_register(value, self._held(_file_of(location))))
            if not was_busy:
                self._busy.remove(location)

    def _free_register(
        self, value: Value, allowed: Collection[str], also: Collection[str] = ()
    ) -> str:
        """For `value`. If all are taken, the one whose value is needed last gives way."""
        idle = [at for at in allowed if at not in self._busy and at not in self._reserved]
        also = [at for at in also if at not in self._reserved]
        free = [*also, *(location for location in idle if not self._is_precious(location))]
        if self._wanted.get(value) in free:
            return self._wanted[value]
        if free:
            return min(free, key=lambda location: location in self._graph.results)
        if not idle:
            raise NoDataflow("too few registers")
        victim = max(idle, key=lambda location: self._uses[self._holds[location]][-1])
        self._spill(victim)
        return victim

    def _spill(self, location: str) -> None:
        value = self._holds[location]
        if not self._may_spill:
            raise NoDataflow("too few registers")
        if value not in self._spilled:
            width = max(256, self._width_of(value)) if self._is_vex else 128
            width = width if location in VECTOR else 64
            finished = (
                v for v, slot in self._spilled.items() if slot.width == width and not self._uses[v]
            )
            if reusable := next(finished, None):
                self._spilled[value] = self._spilled.pop(reusable)
            else:
                self._lowest_slot -= width // 8
                self._spilled[value] = Memory(width, _RSP, displacement=self._lowest_slot)
            self._move(self._spilled[value], part_of(location, width), width)
        self._holds[location] = Value()

    def _copy(self, value: Value, location: str) -> None:
        """A value that is nowhere is junk, and any register holds it already."""
        sources = [at for at in self._locations(value) if at in _file_of(location)]
        if sources and location in VECTOR:
            width = max(128, self._width_of(value)) if self._is_vex else 128
            operands = part_of(location, width), part_of(sources[0], width)
            self._code.append(vector_copy(*operands, is_vex=self._is_vex))
        elif sources:
            width = 32 if self._width_of(value) <= 32 and location in GENERAL else 64
            self._move(part_of(location, width), part_of(sources[0], width), width)
        elif value in self._spilled:
            slot = self._spilled[value]
            self._move(part_of(location, slot.width), slot, slot.width)
        self._holds[location] = value

    def _width_of(self, value: Value) -> int:
        """Of the narrowest register that holds all that is needed of it."""
        return 1 << (min(value.significant_bits, self._demand.get(value, 64)) - 1).bit_length()

    def _move(self, to: Operand, source: Operand, width: int) -> None:
        if width > 64:
            self._code.append(vector_move(to, source, width, is_vex=self._is_vex))
        else:
            is_mask = any(isinstance(x, Register) and x.location in MASKS for x in (to, source))
            self._code.append(build("kmovq" if is_mask else "mov", to, source))
