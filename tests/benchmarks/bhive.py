"""Optimizes a table of basic blocks, and runs every rewrite beside its block on this CPU.

    python tests/benchmarks/bhive.py blocks.csv OUT [options of stoke batch]

The batch resumes in OUT. The exit status is 1 after an error or a disagreement.
"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from stoke.isa.code.contract import contract_for
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.expectation import expect
from stoke.isa.machine.native import run_natively
from stoke.read.source import ReadOptions, read_source

CASES = 32
SEED = 977  # not the search's


def compare(block, rewrite):
    """How many inputs ran, and on how many of them the two differ."""
    contract = contract_for(block)
    states = generate_cases(block, contract, CASES, SEED)
    outcomes = run_natively([(program, state) for state in states for program in (block, rewrite)])
    verdicts = [
        agree(expect(block, contract, state), state, old, new, contract)
        for state, old, new in zip(states, outcomes[::2], outcomes[1::2], strict=True)
        if old and new and not old.faulted
    ]
    return len(verdicts), verdicts.count(False)


def agree(expected, state, old, new, contract):
    """The values are the CPU's. `expected` tells only which bits the manuals define."""
    registers = all(
        (old.registers[name] ^ new.registers[name]) & defined == 0
        for name, (_, defined) in expected.registers.items()
    )
    dead = contract.dead_stack(state.registers["rsp"])
    before, after = (state.memory | each.written for each in (old, new))
    memory = all(
        (before.get(at, 0) ^ after.get(at, 0)) & expected.memory.get(at, (0, 0xFF))[1] == 0
        for at in {*old.written, *new.written}
        if at not in dead
    )
    return registers and memory and not new.faulted


def main(table, out, *options):
    subprocess.run([sys.executable, "-P", "-m", "stoke", "batch", table, "--out", out, *options])
    results = json.loads(Path(out, "results.json").read_text())["results"]
    blocks = read_source(table, ReadOptions())
    counts, checks = Counter(each["status"] for each in results), Counter()
    for result in (each for each in results if each["status"] == "improved"):
        rewrite = read_source(Path(out, result["output"]), ReadOptions()).target().program
        ran, differ = compare(blocks.target(result["name"]).program, rewrite)
        verdict = "disagree" if differ else "agree" if ran else "could not run"
        checks[verdict] += 1
        if verdict != "agree":
            print(f"{result['name']}: {verdict}")
    taken = (counts["improved"] + counts["unchanged"]) / len(results)
    print(f"{len(results)} of {len(blocks.names)} blocks: {dict(counts)}; {taken:.1%} taken")
    print(f"on the CPU, with {CASES} inputs each: {dict(checks)}")
    return bool(counts["error"] or checks["disagree"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
