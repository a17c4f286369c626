"""What has happened to memory on the way to a point, indexed so that a load can skip most of it."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from stoke.isa.bitvector.expr import Expr
from stoke.validate.symbolic.addresses import Address, Distance

_MOST_BASES = 16  # in one log, since each load looks at all of them


class Store(NamedTuple):
    address: Address
    value: Expr

    @property
    def size(self) -> int:
        return self.value.width // 8


class Signal(NamedTuple):
    """Whatever is below the red zone may be overwritten. `height` is rsp less the entry rsp."""

    height: Distance


@dataclass(frozen=True, eq=False)
class Join:
    condition: Expr
    then: History
    otherwise: History


@dataclass
class _Extent:
    """The stores at one base: the bytes between which they lie, and their positions in the log."""

    first: Address
    size: int = 0
    positions: list[int] = field(default_factory=list)

    def add(self, position: int, store: Store) -> None:
        stop = max(self.first.offset + self.size, store.address.offset + store.size)
        self.first = min(self.first, store.address, key=lambda each: each.offset)
        self.size = stop - self.first.offset
        self.positions.append(position)


class Log:
    """Events that follow one another, after `before`."""

    def __init__(self, before: History) -> None:
        self.before = before
        self.events: list[Store | Signal] = []
        self._signals: list[int] = []
        self._extents: dict[Expr, _Extent] = {}
        self._writers: dict[tuple[Expr, int], list[int]] = defaultdict(list)  # by base and offset

    @property
    def is_full(self) -> bool:
        return len(self._extents) == _MOST_BASES

    def append(self, event: Store | Signal) -> None:
        position = len(self.events)
        self.events.append(event)
        if isinstance(event, Signal):
            self._signals.append(position)
            return
        base, start = event.address.base, event.address.offset
        self._extents.setdefault(base, _Extent(event.address)).add(position, event)
        for offset in range(start, start + event.size):
            self._writers[base, offset % 2**64].append(position)

    def last_to_matter(
        self,
        count: int,
        address: Address,
        size: int,
        may_overlap: Callable[[Address, int], bool],
        *,
        heeds_signals: bool,
    ) -> History:
        """The latest moment among the first `count` whose event may change these bytes."""
        offsets = range(address.offset, address.offset + size)
        suspects = [self._writers.get((address.base, each % 2**64), []) for each in offsets]
        suspects += [self._signals] * heeds_signals
        last = max(_last_below(count, each) for each in suspects)
        for base, extent in self._extents.items():
            position = _last_below(count, extent.positions)
            if (
                position > last
                and base is not address.base
                and may_overlap(extent.first, extent.size)
            ):
                last = position
        return self.moment(last + 1)

    def moment(self, count: int) -> History:
        return Moment(self, count) if count else self.before


class Moment(NamedTuple):
    """After so many events of a log, and at least one."""

    log: Log
    length: int

    @property
    def event(self) -> Store | Signal:
        return self.log.events[self.length - 1]

    @property
    def before(self) -> History:
        return self.log.moment(self.length - 1)


History = Moment | Join | None


def followed_by(history: History, event: Store | Signal) -> Moment:
    """The first way out of a moment goes on in its log, and any other begins a new one."""
    if isinstance(history, Moment) and history.length == len(history.log.events):
        log = Log(history) if history.log.is_full else history.log
    else:
        log = Log(history)
    log.append(event)
    return Moment(log, len(log.events))


def _last_below(limit: int, positions: list[int]) -> int:
    index = bisect_left(positions, limit)
    return positions[index - 1] if index else -1
