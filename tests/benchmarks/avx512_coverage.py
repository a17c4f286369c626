"""The share of instructions that are modelled, in the functions of a library that use AVX-512.

python tests/benchmarks/avx512_coverage.py /usr/lib/x86_64-linux-gnu/{libc.so.6,libdav1d.so.6}

objdump finds the instructions, and the unwind table the functions. Code that the table lacks, as it
does all of dav1d's assembly, is cut after each `ret` or `jmp` that padding follows.
"""

import re
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "conftest.py"))

from stoke.isa.code.decode import disassemble, translate  # noqa: E402
from stoke.isa.errors import UnsupportedError  # noqa: E402

GOAL = 0.98
_LINE = re.compile(r"^ *(\w+):\t([\w ]+?) *\t(.*)", re.MULTILINE)
_PADDING = re.compile(r"(data16 |cs )*(nop|xchg +ax,ax|int3)")
_AVX512 = re.compile(r"\b(zmm\d|k[0-7]\b|[xy]mm(1[6-9]|[23]\d))")


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def functions_in(path):
    """Each as the bytes and the text of its instructions, without padding."""
    frames = re.findall(r"pc=(\w+)\.\.(\w+)", output_of("readelf", "-wNf", path))
    ends = {int(start, 16): int(end, 16) for start, end in frames}
    listing = output_of("objdump", "-d", "-Mintel", "--insn-width=15", path)
    function, end = [], 0
    for at, code, text in _LINE.findall(listing):
        address, is_padding = int(at, 16), _PADDING.match(text)
        has_ended = is_padding and function and function[-1][1].startswith(("ret", "jmp"))
        if address in ends or address == end or (address > end and has_ended):
            yield function
            function, end = [], ends.get(address, end)
        function += [] if is_padding else [(code, text)]
    yield function


def is_modelled(code):
    try:
        return bool(translate(disassemble(bytes.fromhex(code))))
    except UnsupportedError:
        return False


def main():
    shares = []
    for path in sys.argv[1:] or sys.exit(__doc__):
        found = [x for x in functions_in(path) if any(_AVX512.search(text) for _, text in x)]
        lines, left = Counter(line for function in found for line in function), Counter()
        for (code, text), count in lines.items():
            left[text.split()[0]] += 0 if is_modelled(code) else count
        shares.append(1 - left.total() / lines.total())
        print(f"{path}: {shares[-1]:.2%} of {lines.total():,} instructions, {len(found)} functions")
        print("  not modelled:", ", ".join(f"{name} {n}" for name, n in (+left).most_common(16)))
    return 0 if min(shares) >= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
