"""A slice of tests/benchmarks/proofs.py."""

import pytest

from stoke.validate.verdict import Proved
from support.commands import needs_gcc
from support.hard_pairs import (
    KERNELS,
    carry_chain,
    division_pairs,
    kernel_pair,
    long_function,
    spelling_pair,
)
from support.proofs import pair


@needs_gcc
@pytest.mark.parametrize("name", KERNELS)
def test_the_best_known_sequence_is_proved_against_unoptimized_code(name):
    assert isinstance(kernel_pair(name, "gcc", "-O0").prove(), Proved)


@needs_gcc
def test_a_division_by_a_constant_is_proved_against_its_multiplication():
    verdicts = {each.name: each.prove() for each in division_pairs((60, 73))}
    assert len(verdicts) == 16
    assert {name: x for name, x in verdicts.items() if not isinstance(x, Proved)} == {}


@needs_gcc
def test_a_long_function_is_proved_against_its_optimized_code():
    assert isinstance(long_function(0, "gcc").prove(), Proved)


@needs_gcc
def test_a_sort_through_pointers_that_may_overlap_is_proved_path_by_path():
    assert "branches" in spelling_pair("sort_in_place", "gcc").prove().step


def test_a_long_chain_in_another_order_needs_no_solver():
    assert carry_chain(200, 0).prove().step == "terms"


def test_a_respelled_chain_has_the_same_normal_form():
    assert carry_chain(60, 0, is_respelled=True).prove().step == "words"


@pytest.mark.parametrize("extension", ["nop", "movsxd rax, eax"])
def test_counts_cancel_in_a_result_that_is_wider_than_their_sum(extension):
    counts = "mov rcx, rdi; and rcx, rsi; popcnt rcx, rcx; popcnt rax, rdi; popcnt rsi, rsi"
    target = f"{counts}; add eax, esi; sub eax, ecx; {extension}; ret"
    assert (
        pair(target, "or rdi, rsi; popcnt rax, rdi; ret", "u64(u64,u64)").prove().step == "counting"
    )
