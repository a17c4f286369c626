"""What each part of the search is worth: the CPU time to the shortest known code without it.

python tests/benchmarks/ablation.py [--without PART...] [--seeds 8] [--time 1] [NAME...]

It times one worker's rounds, in CPU time, so other load hardly matters. Set-up and proofs are left
out, since they would hide the differences; a run ends at a candidate that is short enough and
proved. Runs are paired: with one seed they are the same up to the part's first turn, and where it
gets none, the run is not repeated. A ratio is that of the geometric means over all runs, with a
miss counting as `--time`. Its 90% interval comes from drawing each kernel's pairs again.
"""

import argparse
import random
import statistics
import time
from collections import Counter
from contextlib import ExitStack
from functools import cache, partial
from unittest.mock import patch

from checkouts import HERE
from long_functions import MARCH, function_text

from search import KERNELS
from stoke import Options
from stoke.isa.ir.canonical import canonical_form
from stoke.isa.ir.lift import lift
from stoke.pipeline.job import job_for
from stoke.read.source import read_text
from stoke.search import restarts, worker
from stoke.search.attempts import ProofStatus
from stoke.search.engine.layout import Move
from stoke.search.mcmc import walks
from stoke.search.mcmc.setup import Setup
from stoke.search.proposals import hints
from stoke.search.state import Context, SearchState
from stoke.search.statistics import total
from stoke.search.strategies.enumeration import driver
from stoke.search.strategies.registry import STRATEGIES
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted

# Those on which the simplification and a first walk are not enough.
NAMES = (
    "p10 p14 p15 p18 p21 p22 p23 p24 p25 saxpy sort3 order_unsigned take_bit sign_of_two_limbs "
    "floor_mean low_ones_clamped blocks_needed two_limb_below same_halfword_pair tally_high_bits "
    "random-50-0 random-50-1 random-80-0 random-80-1 random-150-0 random-150-1"
)
RANDOM_YARDSTICK = 0.9  # of the length of gcc -O2's code
SHORTEST_RUN = 0.01  # seconds
BASELINE = "nothing"


def without_strategy(name):
    """It is still drawn, so that the other draws stay the same, but its turns are empty."""
    turn = worker.Worker._run
    return [
        patch.object(
            worker.Worker, "_run", lambda own, it, *rest: it.name == name or turn(own, it, *rest)
        )
    ]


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
    "opcode-weights": lambda: [
        patch.dict(hints._USEFULNESS, {n: hints._RARE for n, w in hints._USEFULNESS.items() if w})
    ],
}


def job_in(text, cflags, march):
    options = Options(cc="gcc", cflags=cflags, march=march, goal="instructions")
    return job_for(read_text(text, "f.c", options.reading).target(), options)


def job_and_yardstick(name):
    if row := KERNELS.get(name):
        text = (HERE / f"corpus/{name}.c").read_text()
        return job_in(text, row["start"], row["march"]), int(row["instructions"])
    _, size, seed = name.split("-")
    text = function_text(int(size), random.Random(f"{size} {seed}"))
    compiled = job_in(text, "-O2", MARCH).target.instruction_count
    return job_in(text, "-O0", MARCH), RANDOM_YARDSTICK * compiled


class Kernel:
    """Its runs share their test cases, counterexamples and verdicts."""

    def __init__(self, name):
        self.job, self.yardstick = job_and_yardstick(name)
        self._validator, self._verdicts = Validator(self.job.target, self.job.contract), {}
        self._prepared = cache(self._prepare)

    def _prepare(self, has_opcode_weights):
        state = SearchState(self.job)
        state.get(Setup)
        return state

    def run(self, part, seed, most_seconds):
        """Its CPU seconds, its statistics, and the origin of what got there."""
        prepared, state = self._prepared(part != "opcode-weights"), SearchState(self.job)
        state._made, state.deadline, spent = prepared._made, float("inf"), 0.0
        state.target.status = ProofStatus.PROVED
        if not self.job.target.has_branches:
            state.pool.add(state.target, is_root=True)
        own = worker.Worker(Context(state, seed=seed))
        while spent < most_seconds:
            started = time.thread_time()
            own.round(10**9)
            spent += time.thread_time() - started
            for best in [each for each in state.pool.ranked if each.length <= self.yardstick]:
                if self._is_proved(best.program, prepared):
                    return (
                        max(min(spent, most_seconds), SHORTEST_RUN),
                        own.statistics(),
                        best.origin,
                    )
                state.pool.refute(best, "")
        return most_seconds, own.statistics(), None

    def _is_proved(self, program, prepared):
        key = canonical_form(lift(program, self.job.contract)).key
        if key not in self._verdicts:
            self._verdicts[key] = verdict = self._validator.check(program, Budget(work=20_000_000))
            if isinstance(verdict, Refuted):
                prepared.counterexamples.append(verdict.state)
        return isinstance(self._verdicts[key], Proved)


def run_without(part, kernel, seed, most_seconds):
    with ExitStack() as switched_off:
        for change in PARTS[part]():
            switched_off.enter_context(change)
        return kernel.run(part, seed, most_seconds)


def paired_runs(kernel, parts, seed, most_seconds):
    baseline = run_without(BASELINE, kernel, seed, most_seconds)
    idle = {each.name for each in baseline[1].strategies if not each.seconds} | {BASELINE}
    return {
        part: baseline if part in idle else run_without(part, kernel, seed, most_seconds)
        for part in parts
    }


def print_ratios(runs, parts, most_seconds):
    """`runs` has, for each kernel, the paired runs of each seed."""
    rng, mean = random.Random(0), statistics.geometric_mean
    print("| without | runs that reach it | time ratio | 90% interval | slowed most |")
    print("|---|--:|--:|--:|---|")
    for part in parts:
        times = [pair[part][0] for each in runs.values() for pair in each]
        ratios = {name: [p[part][0] / p[BASELINE][0] for p in runs[name]] for name in runs}
        draws = [
            mean(mean(rng.choices(each, k=len(each))) for each in ratios.values())
            for _ in range(200)
        ]
        low, *_, high = statistics.quantiles(draws, n=20)
        worst = sorted(((mean(each), name) for name, each in ratios.items()), reverse=True)
        print(
            f"| {part} | {sum(each < most_seconds for each in times)}/{len(times)} "
            f"| {mean(factor for factor, _ in worst):.2f} | {low:.2f} to {high:.2f} "
            f"| {', '.join(f'{name} {factor:.1f}x' for factor, name in worst[:2])} |"
        )


def print_counters(runs):
    print("\n| strategy | seconds | candidates | finds | last step |\n|---|--:|--:|--:|--:|")
    counted, origins = total([run[1] for run in runs]), Counter(run[2] for run in runs)
    for each in counted.strategies:
        figures = f"{each.seconds:.1f} | {each.candidates} | {each.finds} | {origins[each.name]}"
        print(f"| {each.name} | {figures} |")
    print("\n| move | proposed | accepted |\n|---|--:|--:|")
    for move in (each for each in counted.moves if each.proposed):
        print(f"| {move.name} | {move.proposed:,} | {move.accepted / move.proposed:.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES.split())
    parser.add_argument("--without", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--time", type=float, default=1)
    arguments = parser.parse_args()
    parts, runs = list(dict.fromkeys([BASELINE, *arguments.without])), {}
    for name in arguments.names:
        run_without(BASELINE, kernel := Kernel(name), 0, arguments.time)  # fills the caches
        seeds = range(1, arguments.seeds + 1)
        runs[name] = [paired_runs(kernel, parts, seed, arguments.time) for seed in seeds]
    print_ratios(runs, parts, arguments.time)
    print_counters([pair[BASELINE] for each in runs.values() for pair in each])


if __name__ == "__main__":
    main()
