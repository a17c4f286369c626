"""The chain's fast copy of the cost model gives the model's figures."""

import random
from dataclasses import replace

import pytest

from stoke.isa.cost.cpu import load_cpu
from stoke.search.mcmc.walkers import Walkers
from support.searching import context_for, job_of

TIE_BREAK = 0.08  # for each instruction, and under the goal of throughput for each cycle of latency
STEPS = (
    *("add {0}, {1}", "imul {0}, {1}", "rol {0}, 3", "lea {0}, [{0}+{1}*4]", "popcnt {0}, {0}"),
    *("cmp {0}, {1}; cmovb {0}, {1}", "add {0}, {1}; adc {1}, 1", "pdep {0}, {0}, {1}"),
    *("mov r8, {0}; shr r8, 7; xor {0}, r8", "andn {0}, {0}, {1}", "bswap {0}"),
)


def random_function(rng):
    """Every instruction counts towards the result."""
    steps = (rng.choice(STEPS).format(*rng.sample(("rdi", "rsi", "rdx"), 2)) for _ in range(8))
    return "; ".join((*steps, "lea rax, [rdi+rsi]; add rax, rdx; ret"))


def chain_cost(job):
    walkers = context_for(job).get(Walkers)
    slots = walkers.slots_for(job.target)
    walkers.part.load(walkers.setup.task_for(slots))
    return walkers.part.cost(slots) - TIE_BREAK * len(slots)


@pytest.mark.parametrize("name", ["generic", "skylake", "znver5"])
def test_latency_and_throughput_are_the_models(name):
    rng, cpu = random.Random(name), load_cpu(name)
    for text in (random_function(rng) for _ in range(4)):
        jobs = [job_of(text, "u64(u64,u64,u64)", goal=goal) for goal in ("latency", "throughput")]
        jobs = [replace(job, cpu=cpu) for job in jobs]
        latency, slots = map(chain_cost, jobs)
        throughput = (slots - TIE_BREAK * latency) / cpu.issue_width
        modelled = jobs[0].costs(jobs[0].target)
        assert max(latency, throughput) == pytest.approx(modelled.latency, abs=0.1), text
        assert throughput == pytest.approx(modelled.throughput, rel=0.04), text
