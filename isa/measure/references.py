"""Where straight-line code loads and stores, found by following copies of pointers.

It is quick, and only guides timing: pointers of different origins are taken to be apart.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.instruction import Instruction
from stoke.isa.forms.operands import Immediate, Memory, Operand
from stoke.isa.forms.registers import FS_BASE, Register
from stoke.isa.forms.roles import Port, roles_of

_Pointer = tuple[Hashable, int]  # a base and an offset


class _Indexed(NamedTuple):
    base: Hashable
    subscript: Hashable
    scale: int


class MemoryReference(NamedTuple):
    """`base` is the name of a register on entry or of a symbol, or else some other value."""

    position: int
    base: Hashable
    offset: int
    size: int
    is_store: bool

    def is_local(self, dead_stack: range) -> bool:
        """`dead_stack` has offsets from rsp on entry. An array on the stack counts as a local."""
        if isinstance(self.base, _Indexed):
            return self.base.base == "rsp"
        return self.base == "rsp" and self.offset in dead_stack


def locations_of(instruction: Instruction, ports: Iterable[Port]) -> list[str]:
    """The registers and flags for which ports of the instruction's form stand."""
    named = (each if isinstance(each, str) else instruction.operands[each] for each in ports)
    return [each.location if isinstance(each, Register) else str(each) for each in named]


def memory_references(code: Iterable[Instruction]) -> Iterator[MemoryReference]:
    values = _Values()
    for position, instruction in enumerate(code):
        effect = instruction.form.effect
        loaded, stored = values.step(position, instruction)
        if effect.load:
            yield MemoryReference(position, *loaded, effect.load.size, is_store=False)
        if effect.store:
            yield MemoryReference(position, *stored, effect.store.size, is_store=True)


class _Values(dict[Hashable, _Pointer]):
    """What each register holds, by its name, and each word of memory, by its address."""

    def __missing__(self, place: Hashable) -> _Pointer:
        return place, 0

    def step(self, position: int, instruction: Instruction) -> tuple[_Pointer, _Pointer]:
        """Returns the addresses from which it would load, and to which it would store."""
        memory, unknown = instruction.memory, (position, 0)
        address = self._address(memory) if memory else self["rsp"]

        def place(operand: Operand) -> Hashable:
            return operand.location if isinstance(operand, Register) else address

        match instruction.mnemonic, instruction.operands:
            case "mov" | "movq" | "vmovq", (to, Register(width=64 | 128) | Memory(64) as source):
                self[place(to)] = self[place(source)]
            case "lea", (Register(width=64) as to, _):
                self[to.location] = address
            case "add" | "sub" as sign, (Register(width=64) as to, Immediate(value)):
                self._move(to.location, signed(value, 64) * (1 if sign == "add" else -1))
            case "and", (Register("rsp"), Immediate(value)):
                self._move("rsp", -(self["rsp"][1] & ~value & 0xFFF))
            case "push", (source,):
                pushed = unknown if isinstance(source, Immediate) else self[place(source)]
                top = self._move("rsp", -8)
                self[top] = pushed
                return address, top
            case "pop", (to,):
                top = self["rsp"]
                self._move("rsp", 8)
                self[place(to)] = self[top]
                return top, address
            case "leave", ():
                address = self["rsp"] = self["rbp"]
                self._move("rsp", 8)
                self["rbp"] = self[address]
            case _:
                for name in locations_of(instruction, roles_of(instruction.form).results):
                    self[name] = (position, name), 0
                if instruction.form.effect.store:
                    self[address] = unknown
        return address, address

    def _move(self, register: str, distance: int) -> _Pointer:
        base, offset = self[register]
        self[register] = base, offset + distance
        return self[register]

    def _address(self, memory: Memory) -> _Pointer:
        base, offset = self[memory.base.location] if memory.base else (None, 0)
        if memory.symbol:
            base = memory.symbol.variable
        if memory.index:
            index, steps = self[memory.index.location]
            base, offset = _Indexed(base, index, memory.scale), offset + steps * memory.scale
        if memory.thread_local:
            base = FS_BASE if base is None else (FS_BASE, base)
        return base, offset + memory.displacement
