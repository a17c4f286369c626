"""What code reaches through `rip`: a constant with its contents, or a symbol of unknown value.

Names are chosen so that two files agree on them. A global keeps its own. A constant that only its
file can see is named for its contents, since compilers number their labels as they like.

A load or a store shows its object by its address. A `lea` does not, since it may point past a
table or before it. Its object is certain if the relocation or the assembler text names it, or if
all that is accessed through the pointer lies in it. Otherwise the object is the whole section.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from elftools.elf.constants import SH_FLAGS

from stoke.isa.code.constants import digest, private_constant
from stoke.isa.code.decode import CODE_ORIGIN
from stoke.isa.code.instruction import Instruction
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Memory, Symbol
from stoke.read import limits
from stoke.read.elf.extents import extent_of, fixed_bytes, section_for_pointer
from stoke.read.elf.file import LINE_MARK, Elf, ElfSymbol, Relocation, Section
from stoke.read.elf.pointers import AddressUse

UNPLACED_SECTION = ".stoke.unplaced"  # pasted data that may be a constant or a variable
DOUBT_MARK = "stoke.doubt."  # with a name, says that a listing may mean something else by it
UNKNOWN_SIZE = -1  # of an access by an instruction that we do not model
USUAL_ALIGNMENT = 64  # a copy of a table gets up to this much without asking

# The relocations that a displacement from rip can have, and how an assembler is asked for each.
RIP_RELATIVE = {
    "R_X86_64_PC32": "",
    "R_X86_64_PLT32": "@PLT",
    "R_X86_64_GOTPCREL": "@GOTPCREL",
    "R_X86_64_GOTPCRELX": "@GOTPCREL",
    "R_X86_64_REX_GOTPCRELX": "@GOTPCREL",
    "R_X86_64_GOTTPOFF": "@GOTTPOFF",
    "R_X86_64_TLSGD": "@TLSGD",
    "R_X86_64_TLSLD": "@TLSLD",
    "R_X86_64_GOTPC32_TLSDESC": "@TLSDESC",
}
_SLOTS = {
    "R_X86_64_GLOB_DAT": "@GOTPCREL",
    "R_X86_64_TPOFF64": "@GOTTPOFF",
    "R_X86_64_DTPMOD64": "@TLSGD",
}
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)
_LONGEST_STUB = 11
_MADE_UP = re.compile(r"unnamed($|\.)|constants\.[0-9a-f]+(_\d+)?$|sub_[0-9a-f]+$")

Reference = tuple[Symbol, int]


def split_suffix(symbol: Symbol) -> tuple[str, str]:
    """`x@V1` and `@GOTPCREL` for `x@V1@GOTPCREL`."""
    name, at, last = symbol.name.rpartition("@")
    return (name, at + last) if at and at + last in RIP_RELATIVE.values() else (symbol.name, "")


def is_made_up(name: str) -> bool:
    """Whether it is what we call an address that has no name."""
    return bool(_MADE_UP.match(name))


def is_outside_sections(name: str) -> bool:
    """Whether it is what we call an address that no section of a linked file holds."""
    return bool(re.fullmatch(r"unnamed\.-?[0-9a-f]+", name))


def with_memory(instruction: Instruction, memory: Memory) -> Instruction:
    operands = (memory if isinstance(each, Memory) else each for each in instruction.operands)
    return replace(instruction, operands=tuple(operands))


def narrow_constant(instruction: Instruction) -> Instruction:
    """A load from a constant as the reader spells it: from a constant of just those bytes."""
    memory = instruction.memory
    if not (memory and memory.symbol and memory.symbol.data and memory.width):
        return instruction
    start, end = memory.displacement, memory.displacement + memory.width // 8
    if start < 0 or end > len(memory.symbol.data):
        return instruction
    symbol = private_constant(memory.symbol.data[start:end])
    return with_memory(instruction, replace(memory, symbol=symbol, displacement=0))


def behind_stub(elf: Elf, section: Section, address: int) -> str | None:
    """The function that an entry of the procedure linkage table jumps to."""
    if not (section.name.startswith((".plt", ".iplt")) and elf.is_linked):
        return None
    stub = _STUB.match(elf.read(section, address, min(_LONGEST_STUB, section.end - address)))
    if not stub:
        return None
    slot = address + stub.end() + int.from_bytes(stub[1], "little", signed=True)
    return next((each.symbol.reference for each in elf.relocations(section, slot, slot + 1)), None)


@dataclass(frozen=True)
class Pointer:
    """An address that the code takes. `start` is where `symbol` is."""

    symbol: Symbol
    section: Section
    address: int
    start: int
    owner: ElfSymbol | None  # its object, if that is certain


class References:
    """Names what one function, at `start` of `section`, refers to.

    For the place of a displacement, `use_of` tells what becomes of the address, and `words_at`
    what the assembler text says there. `pointers` gains each `lea` that is resolved, by that place.
    """

    def __init__(
        self,
        elf: Elf,
        section: Section,
        start: int,
        relocations: Sequence[Relocation],
        use_of: Callable[[int], AddressUse],
        words_at: Callable[[int], Collection[str]],
    ) -> None:
        self._elf, self._section, self._start = elf, section, start
        self._relocations = {relocation.address: relocation for relocation in relocations}
        self._use_of, self._words_at = use_of, words_at
        self._tables: dict[Symbol, list[tuple[int, int]]] = {}
        self.pointers: dict[int, Pointer] = {}

    def resolve(self, field: int, reached: int, size: int) -> Reference:
        """As a `Symbolizer`, for an access of `size` bytes; 0 if only the address is taken."""
        if relocation := self._relocations.get(field):
            # Without the relocation, `reached` is the end of the instruction.
            stored = int.from_bytes(self._elf.read(self._section, field, 4), "little", signed=True)
            return self._relocated(relocation, relocation.addend + reached - stored - field, size)
        if not self._elf.is_linked:
            is_inside = 0 <= reached < self._section.end
            is_inside |= reached == self._section.end and bool(self._named_in_text(field))
            if is_inside:
                return self._at(field, self._section, reached, size)
            return CODE_ORIGIN, reached - self._start
        section = self._elf.section_at(reached) if size else section_for_pointer(self._elf, reached)
        if section is None:
            return Symbol(f"unnamed.{reached:x}"), 0
        return self._at(field, section, reached, size)

    def _relocated(self, relocation: Relocation, offset: int, size: int) -> Reference:
        symbol, suffix = relocation.symbol, RIP_RELATIVE.get(relocation.kind)
        if suffix is None or self._elf.is_linked or not (symbol.name or symbol.section):
            raise UnsupportedError(f"the relocation {relocation.kind} is not modelled")
        if suffix and not symbol.name:
            raise UnsupportedError(f"{relocation.kind} of an unnamed symbol is not modelled")
        if suffix or symbol.section is None or symbol.is_ifunc or _is_replaceable(symbol):
            return Symbol(symbol.reference + suffix), offset
        named = symbol if symbol.name else None
        return self._at(relocation.address, symbol.section, symbol.address + offset, size, named)

    def _at(
        self, field: int, section: Section, address: int, size: int, named: ElfSymbol | None = None
    ) -> Reference:
        certain = named or (None if size else self._object_of(field, section, address))
        owner = certain or self._owner(section, address)
        if section.name == UNPLACED_SECTION:
            raise UnsupportedError(
                f"the text does not show whether {owner.name if owner else 'this'} can change: "
                "put `.section .rodata` or `.data` before it, and `.text` before the code"
            )
        if (
            size
            and section.is_read_only
            and (data := fixed_bytes(self._elf, section, address, size))
        ):
            is_aligned = section.alignment >= size and address % size == 0
            return private_constant(data, is_aligned=is_aligned), 0
        symbol, offset = self._table(section, address, owner if size else certain) or (
            (Symbol(self._name_of(owner)), address - owner.address)
            if owner
            else self._unnamed(section, address)
        )
        if not size:
            self.pointers[field] = Pointer(symbol, section, address, address - offset, certain)
        return symbol, offset

    def _object_of(self, field: int, section: Section, address: int) -> ElfSymbol | None:
        """What a pointer surely belongs to."""
        named = [each for each in self._named_in_text(field) if each.section is section]
        if len(named) == 1:
            return named[0]
        owner = self._owner(section, address)
        if owner and owner.is_function and owner.address == address:
            return owner
        first = self._owner(section, section.address)
        if first and first.size == section.size and not self._elf.is_linked:
            return first
        use = self._use_of(field)
        if use.escapes or use.offsets is None:
            return None
        owner = self._owner(section, address + use.offsets.start)
        return owner if owner and address + use.offsets.stop <= owner.end else None

    def _named_in_text(self, field: int) -> list[ElfSymbol]:
        found = (each for word in self._words_at(field) for each in self._elf.symbols_named(word))
        return [each for each in found if each.section]

    def _owner(self, section: Section, address: int) -> ElfSymbol | None:
        """What holds the byte. In an object, a global variable is only ever reached by its name."""
        is_linked = self._elf.is_linked
        owners = [
            symbol
            for symbol in self._elf.symbols_before(section, address)
            if not (symbol.name.startswith(LINE_MARK) or symbol.is_ifunc)
            and (is_linked or section.is_code or symbol.is_local)
            and (
                address < symbol.address + max(symbol.size, 1)
                or not (symbol.size or section.is_code or is_linked)
            )
        ]
        return min(owners, key=lambda each: (each.is_local, -each.size, each.name), default=None)

    def _name_of(self, owner: ElfSymbol) -> str:
        """A program's copy of a library's variable has its version in the loader's table alone."""
        assert owner.section
        found = self._elf.relocations(owner.section, owner.address, owner.address + 1)
        copied = (each.symbol for each in found if each.kind == "R_X86_64_COPY")
        return next(copied, owner).reference

    def _unnamed(self, section: Section, address: int) -> Reference:
        if not self._elf.is_linked:
            return Symbol(f"unnamed{section.name}"), address
        if name := behind_stub(self._elf, section, address):
            return Symbol(name), 0
        for slot in self._elf.relocations(section, address, address + 1):
            if slot.kind in _SLOTS and slot.symbol.name and not slot.addend:
                return Symbol(slot.symbol.reference + _SLOTS[slot.kind]), 0
        # One symbol for the section keeps what is known: which accesses overlap.
        return Symbol(f"unnamed{section.name}.{section.address:x}"), address - section.address

    def _table(self, section: Section, address: int, owner: ElfSymbol | None) -> Reference | None:
        """Read-only data whose address is taken, with all that the code may reach from there."""
        extent = extent_of(self._elf, section, address, owner)
        if not extent:
            return None
        known, is_fixed, hashed = _contents(self._elf, section, extent)
        if owner and not is_fixed:
            return None
        alignment = section.alignment if section.alignment > USUAL_ALIGNMENT else 1
        alignment = alignment if known and not extent.start % alignment else 1
        if owner and not owner.is_local and owner.address == extent.start:
            return Symbol(self._name_of(owner), known, alignment), address - extent.start
        if known:
            symbol = replace(private_constant(known, is_aligned=False), alignment=alignment)
        else:
            symbol = Symbol(f"constants.{hashed}")
        # Two tables that hold the same are still at two addresses.
        places = self._tables.setdefault(symbol, [])
        if (section.index, extent.start) not in places:
            places.append((section.index, extent.start))
        if twin := places.index((section.index, extent.start)):
            symbol = replace(symbol, name=f"{symbol.name}_{twin}")
        return symbol, address - extent.start


@lru_cache(maxsize=64)
def _contents(elf: Elf, section: Section, extent: range) -> tuple[bytes | None, bool, str]:
    """Its bytes if they are few and fixed, whether they are fixed, and a digest of them.

    That covers the relocations too, but for those that place the cases of a jump table.
    """
    data = fixed_bytes(elf, section, extent.start, len(extent))
    outside = (
        (each.address, each.kind, each.symbol.name, each.addend)
        for each in elf.relocations(section, extent.start, extent.stop)
        if each.symbol.name or not (each.symbol.section and each.symbol.section.is_code)
    )
    stored = elf.read(section, extent.start, len(extent)) + "".join(map(repr, outside)).encode()
    known = data if len(extent) <= limits.CONSTANT_BYTES else None
    return known, data is not None, digest(stored)


def _is_replaceable(symbol: ElfSymbol) -> bool:
    """A weak definition gives way to any other, but those of a COMDAT group are all the same."""
    return symbol.is_weak and not (symbol.section and symbol.section.flags & SH_FLAGS.SHF_GROUP)
