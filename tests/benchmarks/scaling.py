"""Whole commands on long code with a short budget: each must end within 15 s and 1 GB.

python tests/benchmarks/scaling.py [--sizes 100 1000 10000] [--kinds ...] [--commands ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import count, islice, product
from pathlib import Path

MOST_SECONDS, MOST_MEGABYTES = 15, 1024
REGISTERS = ("rax", "rcx", "rdx", "r8", "r9", "r10")


def overlapping(i):
    return [f"mov {8 * i}(%rsi), %rax", f"add %rax, {8 * i}(%rdi)"]


def mixing(i):
    a, b, c = (REGISTERS[(i + step) % len(REGISTERS)] for step in (0, 1, 3))
    return [
        f"add %{b}, %{a}",
        f"xor %{a}, %{c}",
        f"rol ${i % 61 + 1}, %{c}",
        f"add {i % 16 * 8}(%rsi), %{b}",
    ]


def carries(i):
    return [
        f"mov {i % 8 * 8}(%rsi), %rax",
        "mul %r8",
        "add %rax, %r9",
        "adc %rdx, %r10",
        "adc %r9, %r8",
    ]


def spills(i):
    return [
        f"mov %rax, {-8 - i % 15 * 8}(%rsp)",
        "lea 1(%rax,%rdi,2), %rax",
        f"xor {-8 - i % 15 * 8}(%rsp), %rax",
    ]


def lookups(_):
    return ["movzbl %al, %ecx", "shr $8, %rax", "xor (%rsi,%rcx,8), %rax"]


def branches(i):
    return [
        f"cmp {i % 16 * 8}(%rsi), %rax",
        f"jb .L{i}",
        "lea 3(%rax,%rdi), %rax",
        f".L{i}: rol $7, %rax",
    ]


def vector_copies(i):
    return [
        f"vmovdqu {32 * i}(%rsi), %ymm1",
        "vpaddd %ymm1, %ymm0, %ymm0",
        f"vmovdqu %ymm0, {32 * i}(%rdi)",
    ]


def vector_mixing(i):
    a, b, c = (f"%ymm{(i + step) % 6}" for step in (0, 1, 3))
    return [
        f"vpaddd {b}, {a}, {a}",
        f"vpxor {a}, {c}, {c}",
        f"vpshufd $57, {c}, {c}",
        f"vpslld $3, {a}, {b}",
    ]


def floats(i):
    return [f"vmulps {i % 8 * 16}(%rsi), %xmm0, %xmm1", "vaddps %xmm1, %xmm0, %xmm0"]


STEPS = (
    overlapping,
    mixing,
    carries,
    spills,
    lookups,
    branches,
    vector_copies,
    vector_mixing,
    floats,
)
KINDS = {each.__name__: each for each in STEPS}


def function(kind, size, *, first=()):
    steps = islice(map(KINDS[kind], count()), (size - 3) // len(KINDS[kind](0)))
    return "\n".join(["f:", *first, *(line for step in steps for line in step), "ret\n"])


def run(arguments, folder):
    """The exit status, the seconds by the clock and of the CPU, and the most megabytes."""
    started = time.monotonic()
    command = [sys.executable, "-m", "stoke", *arguments, "--time", "2", "--march", "x86-64-v3"]
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.monotonic() - started
    cpu = usage.ru_utime + usage.ru_stime
    return os.waitstatus_to_exitcode(status), seconds, cpu, usage.ru_maxrss / 1024


def main():
    commands = {"verify": ["verify", "old.s", "new.s"], "optimize": ["optimize", "old.s"]}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--commands", nargs="+", choices=commands, default=list(commands))
    options, failures = parser.parse_args(), 0
    for kind, size, name in product(options.kinds, options.sizes, options.commands):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "old.s").write_text(function(kind, size))
            Path(folder, "new.s").write_text(function(kind, size, first=["not %rax"] * 2))
            status, seconds, cpu, megabytes = run(commands[name], folder)
        fails = seconds > MOST_SECONDS or megabytes > MOST_MEGABYTES or status not in (0, 3)
        failures += fails
        figures = f"exit {status}, {seconds:.1f} s ({cpu:.1f} s of CPU), {megabytes:.0f} MB"
        print(f"{name} {kind} {size}: {figures}{' FAILS' * fails}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
