"""Symbolic execution of a program without loops: all of its paths at once."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from stoke.isa.bitvector.expr import FALSE, Expr, const, ite, var, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.contract import Contract, MemoryModel
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.effect import UNDEFINED_PREFIX, Transfer, Write, is_undefined
from stoke.isa.forms.operands import Symbol
from stoke.isa.forms.registers import WIDTHS
from stoke.isa.ir.liveness import needed_effects
from stoke.isa.machine.interpreter import Chooser
from stoke.isa.machine.symbolic import execute
from stoke.validate.symbolic.addresses import ENTRY_RSP, Address, Distance
from stoke.validate.symbolic.constants import constant_at, look_up
from stoke.validate.symbolic.history import History
from stoke.validate.symbolic.memory import SymbolicMemory, is_no_higher
from stoke.validate.symbolic.paths import Path, join
from stoke.validate.symbolic.terms import Normalizer

INTERFERENCE_PREFIX = "interference"
_WORK_PER_TURN = 20
_VARIABLE_TIME = re.compile("div|sqrt|pdep|pext")  # spares a look into all other instructions
# The arguments that decide how long an operation takes.
_TIMED = {
    **dict.fromkeys((Op.UDIV, Op.SDIV, Op.FDIV, Op.FSQRT), slice(None)),
    **dict.fromkeys((Op.PDEP, Op.PEXT), slice(1, None)),
}


@dataclass(frozen=True)
class SymbolicAccess:
    """Made if `guard` holds. `turn` counts the ordered accesses before it, if it is one itself."""

    guard: Expr
    address: Address
    size: int
    stored: Expr | None
    turn: Expr | None
    mask: Expr | None = None  # as that of a `Transfer`; `stored` is zero where it is clear

    @property
    def pieces(self) -> list["SymbolicAccess"]:
        """What it touches, as accesses without a mask."""
        if self.mask is None:
            return [self]
        size = self.size // self.mask.width
        return [
            SymbolicAccess(
                self.guard & bit,
                self.address + n * size,
                size,
                None if self.stored is None else self.stored.bits(8 * n * size, 8 * size),
                self.turn,
            )
            for n, bit in enumerate(self.mask.lanes(1))
            if bit is not FALSE
        ]

    @property
    def byte_mask(self) -> Expr:
        return Transfer(self.address.term, const(0, 8 * self.size), self.mask).byte_mask

    @property
    def bytes(self) -> list[tuple[Expr, int, bool]]:
        """The base and the offset of each, and whether it is written."""
        base, start = self.address.base, self.address.offset
        return [(base, start + at, self.stored is not None) for at in range(self.size)]


class Observation(NamedTuple):
    """A term on which the time of an instruction depends."""

    instruction: int
    kind: str
    term: Expr


def undefined_name(index: int, name: str) -> str:
    """The variable for what a `Chooser` would be asked."""
    return f"{UNDEFINED_PREFIX}.{index}.{name}"


def interference_name(turn: int, width: int) -> str:
    """The variable for the bits that an ordered load finds flipped."""
    return f"{INTERFERENCE_PREFIX}.{turn}.{width}"


class Execution:
    """Runs `program`, with a variable for each undefined value unless `choose` picks them.

    The address of a symbol in `private` is unrelated to that of another program's namesake.
    """

    def __init__(
        self,
        program: Program,
        contract: Contract,
        memory: SymbolicMemory,
        choose: Chooser | None = None,
        private: Collection[Symbol] = (),
    ) -> None:
        self.faults = FALSE
        self.accesses: list[SymbolicAccess] = []  # but those to constants at fixed offsets
        self.stack_pointers: list[tuple[Expr, Address]] = []  # each new rsp, after its guard
        self.observations: list[Observation] = []
        self.turns = const(0, 32)
        self.symbols = {
            each.variable: var(each.variable + "'" * (each in private), 64)
            for each in program.symbols
        }
        self.constants = {
            self.symbols[each.variable]: each.data
            for each in program.symbols
            if each.data is not None
        }
        self._program, self._contract, self._choose = program, contract, choose
        self._memory, self._normal = memory, Normalizer()
        self._effects = needed_effects(program, frozenset(contract.live_out))
        if any(
            _timed_operands(x) and not y.writes for x, y in zip(program, self._effects, strict=True)
        ):
            self._effects = [each.effect for each in program]  # an unused result takes time too
        self._end = program.flow.propagate(self._entry(), self._step, partial(join, memory))

    @property
    def footprint(self) -> list[SymbolicAccess]:
        return [piece for access in self.accesses for piece in access.pieces]

    def final(self, location: str, offset: int, width: int) -> Expr:
        return self._normal(self._end[location].bits(offset, width))

    def final_memory(self, address: Address, size: int) -> Expr:
        lost = partial(self._lost_bytes, len(self._program.instructions), address, size)
        return self._normal(self._memory.load(self._end.history, address, size, lost))

    def _entry(self) -> Path:
        return Path({}, self._memory.signal(None, self._memory.height(ENTRY_RSP)))

    def _step(self, index: int, path: Path) -> list[Path | None]:
        """The state on the way to each successor."""

        def read(variable: Expr) -> Expr:
            name = variable.name
            if is_undefined(variable):
                return self._undefined(index, name, variable.width)
            return path[name] if name in WIDTHS else self.symbols[name]

        self._memory.spend(0)
        load = partial(self._load, index, path)
        needed, operands = self._effects[index], _timed_operands(self._program.instructions[index])
        asked = replace(needed, writes=(*needed.writes, *operands)) if operands else needed
        recorded = len(self.accesses)
        effect = execute(asked, read, load, self._normal.build)
        writes, timed = effect.writes[: len(needed.writes)], effect.writes[len(needed.writes) :]
        observed = [("an operand", each.value) for each in timed]
        observed += [("the address", each.address) for each in (effect.load, effect.store) if each]
        observed += [("the mask", each) for each in effect.masks]
        observed += [("the condition", effect.jumps)] * (effect.jumps.op is not Op.CONST)
        self.observations += [Observation(index, *each) for each in observed]
        if effect.faults is not FALSE:
            self.faults |= path.guard & effect.faults
        written = {str(write.target): write.value for write in writes}
        after, history = replace(path, values=path.values | written), path.history
        if effect.store:
            history = self._store(
                after, effect.store.address, self._merged(index, path, effect.store)
            )
        for mask in effect.masks:
            stored = self._normal(effect.store.active_value) if effect.store else None
            made = self.accesses[recorded:]
            self.accesses[recorded:] = [replace(x, stored=stored, mask=mask) for x in made]
        if "rsp" in written:
            self.stack_pointers.append((path.guard, self._memory.addresses.resolve(after["rsp"])))
            if not is_no_higher(self._height(after), self._height(path)):
                history = self._memory.signal(history, self._height(after))
        after = replace(after, history=history)
        is_branch = len(self._program.flow.successors[index]) == 2
        return [after.taking(~effect.jumps), after.taking(effect.jumps)] if is_branch else [after]

    def _undefined(self, index: int, name: str, width: int) -> Expr:
        if self._choose:
            return const(self._choose(index, name), width)
        return var(undefined_name(index, name), width)

    def _lost_bytes(self, index: int, _: Address, size: int) -> list[Expr]:
        return [self._undefined(index, f"stack{offset}", 8) for offset in range(size)]

    def _height(self, path: Path) -> Distance:
        return self._memory.height(self._memory.addresses.resolve(path["rsp"]))

    def _load(self, index: int, path: Path, term: Expr, size: int) -> Expr:
        address = self._memory.addresses.resolve(term)
        data = self.constants.get(address.base, b"")
        if 0 <= address.offset <= len(data) - size:
            return constant_at(data, address.offset, size)
        value = self._memory.load(
            path.history, address, size, partial(self._lost_bytes, index, address, size)
        )
        turn = self._record(path, address, size, None)
        if turn is not None:
            value ^= self._interference(turn, value.width)
        return self._normal(self._looked_up(address, value))

    def _looked_up(self, address: Address, value: Expr) -> Expr:
        addresses = self._memory.addresses
        for symbol in addresses.symbols_in(address):
            if symbol in self.constants:
                start = addresses.resolve(symbol)
                value = look_up(self.constants[symbol], addresses.distance(address, start), value)
        return value

    def _interference(self, turn: Expr, width: int) -> Expr:
        """What another thread or a device may have changed: no load can stand for another."""
        turns = [turn.value] if turn.op is Op.CONST else range(len(self.accesses))
        self._memory.spend(_WORK_PER_TURN * len(turns))
        changed = const(0, width)
        for number in turns:
            changed = ite(turn.eq(number), var(interference_name(number, width), width), changed)
        return changed

    def _merged(self, index: int, path: Path, store: Transfer) -> Expr:
        """What its bytes hold afterwards, also those that a mask leaves as they were."""
        if store.mask is None:
            return store.value
        address = self._memory.addresses.resolve(store.address)
        lost = partial(self._lost_bytes, index, address, store.size)
        return self._normal(
            store.blended(self._memory.load(path.history, address, store.size, lost))
        )

    def _store(self, path: Path, term: Expr, value: Expr) -> History:
        address, size = self._memory.addresses.resolve(term), value.width // 8
        self._record(path, address, size, value)
        store, height = self._memory.store(path.history, address, value), self._height(path)
        ends = (address, address + (size - 1))
        is_safe = all(self._memory.is_exposed(byte, height) is FALSE for byte in ends)
        return store if is_safe else self._memory.signal(store, height)

    def _record(self, path: Path, address: Address, size: int, stored: Expr | None) -> Expr | None:
        turn = None
        if self._contract.memory is MemoryModel.ORDERED and not address.is_slot:
            turn = self.turns
            self.turns += path.guard.zext(turn.width)
        self.accesses.append(SymbolicAccess(path.guard, address, size, stored, turn))
        return turn


def _timed_operands(instruction: Instruction) -> tuple[Write, ...]:
    """As writes to no location, so that they are executed along with the others."""
    if not _VARIABLE_TIME.search(instruction.mnemonic):
        return ()
    nodes = walk(each.value for each in instruction.effect.writes)
    return tuple(
        Write("", 0, x) for node in nodes for x in node.args[_TIMED.get(node.op, slice(0))]
    )
