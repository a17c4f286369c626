"""Adds nodes to a graph, and on the way drops copies, folds constants and shares repeats."""

from contextlib import suppress
from dataclasses import replace

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import FALSE, variables
from stoke.isa.bitvector.operators import Op, mask, signed
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import FLAGS, REGISTERS, Register, part_of
from stoke.isa.forms.roles import Port, is_register, roles_of
from stoke.isa.ir.graph import (
    BASE,
    INDEX,
    Graph,
    Node,
    Value,
    input_ports,
    is_vector_port,
    width_read,
)
from stoke.isa.ir.moves import is_plain_move

_EXTENSIONS = ("mov", "movzx", "movsx", "movsxd")
RAX, EAX = REGISTERS["rax"], REGISTERS["eax"]


class Builder:
    def __init__(self, *, shares_loads: bool) -> None:
        self.nodes: list[Node] = []
        self._known: dict[object, Node] = {}
        self._stores = 0
        self._shares_loads = shares_loads

    def emit(self, pattern: Instruction, inputs: dict[Port, Value]) -> dict[Port, Value]:
        """The outputs of the instruction on these inputs. Nodes left unused are pruned later."""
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
        node.outputs = {
            port: Value.in_vector(node) if is_vector_port(pattern, port) else Value(node)
            for port in roles_of(pattern.form).writes
        }
        _describe_result(node)
        self.nodes.append(node)
        return self._shared(node) | self._folded(node)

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
        self._stores += bool(effect.store)
        if effect.store or (effect.load and not self._shares_loads):
            return node.outputs
        used = {
            port: v
            for port, v in node.inputs.items()
            if port not in FLAGS or width_read(node.pattern, port)
        }
        key = node.pattern, frozenset(used.items()), self._stores if effect.load else 0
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
        self.builder = Builder(shares_loads=not original.keeps_loads)
        self.values: dict[Value, Value] = {}

    def of(self, value: Value) -> Value:
        return self.values.get(value, value)

    def add(self, node: Node) -> None:
        inputs = {port: self.of(value) for port, value in node.inputs.items()}
        outputs = self.builder.emit(node.pattern, inputs)
        self.values |= {node.outputs[port]: value for port, value in outputs.items()}

    def graph(self) -> Graph:
        results = {
            at: (_origin(self.of(value), width), width)
            for at, (value, width) in self._original.results.items()
        }
        return replace(self._original, nodes=self.builder.nodes, results=results)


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
    with suppress(UnsupportedError):
        if pattern.mnemonic == "imul":
            return build("imul", *operands, immediate), {1: inputs[0]}
        if pattern.mnemonic in ("shlx", "shrx", "sarx"):
            return pattern, inputs
        if isinstance(port, int) or constant & last.width * 4 - 1:  # a count of 0 keeps the flags
            changed = build(pattern.mnemonic, *operands[:-1], immediate)
            wanted = roles_of(changed.form).reads + roles_of(changed.form).kept
            return changed, {each: v for each, v in rest.items() if each in (*wanted, BASE, INDEX)}
    return pattern, inputs


def _describe_result(node: Node) -> None:
    """Notes what later nodes can use: that it is constant, narrow, a copy or a stack address."""
    pattern, inputs = node.pattern, node.inputs
    for write in pattern.form.effect.writes:
        if is_register(write.target) and write.value.width in (64, 256):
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


def with_stack_base(pattern: Instruction, offset: int) -> Instruction:
    """The pattern with its base register replaced by the entry rsp plus `offset`."""
    operands = tuple(
        replace(each, base=REGISTERS["rsp"], displacement=each.displacement + offset)
        if isinstance(each, Memory)
        else each
        for each in pattern.operands
    )
    return Instruction(pattern.form, operands)
