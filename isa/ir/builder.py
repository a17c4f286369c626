"""Builds a graph: drops copies, folds constants, shares repeats and forwards stores to loads."""

from dataclasses import replace

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import FALSE, variables
from stoke.isa.bitvector.operators import Op, mask, signed
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import FLAGS, REGISTERS, Register, part_of
from stoke.isa.forms.roles import Port, is_register, roles_of
from stoke.isa.ir.graph import (
    BASE,
    INDEX,
    Graph,
    NoDataflow,
    Node,
    Value,
    input_ports,
    is_vector_port,
    width_read,
)
from stoke.isa.ir.memory import AliasAnalysis
from stoke.isa.ir.moves import (
    build_if_possible,
    is_plain_move,
    vector_move,
    vector_register,
    with_register_for_memory,
)

_EXTENSIONS = ("mov", "movzx", "movsx", "movsxd")
RAX, EAX = REGISTERS["rax"], REGISTERS["eax"]


class Builder:
    def __init__(self, like: Graph) -> None:
        """The new graph has the entry values and the contract of `like`."""
        self.nodes: list[Node] = []
        self._like, self._aliases = like, AliasAnalysis(like)
        self._known: dict[object, Node] = {}
        self._is_vex = False  # as the latest vector instruction is

    def graph(self, results: dict[str, tuple[Value, int]]) -> Graph:
        """It has no dead stores, but other nodes that nothing uses are left to `Graph.pruned`."""
        dead = self._aliases.dead_stores()
        nodes = [node for node in self.nodes if node not in dead]
        results = {at: (_origin(value, width), width) for at, (value, width) in results.items()}
        return replace(self._like, nodes=nodes, results=results)

    def emit(self, pattern: Instruction, inputs: dict[Port, Value]) -> dict[Port, Value]:
        """The outputs of the instruction on these inputs."""
        if pattern.form.is_vector:
            self._is_vex = pattern.form.is_vex
        node, effect = Node(pattern, inputs), pattern.form.effect
        if node.touches_memory and with_register_for_memory(pattern):
            access = self._aliases.access_of(node)
            store = self._aliases.last_store(access) if effect.load else None
            store = store if store and is_plain_move(store.pattern.form) else None
            if effect.store and not is_plain_move(pattern.form) and (store or access.is_slot):
                return self.emit_unfused(pattern, inputs)
            if store and (access.is_dead_stack or not _loads_one_float(pattern)):
                return self.emit_on(self._stored_by(store), pattern, inputs)
        return self._add(pattern, inputs)

    def emit_unfused(self, pattern: Instruction, inputs: dict[Port, Value]) -> dict[Port, Value]:
        """As `emit`, with a plain load before the operation and a plain store after it."""
        memory, form, address = pattern.memory, pattern.form, Node(pattern, inputs).address
        in_register = with_register_for_memory(pattern)
        if not (memory and in_register):
            return self.emit(pattern, inputs)
        self._is_vex = form.is_vex if form.is_vector else self._is_vex
        position = pattern.operands.index(memory)
        is_vector = is_vector_port(in_register, position)
        operand = self.load(memory, address, is_vector=is_vector) if form.effect.load else Value()
        outputs = self.emit_on(operand, pattern, inputs)
        if form.effect.store:
            self.store(memory, address, outputs.pop(position))
        return outputs

    def emit_on(
        self, operand: Value, pattern: Instruction, inputs: dict[Port, Value]
    ) -> dict[Port, Value]:
        """As `emit`, with a value for the memory operand. What it would store is an output."""
        memory, form, in_register = pattern.memory, pattern.form, with_register_for_memory(pattern)
        if not (memory and in_register):
            raise NoDataflow(f"`{form.name}` has no form for registers")
        if form.effect.store and is_plain_move(form):
            return {0: self._stored_by(Node(pattern, inputs))}
        position = pattern.operands.index(memory)
        if form.mnemonic.endswith(("movd", "movq")):  # which clear the rest of the vector
            is_copy = operand.is_vector and memory.width == 64
            source = vector_register(128) if is_copy else part_of("rax", memory.width)
            in_register = build(form.mnemonic, pattern.operands[0], source)
        elif _loads_one_float(pattern) and not operand.is_vector:
            return {0: self._in_file(operand, memory.width, is_vector=True)}
        if form.effect.load:
            operand = self._in_file(
                operand, memory.width, is_vector=is_vector_port(in_register, position)
            )
        known = inputs | {position: operand}
        ports = input_ports(in_register)
        return self._add(in_register, {port: known.get(port) or Value() for port in ports})

    def load(self, memory: Memory, address: dict[Port, Value], *, is_vector: bool) -> Value:
        if is_vector and memory.width >= 32:
            register = vector_register(memory.width)
            pattern = vector_move(register, memory, memory.width, is_vex=self._is_vex)
            return self.emit(pattern, address)[0]
        pattern = build("mov", part_of("rax", memory.width), memory)
        return self.emit(pattern, address | {port: Value() for port in input_ports(pattern)})[0]

    def store(self, memory: Memory, address: dict[Port, Value], value: Value) -> None:
        if value.is_vector and memory.width >= 32:
            register = vector_register(memory.width)
            pattern = vector_move(memory, register, memory.width, is_vex=self._is_vex)
        else:
            value = self._in_file(value, memory.width, is_vector=False)
            pattern = build("mov", memory, part_of("rax", memory.width))
        self._add(pattern, address | {1: value})

    def is_uninitialized(self, slot: Memory) -> bool:
        register = part_of("rax", min(64, slot.width))
        probe = Node(build("mov", register, replace(slot, width=register.width)), {})
        access = self._aliases.access_of(probe)
        return access.is_dead_stack and not self._aliases.version(access)

    def _stored_by(self, store: Node) -> Value:
        source = store.pattern.operands[1]
        return self.constant(source.value) if isinstance(source, Immediate) else store.inputs[1]

    def _in_file(self, value: Value, width: int, *, is_vector: bool) -> Value:
        """Its low bits in a vector register, or in a general one."""
        if value.is_vector == is_vector:
            return value
        general = RAX if width > 32 else EAX
        operands = (vector_register(128), general) if is_vector else (general, vector_register(128))
        return self._add(vector_move(*operands, general.width, is_vex=self._is_vex), {1: value})[0]

    def _add(self, pattern: Instruction, inputs: dict[Port, Value]) -> dict[Port, Value]:
        roles = roles_of(pattern.form)
        inputs = {
            port: value if port in roles.kept else _origin(value, width_read(pattern, port))
            for port, value in inputs.items()
        }
        pair = range(len(pattern.operands))[-2:]
        if roles.cancels and inputs.get(pair[0]) is inputs.get(pair[1]) and 0 not in roles.kept:
            inputs = {port: value for port, value in inputs.items() if port not in pair}
        if copied := _copied_value(pattern, inputs):
            return {0: copied}
        pattern, inputs = _with_immediate(pattern, inputs)
        node = Node(pattern, inputs)
        node.outputs = {port: Value.at_port(node, port) for port in roles_of(pattern.form).writes}
        _describe_result(node)
        outputs = self._shared(node)
        self.nodes.append(node)
        self._aliases.add(node)
        return outputs | self._folded(node)

    def constant(self, value: int) -> Value:
        value &= mask(64)
        return self.emit(build("mov", RAX if value >> 32 else EAX, Immediate(value)), {})[0]

    def stack_address(self, offset: int) -> Value:
        return self.emit(build("lea", RAX, Memory(0, REGISTERS["rsp"], displacement=offset)), {})[0]

    def combine(self, mnemonic: str, width: int, *values: Value | int) -> dict[Port, Value]:
        """An instruction on registers of one width, and immediates."""
        register = part_of("rax", width)
        operands = [Immediate(each) if isinstance(each, int) else register for each in values]
        pattern = build(mnemonic, *operands)
        inputs = {n: each for n, each in enumerate(values) if isinstance(each, Value)}
        return self.emit(pattern, {n: inputs[n] for n in inputs if n in input_ports(pattern)})

    def with_constant(self, mnemonic: str, width: int, value: Value, constant: int) -> Value:
        return self.combine(mnemonic, width, value, self.constant(constant & mask(width)))[0]

    def _shared(self, node: Node) -> dict[Port, Value]:
        """An earlier node's registers, if it computes the same. Flags do not last long enough."""
        effect = node.pattern.form.effect
        if effect.store:
            return node.outputs
        used = {
            port: v
            for port, v in node.inputs.items()
            if port not in FLAGS or width_read(node.pattern, port)
        }
        version = self._aliases.version(self._aliases.access_of(node)) if effect.load else 0
        key = node.pattern, frozenset(used.items()), version
        first = self._known.setdefault(key, node)
        return node.outputs | {port: v for port, v in first.outputs.items() if is_register(port)}

    def _folded(self, node: Node) -> dict[Port, Value]:
        """The result as a constant, if all that it depends on is."""
        form = node.pattern.form
        roles = roles_of(form)
        if form.mnemonic == "mov" or form.is_vector or roles.results != [0] or 0 in roles.kept:
            return {}
        known = {
            f"operand{p}": v.constant for p, v in node.inputs.items() if v.constant is not None
        }
        for position, operand in enumerate(node.pattern.operands):
            if isinstance(operand, Immediate):
                known[f"operand{position}"] = operand.value
        (result,) = (write.value for write in form.effect.writes if write.target == 0)
        if form.effect.faults is not FALSE or any(v.name not in known for v in variables([result])):
            return {}
        return {0: self.constant(evaluator([result])(known)[0])}


class Copy:
    """A graph as it is built again, node by node. `values` has what stands for each old value."""

    def __init__(self, original: Graph) -> None:
        self._original = original
        self.builder = Builder(original)
        self.values: dict[Value, Value] = {}

    def of(self, value: Value) -> Value:
        return self.values.get(value, value)

    def add(self, node: Node) -> None:
        inputs = {port: self.of(value) for port, value in node.inputs.items()}
        outputs = self.builder.emit(node.pattern, inputs)
        self.values |= {old: outputs[port] for port, old in node.outputs.items() if port in outputs}

    def graph(self) -> Graph:
        results = self._original.results.items()
        return self.builder.graph({at: (self.of(value), width) for at, (value, width) in results})


def _origin(value: Value, width: int) -> Value:
    """The earliest value with the same low bits."""
    while value.low_copy and value.low_copy[1] >= width:
        value = value.low_copy[0]
    return value


def _copied_value(pattern: Instruction, inputs: dict[Port, Value]) -> Value | None:
    """The input, if the instruction copies or extends it and changes nothing."""
    if _copies_vector(pattern):
        is_whole = inputs[1].significant_bits <= pattern.form.kinds[0].width
        return inputs[1] if is_whole or not pattern.form.is_vex else None
    if pattern.mnemonic in ("mov", "movzx") and 1 in inputs:
        destination, source = pattern.operands
        if isinstance(destination, Register) and isinstance(source, Register):
            is_whole = destination.width >= 32 and not source.offset
            if is_whole and inputs[1].significant_bits <= source.width:
                return inputs[1]
    return None


def _loads_one_float(pattern: Instruction) -> bool:
    """From a spill slot that counts as a copy, since compilers do not use the lanes it clears."""
    return pattern.mnemonic.endswith(("movss", "movsd"))


def _copies_vector(pattern: Instruction) -> bool:
    form = pattern.form
    is_move = form.is_vector and not pattern.memory and is_plain_move(form)
    return is_move and form.kinds[0] == form.kinds[1] and not form.mnemonic.endswith("movq")


def _with_immediate(
    pattern: Instruction, inputs: dict[Port, Value]
) -> tuple[Instruction, dict[Port, Value]]:
    """A form that takes a constant input as an immediate, if there is one."""
    roles, operands = roles_of(pattern.form), pattern.operands
    if roles.commutes and 0 in inputs and 0 not in roles.kept and inputs[0].constant is not None:
        inputs = inputs | {0: inputs[1], 1: inputs[0]}
    last = operands[-1] if operands else None
    if not isinstance(last, Register) or last.offset or len(operands) < 2:
        return pattern, inputs
    port: Port = last.location if pattern.form.kinds[-1].only else len(operands) - 1
    constant = inputs[port].constant if port in inputs else None
    if constant is None:
        return pattern, inputs
    rest = {each: value for each, value in inputs.items() if each != port}
    immediate = Immediate(signed(constant, last.width))
    if pattern.mnemonic == "imul" and 0 in inputs:
        changed, rest = build_if_possible("imul", *operands, immediate), {1: inputs[0]}
    elif isinstance(port, int) or constant & last.width * 4 - 1:  # a count of 0 keeps the flags
        changed = build_if_possible(pattern.mnemonic, *operands[:-1], immediate)
    else:
        changed = None
    if changed:
        wanted = (*input_ports(changed), BASE, INDEX)
        return changed, {each: value for each, value in rest.items() if each in wanted}
    return pattern, inputs


def _describe_result(node: Node) -> None:
    """Notes what later nodes can use: that it is constant, narrow, a copy or an address."""
    pattern, inputs = node.pattern, node.inputs
    for write in pattern.form.effect.writes:
        if is_register(write.target) and write.value.width in (64, 512):
            inner = write.value.args[0] if write.value.op is Op.ZEXT else write.value
            node.outputs[write.target].significant_bits = inner.width
    result, source = node.outputs.get(0), pattern.operands[-1] if pattern.operands else None
    if result is None:
        return
    destination = pattern.operands[0]
    if isinstance(destination, Register) and destination.offset:
        return
    if isinstance(source, Immediate) and pattern.mnemonic == "mov" and 0 not in inputs:
        if pattern.form.kinds[0].width >= 32:
            result.constant, result.significant_bits = source.value, source.value.bit_length()
    elif isinstance(source, Immediate) and pattern.mnemonic == "and":
        result.low_copy = inputs[0], (source.value ^ source.value + 1).bit_length() - 1
        if pattern.form.kinds[0].width >= 32:
            result.significant_bits = source.value.bit_length()
    elif isinstance(source, Register) and pattern.mnemonic in _EXTENSIONS and not source.offset:
        result.low_copy = inputs[1], source.width
    elif _copies_vector(pattern):
        result.low_copy = inputs[1], pattern.form.kinds[0].width
    elif pattern.mnemonic == "xor" and not inputs:
        result.constant, result.significant_bits = 0, 0
    elif pattern.mnemonic == "lea" and node.on_stack and not inputs and destination == RAX:
        result.stack_offset = node.on_stack.displacement
    elif step := _constant_step(node):
        base, distance = step[0].based_on or (step[0], 0)
        result.based_on = base, distance + step[1]
        if step[0].stack_offset is not None:
            result.stack_offset = step[0].stack_offset + step[1]


def _constant_step(node: Node) -> tuple[Value, int] | None:
    """The value to which it adds a constant, in 64 bits, and that constant."""
    match node.pattern.mnemonic, *node.pattern.operands:
        case ("add" | "sub") as name, Register(width=64), Immediate(value):
            return node.inputs[0], signed(value if name == "add" else -value, 64)
        case "lea", Register(width=64), Memory(base=Register(name="rax"), index=None) as memory:
            return node.inputs[BASE], memory.displacement
    return None


def with_stack_base(pattern: Instruction, offset: int) -> Instruction:
    """The pattern with its base register replaced by the entry rsp plus `offset`."""
    operands = tuple(
        replace(each, base=REGISTERS["rsp"], displacement=each.displacement + offset)
        if isinstance(each, Memory)
        else each
        for each in pattern.operands
    )
    return Instruction(pattern.form, operands)
