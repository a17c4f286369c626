"""What code reaches through `rip`: a constant with its contents, or a symbol of unknown value.

Names are chosen so that two files agree on them. A global keeps its own. A constant that only its
file can see is named for its contents, since compilers number their labels as they like.
"""

from collections.abc import Sequence
from dataclasses import replace

from elftools.elf.constants import SH_FLAGS

from stoke.isa.code.constants import digest, private_constant
from stoke.isa.code.decode import CODE_ORIGIN
from stoke.isa.code.instruction import Instruction
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Memory, Symbol
from stoke.read import limits
from stoke.read.elf.file import Elf, ElfSymbol, Relocation, Section

UNPLACED_SECTION = ".stoke.unplaced"  # pasted data that may be a constant or a variable
LINE_MARK = "stoke.line."  # with a number, the label of a line of assembler text

# The relocations that a displacement from rip can have, and how an assembler is asked for each.
RIP_RELATIVE = {
    "R_X86_64_PC32": "",
    "R_X86_64_PLT32": "@PLT",
    "R_X86_64_GOTPCREL": "@GOTPCREL",
    "R_X86_64_GOTPCRELX": "@GOTPCREL",
    "R_X86_64_REX_GOTPCRELX": "@GOTPCREL",
    "R_X86_64_GOTTPOFF": "@GOTTPOFF",
}
_SLOTS = {"R_X86_64_GLOB_DAT": "@GOTPCREL", "R_X86_64_TPOFF64": "@GOTTPOFF"}

Reference = tuple[Symbol, int]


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


class References:
    """Names what one function, at `start` of `section`, refers to."""

    def __init__(
        self, elf: Elf, section: Section, start: int, relocations: Sequence[Relocation]
    ) -> None:
        self._elf, self._section, self._start = elf, section, start
        self._relocations = {relocation.address: relocation for relocation in relocations}
        self._tables: dict[Symbol, list[tuple[int, int]]] = {}

    def resolve(self, field: int, reached: int, size: int) -> Reference:
        """As a `Symbolizer`, for an access of `size` bytes; 0 if only the address is taken."""
        if relocation := self._relocations.get(field):
            # Without the relocation, `reached` is the end of the instruction.
            stored = int.from_bytes(self._elf.read(self._section, field, 4), "little", signed=True)
            return self._relocated(relocation, relocation.addend + reached - stored - field, size)
        section = self._elf.section_at(reached) if self._elf.is_linked else self._section
        if section and section.address <= reached < section.end:
            return self._at(section, reached, size)
        if self._elf.is_linked:
            return Symbol(f"unnamed.{reached:x}"), 0
        return CODE_ORIGIN, reached - self._start

    def _relocated(self, relocation: Relocation, offset: int, size: int) -> Reference:
        symbol, suffix = relocation.symbol, RIP_RELATIVE.get(relocation.kind)
        if suffix is None or self._elf.is_linked or not (symbol.name or symbol.section):
            raise UnsupportedError(f"the relocation {relocation.kind} is not modelled")
        if suffix and not symbol.name:
            raise UnsupportedError(f"{relocation.kind} of an unnamed symbol is not modelled")
        if suffix or symbol.section is None or _is_replaceable(symbol):
            return Symbol(symbol.name + suffix), offset
        return self._at(symbol.section, symbol.address + offset, size, symbol)

    def _at(
        self, section: Section, address: int, size: int, named: ElfSymbol | None = None
    ) -> Reference:
        owner = named if named and named.name else self._owner(section, address)
        if section.name == UNPLACED_SECTION:
            raise UnsupportedError(
                f"the text does not show whether {owner.name if owner else 'this'} can change: "
                "put `.section .rodata` or `.data` before it, and `.text` before the code"
            )
        if section.is_read_only and not (owner and owner.is_function and not size):
            if size and (data := self._fixed_bytes(section, address, size)):
                is_aligned = section.alignment >= size and address % size == 0
                return private_constant(data, is_aligned=is_aligned), 0
            if table := self._table(section, address, owner):
                return table
        if owner:
            return Symbol(owner.name), address - owner.address
        return self._unnamed(section, address)

    def _owner(self, section: Section, address: int) -> ElfSymbol | None:
        owners = [
            symbol
            for symbol in self._elf.symbols_before(section, address)
            if not symbol.name.startswith(LINE_MARK)
            and (
                address < symbol.address + max(symbol.size, 1)
                or not (symbol.size or section.is_code or self._elf.is_linked)
            )
        ]
        return min(owners, key=lambda each: (each.is_local, -each.size, each.name), default=None)

    def _unnamed(self, section: Section, address: int) -> Reference:
        if not self._elf.is_linked:
            return Symbol(f"unnamed{section.name}"), address
        for slot in self._elf.relocations(section, address, address + 1):
            if slot.kind in _SLOTS and slot.symbol.name:
                return Symbol(slot.symbol.name + _SLOTS[slot.kind]), 0
        # One symbol for the section keeps what is known: which accesses overlap.
        return Symbol(f"unnamed{section.name}.{section.address:x}"), address - section.address

    def _table(self, section: Section, address: int, owner: ElfSymbol | None) -> Reference | None:
        """Read-only data whose address is taken, with all that the code may reach from there."""
        is_public = owner is not None and not owner.is_local
        start, end = self._extent(section, address, owner)
        data = self._fixed_bytes(section, start, end - start)
        if not data:
            return None
        known = data if len(data) <= limits.CONSTANT_BYTES else None
        if owner and is_public:
            return Symbol(owner.name, known), address - start
        symbol = Symbol(f"constants.{digest(data)}")
        if known:
            symbol = private_constant(data, is_aligned=False)
        # Two tables that hold the same are still at two addresses.
        places = self._tables.setdefault(symbol, [])
        if (section.index, start) not in places:
            places.append((section.index, start))
        if twin := places.index((section.index, start)):
            symbol = replace(symbol, name=f"{symbol.name}_{twin}")
        return symbol, address - start

    def _extent(self, section: Section, address: int, owner: ElfSymbol | None) -> tuple[int, int]:
        if owner and not owner.is_local:
            return owner.address, owner.address + owner.size if owner.size else section.end
        if owner and owner.size and owner.address == address:
            return address, address + owner.size
        if section.is_code and section.address <= address < section.end:
            return address, self._elf.next_function(section, address)
        if (
            section.flags & SH_FLAGS.SHF_STRINGS
            and section.entry_size == 1
            and not (self._elf.is_linked)
        ):
            strings = self._elf.read(section, 0, section.size)
            start = owner.address if owner else strings.rfind(0, 0, max(address, 0)) + 1
            return start, strings.find(0, start) + 1
        # An address inside one object may be the biased base of its neighbour: take them all.
        return section.address, section.end

    def _fixed_bytes(self, section: Section, address: int, size: int) -> bytes | None:
        """None if they are not all there, or if the linker has yet to fill some in."""
        if not section.address <= address < address + size <= section.end:
            return None
        for relocation in self._elf.relocations(section, max(address - 7, 0), address + size):
            if relocation.address + (8 if relocation.kind[-2:] != "32" else 4) > address:
                return None
        return self._elf.read(section, address, size)


def _is_replaceable(symbol: ElfSymbol) -> bool:
    """A weak definition gives way to any other, but those of a COMDAT group are all the same."""
    return symbol.is_weak and not (symbol.section and symbol.section.flags & SH_FLAGS.SHF_GROUP)
