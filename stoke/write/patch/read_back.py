"""Whether a patched file holds what was proved, by address. A check raises `ReadBackError`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

import capstone

from stoke.cfg.graph import Jump
from stoke.cfg.steps import Step
from stoke.cfg.tables import OFFSET_SIZE
from stoke.isa.code.decode import CODE_ORIGIN, translate
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import text_of
from stoke.read.comparison import is_same
from stoke.read.elf.catalogue import Catalogue, Extent
from stoke.read.elf.file import Elf
from stoke.read.elf.frames import Frame, frames_of
from stoke.read.elf.references import with_memory
from stoke.read.function import Function
from stoke.write.atomic import ReadBackError
from stoke.write.patch.image import Patch
from stoke.write.patch.layout import copied_tables, own_frame
from stoke.write.unwinding import notes_for

_RIP = re.compile(r"\[rip[^\]]*\]")
_DISPLACEMENT = re.compile(r" \+ 0x\w+\]")


def check_patches(elf: Elf, patches: list[Patch]) -> None:
    catalogue = Catalogue(elf, "")
    for patch in patches:
        old = patch.cfg.function
        assert old.section
        extent = Extent(elf.sections[old.section.index], old.address, old.end)
        if patch.moves and (extent := catalogue.followed(extent)).start == old.address:
            raise ReadBackError(f"the entry of {old.name} does not lead to its new code")
        _ReadBack(patch, elf, extent).check()


class _ReadBack:
    """A position counts the instructions before a place in the function, less any nops."""

    def __init__(self, patch: Patch, elf: Elf, extent: Extent) -> None:
        self._patch, self._cfg, self._elf, self._extent = patch, patch.cfg, elf, extent
        self._wanted: list[Step | Instruction | Jump] = []
        self._old: dict[int, int] = {}  # positions, by address
        self._labels: dict[int, int] = {}  # of the rewrites' jumps, and where they lead
        for index, item in self._cfg.rewritten(patch.rewrites):
            self._old.setdefault(self._cfg.steps[index].address, len(self._wanted))
            self._wanted += self._unpadded(item)
            if item is patch.whole:
                break
        self._old[self._cfg.function.end] = len(self._wanted)

        code = elf.read(extent.section, extent.start, extent.end - extent.start)
        function, address = Function("", elf.name, code, extent.start), extent.start
        self._found: list[capstone.CsInsn] = []
        self._new = {address: 0}
        while address < extent.end and not (patch.whole and len(self._found) == len(self._wanted)):
            raw = function.disassemble(address)
            self._found += [raw] * (raw.mnemonic.rpartition(" ")[2] != "nop")
            self._new[address := address + raw.size] = len(self._found)

    def check(self) -> None:
        for position, (raw, item) in enumerate(zip(self._found, self._wanted, strict=False)):
            if isinstance(item, Step):
                text, is_right = item.text, self._is_kept(raw, item)
            elif isinstance(item, Jump):
                text, goal = item.mnemonic, self._old[self._cfg.steps[item.step].address]
                is_right = raw.mnemonic == text and self._new.get(raw.operands[0].imm) == goal
            else:
                text, is_right = text_of(item), self._is_proved(raw, item, position)
            if not is_right:
                raise ReadBackError(f"`{text}` reads back as `{raw.mnemonic} {raw.op_str}`")
        if len(self._found) != len(self._wanted):
            raise ReadBackError(f"{len(self._wanted)} instructions read back as {len(self._found)}")
        if frame := own_frame(self._cfg):
            self._check_frame(frame)

    def _unpadded(self, item: Step | Program | Jump) -> list[Step | Instruction | Jump]:
        if not isinstance(item, Program):
            return [] if item.mnemonic == "nop" else [item]
        positions = _positions_in(item, len(self._wanted))
        jumps = ((at, each.label) for at, each in enumerate(item))
        self._labels |= {positions[at]: positions[label.index] for at, label in jumps if label}
        return [each for each in item if each.mnemonic != "nop"]

    def _is_kept(self, raw: capstone.CsInsn, step: Step) -> bool:
        table = copied_tables(self._cfg).get(step) if self._patch.moves else None
        if not self._patch.moves or not (table or step.reached):
            return bool(raw.bytes == step.raw.bytes)
        if step.is_direct and step.reached:
            is_inside = self._cfg.holds(step.reached)
            new = raw.operands[0].imm if raw.mnemonic == step.raw.mnemonic else -1
            old = step.reached.address
            return bool(self._new.get(new) == self._old[old] if is_inside else new == old)
        address = _RIP if step.uses_rip else _DISPLACEMENT
        if address.sub("", f"{raw.mnemonic} {raw.op_str}") != address.sub("", step.text):
            return False
        memory = next(each.mem for each in raw.operands if each.type == capstone.CS_OP_MEM)
        reached = memory.disp + (raw.address + raw.size if step.uses_rip else 0)
        if table is None:
            return bool(step.reached and step.reached.address == reached)
        cases = self._cases(reached, table.entry_size, len(table.targets))
        return all(
            new == old.address or self._new.get(new, -1) == self._old.get(old.address)
            for new, old in zip(cases, table.targets, strict=True)
        )

    def _cases(self, address: int, size: int, count: int) -> Iterator[int]:
        data = self._constant_at(address, size * count)
        for start in range(0, size * count, size):
            entry = int.from_bytes(data[start : start + size], "little", signed=True)
            yield entry + (address if size == OFFSET_SIZE else 0)

    def _is_proved(self, raw: capstone.CsInsn, proved: Instruction, position: int) -> bool:
        found = translate(raw)
        if found.label and proved.label:
            if self._new.get(found.label.index) != self._labels[position]:
                return False
            found = replace(found, operands=proved.operands)
        memory, named = found.memory, proved.memory
        if memory and memory.symbol == CODE_ORIGIN and named and (symbol := named.symbol):
            start = memory.displacement - named.displacement
            if start != self._cfg.addresses.get(symbol) and not (
                symbol.data
                and start % symbol.alignment == 0
                and self._constant_at(start, len(symbol.data)) == symbol.data
            ):
                return False
            found = with_memory(found, replace(named, width=memory.width))
        return is_same(*Program((found, proved)).for_cpus_with(frozenset()))

    def _constant_at(self, address: int, size: int) -> bytes:
        section = self._elf.section_at(address)
        return self._elf.read(section, address, size) if section and section.is_read_only else b""

    def _check_frame(self, old: Frame) -> None:
        cfg, extent, whole = self._cfg, self._extent, self._patch.whole
        if not (whole or self._patch.moves):
            return
        assert cfg.function.elf
        frames = frames_of(self._elf)
        new = frames.at(extent.section, extent.start)
        if new is None or new.code != range(extent.start, extent.end):
            raise ReadBackError(f"{cfg.function.name} reads back without its unwind information")
        if whole:
            positions = _positions_in(whole, 0)
            wanted = [(positions[at], note) for at, note in notes_for(whole, self._patch.abi) or []]
        else:
            wanted = [(self._old[at], note) for at, note in cfg.notes]
        found = [(self._new.get(at), note) for at, note in frames.notes(new)]
        handlers = _handlers(self._elf, new, self._new)
        if found != wanted or handlers != _handlers(cfg.function.elf, old, self._old):
            raise ReadBackError(f"the unwind information of {cfg.function.name} reads back changed")


def _positions_in(program: Program, first: int) -> list[int]:
    return list(accumulate((each.mnemonic != "nop" for each in program), initial=first))


def _handlers(elf: Elf, frame: Frame, positions: dict[int, int]) -> list[object]:
    return [
        (positions.get(code.start), positions.get(code.stop), pad and positions.get(pad), action)
        for code, pad, action in (frames_of(elf).handler_table(frame).sites if frame.table else ())
    ]
