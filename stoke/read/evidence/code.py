"""Facts about a function's instructions, modelled or not, that need no control-flow graph."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

from stoke.isa.code.abi import SYSV, WIN64
from stoke.isa.code.decode import sweep, translate
from stoke.isa.code.instruction import Instruction
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS
from stoke.read import limits
from stoke.read.function import Function

_ONLY_COMPARES = re.compile(r"cmp|test|bt|stc|clc|cmc|v?u?comis[sd]|v?ptest")
_LOOKED_AT = 64  # instructions after the entry, and before a return


class Line(NamedTuple):
    address: int
    size: int
    mnemonic: str
    operands: str

    @property
    def text(self) -> str:
        return f"{self.mnemonic} {self.operands}".strip()

    @property
    def is_return(self) -> bool:
        return self.mnemonic.endswith("ret")


class MachineCode:
    def __init__(self, function: Function, stated_vector_size: int = 16) -> None:
        self.function, self._stated_vector_size = function, stated_vector_size
        found = islice(sweep(function.code, function.address), limits.INSTRUCTIONS)
        self.lines = [Line(*each) for each in found]
        self.text = "\n".join(each.text for each in self.lines)
        self.returns = [index for index, each in enumerate(self.lines) if each.is_return]

    def search(self, pattern: str) -> bool:
        """In Intel syntax, with one instruction a line."""
        return bool(re.search(pattern, self.text, re.MULTILINE))

    @property
    def last_blocks(self) -> list[list[Line]]:
        """What leads up to each return."""
        bounds = pairwise([0, *self.returns[:_LOOKED_AT]])
        return [self.lines[max(start, stop - _LOOKED_AT) : stop] for start, stop in bounds]

    @cached_property
    def named(self) -> set[str | None]:
        return set(map(location_of, set(re.findall(r"\w+", self.text))))

    @cached_property
    def pushed(self) -> set[str]:
        return {each.operands for each in self.lines if each.mnemonic == "push"}

    @cached_property
    def written(self) -> set[str]:
        """One that is not modelled is taken to write its first operand."""
        found = set[str]()
        for line in self.lines:
            try:
                found |= translate(self.function.disassemble(line.address)).writes
            except UnsupportedError:
                found.add(location_of(line.operands.partition(",")[0]) or "")
        return found

    @property
    def breaks_win64(self) -> bool:
        """Whether it uses rdi or rsi without saving it."""
        return not (self.named - self.pushed).isdisjoint(("rdi", "rsi"))

    @property
    def takes_win64_arguments(self) -> bool:
        """Whether it reads one where Win64 has one, and none in rdi or rsi."""
        is_fed = bool(self.arguments) and self.arguments <= set(WIN64.integer_arguments)
        return is_fed and bool(self.returns) and not self.breaks_win64

    @cached_property
    def arguments(self) -> set[str]:
        """The registers for integer arguments that its first block reads before it writes them."""
        read, written = set[str](), set[str]()
        for each in self._straight(self.lines[:_LOOKED_AT]):
            if each.mnemonic != "push":
                is_partial = each.mnemonic.startswith(("set", "mov")) and each.memory is None
                read |= each.reads - written - (each.writes if is_partial else set())
            written |= each.writes
        return read.intersection(SYSV.integer_arguments)

    @cached_property
    def dereferenced(self) -> set[str]:
        """The registers through whose values on entry its first block reaches memory."""
        origins, found = {name: name for name in GENERAL}, set[str]()
        for each in self._straight(self.lines[:_LOOKED_AT]):
            memory, names = each.memory, [getattr(e, "name", "") for e in each.operands]
            if memory and memory.width and memory.base and memory.base.location in origins:
                found.add(origins[memory.base.location])
            copied = origins.get(names[1]) if each.mnemonic == "mov" and not memory else None
            origins = {name: origin for name, origin in origins.items() if name not in each.writes}
            origins |= {names[0]: copied} if copied else {}
        return found

    @cached_property
    def unread(self) -> set[str]:
        """Where it computes a value, just before it returns, that it has no use for itself."""
        made = (each for each in self.unused if each.mnemonic != "pop")
        return {name for each in made for name in each.writes.difference(FLAGS) or each.writes}

    @cached_property
    def vector_size(self) -> int:
        """The bytes in the widest vector register that its compiler could use, it seems."""
        if "zmm" in self.text:
            return 64
        if self.search("^v"):
            return 32
        # Without AVX a wide vector goes through memory, which takes instructions.
        shown = 16 if "xmm" in self.text or "rax" in self.named else 32
        return shown if "xmm" in self.text else max(shown, self._stated_vector_size)

    @property
    def has_x87(self) -> bool:
        return any(each.mnemonic.startswith("f") for each in self.lines)

    @property
    def may_set_rax(self) -> bool:
        return "rax" in self.named or self.search("^(call|jmp) ")

    def uses_red_zone(self, *, may_index: bool) -> bool:
        """Whether it addresses memory below rsp, through that or through a copy of it.

        An index may bring a negative displacement back into the frame, so that is no proof.
        """
        index = r"(?: \+ r[\w*]+)?" if may_index else ""
        depths: dict[str, int] = {}  # how far rsp has been lowered since each copy was made
        for line in self.lines:
            text, lowered = line.text, 8 * (line.mnemonic == "push")
            if found := re.fullmatch(r"(?:sub rsp, |add rsp, -|lea rsp, \[rsp - )(\w+)\]?", text):
                lowered = _number(found[1])
            elif found := re.search(rf"\[(\w+){index} - (\w+)\]|sub (\w+), (\d\w*)", text):
                base, below = found[1] or found[3], _number(found[2] or found[4])
                if base == "rsp" or below > depths.get(base, below):
                    return True
            depths = {name: depth + lowered for name, depth in depths.items()}
            if found := re.fullmatch(r"mov (\w+), rsp", text):
                depths[found[1]] = 0
        return False

    @cached_property
    def unused(self) -> list[Instruction]:
        """Those before a return that have one result, which nothing reads or overwrites."""
        found = []
        for block in self.last_blocks:
            read, written = set[str](), set[str]()
            for each in self._straight(reversed(block)):
                registers = each.writes.difference(FLAGS, ["rsp"])
                has_one = (len(registers) == 1 and not each.effect.store) or _compares(each)
                is_last = not written.issuperset(registers or each.writes)
                if has_one and is_last and each.writes.isdisjoint(read - {"rsp"}):
                    found.append(each)
                read = (read - each.writes) | each.reads
                written |= each.writes
        return found

    def _straight(self, lines: Iterable[Line]) -> Iterator[Instruction]:
        """Up to the first that transfers control, or is not modelled."""
        with suppress(UnsupportedError):
            for line in lines:
                instruction = translate(self.function.disassemble(line.address))
                if instruction.label or line.is_return:
                    return
                yield instruction


def _compares(instruction: Instruction) -> bool:
    return bool(_ONLY_COMPARES.fullmatch(instruction.mnemonic))


def location_of(name: str) -> str | None:
    return REGISTERS[name].location if name in REGISTERS else None


def _number(text: str) -> int:
    """A register may hold any."""
    return int(text, 0) if text[0].isdigit() else 1 << 32
