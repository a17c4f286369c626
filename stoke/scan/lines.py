"""The source lines of places, where a file has DWARF or is assembler text."""

import bisect
import logging
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from stoke.read.elf.source import AssemblySource, ElfSource
from stoke.read.source import Source

Spot = tuple[str, int]  # a section's name and an address

_LINE = re.compile(r"(?!\?\?).+:[1-9]\d*")

_log = logging.getLogger(__name__)


class SourceLines:
    """It keeps as little of the source as it can, since a scan may read many."""

    def __init__(self, source: Source | None) -> None:
        self._texts: dict[str, Mapping[int, str]] = {}
        self._image: bytes | Path | None = None
        if isinstance(source, AssemblySource):
            for function in map(source.function, source.names):
                if function.section and function.section.name not in self._texts:
                    self._texts[function.section.name] = function.read_lines()
        elif isinstance(source, ElfSource):
            elf, path = source.elf, Path(source.file)
            self._is_linked = elf.is_linked
            if elf.section_named(".debug_line") or elf.section_named(".gnu_debuglink"):
                self._image = path.resolve() if elf.is_linked and path.is_file() else elf.image

    def of(self, spots: Collection[Spot], seconds: float) -> dict[Spot, str]:
        """Those that are known, and found within so many seconds for each section."""
        by_section, lines = defaultdict(list), dict[Spot, str]()
        for section, address in spots:
            by_section[section].append(address)
        for section, addresses in by_section.items():
            if text := self._texts.get(section):
                starts = sorted(text)
                found = [text[starts[bisect.bisect_right(starts, at) - 1]] for at in addresses]
            else:
                found = self._from_dwarf(section, addresses, seconds)
            matches = zip(addresses, map(_LINE.match, found), strict=False)
            lines |= {(section, address): line[0] for address, line in matches if line}
        return lines

    def _from_dwarf(self, section: str, addresses: list[int], seconds: float) -> list[str]:
        """pyelftools would take minutes over the line tables of a large program."""
        if self._image is None:
            return []
        with tempfile.NamedTemporaryFile() as copy:
            path = self._image
            if isinstance(path, bytes):
                copy.write(path)
                copy.flush()
                path = Path(copy.name)
            command = [
                "addr2line",
                f"--exe={path}",
                *[f"--section={section}"] * (not self._is_linked),
            ]
            request = "".join(f"{each:#x}\n" for each in addresses).encode()
            try:
                answer = subprocess.run(
                    command, input=request, capture_output=True, timeout=seconds
                ).stdout
            except subprocess.TimeoutExpired as late:
                answer = (late.stdout or b"").rpartition(b"\n")[0]
            except OSError as error:
                _log.info("no source lines: %s", error)
                return []
        return answer.decode(errors="replace").split("\n")
