"""Which functions an ELF file has, and where each one ends."""

import bisect
import contextlib
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from stoke.isa.code.decode import sweep
from stoke.isa.errors import InputError, UnsupportedError
from stoke.read.elf.file import LINE_MARK, Elf, ElfSymbol, Section
from stoke.read.elf.frames import frames_of
from stoke.read.elf.resolvers import choices_of

MOVED_CODE = ".stoke.text"  # the section to which a patch moves the functions that grow
MOVED_SUFFIX = ".moved"  # of their symbols there

_ENTRY_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xe9(....)", re.DOTALL)
_UNNAMED = re.compile(r"sub_([0-9a-f]+)")
_RANGE = re.compile(r"(0x[0-9a-f]+)(?:(-|\.\.|:|,|\+)(0x[0-9a-f]+|\d+))?", re.IGNORECASE)
_PART = re.compile(rf"(\.cold(\.\d+)?|\{MOVED_SUFFIX})$")
# What the C runtime adds to every program and library.
_START_UP = {"_init", "_fini", "_start", "frame_dummy", "_dl_relocate_static_pie"}
_START_UP |= {"register_tm_clones", "deregister_tm_clones", "__do_global_dtors_aux"}
_NO_FUNCTIONS = (".plt", ".iplt", MOVED_CODE)
_NO_FALL_THROUGH = ("ret", "jmp", "ud2", "hlt")
_PADDING = ("nop", "int3")


@dataclass(frozen=True)
class Extent:
    """If a patch has moved the code, `entry` is where it was, as `symbol` still says."""

    section: Section
    start: int
    end: int
    symbol: ElfSymbol | None = None
    entry: int | None = None


class Catalogue:
    """`anonymous` is the name for code that stands under no label."""

    def __init__(self, elf: Elf, anonymous: str) -> None:
        self._elf = elf
        # The line of assembler text at which each instruction starts, by section and address.
        self.lines: dict[int, dict[int, int]] = defaultdict(dict)
        labels = {}
        for index, name in zip(*elf.code_symbols(), strict=True):
            if not name.startswith(LINE_MARK):
                labels[index] = name
            elif (mark := elf.symbol(index)).section and name[len(LINE_MARK) :].isdecimal():
                self.lines[mark.section.index][mark.address] = int(name[len(LINE_MARK) :])

        self._unsized = {index: elf.symbol(index) for index in elf.unsized(list(labels))}
        self._ends: dict[int, int] = {}  # of the labels without a size, in an object
        self._inner: set[int] = set()  # labels that start no function: read only if asked for
        if elf.is_linked:
            self._inner = {
                index
                for index, label in self._unsized.items()
                if _is_plain(label) or (label.section and label.address >= label.section.end)
            }
        elif self._unsized:
            self._divide_sections([elf.symbol(i) for i in labels.keys() - self._unsized.keys()])
        counts = Counter(labels.values())
        self._indices = {
            name if counts[name] == 1 else f"{name}@{elf.symbol(index).address:#x}": index
            for index, name in labels.items()
        }
        unlabelled = self._unlabelled()
        if unlabelled and elf.has_symbol(anonymous):
            anonymous += "_code"  # it must not take the place of a symbol that it uses
        self._anonymous = {anonymous: unlabelled} if unlabelled else {}

    @cached_property
    def names(self) -> list[str]:
        return self.labels + self._unnamed()

    @cached_property
    def labels(self) -> list[str]:
        """The names of those that have one."""
        hidden = _START_UP if self._elf.is_linked else set()
        named = (
            name
            for name, index in self._indices.items()
            if index not in self._inner and name not in hidden and not _PART.search(name)
        )
        return list(dict.fromkeys([*self._anonymous, *named]))

    def find(self, name: str) -> Extent | None:
        """A function by its exact name, by an address in it, or as a range of addresses."""
        self._refuse_resolver(name)
        if name in self._indices:
            return self.followed(self._extent(self._indices[name]))
        if name in self._anonymous:
            return self._anonymous[name]
        if self._elf.is_linked and (unnamed := _UNNAMED.fullmatch(name)):
            name = f"0x{unnamed[1]}"
        for each in self._elf.symbols_named(name):  # `f@V1`, or `f` for its default version
            is_meant = each.version and name in (each.reference, each.name + each.version)
            if is_meant and self._elf.is_linked and each.section and each.is_function:
                return Extent(each.section, each.address, each.end, each) if each.size else None
        parts = _RANGE.fullmatch(name)
        return self._range(name, *parts.groups()) if parts else None

    def followed(self, extent: Extent) -> Extent:
        """The code that runs in its place, if a patch has moved it."""
        elf, start = self._elf, extent.start
        if not self._has_moved_code:
            return extent
        jump = _ENTRY_JUMP.match(elf.read(extent.section, start, min(9, extent.end - start)))
        target = start + jump.end() + int.from_bytes(jump[1], "little", signed=True) if jump else 0
        section = elf.section_at(target)
        is_moved = section and section.name == MOVED_CODE and section.index > extent.section.index
        new = self._around(section, target) if section and is_moved else None
        if new is None or new.start != target:
            return extent
        return self.followed(replace(new, symbol=extent.symbol, entry=extent.entry or start))

    @cached_property
    def _has_moved_code(self) -> bool:
        return self._elf.section_named(MOVED_CODE) is not None

    def _unnamed(self) -> list[str]:
        """Those that only the unwind information of a linked file knows."""
        elf, frames, names = self._elf, frames_of(self._elf), []
        if not elf.is_linked:
            return []
        named, section = elf.symbol_addresses(), None
        for start in (start for start, _ in frames.index if start not in named):
            if not (section and section.address <= start < section.end):
                section = elf.section_at(start)
            if section and section.is_code and not section.name.startswith(_NO_FUNCTIONS):
                with contextlib.suppress(UnsupportedError):
                    if (frame := frames.at(section, start)) and frames.starts_function(frame):
                        names += [f"sub_{start:x}"] * (start != elf.entry)
        return names

    def _extent(self, index: int) -> Extent:
        symbol = self._elf.symbol(index)
        assert symbol.section
        end = symbol.address + symbol.size
        if not symbol.size:
            end = self._ends.get(index) or self._elf.next_function(symbol.section, symbol.address)
        return Extent(symbol.section, symbol.address, end, symbol)

    def _range(self, name: str, first: str, separator: str | None, last: str) -> Extent:
        start, elf = int(first, 16), self._elf
        sections = [s for s in elf.sections if s.is_code and s.address <= start < s.end]
        if len(sections) != 1:
            count = "several sections have" if sections else "no section has"
            raise InputError(f"{elf.name}: {count} code at {start:#x}")
        section = sections[0]
        if separator is None:
            if extent := self._around(section, start):
                return self.followed(extent)
            cause = f"no symbol or unwind table says which function holds {name}"
            raise InputError(f"{elf.name}: {cause}: give a range, -f 0xSTART-0xEND")
        end = int(last, 16 if last[1:2] in ("x", "X") else 10) + (start if separator == "+" else 0)
        if not start < end <= section.end:
            raise InputError(f"{elf.name}: {name} is not a range within {section.name}")
        return Extent(section, start, end)

    def _around(self, section: Section, address: int) -> Extent | None:
        """The function that holds the address, by its symbol or else by its unwind entry."""
        for symbol in self._elf.symbols_before(section, address):
            if address < symbol.end and not symbol.is_ifunc:
                return Extent(section, symbol.address, symbol.end, symbol)
        if frame := frames_of(self._elf).at(section, address):
            start, end = frame.code.start, frame.code.stop
            symbols = self._elf.symbols_within(section, start, start + 1)
            return Extent(section, start, end, next((s for s in symbols if s.is_function), None))
        # In a linked file, a symbol with no size would seem to cover its stripped neighbours.
        unsure = self._unsized if self._elf.is_linked else self._inner
        extents = (self._extent(index) for index in self._indices.values() if index not in unsure)
        return next(
            (x for x in extents if x.section is section and x.start <= address < x.end), None
        )

    def _refuse_resolver(self, name: str) -> None:
        for symbol in self._elf.symbols_named(name):
            if symbol.is_ifunc and symbol.section:
                cause = "is an IFUNC, whose resolver picks a version as the program loads"
                choices = ", ".join(choices_of(self._elf, symbol))
                advice = f"choose one with -f: {choices}" if choices else "choose one with -f"
                raise UnsupportedError(f"{self._elf.name}: {name} {cause}; {advice}")

    def _unlabelled(self) -> Extent | None:
        """The code that an assembler text or an object starts with, if it has no label."""
        section = next((each for each in self._elf.sections if each.is_code and each.size), None)
        if section is None or self._elf.is_linked:
            return None
        functions = (self._extent(i) for i in self._indices.values() if i not in self._inner)
        first = next(functions, None)
        if first and 0 not in self.lines[section.index]:
            return None
        end = first.start if first and first.section is section else section.end
        return Extent(section, 0, end) if end else None

    def _divide_sections(self, sized: list[ElfSymbol]) -> None:
        labels: dict[Section | None, dict[int, ElfSymbol]] = defaultdict(dict)
        for index, label in self._unsized.items():
            labels[label.section][index] = label
        for section, its_labels in labels.items():
            assert section
            self._divide(section, its_labels, [each for each in sized if each.section is section])

    def _divide(
        self, section: Section, labels: dict[int, ElfSymbol], sized: list[ElfSymbol]
    ) -> None:
        """A plain label starts a function if code follows it that no earlier function reaches."""
        instructions = sorted(self.lines[section.index])
        named = sorted({each.address for each in (*labels.values(), *sized)} | {0, section.end})
        run_into, onward = _flow(self._elf, section, named, set(instructions))
        sizes = {each.address: each.size for each in sized}
        sized_starts = sorted(sizes)
        reached: set[int] = set()

        def enter(start: int) -> None:
            pending = [start]
            while pending:
                if (at := pending.pop()) not in reached:
                    reached.add(at)
                    pending += onward[at]

        def starts_function(label: ElfSymbol) -> bool:
            at = label.address
            if label.is_function or "(" in label.name:
                return True
            if instructions and _first_from(instructions, at) >= _first_from(named, at + 1):
                return False
            before = bisect.bisect_right(sized_starts, at) - 1
            is_covered = before >= 0 and at - sized_starts[before] < sizes[sized_starts[before]]
            return not label.is_local or not (is_covered or at in run_into or at in reached)

        # Of several labels in one place, a declared one names the function, or else the first.
        at_address = defaultdict(list)
        for index, label in sorted(labels.items(), key=lambda each: (_is_plain(each[1]), each[0])):
            at_address[label.address].append(index)
        for at in named:
            for index in at_address[at]:
                if starts_function(labels[index]):
                    enter(at)
                else:
                    self._inner.add(index)
            enter(at)
        starts = {label.address for index, label in labels.items() if index not in self._inner}
        stops = sorted((starts | set(sizes)) - run_into)
        for index, label in labels.items():
            self._ends[index] = int(min(section.end, _first_from(stops, label.address + 1)))


def _is_plain(label: ElfSymbol) -> bool:
    return label.is_local and not label.is_function


def _first_from(addresses: list[int], start: int) -> float:
    index = bisect.bisect_left(addresses, start)
    return addresses[index] if index < len(addresses) else math.inf


def _flow(
    elf: Elf, section: Section, labels: list[int], instructions: set[int]
) -> tuple[set[int], dict[int, list[int]]]:
    """Which labels the code before them runs into, and under which each one's code goes on."""

    def above(address: int) -> int:
        return labels[max(bisect.bisect_right(labels, address) - 1, 0)]

    run_into, onward = set(), defaultdict(list)
    relocated = {each.address for each in elf.relocations(section, 0, section.end)}
    is_running = False
    for start, end in pairwise(sorted(at for at in {*labels, *instructions} if at <= section.end)):
        if not instructions or start in instructions:
            code = elf.read(section, start, end - start)
            for at, size, mnemonic, operand in sweep(code, start):
                mnemonic = mnemonic.rpartition(" ")[2]
                is_direct = mnemonic.startswith(("j", "loop")) and operand[:1].isdigit()
                if is_direct and relocated.isdisjoint(range(at, at + size)):
                    onward[above(start)].append(above(int(operand, 0)))
                if mnemonic not in _PADDING:
                    is_running = mnemonic not in _NO_FALL_THROUGH
                if instructions and not is_running:  # what follows on no line of its own is data
                    break
        if is_running:
            run_into.add(end)
            onward[above(start)].append(above(end))
    return run_into, onward
