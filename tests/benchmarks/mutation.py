"""Soundness by mutation: no tactic may prove a changed rewrite that execution tells apart.

python tests/benchmarks/mutation.py [--count 10000] [--first 0]
python tests/benchmarks/mutation.py --vectors --count 3000
"""

import argparse
import runpy
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "conftest.py"))

from stoke.isa.code.contract import MemoryModel  # noqa: E402
from support import hard_pairs, masked_pairs  # noqa: E402
from support.mutation import Subject  # noqa: E402

MUTANTS_PER_PAIR = 40


def unoptimized(name, memory):
    """With frames, stack slots and branches on the side that gets mutated."""
    pair = hard_pairs.kernel_pair(name, "gcc", "-O0")
    contract = replace(pair.contract, memory=memory)
    target = pair.target if memory is MemoryModel.ORDERED else pair.rewrite
    return replace(
        pair, name=f"{name} {memory}", target=target, rewrite=pair.target, contract=contract
    )


def makers():
    yield from (
        partial(hard_pairs.kernel_pair, name, *build)
        for name, build in product(hard_pairs.KERNELS, hard_pairs.BUILDS)
    )
    yield from (partial(unoptimized, name, MemoryModel.ORDINARY) for name in hard_pairs.KERNELS)
    with_pointers = [name for name, kernel in hard_pairs.KERNELS.items() if "ptr" in kernel["sig"]]
    yield from (partial(unoptimized, name, MemoryModel.ORDERED) for name in with_pointers)
    yield from (partial(replace, each) for each in hard_pairs.division_pairs((3, 7, 28, 64, 100)))
    yield from (partial(hard_pairs.carry_chain, 10, seed, is_respelled=True) for seed in range(8))
    yield from (partial(hard_pairs.spelling_pair, name) for name in hard_pairs.SPELLINGS)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first mutant")
    parser.add_argument("--vectors", action="store_true", help="of AVX-512 and its masks")
    options = parser.parse_args()
    pairs = list(masked_pairs.MAKERS.values() if options.vectors else makers())
    tally, subject = Counter(), None
    for number in range(options.first, options.first + options.count):
        if subject is None or number % MUTANTS_PER_PAIR == 0:
            subject = Subject(pairs[number // MUTANTS_PER_PAIR % len(pairs)]())
        result = subject.trial(number)
        tally.update([result.verdict, *result.tactics_tried, *["faults"] * bool(result.fault)])
        if result.fault:
            print(result.fault, flush=True)
    print(f"{options.count} mutants, {tally['faults']} faults:", dict(tally))
    return 1 if tally["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
