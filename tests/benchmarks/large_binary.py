"""Time to find one function in a large ELF file, as a multiple of the time to read its bytes.

python tests/benchmarks/large_binary.py [FILE]

The default is llvmlite's own library. The functions are the last in the file that is searched
whole, and the last that is cut into regions, for which all code is scanned for jumps into it.
"""

import subprocess
import sys
import time
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from stoke import Options, UnsupportedError
from stoke.pipeline.plan import plan_for
from stoke.read.source import ReadOptions, read_source

FIND = """import sys
from stoke.options import Options
from stoke.pipeline.plan import plan_for
from stoke.read.source import ReadOptions, read_source
plan_for(read_source(sys.argv[1], ReadOptions()), sys.argv[2], Options())"""
READ = "import sys; open(sys.argv[1], 'rb').read()"


def seconds(*arguments):
    """Of a whole process, start-up included."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", *arguments], check=True)
    return time.perf_counter() - start


def last_function(source, is_cut):
    for name in reversed(source.names):
        with suppress(UnsupportedError):
            if bool(plan_for(source, name, Options()).regions) == is_cut:
                return name
    sys.exit("it has no such function")


def main(path):
    source, read = read_source(path, ReadOptions()), seconds(READ, path)
    print(f"{Path(path).stat().st_size / 1e6:.0f} MB, {len(source.names):,} functions")
    for is_cut, job in enumerate(["finding one", "finding one and cutting it"]):
        find = seconds(FIND, path, last_function(source, is_cut))
        print(f"{job}: {find:.2f} s, {find / read:.1f} times a plain read ({read:.2f} s)")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else str(files("llvmlite.binding") / "libllvmlite.so"))
