"""Simulated annealing of a layout: it moves operations between lanes, and swaps their operands."""

import math
import random
from collections.abc import Callable
from functools import partial

from stoke.search.strategies.packs.slp.lanes import COMMUTATIVE, Factored, LaneOperation
from stoke.search.strategies.packs.slp.layout import Lane, PackLayout

_HOTTEST, _COOLING = 0.5, 0.2  # in instructions, and what is left of that at the end

_Move = tuple[Callable[[], None], set[int]]  # its own inverse, and the packs that it affects


def anneal(
    layout: PackLayout, rng: random.Random, effort: int, spend: Callable[[int], bool]
) -> None:
    """Leaves it with the best `vectors` that were seen, which need not be those of its packs.

    A unit of effort is about that of selecting one pack's instructions. `spend` is told of all
    that is spent, and answers whether to go on.
    """
    best, spent, hottest = (layout.cost, list(layout.vectors)), 0, _HOTTEST / layout.work
    while layout.packs and spent < effort:
        move, before = _propose(layout, rng), (layout.cost, list(layout.vectors))
        if move:
            swap, affected = move
            swap()
            layout.update(affected)
            temperature = hottest * _COOLING ** (spent / effort)
            if layout.cost - before[0] > -temperature * math.log(1 - rng.random()):
                swap()
                layout.cost, layout.vectors = before
            elif layout.cost < best[0]:
                best = layout.cost, list(layout.vectors)
        used = len(move[1]) + len(layout.packs) // 16 if move else 0
        spent += used
        if not spend(used):
            break
    layout.cost, layout.vectors = best


def _propose(layout: PackLayout, rng: random.Random) -> _Move | None:
    number = rng.randrange(len(layout.packs))
    pack, chance = layout.packs[number], rng.random()
    lane, other_lane = rng.sample(range(len(pack)), 2)
    if not (operation := pack[lane]):
        return None
    if chance < 0.3:
        if operation.opcode not in COMMUTATIVE or len(operation.operands) < 2:
            return None
        slots = rng.sample(range(len(operation.operands)), 2)
        return partial(_swap, operation.operands, *slots), {number}
    if chance < 0.5:
        pairs = _exchange(layout, operation, rng)
    else:  # packs that feed one another lane by lane have to move together
        end = number if chance < 0.75 else rng.randrange(len(layout.packs))
        numbers = range(min(number, end), max(number, end) + 1)
        lanes = [(lane, other_lane)]
        if rng.random() < 0.3:
            flip = lane ^ other_lane
            lanes = [(each, each ^ flip) for each in range(len(pack)) if each < each ^ flip]
        alike = (n for n in numbers if len(layout.packs[n]) == len(pack))
        pairs = [((n, one), (n, other)) for n in alike for one, other in lanes]
    affected = layout.affected_by([lane for pair in pairs for lane in pair])
    return (partial(layout.swap_lanes, pairs), affected) if pairs else None


def _exchange(
    layout: PackLayout, operation: LaneOperation, rng: random.Random
) -> list[tuple[Lane, Lane]]:
    """With a lane of another pack of its kind, if each can run in the other's turn."""
    own = layout.lanes[operation]
    number = rng.choice(layout.turns_of(operation))
    lane = rng.randrange(len(layout.packs[number]))
    other = layout.packs[number][lane]
    if not layout.fits(operation, number):
        return []
    return [(own, (number, lane))] if not other or own[0] in layout.turns_of(other) else []


def _swap(operands: list[Factored], one: int, other: int) -> None:
    operands[one], operands[other] = operands[other], operands[one]
