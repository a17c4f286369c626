"""Bitwise operations on up to three vectors, fused into one `vpternlog`."""

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from stoke.isa.code.instruction import build
from stoke.isa.forms.features import Feature, Features
from stoke.isa.forms.operands import Immediate
from stoke.isa.ir.graph import Graph, Node, Value

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "vpand": operator.and_,
    "vpor": operator.or_,
    "vpxor": operator.xor,
    "vpandn": lambda a, b: ~a & b,
}
_OPERATIONS |= {name + lane: each for name, each in _OPERATIONS.items() for lane in "dq"}
_TABLES = (0xF0, 0xCC, 0xAA)  # of its three operands


def with_ternary_logic(graph: Graph, features: Features) -> Graph:
    """Each operation takes in those that only it uses."""
    if Feature.AVX512VL not in features:
        return graph
    uses = Counter(value for node in graph.nodes for value in node.inputs.values())
    uses.update(value for value, _ in graph.results.values())
    logic = {node.outputs[0]: node for node in graph.nodes if _is_logic(node)}
    nodes, absorbed = list[Node](), set[Node]()
    for node in (each for each in reversed(graph.nodes) if each not in absorbed):
        inside, leaves = {}, list(node.outputs.values()) * _is_logic(node)
        for value in (pending := list(leaves)):
            own = logic.get(value)
            if own and own.pattern.form.kinds == node.pattern.form.kinds:
                grown = list(
                    dict.fromkeys([*(x for x in leaves if x is not value), *own.inputs.values()])
                )
                if own is node or (uses[value] == 1 and len(grown) <= len(_TABLES)):
                    inside[value], leaves = own, grown
                    pending += own.inputs.values()
        absorbed.update(inside.values())
        nodes.append(_fused(node, inside, leaves, uses) if len(inside) > 1 else node)
    return replace(graph, nodes=nodes[::-1]).pruned()[0]


def _is_logic(node: Node) -> bool:
    is_plain = node.inputs.keys() == {1, 2} and len(node.pattern.operands) == 3
    return is_plain and node.pattern.mnemonic in _OPERATIONS


def _fused(
    root: Node, inside: dict[Value, Node], leaves: list[Value], uses: Counter[Value]
) -> Node:
    """It overwrites its first operand, so that is the one with the fewest uses."""
    operands = (sorted(leaves, key=uses.__getitem__) * len(_TABLES))[: len(_TABLES)]

    def table_of(value: Value) -> int:
        if value not in inside:
            return _TABLES[operands.index(value)]
        node = inside[value]
        return _OPERATIONS[node.pattern.mnemonic](*(table_of(node.inputs[n]) for n in (1, 2)))

    table = Immediate(table_of(root.outputs[0]) & 0xFF)
    pattern = build("vpternlogd", *root.pattern.operands, table)
    return Node(pattern, dict(enumerate(operands)), root.outputs)
