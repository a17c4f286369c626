"""Patches one of the system's libraries where a workload is hot, and races the copy.

    python tests/benchmarks/libraries.py {z,zstd,md} OUT [OPTION of `stoke batch`]...

`perf record` watches `libraries.c` at work on some files. That program then checks and times both
libraries on other files. A run resumes in OUT. The exit status is 1 after an error or a difference.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

SONAMES = {"z": "libz.so.1", "zstd": "libzstd.so.1", "md": "libmd.so.0"}
SAMPLE_BYTES = 1 << 18


def sample(half):
    """Source text and machine code."""
    texts = sorted(Path(os.__file__).parent.glob("*.py"))[half::2]
    program = Path(shutil.which(["bash", "perf"][half])).read_bytes()
    text = b"".join(each.read_bytes() for each in texts)
    return text[:SAMPLE_BYTES] + program[len(program) // 4 :][:SAMPLE_BYTES]


def main(name, out, *options):
    out, soname = Path(out).resolve(), SONAMES[name]
    out.mkdir(exist_ok=True)
    old = subprocess.check_output(["cc", f"-print-file-name={soname}"], text=True).strip()
    driver, profile = out / "libraries", out / "perf.data"
    subprocess.check_call(["cc", "-O2", Path(__file__).with_suffix(".c"), "-o", driver, "-ldl"])
    if not profile.exists():
        record = ["perf", "record", "-qN", "-e", "cpu-clock:u", "-o", profile, driver, name, old]
        subprocess.run(record, input=sample(0), check=True)

    batch = ["batch", old, "--patch", "--profile", profile, "--out", out, "--json", *options]
    done = subprocess.run([sys.executable, "-P", "-m", "stoke", *batch], stdout=subprocess.PIPE)
    run = json.loads(done.stdout)
    print(f"{len(run['files'][0]['rewritten'])} of {len(run['results'])} hot functions are patched")
    sys.stdout.flush()
    race = subprocess.run([driver, name, old, out / "files" / soname], input=sample(1))
    return bool(done.returncode or race.returncode)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
