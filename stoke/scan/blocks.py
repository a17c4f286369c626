"""A function as basic blocks.

`Cfg` is for code that will be replaced, and spends a millisecond on each instruction to be sure of
it. This sweep takes a hundredth of that. It decodes each spelling once.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import capstone

from stoke.cfg.steps import Flow, flow_of
from stoke.isa.code.decode import REMEMBERED_INSTRUCTIONS, disassemble, translate
from stoke.isa.code.flow import FlowGraph
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.registers import VECTOR
from stoke.scan.masks import ALL, Usage, low_bits, usage_of, whole
from stoke.scan.noise import Standing, standing_of

_DISPLACEMENT = re.compile(r" ([+-]) (0x[0-9a-f]+|\d)\]")
_UNKNOWN = Usage(reads=ALL, writes=ALL, loads=True, stores=True)
_PADDING = Usage()


@dataclass(frozen=True)
class FunctionCode:
    """A function, with all that the rest of its file says of it."""

    code: bytes
    address: int
    entries: frozenset[int] = frozenset()  # where other code, or a jump table, may enter it
    relocated: frozenset[int] = frozenset()  # the fields that the linker has yet to fill in
    abi: str | None = "sysv"  # None if it has a convention of its own
    is_ordinary: bool = False  # no access is atomic or volatile
    fixed_addresses: range = range(0)  # an immediate among these may be a symbol's address


class BlockInstruction(NamedTuple):
    number: int  # among the function's instructions
    usage: Usage
    standing: Standing
    displacement: int


@dataclass
class BasicBlock:
    lines: list[BlockInstruction] = field(default_factory=list)
    flow: Flow = Flow.ON
    is_direct: bool = False
    destination: int | None = None  # of a direct jump
    last_reads: int = 0  # by the instruction that ends it
    live_after: int = 0  # its lines
    zero_before: int = 0


_spellings: dict[tuple[str, str], tuple[Usage, Standing, Flow]] = {}


@cache
def _capstone() -> capstone.Cs:
    sweep = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    sweep.skipdata = True
    return sweep


@dataclass(frozen=True)
class SweptFunction:
    code: FunctionCode
    blocks: list[BasicBlock]
    graph: FlowGraph
    entered: set[int]  # the blocks that other code may lead to
    registers: int  # all, but for bits of vectors that it does not name
    offsets: list[int]  # of each instruction


def swept(routine: FunctionCode) -> SweptFunction:
    listing = list(_capstone().disasm_lite(routine.code, routine.address))
    blocks = dict(_split(routine, listing))
    numbers = {address: number for number, address in enumerate(blocks)}
    ordered = list(blocks.values())
    graph = FlowGraph([_successors(n, each, numbers) for n, each in enumerate(ordered)])
    text = " ".join(each[3] for each in listing)
    width = 512 if "zmm" in text else 256 if "ymm" in text else 128
    has_table = any(each.flow is Flow.INDIRECT for each in ordered)
    entries = (numbers[at] for at in routine.entries if at in numbers)
    return SweptFunction(
        routine,
        ordered,
        graph,
        entered={*numbers.values()} if has_table else {0, *entries},
        registers=ALL & ~whole(VECTOR) | sum(low_bits(at, width) for at in VECTOR),
        offsets=[each[0] - routine.address for each in listing],
    )


def _split(
    routine: FunctionCode, listing: list[tuple[int, int, str, str]]
) -> Iterator[tuple[int, BasicBlock]]:
    borders = set(routine.entries)
    borders.update(
        int(text, 0) for _, _, name, text in listing if text[:1].isdigit() and name != "push"
    )
    block, start = BasicBlock(), routine.address
    for number, (address, size, mnemonic, text) in enumerate(listing):
        if address in borders and address != start:
            yield start, block
            block, start = BasicBlock(), address
        is_relocated = routine.relocated and not routine.relocated.isdisjoint(
            range(address, address + size)
        )
        spelling, displacement = text, 0
        if "]" in text and (found := _DISPLACEMENT.search(text)):
            spelling = text[: found.start()] + text[found.end() - 1 :]
            displacement = int(found[1] + found[2], 0)
        elif text[:1].isdigit():
            spelling = "0"
        if not (known := _spellings.get((mnemonic, spelling))):
            if len(_spellings) > 2 * REMEMBERED_INSTRUCTIONS:
                _spellings.clear()
            code = routine.code[address - routine.address :][:size]
            known = _spellings[mnemonic, spelling] = _meaning(code, mnemonic, spelling)
        usage, standing, flow = known
        if flow is Flow.ON:
            if usage.memory and usage.memory.symbol:
                displacement += address + size
            elif usage.memory and not usage.memory.registers:
                displacement = usage.memory.displacement
            elif is_relocated or (
                routine.fixed_addresses and _holds_address(usage, displacement, routine)
            ):
                standing = Standing.KEPT
            block.lines.append(BlockInstruction(number, usage, standing, displacement))
            continue
        block.flow, block.last_reads = flow, usage.reads
        block.is_direct = spelling == "0"
        if block.is_direct and not is_relocated:
            block.destination = int(text, 0)
        yield start, block
        block, start = BasicBlock(), address + size
    yield start, block


def _holds_address(usage: Usage, displacement: int, routine: FunctionCode) -> bool:
    numbers = [displacement, *(each for each in usage.code if isinstance(each, int))]
    return any(each in routine.fixed_addresses for each in numbers)


def _meaning(code: bytes, mnemonic: str, spelling: str) -> tuple[Usage, Standing, Flow]:
    flow = flow_of(mnemonic, is_direct=spelling == "0")
    if flow not in (Flow.ON, Flow.BRANCH):
        return _PADDING, Standing.KEPT, flow
    try:
        instruction = translate(disassemble(code))
    except UnsupportedError:
        return _UNKNOWN, Standing.KEPT, flow
    if instruction.mnemonic.startswith("vzero"):
        return replace(_PADDING, writes=whole(VECTOR)), Standing.KEPT, flow
    return usage_of(instruction), standing_of(instruction), flow


def _successors(number: int, block: BasicBlock, numbers: dict[int, int]) -> list[int]:
    """A jump to other code goes to the end."""
    onward = [number + 1] if block.flow in (Flow.ON, Flow.CALL, Flow.BRANCH) else []
    if block.flow in (Flow.CALL, Flow.ON, Flow.RETURN):
        return onward
    return [
        *onward,
        numbers.get(block.destination, len(numbers))
        if block.destination is not None
        else len(numbers),
    ]
