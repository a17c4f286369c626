"""Every margin here is wide: the machine may be busy."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import contract_for, parse_live_out
from stoke.isa.code.goal import Goal
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.code.signature import Signature
from stoke.isa.forms.features import LEVELS, host_features
from stoke.isa.forms.operands import Label
from stoke.isa.machine.native import can_run_natively
from stoke.isa.measure import runner
from stoke.isa.measure.loops import Loops
from stoke.isa.measure.measure import measure
from stoke.isa.measure.measurement import Comparison, NotMeasured, compare
from stoke.isa.measure.workload import workload_for
from stoke.read.source import ReadOptions, read_text
from support.instructions import assembled

pytestmark = pytest.mark.skipif(not can_run_natively(), reason="needs an x86-64 host under Linux")

SLOW = "imul eax, eax; " * 5  # 15 cycles on every x86-64 of the last ten years


def program(text):
    source = ".intel_syntax noprefix\n" + text.replace(";", "\n") + "\n"
    return read_text(source, "timed.s", ReadOptions()).target().program


def timed(*texts, sig=None, live_out=None, assume=()):
    programs = [program(text) for text in texts]
    contract = contract_for(
        programs[0],
        Signature.parse(sig) if sig else None,
        parse_live_out(live_out) if live_out else None,
        assumptions=parse_assumptions(assume),
    )
    result = measure(programs, contract, seconds=0.01)
    assert not isinstance(result, NotMeasured), result.reason
    return result


def test_ten_dependent_imuls_take_three_times_as_long_as_ten_adds():
    adds, imuls = timed("add eax, eax;" * 10, "imul eax, eax;" * 10, live_out="eax")
    assert 8 < adds.latency.cycles < 14
    assert 2.2 < imuls.latency.cycles / adds.latency.cycles < 3.8
    assert compare(Goal.LATENCY, adds, imuls) is Comparison.BETTER


def test_three_instructions_do_not_look_like_one():
    three, one = timed(
        "lea eax, [rdi+rdi]; add eax, edi; not eax; ret", "lea eax, [rdi+rdi]; ret", sig="u32(u32)"
    )
    assert three.latency.cycles > 1.7 * one.latency.cycles
    assert three.throughput.cycles > 1.5 * one.throughput.cycles


@pytest.mark.parametrize(
    ("step", "sig"),
    [
        ("mulps xmm0, xmm1", "v128(v128,v128)"),
        ("mulsd xmm0, xmm1", "f64(f64,f64)"),
        ("vmulps ymm0, ymm0, ymm1", "v256(v256,v256)"),
        ("mulps xmm0, [rdi]", "v128(v128,ptr)"),
    ],
)
def test_products_of_floats_are_timed_without_stalls_for_denormals_or_upper_halves(step, sig):
    if not program(step).features <= host_features():
        pytest.skip("needs AVX")
    few, many = timed(f"{step};" * 4 + "ret", f"{step};" * 12 + "ret", sig=sig)
    assert 2.2 < (many.latency.cycles - few.latency.cycles) / 8 < 7
    assert 1.7 < many.throughput.cycles / few.throughput.cycles < 5


def test_the_way_into_and_out_of_a_vector_register_is_not_counted():
    one, five = timed(
        "paddd xmm0, xmm1; ret", "paddd xmm0, xmm1;" * 5 + "ret", sig="v128(v128,v128)"
    )
    assert five.latency.cycles > 2.6 * one.latency.cycles


# `{}` is on the way from the input to the result.
CHAINS = {
    "second argument": ("mov eax, esi; {} add eax, edi; ret", "u32(u32,u32)"),
    "second result": ("mov eax, edi; {} mov edx, eax; lea eax, [rdi+1]; ret", "u128(u32)"),
    "through a pointer": ("mov eax, [rdi]; {} ret", "u32(ptr)"),
    "through two pointers": ("mov rdi, [rdi]; mov eax, [rdi+4]; {} ret", "u32(ptr)"),
    "into memory": ("mov eax, esi; {} mov [rdi], eax; ret", "void(ptr,u32)"),
    "in place": ("mov eax, [rdi]; {} mov [rdi], eax; ret", "void(ptr)"),
    "stack argument": ("mov eax, [rsp+8]; {} ret", "u32(u32,u32,u32,u32,u32,u32,u32)"),
    "stack frame": (
        "push rbp; mov rbp, rsp; mov [rbp-4], edi; mov eax, [rbp-4]; {} pop rbp; ret",
        "u32(u32)",
    ),
    "global": ("mov eax, [rip+counter]; {} mov [rip+counter], eax; ret", "void()"),
    "thread-local": ("mov eax, fs:[40]; {} mov fs:[-8], eax; ret", "void()"),
    "table": ("and edi, 15; lea rax, [rip+table]; mov eax, [rax+rdi*4]; {} ret", "u32(u32)"),
    "division": ("mov eax, edi; xor edx, edx; div esi; {} ret", "u32(u32,u32)"),
    "snippet": ("{} add ebx, eax", None),
    "from a flag": ("mov eax, 7; adc eax, 0; {} mov ecx, eax", None),
    "snippet that pushes": ("{} push rax; mov eax, 1; xor ecx, ecx", None),
}


@pytest.mark.parametrize(("text", "sig"), CHAINS.values(), ids=CHAINS)
def test_latency_follows_the_chain_and_throughput_does_not(text, sig):
    long, short = timed(text.format(SLOW * 3), text.format(SLOW), sig=sig)
    assert 20 < long.latency.cycles - short.latency.cycles < 42
    assert long.throughput.cycles < 0.8 * long.latency.cycles


def test_a_result_in_a_flag_is_waited_for():
    long, short = timed(*(SLOW * n + "cmp eax, 5" for n in (3, 1)), live_out="zf")
    assert 20 < long.latency.cycles - short.latency.cycles < 42


def test_code_that_leaves_no_register_alone_is_timed():
    clobbers = "".join(f"mov r{n}d, 1;" for n in range(8, 16))
    clobbers += "mov ebx, 1; mov ecx, 1; mov edx, 1; mov ebp, 1; mov esi, 1; mov edi, 1"
    texts = (f"mov eax, [rdi]; {SLOW * n} {clobbers}" for n in (3, 1))
    long, short = timed(*texts, live_out="eax")
    assert 20 < long.latency.cycles - short.latency.cycles < 42


def test_inputs_that_the_code_overwrites_stay_valid():
    walks_away = "mov rax, [rdi]; lea rcx, [rax+0x10000]; mov [rdi], rcx; mov eax, [rax]; ret"
    (measurement,) = timed(walks_away, sig="u32(ptr)")
    assert measurement.latency.cycles > 5


def test_assumptions_keep_an_index_in_range():
    (measurement,) = timed("mov eax, [rdi+rsi*8]; ret", sig="u32(ptr,u64)", assume=["rsi < 8"])
    assert measurement.latency.cycles > 2


def test_the_chain_that_is_subtracted_loads_no_inputs():
    total = program("mov eax, [r9]; add eax, edi; add eax, esi; add eax, edx; add eax, ecx; ret")
    workload = workload_for([total], contract_for(total, Signature.parse("u32()")), seed=0)
    baseline = Loops(workload, [total]).baseline()
    code = b"".join(each(0) for each in baseline.body)
    assert len(code) / baseline.calls < 12  # an `and` with memory, and an `add`


def test_a_branch_on_random_data_is_mispredicted_and_a_rare_one_seldom():
    branch = "mov eax, edi; cmp edi, esi; {} done; mov eax, esi; done: ret"
    (even,) = timed(branch.format("jl"), sig="i32(i32,i32)")
    (rare,) = timed(branch.format("jne"), sig="i32(i32,i32)")
    assert even.throughput.cycles > max(4, 1.5 * rare.throughput.cycles)


def test_another_compilers_branch_is_mispredicted_too():
    branchless, branch = timed(
        "mov eax, edi; cmp edi, esi; cmovge eax, esi; ret",
        "cmp edi, esi; jl less; mov eax, esi; ret; less: mov eax, edi; ret",
        sig="i32(i32,i32)",
    )
    assert branch.throughput.cycles > 3 * branchless.throughput.cycles


def test_a_sort_in_place_does_not_get_sorted_input():
    sort = "mov eax, [rdi]; mov ecx, [rdi+4]; cmp eax, ecx; jle done;"
    (measurement,) = timed(sort + "mov [rdi], ecx; mov [rdi+4], eax; done: ret", sig="void(ptr)")
    assert measurement.throughput.cycles > 4


TARGET = assembled("lea eax, [rdi+1]; ret")
CONTRACT = contract_for(TARGET, Signature.parse("u32(u32)"))


def test_a_crash_is_a_reason():
    crashes = assembled("xor eax, eax; mov eax, [rax]; ret")
    assert "Segmentation fault" in measure([TARGET, crashes], CONTRACT).reason


def test_a_hang_is_a_reason(monkeypatch):
    monkeypatch.setattr(runner, "_SECONDS_TO_HANG", 0)
    hangs = Program((build("jmp", Label(0)), build("ret")))
    assert "did not finish" in measure([TARGET, hangs], CONTRACT, seconds=0.01).reason


def test_an_address_that_no_process_has_is_a_reason():
    target = assembled("xor eax, eax; mov eax, [rax+8]; ret")
    assert "no input" in measure([target], CONTRACT).reason


def test_a_missing_feature_is_a_reason(monkeypatch):
    monkeypatch.setattr(runner, "host_features", lambda: LEVELS["x86-64"])
    counts = assembled("popcnt eax, edi; ret")
    assert measure([TARGET, counts], CONTRACT) == NotMeasured("this CPU lacks popcnt")


def test_another_architecture_is_a_reason(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert "needs an x86-64" in measure([TARGET], CONTRACT).reason


def test_it_works_in_a_worker_process_and_beside_threads():
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as processes, ThreadPoolExecutor(2) as threads:
        futures = [
            pool.submit(measure, [TARGET], CONTRACT, seconds=0.01)
            for pool in (processes, threads, threads)
        ]
        assert all(0.5 < future.result()[0].latency.cycles < 3 for future in futures)
