"""From any wished order to a valid schedule: what a node waits for is brought before it."""

from stoke.isa.compiled.jit import compiled
from stoke.search.strategies.graph.chain.records import (
    indices_at,
    node_of,
    position_in,
    template_of,
    value_of,
    variant_of,
)
from stoke.search.strategies.graph.layout import (
    MOST_FLAG_VALUES,
    NONE,
    GraphChain,
    NodeRecord,
)


@compiled
def _is_unmarked(c: GraphChain, index: int, is_placing: bool) -> bool:
    if index == NONE:
        return False
    node = node_of(c, index)
    return (node.placed if is_placing else node.needed) != c.stamp


@compiled
def _unmarked_predecessor(c: GraphChain, node: NodeRecord, is_placing: bool) -> int:
    """Flags come last, so that nothing gets between them and their reader."""
    variant, edges = variant_of(c, node), indices_at(c.edges)
    for k in range(template_of(c, variant.template).input_count):
        producer = value_of(c, variant.inputs[k]).producer
        if _is_unmarked(c, producer, is_placing):
            return producer
    for k in range(node.first_edge, node.first_edge + node.edge_count):
        earlier: int = edges.at[k]
        if _is_unmarked(c, earlier, is_placing):
            return earlier
    for k in range(MOST_FLAG_VALUES):
        if variant.flags[k] != NONE:
            producer = value_of(c, variant.flags[k]).producer
            if _is_unmarked(c, producer, is_placing):
                return producer
    return NONE


@compiled
def _visit(c: GraphChain, root: int, is_placing: bool) -> None:
    """Depth first. Marks each node as needed, or appends it to the trial."""
    stack, depth = indices_at(c.stack), int(_is_unmarked(c, root, is_placing))
    stack.at[0] = root
    while depth:
        index = stack.at[depth - 1]
        node = node_of(c, index)
        predecessor = _unmarked_predecessor(c, node, is_placing)
        if predecessor != NONE:
            stack.at[depth] = predecessor
            depth += 1
            continue
        depth -= 1
        if is_placing:
            node.placed = c.stamp
            position_in(c.trial, c.trial_length).node = index
            c.trial_length += 1
        else:
            node.needed = c.stamp


@compiled
def mark_needed(c: GraphChain) -> None:
    """Which nodes are needed depends on the variants that are chosen."""
    c.stamp += 1
    c.needed_stamp = c.stamp
    for k in range(c.root_count):
        _visit(c, indices_at(c.roots).at[k], False)


@compiled
def linearize(c: GraphChain, wished: int) -> None:
    """Fills the trial from so many entries of `c.wish`."""
    c.stamp += 1
    c.trial_length = 0
    for k in range(wished):
        index = indices_at(c.wish).at[k]
        if node_of(c, index).needed == c.needed_stamp:
            _visit(c, index, True)
