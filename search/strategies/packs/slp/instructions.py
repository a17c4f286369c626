"""The instructions for a pack: lane operations of one kind, side by side."""

import heapq
from collections.abc import Callable, Sequence

from stoke.isa.bitvector.operators import mask
from stoke.search.strategies.packs.slp.lanes import (
    BITWISE,
    Factored,
    LaneOperation,
    LaneOperator,
    Word,
    constant_word,
    producers_of,
)
from stoke.search.strategies.packs.slp.vectors import (
    XMM,
    YMM,
    Vector,
    VectorTiming,
    constant,
    instruction,
)

Pack = list[LaneOperation | None]
_Timed = tuple[int, bool, Vector]  # when an operand is ready, whether it is subtracted, and itself

_PLAIN = {  # the width of a lane fills in the suffix
    LaneOperator.AND_NOT: "vpandn",
    LaneOperator.MULTIPLY: "vpmulld",
    LaneOperator.MULTIPLY_UNSIGNED: "vpmuludq",
    LaneOperator.MULTIPLY_SIGNED: "vpmuldq",
    LaneOperator.GREATER: "vpcmpgt{}",
    LaneOperator.EQUAL: "vpcmpeq{}",
    LaneOperator.BLEND: "vpblendvb",
}


def results_of(pack: Pack, gather: Callable[[Word], Vector], timing: VectorTiming) -> list[Vector]:
    """`gather` gives a vector of the dwords that it is given."""
    return _Selection(pack, gather, timing).results()


class _Selection:
    def __init__(self, pack: Pack, gather: Callable[[Word], Vector], timing: VectorTiming) -> None:
        self._operations = [each for each in pack if each]
        self._opcode, self._width = self._operations[0].opcode, self._operations[0].width
        in_xmm = 128 // self._width
        self._size = YMM if any(pack[in_xmm:]) else XMM
        self._pack, self._gather = pack if self._size == YMM else pack[:in_xmm], gather
        self._constants = [each.constant if each else None for each in self._pack]
        self._timing = timing
        self._arity = max(len(each.operands) for each in self._operations)

    def results(self) -> list[Vector]:
        opcode = self._opcode
        if opcode is LaneOperator.SUM or opcode in BITWISE:
            return [self._reduction()]
        operands = [self._operand(slot) for slot in range(self._arity)]
        counts = self._constants
        match opcode:
            case LaneOperator.SHR | LaneOperator.SAR:
                return [
                    self._shift(
                        "vpsrl" if opcode is LaneOperator.SHR else "vpsra", operands[0], counts
                    )
                ]
            case LaneOperator.ROR:
                return [self._rotation(operands[0], counts)]
            case LaneOperator.BUTTERFLY:
                return [self._apply(name, *operands) for name in ("vpadd{}", "vpsub{}")]
            case LaneOperator.ORDER_SIGNED | LaneOperator.ORDER_UNSIGNED if (
                self._width == 32 or self._timing.has_avx512
            ):
                kind = "s{}" if opcode is LaneOperator.ORDER_SIGNED else "u{}"
                return [self._apply(name + kind, *operands) for name in ("vpmin", "vpmax")]
            case LaneOperator.ORDER_SIGNED | LaneOperator.ORDER_UNSIGNED:
                return self._ordered_quadwords(*operands)
        return [self._apply(_PLAIN[opcode], *operands)]

    def _apply(self, mnemonic: str, *args: Vector) -> Vector:
        return instruction(mnemonic.format("d" if self._width == 32 else "q"), self._size, *args)

    def _constant(self, lanes: Sequence[int | None]) -> Vector:
        """A lane that may be anything gets its neighbours' value, so that constants repeat."""
        usual = next(each for each in lanes if each is not None)
        return constant(
            self._timing, [usual if each is None else each for each in lanes], self._width
        )

    def _slot(self, slot: int) -> list[Factored | None]:
        padding = Factored((), 0)
        return [[*each.operands[slot:], padding][0] if each else None for each in self._pack]

    def _operand(self, slot: int, padding: int | None = None) -> Vector:
        anything: Word = (None,) * (self._width // 32)
        pad = anything if padding is None else constant_word(padding, self._width)
        words = (anything if not e else e.word if e.factor else pad for e in self._slot(slot))
        return self._gather(tuple(dword for word in words for dword in word))

    def _shift(self, mnemonic: str, vector: Vector, counts: Sequence[int | None]) -> Vector:
        count, *others = {each for each in counts if each is not None}
        if others:
            return self._apply(mnemonic + "v{}", vector, self._constant(counts))
        if (mnemonic, count) == ("vpsll", 1):  # more ports can add than shift
            return self._apply("vpadd{}", vector, vector)
        name = mnemonic + ("d" if self._width == 32 else "q")
        return instruction(name, self._size, vector, detail=count) if count else vector

    def _rotation(self, vector: Vector, counts: list[int | None]) -> Vector:
        if self._timing.has_avx512:
            return self._shift("vpror", vector, counts)
        size = self._width // 8
        if not any(count % 8 for count in counts if count):
            control = [
                lane * size % 16 + (byte + (count or 0) // 8) % size
                for lane, count in enumerate(counts)
                for byte in range(size)
            ]
            return self._apply("vpshufb", vector, constant(self._timing, control, 8))
        left = self._shift("vpsll", vector, [count and self._width - count for count in counts])
        return self._apply("vpor", self._shift("vpsrl", vector, counts), left)

    def _ordered_quadwords(self, a: Vector, b: Vector) -> list[Vector]:
        compared = [a, b]
        if self._opcode is LaneOperator.ORDER_UNSIGNED:
            signs = self._constant([1 << 63] * len(self._pack))
            compared = [self._apply("vpxor", each, signs) for each in compared]
        is_greater = self._apply("vpcmpgtq", *compared)
        return [self._apply("vpblendvb", *pair, is_greater) for pair in ((a, b), (b, a))]

    def _reduction(self) -> Vector:
        """The two operands that are ready first are combined first."""
        identity = mask(self._width) if self._opcode is LaneOperator.AND else 0
        operands = [t for slot in range(self._arity) if (t := self._timed(slot, identity))]
        if set(self._constants) - {None, identity} or not operands:
            operands.insert(0, (0, False, self._constant(self._constants)))
        heap = [(time, n, minus, vector) for n, (time, minus, vector) in enumerate(operands)]
        heapq.heapify(heap)
        while len(heap) > 1:
            first, second = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(
                heap, (second[0] + 1, second[1], *self._combined(*first[2:], *second[2:]))
            )
        _, _, is_negative, total = heap[0]
        return (
            self._apply("vpsub{}", self._constant([0] * len(self._pack)), total)
            if is_negative
            else total
        )

    def _combined(self, minus_a: bool, a: Vector, minus_b: bool, b: Vector) -> tuple[bool, Vector]:
        if self._opcode is not LaneOperator.SUM:
            return False, self._apply(f"vp{self._opcode.name.lower()}", a, b)
        if minus_a == minus_b:
            return minus_a, self._apply("vpadd{}", a, b)
        return False, self._apply("vpsub{}", *((b, a) if minus_a else (a, b)))

    def _timed(self, slot: int, identity: int) -> _Timed | None:
        operands = self._slot(slot)
        factors = [each and each.factor for each in operands]
        used = {factor for factor in factors if factor}
        if not used:
            return None
        words = (each.word for each in operands if each)
        time = max((each.depth for word in words for each in producers_of(word)), default=0)
        is_negative = max(used) < 0
        if used in ({1}, {-1}):
            return time, is_negative, self._operand(slot, identity)
        vector = self._operand(slot)
        is_shift = all(abs(factor).bit_count() == 1 for factor in used)
        if self._width == 32 and not (is_shift and (is_negative or min(used) > 0)):
            name = "vpsignd" if used == {1, -1} else "vpmulld"
            return time + 1, False, self._apply(name, vector, self._constant(factors))
        counts = [f and abs(f).bit_length() - 1 if f != 0 else self._width for f in factors]
        vector = self._shift("vpsll", vector, counts)
        if min(used) < 0 < max(used):
            signs = self._constant([factor and -(factor < 0) for factor in factors])
            vector = self._apply("vpsubq", self._apply("vpxor", vector, signs), signs)
        return time + 1, is_negative, vector
