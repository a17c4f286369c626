"""The moves, and the Metropolis walk. A move either keeps the meaning or is not made."""

import math

from stoke.isa.compiled.jit import compiled
from stoke.isa.compiled.struct import dtype_of
from stoke.isa.cost.layout import FIRST_VECTOR, Operation
from stoke.isa.cost.simulate import dispatch_ticks, simulate, simulation_at
from stoke.search.strategies.graph.chain.allocate import allocate
from stoke.search.strategies.graph.chain.records import (
    indices_at,
    node_of,
    position_in,
    template_of,
    value_of,
    variant_of,
)
from stoke.search.strategies.graph.chain.schedule import linearize, mark_needed
from stoke.search.strategies.graph.layout import (
    COPIES_FIRST,
    KEEPS,
    LEAVES_LATER,
    LEAVES_SOONER,
    LOADS_EARLY,
    MOVES,
    NONE,
    PARKS,
    SWAPS,
    GraphChain,
    NodeRecord,
)

_REORDER, _MOVE_BLOCK, _FORM, _OPERANDS, _REASSOCIATE, _SPILL, _SAVED = range(len(MOVES))
_DRAWS = (
    *(_REORDER,) * 14,
    *(_MOVE_BLOCK,) * 8,
    *(_FORM,) * 6,
    *(_OPERANDS,) * 3,
    *(_REASSOCIATE,) * 8,
    *(_SPILL,) * 6,
    _SAVED,
)
_SOURCE_CHOICES = (KEEPS, KEEPS, LOADS_EARLY, LEAVES_SOONER)
_SPILL_CHOICES = (PARKS, KEEPS, LEAVES_SOONER, LEAVES_LATER)
_ODDS_AGAINST_GROWTH = 8
_MULTIPLIER = 0xF1357AEA2E62A9C5 - 2**64  # Steele and Vigna, 2022
_OPERATION = dtype_of(Operation).itemsize


@compiled
def _below(c: GraphChain, limit: int) -> int:
    c.random_state *= _MULTIPLIER
    return (c.random_state >> 33 & 0x7FFFFFFF) * limit >> 31


@compiled
def _distance(c: GraphChain) -> int:
    """Short ones are the most likely."""
    return 1 + _below(c, 2 << _below(c, 7))


@compiled
def _boundary(c: GraphChain, at: int) -> int:
    """The next position before which no flag is live."""
    while at < c.length and position_in(c.schedule, at).live_flags:
        at += 1
    return min(at, c.length)


@compiled
def _wish(c: GraphChain, start: int, middle: int, end: int) -> None:
    """The schedule, with two neighbouring stretches in each other's place."""
    wish = indices_at(c.wish)
    for at in range(c.length):
        source = at
        if start <= at < end:
            source = at + middle - start if at < start + end - middle else at + middle - end
        wish.at[at] = position_in(c.schedule, source).node


@compiled
def _reorder(c: GraphChain, at: int, is_block: bool) -> bool:
    size, distance = _distance(c) if is_block else 1, _distance(c)
    start, middle, end = at, at + size, at + size + distance
    if _below(c, 2):
        start, middle, end = max(at - distance, 0), at, at + size
    if is_block:
        start, middle, end = _boundary(c, start), _boundary(c, middle), _boundary(c, end)
    end = min(end, c.length)
    _wish(c, start, min(middle, end), end)
    return start < middle < end


@compiled
def _rotate(c: GraphChain, node: NodeRecord, draw: int) -> bool:
    """`(a + b) + c` becomes `(a + c) + b`. The same draw undoes it."""
    outer, side = variant_of(c, node), draw & 1
    producer = value_of(c, outer.inputs[side]).producer
    if producer == NONE or node_of(c, producer).tree != node.tree:
        return False
    inner, other = variant_of(c, node_of(c, producer)), draw >> 1
    outer.inputs[1 - side], inner.inputs[other] = inner.inputs[other], outer.inputs[1 - side]
    return True


@compiled
def _toggle(c: GraphChain, move: int, index: int, change: int) -> bool:
    """Makes a move on a node or a value. Made again with the same `change`, it is undone."""
    if move == _SPILL:
        value_of(c, index).choices ^= change
    elif move == _SAVED:
        c.most_saved ^= change
    elif move == _OPERANDS:
        node_of(c, index).choices ^= change
    elif move == _REASSOCIATE:
        return _rotate(c, node_of(c, index), change)
    elif move == _FORM:
        node_of(c, index).variant ^= change
        mark_needed(c)
    return True


@compiled
def _draw_change(c: GraphChain, move: int, index: int) -> int:
    """Negative if the move has nothing to change there."""
    if move == _SPILL:
        value = value_of(c, index)
        has_source = value.size > 0 or value.is_constant
        return (_SOURCE_CHOICES if has_source else _SPILL_CHOICES)[_below(c, 4)]
    if move == _SAVED:
        return c.most_saved ^ _below(c, FIRST_VECTOR // 2 + 1)
    node = node_of(c, index)
    template = template_of(c, variant_of(c, node).template)
    if move == _FORM and node.variant_count > 1:
        other = (node.variant + 1 + _below(c, node.variant_count - 1)) % node.variant_count
        return node.variant ^ other
    if move == _OPERANDS and template.commutes:
        return COPIES_FIRST if template.untied != NONE and _below(c, 2) else SWAPS
    return _below(c, 4) if move == _REASSOCIATE and node.tree != NONE else NONE


@compiled
def _size_cost(c: GraphChain) -> float:
    """Of the allocated trial: its issue slots, or for a goal that counts, its instructions."""
    size = c.end - c.start
    if c.chained_weight + c.independent_weight > 0:
        code = c.operations + c.start * _OPERATION
        size = dispatch_ticks(simulation_at(c.simulation), code, size)
    return c.size_weight * math.log(size + 1)


@compiled
def _time_cost(c: GraphChain) -> float:
    """Costs are logarithms, so that a temperature is a share of the time."""
    count, simulation, cost = c.end - c.start, simulation_at(c.simulation), 0.0
    if c.chained_weight + c.independent_weight > 0:
        simulate(simulation, c.operations + c.start * _OPERATION, count)
        cost += c.chained_weight * math.log(simulation.chained + 1)
        cost += c.independent_weight * math.log(simulation.independent + 1)
    c.evaluated += 1
    return cost


@compiled
def _accept(c: GraphChain, size_cost: float, time_cost: float) -> None:
    c.schedule, c.trial, c.length = c.trial, c.schedule, c.trial_length
    c.size_cost, c.time_cost = size_cost, time_cost


@compiled
def restart(c: GraphChain, wished: int) -> bool:
    """From so many entries of `c.wish`. Whether that order can be given registers."""
    mark_needed(c)
    linearize(c, wished)
    if not allocate(c):
        return False
    _accept(c, _size_cost(c), _time_cost(c))
    return True


@compiled
def _is_unchanged(c: GraphChain) -> bool:
    for at in range(c.length):
        if position_in(c.trial, at).node != position_in(c.schedule, at).node:
            return False
    return True


@compiled
def _step(c: GraphChain, temperature: float) -> bool:
    """Whether a move was proposed."""
    move, at = _DRAWS[_below(c, len(_DRAWS))], _below(c, c.length)
    index, change = position_in(c.schedule, at).node, 0
    if move <= _MOVE_BLOCK:
        if not _reorder(c, at, move == _MOVE_BLOCK):
            return False
    else:
        if move == _SPILL:
            variant = variant_of(c, node_of(c, index))
            count = template_of(c, variant.template).input_count
            if not count:
                return False
            index = variant.inputs[_below(c, count)]
        change = _draw_change(c, move, index)
        if change < 0 or not _toggle(c, move, index, change):
            return False
        _wish(c, 0, 0, 0)
    c.proposed[move] += 1
    linearize(c, c.length)
    if (move > _MOVE_BLOCK or not _is_unchanged(c)) and allocate(c):
        size_cost = _size_cost(c)
        allowance = c.size_cost - size_cost - temperature * math.log((_below(c, 4096) + 0.5) / 4096)
        # Larger code is seldom faster, and the simulation is most of a step.
        if allowance >= 0 or not _below(c, _ODDS_AGAINST_GROWTH):
            time_cost = _time_cost(c)
            if time_cost <= c.time_cost + allowance:
                c.accepted[move] += 1
                _accept(c, size_cost, time_cost)
                return True
    _toggle(c, move, index, change)
    return True


@compiled
def anneal(c: GraphChain, proposals: int, first: float, last: float) -> None:
    """The temperature falls from `first` to `last`. Leaves the final state in `c.code`."""
    made = tries = 0
    while made < proposals and tries < 16 * proposals:
        made += _step(c, first + (last - first) * made / proposals)
        tries += 1
    _wish(c, 0, 0, 0)
    restart(c, c.length)


EXPORTS = (anneal, restart)
