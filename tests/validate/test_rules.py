"""Each rule of equivalence, from both sides, with and without Unicorn's help."""

from dataclasses import replace

import pytest

from stoke.isa.code.abi import SYSV, WIN64
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.machine.expectation import Rule, find_violation
from stoke.validate.verdict import Proved, Refuted
from support.proofs import Pair, pair

BOTH_WAYS = pytest.mark.parametrize("method", [Pair.check, Pair.prove])
TWO_LOADS = "mov eax,[rdi]; mov ecx,[rdi]"
IF_ESI = "xor eax,eax; test esi,esi; je done"


def functions(target, rewrite, **options):
    return pair(f"{target}; ret", f"{rewrite}; ret", "u32(ptr,u32)", **options)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("target", "rewrite"),
    [
        ("mov eax,edi; xor edx,edx; div esi; xor eax,eax", "xor eax,eax"),
        ("mov eax,edi; xor edx,edx; div esi; mov eax,1", "xor eax,eax; test esi,esi; setne al"),
        ("mov eax,[rdi]; movzx eax,ah", "movzx eax,byte ptr [rdi+1]"),
        ("mov [rdi],esi; mov eax,esi", "mov ecx,[rdi]; mov [rdi],esi; mov eax,esi"),
        ("mov [rdi],edx; mov [rdi],esi; mov eax,[rdi]", "mov [rdi],esi; mov eax,esi"),
        ("mov eax,[rdi]", "mov [rsp-8],esi; mov eax,[rdi]"),
        ("mov eax,esi", "sub rsp,256; mov [rsp],esi; mov eax,[rsp]; add rsp,256"),
        ("mov eax,[rdi+rsi*4+4]", "add rsi,1; shl rsi,2; mov eax,[rsi+rdi]"),
        ("mov eax,[rsp+8]", "push rbp; mov rbp,rsp; mov eax,[rbp+16]; pop rbp"),
        (f"{TWO_LOADS}; sub eax,ecx", "xor eax,eax"),
        ("xor eax,eax; imul edi,esi; sete al", "xor eax,eax"),
        ("mov eax,32; bsf eax,esi", "tzcnt eax,esi"),
    ],
)
def test_what_the_rules_allow_is_proved(target, rewrite, method):
    assert isinstance(method(functions(target, rewrite)), Proved)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("rule", "target", "rewrite"),
    [
        (Rule.VALUE, "mov [rdi],esi; mov eax,[rdx]", "mov eax,[rdx]; mov [rdi],esi"),
        (Rule.VALUE, "mov [rdi],esi; mov [rdx],cl", "mov [rdx],cl; mov [rdi],esi"),
        (Rule.VALUE, "mov [rsp+8],esi", "nop"),
        (Rule.VALUE, "nop", "xor ebx,ebx"),
        (Rule.FAULT, "xor eax,eax", "mov eax,edi; xor edx,edx; div esi; xor eax,eax"),
        (Rule.FAULT, "xor eax,eax", "mov eax,edi; or esi,1; cdq; idiv esi; xor eax,eax"),
        (Rule.FOOTPRINT, "movzx eax,word ptr [rdi]", "mov eax,[rdi]; movzx eax,ax"),
        (Rule.FOOTPRINT, "mov eax,[rdi]", "mov eax,[rdi]; mov [rdi],eax"),
        (Rule.FOOTPRINT, "nop", "add dword ptr [rsp],0"),
        (Rule.FOOTPRINT, "nop", "and esi,7; mov [rsp+rsi-64],al"),
        (
            Rule.FOOTPRINT,
            f"{IF_ESI}; mov eax,[rdi]; done: nop",
            "xor eax,eax; test esi,esi; cmovne eax,[rdi]",
        ),
        (Rule.UNDEFINED, "xor eax,eax", "xor eax,eax; imul edi,esi; sets al"),
        (Rule.UNDEFINED, "mov eax,esi", "mov [rsp-136],esi; mov eax,[rsp-136]"),
        (Rule.UNDEFINED, "nop", "add rsp,512; sub rsp,512"),
        (Rule.UNDEFINED, "nop", "add rsp,0x1000000; sub rsp,0x1000000"),
        (Rule.UNDEFINED, "nop", "sub rsp,0x1000000; add rsp,0x1000000"),
        (Rule.UNDEFINED, "nop", "btc rsp,40; btc rsp,40"),
        (Rule.UNDEFINED, "nop", "mov rcx,rsp; mov esp,esi; mov rsp,rcx"),
    ],
)
def test_a_counterexample_replays_and_names_its_rule(rule, target, rewrite, method):
    both = functions(target, rewrite)
    verdict = method(both)
    assert isinstance(verdict, Refuted)
    assert verdict.violation.rule is rule
    assert find_violation(both.target, both.rewrite, both.contract, verdict.state).rule is rule


@BOTH_WAYS
@pytest.mark.parametrize(
    ("target", "rewrite"),
    [
        (f"{TWO_LOADS}; add eax,ecx", "mov eax,[rdi]; add eax,eax"),
        ("mov [rdi],esi; mov [rdi+4],edx", "mov [rdi+4],edx; mov [rdi],esi"),
        ("mov [rdi],edx; mov [rdi],esi", "mov [rdi],esi"),
        ("mov [rdi],edx; mov [rdi],esi", "mov [rdi],ecx; mov [rdi],esi"),
        ("mov eax,[rdi]; movzx eax,al", "movzx eax,byte ptr [rdi]"),
        (f"{IF_ESI}; mov ecx,[rdi]; done: nop", "xor eax,eax"),
        # The same accesses, but one load's value stands in for another's.
        (f"{TWO_LOADS}; sub eax,ecx", f"{TWO_LOADS}; xor eax,eax"),
        (TWO_LOADS, "mov ecx,[rdi]; mov eax,[rdi]"),
        ("mov [rdi],esi; mov eax,[rdi]", "mov [rdi],esi; mov ecx,[rdi]; mov eax,esi"),
        (f"{IF_ESI}; {TWO_LOADS}; done: nop", f"{IF_ESI}; mov ecx,[rdi]; mov eax,[rdi]; done: nop"),
        (
            "mov rax,[rdi]; mov rcx,[rdi]; mov eax,[rax]",
            "mov rax,[rdi]; mov rcx,[rdi]; mov eax,[rcx]",
        ),
    ],
)
def test_only_ordered_memory_tells_these_apart(target, rewrite, method):
    assert isinstance(method(functions(target, rewrite)), Proved)
    verdict = method(functions(target, rewrite, memory="ordered"))
    assert isinstance(verdict, Refuted)
    assert verdict.violation.rule is Rule.ORDER


def test_ordered_memory_leaves_stack_slots_and_arithmetic_free():
    target = f"push rsi; {TWO_LOADS}; add eax,ecx; add eax,[rsp]; pop rcx"
    rewrite = "mov eax,[rdi]; add eax,esi; add eax,[rdi]"
    assert isinstance(functions(target, rewrite, memory="ordered").check(), Proved)


def test_a_change_of_memory_is_listed_among_the_inputs():
    verdict = functions(
        f"{TWO_LOADS}; sub eax,ecx", f"{TWO_LOADS}; xor eax,eax", memory="ordered"
    ).check()
    assert any("flipped at access" in name and bits for name, bits in verdict.inputs.items())
    assert not verdict.state.interference  # the search takes it as a test case


def test_a_snippet_keeps_its_flags_and_its_red_zone():
    assert pair("add eax,1", "inc eax").check().violation.place == "cf"
    assert pair("nop", "mov [rsp-8],rax").check().violation.rule is Rule.FOOTPRINT
    assert isinstance(pair("nop", "mov [rsp-136],rax").check(), Proved)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("abi", "target", "rewrite", "kind"),
    [
        (WIN64, "push rax", "lea rsp,[rsp-8]", Refuted),
        (WIN64, "push rax", "push rcx", Refuted),
        (WIN64, "push rax", "mov [rsp-8],rax; lea rsp,[rsp-8]", Refuted),
        (WIN64, "push rax", "lea rsp,[rsp-8]; mov [rsp],rax", Proved),
        (WIN64, "push rax; pop rcx", "mov rcx,rax", Proved),
        (SYSV, "lea rsp,[rsp-256]; mov [rsp],eax", "lea rsp,[rsp-256]", Refuted),
        (SYSV, "push rax; mov [rsp-128],cl", "push rax", Refuted),
        (SYSV, "push rax; mov [rsp-129],cl", "push rax", Proved),
        (SYSV, "lea rsp,[rsp-256]; push rax; mov rsp,rdi", "mov rsp,rdi", Refuted),
        (SYSV, "leave", "mov rsp,rbp; pop rbp", Proved),
        (SYSV, "mov rsp,rbp; pop rbp", "leave", Proved),
    ],
)
def test_a_snippet_that_moves_rsp_keeps_what_it_leaves_there(abi, target, rewrite, kind, method):
    both = pair(target, rewrite)
    assert isinstance(method(replace(both, contract=replace(both.contract, abi=abi))), kind)


@pytest.mark.parametrize("spoiler", ["bsf ecx,edi", "bt edi,esi", "tzcnt ecx,edi"])
def test_a_condition_on_two_undefined_flags_is_undefined_wherever_it_stands(spoiler):
    for padding in range(16):
        code = "nop; " * padding + f"xor eax,eax; {spoiler}; setl al"
        assert isinstance(functions(code, code).prove(), Proved)


@pytest.mark.parametrize("frame", ["tzcnt rbp,rsp", "cmovne rbp,rsp", "or rbp,rsp"])
def test_a_difference_that_no_process_can_show_does_not_hide_a_plain_one(frame):
    body = "mov [rbp-4],esi; mov eax,[rbp-4]; pop rbp"
    both = functions(f"push rbp; mov rbp,rsp; {body}", f"push rbp; {frame}; {body}")
    assert isinstance(both.prove(), Refuted)


def test_a_difference_that_does_not_replay_is_no_pass(monkeypatch):
    monkeypatch.setattr("stoke.validate.validator.replay", lambda *_: None)
    assert "does not show" in functions("mov eax,esi", "mov eax,edi").prove().reason


def test_a_counterexample_lists_only_the_inputs_that_matter():
    verdict = functions("xor eax,eax; cmp esi,0x12345678; sete al", "xor eax,eax").prove()
    assert verdict.inputs == {"esi": 0x12345678}


def test_a_target_that_always_faults_proves_nothing():
    with pytest.raises(InputError, match="faults on every input"):
        functions("xor ecx,ecx; div ecx", "nop").check()


def test_a_target_must_return_with_its_stack_balanced():
    with pytest.raises(UnsupportedError, match="another rsp"):
        functions("push rdi", "push rdi").check()
