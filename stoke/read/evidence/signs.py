"""What a function's own instructions show. Each sign is something that plain C code never does."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import capstone

from stoke.isa.code.abi import SYSV, WIN64
from stoke.isa.code.decode import translate
from stoke.isa.code.instruction import Instruction
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS, VECTOR
from stoke.read import limits
from stoke.read.elf.frames import frames_of
from stoke.read.evidence.findings import Finding, Reliance
from stoke.read.function import Function

_CALLEE_SAVED = frozenset(each.location for each in SYSV.callee_saved)
_SCRATCH = frozenset({*GENERAL, *VECTOR}) - _CALLEE_SAVED - {"rsp"}
_EPILOGUE = re.compile(r"pop .*|leave|(add|lea|mov) rsp, .*|vzeroupper|fldz|fstp .*|emms")
_ZEROING = re.compile(r"vzeroall|(v?p?xor\w*) (?P<register>\w+)(, (?P=register))+")
_PROBE = re.compile(r"^or \w+ ptr \[rsp.*\], 0$|^sub rsp, 0x1000\nmov \w+ ptr \[rsp\], 0$", re.M)
_ONLY_COMPARES = re.compile(r"cmp|test|bt|stc|clc|cmc|v?u?comis[sd]|v?ptest")
_LOOKED_AT = 64  # instructions after the entry, and before a return


class _Line(NamedTuple):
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


class Signs:
    def __init__(self, function: Function) -> None:
        self._function = function
        sweep = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        found = sweep.disasm_lite(function.code, function.address, limits.INSTRUCTIONS)
        self._lines = [_Line(*each) for each in found]
        self._text = "\n".join(each.text for each in self._lines)
        self._returns = [index for index, each in enumerate(self._lines) if each.is_return]

    def hardening(self, results: Collection[str]) -> Iterator[Finding]:
        """`results` are the locations that may hold one."""
        if not self._returns:
            return
        if wiped := sorted(self._zeroed_last() - set(results)):
            yield Finding(Reliance.WIPED_REGISTERS, f"it wipes {wiped[0]}")
        if _PROBE.search(self._text):
            yield Finding(Reliance.FRAME, "it probes the stack")
        # Several are padding.
        if re.search(r"^ret\nint3$(?!\nint3)", self._text, re.M):
            yield Finding(Reliance.FRAME, "it stops speculation past `ret`")
        if self.first_nop > 1 or self._text.startswith("lea rsp, [rsp]\n"):
            yield Finding(Reliance.FRAME, "it starts with room for a patch")

    def callers(self, saved: Collection[str]) -> Iterator[Finding]:
        """`saved` are the locations that its convention has it preserve."""
        pushed = set(re.findall(r"^push (\w+)$", self._text, re.M))
        popped = {name for e in self._unused if e.mnemonic == "pop" for name in e.writes}
        # clang aligns the stack with a push and a pop of rax.
        if extra := sorted((pushed & popped & _SCRATCH) - {"rax", *saved}):
            yield Finding(Reliance.SPARED_REGISTERS, f"it saves {extra[0]} for its caller")

    def own_convention(self, results: Collection[str]) -> Iterator[Finding]:
        """For code of unknown types. `results` are the locations that may hold one anyway."""
        if not self._returns:
            return
        if unread := sorted((self.unread & _SCRATCH) - set(results)):
            yield Finding(Reliance.OWN_CONVENTION, f"it leaves a value in {unread[0]}")
        saved = re.findall(r"^(?:push|mov\w* .*,) (\w+)$", self._text, re.M)
        first = {_location(each.operands.partition(",")[0]) for each in self._lines}
        if lost := sorted(_CALLEE_SAVED.intersection(first).difference(saved)):
            yield Finding(Reliance.OWN_CONVENTION, f"it does not preserve {lost[0]}")
        if not self.unread.isdisjoint(FLAGS):
            yield Finding(Reliance.FLAG_RESULT, "it leaves a comparison in the flags")

    @cached_property
    def may_be_for_windows(self) -> bool:
        """It takes an argument where Win64 has one, and none in rdi or rsi."""
        unsaved = {e for e in ("rdi", "rsi") if e in self._named and f"push {e}" not in self._text}
        is_fed = not self.arguments.isdisjoint(WIN64.integer_arguments)
        return bool(self._returns) and is_fed and not (unsaved or self.arguments & {"rdi", "rsi"})

    @cached_property
    def arguments(self) -> set[str]:
        """The registers for integer arguments that its first block reads before it writes them."""
        read, written = set[str](), set[str]()
        for each in self._straight(self._lines[:_LOOKED_AT]):
            if each.mnemonic != "push":
                is_partial = each.mnemonic.startswith(("set", "mov")) and each.memory is None
                read |= each.reads - written - (each.writes if is_partial else set())
            written |= each.writes
        return read.intersection(SYSV.integer_arguments)

    @cached_property
    def dereferenced(self) -> set[str]:
        """The registers through whose values on entry its first block reaches memory."""
        origins, found = {name: name for name in GENERAL}, set[str]()
        for each in self._straight(self._lines[:_LOOKED_AT]):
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
        made = (each for each in self._unused if each.mnemonic != "pop")
        return {name for each in made for name in each.writes.difference(FLAGS) or each.writes}

    def handlers(self) -> Iterator[Finding]:
        """Without -fnon-call-exceptions, every range in a table of handlers holds a call."""
        elf, section = self._function.elf, self._function.section
        calls = [e.address for e in self._lines if e.mnemonic.endswith(("call", "jmp"))]
        with suppress(InputError):
            frame = frames_of(elf).at(section, self._function.address) if elf and section else None
            for code, pad in frames_of(elf).handlers(frame) if elf and frame else ():
                first = bisect_left(calls, code.start)
                is_ours = code and pad and code.stop <= self._function.end
                if is_ours and not (first < len(calls) and calls[first] in code):
                    yield Finding(Reliance.FAULTS, "it has a handler for code that makes no call")
                    return

    @cached_property
    def vector_size(self) -> int:
        """The bytes in the widest vector register that its compiler could use, it seems."""
        if "zmm" in self._text:
            return 64
        if re.search(r"^v", self._text, re.M):
            return 32
        # Without AVX a wide vector goes through memory, which takes instructions.
        return 16 if "xmm" in self._text or "rax" in self._named else 32

    @property
    def has_x87(self) -> bool:
        return any(each.mnemonic.startswith("f") for each in self._lines)

    @property
    def first_nop(self) -> int:
        """The size of the one that it starts with, or 0."""
        first = next((each for each in self._lines if each.mnemonic != "endbr64"), None)
        return first.size if first and first.mnemonic == "nop" else 0

    @property
    def may_set_rax(self) -> bool:
        return "rax" in self._named or bool(re.search(r"^(call|jmp) ", self._text, re.M))

    @cached_property
    def uses_red_zone(self) -> bool:
        """Whether it addresses memory below rsp, through that or through a copy of it."""
        depths: dict[str, int] = {}  # how far rsp has been lowered since each copy was made
        for line in self._lines:
            text, lowered = line.text, 8 * (line.mnemonic == "push")
            if found := re.fullmatch(r"(?:sub rsp, |add rsp, -|lea rsp, \[rsp - )(\w+)\]?", text):
                lowered = _number(found[1])
            elif found := re.search(r"\[(\w+)(?: \+ r[\w*]+)? - (\w+)\]|sub (\w+), (\d\w*)", text):
                base, below = found[1] or found[3], _number(found[2] or found[4])
                if base == "rsp" or below > depths.get(base, below):
                    return True
            depths = {name: depth + lowered for name, depth in depths.items()}
            if found := re.fullmatch(r"mov (\w+), rsp", text):
                depths[found[1]] = 0
        return False

    @cached_property
    def _named(self) -> set[str | None]:
        return set(map(_location, set(re.findall(r"\w+", self._text))))

    @cached_property
    def _unused(self) -> list[Instruction]:
        """Those before a return that have one result, which nothing reads or overwrites."""
        found = []
        for index in self._returns[:_LOOKED_AT]:
            read, written = set[str](), set[str]()
            for each in self._straight(self._lines[max(0, index - _LOOKED_AT) : index][::-1]):
                registers = each.writes.difference(FLAGS, ["rsp"])
                has_one = (len(registers) == 1 and not each.effect.store) or _compares(each)
                is_last = not written.issuperset(registers or each.writes)
                if has_one and is_last and each.writes.isdisjoint(read - {"rsp"}):
                    found.append(each)
                read = (read - each.writes) | each.reads
                written |= each.writes
        return found

    def _zeroed_last(self) -> set[str]:
        """In the epilogue of any return."""
        zeroed = set()
        for start, stop in pairwise([0, *self._returns]):
            for line in reversed(self._lines[start:stop]):
                if found := _ZEROING.fullmatch(line.text):
                    name = found["register"] or "ymm15"
                    zeroed.add(_location(name) or name)
                elif not _EPILOGUE.fullmatch(line.text):
                    break
        return zeroed

    def _straight(self, lines: Iterable[_Line]) -> Iterator[Instruction]:
        """Up to the first that transfers control, or is not modelled."""
        with suppress(UnsupportedError):
            for line in lines:
                instruction = translate(self._function.disassemble(line.address))
                if instruction.label or line.is_return:
                    return
                yield instruction


def _compares(instruction: Instruction) -> bool:
    return bool(_ONLY_COMPARES.fullmatch(instruction.mnemonic))


def _location(name: str) -> str | None:
    return REGISTERS[name].location if name in REGISTERS else None


def _number(text: str) -> int:
    """A register may hold any."""
    return int(text, 0) if text[0].isdigit() else 1 << 32
