"""The timing rule, and what else `verify` says beside its verdict."""

import pytest

import stoke
from stoke.validate.verdict import Proved
from support.proofs import pair

PLAIN = "lea eax,[rdi+rsi]; ret"


def leak_of(target, rewrite, sig="u32(u32,u32,ptr)"):
    verdict = pair(target, rewrite, sig).prove()
    assert isinstance(verdict, Proved)
    return verdict.leak


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("test edi,edi; jz .L1; nop; .L1:", "the condition of `je"),
        ("mov eax,esi; xor edx,edx; mov ecx,3; div ecx", "`div ecx` depends on rsi"),
        ("pdep eax,esi,edi", "depends on rdi"),
        ("pext eax,edi,esi", "depends on rsi"),
        ("cvtsi2sd xmm0,edi; sqrtsd xmm0,xmm0", "an operand of `sqrtsd"),
        ("movd xmm0,edi; divps xmm1,xmm0", "an operand of `divps"),
        ("mov [rsp-8],rsi; mov rcx,[rsp-8]; pdep rcx,rax,rcx", "depends on rsi"),
    ],
)
def test_a_new_dependence_of_the_time_is_a_leak_even_if_its_result_is_unused(extra, words):
    assert words in leak_of(PLAIN, f"{extra}; {PLAIN}")


@pytest.mark.parametrize(
    "extra",
    [
        "mov ecx,0xff; pext eax,edi,ecx",
        "mov [rsp-8],rdi; mov rcx,[rsp-8]",
        "cmp edi,esi; cmovb ecx,edi; imul ecx,esi",
        "mov ecx,edi; xor ecx,ecx; pdep eax,esi,ecx",
    ],
)
def test_what_takes_the_same_time_on_every_input_is_no_leak(extra):
    assert leak_of(PLAIN, f"{extra}; {PLAIN}") is None


def test_an_input_that_the_target_leaks_may_be_leaked_in_another_way():
    branching = f"test edi,edi; jz .L1; nop; .L1: {PLAIN}"
    assert leak_of(branching, f"pdep eax,esi,edi; {PLAIN}") is None
    assert "rsi" in leak_of(branching, f"pdep eax,edi,esi; {PLAIN}")


def test_each_byte_of_memory_is_an_input_of_its_own():
    target = "mov rcx,[rdx]; movzx eax,cl; pdep eax,edi,eax; ret"
    assert leak_of(target, f"movzx ecx,byte ptr [rdx]; pext ecx,edi,ecx; {target}") is None
    leak = leak_of(target, f"movzx ecx,byte ptr [rdx+5]; pext ecx,edi,ecx; {target}")
    assert "the memory at rdx + 5" in leak


def test_a_lookup_by_a_secret_is_a_leak_though_the_target_reads_the_whole_table():
    target = "mov eax,[rdx]; test dil,1; cmovnz eax,[rdx+4]; ret"
    leak = leak_of(target, "and edi,1; mov eax,[rdx+4*rdi]; ret")
    assert leak.startswith("the address of")
    assert "depends on rdi" in leak


def code(text):
    return stoke.Code(".intel_syntax noprefix\nf:\n" + text.replace("; ", "\n") + "\n", "f.s")


def options(**more):
    return stoke.Options(measure=False, iterations=20_000, memory="ordinary", **more)


def test_verify_reports_a_leak_and_the_search_does_not_keep_it(tmp_path):
    target = code("mov eax,edi; and eax,esi; xor eax,edi; xor eax,edi; or eax,eax; ret")
    leaking = code("pext eax,edi,esi; mov eax,edi; and eax,esi; ret")
    given = {"sig": "u32(u32,u32)", "march": "x86-64-v3"}
    report = stoke.verify(target, leaking, options(**given))
    assert report.proved
    assert "depends on rsi" in report.leak
    (start := tmp_path / "start.s").write_text(leaking.text)
    [attempt] = stoke.optimize(target, options(start=str(start), jobs=1, **given)).attempts
    assert "timing rule" in attempt.detail


@pytest.mark.parametrize(("added", "is_mended"), [(1, True), (2, False)])
def test_a_failure_that_disjoint_would_mend_says_so(added, is_mended):
    target = code("add dword ptr [rdi],1; mov eax,[rsi+8]; ret")
    rewrite = code(f"mov eax,[rsi+8]; add dword ptr [rdi],{added}; ret")
    report = stoke.verify(target, rewrite, options(sig="u32(ptr,ptr)"))
    assert report.counterexample
    assert (report.remedy is not None) == is_mended
    if is_mended:
        assert report.remedy.endswith("--assume 'disjoint(rdi, 4, rsi + 8, 4)'")
        apart = options(sig="u32(ptr,ptr)", assume=("disjoint(rdi, 4, rsi + 8, 4)",))
        assert stoke.verify(target, rewrite, apart).proved


def test_verify_takes_the_stack_to_be_aligned_as_the_abi_says_and_reports_that():
    spill = "movaps [rsp-{}],xmm0; movaps xmm1,[rsp-{}]; mov eax,edi; ret"
    target, given = code("mov eax,edi; ret"), options(sig="u32(u32)")
    report = stoke.verify(target, code(spill.format(24, 24)), given)
    assert report.proved
    assert report.contract.assumptions == ("aligned(rsp + 8, 16)",)
    assert stoke.verify(target, code(spill.format(16, 16)), given).counterexample.rule == "fault"
