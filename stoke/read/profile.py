"""Where a program spent its time, from `perf.data` or from the text that `perf script` prints."""

import filecmp
import os
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

import numpy as np

from stoke.isa.code.decode import sweep
from stoke.isa.errors import InputError
from stoke.read.elf.file import Elf
from stoke.read.elf.names import plain_name, selected
from stoke.read.elf.source import ElfSource
from stoke.read.formats import decode_text
from stoke.read.function import Function
from stoke.read.target import Source

Samples = Counter[int]  # of a function, by the offset from its start

HOT_SHARE = 0.95

_MAGIC = b"PERFILE2"
_SCRIPT = ("script", "--show-mmap-events", "--hide-call-graph", "--no-demangle", "--fields")
_FIELDS = "pid,ip,sym,symoff,dso"
_MAPPING = re.compile(r"_MMAP2? .*\[0x(\w+)\(0x(\w+)\) @ (\w+).*\]: [r-]?[w-]?x[ps]? (.+)")
_HEADING = re.compile(
    r"\s*(?:.*?\s)??(\d+)(?:/\d+)?\s+(?:\[\d+\]\s+)?\d+\.\d+:(?:\s+\d+(?=\s+\S+:))?"
)
_EVENT_OR_PROCESS = re.compile(r"\s*(?:\S+:(?=\s|$)|(\d+)(?=\s+[0-9a-f]+ \S.* \())")
_PLACE = re.compile(
    r"\s*([0-9a-f]+) (?:(.*?)(?:\+0x([0-9a-f]+))? )?\(([/\[].*?)(?: \(deleted\))?\)$"
)
_PAGE = 4096
_MOST_PLACES_MATCHED = 200


@dataclass
class _Module:
    """The samples in one program or library."""

    by_process: dict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    offsets: Counter[int] = field(default_factory=Counter)  # in the file, where a mapping tells
    mappings: list[tuple[range, int]] = field(default_factory=list)  # each with its file offset
    by_symbol: dict[str, Samples] = field(default_factory=lambda: defaultdict(Counter))
    starts: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, process: str, address: int, symbol: str, offset: str | None, count: int) -> None:
        if offset:
            self.by_symbol[symbol][int(offset, 16)] += count
            self.starts[process][symbol] = address - int(offset, 16)
        mapping = next((each for each in reversed(self.mappings) if address in each[0]), None)
        if mapping:
            self.offsets[address - mapping[0].start + mapping[1]] += count
        else:
            self.by_process[process][address] += count

    def addresses_in(self, elf: Elf) -> Counter[int]:
        found = Counter[int]()
        for section in (each for each in elf.sections if each.is_code):
            for offset, count in self.offsets.items():
                if 0 <= offset - section.offset < section.size:
                    found[section.address + offset - section.offset] += count
        for process, samples in self.by_process.items():
            base = _base_by_symbols(elf, self.starts[process])
            if base is not None or (base := _base_by_instructions(elf, samples)) is not None:
                found.update({address - base: count for address, count in samples.items()})
        if not found:
            cause = "the profile does not show where it was loaded"
            raise InputError(
                f"{elf.name}: {cause}: use perf.data or `perf script --show-mmap-events`"
            )
        return found


class Profile:
    def __init__(self, name: str, lines: Iterable[str]) -> None:
        self.name, self._modules = name, defaultdict[str, _Module](_Module)
        places = Counter(self._places(lines))
        for (process, text), count in places.items():
            if place := _PLACE.match(text):
                self._modules[place[4]].add(process, int(place[1], 16), place[2], place[3], count)
        if not any(each.offsets or each.by_process for each in self._modules.values()):
            raise InputError(
                f"{name}: it is neither perf.data with samples nor `perf script`'s text"
            )

    def addresses_in(self, elf: Elf) -> Counter[int]:
        """The samples of a linked file."""
        modules = (each for path, each in self._modules.items() if _is_same_file(path, elf.name))
        sampled = (each for each in modules if each.offsets or each.by_process)
        return sum((each.addresses_in(elf) for each in sampled), Counter())

    def samples_in(self, source: Source) -> dict[str, Samples]:
        """By the name of each function that has any, hottest first."""
        is_linked = isinstance(source, ElfSource) and source.elf.is_linked
        found = dict(self._by_address(source) if is_linked else self._by_name(source))
        return dict(sorted(found.items(), key=lambda each: -each[1].total()))

    def _by_address(self, source: Source) -> Iterator[tuple[str, Samples]]:
        assert isinstance(source, ElfSource)
        names, function, samples = set(source.names), None, Samples()
        for address, count in sorted(self.addresses_in(source.elf).items()):
            if not (function and function.address <= address < function.end):
                function, samples = _function_at(source, address), Samples()
                spellings = (
                    (function.name, f"{function.name}@{function.address:#x}") if function else ()
                )
                yield from ((each, samples) for each in spellings if each in names)
            samples[address - (function.address if function else 0)] += count

    def _by_name(self, source: Source) -> Iterator[tuple[str, Samples]]:
        """Of code that is not linked yet. perf prints a C++ name without its parameters."""
        for name in source.names:
            spellings = {name, plain_name(name)}
            found = (
                m.by_symbol.get(x, Samples()) for m in self._modules.values() for x in spellings
            )
            if samples := sum(found, Samples()):
                yield name, samples

    def _places(self, lines: Iterable[str]) -> Iterator[tuple[str, str]]:
        """The process and the place of each sample. That of a call chain is its first frame."""
        process, is_awaited = "", False
        for line in map(str.rstrip, lines):
            if "PERF_RECORD_" in line:
                if found := _MAPPING.search(line):
                    start, size, offset = (int(each, 16) for each in found.groups()[:3])
                    self._modules[found[4]].mappings.append((range(start, start + size), offset))
            elif line.startswith("\t"):
                if is_awaited and not line.endswith("(inlined)"):
                    is_awaited = False
                    yield process, line
            elif line and not line.startswith("#"):
                heading = _HEADING.match(line)
                rest = _EVENT_OR_PROCESS.match(line, heading.end() if heading else 0)
                process = (heading and heading[1]) or (rest and rest[1]) or ""
                place = line[max(each.end() if each else 0 for each in (heading, rest)) :]
                if not (is_awaited := not place):
                    yield process, place


def read_profile(path: Path | str) -> Profile:
    try:
        with Path(path).open("rb") as stream:
            data = stream.read(len(_MAGIC))
            data = _script(path) if data == _MAGIC else data + stream.read()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return Profile(str(path), decode_text(data).removeprefix("\ufeff").splitlines())


def hottest(samples: Mapping[str, Samples]) -> dict[str, Samples]:
    """The first functions, which together hold `HOT_SHARE` of all the samples."""
    before = list(accumulate((each.total() for each in samples.values()), initial=0))
    pairs = zip(samples.items(), before, strict=False)
    return dict(pair for pair, earlier in pairs if earlier < HOT_SHARE * before[-1])


def chosen_functions(
    source: Source, wanted: Sequence[str], profile: Profile | None
) -> dict[str, Samples | None]:
    """Those that `wanted` stands for, or all. Of them, a profile leaves the hottest."""
    names = selected(wanted, source.names) if wanted else source.names
    if profile is None:
        return dict.fromkeys(names)
    samples = profile.samples_in(source)
    if wanted:
        places = {(each.section, each.address) for each in map(source.function, names)}
        functions = {name: source.function(name) for name in samples}
        samples = {k: samples[k] for k, f in functions.items() if (f.section, f.address) in places}
    return dict(hottest(samples))


def _script(path: Path | str) -> bytes:
    if not shutil.which("perf"):
        raise InputError(f"{path}: reading it needs `perf`: or give the text of `perf script`")
    command = ["perf", *_SCRIPT, _FIELDS, "--input", os.path.realpath(path)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"{path}: perf cannot read it: {cause}")
    return done.stdout


def _is_same_file(recorded: str, file: str) -> bool:
    """It may be a copy, and `libz.so.1` is recorded as `libz.so.1.2.13`."""
    name, names = Path(recorded).name, (Path(file).name, Path(file).resolve().name)
    if name in names or any(".so" in each and name.startswith(f"{each}.") for each in names):
        return True
    return Path(recorded).is_file() and Path(file).is_file() and filecmp.cmp(recorded, file, False)


def _function_at(source: Source, address: int) -> Function | None:
    try:
        return source.function(hex(address))
    except InputError:  # no symbol and no unwind entry covers it
        return None


def _base_by_symbols(elf: Elf, starts: Mapping[str, int]) -> int | None:
    symbols = ((at, elf.symbols_named(name)) for name, at in starts.items())
    bases = Counter(at - each.address for at, found in symbols for each in found if each.section)
    return next((base for base, _ in bases.most_common() if base % _PAGE == 0), None)


def _base_by_instructions(elf: Elf, samples: Counter[int]) -> int | None:
    """The page at which the most samples fall on the start of an instruction, if only one does."""
    code = [each for each in elf.sections if each.is_code and each.size]
    if elf.has_fixed_addresses and elf.section_at(min(samples)):
        return 0
    is_start = np.zeros(max((each.end for each in code), default=0) + 1, bool)
    for section in code:
        is_start[[at for at, *_ in sweep(elf.contents(section), section.address)]] = True
    places = np.array([each for each, _ in samples.most_common(_MOST_PLACES_MATCHED)], np.uint64)
    highest = min(samples) // _PAGE * _PAGE
    bases = range(highest, max(highest - len(is_start), -1), -_PAGE)
    hits = [
        int(is_start[np.minimum(places - np.uint64(x), len(is_start) - 1)].sum()) for x in bases
    ]
    is_clear = hits.count(max(hits)) == 1 and max(hits) >= HOT_SHARE * len(places)
    return bases[hits.index(max(hits))] if is_clear else None
