"""The compiled walk: its incremental cost, and what it calls right."""

import random

import pytest

from stoke.isa.machine.expectation import find_violation
from stoke.search.engine.walker import Walker, slots_of
from stoke.search.strategies import walks
from stoke.search.strategies.whole import optimize
from support.searching import bench_for, problem_for

TARGETS = {
    "flags": ("mov eax, edi; cmp edi, esi; cmovb eax, esi; adc eax, 3; ret", "u32(u32,u32)"),
    "two results": ("mov rax, rdi; mul rsi; add rax, rdi; adc rdx, 0; ret", "u128(u64,u64)"),
    "memory": ("mov eax, [rdi]; add [rsi], eax; mov [rdi+2], al; ret", "void(ptr,ptr)"),
    "stack": ("push rdi; mov eax, [rsp]; add eax, [rsp+4]; pop rcx; ret", "u32(u64)"),
    "snippet": ("mov ah, bl; sub cx, dx; setl sil; shl rdi, cl", None),
    "vectors": ("vpaddb ymm2, ymm0, ymm1; vpsrlw ymm0, ymm2, 3; ret", "v256(v256,v256)"),
    "mixed": ("movd xmm1, esi; movdqu xmm0, [rdi]; paddd xmm0, xmm1; movups [rdi], xmm0", None),
}


def full_cost(problem, walker, how):
    """Of the walker's current program on its cases, in a chain that has run nothing before."""
    fresh = Walker(problem.engine, problem.vocabularies, seed=0)
    fresh.load(walker.task)
    for field in ("expected", "care", "cells", "entry"):
        fresh.blocks[field] = walker.blocks[field]
    fresh.blocks["work"] = fresh.blocks["checkpoint"] = walker.blocks["entry"]
    fresh.begin(slots_of(walker.chain.current), how)
    return fresh.chain.cost


@pytest.mark.parametrize("goal", ["speed", "bytes"])
@pytest.mark.parametrize("name", TARGETS)
def test_the_incremental_cost_is_that_of_a_full_evaluation(name, goal):
    problem, rng = problem_for(*TARGETS[name], goal=goal), random.Random(name)
    slots = bench_for(problem).slots_for(problem.target)
    walker = Walker(problem.engine, problem.vocabularies, seed=1)
    walker.load(problem.task_for(slots))
    costs = set()
    for start, kind in [(slots, walks.optimizing), (slots[:0], walks.synthesizing)] * 2:
        how = kind(rng, 8, 0)
        walker.begin(start, how)
        for _ in range(10):
            walker.go_on(rng.randint(1, 2000))
            assert walker.chain.cost == pytest.approx(full_cost(problem, walker, how), abs=1e-6)
            costs.add(walker.chain.cost)
    assert len(costs) > 4


@pytest.mark.parametrize("memory", ["ordinary", "ordered"])
@pytest.mark.parametrize("name", TARGETS)
def test_what_passes_in_the_engine_passes_in_the_interpreter(name, memory):
    problem = problem_for(*TARGETS[name], memory=memory)
    bench = bench_for(problem)
    parent = problem.find_of(problem.target, bench.slots_for(problem.target), "target")
    found = {problem.program_in(s) for _ in range(3) for s in optimize(bench, parent, 20_000)}
    assert found
    for program in found:
        for case in problem.bank.cases[:12]:
            assert find_violation(problem.target, program, problem.contract, case.state) is None


def test_a_read_of_a_byte_that_the_target_leaves_alone_fails():
    problem = problem_for("movzx eax, byte ptr [rdi]; ret", "u8(ptr)")
    bench = bench_for(problem)
    wider = problem_for("mov eax, [rdi]; ret").target
    assert bench.passes(bench.slots_for(problem.target))
    assert not bench.passes(bench.slots_for(wider))


def test_a_counterexample_becomes_a_test_case():
    problem = problem_for("imul eax, edi, 0x2f1b37a5; cmp eax, 0x1234567; sete al; ret", "u8(u32)")
    bench, never = bench_for(problem), problem_for("xor eax, eax; ret").target
    rare, *_ = (case.state for case in problem.bank.cases if case.expected[0] & 1)
    common = [case for case in problem.bank.cases if not case.expected[0] & 1]
    problem.bank = type(problem.bank)(tuple((common * 2)[:64]), problem.bank.live)
    slots = bench.slots_for(never)
    assert bench.passes(slots)
    problem.refute(problem.find_of(never, slots, "mcmc"), rare)
    assert not bench.passes(slots)
