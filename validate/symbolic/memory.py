"""Symbolic memory: a history of events, from which each load is computed as a plain term.

An access at a known distance from a store is resolved here. Any other overlap becomes a term
that shifts the stored bytes into place, and is left to the solver.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations, groupby

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, concat, const, ite, substitution, var
from stoke.isa.bitvector.operators import signed
from stoke.isa.code.contract import STACK_SIZE, Contract
from stoke.isa.code.entry import EntryFacts, Span
from stoke.isa.forms.registers import WIDTHS
from stoke.validate.symbolic.addresses import ENTRY_RSP, Address, Addresses, Distance


@dataclass(frozen=True, eq=False)
class Store:
    before: History
    address: Address
    value: Expr


@dataclass(frozen=True, eq=False)
class Signal:
    """Whatever is below the red zone may be overwritten. `height` is rsp less the entry rsp."""

    before: History
    height: Distance


@dataclass(frozen=True, eq=False)
class Join:
    condition: Expr
    then: History
    otherwise: History


History = Store | Signal | Join | None


class Memory:
    """What memory holds on entry, as variables called cells, and what histories make of that."""

    def __init__(self, contract: Contract, facts: EntryFacts) -> None:
        self.addresses = Addresses()
        self.cells: dict[Expr, Address] = {}  # an address depends on earlier cells only
        self._contract, self._facts = contract, facts
        self._dead = contract.dead_stack(0)
        self._bytes: dict[Expr, dict[int, Expr]] = defaultdict(dict)  # by base, then by offset

    def copy(self) -> Memory:
        twin = Memory(self._contract, self._facts)
        for cell, address in self.cells.items():
            twin._add(cell, address)
        return twin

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
        return both & height.term.slt(rsp.term - red_zone)

    def _spares_live_stack(self, rsp: Distance) -> bool:
        return rsp.within(self._contract.highest_rsp(0) + 1, STACK_SIZE) is FALSE

    def load(self, history: History, address: Address, lost: list[Expr]) -> Expr:
        """As many bytes as `lost` has, which gives the value of each if a signal overwrote it."""
        values: dict[History, Expr] = {}
        pending = [history]
        while pending:
            event = pending[-1]
            sources = self._sources(event, address, len(lost))
            if missing := [each for each in sources if each not in values]:
                pending += missing
            else:
                pending.pop()
                values[event] = self._after(event, address, lost, [values[x] for x in sources])
        return values[history]

    def agreement(self) -> list[Expr]:
        """That cells which overlap hold the same bytes."""
        facts = (
            _overlaid(one, self.addresses.distance(here, there), other).eq(one)
            for (one, here), (other, there) in combinations(self.cells.items(), 2)
            if not self.are_apart(here, one.width // 8, there, other.width // 8)
        )
        return [fact for fact in facts if fact is not TRUE]

    def _sources(self, event: History, address: Address, size: int) -> list[History]:
        match event:
            case None:
                return []
            case Join():
                return [event.then, event.otherwise]
            case Store() if event.address.base is address.base:
                start = address.offset - event.address.offset
                if 0 <= start <= event.value.width // 8 - size:
                    return []
        return [event.before]

    def _after(self, event: History, address: Address, lost: list[Expr], old: list[Expr]) -> Expr:
        size = len(lost)
        match event:
            case None:
                return self._initial(address, size)
            case Join():
                return ite(event.condition, *old)
            case Signal():
                hit = [self.is_exposed(address + index, event.height) for index in range(size)]
                if all(each is FALSE for each in hit):
                    return old[0]
                return concat(*reversed(list(map(ite, hit, lost, old[0].lanes(8)))))
        if not old:
            return event.value.bits(8 * (address.offset - event.address.offset), 8 * size)
        if self.are_apart(address, size, event.address, event.value.width // 8):
            return old[0]
        return _overlaid(old[0], self.addresses.distance(address, event.address), event.value)

    def are_apart(self, one: Address, size: int, other: Address, other_size: int) -> bool:
        """Whether one is in dead stack and the other behind a pointer, or it is assumed."""
        first, second = one.base.name, other.base.name
        if first in WIDTHS and second in WIDTHS:
            spans = Span(first, one.offset, size), Span(second, other.offset, other_size)
            return not self._facts.may_overlap(*spans)
        return any(
            pointer.from_stack is FALSE
            and slot.from_stack is TRUE
            and self.is_dead(slot) is self.is_dead(slot + (length - 1)) is TRUE
            for pointer, slot, length in ((one, other, other_size), (other, one, size))
        )

    def _initial(self, address: Address, size: int) -> Expr:
        known = self._bytes[address.base]
        for is_known, run in groupby(range(size), key=lambda at: address.offset + at in known):
            if not is_known:
                offsets = list(run)
                self._add(var(f"memory.{len(self.cells)}", 8 * len(offsets)), address + offsets[0])
        return concat(*(known[address.offset + at] for at in reversed(range(size))))

    def _add(self, cell: Expr, address: Address) -> None:
        self.cells[cell] = address
        self._bytes[address.base].update(enumerate(cell.lanes(8), start=address.offset))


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
