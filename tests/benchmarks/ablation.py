"""What each part of the search is worth: the CPU time to the shortest known code without it.

python tests/benchmarks/ablation.py [--without PART...] [--seeds 4] [--time 1.5] [NAME...]

It runs on one core and counts CPU time, so other load hardly matters. A ratio is the geometric
mean over the kernels of the mean time, with a miss counting as `--time`. Its 90% interval comes
from drawing each kernel's runs again.
"""

import argparse
import random
import statistics
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

from search import race_kernel
from stoke.search import restarts, worker
from stoke.search.engine.layout import Move
from stoke.search.mcmc import walks
from stoke.search.proposals import hints
from stoke.search.statistics import total
from stoke.search.strategies.enumeration import driver, strategy
from stoke.search.strategies.registry import STRATEGIES

# Those on which the simplification and a first walk are not enough.
KERNELS = (
    "p10 p15 p18 p20 p21 p23 p24 p25 saxpy sort3 order_unsigned take_bit sign_of_two_limbs "
    "floor_mean low_ones_clamped blocks_needed two_limb_below tally_high_bits"
)
BASELINE = "nothing"


def without_strategy(name):
    return [patch.object(worker, "STRATEGIES", [each for each in STRATEGIES if each.name != name])]


def classic_moves():
    shares = dict.fromkeys((Move.OPCODE, Move.OPERAND, Move.SWAP), 16)
    shares |= {Move.INSTRUCTION: 6, Move.INSERT: 6, Move.DELETE: 4}
    return [patch.object(walks, name, shares) for name in ("_OPTIMIZING", "_SYNTHESIZING")]


PARTS = {
    BASELINE: list,
    **{each.name: partial(without_strategy, each.name) for each in STRATEGIES},
    "restarts": lambda: [patch.object(restarts, "RESTART_SHARE", 0)],
    "dataflow-moves": classic_moves,
    "near-misses": lambda: [patch.object(driver, "_MOST_WRONG_LANES", 0)],
    "routing": lambda: [patch.object(strategy, "routings", lambda *_: ())],
    "opcode-weights": lambda: [
        patch.dict(hints._USEFULNESS, {n: hints._RARE for n, w in hints._USEFULNESS.items() if w})
    ],
}


def ratio(times, baseline, draw=lambda runs: runs):
    means = (statistics.mean(draw(times[k])) / statistics.mean(draw(baseline[k])) for k in times)
    return statistics.geometric_mean(means)


def print_ratios(times, cap):
    rng = random.Random(0)
    print("| without | runs that reach it | time ratio | 90% interval | slowed most |")
    print("|---|--:|--:|--:|---|")
    for part, own in times.items():
        runs, baseline = [t for each in own.values() for t in each], times[BASELINE]
        draws = [ratio(own, baseline, lambda r: rng.choices(r, k=len(r))) for _ in range(400)]
        low, *_, high = statistics.quantiles(draws, n=20)
        factor, kernel = max((ratio({k: own[k]}, baseline), k) for k in own)
        print(
            f"| {part} | {sum(t < cap for t in runs)}/{len(runs)} | {ratio(own, baseline):.2f} "
            f"| {low:.2f} to {high:.2f} | {kernel} {factor:.1f}x |"
        )


def print_counters(searches):
    print("\n| strategy | seconds | candidates | finds | last step |\n|---|--:|--:|--:|--:|")
    counted, origins = total([each.search for each in searches]), [r.origin for r in searches]
    for each in counted.strategies:
        figures = f"{each.seconds:.1f} | {each.candidates} | {each.finds}"
        print(f"| {each.name} | {figures} | {origins.count(each.name)} |")
    print("\n| move | proposed | accepted |\n|---|--:|--:|")
    for move in counted.moves:
        print(f"| {move.name} | {move.proposed:,} | {move.accepted / move.proposed:.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=KERNELS.split())
    parser.add_argument("--without", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", type=int, default=4, help="the baseline gets twice as many")
    parser.add_argument("--time", type=float, default=1.5)
    arguments = parser.parse_args(namespace=argparse.Namespace(jobs=1, cpu_time=True))
    parts = [BASELINE, BASELINE, *(each for each in arguments.without if each != BASELINE)]
    times, searches = defaultdict(lambda: defaultdict(list)), []
    for name in arguments.names:
        race_kernel(name, 0, argparse.Namespace(jobs=1, cpu_time=True, time=0.1))  # fills caches
        for seed, part in enumerate(parts * arguments.seeds, start=1):
            with ExitStack() as switched_off:
                for change in PARTS[part]():
                    switched_off.enter_context(change)
                seconds, result = race_kernel(name, seed, arguments)
            times[part][name].append(min(seconds, arguments.time))
            searches += [result] * (part == BASELINE)
    print_ratios(times, arguments.time)
    print_counters(searches)


if __name__ == "__main__":
    main()
