"""Loops and branches that stay: their bodies are rewritten, and the function is proved whole."""

from dataclasses import replace
from importlib.resources import files

import pytest

import stoke
from support.commands import needs_gcc

OPTIONS = stoke.Options(
    cc="gcc", march="x86-64-v3", cpu="znver3", iterations=300_000, jobs=1, measure=False
)


@needs_gcc
@pytest.mark.parametrize(
    ("name", "cycles"),
    [
        ("djb_hash", 2),  # the byte is added off the carried chain
        ("add_limbs", 2),  # the carry is added last
        ("crc32c_bitwise", 3),  # the inner loop is one instruction
    ],
)
def test_the_carried_chain_is_shortened(name, cycles):
    result = stoke.optimize(str(files("stoke.corpus") / f"loops/{name}.c"), OPTIONS)
    assert "induction" in result.proof.step
    assert [each.round_after.modelled for each in result.regions if each.round_after] == [cycles]


@needs_gcc
def test_the_code_before_a_conditional_store_is_rewritten(tmp_path):
    (tmp_path / "f.c").write_text(
        "void f(unsigned *p, unsigned v, int c) { if (c) *p = v / 64 + (v % 64 != 0); }"
    )
    result = stoke.optimize(tmp_path / "f.c", replace(OPTIONS, iterations=1_500_000))
    assert result.rewrite.instructions < result.target.instructions
    assert "induction" in result.proof.step
