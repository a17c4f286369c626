"""Whether a rewrite goes into the bytes of the old code, or its function has to move."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from stoke.cfg.graph import Cfg, jumps_of
from stoke.isa.code.abi import Abi
from stoke.isa.code.constants import PRIVATE_CONSTANT
from stoke.isa.code.encode import encode, encode_each, encode_jump
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Symbol
from stoke.read.elf.file import Elf, Section
from stoke.read.elf.frames import Frame, frames_of
from stoke.write.patch.frames import FrameTable, handler_table
from stoke.write.patch.layout import TRAP, nops, obstacle_to_layout, own_frame
from stoke.write.patch.segments import Segments
from stoke.write.unwinding import frame_instructions, notes_for

Edit = tuple[int, bytes]  # an offset in the file, and what goes there

_IDLE_PREFIX = b"\x2e"  # the segment cs, with which assemblers pad for the same reason
_MOST_IDLE_PREFIXES = 2
_LONGEST_INSTRUCTION = 15
_NOPS_IN_A_JUMP = 4  # a taken jump costs the front end about a cycle
_OTHER_UNWIND_TABLES = (".sframe", ".orc_unwind", ".gopclntab")  # which we do not rewrite
_UNDESCRIBED = "the file's unwind information cannot describe its use of the stack"


@dataclass(frozen=True)
class PatchSite:
    """The place of some steps: a region, or all of a function."""

    cfg: Cfg
    steps: range
    abi: Abi

    @property
    def most_bytes(self) -> int | None:
        return len(self._addresses) if obstacle_to_growth(self.cfg) else None

    def keeps(self, rewrite: Program) -> bool:
        """Whether the rewrite goes there. Raises `UnsupportedError` if it can go nowhere."""
        anywhere = dict.fromkeys(new_constants(self.cfg, rewrite), self._addresses.start)
        obstacle = obstacle_to_growth(self.cfg)
        try:
            self.edits(rewrite, anywhere)
        except UnsupportedError as error:
            if rewrite.is_function and self.cfg.frames and notes_for(rewrite, self.abi) is None:
                raise UnsupportedError(_UNDESCRIBED) from None
            if obstacle:
                raise UnsupportedError(f"{error}; the code cannot move, as {obstacle}") from None
            return False
        return bool(obstacle) or self._nops_after(rewrite) <= self._nops_to_move

    def overhead(self, rewrite: Program) -> int:
        """In nops: those that fill its place, or the jump to its new one. Raises as `keeps`."""
        return self._nops_after(rewrite) if self.keeps(rewrite) else self._nops_to_move

    def edits(self, rewrite: Program, constants: Mapping[Symbol, int]) -> list[Edit]:
        """Raises `UnsupportedError`, with the reason, if the rewrite cannot go there."""
        symbols = {each.variable: at for each, at in {**constants, **self.cfg.addresses}.items()}
        pieces, section = self._encoded(rewrite, symbols), self.cfg.function.section
        assert section
        start, spare = self._addresses.start, self._spare(pieces)
        if not rewrite.is_function:
            return [edit_of(section, start, b"".join([*pieces, *nops(spare)]))]
        code = b"".join(pieces) + TRAP * spare
        return [edit_of(section, start, code), *self._unwinding(rewrite, pieces)]

    @property
    def _addresses(self) -> range:
        steps = self.cfg.steps
        return range(steps[self.steps.start].address, steps[self.steps.stop - 1].end)

    @property
    def _nops_to_move(self) -> int:
        """What runs in rounds pays for one jump."""
        is_repeated = any(not each.body.isdisjoint(self.steps) for each in self.cfg.flow.loops)
        return 0 if is_repeated else _NOPS_IN_A_JUMP

    def _nops_after(self, rewrite: Program) -> int:
        return 0 if rewrite.is_function else len(nops(self._spare(self._encoded(rewrite, {}))))

    def _spare(self, pieces: list[bytes]) -> int:
        size, room = sum(map(len, pieces)), len(self._addresses)
        if size > room:
            raise UnsupportedError(f"it does not fit: it takes {size} bytes, and there are {room}")
        return room - size

    def _encoded(self, rewrite: Program, symbols: Mapping[str, int]) -> list[bytes]:
        pieces = encode_each(rewrite, self._addresses.start, symbols)
        for mnemonic, step in jumps_of(rewrite):
            left = self.cfg.steps[step].address - self._addresses.start - sum(map(len, pieces))
            size = len(encode_jump(mnemonic, left - 2, is_near=False))
            pieces.append(encode_jump(mnemonic, left - size, is_near=size > 2))
        if rewrite.is_function or rewrite.has_branches or jumps_of(rewrite):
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
        assert elf
        if notes == [] and not self.cfg.notes and not _moves_stack(self.cfg):
            return
        if other := _other_unwind_table(elf):
            raise UnsupportedError(f"{other} would not describe its use of the stack")
        if not self.cfg.frames:
            return
        offsets, frame = list(accumulate(map(len, pieces), initial=0)), _plain_frame(self.cfg)
        encoded = frame_instructions((offsets[index], note) for index, note in notes or [])
        if notes is None or frame is None or len(encoded) > len(frame.instructions):
            raise UnsupportedError(_UNDESCRIBED)
        section = frames_of(elf).section
        assert section
        yield edit_of(
            section, frame.instructions.start, encoded.ljust(len(frame.instructions), b"\0")
        )


def whole_slot(cfg: Cfg, abi: Abi) -> PatchSite | None:
    """None if something pins a part of it, as a tracer does the nop at its start."""
    first = next((step for step in cfg.steps if step.mnemonic != "endbr64"), cfg.steps[0])
    has_handlers = any(frame.table for frame in cfg.frames)
    is_described = not (cfg.notes or has_handlers) or _plain_frame(cfg) is not None
    is_pinned = cfg.entries or cfg.function.pins or cfg.function.relocations or first.is_padding
    if is_pinned or cfg.is_snippet or not (is_described and cfg.extent):
        return None
    return PatchSite(cfg, cfg.extent, abi)


def new_constants(cfg: Cfg, rewrite: Program) -> list[Symbol]:
    """Those that the file has to gain. Raises `UnsupportedError` if it cannot."""
    assert cfg.function.elf
    new = [each for each in rewrite.symbols if each not in cfg.addresses]
    tables = {each.symbol for each in cfg.function.pointers.values()} if new else set()
    for symbol in new:
        if not (symbol.data and symbol.name.startswith(PRIVATE_CONSTANT)) or symbol in tables:
            raise UnsupportedError(f"the address of `{symbol.name}` is not certain")
    if new and (obstacle := _obstacle_to_segments(cfg.function.elf)):
        raise UnsupportedError(f"it needs a constant that the file does not have, and {obstacle}")
    return new


@lru_cache(maxsize=64)
def obstacle_to_growth(cfg: Cfg) -> str | None:
    """Why the function cannot move to a new segment."""
    function, elf = cfg.function, cfg.function.elf
    assert elf
    if cause := _obstacle_to_segments(elf) or obstacle_to_layout(cfg):
        return cause
    offsets = {at: at - function.address for at in (*cfg.index_at, function.end)}
    try:
        if (frame := own_frame(cfg)) and frame.table:
            handler_table(elf, frame, function.address, offsets.__getitem__)
        is_aligned = all(address in offsets for address, _ in cfg.notes)
    except KeyError:
        is_aligned = False
    except UnsupportedError as error:
        return str(error)
    return None if is_aligned else "its unwind information points into an instruction"


def edit_of(section: Section, address: int, data: bytes) -> Edit:
    return section.offset + address - section.address, data


@lru_cache(maxsize=4)
def _obstacle_to_segments(elf: Elf) -> str | None:
    try:
        address = Segments(elf).code_address
        if frames_of(elf).section:
            FrameTable(elf, address)
    except UnsupportedError as error:
        return str(error)
    return (other := _other_unwind_table(elf)) and f"{other} would not describe new code"


def _other_unwind_table(elf: Elf) -> str | None:
    return next((name for name in _OTHER_UNWIND_TABLES if elf.section_named(name)), None)


def _prefixes(rewrite: Program, pieces: list[bytes], spare: int) -> list[int]:
    """How many idle prefixes each instruction takes. Unlike a nop, they cost the CPU no slot."""
    counts = [0] * len(pieces)
    for _ in range(_MOST_IDLE_PREFIXES):
        for index, instruction in enumerate(rewrite):
            has_segment = instruction.memory and instruction.memory.thread_local
            has_room = len(pieces[index]) + counts[index] < _LONGEST_INSTRUCTION
            is_added = spare > 0 and has_room and not has_segment
            counts[index], spare = counts[index] + is_added, spare - is_added
    return counts


def _moves_stack(cfg: Cfg) -> bool:
    code = (step.instruction for step in cfg.steps if step.mnemonic != "ret")
    return any(each and "rsp" in each.writes for each in code)


def _plain_frame(cfg: Cfg) -> Frame | None:
    return frame if (frame := own_frame(cfg)) and not frame.table else None
