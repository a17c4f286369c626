"""Searches of small targets, bounded by work so that they repeat."""

import random

from stoke.isa.code.contract import MemoryModel, contract_for
from stoke.isa.code.goal import Goal
from stoke.isa.code.job import Job
from stoke.isa.code.signature import Signature
from stoke.isa.forms.features import features_of
from stoke.options import Options
from stoke.pipeline.job import job_for
from stoke.read.source import read_text
from stoke.search.engine.build import load_engine
from stoke.search.problem import Problem
from stoke.search.strategies.context import Context
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted
from support.instructions import assembled

V3 = "x86-64-v3"


def problem_for(text, sig=None, *, march=V3, goal="instructions", memory="ordinary"):
    """`text` is Intel statements with semicolons."""
    target = assembled(text)
    contract = contract_for(target, sig and Signature.parse(sig), memory=MemoryModel(memory))
    return Problem(Job(target, contract, Goal(goal), features_of(march)))


def problem_in_c(source, cflags="-O0", march=V3):
    options = Options(cc="gcc", cflags=cflags, march=march, goal="instructions")
    return Problem(job_for(read_text(source, "f.c", options.reading).target(), options))


def bench_for(problem, seed=0):
    """Prepares the problem."""
    problem.prepare(load_engine(vectors=problem.uses_vectors), seed, [], most_cases=96)
    return Context(problem, random.Random(seed))


def is_proved(problem, program):
    """A counterexample becomes a test case."""
    verdict = Validator(problem.target, problem.contract).check(program, Budget(work=50_000_000))
    if isinstance(verdict, Refuted):
        problem.refute(problem.find_of(program, problem.slots_for([]), "mcmc"), verdict.state)
    return isinstance(verdict, Proved)


def reaches(problem, tactic, length, *, rounds=40, steps=40_000):
    """The first proved program of this length or less that the tactic makes of the target."""
    bench, start = bench_for(problem), problem.simplified or problem.target
    parent = problem.find_of(start, bench.slots_for(start), "target")
    for _ in range(rounds):
        for slots in tactic(bench, parent, steps):
            program = problem.program_in(slots)
            if program.instruction_count <= length and is_proved(problem, program):
                return program
    return None


def mnemonics(program):
    return [each.mnemonic for each in program.body]
