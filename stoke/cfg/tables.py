"""Jump tables. Nothing marks a table's end, so it is read for as long as it points at code.

Reading too far only adds places that are taken for entries.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from capstone import x86

from stoke.cfg.steps import Flow, Step
from stoke.isa.code.flow import Edges
from stoke.isa.code.instruction import Instruction
from stoke.isa.forms.registers import GENERAL, Register
from stoke.read.elf.file import Elf
from stoke.read.elf.place import Place

_MOST_ENTRIES = 1 << 16
_POINTER_SIZE, OFFSET_SIZE = 8, 4


@dataclass(frozen=True)
class Table:
    """Its entries are pointers, or else offsets from its own start."""

    place: Place
    entry_size: int
    targets: tuple[Place, ...]


def tables_named_by(elf: Elf, steps: Sequence[Step]) -> dict[Step, Table]:
    """Whatever looks like a table, by the instruction that holds its address."""
    starts = {step: start for step in steps if (start := _table_start(elf, step))}
    places = {place for place, _ in starts.values()}
    tables = {
        (place, size): Table(place, size, tuple(_targets(elf, place, size, places)))
        for place, size in set(starts.values())
    }
    return {step: tables[start] for step, start in starts.items() if tables[start].targets}


def longest_table(elf: Elf, table: Table) -> Table:
    """Read on past the start of the next, so that it surely has all of its entries."""
    return replace(table, targets=tuple(_targets(elf, table.place, table.entry_size, ())))


def _table_start(elf: Elf, step: Step) -> tuple[Place, int] | None:
    if step.mnemonic == "lea" and step.reached:
        return step.reached, OFFSET_SIZE
    if step.mnemonic not in ("jmp", "mov") or step.raw.operands[-1].type != x86.X86_OP_MEM:
        return None
    memory = step.raw.operands[-1].mem
    if memory.base or memory.segment == x86.X86_REG_FS or memory.scale != _POINTER_SIZE:
        return None
    for each in step.relocations:
        return Place(each.symbol.section, each.symbol.address + each.addend), _POINTER_SIZE
    return Place(elf.section_at(memory.disp) if elf.is_linked else None, memory.disp), _POINTER_SIZE


def _targets(elf: Elf, table: Place, size: int, others: Collection[Place]) -> Iterator[Place]:
    section = table.section
    if section is None or not section.is_read_only or not section.address <= table.address:
        return
    end = min(section.end - size + 1, table.address + size * _MOST_ENTRIES)
    relocations = {each.address: each for each in elf.relocations(section, table.address, end)}
    for field in range(table.address, end, size):
        if found := relocations.get(field):
            bias = field - table.address if size == OFFSET_SIZE else 0
            target = Place(found.symbol.section, found.symbol.address + found.addend - bias)
        else:
            value = int.from_bytes(elf.read(section, field, size), "little", signed=True)
            address = value + (table.address if size == OFFSET_SIZE else 0)
            # clang points a case that cannot happen at the end of the function.
            holder = elf.section_at(address - 1) if elf.is_linked else section
            target = Place(holder, address)
        is_next_table = field > table.address and Place(section, field) in others
        if is_next_table or not (target.section and target.section.is_code):
            return
        yield target


class Dispatch:
    """Tells where an indirect jump takes its target from. `backwards` gives the predecessors."""

    def __init__(self, steps: Sequence[Step], backwards: Edges, tables: dict[Step, Table]) -> None:
        self._steps, self._backwards, self._tables = steps, backwards, tables

    def is_through_table(self, index: int) -> bool:
        step = self._steps[index]
        if step.raw.operands[0].type != x86.X86_OP_REG:
            return step in self._tables
        writers = self._writers(index, step.raw.reg_name(step.raw.operands[0].reg))
        return bool(writers) and all(map(self._makes_target, writers))

    def sole_uses(self, index: int) -> list[Step]:
        """The steps that name this jump's tables, unless one loads a pointer that may be kept."""
        step = self._steps[index]
        if step.raw.operands[0].type != x86.X86_OP_REG:
            return [step] if step in self._tables else []
        sums = self._writers(index, step.raw.reg_name(step.raw.operands[0].reg))
        return [each for at in sums for each in self._tables_added(at)]

    def uses(self, index: int) -> list[Step]:
        """All the steps that are seen to name this jump's tables."""
        step = self._steps[index]
        if step.raw.operands[0].type != x86.X86_OP_REG:
            return self.sole_uses(index)
        writers = self._writers(index, step.raw.reg_name(step.raw.operands[0].reg))
        loads = (self._steps[at] for at in writers if self._steps[at].mnemonic == "mov")
        return [*self.sole_uses(index), *(each for each in loads if each in self._tables)]

    def is_through_pointer(self, index: int, *, allows_arrays: bool) -> bool:
        """Whether it goes to an address that was passed, loaded or returned, and not computed."""
        pending, seen = [index], {index}
        while pending:
            step = self._steps[at := pending.pop()]
            is_named = step.mnemonic == "lea" and step.uses_rip
            if step.flow is Flow.CALL or step.mnemonic == "pop" or is_named:
                continue
            if not step.mnemonic.startswith(("jmp", "mov", "cmov")):
                return False
            for operand in step.raw.operands[-2 if step.mnemonic.startswith("cmov") else -1 :]:
                if operand.type == x86.X86_OP_MEM and operand.mem.index and not allows_arrays:
                    return False
                if operand.type == x86.X86_OP_REG:
                    if (name := step.raw.reg_name(operand.reg)) not in GENERAL:
                        return False
                    writers = set(self._writers(at, name)) - seen
                    seen |= writers
                    pending += writers
        return True

    def _makes_target(self, index: int) -> bool:
        """A load of a pointer from a table, or the sum of a table's address and its entry."""
        step = self._steps[index]
        return step in self._tables if step.mnemonic == "mov" else bool(self._tables_added(index))

    def _tables_added(self, index: int) -> list[Step]:
        """The `lea` of each table whose address this step adds."""
        step = self._steps[index]
        if step.mnemonic != "add" or not step.instruction:
            return []
        terms = [each for each in step.instruction.operands if isinstance(each, Register)]
        writers = (self._steps[at] for each in terms for at in self._writers(index, each.location))
        return [each for each in writers if each.mnemonic == "lea" and each in self._tables]

    def _writers(self, index: int, location: str) -> list[int]:
        """The steps whose value of `location` may reach this one."""
        writers, seen, pending = [], set(), list(self._backwards[index])
        while pending:
            if (at := pending.pop()) not in seen:
                seen.add(at)
                if _writes(self._steps[at], location):
                    writers.append(at)
                else:
                    pending += self._backwards[at]
        return writers


def _writes(step: Step, location: str) -> bool:
    instruction: Instruction | None = step.instruction
    if instruction:
        return location in instruction.writes
    if step.flow is Flow.CALL:
        return location == "rax"
    return bool(step.raw.op_str.partition(",")[0] == location) and step.flow is Flow.ON
