"""Symbolic execution of a segment, from one side's state at a cut point to those at the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, concat, var, variables
from stoke.isa.code.contract import STACK_SIZE
from stoke.isa.forms.effect import UNDEFINED_PREFIX
from stoke.isa.forms.operands import Symbol
from stoke.isa.forms.registers import FLAGS, REGISTERS
from stoke.isa.ir.liveness import Live
from stoke.validate.induction.cuts import Segment
from stoke.validate.induction.frames import Escape, FrameModel
from stoke.validate.induction.procedure import Mismatch
from stoke.validate.symbolic.addresses import ENTRY_RSP, Address
from stoke.validate.symbolic.execution import Execution
from stoke.validate.symbolic.memory import SymbolicMemory
from stoke.validate.symbolic.paths import Path

Span = tuple[Address, int]  # so many bytes from there


class Location(NamedTuple):
    """The low bits of one side's register or flag, or a slot in its frame."""

    side: int
    place: str | Address
    width: int

    @property
    def name(self) -> str:
        return f"{self.side}.{self.place if isinstance(self.place, str) else _name(self.place)}"


@dataclass(frozen=True)
class Snapshot:
    """One side's live bits of registers, and its slots. The rest of dead stack is undefined."""

    registers: Mapping[str, Expr]
    slots: Mapping[Address, Expr]

    @property
    def spans(self) -> list[Span]:
        return [(address, value.width // 8) for address, value in self.slots.items()]

    def read(self, place: str | Address, width: int) -> Expr:
        if isinstance(place, str):
            return self.registers[place].low(width)
        if place in self.slots and self.slots[place].width == width:
            return self.slots[place]
        found = _lost(place, width // 8, "end")
        for address, value in self.slots.items():
            start = place.offset - address.offset
            if address.base is place.base and 0 <= start <= (value.width - width) // 8:
                return value.bits(8 * start, width)
            if address.base is place.base:
                for at in range(max(0, -start), min(width // 8, value.width // 8 - start)):
                    found[at] = value.bits(8 * (start + at), 8)
        return concat(*reversed(found))


@dataclass(frozen=True)
class Setting:
    """What a run knows besides its state.

    `constants` are all that a register may point to. Only if it `looks_up` are they read at an
    index. Slots are ordered like other memory if `is_published`, but for the rewrite's own: those
    outside the target's `accessed` bytes.
    """

    frames: FrameModel
    constants: Collection[Symbol]
    private: Collection[Symbol]
    looks_up: bool
    is_published: bool
    accessed: Collection[tuple[Expr, int]] | None = None


class SegmentRun(Execution):
    """`live` is what may be asked of it. `guards` has the condition of each exit it reaches."""

    def __init__(
        self,
        segment: Segment,
        start: Snapshot,
        live: Iterable[str],
        memory: SymbolicMemory,
        setting: Setting,
    ) -> None:
        self._segment, self._start, self._setting = segment, start, setting
        self._paths: dict[int, Path] = {}
        self._unknowns: dict[tuple[object, ...], int] = {}
        self._occurrences = Counter[object]()
        self._wanted = frozenset(live)
        results = tuple(REGISTERS[name] for name in sorted(self._wanted))
        contract = replace(setting.frames.contract, results=results)
        super().__init__(segment.program, contract, memory, private=setting.private)
        self.guards = {at: self._normal(path.guard) for at, path in self._paths.items()}
        if setting.frames.is_private:
            self._check_privacy()

    def snapshot(self, way_out: int, live: Live, start: Snapshot) -> Snapshot:
        """What the segment does not touch is as in `start`."""
        assert self._wanted.issuperset(live)
        path, registers = self._paths[way_out], {}
        for name, width in live.items():
            is_touched = name in path.values
            value = path[name] if is_touched else start.registers[name]
            registers[name] = self._normal(value.low(width)) if is_touched else value.low(width)
        stores = ((x.address, x.size) for x in self.accesses if x.stored is not None)
        spans = (x for x in (*self._start.spans, *stores) if self._is_own_slot(*x))
        slots = {}
        for address, size in pieces(spans):
            lost = _lost(address, size, "end")
            value = self._normal(self._memory.load(path.history, address, size, lost.copy))
            if value is not concat(*reversed(lost)):
                slots[address] = value
        return Snapshot(registers, slots)

    def seen_variables(self, state: Snapshot) -> set[Expr]:
        """Those that decide its way, its faults and accesses, or any of `state` but the flags."""
        terms = [self.faults, *self.guards.values(), *state.slots.values()]
        terms += (value for name, value in state.registers.items() if name not in FLAGS)
        for each in self.accesses:
            terms += (x for x in (each.address.base, each.stored, each.mask) if x is not None)
        return set(variables(terms))

    def _entry(self) -> Path:
        memory, setting = self._memory, self._setting
        for each in setting.constants:
            address = var(each.variable + "'" * (each in setting.private), 64)
            self.constants[address] = each.data or b""
        history = memory.signal(None, memory.height(ENTRY_RSP + self._contract.highest_rsp(0)))
        for slot, value in self._start.slots.items():
            if self._is_own_slot(slot, value.width // 8):
                history = memory.store(history, slot, value)
        return Path(touched_by(self._segment, self._start), history)

    def _step(self, index: int, path: Path) -> list[Path | None]:
        if index in self._segment.exits:
            self._paths[index] = path
        return super()._step(index, path)

    def _undefined(self, index: int, name: str, width: int) -> Expr:
        """The target may take any value, so it takes that of the rewrite's like instruction."""
        stem = f"{self._program.instructions[index].mnemonic}.{name}.{width}"
        return var(f"{UNDEFINED_PREFIX}.{stem}.{self._occurrence(stem, index)}", width)

    def _lost_bytes(self, index: int, address: Address, size: int) -> list[Expr]:
        if index == len(self._program.instructions):
            return _lost(address, size, "end")
        places = [address + at for at in range(size)]
        return [_lost(x, 1, str(self._occurrence(_name(x), index)))[0] for x in places]

    def _occurrence(self, stem: str, index: int) -> int:
        if (stem, index) not in self._unknowns:
            self._occurrences[stem] += 1
            self._unknowns[stem, index] = self._occurrences[stem]
        return self._unknowns[stem, index]

    def _looked_up(self, address: Address, value: Expr) -> Expr:
        return super()._looked_up(address, value) if self._setting.looks_up else value

    def _record(self, path: Path, address: Address, size: int, stored: Expr | None) -> Expr | None:
        if not self._contract.abi.red_zone:
            self._check_above_rsp(path, address)
        accessed = self._setting.accessed
        is_seen = self._setting.is_published and (
            accessed is None
            or not self._is_own_slot(address, size)
            or any((address.base, address.offset + at) in accessed for at in range(size))
        )
        address = replace(address, is_slot=False) if is_seen else address
        return super()._record(path, address, size, stored)

    def _check_above_rsp(self, path: Path, address: Address) -> None:
        """Where nothing showed a use of the red zone, its contents would count as undefined."""
        addresses = self._memory.addresses
        height = addresses.distance(address, addresses.resolve(path["rsp"]))
        if address.is_slot and height.within(-STACK_SIZE, 0) is TRUE:
            raise Mismatch("the stack below rsp is used through a pointer")

    def _is_own_slot(self, address: Address, size: int) -> bool:
        return address.is_slot and self._memory.is_dead_slot(address, size)

    def _check_privacy(self) -> None:
        memory = self._memory
        for access in self.accesses:
            address, stored = access.address, access.stored
            if self._is_own_slot(address, access.size):
                continue
            is_callers = address.is_slot and memory.height(address).within(0, STACK_SIZE) is TRUE
            if not (is_callers or address.from_stack is FALSE):
                raise Escape("the frame is reached through a pointer or an index")
            if stored is not None and memory.addresses.stack_origin(stored) is not FALSE:
                raise Escape("an address in the frame is stored")


def touched_by(segment: Segment, state: Snapshot) -> dict[str, Expr]:
    """The whole of each location that the segment uses. Bits that are not live are zero."""
    values = {}
    for name in segment.used:
        known, width = state.registers.get(name, FALSE), REGISTERS[name].width
        values[name] = known.zext(width)
    return values


def pieces(spans: Iterable[Span]) -> Iterator[Span]:
    """The same bytes, split wherever one of the spans starts or ends."""
    by_base: dict[Expr, dict[Span, None]] = {}
    for span in spans:
        by_base.setdefault(span[0].base, {})[span] = None
    for own in by_base.values():
        first, _ = next(iter(own))
        ends = [(address.offset, address.offset + size) for address, size in own]
        covered = {offset for start, stop in ends for offset in range(start, stop)}
        for start, stop in pairwise(sorted({edge for each in ends for edge in each})):
            if start in covered:
                yield first + (start - first.offset), stop - start


def _lost(address: Address, size: int, occasion: str) -> list[Expr]:
    return list(_undefined_bytes(address, size, occasion))


@lru_cache(maxsize=1 << 12)
def _undefined_bytes(address: Address, size: int, occasion: str) -> tuple[Expr, ...]:
    names = (f"{UNDEFINED_PREFIX}.{_name(address + at)}.{occasion}" for at in range(size))
    return tuple(var(name, 8) for name in names)


def _name(address: Address) -> str:
    return f"[{address.base.name or address.base.digest}{address.offset:+}]"
