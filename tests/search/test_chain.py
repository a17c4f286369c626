"""The compiled walk: its incremental cost, and what it calls right."""

import random
from dataclasses import replace

import pytest

from stoke.isa.machine.expectation import find_violation
from stoke.search.mcmc import walks
from stoke.search.mcmc.walker import Walker, slots_of
from stoke.search.mcmc.walkers import Walkers
from stoke.search.statistics import Counters
from stoke.search.strategies.mcmc import Optimization
from support.searching import context_for, job_of, mnemonics, reaches

TARGETS = {
    "flags": ("mov eax, edi; cmp edi, esi; cmovb eax, esi; adc eax, 3; ret", "u32(u32,u32)"),
    "two results": ("mov rax, rdi; mul rsi; add rax, rdi; adc rdx, 0; ret", "u128(u64,u64)"),
    "memory": ("mov eax, [rdi]; add [rsi], eax; mov [rdi+2], al; ret", "void(ptr,ptr)"),
    "stack": ("push rdi; mov eax, [rsp]; add eax, [rsp+4]; pop rcx; ret", "u32(u64)"),
    "snippet": ("mov ah, bl; sub cx, dx; setl sil; shl rdi, cl", None),
    "vectors": ("vpaddb ymm2, ymm0, ymm1; vpsrlw ymm0, ymm2, 3; ret", "v256(v256,v256)"),
    "blend": ("psrld xmm0, 3; blendpd xmm0, xmm1, 2; ret", "v128(v128,v128)"),
    "mixed": ("movd xmm1, esi; movdqu xmm0, [rdi]; paddd xmm0, xmm1; movups [rdi], xmm0", None),
}
WIDE_TARGETS = {
    "masks": "vpcmpgtd k1, zmm0, zmm17; vpsubd zmm0{k1}, zmm17, zmm1; vpaddd ymm1, ymm1, ymm0",
    "masked memory": "kmovd k2, esi; vmovdqu8 zmm3{k2}{z}, [rdi]; vmovdqu8 [rdx]{k2}, zmm3",
}


def job_named(name, **options):
    if name in TARGETS:
        return job_of(*TARGETS[name], **options)
    return job_of(WIDE_TARGETS[name], march="x86-64-v4", **options)


def full_cost(setup, walker, how):
    """Of the walker's current program on its cases, in a chain that has run nothing before."""
    fresh = Walker(setup.engine, setup.vocabularies, 0, Counters())
    fresh.load(walker.task)
    for field in ("expected", "care", "cells", "entry"):
        fresh.blocks[field] = walker.blocks[field]
    fresh.blocks["work"] = fresh.blocks["checkpoint"] = walker.blocks["entry"]
    fresh.begin(slots_of(walker.chain.current), how)
    return fresh.chain.cost


@pytest.mark.parametrize("goal", ["speed", "bytes"])
@pytest.mark.parametrize("name", TARGETS | WIDE_TARGETS)
def test_the_incremental_cost_is_that_of_a_full_evaluation(name, goal):
    job, rng = job_named(name, goal=goal), random.Random(name)
    walkers = context_for(job).get(Walkers)
    setup, walker, slots = walkers.setup, walkers.part, walkers.slots_for(job.target)
    walker.load(setup.task_for(slots))
    costs = set()
    for start, kind in [(slots, walks.optimizing), (slots[:0], walks.synthesizing)] * 2:
        how = kind(rng, 8, 0)
        walker.begin(start, how)
        for _ in range(10):
            walker.go_on(rng.randint(1, 2000))
            assert walker.chain.cost == pytest.approx(full_cost(setup, walker, how), abs=1e-6)
            costs.add(walker.chain.cost)
    assert len(costs) > 4


@pytest.mark.parametrize("memory", ["ordinary", "ordered"])
@pytest.mark.parametrize("name", TARGETS | WIDE_TARGETS)
def test_what_passes_in_the_engine_passes_in_the_interpreter(name, memory):
    context = context_for(job := job_named(name, memory=memory))
    rounds = (Optimization(context).propose(context.state.target, 20_000) for _ in range(3))
    found = {each.program for candidates in rounds for each in candidates}
    assert found
    for program in found:
        for case in context.get(Walkers).setup.suite.cases[:12]:
            assert find_violation(job.target, program, job.contract, case.state) is None


def test_a_read_of_a_byte_that_the_target_leaves_alone_fails():
    job = job_of("movzx eax, byte ptr [rdi]; ret", "u8(ptr)")
    walkers = context_for(job).get(Walkers)
    assert walkers.passes(walkers.slots_for(job.target))
    assert not walkers.passes(walkers.slots_for(job_of("mov eax, [rdi]; ret").target))


def test_a_masked_load_may_read_only_the_lanes_that_the_target_does():
    load = "kmovd k1, esi; vmovdqu8 zmm0{k1}{z}, [rdi]"
    whole = "kmovd k1, esi; vmovdqu8 zmm0, [rdi]; vmovdqu8 zmm0{k1}{z}, zmm0"
    jobs = [job_of(text, march="x86-64-v4") for text in (load, whole)]
    for job, passes in zip(jobs, ([True, False], [True, True]), strict=True):
        walkers = context_for(job).get(Walkers)
        assert [walkers.passes(walkers.slots_for(each.target)) for each in jobs] == passes


def test_a_walk_finds_a_write_mask():
    text = "vpaddd zmm2, zmm0, zmm1; vpblendmd zmm0{k1}, zmm0, zmm2; vpxord zmm2, zmm2, zmm2"
    job = job_of(text, march="x86-64-v4")
    assert "vpblendmd" not in mnemonics(reaches(job, Optimization, 2))


def test_the_cases_grow_with_the_work_and_keep_the_first():
    setup = context_for(job_named("flags")).get(Walkers).setup
    first = setup.suite.cases
    for steps, count in ((1000, 32), (10**9, 64), (10**9, 128), (10**9, 256), (10**9, 256)):
        setup.grow(steps)
        assert (len(setup.suite.cases), setup.suite.cases[:32]) == (count, first)


def test_a_counterexample_becomes_a_test_case():
    job = job_of("imul eax, edi, 0x2f1b37a5; cmp eax, 0x1234567; sete al; ret", "u8(u32)")
    context = context_for(job)
    walkers = context.get(Walkers)
    suite, never = walkers.setup.suite, walkers.slots_for(job_of("xor eax, eax; ret").target)
    rare, *_ = (case.state for case in suite.cases if case.expectation.registers["rax"][0] & 1)
    common = [case for case in suite.cases if not case.expectation.registers["rax"][0] & 1]
    walkers.setup.suite = replace(suite, cases=tuple((common * 2)[:32]))
    assert walkers.passes(never)
    context.state.counterexamples.append(rare)
    assert not walkers.passes(never)
