"""What the code after a call reads. Handwritten code returns values wherever it likes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from stoke.isa.code.decode import first_instruction, relative_to_origin, sweep
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.registers import ALL_REGISTERS, FLAGS
from stoke.read.elf.file import Elf, Section
from stoke.read.evidence.code import Line, location_of
from stoke.read.function import Function

_CALL, _CALL_SIZE = 0xE8, 5
_MOST_CALLS, _MOST_STEPS = 32, 48
_LONGEST_INSTRUCTION = 15
_SCANNED_AT_ONCE = 1 << 22
_LEAVES = re.compile(r"call|ret|ud\d|hlt|int3|syscall")
_TESTS_FLAGS = re.compile(r"j|set|cmov|adc|adox|sbb|rc[lr]$")
# These keep a part of their destination, for which compiled code has no use.
_OVERWRITES = re.compile(r"set|mov|bs[fr]|v?(cvt|sqrt|round|pinsr)")


def read_by_callers(function: Function) -> set[str]:
    """The locations that a caller in its file reads, soon after the call, before it writes them."""
    elf, section = function.elf, function.section
    if elf is None or section is None:
        return set()
    returns = islice(_return_addresses(elf, section, function.address), _MOST_CALLS)
    return {name for each in returns for name in _read_from(elf, *each)}


def _return_addresses(elf: Elf, section: Section, callee: int) -> Iterator[tuple[Section, int]]:
    if not elf.is_linked:
        yield from _relocated_calls(elf).get((section, callee), ())
    for caller, (ends, callees) in _resolved_calls(elf).items():
        if elf.is_linked or caller is section:
            yield from ((caller, each) for each in ends[callees == callee].tolist())


@lru_cache(maxsize=4)
def _relocated_calls(elf: Elf) -> dict[tuple[Section | None, int], list[tuple[Section, int]]]:
    found = defaultdict(list)
    for section in (each for each in elf.sections if each.is_code):
        code = elf.contents(section)
        for each in elf.relocations(section, 1, section.size):
            if code[each.address - 1] == _CALL:
                callee = each.symbol.section, each.symbol.address + each.addend + 4
                found[callee].append((section, each.address + 4))
    return found


@lru_cache(maxsize=4)
def _resolved_calls(elf: Elf) -> dict[Section, NDArray[np.int64]]:
    """Any bytes that would be one: a row of where they end, and a row of where they lead."""
    found = {}
    for section in (each for each in elf.sections if each.is_code and each.size >= _CALL_SIZE):
        code, rows = np.frombuffer(elf.image, "u1", section.size, section.offset), []
        for start in range(0, section.size - 4, _SCANNED_AT_ONCE):
            at = start + np.flatnonzero(code[:-4][start : start + _SCANNED_AT_ONCE] == _CALL)
            distances = code[at[:, None] + np.arange(1, _CALL_SIZE)].view("<i4").ravel()
            ends = at + _CALL_SIZE + np.uint64(section.address).astype(np.int64)
            rows.append(np.stack([ends, ends + distances])[:, distances != 0])
        found[section] = np.hstack(rows)
    return found


def _read_from(elf: Elf, section: Section, start: int) -> Iterator[str]:
    """Along each path, up to the next call."""
    pending, seen = [(start, frozenset((*ALL_REGISTERS, *FLAGS)))], set[int]()
    while pending and len(seen) < _MOST_STEPS:
        address, unwritten = pending.pop(0)
        if address in seen or not section.address <= address < section.end:
            continue
        seen.add(address)
        code = elf.read(section, address, min(_LONGEST_INSTRUCTION, section.end - address))
        line = next((Line(*each) for each in sweep(code, address)), None)
        if line is None or _LEAVES.search(line.mnemonic):
            continue
        reads, writes = _effect(line, code)
        yield from reads & unwritten
        end = address + line.size
        onward = [] if line.mnemonic.endswith("jmp") else [end]
        is_jump = line.mnemonic.startswith("j") and line.operands[:1].isdigit()
        if is_jump and not elf.relocations(section, address, end):
            onward.append(int(line.operands, 0))
        pending += [(each, unwritten - writes) for each in onward]


def _effect(line: Line, code: bytes) -> tuple[set[str], set[str]]:
    """What it reads for a purpose, and what it writes."""
    first, _, rest = line.operands.partition(", ")
    try:
        instruction, _ = first_instruction(code, line.address, relative_to_origin)
        reads, writes = set(instruction.reads), set(instruction.writes)
    except UnsupportedError:
        reads = set(filter(None, map(location_of, re.findall(r"\w+", line.operands))))
        writes = set()
    if line.mnemonic == "push" or (line.mnemonic, first) == ("sbb", rest):
        reads.discard(location_of(first) or "")  # it aligns the stack, or spreads the carry
    if _OVERWRITES.match(line.mnemonic):
        reads -= writes.difference(map(location_of, re.findall(r"\w+", rest)))
    return reads if _TESTS_FLAGS.match(line.mnemonic) else reads.difference(FLAGS), writes
