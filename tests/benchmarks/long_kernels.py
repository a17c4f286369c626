"""Long kernels against gcc -O3, clang -O3 and hand-written assembly, timed by an outside program.

python tests/benchmarks/long_kernels.py RACE.c [NAME...] [--folder corpus/long] [--time 45]
    [--yardsticks DIR] [--keep DIR] [--jobs N]

Each kernel is `void NAME(state, input)` in NAME.c, and its yardstick is NAME.s. The race is run as
`race NAME A.so B.so...`. It checks that the builds agree, and prints a line for each: the cycles a
call when calls are chained, and when they are independent. Speed is the geometric mean of the two.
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

MARCH = "broadwell"
HEADINGS = ("kernel", "gcc", "clang", "stoke", "yardstick", "vs gcc", "vs the better")
HEADINGS += ("vs yardstick", "stoke says", "verdict", "seconds")


@dataclass
class Row:
    name: str
    cycles: dict  # chained and independent, by build
    result: dict
    seconds: float

    def speedup(self, *rivals):
        if present := [geometric_mean(self.cycles[each]) for each in rivals if each in self.cycles]:
            return min(present) / geometric_mean(self.cycles["stoke"])
        return None

    @property
    def claimed(self):
        """Stoke's own measurement of its rewrite against its target, which is gcc's build."""
        sides = [self.result[side].get("measured") for side in ("target", "rewrite")]
        if not all(sides):
            return None
        return geometric_mean(
            sides[0][figure]["cycles"] / sides[1][figure]["cycles"]
            for figure in ("latency", "throughput")
        )

    @property
    def ratios(self):
        against = self.speedup("gcc"), self.speedup("gcc", "clang"), self.speedup("yardstick")
        return [*against, self.claimed]

    @property
    def cells(self):
        builds = (self.cycles.get(each) for each in HEADINGS[1:5])
        cycles = (f"{each[0]:.1f} / {each[1]:.1f}" if each else "-" for each in builds)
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
    options = ["--cc", "gcc", "--march", MARCH, "--cpu", "native", "--time", arguments.time]
    options += ["--jobs", arguments.jobs] if arguments.jobs else []
    start = time.monotonic()
    stoke = sys.executable, "-P", "-m", "stoke"
    result = run(*stoke, "optimize", source, "-f", name, *options, "--json", "-o", rewrite)
    seconds = time.monotonic() - start
    rewrite.with_suffix(".json").write_text(result)

    builds = {"gcc": ("gcc", source), "clang": (arguments.clang, source), "stoke": ("gcc", rewrite)}
    if arguments.yardsticks and (yardstick := arguments.yardsticks / f"{name}.s").exists():
        builds["yardstick"] = "gcc", yardstick
    libraries = [work / f"{name}.{label}.so" for label in builds]
    for (compiler, file), library in zip(builds.values(), libraries, strict=True):
        run(compiler, "-O3", f"-march={MARCH}", "-shared", "-fPIC", file, "-o", library)
    lines = run(work / "race", name, *libraries).splitlines()
    cycles = [tuple(map(float, line.split()[:2])) for line in lines]
    return Row(name, dict(zip(builds, cycles, strict=True)), json.loads(result), seconds)


def show(cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("race", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--folder", type=Path, default=Path(corpus.__file__).with_name("long"))
    parser.add_argument("--yardsticks", type=Path)
    parser.add_argument("--time", type=float, default=45)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--clang", default="clang-19")
    parser.add_argument("--keep", type=Path, help="a folder for the rewrites and their results")
    arguments = parser.parse_intermixed_args()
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
