"""Proves and times again every function that a batch timed, and each rewrite on other inputs too.

python tests/benchmarks/retime.py DIR    (from the folder in which the batch ran)

It fails if a rewrite is not proved again or measures worse than its target, or if the figures of
fewer than nine in ten functions repeat.
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import stoke
from stoke.ratios import ratio_of
from stoke.report.figures import MEASURED, figure_of
from stoke.report.run import Run

TOLERANCE = 0.05
PROOF_SECONDS = 60
OUTCOMES = {"better": "better", "tie": "tied", "worse": "worse"}


def difference(first, second):
    """The largest, as a share, in either figure of the target or the rewrite."""
    pairs = [
        sorted(figure_of(getattr(run, side), figure) for run in (first, second))
        for side in ("target", "rewrite")
        for figure in MEASURED
    ]
    return max((high - low) / max(low, 0.01) for low, high in pairs)


def main(folder):
    run = Run.load(folder / "results.json")
    options = stoke.Options(**{name: v for name, v in run.options.items() if v is not None})
    options = replace(options, time=PROOF_SECONDS, iterations=None)
    timed = [each for each in run.results if each.rewrite and each.rewrite.measured]
    outcomes, agreeing, failed = Counter(), 0, 0
    for result in timed:
        files = result.file, folder / result.output
        seeds = (options.seed, options.seed + 1000)[: 1 + (result.status == "improved")]
        checks = [
            stoke.verify(*files, replace(options, seed=s), function=result.name) for s in seeds
        ]
        if bad := next((each for each in checks if each.not_measured or not each.proved), None):
            print(f"{result.name:26} {bad.status}: {bad.reason or bad.not_measured}")
            failed += 1
            continue
        apart = difference(result, checks[0])
        agreeing += apart <= TOLERANCE
        line = f"{result.name:26} figures differ by {apart:5.1%}"
        if result.status == "improved":
            again = checks[1]
            first, second = (ratio_of(result.goal, r.target, r.rewrite) for r in (result, again))
            outcomes[second.outcome] += 1
            line += f"; {first.value:.2f}x, then {second.value:.2f}x: {second.outcome}"
        print(line)

    tally = ", ".join(f"{outcomes[key]} {word}" for key, word in OUTCOMES.items())
    print(
        f"Of {len(timed)} functions, {len(timed) - failed} were proved and timed again, and for"
        f" {agreeing} all four figures (latency and throughput, of target and rewrite) came within"
        f" {TOLERANCE:.0%}.\nOf the {outcomes.total()} rewrites, on other inputs: {tally}."
    )
    return bool(failed or outcomes["worse"] or agreeing < 0.9 * len(timed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    sys.exit(main(**vars(parser.parse_args())))
