"""A function as it stands in its file, whether or not we can model it."""

import bisect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial

import capstone
from capstone import x86

from stoke.isa.code.decode import (
    decode,
    disassemble,
    first_instruction,
    relative_to_origin,
    sweep,
    translate,
)
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.linker import linker_objection
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import text_of
from stoke.isa.errors import InputError, UnsupportedError
from stoke.read import limits
from stoke.read.elf.file import Elf, ElfSymbol, Relocation, Section
from stoke.read.elf.pins import pinned_instructions
from stoke.read.elf.pointers import AddressUse, address_uses
from stoke.read.elf.references import Pointer, Reference, References

_LONGEST_INSTRUCTION = 15
_FARTHEST_FIELD = 1 << 16  # a smaller displacement is taken for an offset into a struct or a frame


class Platform(Enum):
    """What the input shows of the system that its assembly is for."""

    ELF = auto()
    WINDOWS_CONVENTION = auto()  # which Linux has too, as `ms_abi`
    WINDOWS_TARGET = auto()  # it was compiled for Windows
    WINDOWS_DIRECTIVES = auto()


@dataclass(frozen=True)
class Function:
    """Hex bytes have no `elf`, `section` or `symbol`; an address range has no `symbol`."""

    name: str
    file: str
    code: bytes
    address: int = 0
    elf: Elf | None = None
    section: Section | None = None
    symbol: ElfSymbol | None = None
    # Gives "file:line" by the address at which that line's code starts. It may be slow.
    read_lines: Callable[[], Mapping[int, str]] = dict
    # Gives the words of the assembler text, if there is one, for an address in an instruction.
    read_words: Callable[[int], Collection[str]] = lambda _: ()
    platform: Platform = Platform.ELF
    has_source: bool = False  # it was read from C or assembly, and not from a binary

    @property
    def end(self) -> int:
        return self.address + len(self.code)

    @property
    def has_aliases(self) -> bool:
        if self.elf is None or self.section is None:
            return False
        return len(self.elf.symbols_within(self.section, self.address, self.address + 1)) > 1

    @cached_property
    def relocations(self) -> list[Relocation]:
        if self.elf is None or self.section is None:
            return []
        return self.elf.relocations(self.section, self.address, self.end)

    @cached_property
    def pins(self) -> Mapping[int, str]:
        """The instructions whose address a table in the file holds, with that table's name.

        Raises `UnsupportedError` if we do not know the table, which may speak of a whole range.
        """
        if self.elf is None or self.section is None:
            return {}
        return pinned_instructions(self.elf, self.section, self.address, self.end)

    @cached_property
    def pointers(self) -> Mapping[int, Pointer]:
        """The addresses that it takes with `lea`, by the place of the displacement."""
        if self._references is None:
            return {}
        for address, _, mnemonic, operands in sweep(self.code, self.address):
            if mnemonic == "lea" and "rip" in operands:
                raw = self.disassemble(address)
                reached = address + raw.size + raw.operands[1].mem.disp
                try:
                    self.symbolize(address + raw.modrm_offset + 1, reached)
                except UnsupportedError:
                    continue  # `translate` says why, and the instruction stays as it is
        return self._references.pointers

    def use_of(self, field: int) -> AddressUse:
        """Of the address that the `lea` with its displacement at `field` takes."""
        return self._address_uses.get(field) or AddressUse()

    def place(self, address: int | None = None) -> str:
        """The file and the line, or else the address, for a message."""
        address = self.address if address is None else address
        lines = self.read_lines()
        starts = sorted(lines)
        if index := bisect.bisect_right(starts, address):
            return lines[starts[index - 1]]
        return f"{self.file}: {self.name} at {address:#x}"

    def located(self, error: UnsupportedError) -> UnsupportedError:
        return UnsupportedError(f"{self.place(error.address)}: {error}", error.address)

    def disassemble(self, address: int) -> capstone.CsInsn:
        start = address - self.address
        return disassemble(self.code[start : start + _LONGEST_INSTRUCTION], address)

    def symbolize(self, field: int, reached: int, size: int = 0) -> Reference:
        """A `Symbolizer`. Given the `size` of an access, a constant is just the bytes it reads."""
        if self._references is None:
            return relative_to_origin(field, reached)
        return self._references.resolve(field, reached, size)

    def translate(self, raw: capstone.CsInsn) -> Instruction:
        """As `isa.decode.translate`, with symbols named. It refuses any other relocation."""
        self._check_pin(raw.address)
        self._check_relocations(raw)
        instruction, _ = first_instruction(bytes(raw.bytes), raw.address, relative_to_origin)
        if (memory := instruction.memory) and memory.symbol:
            instruction = translate(raw, partial(self.symbolize, size=memory.width // 8))
        symbol = instruction.memory.symbol if instruction.memory else None
        if symbol and symbol.data and instruction.effect.store and instruction.mnemonic != "push":
            raise UnsupportedError(f"`{_text(raw)}` writes to read-only data", raw.address)
        if cause := linker_objection(instruction):
            raise UnsupportedError(f"`{text_of(instruction)}`: {cause}", raw.address)
        return instruction

    def program(self) -> Program:
        """Raises `UnsupportedError`, with the place, unless it is loop-free and all modelled."""
        self._check_size()
        try:
            return self._decode()
        except UnsupportedError as error:
            raise self.located(error) from None

    @cached_property
    def _references(self) -> References | None:
        if self.elf is None or self.section is None:
            return None
        place = self.elf, self.section, self.address
        return References(*place, self.relocations, self.use_of, self.read_words)

    @cached_property
    def _address_uses(self) -> Mapping[int, AddressUse]:
        return address_uses(self.code, self.address, {each.address for each in self.relocations})

    def _check_pin(self, address: int) -> None:
        if table := self.pins.get(address):
            text = _text(self.disassemble(address))
            raise UnsupportedError(
                f"`{text}` has to stay, since {table} holds its address", address
            )

    def relocations_in(self, raw: capstone.CsInsn) -> list[Relocation]:
        first, last = (
            bisect.bisect_left(self.relocations, address, key=lambda each: each.address)
            for address in (raw.address, raw.address + raw.size)
        )
        return self.relocations[first:last]

    def absolute_addresses(self, raw: capstone.CsInsn) -> list[int]:
        """Its numbers that may be addresses, if the program is always loaded at one place.

        A compiler folds the constant of `table[i - 100000]` into the table's address.
        """
        if not (self.elf and self.elf.has_fixed_addresses):
            return []
        is_transfer = raw.group(capstone.CS_GRP_BRANCH_RELATIVE)
        numbers = [o.imm for o in raw.operands if o.type == x86.X86_OP_IMM and not is_transfer]
        memories = (each.mem for each in raw.operands if each.type == x86.X86_OP_MEM)
        offsets = [each.disp for each in memories if each.base != x86.X86_REG_RIP]
        is_pointer = raw.mnemonic != "lea" or raw.operands[0].size == 8
        far = [each for each in offsets if is_pointer and abs(each) >= _FARTHEST_FIELD]
        return [each for each in numbers + offsets if each in self.elf.span or each in far]

    def _check_size(self) -> None:
        if len(self.code) <= limits.INSTRUCTIONS:
            return
        found = sweep(self.code[: _LONGEST_INSTRUCTION * (limits.INSTRUCTIONS + 1)], self.address)
        if sum(1 for _ in found) > limits.INSTRUCTIONS:
            most = f"the limit of {limits.INSTRUCTIONS:,} instructions"
            raise UnsupportedError(f"{self.file}: {self.name} is longer than {most}")

    def _decode(self) -> Program:
        for address in self.pins:
            self._check_pin(address)
        try:
            program = decode(self.code, self.address)
        except UnsupportedError as error:
            self._explain(error)
            raise
        instructions, end, reaching = [], self.address, []
        for instruction, address in zip(program, program.addresses or (), strict=True):
            raw = self.disassemble(address)
            end = address + raw.size
            self._check_relocations(raw)
            if instruction.label:
                self._check_jump(raw)
            if instruction.memory and instruction.memory.symbol:
                if not self.relocations_in(raw):
                    reaching.append((raw, instruction.memory))
                instruction = self.translate(raw)
            instructions.append(instruction)
        for raw, memory in reaching:
            is_own_name = memory.displacement == self.address and not memory.width
            if self.address <= memory.displacement < end and not is_own_name:
                raise UnsupportedError(f"`{_text(raw)}` refers to its own code", raw.address)
        code = self.code[: end - self.address]
        return replace(program, instructions=tuple(instructions), code=code)

    def _explain(self, error: UnsupportedError) -> None:
        """Raises a better error than `decode` could, if there is one."""
        if error.address is None:
            return
        try:
            raw = self.disassemble(error.address)
        except UnsupportedError:
            if self.end - error.address < _LONGEST_INSTRUCTION and self._is_cut(error.address):
                place = self.place(error.address)
                raise InputError(f"{place}: the code ends inside an instruction") from None
            return
        self._check_relocations(raw)

    def _is_cut(self, address: int) -> bool:
        try:
            disassemble(self.code[address - self.address :] + bytes(_LONGEST_INSTRUCTION))
        except UnsupportedError:
            return False
        return True

    def _check_relocations(self, raw: capstone.CsInsn) -> None:
        relocations = self.relocations_in(raw)
        for relocation in relocations:
            symbol = relocation.symbol
            name = symbol.name or (symbol.section.name if symbol.section else "a symbol")
            if raw.mnemonic.endswith("call"):
                cause = f"`call {name}`: calls are not modelled"
            elif raw.group(capstone.CS_GRP_JUMP):
                cause = f"`{raw.mnemonic} {name}` leaves the function"
            elif "[rip" not in raw.op_str or relocation.address != raw.address + (
                raw.modrm_offset + 1
            ):
                cause = (
                    f"`{raw.mnemonic}` uses {name}, which the linker fills in ({relocation.kind}); "
                    "a symbol is modelled only when it is reached through rip"
                )
            else:
                continue
            raise UnsupportedError(cause, raw.address)

    def _check_jump(self, raw: capstone.CsInsn) -> None:
        """A jump to the end is how a snippet finishes, unless another function starts there."""
        if raw.operands[0].imm != self.end or self.elf is None or self.section is None:
            return
        for symbol in self.elf.symbols_before(self.section, self.end):
            if symbol.address == self.end and (symbol.is_function or not symbol.is_local):
                cause = f"`{raw.mnemonic} {symbol.name}` leaves the function"
                raise UnsupportedError(cause, raw.address)


def _text(raw: capstone.CsInsn) -> str:
    return f"{raw.mnemonic} {raw.op_str}".strip()
