"""Long code is proved without a solver, also where the two sides share no schedule."""

import pytest

from stoke.validate.verdict import Budget, Proved
from support.columns import montgomery
from support.commands import needs_gcc
from support.long_pairs import P256, compiled, long_pair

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
