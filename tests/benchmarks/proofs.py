"""The CPU time of proofs, from studying the target to the verdict.

python tests/benchmarks/proofs.py [--beside CHECKOUT] [GROUP...] [--verbose]
"""

import argparse
import random
import sys
import time
from itertools import chain, product, starmap
from statistics import median

from checkouts import add_option, checkouts

LARGE_DIVISORS = [random.Random(n).randrange(101, 256 << n % 24) for n in range(48)]
GROUPS = {
    "kernels": lambda pairs: (
        pairs.kernel_pair(name, *build) for name, build in product(pairs.KERNELS, pairs.BUILDS)
    ),
    "divisions": lambda pairs: pairs.division_pairs(range(3, 101)),
    "divisors": lambda pairs: chain.from_iterable(
        pairs.division_pairs(LARGE_DIVISORS, compiler) for compiler in ("gcc", "clang-19")
    ),
    "chains": lambda pairs: (
        pairs.carry_chain(200, seed, is_respelled=is_respelled)
        for is_respelled, seed in product((False, True), range(3))
    ),
    "spellings": lambda pairs: map(pairs.spelling_pair, pairs.SPELLINGS),
    "long": lambda pairs: starmap(pairs.long_function, product(range(4), ("gcc", "clang-19"))),
}


def prove_group(group, tree, is_verbose):
    from stoke.validate.verdict import Budget, Proved
    from support import hard_pairs

    seconds, failures = {}, 0
    for pair in GROUPS[group](hard_pairs):
        started = time.process_time()
        verdict = pair.check(Budget(seconds=30))
        seconds[pair.name] = time.process_time() - started
        failures += not isinstance(verdict, Proved)
        if is_verbose or not isinstance(verdict, Proved):
            print(f"  {pair.name}: {seconds[pair.name]:.2f} s, {verdict}", flush=True)
    slowest = max(seconds, key=seconds.get)
    print(
        f"{group}, {tree}: {len(seconds) - failures} of {len(seconds)} proved in"
        f" {sum(seconds.values()):.1f} s; median {median(seconds.values()):.3f} s;"
        f" slowest {seconds[slowest]:.2f} s ({slowest})",
        flush=True,
    )
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--verbose", action="store_true")
    add_option(parser)
    options = parser.parse_args()
    tasks = product(options.groups, checkouts(options.beside).items())
    failures = [run(prove_group, group, tree, options.verbose) for group, (tree, run) in tasks]
    return 1 if any(failures) else 0


if __name__ == "__main__":
    sys.exit(main())
