"""Subgraphs of long code: what is cut out, and that a find reaches every repeat."""

from dataclasses import replace

import pytest

from stoke.isa.code.job import SearchBudget
from stoke.isa.ir.lift import lift
from stoke.pipeline.cegis import superoptimize
from stoke.search.strategies.subgraphs.cutting import similar_subgraphs
from stoke.search.strategies.subgraphs.strategy import Subgraphs
from stoke.validate.verdict import Undecided
from support.searching import job_of, mnemonics

SIG = "u32(u32,u32,u32)"
# (a & b) ^ (a & c), with a step between its parts that makes each round unlike the others.
ROUND = "mov eax, {a}; and eax, {b}; mov ecx, {a}; imul {a}, {b}, {n}; and ecx, {c}; xor eax, ecx; "


def rounds(count):
    names = ["edi", "esi", "edx"] * count
    steps = (
        (ROUND + "rol {b}, {n}; add {c}, eax; ").format(a=a, b=b, c=c, n=3 + n)
        for n, (a, b, c) in enumerate(zip(names[:count], names[1:], names[2:], strict=False))
    )
    return "".join(steps) + "lea eax, [rdi+rsi]; xor eax, edx; ret"


def subgraphs(text):
    job = job_of(text, SIG)
    groups = similar_subgraphs(*lift(job.target, job.contract).pruned())
    return {" ".join(node.pattern.mnemonic for node in group[0].nodes): group for group in groups}


@pytest.fixture
def alone(monkeypatch):
    monkeypatch.setattr("stoke.search.worker.STRATEGIES", [Subgraphs])
    monkeypatch.setattr("stoke.search.strategies.subgraphs.strategy._STEPS_PER_NODE", [4000])


def test_repeats_are_found_in_any_registers_and_among_other_code():
    group = subgraphs(rounds(6))["and and xor"]
    assert (len(group), len({each.form.key for each in group})) == (6, 1)


def test_a_flag_stays_with_all_that_read_it():
    exchange = "mov eax, edi; cmp edi, esi; cmovb edi, esi; cmovb esi, eax; "
    found = subgraphs(exchange + "imul esi, edx; mov eax, edi; sub eax, esi; ret")
    assert len(found["cmp cmovb cmovb"][0].outputs) == 2
    assert all(names.count("cmovb") == 2 * names.count("cmp") for names in found)


@pytest.mark.parametrize("threads", [1, 2])
def test_one_find_rewrites_every_repeat(alone, threads):
    job = replace(job_of(rounds(9), SIG), budget=SearchBudget(iterations=10**7, threads=threads))
    (finalist,) = superoptimize(job).finalists
    assert finalist.origin == "subgraphs"
    assert mnemonics(finalist.program).count("and") == 9


def test_a_find_that_is_not_proved_is_not_applied(alone, monkeypatch):
    monkeypatch.setattr("stoke.pipeline.proof_queue.Validator.check", lambda *_: Undecided("hard"))
    job = replace(job_of(rounds(6), SIG), budget=SearchBudget(iterations=10**7))
    statistics = superoptimize(job).statistics
    assert (statistics.strategies[0].candidates, statistics.stop) == (0, "exhausted")
    assert statistics.enumerated
