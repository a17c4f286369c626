"""What an instruction acts on, and the kinds of operand that a form accepts."""

from dataclasses import dataclass
from enum import Enum

from stoke.isa.bitvector.expr import Expr, const, var
from stoke.isa.bitvector.operators import mask, signed
from stoke.isa.forms.registers import FS_BASE, GENERAL, REGISTERS, VECTOR, WIDTHS, Register


@dataclass(frozen=True, slots=True)
class Symbol:
    """An address that only the linker knows. `data` is what it holds, if that is read-only."""

    name: str
    data: bytes | None = None
    alignment: int = 1  # its address is sure to be a multiple of this

    @property
    def variable(self) -> str:
        """The name under which states and expressions hold its address."""
        return f"&{self.name}"


@dataclass(frozen=True, slots=True)
class Immediate:
    """In an instruction, `value` is unsigned and as wide as the operation."""

    value: int


@dataclass(frozen=True, slots=True)
class Memory:
    """`width` bits at an address; no bits for `lea`. A symbol is reached through `rip`."""

    width: int
    base: Register | None = None
    index: Register | None = None
    scale: int = 1
    displacement: int = 0
    symbol: Symbol | None = None
    thread_local: bool = False  # %fs:

    @property
    def registers(self) -> list[Register]:
        return [register for register in (self.base, self.index) if register]

    @property
    def address(self) -> Expr:
        width = min((register.width for register in self.registers), default=64)
        total = var(self.symbol.variable, 64) if self.symbol else const(0, width)
        if self.base:
            total += value_of(self.base)
        if self.index:
            total += value_of(self.index) << self.scale.bit_length() - 1
        if self.thread_local and width == 64:
            return total + var(FS_BASE, 64) + self.displacement
        offset = (total + self.displacement).zext(64)
        return offset + var(FS_BASE, 64) if self.thread_local else offset


@dataclass(frozen=True, slots=True)
class Label:
    """Where a jump goes: an index into the program, which may be its length."""

    index: int


Operand = Register | Immediate | Memory | Label


def value_of(register: Register) -> Expr:
    """The register's bits of the variable that is named for its location."""
    return var(register.location, WIDTHS[register.location]).bits(register.offset, register.width)


class Category(Enum):
    GENERAL = "r"
    HIGH_BYTE = "h"
    VECTOR = "v"
    MEMORY = "m"
    ADDRESS = "address"
    IMMEDIATE = "i"
    LABEL = "label"


REGISTER_CATEGORIES = frozenset({Category.GENERAL, Category.HIGH_BYTE, Category.VECTOR})


@dataclass(frozen=True, slots=True)
class Kind:
    """One operand of a form. An immediate is sign-extended from `encoded_width` to `width`."""

    category: Category
    width: int = 0
    encoded_width: int = 0
    only: Register | Immediate | None = None  # `cl`, or the 1 of a shift by one

    def __str__(self) -> str:
        if self.only:
            return self.only.name if isinstance(self.only, Register) else str(self.only.value)
        return f"{self.category.value}{self.encoded_width or self.width or ''}"

    def accepts(self, operand: Operand) -> bool:
        if self.only:
            return operand == self.only
        match operand:
            case Register():
                return (self.category, self.width) == (_category_of(operand), operand.width)
            case Memory():
                in_memory = self.category in (Category.MEMORY, Category.ADDRESS)
                return in_memory and self.width == operand.width
            case Immediate(value):
                return self.category is Category.IMMEDIATE and self.holds(value)
            case Label():
                return self.category is Category.LABEL

    def holds(self, value: int) -> bool:
        """Whether an immediate of this kind can be `value`, written signed or unsigned."""
        return value in (signed(value, self.width), value & mask(self.width)) and (
            signed(value, self.width) == signed(value, self.encoded_width)
        )

    @property
    def registers(self) -> list[Register]:
        """Every register that it accepts."""
        return [register for register in REGISTERS.values() if self.accepts(register)]


def _category_of(register: Register) -> Category | None:
    if register.location not in GENERAL:
        return Category.VECTOR if register.location in VECTOR else None
    return Category.HIGH_BYTE if register.offset else Category.GENERAL
