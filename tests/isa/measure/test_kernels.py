"""Timing long kernels. A multiplication takes three cycles, and an addition one, on every core."""

import pytest

from stoke.isa.code.contract import contract_for, parse_live_out
from stoke.isa.code.goal import Goal
from stoke.isa.code.signature import Signature
from stoke.isa.machine.native import can_run_natively
from stoke.isa.measure.kernels import KernelTimer
from stoke.isa.measure.measure import measure
from stoke.isa.measure.measurement import Comparison, NotMeasured, compare
from stoke.isa.measure.pattern import call_pattern
from support.instructions import assembled

native = pytest.mark.skipif(not can_run_natively(), reason="needs an x86-64 host under Linux")

CHAIN = "imul rax, rax;" * 12 + "mov rcx, rax;" * 52  # short enough for calls to overlap
CYCLES = 36


def kernel(text, sig):
    program = assembled(text)
    if sig is None:
        return program, contract_for(program, live_out=parse_live_out("rax"))
    return program, contract_for(program, Signature.parse(sig))


@native
@pytest.mark.parametrize(
    ("before", "after", "sig"),
    [
        ("mov rax, [rdi];", "mov [rdi], rax; ret", "void(ptr)"),
        ("mov rax, [rsi+8];", "mov [rdi+8], rax; ret", "void(ptr,ptr)"),
        ("mov rax, [rsi]; add rax, [rdx];", "mov [rdi], rax; ret", "void(ptr,ptr,ptr)"),
        (
            "push rbx; mov rbx, rdi; mov rax, [rbx-8];",
            "mov [rbx-8], rax; pop rbx; ret",
            "void(ptr)",
        ),
        ("lea rax, [rdi+rsi];", "ret", "u64(u64,u64)"),
        ("mov rax, [rdi];", "ret", "u64(ptr)"),
        ("movq rax, xmm0;", "movq xmm0, rax; ret", "f64(f64)"),
        (
            "movzx eax, byte ptr [rdi]; mov rax, [rsi+8*rax];",
            "mov [rdi], rax; ret",
            "void(ptr,ptr)",
        ),
        ("", "", None),
        ("mov rax, [rbx]; push rax;", "mov [rbx], rax", None),
    ],
)
def test_chained_calls_wait_for_each_other_and_independent_ones_do_not(before, after, sig):
    program, contract = kernel(before + CHAIN + after, sig)
    (timed,) = KernelTimer(program, contract).time([program], rounds=50)
    assert 0.9 * CYCLES < timed.latency.cycles < CYCLES + 35
    assert timed.throughput.cycles < 0.95 * timed.latency.cycles


def updating(multiplications):
    text = "mov rax, [rdi];" + "imul rax, rax;" * multiplications + "mov [rdi], rax; ret"
    return kernel(text, "void(ptr)")


@native
def test_a_crash_costs_only_its_own_figures():
    (slow, contract), (fast, _) = updating(60), updating(30)
    crash = assembled("xor eax, eax; mov rax, [rax]; ret")
    first, lost, last = KernelTimer(slow, contract).time([slow, crash, fast])
    assert isinstance(lost, NotMeasured) and "stopped" in lost.reason
    assert first.latency.cycles > 1.5 * last.latency.cycles


@native
def test_a_kernel_is_measured_as_a_function():
    (slow, contract), (fast, _) = updating(60), updating(30)
    target, rewrite = measure([slow, fast], contract)
    assert target.latency.cycles - rewrite.latency.cycles == pytest.approx(90, rel=0.1)
    assert compare(Goal.LATENCY, rewrite, target) is Comparison.BETTER


@native
def test_offsets_that_are_far_apart_take_no_memory_between_them():
    text = "mov rax, [rsi]; add rax, [rsi+0x70000000];" + CHAIN + "mov [rdi], rax; ret"
    program, contract = kernel(text, "void(ptr,ptr)")
    (timed,) = KernelTimer(program, contract).time([program])
    assert timed.throughput.cycles > 10


@native
def test_a_kernel_that_advances_a_pointer_in_its_state_is_still_measured():
    text = "mov rsi, [rdi]; mov rax, [rsi]; add qword ptr [rdi], 4096;" + CHAIN + "ret"
    program, contract = kernel(text, "u64(ptr)")
    (timed,) = measure([program], contract)
    assert timed.latency.cycles > CYCLES


@pytest.mark.parametrize(
    ("text", "is_kernel"),
    [
        ("mov rax, [rdi];" + "add rax, rax;" * 30 + "mov [rdi], rax;", True),
        ("mov rax, [rdi];" + "add rax, rax;" * 10 + "mov [rdi], rax;", False),
        ("add rax, rdi;" * 70, True),
        ("mov [rsp-8], rdi; add rax, [rsp-8];" * 40, False),  # as at -O0
        ("add rax, rdi;" * 70 + "jz done; neg rax; done:", False),
        ("add rax, rdi;" * 70 + "mov [rsi+rax], al;", False),
    ],
)
def test_what_counts_as_a_kernel(text, is_kernel):
    assert call_pattern(*kernel(text + "ret", "u64(ptr,ptr)")).is_kernel == is_kernel
