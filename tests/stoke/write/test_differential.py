"""A seeded slice of tests/benchmarks/differential.py."""

from dataclasses import replace

import pytest

from support.differential import FAILURES, Build
from support.reading import CLANG, needs, on_x86_linux

pytestmark = [on_x86_linux, needs("gcc", CLANG)]

FUNCTIONS, ITERATIONS = 4, 500


@pytest.mark.parametrize("seed", range(8))  # each compiler with each form of input
def test_the_new_code_does_what_the_old_did(seed, tmp_path):
    cases = Build(seed, FUNCTIONS, tmp_path).run(ITERATIONS)
    assert [each.detail for each in cases if each.outcome in FAILURES] == []
    assert sum(each.outcome == "same" for each in cases) >= FUNCTIONS - 1


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [("ret", "ud2", "differs"), ("ret", "jmp nowhere", "does not link")],
)
def test_a_spoiled_output_is_noticed(old, new, outcome, tmp_path):
    build = Build(2, 1, tmp_path)
    build.cases = [replace(build.cases[0], output=".s")]
    (case,) = build.run(
        ITERATIONS, lambda path: path.write_text(path.read_text().replace(old, new))
    )
    assert case.outcome == outcome
