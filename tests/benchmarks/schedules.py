"""The model's rank correlation with the clock, over random valid schedules of each long kernel.

python tests/benchmarks/schedules.py [NAME...] [--folder corpus/long] [--count 40] [--cpu native]

"Walked" schedules come from the graph search's own moves, on order, forms and registers.
"Reallocated" ones are orders of the compiler's dataflow graph, with their own registers and spills.
"Reordered" ones keep the compiler's very instructions. Speed is the product of the two figures.

Beside the model's correlation stands the clock's with itself, when the caller's loop is moved by
32 bytes. What that changes is beyond a model of the kernel alone.
"""

import argparse
import random
from itertools import islice
from pathlib import Path
from statistics import fmean, median
from unittest import mock

import numpy as np
from random_schedules import reallocated, reordered, walked

from stoke import Options, corpus
from stoke.isa.measure import caller
from stoke.isa.measure.kernels import KernelTimer
from stoke.pipeline.job import job_for
from stoke.read.source import read_source

KINDS = walked, reallocated, reordered


def ranks(values):
    """Equal values share the mean of their places."""
    return [np.sum(values < each) + np.sum(values == each) / 2 for each in values]


def correlation(first, second):
    return np.corrcoef(ranks(first), ranks(second))[0, 1] if np.ptp(first) else 0.0


def timed(job, programs):
    figures = KernelTimer(job.target, job.contract).time(programs)
    return np.log([each.latency.cycles * each.throughput.cycles for each in figures]) / 2


def compared(job, programs):
    """The two rank correlations, the clock's standard deviation, and the model's error."""
    clock = timed(job, programs)
    with mock.patch.object(caller, "_LOOP_OFFSET", caller._LOOP_OFFSET - 32):
        moved = timed(job, programs)
    model = np.log([each.latency * each.throughput for each in map(job.costs, programs)]) / 2
    return (
        correlation(model, clock),
        correlation(moved, clock),
        clock.std(),
        np.expm1(np.mean(model - clock)),
    )


def line(name, figures):
    cells = ("{:12.2f} {:6.2f} {:7.1%} {:+6.0%}".format(*each) for each in figures)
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
    print(" " * 30, *(f"{kind.__name__:>12}  clock  spread  error" for kind in KINDS))
    rows = []
    for path in sorted(arguments.folder.glob("*.c")):
        if path.stem in (arguments.names or [path.stem]):
            job = job_for(read_source(path, options.reading).target(path.stem), options)
            rng = random.Random(0)
            kinds = (kind(job, rng) for kind in KINDS)
            rows.append([compared(job, list(islice(each, arguments.count))) for each in kinds])
            line(path.stem, rows[-1])
    for name, average in (("mean", fmean), ("median", median)):
        line(name, np.apply_along_axis(average, 0, np.array(rows)))


if __name__ == "__main__":
    main()
