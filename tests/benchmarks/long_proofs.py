"""Long kernels against gcc's build: how soon each is proved, and how many mutants are refuted.

python tests/benchmarks/long_proofs.py [--written FOLDER] [--mutants 1000] [--first 0] [NAME...]

The folder has hand-written versions, as NAME.s. A mutant counts if running it natively beside the
target, on random and on edge-valued words, shows a difference.
"""

import argparse
import random
import runpy
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cache
from itertools import count
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "conftest.py"))

from stoke.isa.code.syntax import Syntax, listing  # noqa: E402
from stoke.isa.errors import InputError  # noqa: E402
from stoke.isa.forms.features import host_features  # noqa: E402
from stoke.validate.validator import Validator  # noqa: E402
from stoke.validate.verdict import Budget, Proved  # noqa: E402
from stoke.write.assembly import assembly_text  # noqa: E402
from support.long_pairs import CORPUS, SOURCES, compiled, long_pair  # noqa: E402
from support.mutation import mutated, with_a_lost_carry  # noqa: E402
from support.proofs import program  # noqa: E402

BUDGET = Budget(work=20_000_000)

# Exits with 0 if `one` and `other` agree on every trial.
DRIVER = """
#include <stdint.h>
#include <string.h>
void one(uint64_t *, uint64_t *), other(uint64_t *, uint64_t *);
static uint64_t words[3][32] __attribute__((aligned(4096))), seed = 88172645463325252;
static uint64_t any(void) { return seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17; }
static uint64_t edge(void) {
    uint64_t x = any(), bit = 1ull << (x >> 58);
    return (uint64_t[]){0, -1, x % 3, ~(x % 3), bit, -bit, x >> (any() >> 58), x}[any() >> 61];
}
int main(void) {
    for (int trial = 0; trial < 100000; trial++) {
        for (int i = 0; i < 32; i++) {
            words[0][i] = words[1][i] = trial % 2 ? any() : edge();
            words[2][i] = trial % 2 ? any() : edge();
        }
        one(words[0], words[2]), other(words[1], words[2]);
        if (memcmp(words[0], words[1], sizeof words[0])) return 1;
    }
}
"""


def pairs(names, written):
    for name in names:
        target = compiled(name, "gcc")
        yield long_pair(f"{name} clang", target, compiled(name, "clang-19"))
        if written and (file := written / f"{name}.s").exists():
            yield long_pair(f"{name} written", target, program(file.read_text()))


def time_proofs(all_pairs):
    failures = 0
    for pair in all_pairs:
        started = time.process_time()
        verdict = pair.check(BUDGET)
        failures += not isinstance(verdict, Proved)
        outcome = verdict.step if isinstance(verdict, Proved) else verdict
        sizes = f"{len(pair.target.instructions)} and {len(pair.rewrite.instructions)}"
        seconds = time.process_time() - started
        print(f"{pair.name}, {sizes} instructions: {seconds:.2f} s, {outcome}", flush=True)
    return failures


def differs_natively(target, mutant, folder):
    """A crash is a difference."""
    if not (driver := folder / "driver.o").exists():
        subprocess.run(
            ["cc", "-O2", "-c", "-xc", "-", "-o", driver], input=DRIVER.encode(), check=True
        )
    for name, code in (("one", target), ("other", mutant)):
        (folder / f"{name}.s").write_text(_text_of(name, code))
    subprocess.run(["cc", driver, "one.s", "other.s"], cwd=folder, check=True, capture_output=True)
    return subprocess.run([folder / "a.out"], check=False).returncode != 0


@cache
def _text_of(name, code):
    return assembly_text(name, code, Syntax.ATT)


def try_mutants(all_pairs, first, wanted, folder):
    validators = [Validator(pair.target, pair.contract) for pair in all_pairs]
    tally, seconds = Counter(), []
    for number in count(first):
        if tally.total() == wanted:
            break
        pair, validator = (each[number % len(all_pairs)] for each in (all_pairs, validators))
        rng = random.Random(number)
        mutant = with_a_lost_carry(pair.rewrite, rng) if rng.random() < 0.5 else None
        mutant = mutant or mutated(pair.rewrite, rng)
        try:
            if not mutant.features <= host_features() or not differs_natively(
                pair.target, mutant, folder
            ):
                continue
        except (InputError, subprocess.CalledProcessError):  # it cannot be assembled or linked
            continue
        started = time.process_time()
        verdict = type(validator.check(mutant, BUDGET)).__name__
        seconds.append(time.process_time() - started)
        tally[verdict] += 1
        if verdict != "Refuted":
            lines = zip(listing(pair.rewrite), listing(mutant), strict=True)
            changes = [(at, old, new) for at, (old, new) in enumerate(lines) if old != new]
            print(f"{verdict}: mutant {number} of {pair.name}: {changes}", flush=True)
    print(f"{dict(tally)}; {sum(seconds) / wanted:.2f} s each, {max(seconds):.1f} s at most")
    return tally["Proved"] or tally["Refuted"] < 0.99 * wanted


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--written", type=Path)
    parser.add_argument("--mutants", type=int, help="instead of timing the proofs")
    parser.add_argument("--first", type=int, default=0, help="the number of the first mutant")
    options = parser.parse_args()
    if not options.mutants:
        return 1 if time_proofs(pairs(options.names or SOURCES, options.written)) else 0
    all_pairs = list(pairs(options.names or CORPUS, options.written))
    with tempfile.TemporaryDirectory() as folder:
        return 1 if try_mutants(all_pairs, options.first, options.mutants, Path(folder)) else 0


if __name__ == "__main__":
    sys.exit(main())
