"""Carry-less multiplication, GFNI, AES (FIPS 197) and SHA (FIPS 180)."""

from collections.abc import Callable
from functools import partial, reduce
from operator import xor

from stoke.isa.bitvector.expr import Expr, apply, concat, const, ite
from stoke.isa.bitvector.operators import AES_POLYNOMIAL, Op
from stoke.isa.forms.features import Feature
from stoke.isa.forms.form import Definition
from stoke.isa.semantics.extended.recipes import BW, F, Trait, evex, legacy, vex
from stoke.isa.semantics.vector.families import BINARY, UNARY, by_blocks, by_lanes
from stoke.isa.semantics.vector.lanes import each_lane, join, pick, zeros

_AVX, _AES, _SHA, _GFNI = Feature.AVX, Feature.AES, Feature.SHA, Feature.GFNI
_SHA1_CONSTANTS = 0xCA62C1D6_8F1BBCDC_6ED9EBA1_5A827999


def _on_blocks(
    mnemonic: str, pattern: str, needs: Feature, when_wide: Feature | None = None
) -> Callable[[Definition], Definition]:
    """An instruction on 128 bits, which a later extension repeats on each block of a vector."""

    def register(definition: Definition) -> Definition:
        lanes = {f"v{mnemonic}": 64}
        legacy(pattern, needs, **{mnemonic: 64})(definition)
        vex(pattern, (needs, _AVX), (128,), **lanes)(definition)
        if when_wide:
            vex(pattern, when_wide, (256,), **lanes)(definition)
            evex(pattern, (when_wide, F), Trait.UNMASKED | Trait.NO_BROADCAST, **lanes)(definition)
        return definition

    return register


def _on_bytes(
    mnemonic: str, pattern: str, lane: int, traits: Trait = Trait.NONE
) -> Callable[[Definition], Definition]:
    def register(definition: Definition) -> Definition:
        legacy(pattern, _GFNI, **{mnemonic: lane})(definition)
        vex(pattern, (_GFNI, _AVX), **{f"v{mnemonic}": lane})(definition)
        return evex(pattern, (_GFNI, BW), traits, 8, **{f"v{mnemonic}": lane})(definition)

    return register


def _rotated(x: Expr, left: int) -> Expr:
    return x << left % x.width | x >> -left % x.width


def _product(a: Expr, b: Expr) -> Expr:
    return apply(Op.CLMUL, a.zext(2 * a.width), b.zext(2 * a.width))


@_on_blocks("pclmulqdq", f"{BINARY}, i8", Feature.PCLMUL, Feature.VPCLMULQDQ)
@by_blocks
def multiply_carryless(lane: int, a: Expr, b: Expr, control: Expr) -> Expr:
    """In halves, since no operation is wider than 64 bits."""
    a0, a1 = pick(a, lane, control.bit(0)).lanes(32)
    b0, b1 = pick(b, lane, control.bit(4)).lanes(32)
    middle = _product(a0, b1) ^ _product(a1, b0)
    return concat(_product(a1, b1) ^ middle >> 32, _product(a0, b0) ^ middle << 32)


@_on_bytes("gf2p8mulb", BINARY, 8)
@by_lanes
def multiply_in_field(a: Expr, b: Expr) -> Expr:
    product = _product(a, b)
    for _ in range(2):
        product ^= apply(Op.CLMUL, product >> 8, const(AES_POLYNOMIAL, 16))
    return product.low(8)


def _define_affine(mnemonic: str, before: Callable[[Expr], Expr]) -> None:
    @_on_bytes(mnemonic, f"{BINARY}, i8", 64, Trait.WHOLE)
    @by_blocks
    def transform(lane: int, a: Expr, matrices: Expr, offset: Expr) -> Expr:
        def transform_row(row: Expr, matrix: Expr) -> Expr:
            """The matrix's last byte makes bit 0 of each result."""
            columns = [concat(*(each.bit(n) for each in matrix.lanes(8))) for n in range(8)]
            return join(
                reduce(xor, (ite(before(byte).bit(n), columns[n], 0) for n in range(8))) ^ offset
                for byte in row.lanes(8)
            )

        return each_lane(lane, transform_row, a, matrices)


_inverse = partial(apply, Op.GFINV)
_define_affine("gf2p8affineqb", lambda byte: byte)
_define_affine("gf2p8affineinvqb", _inverse)


def _substituted(byte: Expr) -> Expr:
    return reduce(xor, (_rotated(_inverse(byte), n) for n in range(5))) ^ 0x63


def _unsubstituted(byte: Expr) -> Expr:
    return _inverse(reduce(xor, (_rotated(byte, n) for n in (1, 3, 6))) ^ 0x05)


def _doubled(byte: Expr) -> Expr:
    return byte << 1 ^ byte.sign.sext(8) & AES_POLYNOMIAL


def _mixed(column: Expr) -> Expr:
    rows = column.lanes(8)
    total = reduce(xor, rows)
    return join(x ^ total ^ _doubled(x ^ rows[(n + 1) % 4]) for n, x in enumerate(rows))


def _unmixed(column: Expr) -> Expr:
    rows = column.lanes(8)
    return _mixed(join(x ^ _doubled(_doubled(x ^ rows[n ^ 2])) for n, x in enumerate(rows)))


def _define_round(
    mnemonic: str, turn: int, substitute: Callable[[Expr], Expr], mix: Callable[[Expr], Expr]
) -> None:
    @_on_blocks(mnemonic, BINARY, _AES, Feature.VAES)
    @by_blocks
    def run_round(lane: int, state: Expr, key: Expr) -> Expr:
        cells = state.lanes(8)
        shifted = join(substitute(cells[(n + 4 * turn * (n % 4)) % 16]) for n in range(16))
        return each_lane(lane, xor, each_lane(32, mix, shifted), key)


_define_round("aesenc", 1, _substituted, _mixed)
_define_round("aesenclast", 1, _substituted, lambda column: column)
_define_round("aesdec", -1, _unsubstituted, _unmixed)
_define_round("aesdeclast", -1, _unsubstituted, lambda column: column)


@_on_blocks("aesimc", UNARY, _AES)
@by_blocks
def unmix_columns(_: int, key: Expr) -> Expr:
    return each_lane(32, _unmixed, key)


@_on_blocks("aeskeygenassist", f"{UNARY}, i8", _AES)
@by_blocks
def assist_key_schedule(lane: int, key: Expr, constant: Expr) -> Expr:
    words = (each_lane(8, _substituted, half.high(32)) for half in key.lanes(lane))
    return join(concat(_rotated(word, -8) ^ constant.zext(32), word) for word in words)


def _choice(x: Expr, y: Expr, z: Expr) -> Expr:
    return x & y ^ ~x & z


def _majority(x: Expr, y: Expr, z: Expr) -> Expr:
    return x & y ^ x & z ^ y & z


def _sigma(x: Expr, *right: int, shift: int | None = None) -> Expr:
    rotations = reduce(xor, (_rotated(x, -n) for n in right))
    return rotations if shift is None else rotations ^ x >> shift


@legacy(f"{BINARY}, i8", _SHA, sha1rnds4=32)
@by_blocks
def sha1_rounds(lane: int, state: Expr, message: Expr, stage: Expr) -> Expr:
    """The fifth word of the state has been added to the first of the message."""
    (d, c, b, a), e = state.lanes(lane), zeros(lane)
    constant = pick(const(_SHA1_CONSTANTS, 128), lane, stage)
    for word in reversed(message.lanes(lane)):
        mixed = ite(
            stage.bit(0), b ^ c ^ d, ite(stage.bit(1), _majority(b, c, d), _choice(b, c, d))
        )
        a, b, c, d, e = mixed + _rotated(a, 5) + word + e + constant, a, _rotated(b, 30), c, d
    return join([d, c, b, a])


@legacy(BINARY, _SHA, sha1nexte=32)
@by_blocks
def sha1_next_word(lane: int, state: Expr, message: Expr) -> Expr:
    return message.with_bits(96, message.high(lane) + _rotated(state.high(lane), 30))


@legacy(BINARY, _SHA, sha1msg1=32)
@by_blocks
def sha1_begin_schedule(lane: int, a: Expr, b: Expr) -> Expr:
    return each_lane(lane, xor, a, concat(a.low(64), b.high(64)))


@legacy(BINARY, _SHA, sha1msg2=32)
@by_blocks
def sha1_end_schedule(lane: int, partial_words: Expr, last: Expr) -> Expr:
    words = last.lanes(lane)[2::-1]
    for n, each in enumerate(reversed(partial_words.lanes(lane))):
        words.append(_rotated(each ^ words[n], 1))
    return join(words[:2:-1])


@legacy(f"{BINARY}, <v>", _SHA, sha256rnds2=32)
@by_blocks
def sha256_rounds(lane: int, older: Expr, newer: Expr, message: Expr) -> Expr:
    (h, g, d, c), (f, e, b, a) = older.lanes(lane), newer.lanes(lane)
    for word in message.low(64).lanes(lane):
        shared = _choice(e, f, g) + _sigma(e, 6, 11, 25) + word + h
        h, g, f, e = g, f, e, shared + d
        d, c, b, a = c, b, a, shared + _majority(a, b, c) + _sigma(a, 2, 13, 22)
    return join([f, e, b, a])


@legacy(BINARY, _SHA, sha256msg1=32)
@by_blocks
def sha256_begin_schedule(lane: int, a: Expr, b: Expr) -> Expr:
    following = concat(b.low(lane), a.high(96))
    return each_lane(lane, lambda x, y: x + _sigma(y, 7, 18, shift=3), a, following)


@legacy(BINARY, _SHA, sha256msg2=32)
@by_blocks
def sha256_end_schedule(lane: int, partial_words: Expr, last: Expr) -> Expr:
    words = last.high(64).lanes(lane)
    for n, each in enumerate(partial_words.lanes(lane)):
        words.append(each + _sigma(words[n], 17, 19, shift=10))
    return join(words[2:])
