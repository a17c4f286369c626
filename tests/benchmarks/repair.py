"""How often a search gets to the shortest known code from a damaged copy of it, and from nothing.

python tests/benchmarks/repair.py [--trials 4] [--iterations 500000]
"""

import argparse
import random
import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "conftest.py"))

from stoke.isa.code.goal import Goal  # noqa: E402
from stoke.isa.code.job import Job, SearchBudget  # noqa: E402
from stoke.isa.forms.features import features_of  # noqa: E402
from stoke.pipeline.cegis import superoptimize  # noqa: E402
from stoke.validate.verdict import Refuted  # noqa: E402
from support.hard_pairs import KERNELS, kernel_pair  # noqa: E402
from support.mutation import mutated  # noqa: E402
from support.proofs import pair  # noqa: E402

NAMES = ("p10", "p18", "p21", "p24", "has_366_days", "mirror_bits")


def damaged(known, features, faults, rng):
    """The best code with so many random changes, and really wrong."""
    while True:
        program = known.rewrite
        for _ in range(faults):
            program = mutated(program, rng)
        check = pair(known.rewrite, program, str(known.contract.signature)).check
        if program.features <= features and isinstance(check(), Refuted):
            return program


def reaches_best(name, known, faults, seed, iterations):
    features = features_of(KERNELS[name]["march"])
    starts = (damaged(known, features, faults, random.Random(seed)),) if faults else ()
    budget = SearchBudget(iterations=iterations)
    job = Job(
        known.target,
        known.contract,
        Goal.INSTRUCTIONS,
        features,
        budget=budget,
        seed=seed,
        starts=starts,
    )
    finalists = superoptimize(job).finalists
    return any(each.costs.instructions <= known.rewrite.instruction_count for each in finalists)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--iterations", type=int, default=500_000)
    options = parser.parse_args()
    seeds, rows = range(100, 100 + options.trials), []
    print(f"{'':14} no start, one fault, two faults; each of {options.trials}")
    for name in NAMES:
        known = kernel_pair(name, "gcc", "-O3")
        rows.append(
            [
                sum(reaches_best(name, known, faults, seed, options.iterations) for seed in seeds)
                for faults in range(3)
            ]
        )
        print(f"{name:14}", *rows[-1], flush=True)
    print(f"{'all':14}", *map(sum, zip(*rows, strict=True)), f"of {len(NAMES) * options.trials}")


if __name__ == "__main__":
    main()
