"""Budgets, interruption, and the queries that `--smt` saves."""

import pytest
import z3

from stoke.isa.errors import InputError
from stoke.validate import portfolio
from stoke.validate.smt.backend import Satisfiability, SolverResult
from stoke.validate.smt.solver import Solver
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted, Undecided
from support.proofs import AMPLE, pair

# To tell these apart is to factor the product of two 32-bit primes.
FACTORING = pair(
    f"mov edi,edi; mov esi,esi; imul rdi,rsi; movabs rcx,{3_141_592_661 * 2_718_281_831:#x};"
    "xor eax,eax; cmp rdi,rcx; sete al; ret",
    "xor eax,eax; ret",
    "u32(u32,u32)",
)
NEEDS_A_SOLVER = pair("blsi eax,edi; blsi eax,eax; ret", "blsi eax,edi; ret", "u32(u32)")


def saved_queries(both):
    files = {}
    return both.check(on_query=files.__setitem__), files


def answer_to(text):
    solver = z3.Solver()
    solver.from_string(text)
    return str(solver.check())


def test_a_saved_query_gets_the_answer_that_it_records():
    verdict, files = saved_queries(NEEDS_A_SOLVER)
    steps = {name: text for name, text in files.items() if name != "000-claim.smt2"}
    assert any(name.endswith(f"-{verdict.step}.smt2") for name in steps)
    for text in steps.values():
        assert text.startswith(f"; Z3 answered: {answer_to(text)}\n(set-logic ")


@pytest.mark.parametrize(
    ("rewrite", "kind", "answer"),
    [("lea eax,[rdi+rdi]; ret", Proved, "unsat"), ("lea eax,[rdi+rsi]; ret", Refuted, "sat")],
)
def test_the_whole_claim_is_saved_in_plain_bit_vectors(rewrite, kind, answer):
    verdict, files = saved_queries(pair("imul eax,edi,2; ret", rewrite, "u32(u32,u32)"))
    assert isinstance(verdict, kind)
    assert "bvmul" in files["000-claim.smt2"]
    assert answer_to(files["000-claim.smt2"]) == answer


@pytest.mark.parametrize(
    ("budget", "reason"), [(Budget(seconds=0.05), "timed out"), (Budget(work=50_000), "used up")]
)
def test_a_spent_budget_is_no_pass(budget, reason):
    verdict = FACTORING.check(budget)
    assert isinstance(verdict, Undecided)
    assert reason in verdict.reason
    assert verdict.is_out_of_budget


def test_the_portfolio_ends_when_its_last_tactic_gives_up(monkeypatch):
    monkeypatch.setattr(Solver, "solve", lambda *_: SolverResult(Satisfiability.UNKNOWN, {}, 0))
    monkeypatch.setattr(portfolio, "_plan", lambda _, effort: [("bit-vectors", effort)])
    assert NEEDS_A_SOLVER.prove() == Undecided("the solver gave up")


def test_an_interrupted_check_is_undecided():
    checker = Validator(FACTORING.target, FACTORING.contract)
    verdict = checker.check(FACTORING.rewrite, AMPLE, lambda *_: checker.interrupt())
    assert verdict == Undecided("interrupted")


def test_a_snippet_cannot_stand_in_for_a_function():
    with pytest.raises(InputError, match="the target ends in `ret` and the rewrite does not"):
        pair("ret", "nop").check()
