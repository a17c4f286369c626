"""Arithmetic on words, in the operations that AVX2 has for lanes."""

from stoke.isa.bitvector.operators import mask
from stoke.search.strategies.packs.slp.lanes import (
    Computed,
    Factored,
    LaneOperation,
    LaneOperator,
    Word,
    constant_word,
)

_MOST_SHIFTS = 3  # in place of a 64-bit multiplication by a constant


def _signed_digits(number: int) -> list[int]:
    """The fewest powers of two, of either sign, that add up to it."""
    digits = []
    while number:
        lowest = number & -number
        digits.append(-lowest if number & 2 * lowest else lowest)
        number -= digits[-1]
    return digits


def operation_on(opcode: LaneOperator, width: int, *words: Word, constant: int = 0) -> Word:
    return LaneOperation(opcode, width, [Factored(word) for word in words], constant).word()


def sum_of(width: int, addends: list[Factored], constant: int = 0) -> Word:
    if not constant and [each.factor for each in addends] == [1]:
        return addends[0].word  # at once, so that a sign extension or an inverse is still seen
    return LaneOperation(LaneOperator.SUM, width, addends, constant & mask(width)).word()


def _is_sign_extended(word: Word) -> bool:
    low, high = word
    if isinstance(high, Computed):
        shift = high.operation
        return (shift.opcode, shift.constant, shift.operands[0].word) == (
            LaneOperator.SAR,
            31,
            (low,),
        )
    return isinstance(low, int) and high == -(low >> 31) & mask(32)


def product_of(a: Word, b: Word) -> list[Factored]:
    """Addends that make up the low bits of the product."""
    if len(a) == 1:
        return [Factored(operation_on(LaneOperator.MULTIPLY, 32, a, b))]
    if (a[1], b[1]) != (0, 0) and _is_sign_extended(a) and _is_sign_extended(b):
        return [
            Factored(operation_on(LaneOperator.MULTIPLY_SIGNED, 64, (a[0], None), (b[0], None)))
        ]
    parts = ((a[0], b[0], 1), (a[1], b[0], 1 << 32), (a[0], b[1], 1 << 32))
    return [
        Factored(operation_on(LaneOperator.MULTIPLY_UNSIGNED, 64, (x, None), (y, None)), factor)
        for x, y, factor in parts
        if 0 not in (x, y)
    ]


def multiple_of(word: Word, factor: int) -> list[Factored]:
    """In 64 bits, a sum has only shifts for factors."""
    digits = _signed_digits(factor)
    if len(word) == 1 or len(digits) == 1:
        return [Factored(word, factor)] if factor else []
    if word[1] != 0 and not _is_sign_extended(word) and len(digits) <= _MOST_SHIFTS:
        return [Factored(word, digit) for digit in digits]
    sign = -1 if factor < 0 and not _is_sign_extended(word) else 1
    product = product_of(word, constant_word(sign * factor, 64))
    return [Factored(each, sign * times) for each, times in product]


def producer_of(word: Word) -> LaneOperation | None:
    """The one whose whole first result it is."""
    first = word[0]
    return (
        first.operation if isinstance(first, Computed) and first.operation.word() == word else None
    )


def inverted_by(word: Word) -> Word | None:
    """Compilers fold an inversion into a constant, which then has mostly ones."""
    xor = producer_of(word)
    if not xor or xor.opcode is not LaneOperator.XOR or 2 * xor.constant.bit_count() <= xor.width:
        return None
    words, rest = [each.word for each in xor.operands], xor.constant ^ mask(xor.width)
    return (
        operation_on(LaneOperator.XOR, xor.width, *words, constant=rest)
        if rest or words[1:]
        else words[0]
    )


def shifted(opcode: LaneOperator, word: Word, count: int) -> Word:
    width = 32 * len(word)
    if count == 32 and opcode is not LaneOperator.SAR:
        return word[1], word[0] if opcode is LaneOperator.ROR else 0
    if opcode is LaneOperator.SAR and width == 64:  # which AVX2 has only for 32 bits
        high = word[1:]
        low = (
            shifted(LaneOperator.SHR, word, count)
            if count < 32
            else shifted(opcode, high, count - 32)
        )
        return low[0], *shifted(opcode, high, min(count, 31))
    return operation_on(opcode, width, word, constant=count) if count else word
