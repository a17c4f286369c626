"""The operators of the expression algebra, and what each does to plain integers.

Values are unsigned. Shifts and divisions are total, as in SMT-LIB: a shift by the width or more
shifts everything out, `x / 0` is all ones and `x % 0` is `x`.

A float is its 32 or 64 bits. Float operators round to nearest even and keep denormals, and every
NaN that they give is `ieee.default_nan`: which NaN an instruction passes on is for it to say.
"""

import math
from collections.abc import Callable
from enum import IntEnum, auto
from functools import cache, reduce
from operator import xor

from stoke.isa.bitvector import ieee

AES_POLYNOMIAL = 0x11B


class Op(IntEnum):
    CONST = auto()
    VAR = auto()
    NOT = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    UDIV = auto()
    UREM = auto()
    SDIV = auto()
    SREM = auto()
    SHL = auto()
    LSHR = auto()
    ASHR = auto()
    EQ = auto()
    ULT = auto()
    SLT = auto()
    POPCOUNT = auto()
    CLZ = auto()
    CTZ = auto()
    PDEP = auto()
    PEXT = auto()
    ITE = auto()
    EXTRACT = auto()
    CONCAT = auto()
    ZEXT = auto()
    SEXT = auto()
    FADD = auto()
    FMUL = auto()
    FDIV = auto()
    FSQRT = auto()
    FMA = auto()  # a * b + c, rounded once
    FNEAREST = auto()  # to a whole number, which is still a float
    FFLOOR = auto()
    FRESIZE = auto()  # from 32 bits to 64, or from 64 to 32
    FTOINT = auto()  # toward zero, to 64 bits; the least of those numbers if it is out of range
    ITOF32 = auto()  # from a signed integer
    ITOF64 = auto()
    CLMUL = auto()  # the low half of the carry-less product
    GFINV = auto()  # the inverse of a byte in the field of AES; that of 0 is 0
    # As their namesakes, with a constant as one more argument: see `ieee.Rounding`.
    ROUNDED_FMA = auto()
    ROUNDED_FDIV = auto()
    ROUNDED_FSQRT = auto()
    ROUNDED_FRESIZE = auto()
    ROUNDED_ITOF32 = auto()
    ROUNDED_ITOF64 = auto()


COMMUTATIVE = frozenset({Op.AND, Op.OR, Op.XOR, Op.ADD, Op.MUL, Op.CLMUL, Op.EQ, Op.FADD, Op.FMUL})
COMPARISONS = frozenset({Op.EQ, Op.ULT, Op.SLT})
# For each operator with a directed rounding, the one that rounds to nearest.
TO_NEAREST = {op: Op[op.name.removeprefix("ROUNDED_")] for op in Op if "ROUNDED" in op.name}

_FIXED_WIDTHS = {**dict.fromkeys(COMPARISONS, 1), Op.FTOINT: 64, Op.ITOF32: 32, Op.ITOF64: 64}


def result_width(op: Op, width: int) -> int:
    """For one of `OPERATIONS`, on arguments of this width."""
    op = TO_NEAREST.get(op, op)
    return ieee.other_width(width) if op is Op.FRESIZE else _FIXED_WIDTHS.get(op, width)


def mask(width: int) -> int:
    return (1 << width) - 1


def signed(value: int, width: int) -> int:
    """The low `width` bits of `value`, read as two's complement."""
    half = 1 << width - 1
    return ((value + half) & mask(width)) - half


def _signed_quotient(width: int, a: int, b: int) -> int:
    a, b = signed(a, width), signed(b, width)
    size = abs(a) // abs(b) if b else -1
    return size if (a < 0) == (b < 0) else -size


def _set_bits(value: int) -> list[int]:
    return [bit for bit in range(value.bit_length()) if value >> bit & 1]


def _carryless_product(a: int, b: int) -> int:
    return reduce(xor, (a << bit for bit in _set_bits(b)), 0)


@cache
def byte_inverses() -> tuple[int, ...]:
    powers = [1]  # of x + 1, which are all the bytes but 0
    for _ in range(254):
        product = powers[-1] ^ powers[-1] << 1
        powers.append(product ^ AES_POLYNOMIAL * (product >> 8))
    return (0, *(powers[-powers.index(byte)] for byte in range(1, 256)))


# Each takes the width of its arguments first. The caller cuts the result to size.
ARITHMETIC: dict[Op, Callable[..., int]] = {
    Op.NOT: lambda _, a: ~a,
    Op.AND: lambda _, a, b: a & b,
    Op.OR: lambda _, a, b: a | b,
    Op.XOR: lambda _, a, b: a ^ b,
    Op.ADD: lambda _, a, b: a + b,
    Op.SUB: lambda _, a, b: a - b,
    Op.MUL: lambda _, a, b: a * b,
    Op.UDIV: lambda _, a, b: a // b if b else -1,
    Op.UREM: lambda _, a, b: a % b if b else a,
    Op.SDIV: _signed_quotient,
    Op.SREM: lambda width, a, b: a - b * _signed_quotient(width, a, b),
    Op.SHL: lambda width, a, b: a << min(b, width),
    Op.LSHR: lambda width, a, b: a >> min(b, width),
    Op.ASHR: lambda width, a, b: signed(a, width) >> min(b, width),
    Op.EQ: lambda _, a, b: a == b,
    Op.ULT: lambda _, a, b: a < b,
    Op.SLT: lambda width, a, b: signed(a, width) < signed(b, width),
    Op.POPCOUNT: lambda _, a: a.bit_count(),
    Op.CLZ: lambda width, a: width - a.bit_length(),
    Op.CTZ: lambda width, a: (a & -a).bit_length() - 1 if a else width,
    Op.PDEP: lambda _, a, b: sum((a >> i & 1) << bit for i, bit in enumerate(_set_bits(b))),
    Op.PEXT: lambda _, a, b: sum((a >> bit & 1) << i for i, bit in enumerate(_set_bits(b))),
    Op.CLMUL: lambda _, a, b: _carryless_product(a, b),
    Op.GFINV: lambda _, a: byte_inverses()[a],
}
FLOATING: dict[Op, Callable[..., int]] = {
    Op.FADD: ieee.add,
    Op.FMUL: ieee.multiply,
    Op.FDIV: ieee.divide,
    Op.FSQRT: ieee.square_root,
    Op.FMA: ieee.multiply_add,
    Op.FNEAREST: lambda width, a: ieee.to_whole(width, a, round),
    Op.FFLOOR: lambda width, a: ieee.to_whole(width, a, math.floor),
    Op.FRESIZE: ieee.resize,
    Op.FTOINT: ieee.to_integer,
    Op.ITOF32: lambda width, a: ieee.rounded(32, signed(a, width)),
    Op.ITOF64: lambda width, a: ieee.rounded(64, signed(a, width)),
    Op.ROUNDED_FMA: ieee.multiply_add_directed,
    Op.ROUNDED_FDIV: ieee.divide_directed,
    Op.ROUNDED_FSQRT: ieee.square_root_directed,
    Op.ROUNDED_FRESIZE: ieee.resize_directed,
    Op.ROUNDED_ITOF32: lambda width, a, mode: ieee.directed(32, signed(a, width), mode),
    Op.ROUNDED_ITOF64: lambda width, a, mode: ieee.directed(64, signed(a, width), mode),
}
OPERATIONS = ARITHMETIC | FLOATING
