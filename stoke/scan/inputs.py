"""The code of each file, in portions that a worker can sweep without the file."""

import contextlib
import random
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stoke.batch.files import InputFile
from stoke.cfg.steps import bare_step
from stoke.cfg.tables import tables_named_by
from stoke.isa.code.contract import MemoryModel
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import InputError, UnsupportedError
from stoke.options import Options
from stoke.read import limits
from stoke.read.asm.text_size import too_large
from stoke.read.elf.archive import ARCHIVE_MAGIC, members_of
from stoke.read.elf.file import Elf, Section
from stoke.read.elf.frames import frames_of
from stoke.read.elf.source import ElfSource
from stoke.read.evidence.toolchains import foreign_language
from stoke.read.function import Function
from stoke.read.profile import Profile
from stoke.read.source import Source, read_bytes
from stoke.scan.blocks import FunctionCode

_PORTION_BYTES = 1 << 16
_LONGEST_ROUTINE = 1 << 20
_LINKERS_CODE = (".plt", ".iplt", ".init", ".fini")
_INDIRECT_JUMP = re.compile(rb"\xff[\xe0-\xe7\x24]")
# A `lea` through rip, or a jump or load through an array of pointers.
_NAMES_A_TABLE = re.compile(
    rb"[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]|(\xff\x24|[\x48-\x4f]\x8b.)[\xc5\xcd\xd5\xdd\xe5\xed\xf5\xfd]",
    re.DOTALL,
)


@dataclass(frozen=True)
class Portion:
    """`size` is the share of the file's code that it stands for, padding included."""

    size: int
    functions: list[Function]
    routines: list[FunctionCode]
    samples: list[Mapping[int, int]] | None  # of each function, by offset


@dataclass(frozen=True)
class Unit:
    """A file, or a member of an archive. Its portions are read as they are called."""

    name: str
    error: Exception | None = None
    source: Source | None = None
    size: int = 0
    portions: list[Callable[[], Portion]] = field(default_factory=list)


def units_of(file: InputFile, options: Options, profile: Profile | None) -> Iterator[Unit]:
    """What cannot be read is a unit with an error."""
    try:
        for name, read in _readers(file, options):
            try:
                yield _unit(name, read(), options, profile)
            except Exception as error:
                yield Unit(name, error)
    except Exception as error:
        yield Unit(file.name, error)


def _readers(file: InputFile, options: Options) -> Iterator[tuple[str, Callable[[], Source]]]:
    path = Path(file.name)
    if file.text is None and path.is_file():
        with path.open("rb") as stream:
            if stream.read(len(ARCHIVE_MAGIC)) == ARCHIVE_MAGIC:
                if path.stat().st_size > limits.BINARY_BYTES:
                    raise too_large(file.name, limits.BINARY_BYTES)
                for name, data in members_of(path.read_bytes(), file.name):
                    yield name, partial(read_bytes, data, name, options.reading)
                return
    yield file.name, lambda: file.read(options.reading).exposing(None)


def _unit(name: str, source: Source, options: Options, profile: Profile | None) -> Unit:
    reader = _Reader(source, options, profile)
    if isinstance(source, ElfSource) and source.elf.is_linked:
        elf, stretches = source.elf, list(_stretches(source.elf))
        random.Random(0).shuffle(stretches)  # so that a part is a fair sample of the whole
        stretches.sort(key=lambda each: -sum(reader.samples_at(each[1][0], each[1][-1]).values()))
        size = sum(starts[-1] - starts[0] for _, starts in stretches)
        portions = [partial(reader.stretch, elf, *each) for each in stretches]
    else:
        functions = list(_functions_of(source))
        size = sum(len(each.code) for each in functions)
        ends = np.cumsum([len(each.code) for each in functions]) // _PORTION_BYTES
        groups = groupby(zip(ends, functions, strict=True), lambda pair: pair[0])
        portions = [partial(reader.portion, [each for _, each in group]) for _, group in groups]
    return Unit(name, None, source, size, [*portions])


def _functions_of(source: Source) -> Iterator[Function]:
    """Each once, and with the cold parts that have no name in the source."""
    seen = set[object]()
    names = list(source.names)
    if isinstance(source, ElfSource):
        names += [each for each in source.elf.code_symbols()[1] if ".cold" in each]
    for name in names:
        with contextlib.suppress(InputError):
            function = source.function(name)
            if (place := (function.section or name, function.address)) not in seen:
                seen.add(place)
                yield function


def _stretches(elf: Elf) -> Iterator[tuple[Section, list[int]]]:
    """The starts of some neighbouring functions, and then the end of the last."""
    starts = sorted({*elf.symbol_addresses(), *(start for start, _ in frames_of(elf).index)})
    for section in elf.sections:
        if section.is_code and section.size and not section.name.startswith(_LINKERS_CODE):
            first, last = bisect_left(starts, section.address + 1), bisect_left(starts, section.end)
            stretch = [section.address]
            for start in [*starts[first:last], section.end]:
                stretch.append(start)
                if start - stretch[0] >= _PORTION_BYTES or start == section.end:
                    yield section, stretch
                    stretch = [start]


class _Reader:
    def __init__(self, source: Source, options: Options, profile: Profile | None) -> None:
        self._abi, self._is_sampled = options.abi, profile is not None
        self._by_name: Mapping[str, Mapping[int, int]] = {}
        self._by_address: list[tuple[int, int]] = []
        if profile and isinstance(source, ElfSource) and source.elf.is_linked:
            self._by_address = sorted(profile.addresses_in(source.elf).items())
        elif profile:
            self._by_name = profile.samples_in(source)
        self._is_ordinary = (options.memory or source.memory) == MemoryModel.ORDINARY
        self._far_targets = cache(_far_targets)

    def samples_at(self, start: int, end: int) -> dict[int, int]:
        """Of a linked file, by the distance from `start`."""
        first, last = (bisect_left(self._by_address, (at, 0)) for at in (start, end))
        return {address - start: count for address, count in self._by_address[first:last]}

    def stretch(self, elf: Elf, section: Section, starts: list[int]) -> Portion:
        """What no symbol or unwind entry calls code may be data, unless the file has neither."""
        functions, done, frames = [], 0, frames_of(elf)
        for start, following in pairwise(starts):
            symbols = [
                e for e in elf.symbols_within(section, start, start + 1) if e.kind != "object"
            ]
            symbol = min(
                symbols, key=lambda each: (not each.size, each.name.startswith("_")), default=None
            )
            end = following if (symbol and symbol.is_function) or not frames.section else start
            with contextlib.suppress(UnsupportedError):
                frame = frames.at(section, start)
                end = frame.code.stop if frame else symbol.end if symbol and symbol.size else end
            if done <= start < end:
                done = min(end, section.end)
                code = elf.read(section, start, done - start)
                name = symbol.name if symbol else f"sub_{start:x}"
                functions.append(Function(name, elf.name, code, start, elf, section, symbol))
        return replace(self.portion(functions), size=starts[-1] - starts[0])

    def portion(self, functions: list[Function]) -> Portion:
        routines = list(map(self._routine, functions))
        samples = (
            self._by_name.get(e.name) or self.samples_at(e.address, e.end) for e in functions
        )
        size = sum(len(each.code) for each in functions)
        return Portion(size, functions, routines, [*samples] if self._is_sampled else None)

    def _routine(self, function: Function) -> FunctionCode:
        elf, section = function.elf, function.section
        abi = None if foreign_language(elf, function.name) else self._abi
        routine = FunctionCode(
            function.code[:_LONGEST_ROUTINE],
            function.address,
            abi=abi,
            is_ordinary=self._is_ordinary,
        )
        if elf is None or section is None:
            return routine
        targets = self._far_targets(elf, section)
        offset = function.address - section.address
        first, last = targets.searchsorted([offset + 1, offset + len(function.code)])
        loaded = (
            [each for each in elf.sections if each.is_loaded] if elf.has_fixed_addresses else []
        )
        return replace(
            routine,
            entries=frozenset(
                [
                    *(section.address + each for each in targets[first:last].tolist()),
                    *_cases(function, elf),
                ]
            ),
            relocated=frozenset(() if elf.is_linked else (e.address for e in function.relocations)),
            fixed_addresses=range(loaded[0].address, max(each.end for each in loaded) + 1)
            if loaded
            else range(0),
        )


def _far_targets(elf: Elf, section: Section) -> Array:
    """As offsets, in order: where a cold part may jump back to, and a few places more."""
    if not elf.is_linked:
        fields = (e for s in elf.sections if s.is_code for e in elf.relocations(s, 0, s.size))
        return np.sort(
            [e.symbol.address + e.addend + 4 for e in fields if e.symbol.section is section]
        )
    found = [np.zeros(0, int)]
    for other in (each for each in elf.sections if each.is_code):
        own = np.frombuffer(elf.image, "u1", other.size, other.offset)
        code = np.pad(own, (1, 0))  # so that the first byte has one before it
        at = np.flatnonzero((code[1:-4] == 0xE9) | (code[:-5] == 0x0F) & (code[1:-4] >> 4 == 8))
        distances = (
            sliding_window_view(code, min(4, len(code)))[at + 2].view("<i4").ravel()
            if len(at)
            else at
        )
        found.append(at + 5 + distances + (other.address - section.address))
    return np.sort(np.concatenate(found))


def _cases(function: Function, elf: Elf) -> Iterator[int]:
    """Of whatever looks like a jump table. One too many only cuts a block in two."""
    steps = []
    for found in (
        _NAMES_A_TABLE.finditer(function.code) if _INDIRECT_JUMP.search(function.code) else ()
    ):
        code, address = function.code[found.start() :][:8], function.address + found.start()
        with contextlib.suppress(UnsupportedError):
            steps.append(bare_step(replace(function, code=code, address=address)))
    for table in set(tables_named_by(elf, steps).values()):
        yield from (each.address for each in table.targets if each.section is function.section)
