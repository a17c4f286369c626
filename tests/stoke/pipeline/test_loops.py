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
        "void f(unsigned *p, unsigned v, int c) { if (c) *p = v / 64 + (v % 64 != 0); }\n"
        "int other(int x) { return x + 1; }"
    )
    source, output = tmp_path / "f.c", tmp_path / "out.s"
    result = stoke.optimize(
        source, replace(OPTIONS, iterations=1_000_000), function="f", output=output
    )
    assert result.rewrite.instructions < result.target.instructions
    assert "induction" in result.proof.step
    assert "other" not in output.read_text()
    again = stoke.optimize(source, replace(OPTIONS, iterations=50_000, start=output), function="f")
    assert again.rewrite.instructions <= result.rewrite.instructions


@pytest.mark.parametrize("other", ["mov [rdi], esi", "push rax; call g; pop rax"])
def test_a_vzeroupper_on_one_path_leaves_the_upper_halves_live(tmp_path, other):
    for name, source in (("old", "xmm2"), ("new", "xmm3")):
        (tmp_path / f"{name}.s").write_text(
            f".intel_syntax noprefix\nf: vinserti128 ymm0, ymm0, {source}, 1\n"
            f"test esi, esi; je 1f; vzeroupper; {other}\n1: ret\n"
        )
    old, new = tmp_path / "old.s", tmp_path / "new.s"
    assert stoke.verify(old, new).status == "differs"
    assert "zmm0" in stoke.optimize(old, replace(OPTIONS, iterations=5000)).contract.live_out


def test_a_wide_vector_counts_even_if_its_instruction_is_not_modelled(tmp_path):
    (tmp_path / "f.s").write_text(
        ".intel_syntax noprefix\nf: vrcpps ymm0, ymm1\n"
        "test esi, esi; je 1f; vzeroupper; mov [rdi], esi\n1: ret\n"
    )
    assert "zmm0" in stoke.verify(tmp_path / "f.s", tmp_path / "f.s").contract.live_out
