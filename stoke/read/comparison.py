"""Whether two readings of an instruction are one, and whether two files mean the same data."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from stoke.isa.code.constants import PRIVATE_CONSTANT
from stoke.isa.code.decode import sweep
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Memory, Symbol
from stoke.read.elf.contents import contents_of, is_constant
from stoke.read.elf.extents import holds_data
from stoke.read.elf.file import Elf, Section
from stoke.read.elf.frames import frames_of
from stoke.read.elf.references import (
    Pointer,
    is_made_up,
    is_outside_sections,
    split_suffix,
    with_memory,
)
from stoke.read.function import Function


def is_same(one: Instruction, other: Instruction) -> bool:
    """An assembler may swap the operands of `xchg` and `test`, or choose a shorter form."""
    symbols = [each.memory and each.memory.symbol for each in (one, other)]
    contents = [each and (each.name, each.data) for each in symbols]  # effects show alignment
    same_places = one.label == other.label and contents[0] == contents[1]
    same_ending = (one.mnemonic == "ret") == (other.mnemonic == "ret")
    return one == other or (same_places and same_ending and one.effect == other.effect)


def with_tables_of(target: Program, rewrite: Program) -> Program:
    """The rewrite, with the target's table wherever its own data holds that around a pointer.

    One file may show which table a pointer belongs to, where the other gives a whole section.
    """
    tables = [each.memory for each in target if each.memory and _points_to_table(each.memory)]

    def adopted(instruction: Instruction) -> Instruction:
        memory = instruction.memory
        if not (memory and _points_to_table(memory)) or memory.symbol in target.symbols:
            return instruction
        table = next((each for each in tables if _contains(memory, each)), memory)
        return with_memory(instruction, table)

    return replace(rewrite, instructions=tuple(map(adopted, rewrite))) if tables else rewrite


def with_own_tables(rewrite: Program, its: Function, target: Function) -> Program:
    """The rewrite, with another name for each table that the target's file fills otherwise.

    A program does not carry a table that is large, holds pointers or is reached through the GOT.
    Raises `UnsupportedError` if the files differ in data that no modelled instruction names.
    """
    _check_fixed_addresses(rewrite, its, target)
    _check_caught_types(its, target)
    unknown = (each for each in rewrite.symbols if each.data is None)
    pairs = ((each, _contents(its, each), _contents(target, each)) for each in unknown)
    own = {symbol for symbol, one, other in pairs if one and other and one != other}

    def renamed(instruction: Instruction) -> Instruction:
        memory = instruction.memory
        if not (memory and memory.symbol and memory.symbol in own):
            return instruction
        symbol = Symbol(f"rewrite.{memory.symbol.name}")
        return with_memory(instruction, replace(memory, symbol=symbol))

    return replace(rewrite, instructions=tuple(map(renamed, rewrite))) if own else rewrite


def _contents(function: Function, symbol: Symbol) -> list[Hashable] | None:
    elf, name = function.elf, split_suffix(symbol)[0]
    if elf is None:
        return None
    pointer = next((each for each in function.pointers.values() if each.symbol == symbol), None)
    if elf.is_linked and (is_outside_sections(name) or (pointer and _is_stray(pointer))):
        named = None if is_made_up(name) else contents_of(elf, name)
        return named or contents_of(elf, "unnamed.rodata")
    return contents_of(elf, name, pointer.section if pointer and is_made_up(name) else None)


def _is_stray(pointer: Pointer) -> bool:
    """Whether it points where there is no data, and so may be for a table some way off."""
    is_stub = pointer.section.name.startswith(".plt") and not is_made_up(pointer.symbol.name)
    return pointer.owner is None and not (holds_data(pointer.section) or is_stub)


def _check_fixed_addresses(rewrite: Program, its: Function, target: Function) -> None:
    """To a proof such an address is a number, and the same memory lies there on both sides."""
    one, other = its.elf, target.elf
    if not (one and other and one.has_fixed_addresses and other.has_fixed_addresses):
        return
    for ours in filter(None, set(_sections_by_number(rewrite, its, one))):
        theirs = other.section_at(ours.address)
        if is_constant(ours) and one.contents(ours) != other.contents(theirs):
            advice = "give their sources, or build with -fPIE"
            raise _differing(f"holds an address in {ours.name}", its, target, advice)


def _sections_by_number(program: Program, function: Function, elf: Elf) -> Iterator[Section | None]:
    for address, *_ in sweep(function.code, function.address):
        for number in function.absolute_addresses(function.disassemble(address)):
            holder = elf.section_at(number)
            yield holder if holder and holds_data(holder) else elf.section_named(".rodata")
    for data in filter(None, (each.data for each in program.symbols)):
        words = (int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8))
        yield from map(elf.section_at, words)


def _check_caught_types(its: Function, target: Function) -> None:
    """A proof knows what a handler catches only by its number in the function's table."""
    ours, theirs = _caught_types(its), _caught_types(target)
    if ours and theirs and ours != theirs:
        raise _differing("has a list of types to catch", its, target, "no proof covers that")


def _caught_types(function: Function) -> list[Hashable]:
    if function.elf is None or function.section is None:
        return []
    frames = frames_of(function.elf)
    frame = frames.at(function.section, function.address)
    return frames.caught_types(frame) if frame and frame.table else []


def _differing(what: str, its: Function, target: Function, advice: str) -> UnsupportedError:
    return UnsupportedError(
        f"{its.file}: {its.name} {what}, which differs from that of {target.file}: {advice}"
    )


def _points_to_table(memory: Memory) -> bool:
    return bool(memory.symbol and memory.symbol.data and not memory.width)


def _contains(outer: Memory, inner: Memory) -> bool:
    assert outer.symbol and outer.symbol.data and inner.symbol and inner.symbol.data
    start = outer.displacement - inner.displacement
    is_private = all(
        each.name.startswith(PRIVATE_CONSTANT) for each in (outer.symbol, inner.symbol)
    )
    return is_private and start >= 0 and outer.symbol.data.startswith(inner.symbol.data, start)
