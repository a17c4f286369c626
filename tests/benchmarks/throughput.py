"""Proposals a second: the engine on one core and on two, against the plain Unicorn loop.

python tests/benchmarks/throughput.py [--beside CHECKOUT] [--seconds 3] [NAME...]
"""

import argparse
import random
import time

import unicorn
from checkouts import HERE, add_option, checkouts
from unicorn import x86_const

MARCH = "x86-64-v3"
TEST_CASES = 32
CODE = 0x10000
ARGUMENTS = [getattr(x86_const, f"UC_X86_REG_{name}") for name in ("RDI", "RSI", "RDX", "RCX")]


def plain_unicorn_rate(path, seconds):
    """One `emu_start` a test case. Making the proposal is not even counted: it only writes code."""
    from stoke.isa.code.encode import encode
    from stoke.isa.code.program import Program
    from stoke.read.source import ReadOptions, read_source

    target = read_source(path, ReadOptions(march=MARCH)).target()
    code = encode(Program(target.program.body))
    inputs = ARGUMENTS[: len(target.signature.arguments)]
    cases = [[random.getrandbits(64) for _ in inputs] for _ in range(TEST_CASES)]
    emulator = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
    emulator.mem_map(CODE, 0x1000)
    proposals, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        emulator.mem_write(CODE, code)
        emulator.ctl_remove_cache(CODE, CODE + len(code))
        for case in cases:
            for register, value in zip(inputs, case, strict=True):
                emulator.reg_write(register, value)
            emulator.emu_start(CODE, CODE + len(code))
            emulator.reg_read(x86_const.UC_X86_REG_RAX)
        proposals += 1
    return proposals / elapsed


def engine_rates(path, seconds, jobs):
    """While the chains walk, and over the whole search, with its enumeration and proofs."""
    import stoke

    options = stoke.Options(march=MARCH, time=seconds, jobs=jobs, measure=False)
    search = stoke.optimize(path, options).search
    return search.evaluated / search.seconds, search.evaluated / search.elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["p19", "p21", "p24"])
    parser.add_argument("--seconds", type=float, default=3)
    add_option(parser)
    arguments = parser.parse_args()
    trees = checkouts(arguments.beside)
    print("| kernel | tree | Unicorn loop | one core | ratio | whole search | two cores / one |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in arguments.names:
        path = str(HERE / f"corpus/{name}.c")
        plain = trees["this tree"](plain_unicorn_rate, path, 1)
        for tree, run in trees.items():
            one, one_overall = run(engine_rates, path, arguments.seconds, 1)
            two, _ = run(engine_rates, path, arguments.seconds, 2)
            print(
                f"| {name} | {tree} | {plain:,.0f} | {one:,.0f} | {one / plain:,.0f}x "
                f"| {one_overall / plain:,.0f}x | {two / one:.2f}x |"
            )


if __name__ == "__main__":
    main()
