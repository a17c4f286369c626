"""Whether a function still means the same when it is linked into another program."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.enums import ENUM_D_TAG, ENUM_DT_FLAGS_1

from stoke.cfg.steps import steps_of
from stoke.isa.code.contract import Contract
from stoke.isa.code.decode import CODE_ORIGIN
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Symbol
from stoke.read.elf.encodings import split_version
from stoke.read.elf.file import Elf, ElfSymbol
from stoke.read.elf.names import is_clone
from stoke.read.elf.pins import PATCHABLE_ENTRIES, pins_within
from stoke.read.elf.pointers import AddressUse
from stoke.read.elf.references import DOUBT_MARK, Pointer, is_made_up, split_suffix
from stoke.read.function import Function

_THREAD_LOCAL = re.compile(r"fs:\[(?!0x28\])")  # the stack protector's canary is in every program
_STRING = re.compile(rb"[\t\n\r\x1b\x20-\x7e\x80-\xf4]{2,}\0")
_LONGEST_STRING = 1 << 12


def immovable(function: Function, cause: object) -> UnsupportedError:
    message = f"{function.name} cannot be written on its own, as {cause}; use --patch or its source"
    return UnsupportedError(f"{function.file}: {message}")


def check_movable(
    function: Function, symbols: Iterable[Symbol], contract: Contract, *, joins_file: bool = False
) -> None:
    """Raises `UnsupportedError`, with the cause, if it cannot leave its file.

    `symbols` are those of the code to be written. If that `joins_file`, as a header does the C
    file that includes it, it can name what is `static` there.
    """
    if cause := obstacle_to_moving(function, symbols, contract, joins_file=joins_file):
        raise immovable(function, cause)


def obstacle_to_moving(
    function: Function, symbols: Iterable[Symbol], contract: Contract, *, joins_file: bool = False
) -> str | None:
    return next(_obstacles(function, set(symbols), contract, joins_file), None)


def _obstacles(
    function: Function, symbols: set[Symbol], contract: Contract, joins_file: bool
) -> Iterator[str]:
    elf = function.elf
    if elf is None:
        return
    yield from _numbers_for_addresses(function, elf)
    if not contract.is_function:  # a snippet is for reading
        return
    for address, table in function.pins.items():
        assert function.section
        is_inside = pins_within(elf, function.section, address, address + 1)
        if not (table == PATCHABLE_ENTRIES and is_inside):  # which is written anew
            yield f"{table} names an address in it"
    yield from _constructors(function, elf)
    if elf.has_symbol(f"__cfi_{function.name}"):
        yield "its callers check a hash of its type, which stands before it"
    if _may_have_own_convention(function, elf, contract):
        yield "its compiler may have changed its arguments, which only its own callers know"
    for name in sorted({split_suffix(each)[0] for each in symbols if each.data is None}):
        namesakes = elf.symbols_named(name)
        if is_private(function, name) and not (joins_file and _is_c_variable(namesakes[0])):
            yield f"`{name}` is private to its file"
        if elf.has_symbol(DOUBT_MARK + split_version(name)[0]):
            yield f"the listing does not show whether it is `{name}` itself that it reaches"
        if name == CODE_ORIGIN.name or (
            is_made_up(name) and not namesakes and name != function.name
        ):
            is_table = name.startswith("constants.")
            yield (
                "its table cannot be copied" if is_table else "it holds an address that has no name"
            )
    for field, pointer in function.pointers.items():
        if pointer.symbol in symbols:
            yield from _doubts(elf, pointer, function.use_of(field), contract)


def hands_out(function: Function, symbol: Symbol, contract: Contract) -> bool:
    """Whether other code may get the address of this table from the function."""
    fields = (field for field, each in function.pointers.items() if each.symbol == symbol)
    return any(_is_seen(function.use_of(field), contract) for field in fields)


def is_private(function: Function, name: str) -> bool:
    """Whether the name is of something else that is `static` in the function's file."""
    namesakes = function.elf.symbols_named(name) if function.elf else []
    return name != function.name and bool(namesakes) and all(each.is_local for each in namesakes)


def _is_c_variable(symbol: ElfSymbol) -> bool:
    """One that C can name from outside any function, and take the address of."""
    return symbol.kind == "object" and bool(re.fullmatch(r"(?!_ZZ)\w+", symbol.name))


def _may_have_own_convention(function: Function, elf: Elf, contract: Contract) -> bool:
    """gcc renames a `static` function when it changes its arguments, but clang does not."""
    is_stated = contract.prototype and contract.prototype.convention
    if contract.signature or is_stated or not function.symbol:
        return False
    is_clang = b"clang" in elf.contents(elf.section_named(".comment"))
    is_internal = function.symbol.is_local or (elf.is_linked and is_clone(function.name))
    return is_internal and (is_clang or is_clone(function.name))


def _constructors(function: Function, elf: Elf) -> Iterator[str]:
    for table in (each for each in elf.sections if each.kind.endswith("_ARRAY")):
        for entry in elf.relocations(table, table.address, table.end):
            is_here = elf.is_linked or entry.symbol.section is function.section
            if is_here and entry.symbol.address + entry.addend == function.address:
                yield f"{table.name} has it run at the start or the end of the program"


def _numbers_for_addresses(function: Function, elf: Elf) -> Iterator[str]:
    has_offsets = _is_program(elf) and any(each.flags & SH_FLAGS.SHF_TLS for each in elf.sections)
    for step in steps_of(function) if elf.has_fixed_addresses or has_offsets else ():
        if (has_offsets and _THREAD_LOCAL.search(step.text)) or function.absolute_addresses(
            step.raw
        ):
            yield f"`{step.text}` holds an address that has no name"


def _doubts(elf: Elf, pointer: Pointer, use: AddressUse, contract: Contract) -> Iterator[str]:
    symbol, owner = pointer.symbol, pointer.owner
    if symbol.data is None:
        is_slot = split_suffix(symbol)[1]
        is_label = pointer.section.is_code and use.offsets is None
        if owner is None and elf.is_linked and not (is_label or is_slot):
            yield f"its pointer to `{symbol.name}` may belong to a variable beside that"
        return
    keeps_name = owner is not None and owner.reference == symbol.name
    if not keeps_name and _is_seen(use, contract) and (name := _table_at(elf, pointer)):
        yield f"a copy of {name} would not have the address that other code knows it by"


def _is_seen(use: AddressUse, contract: Contract) -> bool:
    """Whether other code may get the pointer. One that was loaded through may just linger."""
    is_result = contract.signature is not None or use.offsets is None
    return use.escapes or (is_result and not use.returned_in.isdisjoint(contract.live_out))


def _table_at(elf: Elf, pointer: Pointer) -> str | None:
    """None for a literal, whose address no program counts on."""
    section, address = pointer.section, pointer.address
    if section.flags & SH_FLAGS.SHF_MERGE and not elf.is_linked:
        return None
    before = elf.symbols_before(section, address) or elf.symbols_before(section, section.end)
    holder = pointer.owner or next((e for e in before if e.address <= address < e.end), None)
    if holder:
        return f"`{holder.name}`"
    is_inside = section.address <= address < section.end
    size = min(_LONGEST_STRING, section.end - address)
    is_string = is_inside and _STRING.match(elf.read(section, address, size))
    return "its table" if not is_string and (before or elf.is_linked) else None


def _is_program(elf: Elf) -> bool:
    table = elf.contents(elf.section_named(".dynamic"))
    tags = dict(np.frombuffer(table, "<u8", len(table) // 16 * 2).reshape(-1, 2).tolist())
    is_pie = tags.get(ENUM_D_TAG["DT_FLAGS_1"], 0) & ENUM_DT_FLAGS_1["DF_1_PIE"]
    return elf.has_fixed_addresses or bool(is_pie) or elf.section_named(".interp") is not None
