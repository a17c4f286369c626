"""The reverse of fusion, for memory: an access becomes a plain move, or part of a wider one."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import takewhile

from stoke.isa.forms.operands import Immediate, Memory, Operand
from stoke.isa.forms.roles import Port
from stoke.isa.ir.builder import Builder, Copy
from stoke.isa.ir.graph import Graph, Node, Value, input_ports
from stoke.isa.ir.moves import (
    is_plain_move,
    vector_instruction,
    vector_move,
    vector_register,
    with_register_for_memory,
)


def with_plain_accesses(graph: Graph) -> Graph:
    """An instruction that has no form for registers stays as it is."""
    copy = Copy(graph)
    for node in graph.nodes:
        if node.touches_memory and not is_plain_move(node.pattern.form):
            inputs = {port: copy.of(value) for port, value in node.inputs.items()}
            outputs = copy.builder.emit_unfused(node.pattern, inputs)
            copy.values |= {value: outputs[port] for port, value in node.outputs.items()}
        else:
            copy.add(node)
    return copy.graph()


def with_wide_loads(graph: Graph, widest: int, *, is_vex: bool = False) -> Graph:
    """Loads that lie side by side become pieces of one, in a vector if `widest` bits need that."""
    copy, wholes = Copy(graph), dict(_wholes(graph, widest))
    for node in graph.nodes:
        if node in wholes and (memory := node.pattern.memory):
            whole, inputs = wholes[node], {port: copy.of(v) for port, v in node.inputs.items()}
            address, offset = (
                Node(node.pattern, inputs).address,
                memory.displacement - whole.displacement,
            )
            if widest > 64:
                piece = _in_vector(copy.builder, whole, address, offset, is_vex)
            else:
                piece = copy.builder.load(whole, address, is_vector=False)
                piece = copy.builder.combine("shr", 64, piece, 8 * offset)[0] if offset else piece
            outputs = copy.builder.emit_on(piece, node.pattern, inputs)
            copy.values |= {value: outputs[port] for port, value in node.outputs.items()}
        else:
            copy.add(node)
    return copy.graph()


def _wholes(graph: Graph, widest: int) -> Iterator[tuple[Node, Memory]]:
    """For loads before any store: the widest access around each, of bytes that are read anyway."""
    groups: dict[Hashable, dict[Node, Memory]] = defaultdict(dict)
    for node in takewhile(lambda each: not each.pattern.form.effect.store, graph.nodes):
        memory = node.pattern.memory
        if memory and node.address and with_register_for_memory(node.pattern):
            groups[replace(memory, width=0, displacement=0), *node.address.values()][node] = memory
    for group in groups.values():
        left = {at for memory in group.values() for at in _bytes_of(memory)}
        while left:
            start = min(left)
            sizes = (size for size in (32, 16, 8, 4) if 8 * size <= widest)
            size = next((size for size in sizes if left.issuperset(range(start, start + size))), 1)
            left -= (covered := set(range(start, start + size)))
            inside = [
                node for node, memory in group.items() if covered.issuperset(_bytes_of(memory))
            ]
            for node in inside if len(inside) > 1 and size > 1 else ():
                yield node, replace(group[node], width=8 * size, displacement=start)


def _bytes_of(memory: Memory) -> range:
    return range(memory.displacement, memory.displacement + memory.width // 8)


def _in_vector(
    builder: Builder, whole: Memory, address: dict[Port, Value], offset: int, is_vex: bool
) -> Value:
    """What lies so many bytes into the whole, as the low bytes of a vector."""
    xmm, register = vector_register(128), vector_register(whole.width)
    value = builder.emit(vector_move(register, whole, whole.width, is_vex=is_vex), address)[0]
    steps: list[tuple[str, list[Operand]]] = [("extracti128", [xmm, register, Immediate(1)])] * (
        offset >= 16
    )
    steps += [("psrldq", [*[xmm] * (1 + is_vex), Immediate(offset % 16)])] * (offset % 16 > 0)
    for mnemonic, operands in steps:
        pattern = vector_instruction(mnemonic, *operands, is_vex=is_vex)
        value = builder.emit(pattern, dict.fromkeys(input_ports(pattern), value))[0]
    return value
