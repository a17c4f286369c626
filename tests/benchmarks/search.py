"""How often the search reaches the shortest known code, proved, and how soon.

python tests/benchmarks/search.py [--beside CHECKOUT] [--seeds 3] [--time 10] [SUITE or NAME...]

A run stops when it gets there. The search never sees the yardstick.
"""

import argparse
import csv
import math
import statistics
import time
from collections import defaultdict
from pathlib import Path

from checkouts import HERE, add_option, checkouts

YARDSTICKS = Path(__file__).with_name("shortest_known.csv").read_text().splitlines()
KERNELS = {row["name"]: row for row in csv.DictReader(YARDSTICKS)}
_MOST_OVERLOAD = 20


def add_race_options(parser):
    parser.add_argument("--time", type=float, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="count that, on a busy machine")
    add_option(parser)


def race(path, yardstick, arguments, **options):
    """The seconds to the yardstick, infinite if it was missed; and the result."""
    import stoke

    def watch(progress):
        if progress.stage != "searching":
            started[0] = math.inf  # the engine is being compiled
        started[0] = min(started[0], now := time.process_time())
        is_there = progress.best and progress.best.instructions <= yardstick
        if is_there or (arguments.cpu_time and now - started[0] > arguments.time):
            raise KeyboardInterrupt

    seconds = arguments.time * (_MOST_OVERLOAD if arguments.cpu_time else 1)
    options |= {"cc": "gcc", "goal": "instructions", "measure": False, "jobs": arguments.jobs}
    started = [time.process_time()]
    result = stoke.optimize(path, stoke.Options(time=seconds, **options), on_progress=watch)
    reached = min((at for at, n in result.search.history if n <= yardstick), default=math.inf)
    is_by_cpu = arguments.cpu_time and 0 < reached < math.inf
    return time.process_time() - started[0] if is_by_cpu else reached, result


def race_kernel(name, seed, arguments):
    kernel = KERNELS[name]
    options = {"cflags": kernel["start"], "march": kernel["march"], "seed": seed}
    return race(HERE / f"corpus/{name}.c", int(kernel["instructions"]), arguments, **options)


def _seconds_and_length(*task):
    seconds, result = race_kernel(*task)
    return seconds, result.rewrite.instructions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["paper", "reported", "vector", "sort3"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1)
    add_race_options(parser)
    arguments = parser.parse_args()
    trees, all_times = checkouts(arguments.beside), defaultdict(list)
    columns = "".join(f" {each}: runs that reach it | median s | lengths |" for each in trees)
    print(f"| kernel | best known |{columns}\n|---|--:|{'--:|--:|---|' * len(trees)}")
    for name in (
        name for name, row in KERNELS.items() if {name, row["suite"]} & {*arguments.names}
    ):
        runs = defaultdict(list)
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            for tree, run in trees.items():
                runs[tree].append(run(_seconds_and_length, name, seed, arguments))
        row = f"| {name} | {KERNELS[name]['instructions']} |"
        for tree in trees:
            times, lengths = zip(*runs[tree], strict=True)
            all_times[tree] += times
            row += f" {sum(map(math.isfinite, times))}/{len(times)} |"
            row += f" {statistics.median(times):.2f} | {' '.join(map(str, lengths))} |"
        print(row, flush=True)
    for tree, times in all_times.items():
        capped = [min(each, arguments.time) for each in times if each]
        print(
            f"\n{tree}: {sum(map(math.isfinite, times))} of {len(times)} runs; with a miss as "
            f"{arguments.time:g} s, mean {statistics.mean(capped):.2f} s, geometric mean "
            f"{statistics.geometric_mean(capped):.3f} s, median {statistics.median(capped):.3f} s"
        )


if __name__ == "__main__":
    main()
