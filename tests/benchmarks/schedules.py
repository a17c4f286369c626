"""The model's rank correlation with the clock, over random valid schedules of each long kernel.

python tests/benchmarks/schedules.py [NAME...] [--folder corpus/long] [--count 40] [--cpu native]

"Reallocated" schedules are orders of the dataflow graph, each with its own registers and spills.
"Reordered" ones keep the compiler's very instructions. Speed is the product of the two figures.
"""

import argparse
import random
from itertools import islice
from pathlib import Path
from statistics import fmean, median

import numpy as np
from random_schedules import reallocated, reordered

from stoke import Options, corpus
from stoke.isa.measure.kernels import KernelTimer
from stoke.pipeline.job import job_for
from stoke.read.source import read_source


def ranks(values):
    """Equal values share the mean of their places."""
    return [np.sum(values < each) + np.sum(values == each) / 2 for each in values]


def compared(job, programs):
    """The rank correlation, the clock's standard deviation, and the model's error."""
    timed = KernelTimer(job.target, job.contract).time(programs)
    clock = np.log([each.latency.cycles * each.throughput.cycles for each in timed]) / 2
    model = np.log([each.latency * each.throughput for each in map(job.costs, programs)]) / 2
    correlation = np.corrcoef(ranks(model), ranks(clock))[0, 1] if np.ptp(model) else 0.0
    return correlation, clock.std(), np.expm1(np.mean(model - clock))


def line(name, figures):
    cells = (f"{rho:12.2f} {spread:7.1%} {error:+6.0%}" for rho, spread, error in figures)
    print(f"{name:30}", *cells, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--folder", type=Path, default=Path(corpus.__file__).with_name("long"))
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--cc", default="gcc")
    arguments = parser.parse_args()
    options = Options(cc=arguments.cc, cflags="-O3", march="broadwell", cpu=arguments.cpu)
    print(" " * 30, *(f"{kind:>12}  spread  error" for kind in ("reallocated", "reordered")))
    rows = []
    for path in sorted(arguments.folder.glob("*.c")):
        if path.stem in (arguments.names or [path.stem]):
            job = job_for(read_source(path, options.reading).target(path.stem), options)
            rng = random.Random(0)
            kinds = reallocated(job.target, job.contract, rng), reordered(job.target, rng)
            rows.append([compared(job, list(islice(each, arguments.count))) for each in kinds])
            line(path.stem, rows[-1])
    for name, average in (("mean", fmean), ("median", median)):
        line(name, np.apply_along_axis(average, 0, np.array(rows)))


if __name__ == "__main__":
    main()
