"""What memory operands name by number: the target's symbols, and a pool of vector constants."""

import threading
from dataclasses import replace

from stoke.isa.bitvector.operators import mask, signed
from stoke.isa.code.constants import constant_operand
from stoke.isa.code.instruction import Instruction
from stoke.isa.compiled.struct import Array, new
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Immediate, Kind, Memory, Symbol
from stoke.search.engine.layout import POOL_SIZE, SPLAT, WORDS, Pool


def words_of(value: int, count: int = WORDS) -> list[int]:
    return [signed(value >> 64 * word, 64) for word in range(count)]


def repeated(value: int, width: int) -> int:
    """A vector with this in every lane."""
    return (value & mask(width)) * (mask(64 * WORDS) // mask(width))


def constant_of(instruction: Instruction) -> int | None:
    """What a vector instruction loads, if that is known."""
    memory, form = instruction.memory, instruction.form
    if not (form.is_vector and form.effect.load and memory and memory.symbol):
        return None
    start, size = memory.displacement, memory.width // 8
    data = (memory.symbol.data or b"")[start : start + size]
    return int.from_bytes(data, "little") if start >= 0 and len(data) == size else None


class Data:
    """Safe to share between threads. Entry 0 of the pool stands for no constant."""

    def __init__(self, symbols: tuple[Symbol, ...] = ()) -> None:
        self.symbols = symbols
        self.pool = new(Pool)
        self.slot_bytes: dict[Instruction, bytes] = {}  # kept here, so that it goes with the pool
        self._values = [0]
        self._entries: dict[int, int] = {}
        self._in_target: dict[tuple[int, int], Memory] = {}
        self._lock = threading.Lock()

    def entry_for(self, value: int) -> int:
        """Raises `UnsupportedError` if the pool is full."""
        with self._lock:
            if value not in self._entries:
                if len(self._values) == POOL_SIZE:
                    raise UnsupportedError(f"the search takes up to {POOL_SIZE} constants")
                self.pool.words[len(self._values)] = words_of(value)
                self._entries[value] = len(self._values)
                self._values.append(value)
            return self._entries[value]

    def entry_read_by(self, instruction: Instruction) -> int:
        """Those that walks make up, without end, stay out of the pool."""
        memory, value = instruction.memory, constant_of(instruction)
        if not (memory and memory.symbol) or value is None:
            return 0
        size = memory.width // 8
        is_aligned = memory.symbol.alignment % size == memory.displacement % size == 0
        if memory.symbol in self.symbols and (is_aligned or size < 16):
            self._in_target[value, memory.width] = memory
        has_immediate = any(isinstance(each, Immediate) for each in instruction.operands)
        is_splat = repeated(value, 64) & mask(memory.width) == value
        return SPLAT if is_splat and not has_immediate else self.entry_for(value)

    def operand(self, slot: Array, kind: Kind) -> Memory:
        """For its constant: the target's own copy where there is one, which a patch can use."""
        entry, word, width = int(slot["constant"]), int(slot["immediate"]), kind.width
        value = (repeated(word, 64) if entry == SPLAT else self._values[entry]) & mask(width)
        memory = self._in_target.get((value, width)) or constant_operand(value, width)
        return replace(memory, copies=kind.copies)
