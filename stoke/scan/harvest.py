"""Slices of the dataflow in each basic block, in canonical form.

A slice is an instruction and some of those that feed it. They need not be neighbours, but each
could be moved down to the last, so a rewrite can take their place there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stoke.isa.code.packing import DISPLACEMENT_FIELD, SYMBOL_FIELD, Packed, with_field
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.registers import GENERAL
from stoke.isa.ir.renaming import renamed, renaming_for
from stoke.scan.blocks import BasicBlock, BlockInstruction, FunctionCode, blocks_of
from stoke.scan.masks import ALL_FLAGS, low_bits, registers_in
from stoke.scan.noise import Standing
from stoke.scan.slices import Slice, live_names

LONGEST = 12
WINDOW = 32  # instructions from a slice's first to its last

# `members` has a bit for each instruction, counted back from `last`. A slice `is_inner` if a longer
# one holds its last instruction.
OCCURRENCE = np.dtype(
    [("slice", "u4"), ("routine", "u4"), ("last", "u4"), ("members", "u4"), ("is_inner", "?")]
)

_LONGEST_MIXED = 3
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
    for position, routine in enumerate(routines):
        blocks, own = blocks_of(routine)
        first = len(offsets)
        offsets += own
        for block in blocks:
            for piece, lines, is_inner in _Slicer(block, routine).slices() if block.lines else ():
                last = lines[-1].number
                members = sum(1 << last - each.number for each in lines)
                number = numbers.setdefault(piece, len(numbers))
                rows.append((number, position, first + last, members, is_inner))
    keys = [each.key for each in numbers]
    return Harvest(keys, np.array(rows, OCCURRENCE), np.array(offsets, np.uint32))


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
                    mixed.update(groups[-1])
            is_inner = root in covered
            groups = [each for each in dict.fromkeys(groups) if len(each) > 1]
            for members in groups or ([] if is_inner else [(root,)]):
                yield self._slice(members), [self._lines[n] for n in members], is_inner
                covered.update(members)

    def _cone(self, root: int, *, is_private: bool) -> tuple[int, ...]:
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
        while not self._can_gather(members):
            del members[0]
        return tuple(members)

    def _can_gather(self, members: list[int]) -> bool:
        """Whether each can move down past the other instructions between them."""
        first, last = members[0], members[-1]
        if last - first < len(members):
            return True
        inputs = results = overwritten = 0
        loads = stores = False
        for index in range(first, last + 1):
            each = self._usages[index]
            if index in members:
                if each.reads & overwritten:
                    return False
                inputs, results = inputs | each.reads & ~results, results | each.writes
                overwritten &= ~each.kills
                loads, stores = loads or each.loads, stores or each.stores
            else:
                may_alias = (each.stores and (loads or stores)) or (each.loads and stores)
                if may_alias or each.writes & inputs or each.reads & results:
                    return False
                overwritten, results = overwritten | each.writes & results, results & ~each.kills
        return not overwritten & self._live[last]

    def _slice(self, members: tuple[int, ...]) -> Slice:
        usages = [self._usages[n] for n in members]
        touched = written = zero = 0
        named: list[str] = []
        pinned: frozenset[str] = frozenset()
        for index, each in zip(members, usages, strict=True):
            is_extension = (
                each.is_move and not each.memory and len(set(each.named)) < len(each.named)
            )
            zero |= self._zero[index] & ~written & (each.touches if is_extension else each.operands)
            touched, written = touched | each.touches, written | each.writes
            named += each.named
            pinned |= each.pinned
        names = renaming_for(named, pinned)
        return Slice(
            renamed(self._code(members), names),
            live_names(self._live[members[-1]] & (touched | ALL_FLAGS), names),
            self._widths(members, zero, names) if zero else (),
            self._is_ordinary and any(each.loads or each.stores for each in usages),
        )

    def _widths(
        self, members: tuple[int, ...], zero: int, names: dict[str, str]
    ) -> tuple[tuple[str, int], ...]:
        """Of the inputs whose known zeroes it reads."""
        widths = []
        for at in (each.location for each in registers_in(zero) if each.location in GENERAL):
            first = next(n for n in members if self._usages[n].touches & low_bits(at, 8))
            unknown = registers_in(low_bits(at, 64) & ~self._zero[first] | low_bits(at, 8))
            if unknown[0].width < 64:
                widths.append((names[at], unknown[0].width))
        return tuple(sorted(widths))

    def _code(self, members: tuple[int, ...]) -> Iterator[Packed]:
        """The first access through a pointer is at 0, if that pointer has no other use."""
        lines = [self._lines[n] for n in members]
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
