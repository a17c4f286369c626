"""Long code is proved without a solver, also where the two sides share no schedule."""

import pytest

from stoke.validate.verdict import Budget, Proved
from support.columns import montgomery
from support.commands import needs_gcc
from support.long_pairs import P256, compiled, long_pair
from support.proofs import pair

SMALL = Budget(work=1_500_000)
A_FEW = ("montgomery_p256", "poly1305_blocks", "subtract_secp256k1", "sha256_rounds", "sort8")


def assert_proved_by_words(both):
    verdict = both.prove(SMALL)
    assert isinstance(verdict, Proved)
    assert verdict.step in ("terms", "words")


@needs_gcc
@pytest.mark.parametrize("name", A_FEW)
def test_the_builds_of_two_compilers_are_proved_equal(name):
    assert_proved_by_words(long_pair(name, compiled(name, "gcc"), compiled(name, "clang-19")))


@pytest.mark.parametrize("seed", range(3))
def test_columns_may_be_added_up_in_any_order(seed):
    assert_proved_by_words(long_pair("", montgomery(P256, seed), montgomery(P256, seed + 1)))


def _network(comparisons, order):
    """Sorts four numbers, each of which is in a register of its own."""
    return "; ".join(order(*each) for each in comparisons)


def test_any_two_sorting_networks_are_equal():
    names = ("r8", "r9", "r10", "r11")

    def by_cmov(a, b):
        a, b = names[a], names[b]
        return f"mov rax,{a}; cmp {a},{b}; cmova {a},{b}; cmova {b},rax"

    def by_blend(a, b):
        signed = f"vpxor xmm4,xmm{a},xmm7; vpxor xmm5,xmm{b},xmm7; vpcmpgtq xmm4,xmm4,xmm5"
        lower = f"vpblendvb xmm5,xmm{a},xmm{b},xmm4"
        return f"{signed}; {lower}; vpblendvb xmm{b},xmm{b},xmm{a},xmm4; vmovdqa xmm{a},xmm5"

    loads = "; ".join(f"vmovq xmm{at},{name}" for at, name in enumerate(names))
    stores = "; ".join(f"vmovq {name},xmm{at}" for at, name in enumerate(names))
    bubbles = _network([(0, 1), (1, 2), (2, 3), (0, 1), (1, 2), (0, 1)], by_blend)
    rewrite = f"mov rax,{1 << 63}; vmovq xmm7,rax; {loads}; {bubbles}; {stores}"
    target = _network([(0, 2), (1, 3), (0, 1), (2, 3), (1, 2)], by_cmov)
    assert_proved_by_words(pair(target, rewrite, live_out=",".join(names)))


def test_rules_for_nested_shifts_do_not_undo_one_another_for_ever():
    rounds = "lea eax,[rdi+rsi*2]; sar eax,1; {}; sar edi,2; " * 6
    target = rounds.format(*["add edi,eax; add edi,edx"] * 6)
    rewrite = rounds.format(*["add edi,edx; add edi,eax"] * 6)
    assert_proved_by_words(pair(target + "nop", rewrite + "nop", live_out="edi"))
