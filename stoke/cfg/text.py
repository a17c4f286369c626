"""A function in assembler text: the statement of each instruction, and what stands between."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from stoke.cfg.steps import Step
from stoke.read.asm.assembly import BLOCKS
from stoke.read.asm.statements import Statement
from stoke.read.elf.source import AssemblySource
from stoke.read.function import Function

_NUMBERED = re.compile(r"\d+[bf]")
_ALIGNMENTS = (".p2align", ".align", ".balign")
_NOTES = (*_ALIGNMENTS, ".cfi_", ".loc")


class Text:
    """`statement_of` has only the instructions that one plain statement spells, by address."""

    def __init__(self, source: AssemblySource, function: Function, steps: Sequence[Step]) -> None:
        self.statements = source.assembly.for_output
        self._steps, self._lines = steps, source.line_numbers(function)
        self.statement_of = dict(self._pairs())

    @property
    def is_plain(self) -> bool:
        return all(step.is_padding or step.address in self.statement_of for step in self._steps)

    @cached_property
    def local_names(self) -> set[str]:
        def named_by(*directives: str) -> set[str]:
            chosen = (each for each in self.statements if each.operation in directives)
            return {name for each in chosen for name in each.names}

        defined = self._labels | named_by(".local", ".lcomm")
        return defined - named_by(".globl", ".global", ".weak")

    def boundaries(self) -> Iterator[tuple[int, bool]]:
        """The instructions that no region may run into, and whether for unwinding's sake."""
        for address, index in self.statement_of.items():
            between = [each for each in self._before(index) if self._matters(each)]
            if between:
                yield (
                    address,
                    any(each.operation.startswith((".cfi_", ".seh_")) for each in between),
                )

    def entries(self) -> Iterator[int]:
        """The instructions under a label that something names."""
        for address, index in self.statement_of.items():
            if any(self._is_named(each) for each in self._before(index)):
                yield address

    def names_a_label(self, address: int) -> bool:
        """A number that comes from the distance between labels may change with the code."""
        names = self.statements[self.statement_of[address]].names
        return any(name in self._labels or _NUMBERED.fullmatch(name) for name in names)

    def is_self_contained(self, addresses: Sequence[int]) -> bool:
        """Whether only notes, and labels of their own, stand before all of them but the first."""
        if not all(address in self.statement_of for address in addresses):
            return False
        places = [self.statement_of[address] for address in addresses]
        own = Counter(name for place in places for name in self.statements[place].names)
        for statement in (each for place in places[1:] for each in self._before(place)):
            if (label := statement.label) is not None:
                name = label.strip('"')
                if not name.isdecimal() and self._mentions[name] != own[name]:
                    return False
            elif self._matters(statement) and not statement.operation.startswith(_NOTES):
                return False
        return True

    def _before(self, index: int) -> Iterator[Statement]:
        """The statements since the previous instruction."""
        while index and not self.statements[index - 1].is_instruction:
            index -= 1
            yield self.statements[index]

    def _matters(self, statement: Statement) -> bool:
        return statement.label is None or self._is_named(statement)

    def _is_named(self, statement: Statement) -> bool:
        label = statement.label
        return label is not None and (label.isdecimal() or label.strip('"') in self._mentions)

    @cached_property
    def _labels(self) -> set[str]:
        labels = (each.label.strip('"') for each in self.statements if each.label)
        return {".", *(label for label in labels if not label.isdecimal())}

    @cached_property
    def _mentions(self) -> Counter[str]:
        return Counter(name for each in self.statements for name in each.names)

    def _pairs(self) -> Iterator[tuple[int, int]]:
        starts, on_line = sorted(self._lines), defaultdict(list)
        for step in self._steps:
            if position := bisect.bisect_right(starts, step.address):
                on_line[starts[position - 1]].append(step)
        plain = self._plain_statements()
        for start, steps in on_line.items():
            indices = plain.get(self._lines[start], [])
            is_padded = all(step.mnemonic == "nop" for step in steps[len(indices) :])
            is_exact = len(steps) == len(indices) or (indices and self._aligns(indices[-1]))
            if steps[0].address == start and len(steps) >= len(indices) and is_padded and is_exact:
                yield from zip((step.address for step in steps), indices, strict=False)

    def _aligns(self, index: int) -> bool:
        """Whether padding may follow this statement."""
        for following in range(index + 1, len(self.statements)):
            statement = self.statements[following]
            if statement.is_instruction or statement.operation in _ALIGNMENTS:
                return not statement.is_instruction
        return False

    def _plain_statements(self) -> dict[int, list[int]]:
        """The instructions of each line that has no macro or repetition, and stands in none."""
        by_line, spoiled, macros, depth = defaultdict(list), set(), set[str](), 0
        for index, statement in enumerate(self.statements):
            depth += BLOCKS.get(statement.operation, 0)
            if statement.operation == ".macro":
                macros.update(statement.operands.lower().replace(",", " ").split()[:1])
            if depth or statement.operation in macros or statement.operation in BLOCKS:
                spoiled.add(statement.line)
            if statement.is_instruction:
                by_line[statement.line].append(index)
        return {line: indices for line, indices in by_line.items() if line not in spoiled}
