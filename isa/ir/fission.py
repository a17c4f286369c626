"""The reverse of fusion, for memory: every access becomes a plain move of its own."""

from stoke.isa.code.instruction import Instruction, build
from stoke.isa.forms.operands import Memory, Operand
from stoke.isa.forms.roles import Port
from stoke.isa.ir.builder import Builder, Copy
from stoke.isa.ir.graph import BASE, INDEX, Graph, Node, Value, input_ports, is_vector_port
from stoke.isa.ir.moves import is_plain_move, vector_move, with_register_for_memory


def with_plain_accesses(graph: Graph) -> Graph:
    """Raises `UnsupportedError` if an instruction has no form for registers."""
    copy = Copy(graph)
    for node in graph.nodes:
        memory = node.pattern.memory
        if memory and memory.width and not is_plain_move(node.pattern.form):
            inputs = {port: copy.of(value) for port, value in node.inputs.items()}
            outputs = _split(copy.builder, node, memory, inputs)
            copy.values |= {value: outputs[port] for port, value in node.outputs.items()}
        else:
            copy.add(node)
    return copy.graph()


def _split(
    builder: Builder, node: Node, memory: Memory, inputs: dict[Port, Value]
) -> dict[Port, Value]:
    form, position = node.pattern.form, node.pattern.operands.index(memory)
    pattern = with_register_for_memory(node.pattern)
    register = pattern.operands[position]
    address = {port: inputs.pop(port) for port in (BASE, INDEX) if port in inputs}

    def move(to: Operand, source: Operand) -> Instruction:
        if is_vector_port(pattern, position):
            return vector_move(to, source, memory.width, is_vex=form.is_vex)
        return build("mov", to, source)

    if form.effect.load:
        load = move(register, memory)
        junk = {port: Value() for port in input_ports(load)}
        inputs[position] = builder.emit(load, address | junk)[0]
    outputs = builder.emit(pattern, {port: Value() for port in input_ports(pattern)} | inputs)
    if form.effect.store:
        builder.emit(move(memory, register), address | {1: outputs[position]})
    return outputs
