"""Pairs of programs for the prover's tests and benchmarks."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import z3

from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import Contract, MemoryModel, contract_for, parse_live_out
from stoke.isa.code.program import Program
from stoke.isa.code.signature import Signature
from stoke.read.source import ReadOptions, read_text
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget
from support.instructions import assembled

CASES = Path(__file__).parent.parent / "validate"
AMPLE = Budget(work=50_000_000)


@dataclass(frozen=True)
class Pair:
    name: str
    target: Program
    rewrite: Program
    contract: Contract

    def check(self, budget=AMPLE, **options):
        return Validator(self.target, self.contract).check(self.rewrite, budget, **options)

    def prove(self, budget=AMPLE):
        return Validator(self.target, self.contract).prove(self.rewrite, budget)


def pair(target, rewrite, sig=None, *, name="", memory="ordinary", assume=(), live_out=None):
    """Each program is a `Program`, a whole assembly file, or Intel statements with semicolons."""
    target, rewrite = program(target), program(rewrite)
    contract = contract_for(
        target,
        Signature.parse(sig) if sig else None,
        parse_live_out(live_out) if live_out else None,
        MemoryModel(memory),
        assumptions=parse_assumptions(assume),
    )
    return Pair(name, target, rewrite, contract)


def program(source):
    if isinstance(source, Program):
        return source
    if "\n" in source:
        return read_text(source, "pair.s", ReadOptions()).target().program
    return assembled(source)


def listed_pairs(*kinds):
    """The entries of pairs.json, each with the verdict that it is owed."""
    return [
        each for each in json.loads((CASES / "pairs.json").read_text()) if each["kind"] in kinds
    ]


def pair_from(entry):
    memory = entry.get("memory", "ordinary")
    return pair(entry["target"], entry["rewrite"], entry["sig"], name=entry["name"], memory=memory)


def answer_to(query, values=None):
    """Z3's, about the one input that `values` gives, as far as the query declares its variables."""
    declared = re.findall(r"declare-const \|(.+?)\| (?:Int|\(_ BitVec (\d+))", query.body)
    pins = [
        f"(assert (= |{name}| {f'(_ bv{values[name]} {width})' if width else values[name]}))"
        for name, width in declared
        if name in (values or {})
    ]
    solver = z3.SimpleSolver()
    solver.set(rlimit=100_000, timeout=2000)
    solver.from_string("\n".join([query.body, *pins]))
    return solver.check()
