"""How often the search reaches the shortest known code, proved, and how soon.

python tests/benchmarks/search.py [--seeds 5] [--time 10] [--without PART] [SUITE or NAME...]

A run stops when it gets there. The search never sees the yardstick.
"""

import argparse
import csv
import math
import statistics
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from importlib import resources
from pathlib import Path
from unittest.mock import patch

from stoke import Options
from stoke.isa.code.job import SearchBudget
from stoke.isa.code.syntax import Syntax, listing
from stoke.pipeline.cegis import Run
from stoke.pipeline.job import job_for
from stoke.read.source import read_source
from stoke.search import restarts as agenda
from stoke.search import worker as worker
from stoke.search.engine import layout
from stoke.search.engine.build import load_engine
from stoke.search.mcmc import walks
from stoke.search.problem import Problem as SearchProblem
from stoke.search.proposals import hints
from stoke.search.strategies.cones.strategy import enumerate_cone, synthesize_cone
from stoke.search.strategies.enumeration import driver
from stoke.search.strategies.whole import synthesize
from stoke.search.strategies.windows import optimize_windows, synthesize_window

CORPUS = resources.files("stoke.corpus")
YARDSTICKS = Path(__file__).with_name("shortest_known.csv").read_text().splitlines()
KERNELS = {row["name"]: row for row in csv.DictReader(YARDSTICKS)}


def without_tactics(*tactics):
    return [patch.dict(worker.SHARES, dict.fromkeys(tactics, 1e-9))]


def classic_moves():
    shares = dict.fromkeys((layout.OPCODE, layout.OPERAND, layout.SWAP), 16)
    shares |= {layout.INSTRUCTION: 6, layout.INSERT: 6, layout.DELETE: 4}
    return [patch.object(walks, name, shares) for name in ("_OPTIMIZING", "_SYNTHESIZING")]


PARTS = {
    "simplification": lambda: [patch.object(SearchProblem, "simplified", None)],
    "windows": lambda: without_tactics(optimize_windows, synthesize_window),
    "cones": lambda: without_tactics(synthesize_cone),
    "enumeration": lambda: without_tactics(enumerate_cone),
    "synthesis": lambda: without_tactics(synthesize),
    "restarts": lambda: [patch.object(agenda, "RESTART_SHARE", 0)],
    "new-algorithms": lambda: [patch.object(agenda, "CHANGE_SHARE", 0)],
    "dataflow-moves": classic_moves,
    "near-misses": lambda: [patch.object(driver, "_MOST_WRONG_LANES", 0)],
    "opcode-weights": lambda: [
        patch.dict(hints._USEFULNESS, {n: hints._RARE for n, w in hints._USEFULNESS.items() if w})
    ],
}


@cache
def job_of(name):
    kernel = KERNELS[name]
    options = Options(cc="gcc", cflags=kernel["start"], march=kernel["march"], goal="instructions")
    return job_for(read_source(str(CORPUS / f"{name}.c"), options.reading).target(), options)


def race(job, yardstick, seed, arguments):
    """The seconds to the yardstick, infinite if it was missed; and the best proved program."""
    clock = time.process_time if arguments.cpu_time else time.monotonic
    wall = arguments.time * (20 if arguments.cpu_time else 1)
    job = replace(job, seed=seed, budget=SearchBudget(wall, threads=arguments.jobs))
    started, reached = clock(), []

    def watch(progress):
        if progress.best and progress.best.instructions <= yardstick:
            reached.append(clock() - started)
        if reached or (arguments.cpu_time and clock() - started > arguments.time):
            run.stop()

    target = job.target
    if target.instruction_count <= yardstick:
        return 0.0, target
    run = Run(job, watch)
    finalists = run.findings().finalists
    best = finalists[0].program if finalists else target
    if best.instruction_count <= yardstick:
        reached.append(clock() - started)
    return min(reached, default=math.inf), best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["paper", "reported"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--time", type=float, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--without", choices=PARTS, action="append", default=[])
    parser.add_argument("--cpu-time", action="store_true", help="count that, on a busy machine")
    parser.add_argument("--show", action="store_true", help="list the code of each miss")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    load_engine(vectors=True)
    print("| kernel | from | best known | runs that reach it | median s | lengths |")
    print("|---|--:|--:|--:|--:|---|")
    all_times = []
    with ExitStack() as switched_off:
        for change in (each for part in arguments.without for each in PARTS[part]()):
            switched_off.enter_context(change)
        for name in (
            name for name, row in KERNELS.items() if {name, row["suite"]} & {*arguments.names}
        ):
            job, yardstick = job_of(name), int(KERNELS[name]["instructions"])
            times, programs = zip(*(race(job, yardstick, s, arguments) for s in seeds), strict=True)
            all_times += times
            print(
                f"| {name} | {job.target.instruction_count} | {yardstick} "
                f"| {sum(map(math.isfinite, times))}/{len(times)} | {statistics.median(times):.2f} "
                f"| {' '.join(str(each.instruction_count) for each in programs)} |",
                flush=True,
            )
            for program in programs if arguments.show else ():
                if program.instruction_count > yardstick:
                    print("; ".join(listing(program, Syntax.INTEL)))
    reached, capped = (
        sum(map(math.isfinite, all_times)),
        [min(t, arguments.time) for t in all_times],
    )
    print(f"\n{reached} of {len(all_times)} runs; mean {statistics.mean(capped):.2f} s")


if __name__ == "__main__":
    main()
