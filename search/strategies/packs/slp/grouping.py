"""Groups lane operations into packs, from the stores backwards: superword-level parallelism.

Each operand of a pack asks for its lanes' producers side by side (Larsen and Amarasinghe, 2000).
The deepest operation that is still alone starts the next pack. It takes the lanes of the request
that it can fill best, and of those the latest, whose pack is the first to need the result.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from functools import partial

from stoke.search.strategies.packs.slp.instructions import Pack
from stoke.search.strategies.packs.slp.lanes import (
    COMMUTATIVE,
    PRODUCTS,
    SHIFTS,
    Computed,
    Factored,
    InMemory,
    LaneOperation,
    LaneOperator,
    Word,
    producers_of,
)

_FEW = 3  # operands; a sum of more is likely a row of a matrix, whose signs are data

_Rank = tuple[int, ...]


class Grouping(Enum):
    """Which operations of its kind may join the one that starts a pack."""

    REQUESTED = auto()  # those that are asked for beside it, and then those of its depth
    FILLED = auto()  # also any that can wait so long
    ISOMORPHIC = auto()  # those computed in the same way, as in the rows of a matrix


def group(
    operations: list[LaneOperation], outputs: Iterable[Word], bits: int, grouping: Grouping
) -> list[Pack]:
    """The packs, each after those that it needs. `outputs` are the vectors that are stored."""
    origins = _match_operands(operations)
    kinds = _shapes(operations, is_deep=grouping is Grouping.ISOMORPHIC)
    users = Counter(each for operation in operations for each in operation.producers)
    ready = dict.fromkeys(each for each in operations if not users[each])
    requests: dict[LaneOperation, list[list[LaneOperation]]] = defaultdict(list)

    def request(word: Word) -> None:
        wanted = producers_of(word)
        for each in wanted:
            requests[each].append(wanted)

    for word in outputs:
        request(word)
    packs: list[Pack] = []
    while ready:
        seed = max(ready, key=lambda each: each.depth)
        peers = dict.fromkeys(each for each in ready if kinds[each] == kinds[seed])
        if grouping is Grouping.ISOMORPHIC:
            peers = dict.fromkeys(sorted(peers, key=origins.__getitem__))
            seed = next(iter(peers))
        fills = grouping is Grouping.FILLED
        lanes = _lanes_for(seed, peers, requests, bits // seed.width, fills=fills)
        packs.append([*lanes, *[None] * (bits // seed.width - len(lanes))])
        arity = max(len(each.operands) for each in lanes)
        for operation in lanes:
            del ready[operation]
            operation.operands += [Factored((), 0)] * (arity - len(operation.operands))
            users.subtract(operation.producers)
            ready |= {each: None for each in operation.producers if not users[each]}
        for slot in range(arity):
            request(tuple(dword for each in lanes for dword in each.operands[slot].word))
    return packs[::-1]


def _lanes_for(
    seed: LaneOperation,
    peers: dict[LaneOperation, None],
    requests: dict[LaneOperation, list[list[LaneOperation]]],
    capacity: int,
    *,
    fills: bool,
) -> list[LaneOperation]:
    lanes: list[LaneOperation] = []
    while True:
        offers = [[e for e in wanted if e in peers] for wanted in reversed(requests[seed])]
        best = max(offers, key=len, default=[seed])
        start = best.index(seed) // capacity * capacity
        chosen = best[start : start + capacity - len(lanes)]
        lanes += chosen
        peers = {each: None for each in peers if each not in chosen}
        spare = [each for each in peers if fills or each.depth == lanes[0].depth]
        if len(lanes) == capacity or not spare:
            return lanes
        seed = max(spare, key=lambda each: each.depth)


def _shapes(operations: list[LaneOperation], *, is_deep: bool) -> dict[LaneOperation, int]:
    """A number for the kind of each; if `is_deep`, also for those of all that it comes from."""
    numbers: dict[object, int] = {}
    shapes: dict[LaneOperation, int] = {}
    for operation in operations:
        firsts = ((word[0], factor) for word, factor in operation.operands if is_deep)
        operands = sorted(
            (shapes[first.operation], first.result, factor)
            if isinstance(first, Computed)
            else (-1, 0, factor)
            for first, factor in firsts
        )
        shape = operation.opcode, operation.width, *operands
        shapes[operation] = numbers.setdefault(shape, len(numbers))
    return shapes


def _match_operands(operations: list[LaneOperation]) -> dict[LaneOperation, _Rank]:
    """Sorts commutative operands by what they are, so that like lanes have them in like order.

    Returns the first input that each operation comes from.
    """
    regions: dict[object, int] = {}
    origins: dict[LaneOperation, _Rank] = {}

    def origin(word: Word) -> _Rank:
        first = word[0]
        if isinstance(first, InMemory):
            return 0, regions.setdefault(first.region, len(regions)), first.number
        return origins[first.operation] if isinstance(first, Computed) else (1,)

    def rank(user: LaneOperation, operand: Factored) -> _Rank:
        first = operand.word[0]
        if not isinstance(first, Computed):
            return 0, *origin(operand.word)
        producer = first.operation
        count = producer.constant if producer.opcode in SHIFTS else 0
        if producer.opcode in PRODUCTS and user.opcode is LaneOperator.SUM:
            return 1, *origins[producer]  # so that products with one factor are side by side
        return -producer.opcode.value, count, -producer.depth, first.result, *origins[producer]

    for operation in operations:
        origins[operation] = min((origin(each.word) for each in operation.operands), default=(1,))
        if operation.opcode in PRODUCTS:
            operation.operands.sort(key=lambda each: origin(each.word))
        elif operation.opcode in COMMUTATIVE:
            operation.operands.sort(key=partial(rank, operation))
            if len(operation.operands) <= _FEW and all(abs(f) == 1 for _, f in operation.operands):
                operation.operands.sort(key=lambda each: -each.factor)
    return origins
