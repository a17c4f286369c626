"""How well measurements repeat, and how near the timing model comes to them.

python tests/benchmarks/timing.py repeatability
python tests/benchmarks/timing.py model [--verbose]
python tests/benchmarks/timing.py ranking [--verbose]
"""

import argparse
import re
import subprocess
import time
from collections import Counter
from importlib import resources
from itertools import combinations, groupby
from statistics import median, quantiles

from llvmlite.binding import get_host_cpu_name

from stoke.isa.code.contract import contract_for
from stoke.isa.code.goal import Goal
from stoke.isa.code.syntax import text_of
from stoke.isa.cost.cpu import CPUS, load_cpu
from stoke.isa.cost.model import costs
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.registers import VECTOR
from stoke.isa.measure.measure import measure
from stoke.isa.measure.measurement import Comparison, NotMeasured, compare
from stoke.isa.measure.usage import interface_of
from stoke.isa.timing.generate import LLVM_MCA
from stoke.read.source import ReadOptions, read_source

FIGURES = ("latency", "throughput")
MCA_ITERATIONS = 200
COMPILERS = ("gcc", "clang-19")
V3 = "x86-64-v3"


def listings(builds):
    """Each distinct listing of the corpus, as its name, program and contract."""
    seen = set()
    for path in sorted(resources.files("stoke.corpus").glob("*.c")):
        for cc, cflags, march in builds:
            if march != V3 and "needs --march" in path.read_text():
                continue
            options = ReadOptions(cc=cc, cflags=cflags, march=march)
            try:
                target = read_source(path, options).target()
            except UnsupportedError:
                continue
            if (path, target.program) not in seen:
                seen.add((path, target.program))
                contract = contract_for(target.program, target.signature)
                yield f"{target.name} {cc} {cflags} {march}", target.program, contract


def measured(program, contract):
    result = measure([program], contract)
    if isinstance(result, NotMeasured):
        raise SystemExit(result.reason)
    return result[0]


def repeatability(verbose):
    for cflags in ("-O3", "-O0"):
        functions = list(listings([("gcc", cflags, V3)]))
        started = time.perf_counter()
        runs = [[measured(*each[1:]) for each in functions] for _ in range(2)]
        seconds = (time.perf_counter() - started) / (2 * len(functions))
        agreeing = ties = 0
        for (name, *_), first, second in zip(functions, *runs, strict=True):
            pairs = [sorted(getattr(run, f).cycles for run in (first, second)) for f in FIGURES]
            agrees = all(high <= 1.05 * low for low, high in pairs)
            is_tie = all(compare(goal, first, second) is Comparison.TIE for goal in Goal)
            agreeing, ties = agreeing + agrees, ties + is_tie
            if verbose or not (agrees and is_tie):
                print(f"  {name:40}", *(f"{low:6.2f} to {high:6.2f}" for low, high in pairs))
        print(
            f"gcc {cflags}: of {len(functions)} functions, {agreeing} agree within 5% in both"
            f" figures and {ties} tie with themselves under every goal; {seconds:.2f} s each"
        )


def mca_cycles(lines):
    """Cycles an iteration, without those that fill the pipeline."""
    totals = []
    for iterations in (MCA_ITERATIONS, 2 * MCA_ITERATIONS):
        report = subprocess.run(
            [LLVM_MCA, f"-mcpu={get_host_cpu_name()}", f"-iterations={iterations}"],
            input="\n".join([".intel_syntax noprefix", *lines, ""]),
            capture_output=True,
            text=True,
            check=True,
        )
        totals.append(int(re.search(r"Total Cycles: +(\d+)", report.stdout)[1]))
    return (totals[1] - totals[0]) / MCA_ITERATIONS


def link(to, source):
    if (to in VECTOR) != (source in VECTOR):
        return f"vmovq {to}, {source}".replace("ymm", "xmm")
    return f"vpor {to}, {source}, {source}" if to in VECTOR else f"lea {to}, [{source}+{source}]"


def mca_figures(program, contract, issue_width):
    """llvm-mca on loops that mean what the measured ones do, with the same overhead taken off."""
    interface = interface_of(program, contract)
    body = [text_of(each) for each in program.body]
    first, *others = interface.results
    fold = [f"or {first}, {other}" for other in others]
    links = [link(name, first) for name in sorted(interface.registers, key=first.__eq__)]
    there_and_back = ([link(name, first), link(first, name)] for name in interface.registers)
    chained = mca_cycles([*body, *fold, *links]) - min(map(mca_cycles, there_and_back)) / 2
    set_up = [
        f"vmovaps {name}, ymm15" if name in VECTOR else f"mov {name}, r15"
        for name in interface.registers
    ]
    free, padded = (mca_cycles([*set_up * times, *body]) for times in (1, 2))
    throughput = free - min(max(padded - free, 0), len(set_up) / issue_width)
    return max(chained - len(fold), throughput), throughput


def is_register_only(program):
    return not program.has_branches and not any(i.effect.load or i.effect.store for i in program)


def model(verbose):
    cpus = {name: load_cpu(name) for name in ("native", "generic")}
    errors = {}
    for name, program, contract in listings([(cc, "-O3", V3) for cc in COMPILERS]):
        if not is_register_only(program):
            continue
        truth = measured(program, contract)
        modelled = {cpu.name: costs(program, contract, cpu) for cpu in cpus.values()}
        figures = {key: (each.latency, each.throughput) for key, each in modelled.items()}
        figures["llvm-mca"] = mca_figures(program, contract, cpus["native"].issue_width)
        actual = [getattr(truth, figure).cycles for figure in FIGURES]
        for key, predicted in figures.items():
            for figure, guess, cycles in zip(FIGURES, predicted, actual, strict=True):
                errors.setdefault((figure, key), []).append(abs(guess / cycles - 1))
        if verbose:
            print(f"{name:40}", *(f"{a:6.2f} {b:5.2f} |" for a, b in (actual, *figures.values())))
    for (figure, key), each in sorted(errors.items()):
        print(
            f"{figure:10} {key:9} {len(each)} listings: median error {median(each):5.1%},"
            f" nine in ten within {quantiles(each, n=10)[-1]:5.1%}"
        )


def order(first, second):
    """-1, 0 or 1, by the default goal."""
    first, second = (round(Goal.SPEED.score(each), 3) for each in (first, second))
    return (first > second) - (first < second)


def ranking(verbose):
    """Whether `generic` picks the same of two builds of a function as the clock and each table."""
    cpus = {name: load_cpu(name) for name in CPUS}
    builds = [(cc, o, m) for cc in COMPILERS for o in ("-O3", "-Os") for m in (V3, "x86-64")]
    orders = {Comparison.BETTER: -1, Comparison.TIE: 0, Comparison.WORSE: 1}
    tallies = {}
    for _, group in groupby(listings(builds), key=lambda listing: listing[0].split()[0]):
        names, programs, (contract, *_) = zip(*group, strict=True)
        clock = measure(programs, contract)
        if isinstance(clock, NotMeasured):
            raise SystemExit(clock.reason)
        modelled = {key: [costs(p, contract, cpu) for p in programs] for key, cpu in cpus.items()}
        for a, b in combinations(range(len(programs)), 2):
            judges = {key: order(each[a], each[b]) for key, each in modelled.items()}
            generic = judges.pop("generic")
            judges["the clock"] = orders[compare(Goal.SPEED, clock[a], clock[b])]
            for judge, verdict in judges.items():
                if verdict:
                    tallies.setdefault(judge, Counter())[generic * verdict] += 1
                if verbose and generic * verdict < 0:
                    print(f"  {judge:10} disagrees on {names[a]} against {names[b]}")
    for judge, tally in sorted(tallies.items()):
        agree, tie, differ = (tally[key] / tally.total() for key in (1, 0, -1))
        print(
            f"of {tally.total()} pairs that {judge} tells apart, generic ranks {agree:.0%} alike,"
            f" {tie:.0%} as equal and {differ:.0%} the other way"
        )


if __name__ == "__main__":
    benchmarks = {"repeatability": repeatability, "model": model, "ranking": ranking}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    benchmarks[arguments.benchmark](arguments.verbose)
