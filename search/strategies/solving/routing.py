"""Masks and distances, where each bit of a value is a bit of an earlier one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from itertools import pairwise, product

import numpy as np

from stoke.isa.bitvector.operators import mask
from stoke.isa.compiled.struct import Array
from stoke.search.strategies.solving.problem import Constant, Leaf, Problem, Solution, apply

_Routes = dict[int, int]  # the source of each bit
_MOST_PARTS = 4


def routings(problem: Problem) -> Iterator[Solution]:
    if problem.is_vector or not (found := _routes_of(problem)):
        return
    routes, flipped = found
    highest = max(max(*each, *each.values()) for each in routes.values())
    width = 64 if max(highest + 1, flipped.bit_length()) > 32 else 32
    # Each way gives parts to be added. A shift to the left may come last, where `lea` takes it in.
    ways = [partial(_by_distance, rotation="rorx" if problem.has("bmi2") else "ror")]
    ways += [partial(_in_order, side=side) for side in (0, 1) if problem.has("bmi2")]
    plans = [(routes, 1), *filter(None, [_without_repeats(routes, problem.width)])]
    either = False, True
    for (plan, repeats), way, shifts_last, swaps_bytes in product(plans, ways, either, either):
        parts: list[Solution] = []
        for leaf, own in plan.items():
            source = apply("bswap", width, leaf) if swaps_bytes else leaf
            moved = {to: bit ^ (width - 8) * swaps_bytes for to, bit in own.items()}
            parts += way(source, moved, width, shifts_last)
        if len(parts) <= _MOST_PARTS * len(plan):
            whole = reduce(partial(apply, "add", width), parts)
            whole = apply("imul", width, whole, Constant(repeats)) if repeats > 1 else whole
            yield apply("xor", width, whole, Constant(flipped)) if flipped else whole


def _routes_of(problem: Problem) -> tuple[dict[Leaf, _Routes], int] | None:
    """With the bits that are complemented, or always set."""
    goal = problem.word
    sources = {
        column: (leaf, bit)
        for leaf, values in problem.scalars.items()
        for bit, column in reversed(list(enumerate(_columns(values))))
    }
    routes: dict[Leaf, _Routes] = defaultdict(dict)
    flipped = int(goal[0])
    for bit, column in enumerate(_columns(goal)):
        if any(column):
            if column not in sources:
                return None
            leaf, source = sources[column]
            routes[leaf][bit] = source
            flipped ^= (int(problem.scalars[leaf][0]) >> source & 1) << bit
    return (routes, flipped) if routes else None


def _columns(values: Array) -> list[bytes]:
    """For each bit, the cases in which it differs from the first: the same for its complement."""
    bits = (values ^ values[0]) >> np.arange(64, dtype=np.uint64)[:, None] & 1
    return [row.tobytes() for row in np.packbits(bits, axis=1)]


def _without_repeats(
    routes: dict[Leaf, _Routes], width: int
) -> tuple[dict[Leaf, _Routes], int] | None:
    """The lowest copy of each bit, and the multiplier that makes the others, if there is one."""
    places: dict[tuple[Leaf, int], int] = defaultdict(int)
    for leaf, own in routes.items():
        for to, bit in own.items():
            places[leaf, bit] |= 1 << to
    repeats = max(each // (each & -each) for each in places.values())
    lowest: dict[Leaf, _Routes] = defaultdict(dict)
    for (leaf, bit), copies in places.items():
        if (copies & -copies) * repeats & mask(width) != copies:
            return None
        lowest[leaf][(copies & -copies).bit_length() - 1] = bit
    return (lowest, repeats) if repeats > 1 else None


def _mask_of(bits: Iterable[int], lowered_by: int = 0) -> Constant:
    return Constant(sum(1 << bit for bit in bits) >> lowered_by)


def _by_distance(
    source: Solution, routes: _Routes, width: int, shifts_last: bool, rotation: str
) -> Iterator[Solution]:
    groups = defaultdict(list)
    for to, bit in routes.items():
        groups[(bit - to) % width].append(to)
    for distance, bits in groups.items():
        up = width - distance
        if distance and min(bits) >= up and shifts_last:
            yield apply("shl", width, apply("and", width, source, _mask_of(bits, up)), up)
        else:
            turned = apply(rotation, width, source, distance) if distance else source
            yield turned if len(bits) == width else apply("and", width, turned, _mask_of(bits))


def _in_order(
    source: Solution, routes: _Routes, width: int, shifts_last: bool, side: int
) -> Iterator[Solution]:
    """Bits that keep their order are gathered and deposited together."""
    pairs = sorted(routes.items(), key=lambda each: each[side])
    rises = (a[0] < b[0] and a[1] < b[1] for a, b in pairwise(pairs))
    starts = [at for at, is_rising in enumerate(rises, 1) if not is_rising]
    for start, stop in pairwise([0, *starts, len(pairs)]):
        to, bits = zip(*pairs[start:stop], strict=True)
        is_gathered, stays_so = (each[-1] - each[0] == len(each) - 1 for each in (bits, to))
        if is_gathered:
            part = apply("shr", width, source, bits[0]) if bits[0] else source
        else:
            part = apply("pext", width, source, _mask_of(bits))
        needs_deposit = is_gathered or not stays_so
        up = 0 if needs_deposit and not shifts_last else to[0]
        part = apply("pdep", width, part, _mask_of(to, up)) if needs_deposit else part
        yield apply("shl", width, part, up) if up else part
