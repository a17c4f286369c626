"""Long kernels or loops against gcc -O3, clang -O3 and yardsticks, timed by an outside program.

python tests/benchmarks/long_kernels.py RACE.c [NAME...] [--loops] [--folder DIR] [--time SECONDS]
    [--yardsticks DIR] [--keep DIR] [--jobs N]

Each is the function NAME in NAME.c, and its yardstick is NAME.s or NAME.c. The race is run as
`race NAME A.so B.so...`. It checks that the builds agree, and prints two figures for each.

A kernel's are the cycles a call when calls are chained, and when they are independent. Its speed is
their geometric mean. A loop's are the cycles an element in long calls, which are its speed, and in
short ones. `--folder tests/benchmarks/other_loops` has more loops for the same race.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from stoke import corpus


@dataclass(frozen=True)
class Suite:
    folder: str
    march: str
    seconds: float


KERNELS, LOOPS = Suite("long", "broadwell", 45), Suite("loops", "x86-64-v3", 20)
HEADINGS = ("function", "gcc", "clang", "stoke", "yardstick", "vs gcc", "vs the better")
HEADINGS += ("vs yardstick", "second figure vs gcc", "stoke says", "verdict", "seconds")


@dataclass
class Row:
    name: str
    cycles: dict  # the race's two figures, by build
    result: dict
    seconds: float
    is_loop: bool

    def speedup(self, *rivals):
        speeds = {b: c[0] if self.is_loop else geometric_mean(c) for b, c in self.cycles.items()}
        present = [speeds[each] for each in rivals if each in speeds]
        return min(present) / speeds["stoke"] if present else None

    @property
    def claimed(self):
        """Stoke's own measurement of its rewrite against its target, which is gcc's build."""
        if self.is_loop:
            rounds = [(r["round_before"], r["round_after"]) for r in self.result["regions"]]
            pairs = [(a["measured"], b["measured"]) for a, b in rounds if b and b["measured"]]
        else:
            a, b = (self.result[side].get("measured") for side in ("target", "rewrite"))
            pairs = [(a[each], b[each]) for each in ("latency", "throughput") if a and b]
        return geometric_mean(a["cycles"] / b["cycles"] for a, b in pairs) if pairs else None

    @property
    def ratios(self):
        against = self.speedup("gcc"), self.speedup("gcc", "clang"), self.speedup("yardstick")
        return [*against, self.cycles["gcc"][1] / self.cycles["stoke"][1], self.claimed]

    @property
    def cells(self):
        builds = (self.cycles.get(each) for each in HEADINGS[1:5])
        cycles = (f"{each[0]:.4g} / {each[1]:.4g}" if each else "-" for each in builds)
        verdict = self.result.get("gain") or self.result["status"]
        return [self.name, *cycles, *map(times, self.ratios), verdict, f"{self.seconds:.0f}"]


def times(ratio):
    return f"{ratio:.2f}x" if ratio else "-"


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]}: {(done.stderr or done.stdout).strip()[-300:]}")
    return done.stdout


def contest(source, arguments, work):
    name, rewrite = source.stem, work / f"{source.stem}.s"
    march, seconds = arguments.suite.march, arguments.time or arguments.suite.seconds
    options = ["--cc", "gcc", "--march", march, "--cpu", "native", "--time", seconds]
    options += ["--jobs", arguments.jobs] if arguments.jobs else []
    start = time.monotonic()
    stoke = sys.executable, "-P", "-m", "stoke"
    result = run(*stoke, "optimize", source, "-f", name, *options, "--json", "-o", rewrite)
    seconds = time.monotonic() - start
    rewrite.with_suffix(".json").write_text(result)

    builds = {"gcc": ("gcc", source), "clang": (arguments.clang, source), "stoke": ("gcc", rewrite)}
    for yardstick in arguments.yardsticks.glob(f"{name}.[sc]") if arguments.yardsticks else ():
        builds["yardstick"] = "gcc", yardstick
    libraries = [work / f"{name}.{label}.so" for label in builds]
    for (compiler, file), library in zip(builds.values(), libraries, strict=True):
        run(compiler, "-O3", f"-march={march}", "-shared", "-fPIC", file, "-o", library)
    lines = run(work / "race", name, *libraries).splitlines()
    cycles = [tuple(map(float, line.split()[:2])) for line in lines]
    cycles = dict(zip(builds, cycles, strict=True))
    return Row(name, cycles, json.loads(result), seconds, arguments.suite is LOOPS)


def show(cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("race", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--loops", dest="suite", action="store_const", const=LOOPS, default=KERNELS)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--yardsticks", type=Path)
    parser.add_argument("--time", type=float)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--clang", default="clang-19")
    parser.add_argument("--keep", type=Path, help="a folder for the rewrites and their results")
    arguments = parser.parse_intermixed_args()
    arguments.folder = arguments.folder or Path(corpus.__file__).with_name(arguments.suite.folder)
    kernels = sorted(each.stem for each in arguments.folder.glob("*.c") if each.stem != "race")
    if unknown := set(arguments.names) - set(kernels):
        parser.error(f"no kernel {', '.join(sorted(unknown))}: choose from {', '.join(kernels)}")

    names, rows = arguments.names or kernels, []
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(arguments.keep or scratch).resolve()
        work.mkdir(parents=True, exist_ok=True)
        run("gcc", "-O2", arguments.race, "-o", work / "race", "-ldl")
        show(HEADINGS)
        show(["---"] * len(HEADINGS))
        for name in names:
            try:
                rows.append(contest(arguments.folder / f"{name}.c", arguments, work))
                show(rows[-1].cells)
            except RuntimeError as error:
                show([name, f"failed: {' '.join(str(error).split())}"])
    columns = [list(filter(None, each)) for each in zip(*(row.ratios for row in rows), strict=True)]
    means = [times(each and geometric_mean(each)) for each in columns]
    show([f"geometric mean of {len(rows)}", "", "", "", "", *means, "", ""])
    return len(rows) < len(names)


if __name__ == "__main__":
    sys.exit(main())
