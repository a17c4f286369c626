"""Symbolic memory: a history of events, from which each load is computed as a plain term.

An access at a known distance from a store is resolved here. Any other overlap becomes a term
that shifts the stored bytes into place, and is left to the solver.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from itertools import combinations, groupby, product

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, concat, const, ite, substitution, var
from stoke.isa.bitvector.operators import signed
from stoke.isa.code.contract import STACK_SIZE, Contract
from stoke.isa.code.entry import EntryFacts, Span
from stoke.isa.forms.registers import WIDTHS
from stoke.validate.symbolic.addresses import ENTRY_RSP, Address, Addresses, Distance
from stoke.validate.symbolic.history import History, Join, Moment, Signal, Store, followed_by
from stoke.validate.verdict import Meter, unmetered

_WORK_PER_EVENT = 10
_MOST_OVERLAYS = 2000  # each is some twenty terms, and n loads after n stores make n * n

LostBytes = Callable[[], list[Expr]]  # the value of each byte of a load, if a signal overwrote it


class SymbolicMemory:
    """What memory holds on entry, as variables called cells, and what histories make of that.

    Past a limit, a load that a store may overlap is a variable of its own: the same one wherever
    the same stores came before. That can only lose a proof.
    """

    def __init__(self, contract: Contract, facts: EntryFacts, spend: Meter = unmetered) -> None:
        self.addresses, self.spend = Addresses(), spend
        self.cells: dict[Expr, Address] = {}  # an address depends on earlier cells only
        self.is_exact = True
        self._contract, self._facts = contract, facts
        self._dead = contract.dead_stack(0)
        self._bytes: dict[Expr, dict[int, tuple[Expr, int]]] = {}  # by base, then by offset
        self._overlays_left = _MOST_OVERLAYS
        # Histories that a pointer cannot tell apart have one number, and None if it sees a signal.
        self._versions: dict[History, int | None] = {None: 0}
        self._numbers: dict[Hashable, int] = {}
        self._overlaid: dict[tuple[int, Address, int], Expr] = {}

    def copy(self, spend: Meter) -> SymbolicMemory:
        twin = SymbolicMemory(self._contract, self._facts, spend)
        twin.cells, twin.is_exact = dict(self.cells), self.is_exact
        twin._bytes = {base: dict(known) for base, known in self._bytes.items()}
        twin._numbers, twin._overlaid = dict(self._numbers), dict(self._overlaid)
        twin._overlays_left = 2 * _MOST_OVERLAYS * self.is_exact
        return twin

    def store(self, history: History, address: Address, value: Expr) -> History:
        after, version = followed_by(history, Store(address, value)), self._versions[history]
        if version is not None and not self.is_dead_slot(address, value.width // 8):
            version = self._number((version, address, value))
        self._versions[after] = version
        return after

    def signal(self, history: History, height: Distance) -> History:
        """After a signal may have come, with rsp at this height."""
        if isinstance(history, Moment) and isinstance(last := history.event, Signal):
            history = history.before if is_no_higher(last.height, height) else history
        after = followed_by(history, Signal(height))
        self._versions[after] = self._versions[history] if self._spares_live_stack(height) else None
        return after

    def join(self, condition: Expr, then: History, otherwise: History) -> History:
        if then == otherwise:
            return then
        after = Join(condition, then, otherwise)
        one, other = self._versions[then], self._versions[otherwise]
        if one is None or other is None:
            self._versions[after] = None
        else:
            self._versions[after] = one if one == other else self._number((condition, one, other))
        return after

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers) + 1)

    def assumed(self) -> Expr:
        """The contract's assumptions, over cells."""
        words: dict[Expr, Expr] = {}
        for word, address in self._facts.loads.items():
            place = self.addresses.resolve(substitution(words)(address))
            words[word] = self._initial(place, word.width // 8)
        return substitution(words)(self._facts.condition)

    def height(self, address: Address) -> Distance:
        return self.addresses.distance(address, ENTRY_RSP)

    def is_dead(self, byte: Address) -> Expr:
        return self.height(byte).within(self._dead.start, self._dead.stop)

    def is_exposed(self, byte: Address, rsp: Distance) -> Expr:
        """Whether a signal may overwrite the byte while rsp is at this height."""
        red_zone, height = self._contract.abi.red_zone, self.height(byte)
        if byte.from_stack is FALSE and self._spares_live_stack(rsp):
            return FALSE
        on_this_stack = rsp.within(-STACK_SIZE, STACK_SIZE)
        if rsp.exact is not None:
            return on_this_stack & height.within(-STACK_SIZE, rsp.exact - red_zone)
        both = on_this_stack & height.within(-STACK_SIZE, STACK_SIZE)
        if both is TRUE and height.unknown is rsp.unknown:  # a frame aligned for vectors
            return const(signed(height.offset - rsp.offset, 64) < -red_zone, 1)
        if both is TRUE:
            highest = signed(rsp.high + rsp.offset, 64)
            if height.within(highest - red_zone, STACK_SIZE) is TRUE:
                return FALSE
        return both & height.term.slt(rsp.term - red_zone)

    def _spares_live_stack(self, rsp: Distance) -> bool:
        return rsp.within(self._contract.highest_rsp(0) + 1, STACK_SIZE) is FALSE

    def load(self, history: History, address: Address, size: int, lost: LostBytes) -> Expr:
        def latest(moment: History) -> History:
            return self._last_to_matter(moment, address, size)

        values: dict[History, Expr] = {}
        sources: dict[History, list[History]] = {}
        pending = [start := latest(history)]
        while pending:
            if (moment := pending[-1]) in values:
                pending.pop()
            elif moment in sources:
                old = [values[each] for each in sources[moment]]
                values[moment] = self._after(moment, address, lost, old)
            elif (value := self._at_once(moment, address, size)) is not None:
                values[moment] = value
            else:
                self.spend(_WORK_PER_EVENT)
                sources[moment] = list(map(latest, _just_before(moment)))
                pending += sources[moment]
        return values[start]

    def agreement(self) -> list[Expr]:
        """That cells which overlap hold the same bytes."""
        by_base: dict[Expr, list[tuple[Expr, Address]]] = defaultdict(list)
        for cell, address in self.cells.items():
            by_base[address.base].append((cell, address))
        facts = []
        for ones, others in combinations(by_base.values(), 2):
            for (one, here), (other, there) in product(ones, others):
                self.spend(_WORK_PER_EVENT)
                if self._may_overlap(here, one.width // 8, there, other.width // 8):
                    facts.append(
                        _overlaid(one, self.addresses.distance(here, there), other).eq(one)
                    )
        return [fact for fact in facts if fact is not TRUE]

    def _last_to_matter(self, history: History, address: Address, size: int) -> History:
        may_overlap = partial(self._may_overlap, address, size)
        is_pointer = address.from_stack is FALSE
        if is_pointer and self._versions[history] == 0:
            return None
        while isinstance(history, Moment):
            heeds_signals = not is_pointer or self._versions[history] is None
            log, length = history
            history = log.last_to_matter(
                length, address, size, may_overlap, heeds_signals=heeds_signals
            )
            if history is not log.before:
                break
            self.spend(_WORK_PER_EVENT)
        return history

    def _at_once(self, moment: History, address: Address, size: int) -> Expr | None:
        """The value, if it takes no look at what came before."""
        if moment is None:
            return self._initial(address, size)
        if isinstance(moment, Join) or isinstance(store := moment.event, Signal):
            return None
        if store.address.base is address.base:
            start = address.offset - store.address.offset
            return (
                store.value.bits(8 * start, 8 * size) if 0 <= start <= store.size - size else None
            )
        if key := self._key(moment, address, size):
            if key not in self._overlaid and self._overlays_left <= 0:
                self.is_exact = False
                self._overlaid[key] = var(f"contents.{len(self._overlaid)}", 8 * size)
            self._overlays_left -= key not in self._overlaid
            return self._overlaid.get(key)
        return None

    def _key(self, moment: Moment, address: Address, size: int) -> tuple[int, Address, int] | None:
        version = self._versions[moment] if address.from_stack is FALSE else None
        return None if version is None else (version, address, size)

    def _after(self, moment: History, address: Address, lost: LostBytes, old: list[Expr]) -> Expr:
        value, size = old[0], old[0].width // 8
        match moment:
            case Join(condition=condition):
                return ite(condition, *old)
            case Moment(event=Signal(height)):
                hit = [self.is_exposed(address + index, height) for index in range(size)]
                if any(each is not FALSE for each in hit):
                    return concat(*reversed(list(map(ite, hit, lost(), value.lanes(8)))))
            case Moment(event=Store(start, stored)):
                if not self.are_apart(address, size, start, stored.width // 8):
                    value = _overlaid(value, self.addresses.distance(address, start), stored)
                if key := self._key(moment, address, size):
                    self._overlaid[key] = value
        return value

    def _may_overlap(self, one: Address, size: int, other: Address, other_size: int) -> bool:
        if self.are_apart(one, size, other, other_size):
            return False
        return self.addresses.distance(one, other).within(1 - size, other_size) is not FALSE

    def are_apart(self, one: Address, size: int, other: Address, other_size: int) -> bool:
        """Whether one is in dead stack and the other behind a pointer, or it is assumed."""
        first, second = one.base.name, other.base.name
        if first in WIDTHS and second in WIDTHS:
            spans = Span(first, one.offset, size), Span(second, other.offset, other_size)
            return not self._facts.may_overlap(*spans)
        return (one.from_stack is FALSE and self.is_dead_slot(other, other_size)) or (
            other.from_stack is FALSE and self.is_dead_slot(one, size)
        )

    def is_dead_slot(self, address: Address, size: int) -> bool:
        if address.from_stack is not TRUE:
            return False
        return self.height(address).within(self._dead.start, self._dead.stop - size + 1) is TRUE

    def _initial(self, address: Address, size: int) -> Expr:
        known = self._bytes.setdefault(address.base, {})
        offsets = range(address.offset, address.offset + size)
        for is_known, run in groupby(offsets, key=known.__contains__):
            if not is_known:
                first, *others = run
                cell = var(f"memory.{len(self.cells)}", 8 + 8 * len(others))
                self.cells[cell] = address + (first - address.offset)
                known.update((at, (cell, first)) for at in (first, *others))
        parts = []
        for (cell, first), run in groupby(offsets, key=known.__getitem__):
            low, *others = run
            parts.append(cell.bits(8 * (low - first), 8 + 8 * len(others)))
        return concat(*reversed(parts))


def is_no_higher(one: Distance, other: Distance) -> bool:
    """Whether a signal with rsp at the one height can overwrite only what it can at the other."""
    on_this_stack = all(x.within(-STACK_SIZE, STACK_SIZE) is TRUE for x in (one, other))
    return on_this_stack and one.unknown is other.unknown and one.offset <= other.offset


def _just_before(moment: History) -> list[History]:
    if isinstance(moment, Join):
        return [moment.then, moment.otherwise]
    return [moment.before] if moment else []


def _overlaid(old: Expr, distance: Distance, stored: Expr) -> Expr:
    """`old`, which lies `distance` bytes above the start of `stored`, once that is written."""
    size, stored_size = old.width // 8, stored.width // 8
    overlaps = distance.within(1 - size, stored_size)
    if overlaps is FALSE:
        return old
    if (start := distance.exact) is not None:
        first, last = max(0, -start), min(size, stored_size - start)
        return old.with_bits(8 * first, stored.bits(8 * (first + start), 8 * (last - first)))
    width = old.width + stored.width
    shift = (distance.term + size).low((size + stored_size).bit_length()).zext(width) << 3

    def in_place(value: Expr) -> Expr:
        return (concat(value, const(0, old.width)) >> shift).low(old.width)

    return ite(overlaps, old & ~in_place(const(-1, stored.width)) | in_place(stored), old)
