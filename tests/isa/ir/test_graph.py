"""From the target to a graph and back. It is only a guess, but it should be a right one."""

import random

import pytest

from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.expectation import find_violation
from stoke.search.lowering import simplified
from support.commands import needs_gcc
from support.searching import context_for, is_proved, job_in_c, job_of, mnemonics


@pytest.mark.parametrize(
    ("target", "sig", "expected"),
    [
        ("mov [rsp-4], edi; mov eax, [rsp-4]; add eax, esi; ret", "u32(u32,u32)", "lea"),
        ("mov eax, esi; cmp edi, esi; jb a; mov eax, edi; a: ret", "u32(u32,u32)", "cmp cmovb mov"),
        ("shl esi, 2; add esi, edi; add esi, 7; mov eax, esi; ret", "u32(u32,u32)", "lea"),
        ("add rdi, 8; mov ecx, [rdi]; mov eax, esi; xor eax, ecx; ret", "u32(ptr,u32)", "xor mov"),
        ("not edi; and edi, esi; mov eax, edi; ret", "u32(u32,u32)", "andn"),
        ("mov ecx, esi; shl edi, cl; mov eax, edi; ret", "u32(u32,u32)", "shlx"),
        ("mov eax, 3; add eax, 4; imul edi, edi; ret", "u32(u32)", "mov"),
        (
            "movaps [rsp-24], xmm0; addps xmm1, [rsp-24]; movaps xmm0, xmm1; ret",
            "v128(v128,v128)",
            "addps movaps",
        ),
        ("movss [rsp-4], xmm0; mov eax, [rsp-4]; ret", "u32(f32)", "movd"),
    ],
)
def test_simplification(target, sig, expected):
    state = context_for(job_of(target, sig)).state
    assert mnemonics(state.get(simplified)) == expected.split()
    assert is_proved(state, state.get(simplified))


@pytest.mark.parametrize(
    ("target", "sig"),
    [
        ("mov eax, [rdi]; mov [rsi], edx; add edx, eax; mov eax, edx; ret", "u32(ptr,ptr,u32)"),
        ("movups xmm1, [rdi]; paddd xmm0, xmm1; ret", "v128(v128,ptr)"),
        ("add edi, esi; setc al; add edi, edx; adc al, 0; ret", "u8(u32,u32,u32)"),
        ("lea eax, [rdi+rsi]; add rax, rdx; ret", "u64(u64,u64,u64)"),
        ("lea eax, [rdi+4]; mov eax, [rax]; ret", "u32(u64)"),
    ],
    ids=["past a store", "unaligned", "flags", "narrower sum", "narrower address"],
)
def test_fusion_leaves_alone_what_it_would_change(target, sig):
    state = context_for(job_of(target, sig, march="x86-64")).state
    assert is_proved(state, state.get(simplified))


def test_two_results_do_not_overwrite_both_copies_of_a_value():
    target = "lea rax, [rdi+1]; mov rdx, rcx; mulx r8, r9, rsi; "
    target += "".join(f"xor rax, {each}; " for each in ("r8", "r9", "rcx", "rsi", "rdi"))
    state = context_for(job_of(target + "ret", "u64(u64,u64,u64,u64)")).state
    assert is_proved(state, state.get(simplified))


def random_function(rng):
    """With more variables than there are registers."""
    names = [f"v{number}" for number in range(18)]
    kinds = ("unsigned", "unsigned long", "unsigned char", "short")
    lines = [f"{rng.choice(kinds)} {name} = p[{number}] + a;" for number, name in enumerate(names)]
    statements = (
        "{0} += {1} * 4 + 9;",
        "{0} ^= {1} >> ({2} & 7);",
        "{0} = {1} < {2} ? {0} : ~{1} & {2};",
        "if ({1} & 4 && {2} > 5) {0} -= {1};",
        "p[2] += {0};",
    )
    lines += [rng.choice(statements).format(*rng.sample(names, 3)) for _ in range(12)]
    return f"long f(unsigned *p, long a) {{ {' '.join(lines)} return {' ^ '.join(names)}; }}"


@needs_gcc
@pytest.mark.parametrize("march", ["x86-64", "x86-64-v3"])
@pytest.mark.parametrize("seed", range(2))
def test_long_unoptimized_code_keeps_its_meaning(seed, march):
    state = context_for(job_in_c(random_function(random.Random(seed)), march=march)).state
    target, rewrite, contract = state.job.target, state.get(simplified), state.job.contract
    assert not rewrite.has_branches
    assert rewrite.instruction_count < 0.8 * target.instruction_count
    for case in generate_cases(target, contract, 6, seed):
        assert find_violation(target, rewrite, contract, case) is None


@needs_gcc
@pytest.mark.parametrize("cflags", ["-O0", "-O1 -fno-if-conversion"])
def test_a_store_on_every_path_becomes_one(cflags):
    source = """void f(unsigned *p, short *q, unsigned a, unsigned b) {
        if (a > b) { *p += a; *q = 1; }
        else if (a & 1) { *p -= 7; *q = a; }
        else { *p ^= b; *q = b; }
        p[1] = 0; }"""
    state = context_for(job_in_c(source, cflags)).state
    assert state.job.target.has_branches
    assert is_proved(state, state.get(simplified))


def test_a_store_on_one_path_has_no_simplification():
    target = "test esi, esi; je a; mov [rdi], esi; a: ret"
    assert context_for(job_of(target, "void(ptr,u32)")).state.get(simplified) is None
