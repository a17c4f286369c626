"""Each strategy alone, on a target that suits it."""

import pytest

from stoke.search.strategies.algorithm import NewAlgorithm
from stoke.search.strategies.enumeration.strategy import ConeEnumeration
from stoke.search.strategies.mcmc import Optimization, Synthesis
from stoke.search.strategies.merging import Merging
from stoke.search.strategies.packs.strategy import Vectorization
from stoke.search.strategies.windows.strategy import Windows
from support.commands import needs_gcc
from support.searching import context_for, is_proved, job_in_c, job_of, mnemonics, reaches


def test_a_walk_from_the_target():
    job = job_of("lea eax, [rdi-1]; and eax, edi; ret", "u32(u32)")
    assert mnemonics(reaches(job, Optimization, 1)) == ["blsr"]


def test_a_walk_from_nothing():
    average = "mov eax, edi; xor eax, esi; shr eax, 1; and edi, esi; add eax, edi; ret"
    assert reaches(job_of(average, "u32(u32,u32)"), Synthesis, 4)


def test_windows_of_a_long_program():
    step = "lea ecx, [rdi-1]; and edi, ecx; imul edi, esi; "
    job = job_of(step * 20 + "mov eax, edi; ret", "u32(u32,u32)")
    assert reaches(job, Windows, 50, steps=200_000)


@pytest.mark.parametrize(
    ("target", "length"),
    [
        ("sub edi, 77; neg edi; add edi, 1000; not edi; lea eax, [rdi+rsi]; sub eax, 5", 1),
        ("shr edi, 4; mov eax, 0; cmp edi, 1234; setb al; movzx eax, al; and eax, 1", 3),
        ("test edi, 0x900; sete al; test edi, 0x41000; sete cl; and al, cl; movzx eax, al", 3),
    ],
    ids=["sum", "threshold", "mask"],
)
def test_enumeration_solves_for_constants(target, length):
    job = job_of(f"{target}; ret", "u32(u32,u32)")
    assert reaches(job, ConeEnumeration, length, rounds=30, steps=4000)


@needs_gcc
def test_another_algorithm_for_a_part():
    source = """unsigned f(unsigned x, unsigned y) {
        x ^= x >> 16; x ^= x >> 8; x ^= x >> 4; x ^= x >> 2; x ^= x >> 1;
        return (x & 1) * 77 + y * y; }"""
    assert "popcnt" in mnemonics(reaches(job_in_c(source), NewAlgorithm, 6))


@needs_gcc
@pytest.mark.parametrize(
    ("kind", "count", "lane", "march", "length", "wanted"),
    [
        ("int", 4, "x[@] > y[@] ? x[@] : y[@]", "x86-64-v3", 3, "vpmaxsd"),
        ("short", 8, "x[@] + a", "x86-64", 6, "paddw"),
        ("unsigned", 8, "(x[@] >> 3) + y[@]", "x86-64-v3", 5, "vzeroupper"),
        ("float", 4, "x[@] * y[@]", "x86-64-v3", 3, "vmulps"),
        ("long", 2, "x[@] ^ 0x55", "x86-64-v3", 3, "vpxor"),
    ],
)
def test_adjacent_scalars_become_vectors(kind, count, lane, march, length, wanted):
    results = "".join(f"{kind} r@ = {lane};".replace("@", str(n)) for n in range(count))
    stores = "".join(f"x[{n}] = r{n};" for n in range(count))
    source = f"void f({kind} *x, {kind} *y, {kind} a) {{ {results} {stores} }}"
    program = reaches(job_in_c(source, march=march), Vectorization, length, steps=150_000)
    assert wanted in mnemonics(program)


def test_values_that_are_equal_are_computed_once():
    both = "mov eax, edi; or eax, esi; mov ecx, edi; and ecx, esi; add eax, ecx; add edi, esi; "
    job = job_of(both + "imul eax, edi; ret", "u32(u32,u32)")
    context = context_for(job)
    (merged,) = Merging(context).propose(context.state.target, 0)
    assert merged.length <= 3
    assert is_proved(context.state, merged.program)


def test_a_shuffle_gets_a_constant_of_its_own():
    swap = "vpsrlw xmm1, xmm0, 8; vpsllw xmm0, xmm0, 8; vpor xmm0, xmm0, xmm1; ret"
    program = reaches(job_of(swap, "v128(v128)"), Synthesis, 1)
    assert [each.data for each in program.symbols] == [bytes(n ^ 1 for n in range(16))]


def test_a_near_miss_gets_its_special_case():
    """A shift by the count of leading zeros is wrong for zero alone."""
    smear = "".join(f"mov rax, rdi; shr rax, {1 << n}; or rdi, rax; " for n in range(6))
    job = job_of(f"{smear} mov rax, rdi; ret", "u64(u64)")
    assert reaches(job, ConeEnumeration, 5, steps=150_000)


def test_windows_that_leave_nothing():
    job = job_of("imul edi, edi; add esi, edi; xor edx, esi; neg edx; not edi; ret", "void()")
    context = context_for(job)
    rounds = (Windows(context).propose(context.state.target, 200_000) for _ in range(3))
    assert 0 in [each.length for candidates in rounds for each in candidates]


def test_enumeration_with_few_likely_constants():
    target = "mov rax, rdi; shr rax, 32; xor rdi, rax; mov rax, rdi; shr rax, 6; xor rax, rdi; ret"
    job = job_of(target, "u64(u64)")
    context = context_for(job)
    list(ConeEnumeration(context).propose(context.state.target, 1000))
    assert context.counters.enumerated


@needs_gcc
def test_lanes_with_no_vector_form_keep_to_the_budget():
    lane = "a@ = __builtin_popcount(a@ * a@) + (a@ << (a@ & 31));" * 8
    lanes = "".join(f"unsigned a@ = x[@]; {lane}".replace("@", str(n)) for n in range(4))
    job = job_in_c(f"void f(int *x) {{ {lanes} x[0]=a0; x[1]=a1; x[2]=a2; x[3]=a3; }}")
    context = context_for(job)
    for _ in range(4):
        list(Vectorization(context).propose(context.state.target, 20_000))
    assert 0 < context.counters.evaluated < 4 * 6 * 20_000
