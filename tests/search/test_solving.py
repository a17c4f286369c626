"""Constants that no walk would guess, solved for from the test cases."""

import pytest

from stoke.search.strategies.solving.strategy import Solving
from support.commands import needs_gcc
from support.searching import V3, V4, job_in_c, job_of, mnemonics, reaches

BYTES = "typedef unsigned char bytes __attribute__((vector_size(16)));"
WORDS = "typedef unsigned words __attribute__((vector_size(16)));"


def solved(job, length):
    program = reaches(job, Solving, length, rounds=5)
    assert program
    return mnemonics(program)


def test_the_mask_of_a_bit_permutation():
    text = "mov eax, edi; shr eax, 9; and eax, 0x1c; shr edi, 2; and edi, 3; or eax, edi; ret"
    assert solved(job_of(text, "u32(u32,u32)"), 2) == ["mov", "pext"]


def test_the_multiplier_of_a_narrow_division():
    text = "movzx eax, dil; xor edx, edx; mov ecx, 13; div ecx; ret"
    assert "imul" in solved(job_of(text, "u32(u32)"), 3)


def test_the_table_of_ternary_logic():
    text = "vpxor xmm3, xmm0, xmm1; vpor xmm0, xmm3, xmm2; vpand xmm1, xmm3, xmm1"
    (mnemonic,) = solved(
        job_of(f"{text}; vpsubb xmm0, xmm0, xmm1; ret", "v128(v128,v128,v128)", march=V4), 1
    )
    assert mnemonic.startswith("vpternlog")


@needs_gcc
def test_the_matrix_of_an_affine_map_of_bytes():
    source = f"{BYTES} bytes f(bytes x) {{ return x ^ x >> 1 ^ x << 5; }}"
    assert "vgf2p8affineqb" in solved(job_in_c(source, "-O2", f"{V3}+gfni"), 2)


@needs_gcc
def test_the_control_of_a_shuffle():
    source = f"{WORDS} words f(words x) {{ return x << 24 | (x >> 8 & 0xff00); }}"
    assert solved(job_in_c(source, "-O2"), 1) == ["vpshufb"]


@needs_gcc
def test_a_bitwise_crc():
    step = "crc = crc >> 1 ^ (0x82F63B78 & -(crc & 1));"
    source = f"unsigned f(unsigned crc, unsigned char c) {{ crc ^= c; {step * 8} return crc; }}"
    assert "crc32" in solved(job_in_c(source, "-O2"), 4)


@needs_gcc
@pytest.mark.parametrize(
    ("kind", "count", "addend", "mnemonic", "length"),
    [
        ("unsigned char", 32, "a[i]", "vpsadbw", 8),
        (
            "unsigned char",
            16,
            "(unsigned char)(a[i] > b[i] ? a[i] - b[i] : b[i] - a[i])",
            "vpsadbw",
            6,
        ),
        ("short", 8, "a[i]", "vpmaddwd", 7),
    ],
)
def test_a_sum_over_lanes(kind, count, addend, mnemonic, length):
    loop = f"for (int i = 0; i < {count}; i++) sum += {addend};"
    source = f"int f({kind} *a, {kind} *b) {{ int sum = 0; {loop} return sum; }}"
    assert mnemonic in solved(job_in_c(source, "-O3"), length)
