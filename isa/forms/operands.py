"""What an instruction acts on, and the kinds of operand that a form accepts."""

from dataclasses import dataclass
from enum import Enum, StrEnum

from stoke.isa.bitvector.expr import Expr, const, var
from stoke.isa.bitvector.operators import mask, signed
from stoke.isa.forms.registers import FS_BASE, GENERAL, MASKS, REGISTERS, VECTOR, WIDTHS, Register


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
    copies: int = 1  # the lanes into which it is broadcast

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


class Decorator(StrEnum):
    """What AVX-512 writes in braces. These are the last operands, after any write mask."""

    ZEROING = "{z}"
    TO_NEAREST = "{rn-sae}"
    DOWNWARD = "{rd-sae}"
    UPWARD = "{ru-sae}"
    TOWARD_ZERO = "{rz-sae}"
    NO_EXCEPTIONS = "{sae}"


ROUNDINGS = (Decorator.TO_NEAREST, Decorator.DOWNWARD, Decorator.UPWARD, Decorator.TOWARD_ZERO)

Operand = Register | Immediate | Memory | Label | Decorator


def value_of(register: Register) -> Expr:
    """The register's bits of the variable that is named for its location."""
    return var(register.location, WIDTHS[register.location]).bits(register.offset, register.width)


class Category(Enum):
    GENERAL = "r"
    HIGH_BYTE = "h"
    VECTOR = "v"
    MASK = "k"
    WRITE_MASK = "{k}"  # any but k0
    DECORATOR = "decorator"
    MEMORY = "m"
    ADDRESS = "address"
    IMMEDIATE = "i"
    LABEL = "label"


REGISTER_CATEGORIES = frozenset(
    {Category.GENERAL, Category.HIGH_BYTE, Category.VECTOR, Category.MASK, Category.WRITE_MASK}
)


@dataclass(frozen=True, slots=True)
class Kind:
    """One operand of a form. An immediate is sign-extended from `encoded_width` to `width`."""

    category: Category
    width: int = 0
    encoded_width: int = 0
    only: Register | Immediate | Decorator | None = None  # `cl`, or the 1 of a shift by one
    copies: int = 1  # as for `Memory`

    def __str__(self) -> str:
        if self.only:
            return self.only.name if isinstance(self.only, Register) else str(self.only.value)
        if self.category is Category.WRITE_MASK:
            return str(self.category.value)
        if self.copies > 1:
            return f"m{self.width}{{1to{self.copies}}}"
        return f"{self.category.value}{self.encoded_width or self.width or ''}"

    def accepts(self, operand: Operand) -> bool:
        if self.only:
            return operand == self.only
        match operand:
            case Register(location=location) if self.category is Category.WRITE_MASK:
                return location in MASKS[1:]
            case Register():
                return (self.category, self.width) == (_category_of(operand), operand.width)
            case Memory():
                in_memory = self.category in (Category.MEMORY, Category.ADDRESS)
                return in_memory and (self.width, self.copies) == (operand.width, operand.copies)
            case Immediate(value):
                return self.category is Category.IMMEDIATE and self.holds(value)
            case Label():
                return self.category is Category.LABEL
        return False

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
    if register.location in MASKS:
        return Category.MASK
    if register.location not in GENERAL:
        return Category.VECTOR if register.location in VECTOR else None
    return Category.HIGH_BYTE if register.offset else Category.GENERAL
