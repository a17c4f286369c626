"""Where a function is cut, and what is live there."""

import pytest

from stoke.isa.code.admission import objection
from stoke.isa.code.syntax import listing
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.registers import FLAGS
from support.reading import on_x86_linux, text_target
from support.regions import in_order, plan_of, spelled_regions

pytestmark = on_x86_linux


def plan(body, after="", **options):
    text = f".intel_syntax noprefix\n.text\n.globl f\n.type f,@function\nf:\n{body}\n.size f,.-f\n"
    return plan_of((text + after).replace("; ", "\n"), "f", **{"sig": "u32(u32)"} | options)


def live_after_first(body, after="", **options):
    return {each.name for each in in_order(plan(body, after, **options))[0].contract.results}


@pytest.mark.parametrize(
    "barrier",
    [
        "lock add [rdi], ecx",
        "xchg [rdi], ecx",
        "mfence",
        "syscall",
        "cpuid",
        "call g",
        "fld1",
        "rep movsb",
        "sub rsp, 4096; or qword ptr [rsp], 0; call g; leave",
        "push rax; call g; pop rax",
        "call g; .cfi_remember_state",
    ],
)
def test_nothing_crosses(barrier):
    cut = plan(f"inc eax; inc ecx; {barrier}; dec eax; dec ecx; ret")
    assert spelled_regions(cut) == ["inc eax; inc ecx", "dec eax; dec ecx"]


@pytest.mark.parametrize(
    ("rest", "live", "dead"),
    [
        ("mfence; ret", {"eax", "rbx"}, {"rax", "rcx", "ecx", "cf"}),
        ("mfence; mov al, 1; ret", {"eax"}, set()),
        ("mfence; movzx eax, cl; ret", {"cl"}, {"eax", "ecx"}),
        ("mfence; movzx eax, ch; ret", {"cx"}, {"cl"}),
        ("mfence; inc edx; adc eax, 0; ret", {"cf"}, {"zf", "edx"}),
        ("mfence; shl edx, cl; setz al; ret", {"zf", "cl"}, {"cf"}),
        ("mfence; cmovz eax, edx; ret", {"eax", "edx", "zf"}, set()),
        ("mfence; div ecx; xor eax, eax; ret", {"ecx", "edx"}, set()),
        ("syscall; xor eax, eax; ret", {"rax", "r10", "r9", "cf"}, set()),
        ("call g; xor eax, eax; ret", {"rax", "r10", "r11", "zmm7"}, {"cf"}),
        ("jmp g", {"rax", "r11", "rbx"}, {"cf"}),
        ("mfence; push rdx; ret", {"rsi", "cf"}, set()),
        ("ud2", {"rsi", "cf"}, set()),
        ("1: mfence; add eax, esi; dec edx; jnz 1b; ret", {"esi", "edx"}, {"zf"}),
    ],
)
def test_what_is_live(rest, live, dead):
    found = live_after_first(f"add eax, edi; inc ecx; {rest}")
    assert live <= found
    assert not dead & found


def test_a_callee_in_the_file_may_take_a_flag():
    body = "inc eax; stc; call g; ret"
    assert "cf" in live_after_first(body, "g: jmp h; h: adc eax, 0; ret")
    assert "cf" not in live_after_first(body, "g: add eax, 1; adc eax, 0; ret")


def test_code_that_other_code_enters_is_cut_there():
    body = "call g; inc eax; .Lback: inc ecx; .Lunused: inc edx; ret"
    assert spelled_regions(plan(body, ".section .text.unlikely; cold: jmp .Lback")) == [
        "inc eax",
        "inc ecx; inc edx",
    ]


def test_inner_loops_come_first():
    body = "inc eax; inc ecx; inc edx; 1: add eax, 1; add eax, 2; 2: call g; dec esi; dec edi; "
    cut = plan(body + "jnz 2b; jc 1b; ret")
    assert [each.region.depth for each in cut.regions] == [2, 1, 0]
    assert listing(cut.regions[0].job.target) == ["dec esi", "dec edi"]


def test_an_assumption_holds_only_on_entry():
    first, second = in_order(plan("inc edi; mfence; inc edi; ret", assume="edi < 5"))
    assert first.contract.assumptions
    assert not second.contract.assumptions
    (looped, *_) = in_order(plan("1: inc edi; call g; jmp 1b", assume="edi < 5"))
    assert not looped.contract.assumptions


def test_a_region_may_use_only_its_own_extensions():
    cut = plan("inc eax; inc ecx; cpuid; popcnt eax, edi; ret")
    assert ["popcnt" in each.job.features for each in cut.regions] == [False, True]


def test_the_stack_and_the_callers_registers_are_out_of_bounds():
    (part,) = plan("mfence; lea eax, [rdi+1]; ret").regions
    for text, stray in [("push rdi; pop rax", "rsp"), ("xchg rbx, rax; xchg rbx, rax", "rbx")]:
        assert stray in objection(part.job, text_target(text.replace("; ", "\n")).program)
    assert objection(part.job, text_target("mov ecx, edi\ninc ecx\nmov eax, ecx").program) is None


def test_the_stack_protector_is_left_alone():
    body = "mov rax, fs:40; mov [rsp-8], rax; xor eax, eax; call g; ret"
    assert spelled_regions(plan(body)) == ["mov qword ptr [rsp-8], rax"]


def test_a_caller_in_the_file_keeps_values_in_what_is_left_alone():
    body, caller = (
        "push rsi; mov esi, edi; mov ecx, 1; lea eax, [rsi+rcx]; pop rsi; add eax, esi; ret",
        "g: call f; ret",
    )
    alone, called = (plan(body, after).contract.live_out for after in ("", caller))
    assert called.keys() - alone.keys() >= {"rsi", "rdi", "r11", "zmm5"}
    assert called.keys().isdisjoint({"rcx", *FLAGS})
    assert "r11" in live_after_first("inc eax; mfence; ret", caller)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("add rdi, rsi; jmp rdi", "`jmp rdi`: the targets of this indirect jump are unknown"),
        ("add rdi, 8; test eax, eax; cmovz rsi, rdi; jmp rsi", "jump are unknown"),
        ("inc eax; jmp [rdi+8]; inc eax; ret", "jump are unknown"),
        ("inc eax; jmp [.Lcases+8*rdi]", "jump are unknown"),
        ("inc eax; call 1f; 1: pop rax; ret", "calls into its own function"),
        ("call g; lea rax, [rip+1f]; 1: ret", "refers to its own code"),
        ("inc eax; jz 1f+1; 1: lock inc dword ptr [rdi]; ret", "lands inside an instruction"),
        ("cpuid; ret", "cpuid"),
    ],
)
def test_refusals(body, cause):
    with pytest.raises(UnsupportedError, match=cause):
        plan(body)


@pytest.mark.parametrize(
    "jump", ["jmp rdi", "jmp [rdi+8]", "mov rax, [rdi]; mov r11, [rax+16]; jmp r11"]
)
def test_a_tail_call_through_a_pointer_reads_every_register_and_no_flag(jump):
    live = live_after_first(f"add esi, 1; add esi, 2; {jump}")
    assert {"rsi", "r10", "rbx", "zmm7"} <= live
    assert "cf" not in live


def test_a_snippet_is_not_cut():
    with pytest.raises(UnsupportedError, match="cpuid"):
        plan_of("inc eax\ninc eax\ncpuid\n")


def test_vector_registers_are_live_as_far_as_they_are_read():
    live = live_after_first("paddd xmm1, xmm2; mfence; vpaddd ymm0, ymm1, ymm3; ret", sig="v256()")
    assert {"zmm1", "zmm3"} <= live
    live = live_after_first("paddd xmm1, xmm2; 1: movd eax, xmm1; jrcxz 1b; ret")
    assert "zmm9" in live  # after an instruction that is not modelled, all is
    live = live_after_first("1: paddd xmm1, xmm2; dec edi; jnz 1b; movd eax, xmm1; ret")
    assert {each for each in live if "mm" in each} == {"xmm1", "xmm2"}


@pytest.mark.parametrize("exotic", ["xrstor [rdi]", "ldmxcsr [rdi]"])
def test_vectors_are_left_alone_where_their_model_may_not_hold(exotic):
    assert spelled_regions(plan(f"{exotic}; vaddps xmm1, xmm1, xmm2; inc eax; ret")) == ["inc eax"]


def test_vzeroupper_frees_no_register_of_a_caller():
    called = plan("vmovd xmm1, edi; vmovd eax, xmm1; vzeroupper; ret", "g: call f; ret")
    assert {"zmm1", "zmm2"} & called.contract.live_out.keys() == {"zmm2"}


@pytest.mark.parametrize("boundary", ["ldmxcsr [rdi]", "cpuid"])
def test_vector_code_is_left_alone_beside_state_that_no_proof_sees(boundary):
    code = f"vaddps ymm0, ymm0, ymm1; vmovaps ymm1, ymm0; {boundary}; inc eax; inc eax; ret"
    regions = spelled_regions(plan_of(".intel_syntax noprefix\n" + code.replace(";", "\n")))
    assert any("ymm" in each for each in regions) == (boundary == "cpuid")


def test_a_distance_between_labels_is_no_constant():
    text = "f: movl $.Lend-f, %eax\nincl %ecx\ncall g\n.Lend: ret"
    assert spelled_regions(plan_of(text)) == ["inc ecx"]


@pytest.mark.parametrize(
    "body",
    [
        "test edi, edi; jnz 1f; ret; 1: call g; vaddps ymm0, ymm0, ymm1; ret",
        "vorps ymm0, ymm0, ymm1; jnz 1f; vzeroupper; call abort; ud2; 1: addps xmm0, xmm2; ret",
        "vrcp14ps ymm0, ymm1; vmovaps xmm0, xmm0; ret",
    ],
)
def test_any_path_may_return_a_ymm_register(body):
    assert in_order(plan(body, sig=None))[-1].contract.live_out["zmm0"].bit_length() == 512


@pytest.mark.parametrize(
    ("first", "memory", "is_free"),
    [
        ("lea rdi, [rsp+8]", "ordered", False),
        ("mov rdi, rsp", "ordered", False),
        ("lea rdi, [rsp+8]", "ordinary", True),
        ("mov rdi, [rsp+8]", "ordered", True),
    ],
)
def test_a_local_whose_address_is_taken_may_be_atomic(first, memory, is_free):
    data, flag = "mov [rsp+8], eax", "mov dword ptr [rsp+12], 1"
    part = plan(f"{first}; call g; {data}; {flag}; call h; ret", memory=memory).regions[0]
    assert objection(part.job, text_target(f"{data}\n{flag}").program) is None
    assert (objection(part.job, text_target(f"{flag}\n{data}").program) is None) == is_free


def test_a_float_result_is_live_as_its_whole_register():
    assert "xmm0" in live_after_first("1: dec edi; jnz 1b; ret", sig="f64(u32)")


def test_a_load_into_ebp_sets_up_no_frame():
    plan = plan_of("f: add eax, 1\nmov ebp, [rsp+8]\nadd eax, ebp\ncall g\nret")
    assert spelled_regions(plan) == ["add eax, 1; mov ebp, dword ptr [rsp+8]; add eax, ebp"]
