"""A copy of an ELF file with rewrites in the place of the old code. Nothing else in it moves."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from stoke.cfg.graph import Cfg
from stoke.isa.code.abi import Abi
from stoke.isa.code.encode import encode, encode_each
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.read.elf.file import Section
from stoke.read.elf.frames import Frame, frames_of
from stoke.write.unwinding import frame_instructions, notes_for

Edit = tuple[int, bytes]  # an offset in the file, and what goes there

# As Intel's manual recommends them, by length.
_NOPS = "90 6690 0f1f00 0f1f4000 0f1f440000 660f1f440000 0f1f8000000000 0f1f840000000000"
_NOPS += " 660f1f840000000000"
_PADDING = [bytes.fromhex(each) for each in _NOPS.split()]
_IDLE_PREFIX = b"\x2e"  # the segment cs, with which assemblers pad for the same reason
_MOST_IDLE_PREFIXES = 2
_LONGEST_INSTRUCTION = 15
_TRAP = b"\xcc"
_OTHER_UNWIND_TABLES = (".sframe", ".orc_unwind", ".gopclntab")  # which we do not rewrite


@dataclass(frozen=True)
class Slot:
    """The place of some steps: a region, or all of a function."""

    cfg: Cfg
    steps: range
    abi: Abi

    def edits(self, rewrite: Program) -> list[Edit]:
        """Raises `UnsupportedError`, with the reason, if the rewrite cannot go there."""
        pieces, section = self._encoded(rewrite), self.cfg.function.section
        assert section
        start = self._addresses.start
        if not rewrite.is_function:
            return [_edit(section, start, b"".join([*pieces, *self.nops(rewrite)]))]
        code = b"".join(pieces) + _TRAP * self._spare(pieces)
        return [_edit(section, start, code), *self._unwinding(rewrite, pieces)]

    def nops(self, rewrite: Program) -> list[bytes]:
        """Those that run after it, to fill the place."""
        spare = 0 if rewrite.is_function else self._spare(self._encoded(rewrite))
        whole, rest = divmod(spare, len(_PADDING))
        return [_PADDING[-1]] * whole + ([_PADDING[rest - 1]] if rest else [])

    @property
    def _addresses(self) -> range:
        steps = self.cfg.steps
        return range(steps[self.steps.start].address, steps[self.steps.stop - 1].end)

    def _spare(self, pieces: list[bytes]) -> int:
        size, room = sum(map(len, pieces)), len(self._addresses)
        if size > room:
            raise UnsupportedError(f"it does not fit: it takes {size} bytes, and there are {room}")
        return room - size

    def _encoded(self, rewrite: Program) -> list[bytes]:
        addresses = self.cfg.addresses
        if any(symbol not in addresses for symbol in rewrite.symbols):
            raise UnsupportedError("it needs a constant that the file does not have")
        symbols = {symbol.variable: addresses[symbol] for symbol in rewrite.symbols}
        pieces = encode_each(rewrite, self._addresses.start, symbols)
        if rewrite.is_function:
            return pieces
        stretched, address = [], self._addresses.start
        for instruction, count in zip(
            rewrite, _prefixes(rewrite, pieces, self._spare(pieces)), strict=True
        ):
            code = encode(Program((instruction,)), address + count, symbols)
            stretched.append(_IDLE_PREFIX * count + code)
            address += count + len(code)
        return stretched

    def _unwinding(self, rewrite: Program, pieces: list[bytes]) -> Iterator[Edit]:
        notes, elf = notes_for(rewrite, self.abi), self.cfg.function.elf
        if notes == [] and not self.cfg.notes and not _moves_stack(self.cfg):
            return
        if other := next(
            (name for name in _OTHER_UNWIND_TABLES if elf and elf.section_named(name)), None
        ):
            raise UnsupportedError(f"{other} would not describe its use of the stack")
        if not self.cfg.frames:
            return
        offsets, frame = list(accumulate(map(len, pieces), initial=0)), _own_frame(self.cfg)
        encoded = frame_instructions((offsets[index], note) for index, note in notes or [])
        if notes is None or frame is None or len(encoded) > len(frame.instructions):
            raise UnsupportedError(
                "the file's unwind information cannot describe its use of the stack"
            )
        section = frames_of(elf).section if elf else None
        assert section
        yield _edit(
            section, frame.instructions.start, encoded.ljust(len(frame.instructions), b"\0")
        )


def whole_slot(cfg: Cfg, abi: Abi) -> Slot | None:
    """None if something pins a part of it, as a tracer does the nop at its start."""
    first = next((step for step in cfg.steps if step.mnemonic != "endbr64"), cfg.steps[0])
    is_described = not cfg.notes or _own_frame(cfg) is not None
    is_pinned = cfg.entries or cfg.function.pins or cfg.function.relocations or first.is_padding
    if is_pinned or cfg.is_snippet or not (is_described and cfg.extent):
        return None
    return Slot(cfg, cfg.extent, abi)


def patched(image: bytes, edits: list[Edit]) -> bytes:
    copy = bytearray(image)
    for offset, data in edits:
        copy[offset : offset + len(data)] = data
    return bytes(copy)


def _prefixes(rewrite: Program, pieces: list[bytes], spare: int) -> list[int]:
    """How many idle prefixes each instruction takes. Unlike a nop, they cost the CPU no slot."""
    counts = [0] * len(pieces)
    for _ in range(_MOST_IDLE_PREFIXES):
        for index, instruction in enumerate(rewrite):
            has_segment = instruction.memory and instruction.memory.thread_local
            has_room = len(pieces[index]) + counts[index] < _LONGEST_INSTRUCTION
            counts[index] += has_room and not has_segment and sum(counts) < spare
    return counts


def _moves_stack(cfg: Cfg) -> bool:
    code = (step.instruction for step in cfg.steps if step.mnemonic != "ret")
    return any(each and "rsp" in each.writes for each in code)


def _own_frame(cfg: Cfg) -> Frame | None:
    code = range(cfg.function.address, cfg.function.end)
    return next((f for f in cfg.frames if f.is_usual and f.code == code and not f.table), None)


def _edit(section: Section, address: int, data: bytes) -> Edit:
    return section.offset + address - section.address, data
