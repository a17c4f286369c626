"""Builds a CMake project from what `stoke batch` writes for it, and runs the project's own tests.

    apt-get source cmark
    cmake -S cmark-* -B BUILD -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCMARK_STATIC=OFF
    python tests/benchmarks/project.py BUILD [OPTION of `stoke batch`]...

Each object is replaced by that of its file in BUILD/stoke/files, and the project is linked again.
A run resumes. The exit status is 1 after an error or a failed test.
"""

import json
import shlex
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path


def main(build, *options):
    build = Path(build).resolve()
    out, database = build / "stoke", build / "compile_commands.json"
    make = ["cmake", "--build", build]
    for command in (["cmake", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", build], make):
        subprocess.check_call(command, stdout=subprocess.DEVNULL)
    records = json.loads(database.read_text())
    assert len({each["file"] for each in records}) == len(records), "a source is compiled twice"

    start, batch = time.monotonic(), ["batch", database, "--out", out, "--json", *options]
    done = subprocess.run([sys.executable, "-P", "-m", "stoke", *batch], stdout=subprocess.PIPE)
    run, seconds = json.loads(done.stdout), time.monotonic() - start
    outputs, objects = {each["file"]: out / each["output"] for each in run["files"]}, {}
    for record in records:
        compiler, *words = shlex.split(record["command"])
        path = Path(record["directory"], words[words.index("-o") + 1])
        subprocess.check_call([compiler, "-c", outputs[record["file"]], "-o", path])
        objects[path] = path.read_bytes()
    subprocess.check_call(make, stdout=subprocess.DEVNULL)
    assert all(path.read_bytes() == objects[path] for path in objects), "it was compiled again"

    lines = sum(Path(each).read_bytes().count(b"\n") for each in outputs)
    statuses = Counter(each["status"] for each in run["results"])
    rewritten = sum(len(each["rewritten"]) for each in run["files"])
    print(f"{len(outputs)} files of {lines:,} lines in {seconds:.0f} s: {dict(statuses)}")
    print(f"the build has {rewritten} rewritten functions", flush=True)
    tests = subprocess.run(["ctest", "--output-on-failure"], cwd=build)
    return bool(done.returncode or tests.returncode)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
