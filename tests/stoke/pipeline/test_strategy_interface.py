"""What the search does for any strategy: counts, crashes, and candidates that it has timed."""

import json
import logging
from dataclasses import replace

import pytest

import stoke
from stoke.isa.code.job import SearchBudget
from stoke.pipeline.cegis import superoptimize
from stoke.search.strategies.registry import STRATEGIES
from stoke.search.strategies.strategy import Strategy
from support.instructions import assembled
from support.searching import job_of

TARGET = "mov eax, edi; neg eax; not eax; add eax, esi; ret"
JOB = replace(job_of(TARGET, "u32(u32,u32)", goal="speed"), budget=SearchBudget(iterations=60_000))
BUDGETS = [JOB.budget, SearchBudget(iterations=120_000, threads=2)]


@pytest.fixture
def install(monkeypatch):
    """Adds a strategy named `extra`, whose rounds are this function."""

    def install(propose, *, others=STRATEGIES):
        members = {"name": "extra", "weight": lambda *_: 15.0, "propose": propose}
        extra = type("Extra", (Strategy,), members)
        monkeypatch.setattr("stoke.search.worker.STRATEGIES", [*others, extra])

    return install


def test_the_result_says_what_each_strategy_did():
    options = stoke.Options(sig="u32(u32,u32)", iterations=200_000, jobs=1, measure=False)
    result = json.loads(stoke.optimize(stoke.Code(TARGET.replace(";", "\n")), options).to_json())
    rows = {each["name"]: each for each in result["search"]["strategies"]}
    assert result["search"]["stop"] == "iterations"
    assert rows[result["origin"]]["candidates"] >= rows[result["origin"]]["finds"] >= 1
    assert rows["mcmc"]["seconds"] > 0 == rows["start"]["candidates"]
    moves = result["search"]["moves"]
    assert sum(each["proposed"] for each in moves) == result["search"]["proposals"]
    assert all(0 < each["accepted"] < each["proposed"] for each in moves)


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_crash_switches_its_strategy_off_and_keeps_what_it_found(install, budget, caplog):
    def propose(self, parent, steps):
        rounds.append(steps)
        yield self.candidate(assembled("lea eax, [rdi+rsi-1]; ret"))
        raise KeyError("lost")

    rounds = []
    install(propose, others=[])
    findings = superoptimize(replace(JOB, budget=budget))
    assert [each.origin for each in findings.finalists][:1] == ["extra"]
    assert findings.statistics.errors == ("extra crashed: KeyError: 'lost'",)
    assert findings.statistics.stop == "exhausted"
    assert len(rounds) <= budget.threads
    caplog.clear()


def test_one_that_gives_up_says_why_and_the_others_go_on(install, caplog):
    def propose(self, parent, steps):
        raise stoke.UnsupportedError("too odd")

    install(propose)
    with caplog.at_level(logging.INFO, "stoke"):
        findings = superoptimize(JOB)
    assert caplog.messages.count("extra gave up: too odd") == 1
    assert (findings.statistics.errors, findings.finalists[0].costs.instructions) == ((), 1)


def test_a_crash_of_the_prover_is_no_proof(monkeypatch, caplog):
    monkeypatch.setattr("stoke.pipeline.proof_queue.Validator.check", lambda *_: 1 / 0)
    findings = superoptimize(JOB)
    assert not findings.finalists
    assert "ZeroDivisionError" in findings.statistics.errors[0]
    caplog.clear()


@pytest.mark.parametrize("budget", BUDGETS)
def test_the_fastest_by_the_clock_are_finalists_whatever_the_model_says(install, budget):
    def propose(self, parent, steps):
        self.context.counters.steps += steps
        for program, measured in timed.items():
            yield self.candidate(program, measured=measured)

    timed = {assembled("not edi; not edi; " * n + TARGET): 1 - n / 100 for n in range(1, 12)}
    timed[assembled("inc edi; " + TARGET)] = 0.5
    install(propose)
    finalists = superoptimize(replace(JOB, budget=budget)).finalists
    assert sorted(each.measured for each in finalists if each.measured)[:3] == [0.89, 0.9, 0.91]
    assert finalists[0].costs.instructions == 1


def test_long_code_needs_no_test_suite(install, monkeypatch):
    def propose(self, parent, steps):
        self.context.counters.steps += steps
        yield self.candidate(assembled("mov eax, edi; ret"))

    monkeypatch.setattr("stoke.search.strategies.instructions.LONGEST_TARGET", 2)
    monkeypatch.delattr("stoke.search.mcmc.setup.generate_runs")
    install(propose)
    findings = superoptimize(job_of("not edi; mov eax, edi; not eax; ret", "u32(u32)"))
    assert (findings.statistics.errors, findings.finalists[0].costs.instructions) == ((), 1)
