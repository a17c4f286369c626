"""p01 to p25 in Python: equality with NumPy, and array speed beside NumPy's and Numba's.

    python tests/benchmarks/ufuncs.py [--time S] [--march LEVEL] [--size N]...

The searches are cached, so a second run only times.
"""

import argparse
import runpy
import statistics
import time
from pathlib import Path

import numba
import numpy as np

import stoke

PAPER = runpy.run_path(str(Path(__file__).parents[1] / "support" / "hackers_delight.py"))
CHECKED = 1_000_000
ROUNDS = 7
ELEMENTS_TIMED = 2_000_000


def nanoseconds(contenders, inputs):
    """The least for each, per element, taking turns. All allocate their result, as NumPy must."""
    calls = max(1, ELEMENTS_TIMED // inputs[0].size)
    best = [float("inf")] * len(contenders)
    for _ in range(ROUNDS):
        for index, function in enumerate(contenders):
            started = time.perf_counter_ns()
            for _ in range(calls):
                function(*inputs)
            best[index] = min(best[index], time.perf_counter_ns() - started)
    return [each / calls / inputs[0].size for each in best]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--time", type=float, default=2)
    parser.add_argument("--march", default="x86-64-v3")
    parser.add_argument("--size", type=int, action="append")
    arguments = parser.parse_args()
    sizes = arguments.size or [10_000, CHECKED]

    titles = [f"{who}, {size:,}" for size in sizes for who in ("stoke", "NumPy", "Numba")]
    print(f"| kernel | instructions | loop | {' | '.join(titles)} |\n|{'---|' * (len(titles) + 3)}")
    rows = []
    for function in PAPER["KERNELS"]:
        signature = PAPER["signature_of"](function)
        ours = stoke.superoptimize(signature, march=arguments.march, time=arguments.time)(function)
        numbas = numba.vectorize([signature.replace("u32", "uint32")])(function)
        inputs = PAPER["inputs_for"](function, CHECKED)
        for contender in (ours, numbas):
            assert np.array_equal(contender(*inputs), function(*inputs)), contender
        row = []
        for size in sizes:
            row += nanoseconds([ours, function, numbas], PAPER["inputs_for"](function, size))
        rows.append(row)
        counts = f"{ours.result.target.instructions} to {ours.result.rewrite.instructions}"
        cells = [function.__name__, counts, ours.loops[0].body, *(f"{t:.3f}" for t in row)]
        print(f"| {' | '.join(cells)} |")

    print(f"\nAll equal NumPy on {CHECKED:,} inputs. Times are in nanoseconds an element.")
    for size, times in zip(sizes, np.hsplit(np.array(rows), len(sizes)), strict=True):
        for who, theirs in (("NumPy", times[:, 1]), ("Numba", times[:, 2])):
            ratios = theirs / times[:, 0]
            mean, wins = statistics.geometric_mean(ratios), sum(ratios > 1)
            spread = f"faster on {wins} of {len(rows)}, and at least {min(ratios):.2f} times"
            print(f"{size:,}: {mean:.2f} times the speed of {who}; {spread}")


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
