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

from stoke.isa.code.decode import sweep
from stoke.isa.errors import UnsupportedError
from stoke.read.elf.file import Elf, Section

PATCHABLE_ENTRIES = "__patchable_function_entries"

# Each entry of these speaks of single instructions. Another table may give a range by its length.
_OF_INSTRUCTIONS = re.compile(
    r"\.note\.stapsdt|__ex_table|__jump_table|__bug_table|__mcount_loc|\.smp_locks"
    rf"|{PATCHABLE_ENTRIES}|\.(static_call|retpoline|return|call)_sites"
)
# Where a pointer into a function is a label for an indirect jump, if the function has one.
_DATA = re.compile(r"\.l?(ro)?data1?(\..*)?")
# What is read elsewhere, names only the starts of functions, or is only for a debugger.
_HARMLESS = re.compile(
    r"\.(tdata|got|toc|[cd]tors|eh_frame|sframe|gcc_except_table|interp|tm_clone_table|stack_sizes"
    r"|stapsdt\.base|probes|z?debug|stab|gdb_index|comment|gnu|llvm(?!_stackmaps|_faultmaps)"
    r"|llvmbc|rustc|BTF|go|gopclntab|gosymtab|noptrdata|typelink|itablink|stoke"
    r"|note\.(gnu|GNU|ABI|package|go))([._-].*)?"
)
_BY_OFFSETS = (".llvm_stackmaps", ".llvm_faultmaps")  # these count from a function's start
_POINTERS = ("R_X86_64_64", "R_X86_64_32", "R_X86_64_32S")
_INDIRECT_JUMP = re.compile(r"jmp \D")
# A pointer to the first instruction means the function, unless that could be a probe or may fault.
_PATCH_SITE = re.compile(r"nop|(?!lea ).*\[")
_NOP, _MOST_NOPS_BEFORE = b"\x90", 64
_TABLE_KINDS = ("SHT_PROGBITS", "SHT_NOTE")
_SCANNED_AT_ONCE = 1 << 22


@dataclass(frozen=True, order=True)
class Pin:
    address: int
    table: str  # the name of the section that holds the address


def pinned_instructions(elf: Elf, section: Section, start: int, end: int) -> dict[int, str]:
    """Of one function, each with its table's name. Raises `UnsupportedError` for an unknown one."""
    first = max(start - _MOST_NOPS_BEFORE, section.address)
    first += len(elf.read(section, first, start - first).rstrip(_NOP))
    found, pinned = pins_within(elf, section, first, end), _labelled(elf, section, start, end)
    swept = sweep(elf.read(section, start, end - start), start) if found else ()
    code = {address: f"{mnemonic} {operands}" for address, _, mnemonic, operands in swept}
    has_jump_table = any(map(_INDIRECT_JUMP.search, code.values()))
    for pin in found:
        is_inside = pin.address > start and pin.address in code
        if _OF_INSTRUCTIONS.fullmatch(pin.table):  # a tracer's nops may start before the function
            pinned[max(pin.address, start)] = pin.table
        elif _DATA.fullmatch(pin.table):
            pinned |= {pin.address: pin.table} if is_inside and not has_jump_table else {}
        elif is_inside or (pin.address == start and pin.table in _BY_OFFSETS):
            raise UnsupportedError(f"the section {pin.table}, which we do not know, points into it")
        elif pin.address == start and _PATCH_SITE.match(code.get(start, "")):
            pinned[start] = pin.table
    return pinned


def _labelled(elf: Elf, section: Section, start: int, end: int) -> dict[int, str]:
    """A signal handler may know a load by a global label. Without sizes it starts a function."""
    if not any(each.size for each in elf.symbols_within(section, start, start + 1)):
        return {}
    inside = elf.exported_within(section, start + 1, end)
    return {each.address: f"the label {each.name}" for each in inside if not each.is_function}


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
        is_data = bool(_DATA.fullmatch(table.name))
        if elf.is_linked:
            addresses = _pointers_in(elf, table) if is_data else _addresses_in(elf, table)
            found[0] |= {Pin(address, table.name) for address in addresses}
            continue
        for each in elf.relocations(table, 0, table.size):
            is_address = not is_data or each.kind in _POINTERS
            if is_address and each.symbol.section and each.symbol.section.is_code:
                address = each.symbol.address + each.addend
                found[each.symbol.section.index].add(Pin(address, table.name))
    return {index: sorted(pins) for index, pins in found.items()}


def _pointers_in(elf: Elf, table: Section) -> list[int]:
    """Of ordinary data. Only the loader's list tells a pointer from a number."""
    return [] if table.is_read_only else elf.relative_addends(table)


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
