"""Random functions of about 50 and 500 instructions at -O0, against gcc -O2's length.

python tests/benchmarks/long_functions.py [--functions 5] [--time 10] [--sizes 50 500]

A run stops when it is no longer than gcc -O2's code, proved.
"""

import argparse
import math
import random
import statistics

from search import race
from stoke import Options
from stoke.pipeline.job import job_for
from stoke.read.source import read_text
from stoke.search.engine.build import load_engine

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


def compiled(text, level, march):
    options = Options(cc="gcc", cflags=level, march=march, goal="instructions")
    return job_for(read_text(text, "f.c", options.reading).target(), options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 500])
    parser.add_argument("--functions", type=int, default=5)
    parser.add_argument("--march", default="x86-64-v3")
    parser.add_argument("--time", type=float, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="count that, on a busy machine")
    arguments = parser.parse_args()
    load_engine()
    print("| gcc -O0 | gcc -O2 | stoke | seconds |\n|--:|--:|--:|--:|")
    for size in arguments.sizes:
        times = []
        for seed in range(arguments.functions):
            text = function_text(size, random.Random(f"{size} {seed}"))
            job = compiled(text, "-O0", arguments.march)
            before = job.target.instruction_count
            yardstick = compiled(text, "-O2", arguments.march).target.instruction_count
            seconds, best = race(job, yardstick, seed, arguments)
            times.append(seconds)
            print(
                f"| {before} | {yardstick} | {best.instruction_count} | {seconds:.1f} |", flush=True
            )
        reached = sum(map(math.isfinite, times))
        print(f"| {reached} of {len(times)} | | | median {statistics.median(times):.1f} |")


if __name__ == "__main__":
    main()
