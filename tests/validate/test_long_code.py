"""Long code is proved without a solver, also where the two sides share no schedule."""

import random

import pytest

from stoke.validate.symbolic.rules import Claim
from stoke.validate.symbolic.specification import Specification
from stoke.validate.verdict import Budget, Proved, Refuted
from support.columns import montgomery
from support.commands import needs_gcc
from support.long_pairs import P256, compiled, long_pair
from support.mutation import with_a_lost_carry
from support.proofs import pair

SMALL = Budget(work=1_500_000)
A_FEW = ("montgomery_p256", "add_p256", "sha256_rounds", "sort8")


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


def test_adding_a_masked_number_is_selecting_between_two_sums():
    difference = "sub r8,rax; sbb r9,rcx; sbb r10,rdx; sbb rbx,rbx; mov eax,0xfffffc2f; mov ecx,19"
    masked = "and rax,rbx; and rcx,rbx; add r8,rax; adc r9,rcx; adc r10,rbx"
    selected = "mov rdx,r10; add rax,r8; adc rcx,r9; adc rdx,-1; test rbx,rbx"
    selected += "; cmovnz r8,rax; cmovnz r9,rcx; cmovnz r10,rdx"
    both = pair(f"{difference}; {masked}", f"{difference}; {selected}", live_out="r8,r9,r10")
    assert_proved_by_words(both)


@pytest.mark.parametrize(("bound", "kind"), [(2**59, Proved), (2**60, Refuted)])
def test_an_assumed_bound_shows_that_a_product_does_not_wrap(bound, kind):
    target = "imul rax,[rsi],19; mul qword ptr [rdi]; add r8,rax; adc r9,rdx"
    rewrite = "mov rax,[rsi]; mul qword ptr [rdi]; imul rcx,rdx,19; mov edx,19; mul rdx"
    rewrite += "; add rcx,rdx; add r8,rax; adc r9,rcx"
    verdict = pair(target, rewrite, live_out="r8,r9", assume=[f"u64[rsi] < {bound}"]).prove(SMALL)
    assert isinstance(verdict, kind)


def test_a_lost_carry_is_found():
    target, rewrite = montgomery(P256, 0), montgomery(P256, 1)
    mutants = (with_a_lost_carry(rewrite, random.Random(seed)) for seed in range(3))
    assert any(isinstance(long_pair("", target, x).prove(SMALL), Refuted) for x in mutants)


@pytest.mark.parametrize(
    "step", ["mov rax,[rsi+{0}]; add [rdi+{0}],rax", "push rax; xor rax,[rsp]; pop rcx"]
)
def test_the_work_of_a_proof_grows_in_step_with_the_code(step):
    def work_for(count):
        steps = "; ".join(step.format(8 * at) for at in range(count))
        both, spent = pair(f"{steps}; ret", f"not rdx; {steps}; ret", "void(ptr,ptr)"), []
        claim = Claim(
            Specification(both.target, both.contract, spent.append), both.rewrite, spent.append
        )
        assert not claim.obligations
        return sum(spent) + len(spent)

    assert work_for(400) < 2.5 * work_for(200)
