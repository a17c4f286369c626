"""Instructions whose address some table in the file holds: probes, fix-ups, patch sites.

Such an instruction has to stay, and whatever acts on it may read any register.
"""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from stoke.read.elf.file import Elf, Section

PATCHABLE_ENTRIES = "__patchable_function_entries"

# Each entry of these speaks of single instructions. Another table may give a range by its length.
_OF_INSTRUCTIONS = re.compile(
    r"\.note\.stapsdt|__ex_table|__jump_table|__bug_table|__mcount_loc|\.smp_locks"
    rf"|{PATCHABLE_ENTRIES}|\.(static_call|retpoline|return|call)_sites"
)
# Ordinary data, whose pointers into code are jump targets, and what is read elsewhere or is only
# for a debugger.
_HARMLESS = re.compile(
    r"\.(l?rodata|l?data|tdata|noptrdata|got|toc|init_array|fini_array|preinit_array|ctors|dtors"
    r"|eh_frame|sframe|gcc_except_table|interp|tm_clone_table|stack_sizes|stapsdt\.base|probes"
    r"|z?debug|stab|gdb_index|comment|gnu[._]|llvm[._](?!stackmaps|faultmaps)|llvmbc|rustc|BTF"
    r"|go\.|gopclntab|gosymtab|i?t(ype|ab)link|stoke\.|note\.(?:gnu|GNU|ABI-tag|package|go)).*"
)
_TABLE_KINDS = ("SHT_PROGBITS", "SHT_NOTE")
_SCANNED_AT_ONCE = 1 << 22


@dataclass(frozen=True, order=True)
class Pin:
    address: int
    table: str  # the name of the section that holds the address

    @property
    def is_understood(self) -> bool:
        return bool(_OF_INSTRUCTIONS.fullmatch(self.table))


def pins_within(elf: Elf, section: Section, start: int, end: int) -> list[Pin]:
    """In a linked file, any bytes of such a table that would be an address count as one."""
    pins = _pins(elf).get(0 if elf.is_linked else section.index, [])
    first, last = (bisect.bisect_left(pins, Pin(address, "")) for address in (start, end))
    return pins[first:last]


@lru_cache(maxsize=4)
def _pins(elf: Elf) -> dict[int, list[Pin]]:
    """By section; those of a linked file are all under 0."""
    found: dict[int, set[Pin]] = defaultdict(set)
    for table in elf.sections:
        if table.kind not in _TABLE_KINDS or table.is_code or _HARMLESS.fullmatch(table.name):
            continue
        if elf.is_linked:
            found[0] |= {Pin(address, table.name) for address in _addresses_in(elf, table)}
            continue
        for each in elf.relocations(table, 0, table.size):
            if each.symbol.section and each.symbol.section.is_code:
                address = each.symbol.address + each.addend
                found[each.symbol.section.index].add(Pin(address, table.name))
    return {index: sorted(pins) for index, pins in found.items()}


def _addresses_in(elf: Elf, table: Section) -> Iterator[int]:
    """Those in code: stored whole, as distances from their own place, or filled in at loading."""
    code = [each for each in elf.sections if each.is_code]
    if not code:
        return
    low, high = min(each.address for each in code), max(each.end for each in code)
    if table.is_loaded:
        yield from (each.addend for each in elf.relocations(table, table.address, table.end))
    whole = ["<i8", *(["<i4"] if elf.has_fixed_addresses or not table.is_loaded else [])]
    for start in range(0, table.size, _SCANNED_AT_ONCE):
        for layout in ("<i4", "<i8"):
            count = min(_SCANNED_AT_ONCE, table.size - start - np.dtype(layout).itemsize + 1)
            if count <= 0:
                continue
            numbers = np.ndarray(count, layout, elf.image, table.offset + start, (1,))
            values = numbers.astype(np.uint64)
            places = np.arange(count, dtype=np.uint64) + np.uint64(table.address + start)
            readings = [values] * (layout in whole) + [values + places] * table.is_loaded
            for addresses in readings:
                yield from addresses[(addresses >= low) & (addresses < high)].tolist()
