"""A function with its rewrites, laid out anew at another address.

The old code stays, but for a jump at its entry. Whatever still leads into it, such as the way back
from a cold part, finds the state that it expects there: a rewrite keeps all that is live around it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from stoke.cfg.graph import Cfg, Jump, Rewrites
from stoke.cfg.steps import Flow, Step
from stoke.cfg.tables import OFFSET_SIZE, Dispatch, Table, longest_table
from stoke.isa.code.encode import encode, encode_each, encode_jump, with_displacement
from stoke.isa.code.program import Program
from stoke.read.elf.frames import Frame

JUMP_SIZE = 5
TRAP = b"\xcc"

# As Intel's manual recommends them, by length.
_NOPS = "90 6690 0f1f00 0f1f4000 0f1f440000 660f1f440000 0f1f8000000000 0f1f840000000000"
_NOPS += " 660f1f840000000000"
_PADDING = [bytes.fromhex(each) for each in _NOPS.split()]
_LINE = 64  # of the instruction cache
_LONGEST_ALIGNED_LOOP = 4 * _LINE
_SHORT_JUMP_SIZE = 2
_ENDS = ("jmp", "ret", "ud2", "hlt")
_ONLY_SHORT = ("loop", "jrcxz", "jecxz")


def nops(size: int) -> list[bytes]:
    whole, rest = divmod(size, len(_PADDING))
    return [_PADDING[-1]] * whole + ([_PADDING[rest - 1]] if rest else [])


def jump(origin: int, destination: int) -> bytes:
    return encode_jump("jmp", destination - origin - JUMP_SIZE, is_near=True)


def own_frame(cfg: Cfg) -> Frame | None:
    code = range(cfg.function.address, cfg.function.end)
    return next((each for each in cfg.frames if each.is_usual and each.code == code), None)


def entry_steps(cfg: Cfg) -> list[Step]:
    """Those that the jump to the new code overwrites."""
    steps = cfg.steps[cfg.steps[0].mnemonic == "endbr64" :][:JUMP_SIZE]
    return [each for each in steps if each.address < steps[0].address + JUMP_SIZE]


def obstacle_to_layout(cfg: Cfg) -> str | None:
    function, entry = cfg.function, entry_steps(cfg)
    assert function.elf
    if cfg.is_snippet or (not own_frame(cfg) and (cfg.frames or not function.symbol)):
        return "it is not one whole function"
    if not (cfg.frames or function.elf.section_named(".symtab")):
        return "no table would tell where it ends"
    if not entry or entry[-1].end - entry[0].address < JUMP_SIZE:
        return "it is shorter than a jump"
    if function.pins or function.relocations or entry[0].is_padding:
        return "a tracer or the loader may write to it"
    if any(step.mnemonic.startswith(_ONLY_SHORT) for step in cfg.steps):
        return "it has a jump that cannot be made longer"
    if cfg.tail_calls and cfg.entries_from_outside:
        return "it jumps to its labels by their addresses"
    targets = {*cfg.entries, *map(cfg.destination, cfg.steps)} if cfg.entries else ()
    if any(cfg.index_at[step.address] in targets for step in entry[1:]):
        return "a jump lands in its first bytes"
    return None


@lru_cache(maxsize=64)
def copied_tables(cfg: Cfg) -> dict[Step, Table]:
    """The jump tables that lead into the new code, by the step that names each."""
    function, dispatch = cfg.function, Dispatch(cfg.steps, cfg.flow.predecessors, cfg.tables)
    assert function.elf

    def is_read_forwards(step: Step) -> bool:
        offsets = function.use_of(step.end - 4).offsets if step.uses_rip else range(1)
        return offsets is not None and offsets.start == 0

    jumps = (index for index, step in enumerate(cfg.steps) if step.flow is Flow.INDIRECT)
    steps = (step for index in jumps for step in dispatch.sole_uses(index))
    tables = {step: cfg.tables[step] for step in steps if is_read_forwards(step)}
    return {
        step: longest_table(function.elf, table)
        for step, table in tables.items()
        if any(map(cfg.holds, table.targets))
    }


@dataclass
class _Piece:
    """`padding` are the nops before it in the old code, and `address` is its new one."""

    item: Step | Program | Jump
    old: int
    padding: list[Step]
    size: int
    address: int = 0
    is_short: bool = False  # a jump whose distance has one byte


class FunctionLayout:
    """`addresses` has where each step went that stays, or that starts a rewrite, by the old one."""

    def __init__(self, cfg: Cfg, rewrites: Rewrites, earliest: int) -> None:
        if whole := next((each for each in rewrites.values() if each.is_function), None):
            rewrites = {range(len(cfg.steps)): whole}
        self._cfg, self._pieces = cfg, list(_pieces(cfg, rewrites))
        self.addresses: dict[int, int] = {}
        while True:  # a jump that grows may push another out of reach
            self._place(earliest + (cfg.function.address - earliest) % _LINE)
            far = [x for x in self._pieces if x.is_short and not -128 <= self._distance(x) < 128]
            for piece in far:
                assert not isinstance(piece.item, Program)
                piece.size += 3 if piece.item.mnemonic == "jmp" else 4
                piece.is_short = False
            if not far:
                break
        self.start = self.addresses[cfg.function.address]
        self.extent = range(self.start, self.addresses[cfg.function.end])

    def code(self, symbols: Mapping[str, int], tables: Mapping[Table, int]) -> bytes:
        """With a last jump, for code that runs on past the function's end."""
        code, copied = bytearray(), copied_tables(self._cfg)
        for piece in self._pieces:
            code += b"".join(nops(piece.address - self.start - len(code)))
            match item := piece.item:
                case Program():
                    code += encode(item, piece.address, symbols)
                case Jump():
                    distance = self._distance(piece)
                    code += encode_jump(item.mnemonic, distance, is_near=not piece.is_short)
                case Step():
                    table = tables[copied[item]] if item in copied else None
                    code += self._moved(piece, item, table)
        return bytes(code) + jump(self.extent.stop, self._cfg.function.end)

    def table(self, table: Table, address: int) -> bytes:
        """A last entry of zero ends it for whoever reads it as we do."""
        cfg, base = self._cfg, address if table.entry_size == OFFSET_SIZE else 0
        cases = {cfg.function.end, *(cfg.steps[index].address for index in cfg.entries)}
        targets = (t.address for t in table.targets)
        entries = [(self.addresses[each] if each in cases else each) - base for each in targets]
        return b"".join(x.to_bytes(table.entry_size, "little", signed=True) for x in (*entries, 0))

    def _place(self, here: int) -> None:
        is_run_into = True
        for piece in self._pieces:
            item = piece.item
            self.addresses |= dict.fromkeys((each.address for each in piece.padding), here)
            if piece.size and not isinstance(item, Jump):
                here += _gap(piece, here, is_run_into)
                here += _loop_gap(item, here) if isinstance(item, Program) else 0
            if not isinstance(item, Jump):
                self.addresses[piece.old] = here
            piece.address, here = here, here + piece.size
            if piece.size:
                is_run_into = isinstance(item, Program) or item.mnemonic not in _ENDS
        self.addresses[self._cfg.function.end] = here

    def _distance(self, piece: _Piece) -> int:
        """Of a jump or a call."""
        cfg, item = self._cfg, piece.item
        assert not isinstance(item, Program)
        index = item.step if isinstance(item, Jump) else cfg.destination(item)
        if index is not None:
            return self.addresses[cfg.steps[index].address] - piece.address - piece.size
        assert isinstance(item, Step) and item.reached
        return item.reached.address - piece.address - piece.size

    def _moved(self, piece: _Piece, step: Step, table: int | None) -> bytes:
        code = bytes(step.raw.bytes)
        if step.is_direct and piece.size > len(code):
            return code[:-2] + encode_jump(step.mnemonic, self._distance(piece), is_near=True)
        if step.is_direct:
            distance = self._distance(piece).to_bytes(step.raw.imm_size, "little", signed=True)
            return code[: -len(distance)] + distance
        if step.reached:
            end = piece.address + piece.size
            return with_displacement(code, (table or step.reached.address) - end, after_modrm=1)
        return code if table is None else with_displacement(code, table, after_modrm=2)


def _pieces(cfg: Cfg, rewrites: Rewrites) -> Iterator[_Piece]:
    padding: list[Step] = []
    for index, item in cfg.rewritten(rewrites):
        old = cfg.steps[index].address
        if isinstance(item, Jump):
            yield _Piece(item, old, [], _SHORT_JUMP_SIZE, is_short=True)
        elif isinstance(item, Program):
            yield _Piece(item, old, padding, len(encode(item)))
        elif item.is_padding and item is not cfg.steps[-1]:
            padding.append(item)
            continue
        else:
            is_short = item.is_direct and item.raw.imm_size == 1
            yield _Piece(item, old, padding, item.raw.size, is_short=is_short)
        padding = []


def _gap(piece: _Piece, address: int, is_run_into: bool) -> int:
    """Code keeps its place in a cache line where that costs nothing, or else its alignment."""
    old, padding = piece.old, piece.padding
    gap, old_gap = (old - address) % _LINE, old - padding[0].address if padding else 0
    if gap <= old_gap or not is_run_into:
        return gap
    return old_gap if old % 8 or not padding else -address % math.gcd(old, 16)


def _loop_gap(rewrite: Program, address: int) -> int:
    """The padding with which its tightest loop spans no more cache lines than it must."""
    jumps = [(x.label.index, at) for at, x in enumerate(rewrite) if x.label and x.label.index <= at]
    starts = list(accumulate(map(len, encode_each(rewrite) if jumps else ()), initial=address))
    loop = min((range(starts[head], starts[at + 1]) for head, at in jumps), key=len, default=None)
    if not loop or len(loop) > _LONGEST_ALIGNED_LOOP:
        return 0
    return -loop.start % _LINE if loop.start % _LINE + (len(loop) - 1) % _LINE >= _LINE else 0
