"""A slice of tests/benchmarks/mutation.py that needs no compiler."""

from collections import Counter

import pytest

from stoke.validate import portfolio
from stoke.validate.smt.smtlib import ABSURD, Query
from support.hard_pairs import carry_chain
from support.mutation import Subject
from support.proofs import listed_pairs, pair_from

PROVED = [each for each in listed_pairs("scalar", "multiply") if each["expect"] == "proved"]


@pytest.mark.parametrize(
    "entry", [*PROVED, None], ids=lambda each: each["name"] if each else "chain"
)
def test_no_mutant_that_differs_is_proved(entry):
    subject = Subject(pair_from(entry) if entry else carry_chain(12, 0, is_respelled=True))
    results = [subject.trial(seed) for seed in range(12)]
    assert [each.fault for each in results if each.fault] == []
    assert Counter(each.verdict for each in results)["Refuted"] > 0


def test_an_unsound_tactic_is_caught(monkeypatch):
    monkeypatch.setitem(portfolio.TACTICS, "integers", lambda *_: Query("QF_LIA", ABSURD))
    subject = Subject(pair_from(next(each for each in PROVED if each["kind"] == "multiply")))
    assert any(subject.trial(seed).fault for seed in range(4))
