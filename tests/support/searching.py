"""Searches of small targets, bounded by work so that they repeat."""

from dataclasses import replace

from stoke.isa.code.contract import MemoryModel, contract_for
from stoke.isa.code.goal import Goal
from stoke.isa.code.job import Job, SearchBudget
from stoke.isa.code.signature import Signature
from stoke.isa.forms.features import features_of
from stoke.options import Options
from stoke.pipeline.job import job_for
from stoke.read.source import read_text
from stoke.search.candidates import Candidate
from stoke.search.lowering import simplified
from stoke.search.state import Context, SearchState
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted
from support.instructions import assembled
from support.reading import text_target

V3, V4 = "x86-64-v3", "x86-64-v4"
_BUDGET = SearchBudget(iterations=6400)


def job_of(text, sig=None, *, march=V3, goal="instructions", memory="ordinary"):
    """`text` is Intel statements with semicolons."""
    is_for_keystone = march != V4
    target = assembled(text) if is_for_keystone else text_target(text, march=march).program
    contract = contract_for(target, sig and Signature.parse(sig), memory=MemoryModel(memory))
    return Job(target, contract, Goal(goal), features_of(march), budget=_BUDGET)


def job_in_c(source, cflags="-O0", march=V3):
    options = Options(cc="gcc", cflags=cflags, march=march, goal="instructions")
    job = job_for(read_text(source, "f.c", options.reading).target(), options)
    return replace(job, budget=_BUDGET)


def context_for(job):
    return Context(SearchState(job))


def is_proved(state, program):
    """A counterexample becomes a test case."""
    job = state.job
    verdict = Validator(job.target, job.contract).check(program, Budget(work=50_000_000))
    if isinstance(verdict, Refuted):
        state.counterexamples.append(verdict.state)
    return isinstance(verdict, Proved)


def reaches(job, kind, length, *, rounds=40, steps=40_000):
    """The first proved program of this length or less that the strategy makes of the target."""
    strategy = kind(context := context_for(job))
    parent = Candidate(job, context.state.get(simplified) or job.target, "target")
    for _ in range(rounds):
        for candidate in strategy.propose(parent, steps):
            if candidate.length <= length and is_proved(context.state, candidate.program):
                return candidate.program
    return None


def mnemonics(program):
    return [each.mnemonic for each in program.body]
