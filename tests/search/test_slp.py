"""The vectorizer: every layout is right, and the usual shapes of code come out short."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from stoke import corpus
from stoke.isa.code.job import SearchBudget
from stoke.isa.ir.graph import NoDataflow
from stoke.isa.ir.lift import lift
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.drafts import place_symbols
from stoke.isa.machine.expectation import CHOOSERS, find_violation
from stoke.isa.machine.state import State
from stoke.search.codegen.allocate import allocate
from stoke.search.codegen.ternary import with_ternary_logic
from stoke.search.lowering import program_with
from stoke.search.strategies.packs.slp.annealing import anneal
from stoke.search.strategies.packs.slp.emission import graph_of
from stoke.search.strategies.packs.slp.strategy import SlpVectorization
from stoke.search.strategies.packs.slp.vectorizer import Vectorizer
from support.commands import needs_gcc
from support.searching import V3, V4, context_for, job_in_c, job_of, mnemonics, reaches

pytestmark = needs_gcc

CORPUS = Path(corpus.__file__).parent
OPERATIONS = (
    "A + B",
    "A - B + 7",
    "A * 5 - B * K",
    "A * B",
    "(A ^ B) & K",
    "~A & B | K",
    "A >> N",
    "(S)A >> N",
    "A << N | A >> (W - N)",
    "A << 8 | A >> (W - 8)",
    "A << N | B >> (W - N)",
    "(S)A < (S)B ? A : B",
    "(S)A < (S)B ? B : A",
    "(uint32_t)A < (uint32_t)B ? A : K",
    "(uint32_t)A == (uint32_t)B",
    "(uint64_t)(uint32_t)A * (uint32_t)B >> 32",
    "(int64_t)(int32_t)A * (int32_t)B >> 32",
)


def random_kernel(rng):
    """Layers of lanes that are mostly alike, with their operands from anywhere."""
    width, count = rng.choice((32, 64)), rng.choice((4, 5, 8, 11))
    lines = [f"T x0_{lane} = s[{lane}] ^ in[{lane}];" for lane in range(count)]
    for layer in range(1, 4):
        usual = rng.choice(OPERATIONS)
        for lane in range(count):
            text = usual if rng.random() < 0.8 else rng.choice(OPERATIONS)
            other = rng.choice((f"x{rng.randrange(layer)}_{rng.randrange(count)}",) * 5 + ("a",))
            words = {"A": f"x{layer - 1}_{lane}", "B": other, "W": width}
            words |= {"K": rng.choice((1, 4, 19, 0x7F0F1)), "N": rng.choice((1, 7, 16, width - 1))}
            lines.append(f"T x{layer}_{lane} = {''.join(str(words.get(c, c)) for c in text)};")
    lines += [f"s[{lane}] = x3_{lane};" for lane in range(count)]
    return f"""#include <stdint.h>
        typedef uint{width}_t T; typedef int{width}_t S;
        T f(T *restrict s, const T *restrict in, T a) {{ {" ".join(lines)} return x2_1; }}"""


def programs_for(job, effort):
    vectorizer = Vectorizer(lift(job.target, job.contract), job.features, job.cpu)
    for _, layout in vectorizer.layouts():
        anneal(layout, random.Random(0), effort, lambda _: True)
        graph = with_ternary_logic(graph_of(layout, vectorizer.graph), job.features)
        yield program_with(job, allocate(graph, job.contract, None))


def assert_right(job, programs):
    states = generate_cases(job.target, job.contract, 2, seed=0)
    for program in programs:
        addresses = place_symbols(program, random.Random(0))
        for state in (State(addresses | each.registers, each.memory) for each in states):
            violation = find_violation(job.target, program, job.contract, state, CHOOSERS[:1])
            assert violation is None


@pytest.mark.parametrize(("seed", "march"), [(0, V3), (1, V3), (2, V3), (3, V4), (4, V4)])
def test_every_layout_of_random_code_is_right(seed, march):
    job = job_in_c(random_kernel(random.Random(seed)), "-O2 -fno-tree-vectorize", march)
    programs = list(programs_for(job, effort=60))
    assert programs
    assert_right(job, programs)


@pytest.mark.parametrize(
    ("name", "length", "wanted"),
    [
        ("long/dct8", 30, "vpmulld"),
        ("long/sort8", 40, "vpminsd"),
        ("long/chacha8_block", 165, "vpshufb"),
    ],
)
def test_kernels_that_the_compiler_has_partly_vectorized(name, length, wanted):
    source = (CORPUS / f"{name}.c").read_text()
    job = job_in_c(source, "-O3")
    shortest = min(programs_for(job, effort=0), key=lambda each: each.instruction_count)
    assert job.target.has_vectors
    assert shortest.instruction_count <= length
    assert wanted in mnemonics(shortest)
    assert_right(job, [shortest])


def test_with_avx512_lanes_are_rotated_and_logic_is_ternary():
    job = job_in_c((CORPUS / "long/keccak_round.c").read_text(), "-O3", V4)
    shortest = min(programs_for(job, effort=0), key=lambda each: each.instruction_count)
    assert {"vprorvq", "vpternlogd"} <= set(mnemonics(shortest))
    assert_right(job, [shortest])


def test_a_transform_gets_its_butterflies_back():
    """Each output is written as a sum of all eight inputs."""
    signs = [["+-"[(row & n).bit_count() % 2] for n in range(8)] for row in range(8)]
    sums = ["".join(f"{sign}in[{n}]" for n, sign in enumerate(row)) for row in signs]
    stores = "".join(f"s[{row}] = {total};" for row, total in enumerate(sums))
    job = job_in_c(f"void f(unsigned *restrict s, unsigned *in) {{ {stores} }}", "-O1")
    shortest = min(programs_for(job, effort=100), key=lambda each: each.instruction_count)
    assert sum(name in ("vpaddd", "vpsubd") for name in mnemonics(shortest)) <= 6
    assert_right(job, [shortest])


def test_saxpy():
    assert reaches(job_in_c((CORPUS / "saxpy.c").read_text()), SlpVectorization, 5, rounds=1)


def test_more_vectors_than_registers():
    loads = "".join(f"long x{n} = s[{n}] + in[{n}];" for n in range(48))
    stores = "".join(f"s[{n}] = x{n} ^ x{47 - n};" for n in range(48))
    job = job_in_c(f"void f(long *restrict s, long *in) {{ {loads} {stores} }}", "-O1")
    spilling = [p for p in programs_for(job, effort=0) if any("rsp" in e.reads for e in p.body)]
    assert spilling
    assert_right(job, spilling[:1])


COPY = "".join(f"mov eax, [rsi+{4 * n}]; not eax; mov [rdi+{4 * n}], eax; " for n in range(4))


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        (COPY, {}, "earlier store"),
        (COPY, {"memory": "ordered"}, "ordered"),
        (COPY, {"march": "x86-64-v2"}, "AVX2"),
        (COPY.replace("rsi", "rdi").replace("not eax", "popcnt eax, eax"), {}, "popcnt"),
    ],
)
def test_what_it_refuses(text, options, reason):
    with pytest.raises(NoDataflow, match=reason):
        next(programs_for(job_of(text + "ret", "void(ptr,ptr)", **options), effort=0))


def test_the_strategy_leaves_most_of_the_budget_to_others():
    job = replace(
        job_in_c((CORPUS / "saxpy.c").read_text()), budget=SearchBudget(iterations=300_000)
    )
    strategy = SlpVectorization(context := context_for(job))
    while strategy.is_pending or strategy.weight(context.state.target):
        list(strategy.propose(context.state.target, 1000))
    assert 0 < context.progress() < 0.4
