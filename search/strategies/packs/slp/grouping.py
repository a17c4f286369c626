"""Groups lane operations into packs, from the stores backwards: superword-level parallelism.

Each operand of a pack asks for its lanes' producers side by side (Larsen and Amarasinghe, 2000).
The deepest operation that is still alone starts the next pack. It takes the lanes of the request
that it can fill best, and of those the latest, whose pack is the first to need the result.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from stoke.search.strategies.packs.slp.instructions import Pack
from stoke.search.strategies.packs.slp.lanes import (
    COMMUTATIVE,
    Computed,
    Factored,
    InMemory,
    LaneOperation,
    Word,
    producers_of,
)

_Rank = tuple[int, ...]


def group(
    operations: list[LaneOperation], outputs: Iterable[Word], bits: int, *, fills: bool
) -> list[Pack]:
    """The packs, each after those that it needs. `outputs` are the vectors that are stored.

    Spare lanes get operations of the same depth, or with `fills` any that can wait so long.
    """
    _match_operands(operations)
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
        peers = {e: None for e in ready if (e.opcode, e.width) == (seed.opcode, seed.width)}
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
        chosen = best[start : start + capacity]
        if lanes and len(lanes) + len(chosen) > capacity:
            chosen = chosen[: capacity - len(lanes)]
        lanes += chosen
        peers = {each: None for each in peers if each not in chosen}
        spare = [each for each in peers if fills or each.depth == lanes[0].depth]
        if len(lanes) == capacity or not spare:
            return lanes
        seed = max(spare, key=lambda each: each.depth)


def _match_operands(operations: list[LaneOperation]) -> None:
    """Sorts commutative operands by what they are, so that like lanes have them in like order."""
    regions: dict[object, int] = {}
    origins: dict[LaneOperation, _Rank] = {}  # the first input that each comes from

    def origin(word: Word) -> _Rank:
        first = word[0]
        if isinstance(first, InMemory):
            return 0, regions.setdefault(first.region, len(regions)), first.number
        return origins[first.operation] if isinstance(first, Computed) else (1,)

    def rank(operand: Factored) -> _Rank:
        first = operand.word[0]
        if not isinstance(first, Computed):
            return 0, *origin(operand.word)
        producer = first.operation
        return -producer.depth, producer.opcode.value, first.result, *origins[producer]

    for operation in operations:
        origins[operation] = min((origin(each.word) for each in operation.operands), default=(1,))
        if operation.opcode in COMMUTATIVE:
            operation.operands.sort(key=rank)
            if all(abs(each.factor) == 1 for each in operation.operands):
                operation.operands.sort(key=lambda each: -each.factor)
