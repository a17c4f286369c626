"""Random functions of about 50 and 500 instructions at -O0, against gcc -O2's length.

python tests/benchmarks/long_functions.py [--beside CHECKOUT] [--functions 5] [--sizes 50 500]

A run stops when it is no longer than gcc -O2's code, proved.
"""

import argparse
import math
import random
import statistics
import tempfile
from pathlib import Path

from checkouts import checkouts

from search import add_race_options, race

STATEMENTS = (
    "{a} += {b};",
    "{a} -= {b} ^ {c};",
    "{a} ^= {b} >> {shift};",
    "{a} ^= {a} << {shift};",
    "{a} = {a} << {shift} | {a} >> (8 * sizeof {a} - {shift});",
    "{a} = {a} * {odd} + {b};",
    "{a} += {b} * {scale} + {small};",
    "{a} += ({b} & {c}) | (~{b} & {d});",
    "{a} = ({a} & {odd}) + ({b} | {small});",
    "{a} += {b} < {c} ? {b} : {d};",
    "{a} ^= {b} * {c};",
    "{a} += table[{index}];",
)
INSTRUCTIONS_PER_STATEMENT = 4.6
MARCH = "x86-64-v3"


def function_text(size, rng):
    kind = rng.choice(("unsigned", "unsigned long"))
    lines = []
    for _ in range(round((size - 16) / INSTRUCTIONS_PER_STATEMENT)):
        names = dict(zip("abcd", rng.sample("vwxyz", 4), strict=True))
        numbers = {
            "shift": rng.randrange(1, 32),
            "odd": rng.getrandbits(31) | 1,
            "scale": rng.choice((2, 3, 4, 5, 8)),
            "small": rng.randrange(1, 100),
            "index": rng.randrange(8),
        }
        lines.append(rng.choice(STATEMENTS).format(**names, **numbers))
    parameters = ", ".join(f"{kind} {name}" for name in "vwxyz")
    body = "\n".join(lines)
    return f"{kind} f({parameters}, const {kind} *table) {{\n{body}\nreturn v ^ w ^ x ^ y ^ z;\n}}"


def race_function(size, seed, arguments):
    """The lengths of gcc's two builds and of the rewrite, and the seconds that it took."""
    import stoke

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "f.c"
        path.write_text(function_text(size, random.Random(f"{size} {seed}")))
        options = stoke.Options(cc="gcc", cflags="-O2", march=MARCH, iterations=1, measure=False)
        yardstick = stoke.optimize(path, options).target.instructions
        seconds, result = race(path, yardstick, arguments, cflags="-O0", march=MARCH, seed=seed)
    return result.target.instructions, yardstick, result.rewrite.instructions, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 500])
    parser.add_argument("--functions", type=int, default=5)
    add_race_options(parser)
    arguments = parser.parse_args()
    trees = checkouts(arguments.beside)
    print("| tree | gcc -O0 | gcc -O2 | stoke | seconds |\n|---|--:|--:|--:|--:|")
    for size in arguments.sizes:
        times = {tree: [] for tree in trees}
        for seed in range(arguments.functions):
            for tree, run in trees.items():
                *lengths, seconds = run(race_function, size, seed, arguments)
                times[tree].append(seconds)
                print("", tree, *lengths, f"{seconds:.1f} |", sep=" | ", flush=True)
        for tree, own in times.items():
            reached = f"{sum(map(math.isfinite, own))} of {len(own)}"
            print(f" | {tree} | | | {reached} | median {statistics.median(own):.1f} |")


if __name__ == "__main__":
    main()
