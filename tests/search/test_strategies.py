"""Each tactic alone, on a target that suits it."""

import pytest

from stoke.search.strategies.cones.strategy import change_algorithm, enumerate_cone
from stoke.search.strategies.packs.strategy import vectorize
from stoke.search.strategies.whole import optimize, synthesize
from stoke.search.strategies.windows import optimize_windows
from support.commands import needs_gcc
from support.searching import bench_for, mnemonics, problem_for, problem_in_c, reaches


def test_a_walk_from_the_target():
    problem = problem_for("lea eax, [rdi-1]; and eax, edi; ret", "u32(u32)")
    assert mnemonics(reaches(problem, optimize, 1)) == ["blsr"]


def test_a_walk_from_nothing():
    average = "mov eax, edi; xor eax, esi; shr eax, 1; and edi, esi; add eax, edi; ret"
    assert reaches(problem_for(average, "u32(u32,u32)"), synthesize, 4)


def test_windows_of_a_long_program():
    step = "lea ecx, [rdi-1]; and edi, ecx; imul edi, esi; "
    problem = problem_for(step * 20 + "mov eax, edi; ret", "u32(u32,u32)")
    assert reaches(problem, optimize_windows, 50, steps=200_000)


@pytest.mark.parametrize(
    ("target", "length"),
    [
        ("sub edi, 77; neg edi; add edi, 1000; not edi; lea eax, [rdi+rsi]; sub eax, 5", 1),
        ("shr edi, 4; mov eax, 0; cmp edi, 1234; setb al; movzx eax, al; and eax, 1", 3),
        ("test edi, 0x900; sete al; test edi, 0x41000; sete cl; and al, cl; movzx eax, al", 3),
        ("mov eax, edi; shr eax, 9; and eax, 0x1c; shr edi, 2; and edi, 3; or eax, edi", 2),
    ],
    ids=["sum", "threshold", "mask", "bit routes"],
)
def test_enumeration_solves_for_constants(target, length):
    problem = problem_for(f"{target}; ret", "u32(u32,u32)")
    assert reaches(problem, enumerate_cone, length, rounds=30, steps=4000)


@needs_gcc
def test_another_algorithm_for_a_part():
    source = """unsigned f(unsigned x, unsigned y) {
        x ^= x >> 16; x ^= x >> 8; x ^= x >> 4; x ^= x >> 2; x ^= x >> 1;
        return (x & 1) * 77 + y * y; }"""
    assert "popcnt" in mnemonics(reaches(problem_in_c(source), change_algorithm, 6))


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
    program = reaches(problem_in_c(source, march=march), vectorize, length, steps=150_000)
    assert wanted in mnemonics(program)


def test_a_shuffle_gets_a_constant_of_its_own():
    swap = "vpsrlw xmm1, xmm0, 8; vpsllw xmm0, xmm0, 8; vpor xmm0, xmm0, xmm1; ret"
    program = reaches(problem_for(swap, "v128(v128)"), synthesize, 1)
    assert [each.data for each in program.symbols] == [bytes(n ^ 1 for n in range(16))]


def test_a_near_miss_gets_its_special_case():
    """A shift by the count of leading zeros is wrong for zero alone."""
    smear = "".join(f"mov rax, rdi; shr rax, {1 << n}; or rdi, rax; " for n in range(6))
    problem = problem_for(f"{smear} mov rax, rdi; ret", "u64(u64)")
    assert reaches(problem, enumerate_cone, 5, steps=150_000)


def test_windows_that_leave_nothing():
    problem = problem_for(
        "imul edi, edi; add esi, edi; xor edx, esi; neg edx; not edi; ret", "void()"
    )
    bench = bench_for(problem)
    parent = problem.find_of(problem.target, bench.slots_for(problem.target), "target")
    assert [len(slots) for slots in optimize_windows(bench, parent, 200_000)] == [0]


def test_enumeration_with_few_likely_constants():
    target = "mov rax, rdi; shr rax, 32; xor rdi, rax; mov rax, rdi; shr rax, 6; xor rax, rdi; ret"
    problem = problem_for(target, "u64(u64)")
    bench = bench_for(problem)
    list(enumerate_cone(bench, problem.find_of(problem.target, bench.nothing, "target"), 1000))
    assert bench.enumerator.tried


@needs_gcc
def test_lanes_with_no_vector_form_keep_to_the_budget():
    lane = "a@ = __builtin_popcount(a@ * a@) + (a@ << (a@ & 31));" * 8
    lanes = "".join(f"unsigned a@ = x[@]; {lane}".replace("@", str(n)) for n in range(4))
    problem = problem_in_c(f"void f(int *x) {{ {lanes} x[0]=a0; x[1]=a1; x[2]=a2; x[3]=a3; }}")
    bench, start = bench_for(problem), problem.simplified
    for _ in range(4):
        list(vectorize(bench, problem.find_of(start, bench.slots_for(start), "target"), 20_000))
    assert 0 < bench.part.chain.evaluated < 4 * 6 * 20_000
