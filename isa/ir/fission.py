"""The reverse of fusion, for memory: every access becomes a plain move of its own."""

from stoke.isa.ir.builder import Copy
from stoke.isa.ir.graph import Graph
from stoke.isa.ir.moves import is_plain_move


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
