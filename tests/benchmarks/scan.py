"""What a scan covers and finds, whether that holds, and what the store saves.

python tests/benchmarks/scan.py library [FILE] [--other FILE] [--time 600]
python tests/benchmarks/scan.py inlined [--cc gcc] [--time 60]
python tests/benchmarks/scan.py large [FILE] [--time 60]

`library` scans from an empty store, checks each finding, scans again in a tenth of the time, and
then scans another library. `inlined` looks for reported misses in a stripped program that has them
inlined. `large` watches the time and the memory.
"""

import argparse
import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil
from checkouts import HERE

runpy.run_path(str(HERE / "tests/conftest.py"))

from stoke.isa.cache import cache_folder  # noqa: E402
from stoke.pipeline.store import FILE_NAME  # noqa: E402
from stoke.report.findings import FINDINGS, ScanReport  # noqa: E402
from support.findings import runs_alike, verified  # noqa: E402

LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
REPORTED = [
    *("nonzero_to_minus_one", "end_around_borrow_bias", "two_limb_below", "affine_low_bits"),
    *("sign_of_two_limbs", "floor_mean", "mirror_bits", "blocks_needed", "excess_or_zero"),
    "union_size",
]
CALLERS = """
void {name}_passed(uint64_t a, uint64_t b, uint64_t c, uint64_t d) {{
    use(1, {a_b_c_d}); use(2, 0);
}}
void {name}_stored(uint64_t *out, const uint64_t *in, int n) {{
    for (int i = 0; i < n; i++, in += 4) out[i] = {in_memory};
}}
uint64_t {name}_mixed(uint64_t d, uint64_t c, uint64_t b, uint64_t a) {{
    return {a_b_c_d} * total;
}}
void {name}_later(uint64_t b, uint64_t c, uint64_t d) {{
    uint64_t a = use(b, 3); total = {a_b_c_d};
}}
"""


def scan(folder, file, seconds, *options):
    """The report, the wall time and the peak memory of all its processes, in MB."""
    command = [sys.executable, "-m", "stoke", "scan", file, "--out", folder / "out"]
    environment = os.environ | {"STOKE_STORE": "on", "STOKE_CACHE": str(folder / "cache")}
    started, peak = time.monotonic(), 0
    process = psutil.Popen(
        [*command, "--time", str(seconds), *options], env=environment, stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        try:
            peak = max(peak, sum(e.memory_info().rss for e in [process, *process.children(True)]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.2)
    seconds, report = time.monotonic() - started, ScanReport.load(folder / "out" / FINDINGS)
    print(f"{file}: {seconds:.1f} s, {peak >> 20} MB", *report.summary, sep="\n  ")
    return report


def library(folder, arguments):
    file = arguments.file or LIBRARIES / "libc.so.6"
    first = scan(folder, file, arguments.time or 600)
    proved = [each for each in first.findings if verified(each)]
    runs = [runs_alike(each) for each in first.findings]
    print(f"  verify proves {len(proved)}; on this CPU {runs.count(True)} agree, ", end="")
    print(f"{runs.count(False)} differ and {runs.count(None)} cannot run")
    print(f"  {sum(each.rule is not None for each in first.findings)} have a general rule")
    again = scan(folder, file, (arguments.time or 600) / 10)
    old, new = ({(e.target, e.rewrite) for e in each.findings} for each in (first, again))
    places = {place.address for each in again.findings for place in each.places}
    kept = sum(any(place.address in places for place in each.places) for each in first.findings)
    print(f"  of the first scan's findings, {len(old & new)} have the same texts, {kept} a place")
    scan(folder, arguments.other, (arguments.time or 600) / 10)


def inlined(folder, arguments):
    source = ["#include <stdint.h>\nuint64_t use(uint64_t, uint64_t);\nuint64_t total;"]
    for name in REPORTED:
        text = next((HERE / "corpus").rglob(f"{name}.c")).read_text()
        head = re.search(rf"^\w+ {name}\((.*)\)", text, re.MULTILINE)
        count = head[1].count(",") + 1
        source.append(
            text.replace(head[0], f"static inline __attribute__((always_inline)) {head[0]}")
        )
        words = {"a_b_c_d": "abcd"[:count], "in_memory": [f"in[{n}]" for n in range(count)]}
        calls = {key: f"{name}({', '.join(each)})" for key, each in words.items()}
        source.append(CALLERS.format(name=name, **calls))
    (folder / "program.c").write_text("\n".join(source))
    flags = [
        "-O2",
        "-fno-tree-vectorize",
        "-fno-unroll-loops",
        "-march=x86-64-v3",
        "-shared",
        "-fPIC",
    ]
    subprocess.run([arguments.cc, *flags, "program.c", "-o", "named.so"], cwd=folder, check=True)
    subprocess.run(["strip", "-s", "named.so", "-o", "program.so"], cwd=folder, check=True)
    report = scan(folder, folder / "program.so", arguments.time or 60, "--march", "x86-64-v3")
    found = defaultdict(lambda: defaultdict(int))
    for finding in report.findings:
        for place in finding.places:
            found[place.function.rpartition("_")[0]][finding] += 1
    for name in REPORTED:
        print(f"{name}: {len(found[name])} findings")
        for finding, count in found[name].items():
            print(f"  {count} of 4:", f"{finding.target}=> {finding.rewrite}".replace("\n", "; "))
    print(
        sum([*each.values()][:1] >= [3] and len(each) == 1 for each in found.values()),
        "are one finding, in 3 places or more",
    )


def large(folder, arguments):
    scan(folder, arguments.file or LIBRARIES / "libLLVM.so.19.1", arguments.time or 60)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["library", "inlined", "large"])
    parser.add_argument("file", nargs="?")
    parser.add_argument("--other", default=LIBRARIES / "libz.so.1")
    parser.add_argument("--cc", default="gcc")
    parser.add_argument("--time", type=float)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        (folder / "cache").mkdir(parents=True)
        for each in cache_folder().glob("*"):  # the compiled engine, and no store
            if not each.name.startswith(FILE_NAME):
                (folder / "cache" / each.name).symlink_to(each)
        globals()[arguments.benchmark](folder, arguments)
