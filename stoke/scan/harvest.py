"""Slices of the dataflow in each basic block, in canonical form.

A slice is an instruction and some of those that feed it. They need not be neighbours, but each
could be moved down to the last, so a compiler could put a rewrite there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stoke.isa.code.packing import DISPLACEMENT_FIELD, SYMBOL_FIELD, Packed, unpacked, with_field
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.registers import GENERAL
from stoke.isa.ir.renaming import renamed, renaming_for
from stoke.scan.blocks import BasicBlock, BlockInstruction, FunctionCode, swept
from stoke.scan.context import add_context
from stoke.scan.masks import ALL_FLAGS, low_bits, registers_in, usage_of, whole
from stoke.scan.noise import Standing
from stoke.scan.slices import Slice, live_names

LONGEST = 20
WINDOW = 32  # instructions from a slice's first to its last

# `members` has a bit for each instruction, counted back from `last`. A slice `is_inner` if a longer
# one holds its last instruction.
OCCURRENCE = np.dtype(
    [("slice", "u4"), ("routine", "u4"), ("last", "u4"), ("members", "u4"), ("is_inner", "?")]
)

_LONGEST_MIXED, _SHORTEST_RENAMED = 3, 4
_SPARE = [at for at in reversed(GENERAL) if at != "rsp"]
_SYMBOLS = [(f"symbol{n + 1}", None, 1) for n in range(LONGEST)]


@dataclass(frozen=True)
class Harvest:
    """An occurrence numbers its slice, its routine and its instructions within this harvest."""

    slices: list[bytes]
    occurrences: Array
    offsets: Array  # of each instruction within its routine


def harvest(routines: Sequence[FunctionCode]) -> Harvest:
    numbers: dict[Slice, int] = {}
    rows, offsets = [], list[int]()
    add_context(functions := list(map(swept, routines)))
    for position, function in enumerate(functions):
        first, routine = len(offsets), function.code
        offsets += function.offsets
        for block in function.blocks:
            for piece, lines, is_inner in _Slicer(block, routine).slices() if block.lines else ():
                last = lines[-1].number
                members = sum(1 << last - each.number for each in lines)
                number = numbers.setdefault(piece, len(numbers))
                rows.append((number, position, first + last, members, is_inner))
    keys = [each.key for each in numbers]
    return Harvest(keys, np.array(rows, OCCURRENCE), np.array(offsets, np.uint32))


class _Gathered(NamedTuple):
    """Some of a block's lines, as if they stood together where the last one does."""

    members: list[int]
    lines: list[BlockInstruction]
    live: int  # after the last
    zeroes: list[int]  # before each
    excused: int = 0


class _Slicer:
    def __init__(self, block: BasicBlock, routine: FunctionCode) -> None:
        self._lines, self._is_ordinary = block.lines, routine.is_ordinary
        self._usages = usages = [line.usage for line in block.lines]
        self._live, self._zero = [block.live_after], [block.zero_before]
        for each in usages[:0:-1]:
            self._live.append(self._live[-1] & ~each.kills | each.reads)
        self._live.reverse()  # after each line
        for each in usages:
            self._zero.append(self._zero[-1] & ~each.writes | each.zeroes)  # before each
        # A zero that nothing reads wipes a secret, or breaks a false dependency.
        self._standings = [
            Standing.KEPT
            if line.usage.is_zeroing and not line.usage.writes & live
            else line.standing
            for line, live in zip(block.lines, self._live, strict=True)
        ]

    def slices(self) -> Iterator[tuple[Slice, list[BlockInstruction], bool]]:
        covered, mixed = set[int](), set[int]()
        for root in reversed(range(len(self._lines))):
            if self._standings[root] is Standing.KEPT:
                continue
            usage, groups = self._usages[root], []
            if self._standings[root] is Standing.FREE and root:
                if not (usage.is_move and usage.stores):
                    groups.append(self._cone(root, is_private=True))
                if root not in mixed:
                    groups.append(self._cone(root, is_private=False))
                    mixed.update(groups[-1].members)
            is_inner = root in covered
            groups = list({tuple(x.members): x for x in groups if len(x.members) > 1}.values())
            for each in groups or ([] if is_inner else [self._as_they_stand([root])]):
                yield self._slice(each), each.lines, is_inner
                covered.update(each.members)

    def _cone(self, root: int, *, is_private: bool) -> _Gathered:
        """A private one has the arithmetic that feeds the root alone. The other kind is short, and
        also takes loads and what has other users."""
        usages, most = self._usages, LONGEST if is_private else _LONGEST_MIXED
        members: list[int] = []
        wanted = addresses = 0
        outside = self._live[root]
        for index in range(root, max(root - WINDOW, -1), -1):
            each = usages[index]
            is_taken = index == root
            if each.writes & (wanted | addresses) and self._standings[index] is Standing.FREE:
                is_own = not (each.writes & outside or each.stores or (each.loads and each.is_move))
                is_taken = is_own or (not is_private and bool(each.writes & wanted))
            wanted, addresses = wanted & ~each.writes, addresses & ~each.writes
            if is_taken:
                members.append(index)
                merged = each.merges & self._live[index]
                wanted, addresses = wanted | each.operands | merged, addresses | each.reads
                outside &= ~(each.kills | merged)
            else:
                outside = outside & ~each.kills | each.reads
            if len(members) == most or not wanted | addresses:
                break
        members.reverse()
        while not (gathered := self._gathered(members)):
            del members[0]
        return gathered

    def _as_they_stand(self, members: list[int]) -> _Gathered:
        lines, zeroes = [self._lines[n] for n in members], [self._zero[n] for n in members]
        return _Gathered(members, lines, self._live[members[-1]], zeroes)

    def _gathered(self, members: list[int]) -> _Gathered | None:
        """None unless each can move down past the other instructions between them.

        Where one of those reuses a register, a long slice goes on in another: to choose them is the
        compiler's job. A short one would then show little but that choice.
        """
        first, last = members[0], members[-1]
        if last - first < len(members):
            return self._as_they_stand(members)
        lines, live = [self._lines[n] for n in members], self._live[last]
        touched = results = reused = kept = copied = excused = 0
        names, zeroes = dict[str, str](), list[int]()
        loads = stores = False
        for index in range(first, last + 1):
            each = self._usages[index]
            if index not in members:
                may_alias = (each.stores and (loads or stores)) or (each.loads and stores)
                clobbered = whole(x.location for x in registers_in(each.writes & touched))
                if may_alias or (each.reads | each.merges) & results:
                    return None
                if clobbered and len(members) < _SHORTEST_RENAMED:
                    return None
                excused, copied = excused + bool(clobbered & copied), copied & ~clobbered
                kept |= each.reads & clobbered & ~reused
                reused |= clobbered | each.writes & results & ALL_FLAGS
                results &= ~(clobbered | each.kills)
                continue
            if each.reads & reused & ALL_FLAGS:
                return None
            for at in (x.location for x in registers_in(each.touches & reused)):
                named = {*names.values(), *(x for n in members for x in self._usages[n].named)}
                pinned = frozenset[str]().union(*(self._usages[n].pinned for n in members))
                spare = next((x for x in _SPARE if x not in named | pinned), None)
                if at in names or at in pinned or at not in GENERAL or not spare:
                    return None
                names[at] = spare
            if names:
                (instruction,) = unpacked(renamed([each.code], names))
                lines[len(zeroes)] = self._lines[index]._replace(usage=usage_of(instruction))
            zeroes.append(_moved(self._zero[index], names))
            reused &= ~(each.touches | each.kills)
            copied = copied & ~each.writes | each.operands * each.is_move
            touched, results = touched | each.touches, results | each.writes
            loads, stores = loads or each.loads, stores or each.stores
        if reused & ALL_FLAGS & live and len(members) < _SHORTEST_RENAMED:
            return None
        return _Gathered(members, lines, _moved(live & ~reused, names) | kept, zeroes, excused)

    def _slice(self, gathered: _Gathered) -> Slice:
        usages = [line.usage for line in gathered.lines]
        touched = written = zero = 0
        named: list[str] = []
        pinned: frozenset[str] = frozenset()
        for known, each in zip(gathered.zeroes, usages, strict=True):
            is_extension = (
                each.is_move and not each.memory and len(set(each.named)) < len(each.named)
            )
            zero |= known & ~written & (each.touches if is_extension else each.operands)
            touched, written = touched | each.touches, written | each.writes
            named += each.named
            pinned |= each.pinned
        names = renaming_for(named, pinned)
        return Slice(
            renamed(_code_of(gathered.lines), names),
            live_names(gathered.live & (touched | ALL_FLAGS), names),
            _widths(gathered, zero, names) if zero else (),
            self._is_ordinary and any(each.loads or each.stores for each in usages),
            gathered.excused,
        )


def _moved(bits: int, names: dict[str, str]) -> int:
    for old, new in names.items():
        own = bits & whole([old])
        bits = bits & ~own & ~whole([new]) | own * low_bits(new, 8) // low_bits(old, 8)
    return bits


def _widths(gathered: _Gathered, zero: int, names: dict[str, str]) -> tuple[tuple[str, int], ...]:
    """Of the inputs whose known zeroes it reads."""
    widths, pairs = [], list(zip(gathered.lines, gathered.zeroes, strict=True))
    for at in (each.location for each in registers_in(zero) if each.location in GENERAL):
        known = next(bits for line, bits in pairs if line.usage.touches & low_bits(at, 8))
        unknown = registers_in(low_bits(at, 64) & ~known | low_bits(at, 8))
        if unknown[0].width < 64:
            widths.append((names[at], unknown[0].width))
    return tuple(sorted(widths))


def _code_of(lines: list[BlockInstruction]) -> Iterator[Packed]:
    """The first access through a pointer is at 0, if that pointer has no other use."""
    origins: dict[str, int] = {}
    symbols: dict[int, object] = {}
    for position, line in enumerate(lines):
        usage, memory, displacement = line.usage, line.usage.memory, line.displacement
        code = usage.code
        if memory:
            place = next(n for n, part in enumerate(code) if isinstance(part, tuple))
            fields = code[place]
            if memory.symbol:
                symbol = symbols.setdefault(displacement, _SYMBOLS[len(symbols)])
                fields, displacement = with_field(fields, SYMBOL_FIELD, symbol), 0
            elif memory.base and _is_only_a_base(memory.base.location, lines, position):
                displacement -= origins.setdefault(memory.base.location, displacement)
            code = with_field(code, place, with_field(fields, DISPLACEMENT_FIELD, displacement))
        yield code


def _is_only_a_base(location: str, lines: list[BlockInstruction], position: int) -> bool:
    """Whether it is an input at this line, and serves for nothing but the base of accesses."""
    bits = low_bits(location, 64)
    for index, (_, usage, _, _) in enumerate(lines):
        memory = usage.memory
        if usage.operands & bits or (memory and memory.index and memory.index.location == location):
            return False
        if usage.writes & bits:
            return index >= position
    return True
