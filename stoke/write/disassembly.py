"""A function with its regions replaced, spelled anew from its machine code."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import capstone
from capstone import x86

from stoke.cfg.graph import Cfg, Jump, Rewrites
from stoke.cfg.naming import data_of, destination_of, other_relocations
from stoke.cfg.steps import Step
from stoke.cfg.tables import OFFSET_SIZE
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Symbol
from stoke.read.elf.file import Relocation
from stoke.read.elf.pins import PATCHABLE_ENTRIES
from stoke.read.elf.references import Reference
from stoke.read.function import Platform
from stoke.write.assembly import (
    aligned_lines,
    byte_line,
    code_lines,
    file_text,
    spelled,
    syntax_for,
)
from stoke.write.unwinding import directive

_RIP = re.compile(r"\[rip[^\]]*\]|(?:-?\w+)?\(%rip\)")
_TLS_PADDING = re.compile(rb"\x66(?=\x48\x8d\x3d)|\x66+\x48(?=\xe8|\xff\x15)")
_PORTABLE = {
    f"R_X86_64_{each}" for each in ["32", "32S", "64", "TPOFF32", "DTPOFF32", "TLSDESC_CALL"]
}


class Disassembly:
    def __init__(self, cfg: Cfg, rewrites: Rewrites, syntax: Syntax, prefix: str = ".L") -> None:
        self._prefix = prefix
        self._cfg, self._items = cfg, list(cfg.rewritten(rewrites))
        self._references = dict(self._named_references())
        programs = (item for _, item in self._items if isinstance(item, Program))
        symbols = [symbol for symbol, _ in self._references.values()]
        symbols += (symbol for program in programs for symbol in program.symbols)
        kept = (item for _, item in self._items if isinstance(item, Step))
        filled_in = (each.symbol for step in kept for each in other_relocations(step))
        symbols += (Symbol(each.reference) for each in filled_in if each.name)
        self.symbols = list(dict.fromkeys(symbols))
        self.syntax, self.has_frame = syntax_for(self.symbols, syntax), bool(cfg.frames)
        self._capstone = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        if self.syntax is Syntax.ATT:
            self._capstone.syntax = capstone.CS_OPT_SYNTAX_ATT
        self._labelled = {
            *(cfg.destination(item) for _, item in self._items if isinstance(item, Step)),
            *(item.step for _, item in self._items if isinstance(item, Jump)),
            *(i for step in cfg.tables for i in cfg.cases(step)),
        }

    def listing(self) -> list[str]:
        """For a reader."""
        lines = []
        for index, item in self._items:
            lines += [] if isinstance(item, Jump) else self._label(index)
            lines += [self._text(item)] if isinstance(item, Step) else self._new_lines(index, item)
        return lines

    def file(self, platform: Platform) -> str:
        """For an assembler. Raises `UnsupportedError` if the function cannot leave its file."""
        function, lines = self._cfg.function, self.code()
        if self.has_frame:
            lines = [".cfi_startproc", *lines, ".cfi_endproc"]
        tables = self.tables()
        return file_text(
            function.name, lines, self.syntax, self.symbols, function, platform, tables
        )

    def code(self) -> list[str]:
        """The instructions of `file`, with their labels and unwind directives."""
        cfg = self._cfg
        self._check_movable()
        notes = defaultdict(list)
        for address, note in cfg.notes:
            notes[cfg.index_at.get(address)].append(directive(note))
        lines, is_patch_site = [], False
        for index, item in self._items:
            lines += [] if isinstance(item, Jump) else [*self._label(index), *notes[index]]
            is_patch_site = (
                isinstance(item, Step) and item.is_padding and (item.is_pinned or is_patch_site)
            )
            if isinstance(item, Step) and is_patch_site:
                lines += [*self._patch_record(item), f"{byte_line(item.raw.bytes)} # {item.text}"]
                continue
            if isinstance(item, Step):
                lines += self._exact(item)
            else:
                lines += self._new_lines(index, item, is_aligned=True)
        return lines + self._label(len(cfg.steps))

    def _new_lines(self, index: int, item: Program | Jump, is_aligned: bool = False) -> list[str]:
        if isinstance(item, Jump):
            return [f"{item.mnemonic} {self._prefix}{item.step}"]
        spell = aligned_lines if is_aligned else code_lines
        return spell(item, self.syntax, f"{self._prefix}{index}_")

    def _named_references(self) -> Iterator[tuple[Step, Reference]]:
        cfg = self._cfg
        for _, step in self._items:
            if not isinstance(step, Step):
                continue
            if cfg.cases(step) and step.uses_rip:
                yield step, (Symbol(self._table_label(step)), 0)
            elif step.is_direct and cfg.destination(step) is None:
                yield step, destination_of(cfg.function, step)
            elif step.uses_rip and (reference := data_of(cfg.function, step)):
                yield step, reference

    def _label(self, index: int) -> list[str]:
        return [f"{self._prefix}{index}:"] if index in self._labelled else []

    def _table_label(self, step: Step) -> str:
        return f"{self._prefix}table{self._cfg.tables[step].place.address:x}"

    def _text(self, step: Step) -> str:
        if (index := self._cfg.destination(step)) is not None:
            return f"{step.raw.mnemonic} {self._prefix}{index}"
        if step.is_direct:
            return f"{step.raw.mnemonic} {_sum(self._references[step])}"
        if step.instruction and not (step.is_padding or self._cfg.cases(step)):
            return code_lines(Program((step.instruction,)), self.syntax)[0]
        _, _, mnemonic, operands = next(self._capstone.disasm_lite(bytes(step.raw.bytes), 0))
        if step in self._references:
            name = _sum(self._references[step])
            place = f"{name}(%rip)" if self.syntax is Syntax.ATT else f"[rip+{name}]"
            operands = _RIP.sub(lambda _: place, operands)
        unshown = step.relocations if step not in self._references else ()
        remarks = "".join(f" # {each.kind} {each.symbol.name}".rstrip() for each in unshown)
        return f"{mnemonic} {operands}".strip() + remarks

    def _exact(self, step: Step) -> list[str]:
        """No assembler takes every text that a disassembler prints, but each takes bytes."""
        if step.is_padding:
            return [".p2align 4"] if step.end % 16 == 0 else []
        if step.instruction:
            return [self._text(step)]
        if step.is_direct or step.uses_rip:
            # The linker knows the sequences for thread-local variables by their idle prefixes.
            padding = _TLS_PADDING.match(step.raw.bytes)
            return [*([byte_line(padding[0])] if padding else []), self._text(step)]
        filled_in = (
            f".reloc .-{step.end - each.address}, {each.kind}, "
            + _sum((Symbol(each.symbol.reference), each.addend))
            for each in step.relocations
        )
        return [f"{byte_line(step.raw.bytes)} # {self._text(step)}", *filled_in]

    def _patch_record(self, step: Step) -> list[str]:
        """The entry that `-fpatchable-function-entry` makes for the first of its nops."""
        label = f"{self._prefix}patch{step.address:x}"
        section = f'.pushsection {PATCHABLE_ENTRIES},"awo",@progbits,{label}'
        record = [f"{label}:", section, ".balign 8", f".quad {label}", ".popsection"]
        return record if step.is_pinned else []

    def tables(self) -> Iterator[str]:
        cfg = self._cfg
        tables = {self._table_label(step): cfg.cases(step) for step in cfg.tables}
        for label, cases in tables.items():
            if cases:
                yield from ('.pushsection .rodata.cases,"a",@progbits', ".balign 4", f"{label}:")
                yield from (f".long {self._prefix}{index}-{label}" for index in cases)
                yield ".popsection"

    def _check_movable(self) -> None:
        cfg, function = self._cfg, self._cfg.function
        if any(frame.table for frame in cfg.frames):
            raise UnsupportedError("it has a table of exception handlers")
        # The table that pins an instruction is named as the cause elsewhere.
        if any(not cfg.steps[each].is_pinned for each in cfg.entries_from_outside):
            raise UnsupportedError("other code jumps into it")
        if any(not f.is_usual or f.code.start != function.address for f in cfg.frames):
            raise UnsupportedError("its unwind information is not its own alone")
        for step in cfg.steps:
            is_unnamed = step.uses_rip and step not in self._references and not step.instruction
            is_unnamed |= any(not _is_portable(step, each) for each in other_relocations(step))
            if is_unnamed:
                raise UnsupportedError(f"`{step.text}` holds an address that has no name")
            if cfg.cases(step) and not self._is_whole_table(step):
                raise UnsupportedError(f"the extent of the table at `{step.text}` is unknown")

    def _is_whole_table(self, step: Step) -> bool:
        """What follows our own cases is another table's, if the code checks for their number."""
        cfg = self._cfg
        table, count = cfg.tables[step], len(cfg.cases(step))
        bounds = (
            check.raw.operands[1].imm
            for check, jump in pairwise(cfg.steps)
            if (check.mnemonic, jump.mnemonic) in (("cmp", "ja"), ("cmp", "jbe"))
            and check.raw.operands[1].type == x86.X86_OP_IMM
        )
        return table.entry_size == OFFSET_SIZE and (
            count == len(table.targets) or count - 1 in bounds
        )


def _is_portable(step: Step, relocation: Relocation) -> bool:
    """Whether `.reloc` can ask for it again, after the bytes of the instruction."""
    return bool(relocation.symbol.name) and relocation.kind in _PORTABLE and not step.uses_rip


def _sum(reference: Reference) -> str:
    symbol, offset = reference
    return spelled(symbol) + (f"{offset:+}" if offset else "")
