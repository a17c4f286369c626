"""What an instruction form does, as expressions, and the `Machine` on which that is written.

A definition runs once, on a `Machine` that records. The `Effect` it leaves is all that anything
else knows of the instruction. Its expressions speak of the state before the instruction, through
these variables:

    operand0, operand1, ...   the whole location behind a register operand, or an immediate
    address                   the address of the memory operand
    loaded                    what the load returns
    undefined0, ...           values that Intel or AMD leave undefined
    rax, cf, ...              a location that the instruction names implicitly
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, concat, const, ite, lift, var
from stoke.isa.forms.operands import Category, Immediate, Kind, value_of
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS, Register

ADDRESS = var("address", 64)
LOADED = "loaded"
UNDEFINED_PREFIX = "undefined"
UNDEFINED: Final = None  # as the value of a flag


def is_undefined(variable: Expr) -> bool:
    return variable.name.startswith(UNDEFINED_PREFIX)


@dataclass(frozen=True, slots=True)
class Parameter:
    """An operand as a definition sees it: a position and a kind, but no particular register."""

    position: int
    kind: Kind

    @property
    def width(self) -> int:
        return self.kind.width * self.kind.copies

    @property
    def in_memory(self) -> bool:
        return self.kind.category is Category.MEMORY

    @property
    def offset(self) -> int:
        return 8 if self.kind.category is Category.HIGH_BYTE else 0

    @property
    def variable(self) -> Expr:
        widths = {Category.IMMEDIATE: self.width, Category.VECTOR: 512}
        return var(f"operand{self.position}", widths.get(self.kind.category, 64))

    @property
    def whole(self) -> "Parameter":
        """All 64 bits of a general register operand."""
        return replace(self, kind=Kind(Category.GENERAL, 64))


@dataclass(frozen=True, slots=True)
class Write:
    """`value` replaces the bits from `offset` up of a location, or of an operand's location."""

    target: str | int
    offset: int
    value: Expr


@dataclass(frozen=True, slots=True)
class Transfer:
    """A load or a store. A load's value is the variable `loaded`.

    A `mask` has one bit for each of its equal lanes. Those whose bit is clear are not accessed.
    """

    address: Expr
    value: Expr
    mask: Expr | None = None

    @property
    def size(self) -> int:
        return self.value.width // 8

    @property
    def byte_mask(self) -> Expr:
        """One bit for each byte."""
        if self.mask is None:
            return const(-1, self.size)
        return concat(*(bit.sext(self.size // self.mask.width) for bit in self.mask.lanes(1)[::-1]))

    def blended(self, old: Expr) -> Expr:
        """The value, with `old` in the lanes that are not accessed."""
        if self.mask is None:
            return self.value
        width = self.value.width // self.mask.width
        lanes = map(ite, self.mask.lanes(1), self.value.lanes(width), old.lanes(width))
        return concat(*reversed(list(lanes)))

    @property
    def active_value(self) -> Expr:
        return self.blended(const(0, self.value.width))

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> "Transfer":
        mask = None if self.mask is None else rewrite(self.mask)
        return Transfer(rewrite(self.address), rewrite(self.value), mask)


@dataclass(frozen=True, slots=True)
class Effect:
    """`writes` happen in order, which matters when two operands are the same register."""

    writes: tuple[Write, ...] = ()
    load: Transfer | None = None
    store: Transfer | None = None
    faults: Expr = FALSE
    jumps: Expr = FALSE

    @property
    def expressions(self) -> list[Expr]:
        loaded = [self.load.address] if self.load else []
        stored = [self.store.address, self.store.value] if self.store else []
        values = (write.value for write in self.writes)
        return [*values, *self.masks, *loaded, *stored, self.faults, self.jumps]

    @property
    def masks(self) -> list[Expr]:
        return [each.mask for each in (self.load, self.store) if each and each.mask is not None]


Place = Parameter | Register | str


class Machine:
    """Records a definition. Reads see the state before the instruction, whatever was written."""

    def __init__(self, *, is_vex: bool = False) -> None:
        self.effect = Effect()
        self.is_vex = is_vex
        self.write_mask = const(-1, 64)
        self._undefined_count = 0

    def __getitem__(self, place: Place) -> Expr:
        if not isinstance(place, Parameter):
            return value_of(_register(place))
        match place.kind:
            case Kind(only=Register() as register):
                return value_of(register)
            case Kind(only=Immediate(value)):
                return const(value, place.width)
            case Kind(category=Category.MEMORY):
                return _repeated(self.load(ADDRESS, place.kind.width), place.kind.copies)
        return place.variable.bits(place.offset, place.width)

    def __setitem__(self, place: Place, value: Expr) -> None:
        target: str | int
        if isinstance(place, Parameter):
            if place.in_memory:
                return self.store(ADDRESS, lift(value, place.width))
            target, general = place.position, place.kind.category is Category.GENERAL
        else:
            place = _register(place)
            target, general = place.location, place.location in GENERAL
        value = lift(value, place.width)
        if general and place.width == 32:
            value = value.zext(64)
        if self.is_vex and place.width >= 128:
            value = value.zext(512)
        writes = (*self.effect.writes, Write(target, place.offset, value))
        self.effect = replace(self.effect, writes=writes)
        return None

    def load(self, address: Expr, width: int) -> Expr:
        value = var(LOADED, width)
        self.effect = replace(self.effect, load=Transfer(address, value))
        return value

    def store(self, address: Expr, value: Expr) -> None:
        self.effect = replace(self.effect, store=Transfer(address, value))

    def mask_access(self, mask: Expr) -> None:
        """Confines the load or the store that is recorded to some of its lanes."""
        load, store = (x and replace(x, mask=mask) for x in (self.effect.load, self.effect.store))
        self.effect = replace(self.effect, load=load, store=store)

    def undefined(self, width: int = 1) -> Expr:
        self._undefined_count += 1
        return var(f"{UNDEFINED_PREFIX}{self._undefined_count - 1}", width)

    def set_flags(self, when: Expr = TRUE, **flags: Expr | int | None) -> None:
        """Flags that are not named keep their values, as all do unless `when` holds."""
        for flag in sorted(flags, key=FLAGS.index):
            value = flags[flag]
            self[flag] = ite(
                when, self.undefined() if value is None else lift(value, 1), self[flag]
            )

    def fault_if(self, condition: Expr) -> None:
        self.effect = replace(self.effect, faults=self.effect.faults | condition)

    def jump_if(self, condition: Expr) -> None:
        self.effect = replace(self.effect, jumps=condition)


def _repeated(value: Expr, copies: int) -> Expr:
    return _repeated(concat(value, value), copies // 2) if copies > 1 else value


def _register(place: Register | str) -> Register:
    return REGISTERS[place] if isinstance(place, str) else place
