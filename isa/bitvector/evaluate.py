"""Expressions on plain integers."""

from collections.abc import Callable, Mapping, Sequence

from stoke.isa.bitvector.expr import Expr, walk
from stoke.isa.bitvector.operators import OPERATIONS, Op, mask, signed

Evaluator = Callable[[Mapping[str, int]], list[int]]
_Step = Callable[[list[int], Mapping[str, int]], int]


def evaluator(roots: Sequence[Expr]) -> Evaluator:
    """A function from the variables' values, by name, to the value of each root."""
    position = {node: index for index, node in enumerate(walk(roots))}
    steps = [_step(node, [position[arg] for arg in node.args]) for node in position]
    results = [position[root] for root in roots]

    def evaluate(inputs: Mapping[str, int]) -> list[int]:
        values: list[int] = []
        for step in steps:
            values.append(step(values, inputs))
        return [values[index] for index in results]

    return evaluate


def _step(node: Expr, args: list[int]) -> _Step:
    value, name, keep = node.value, node.name, mask(node.width)
    if node.op is Op.CONST:
        return lambda _, __: value
    if node.op is Op.VAR:
        return lambda _, inputs: inputs[name] & keep
    first, last, width = args[0], args[-1], node.args[-1].width
    match node.op:
        case Op.ITE:
            then = args[1]
            return lambda values, _: values[then if values[first] else last]
        case Op.EXTRACT | Op.ZEXT:
            return lambda values, _: values[first] >> value & keep
        case Op.SEXT:
            return lambda values, _: signed(values[first], width) & keep
        case Op.CONCAT:
            return lambda values, _: values[first] << width | values[last]
    operation = OPERATIONS[node.op]
    if len(args) == 1:
        return lambda values, _: operation(width, values[first]) & keep
    if len(args) == 2:
        return lambda values, _: operation(width, values[first], values[last]) & keep
    return lambda values, _: operation(width, *(values[arg] for arg in args)) & keep
