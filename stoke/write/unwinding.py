"""Call frame instructions: for a rewrite, as bytes for `.eh_frame`, and as directives.

They come from following where the return address and the callers' registers are at each
instruction, so a rewrite may save and restore those in any order and by any move.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from stoke.isa.bitvector.expr import Expr, var
from stoke.isa.bitvector.operators import Op, signed
from stoke.isa.code.abi import Abi
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.effect import LOADED
from stoke.isa.forms.registers import GENERAL
from stoke.read.elf.frames import ADVANCES, SHORT_ADVANCE

Note = tuple[int, bytes]  # an instruction, after the place from which it holds
_Home = str | int  # a register, or the word that starts this far below the CFA

_NUMBERED = ("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *GENERAL[8:])
_OFFSET, _RESTORE, _UNDEFINED, _REGISTER, _CFA, _CFA_OFFSET = 0x80, 0xC0, 0x07, 0x09, 0x0C, 0x0E
_WITH_NUMBERS = {0x0A: "remember_state", 0x0B: "restore_state", 0x0D: "def_cfa_register"}
_WITH_NUMBERS |= {_CFA: "def_cfa", _CFA_OFFSET: "def_cfa_offset"}
_WITH_NUMBERS |= {_UNDEFINED: "undefined", _REGISTER: "register"}
_WORD = 8


@dataclass(frozen=True)
class _FrameState:
    """The CFA is the caller's `rsp`. `depths` has the registers that point so far below it."""

    depths: Mapping[str, int]
    saved: Mapping[_Home, str]  # the caller's register whose value each place holds

    def after(self, instruction: Instruction, red_zone: int) -> "_FrameState":
        effect, written = instruction.effect, instruction.writes
        depths = {name: each for name, each in self.depths.items() if name not in written}
        saved = {home: each for home, each in self.saved.items() if home not in written}
        source = self._depth(effect.load.address) if effect.load else None
        if effect.store and (slot := self._depth(effect.store.address)) is not None:
            for overlapped in range(slot - effect.store.value.width // 8 + 1, slot + _WORD):
                saved.pop(overlapped, None)
            if (held := self._held(effect.store.value, source)) and slot > 0 and not slot % _WORD:
                saved[slot] = held
        for write in (each for each in effect.writes if each.target in GENERAL):
            if (depth := self._depth(write.value)) is not None:
                depths[str(write.target)] = depth
            if held := self._held(write.value, source):
                saved[write.target] = held
        if instruction.mnemonic in ("pop", "leave") and source is not None:
            saved.pop(source, None)
        if "rsp" in depths:
            deepest = depths["rsp"] + red_zone
            saved = {h: each for h, each in saved.items() if isinstance(h, str) or h <= deepest}
        return _FrameState(depths, saved)

    def __and__(self, other: "_FrameState") -> "_FrameState":
        depths = {
            name: each for name, each in self.depths.items() if other.depths.get(name) == each
        }
        saved = {home: each for home, each in self.saved.items() if other.saved.get(home) == each}
        return _FrameState(depths, saved)

    def home_of(self, register: str, current: _Home | None) -> _Home | None:
        """The stack is preferred, since a rule for it holds longest."""
        homes = [home for home, held in self.saved.items() if held == register]
        slots = [home for home in homes if isinstance(home, int)]
        preferred = (current if current in slots else None, *slots, register, current, *homes)
        return next((home for home in preferred if home in homes), None)

    def _depth(self, address: Expr) -> int | None:
        if address.op in (Op.ADD, Op.SUB):
            base, step = sorted(address.args, key=lambda each: each.op is Op.CONST)
            is_fixed = step.op is Op.CONST and (address.op is Op.ADD or step is address.args[1])
            if is_fixed and (depth := self._depth(base)) is not None:
                return depth + signed(step.value, 64) * (-1 if address.op is Op.ADD else 1)
        return self.depths.get(address.name) if address.op is Op.VAR else None

    def _held(self, value: Expr, source: int | None) -> str | None:
        if value is var(LOADED, 64):
            return None if source is None else self.saved.get(source)
        return self.saved.get(value.name) if value.op is Op.VAR else None


def notes_for(program: Program, abi: Abi) -> list[Note] | None:
    """By index. None if at some instruction no register is a known distance from the CFA."""
    callers = [each.location for each in abi.callee_saved if each.location in GENERAL]
    callers = [name for name in callers if name != "rsp"]
    notes, cfa = list[Note](), ("rsp", _WORD)
    homes: dict[str, _Home | None] = {name: name for name in callers}
    for index, state in sorted(_states(program, callers, abi.red_zone).items()):
        bases = [name for name in ("rsp", cfa[0], *state.depths) if state.depths.get(name, 0) > 0]
        if not bases:
            return None
        if (new := (bases[0], state.depths[bases[0]])) != cfa:
            opcode = [_CFA_OFFSET] if new[0] == cfa[0] else [_CFA, _NUMBERED.index(new[0])]
            notes.append((index, bytes(opcode) + leb(new[1])))
            cfa = new
        for name in callers:
            if (home := state.home_of(name, homes[name])) != homes[name]:
                notes.append((index, _rule(name, home)))
                homes[name] = home
    return notes


def _states(program: Program, callers: list[str], red_zone: int) -> dict[int, _FrameState]:
    """Before each instruction that can run."""
    count = len(program.instructions)
    states = {0: _FrameState({"rsp": _WORD}, {name: name for name in callers})} if count else {}
    pending = list(states)
    while pending:
        index = pending.pop()
        after = states[index].after(program.instructions[index], red_zone)
        for following in (each for each in program.successors(index) if each < count):
            joined = states[following] & after if following in states else after
            if joined != states.get(following):
                states[following] = joined
                pending.append(following)
    return states


def _rule(register: str, home: _Home | None) -> bytes:
    number = _NUMBERED.index(register)
    if home is None:
        return bytes([_UNDEFINED, number])
    if isinstance(home, int):
        return bytes([_OFFSET | number]) + leb(home // _WORD)
    if home == register:
        return bytes([_RESTORE | number])
    return bytes([_REGISTER, number, _NUMBERED.index(home)])


def frame_instructions(notes: Iterable[Note]) -> bytes:
    """The places are offsets from the function's start."""
    encoded, reached = bytearray(), 0
    for offset, note in notes:
        if 0 < (advance := offset - reached) < SHORT_ADVANCE:
            encoded.append(SHORT_ADVANCE | advance)
        elif advance:
            opcode = next(
                op for op, each in ADVANCES.items() if advance < 256 ** struct.calcsize(each)
            )
            encoded += bytes([opcode]) + struct.pack(ADVANCES[opcode], advance)
        encoded += note
        reached = offset
    return bytes(encoded)


def with_directives(lines: list[str], directives: Iterable[tuple[int, str]]) -> Iterator[str]:
    """Puts each before the instruction of its index."""
    before, index = defaultdict(list), 0
    for place, text in directives:
        before[place].append(text)
    for line in lines:
        if not line.endswith(":"):
            yield from before[index]
            index += 1
        yield line


def with_notes(lines: list[str], notes: list[Note]) -> list[str]:
    return list(with_directives(lines, ((index, directive(note)) for index, note in notes)))


def directive(note: bytes) -> str:
    opcode, numbers = note[0], _numbers(note[1:])
    if opcode in _WITH_NUMBERS:
        return f".cfi_{_WITH_NUMBERS[opcode]} {', '.join(map(str, numbers))}".strip()
    if opcode & 0xC0 == _OFFSET:
        return f".cfi_offset {opcode & 0x3F}, {-_WORD * numbers[0]}"
    if opcode & 0xC0 == _RESTORE:
        return f".cfi_restore {opcode & 0x3F}"
    return ".cfi_escape " + ", ".join(f"{byte:#04x}" for byte in note)


def leb(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + leb(value >> 7)


def _numbers(data: bytes) -> list[int]:
    numbers, value, shift = [], 0, 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(value)
            value = shift = 0
    return numbers
