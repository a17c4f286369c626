"""CRC-32C, with its bits reflected."""

from functools import reduce
from operator import xor

from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.form import WIDE, instruction

_CASTAGNOLI = 0x82F63B78


def _remainder(value: int, steps: int) -> int:
    for _ in range(steps):
        value = value >> 1 ^ _CASTAGNOLI * (value & 1)
    return value


@instruction("crc32", "r, r/m | r, r8/m8", widths=WIDE, needs=Feature.SSE42)
@instruction("crc32", "r, r16/m16", widths=(32,), needs=Feature.SSE42)
def accumulate_crc(m: Machine, dst: Parameter, src: Parameter) -> None:
    """It is linear, so each bit that is shifted out adds a constant of its own."""
    crc, size = m[dst].low(32), src.width
    leaving = m[src] ^ (crc.zext(size) if size > 32 else crc.low(size))
    parts = [leaving.bit(n).sext(32) & _remainder(1, size - n) for n in range(size)]
    m[dst] = reduce(xor, [*parts, crc >> size] if size < 32 else parts).zext(dst.width)
