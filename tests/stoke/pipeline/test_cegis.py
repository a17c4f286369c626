"""Search and proof together."""

from importlib import resources

import pytest

import stoke
from stoke import Code, Options
from support.commands import needs_gcc


def optimize(source, **options):
    settings = {"march": "x86-64-v3", "goal": "instructions", "jobs": 1, "measure": False}
    return stoke.optimize(source, Options(**settings | options))


def kernel(name):
    return str(resources.files("stoke.corpus") / f"{name}.c")


@needs_gcc
@pytest.mark.parametrize(("name", "length"), [("p09", 3), ("p16", 3), ("p23", 1), ("saxpy", 5)])
def test_unoptimized_code_reaches_the_shortest_known(name, length):
    result = optimize(kernel(name), cflags="-O0", iterations=2_000_000)
    assert result.proof
    assert result.rewrite.instructions <= length


@needs_gcc
def test_a_seed_gives_one_rewrite():
    first, again, other = (
        optimize(kernel("p21"), iterations=300_000, seed=seed, goal="speed") for seed in (7, 7, 8)
    )
    assert (first.rewrite.asm, first.search.evaluated) == (
        again.rewrite.asm,
        again.search.evaluated,
    )
    assert first.search.evaluated != other.search.evaluated


def test_the_unicorn_engine_finds_what_simplification_does_not():
    target = Code("f:\n mov eax, edi\n neg eax\n not eax\n inc eax\n ret\n")
    result = optimize(target, sig="u32(u32)", engine="unicorn", iterations=3000)
    assert (result.rewrite.instructions, result.origin) == (1, "mcmc")


def test_a_case_that_no_test_hits_is_not_lost():
    """The result is 1 for one value of a hash, which only the prover can find."""
    mix = "imul edi, edi, 0x2f1b37a5\n mov eax, edi\n shr eax, 15\n xor edi, eax\n"
    target = Code(f"f:\n {mix * 2} xor eax, eax\n cmp edi, 0x1234567\n sete al\n ret\n")
    result = optimize(target, sig="u32(u32)", iterations=300_000)
    assert "di" in result.rewrite.asm
    assert stoke.verify(target, Code(f"f:\n{result.rewrite.asm}"), Options(sig="u32(u32)")).proof
