"""Flags cannot be copied aside, so those that are overwritten too soon are computed again."""

from dataclasses import replace

from stoke.isa.forms.registers import FLAGS
from stoke.isa.forms.roles import Port
from stoke.isa.ir.graph import Graph, NoDataflow, Node, Value


def with_fresh_flags(graph: Graph) -> Graph:
    """Takes a pruned graph, and may leave unused nodes in it."""
    current: dict[Port, Value] = {flag: graph.entry[flag] for flag in FLAGS}
    stands_for: dict[Value, Value] = {}
    nodes: list[Node] = []

    def add(node: Node) -> None:
        nodes.append(node)
        current.update({port: value for port, value in node.outputs.items() if port in FLAGS})

    def fresh(flag: Port, wanted: Value) -> Value:
        if stands_for.get(current[flag], current[flag]) is not wanted:
            producer = wanted.producer
            if producer is None or producer.touches_memory or set(producer.inputs) & set(FLAGS):
                raise NoDataflow("flags are overwritten before they are read")
            again = Node(producer.pattern, producer.inputs)
            again.outputs = {
                port: Value.at_port(again, port) for port, value in producer.outputs.items()
            }
            stands_for.update(zip(again.outputs.values(), producer.outputs.values(), strict=True))
            add(again)
        return current[flag]

    for node in graph.nodes:
        inputs = {port: fresh(port, v) if port in FLAGS else v for port, v in node.inputs.items()}
        add(Node(node.pattern, inputs, node.outputs))
    results = {
        location: (fresh(location, value) if location in FLAGS else value, width)
        for location, (value, width) in graph.results.items()
    }
    return replace(graph, nodes=nodes, results=results)
