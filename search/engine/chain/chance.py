"""Random draws, from a multiplicative generator of which only the high bits are used."""

import math

import numpy as np

from stoke.isa.compiled.jit import compiled, count_bits
from stoke.search.engine.chain.locations import low_bits
from stoke.search.engine.layout import (
    MASK_FILE,
    MASK_ROWS,
    REGISTER_ROWS,
    VECTOR_FILE,
    VECTORS,
    Chain,
    Locations,
)

_MULTIPLIER = 0xF1357AEA2E62A9C5 - 2**64  # Steele and Vigna, 2022
_EXPONENTIAL = np.array([-math.log((n + 0.5) / 4096) for n in range(4096)], np.float32)
_SET_BITS = np.array(
    [[*(bit for bit in range(8) if byte >> bit & 1), *[0] * 8][:8] for byte in range(256)], np.int8
).ravel()


@compiled
def below(chain: Chain, limit: int) -> int:
    chain.random_state *= _MULTIPLIER
    return (chain.random_state >> 33 & 0x7FFFFFFF) * limit >> 31


@compiled
def percent(chain: Chain, chance: int) -> bool:
    return below(chain, 100) < chance


@compiled
def exponential(chain: Chain) -> float:
    return float(_EXPONENTIAL[below(chain, 4096)])


@compiled
def registers_in(file: int) -> Locations:
    return REGISTER_ROWS if not file else VECTORS if file == VECTOR_FILE else MASK_ROWS


@compiled
def one_in(chain: Chain, file: int, locations: Locations) -> int:
    """A member of the set that is in this register file; the file's first if there is none."""
    registers = low_bits((locations & registers_in(file)) >> file)
    rank, first = below(chain, count_bits(registers)), file
    while registers >> 16 and rank >= count_bits(registers & 0xFFFF):
        rank, first, registers = rank - count_bits(registers & 0xFFFF), first + 16, registers >> 16
    before = count_bits(registers & 0xFF)
    start, skipped = (8, before) if rank >= before and registers >> 8 != 0 else (0, 0)
    bit: int = _SET_BITS[8 * (registers >> start & 0xFF) + rank - skipped]
    return first + start + bit


@compiled
def file_of(register: int) -> int:
    return VECTOR_FILE if register >= VECTOR_FILE else MASK_FILE * (register >= MASK_FILE)
