"""The whole check of a function with loops or calls: run both sides, prove, or else refute."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import replace

from stoke.isa.bitvector.expr import TRUE
from stoke.isa.code.encode import EncodingError
from stoke.isa.code.entry import entry_facts
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.validate.induction.attempts import CutChoice, attempts
from stoke.validate.induction.bounded import refute_within
from stoke.validate.induction.frames import Escape, FrameModel, frames_for
from stoke.validate.induction.leaks import find_leak
from stoke.validate.induction.procedure import Mismatch
from stoke.validate.induction.product import Product
from stoke.validate.induction.trials import Tester
from stoke.validate.induction.visit import Subject
from stoke.validate.portfolio import TERMS
from stoke.validate.smt.backend import Satisfiability
from stoke.validate.smt.solver import OutOfBudget, Stopped
from stoke.validate.verdict import Proved, Refuted, Undecided, Verdict, Witness

INDUCTION = "induction"

_FIRST_TRIALS, _LATER_TRIALS = 12, 150
_SHARE_OF_PROOF, _SHARE_OF_BOUND = 0.7, 0.2
_EFFORT = 3_000_000
_BOUNDS = (1, 3)  # rounds

_log = logging.getLogger(__name__)


def check(subject: Subject, seed: int) -> Verdict:
    solver, verdict = subject.solver, None
    try:
        _require_inputs(subject)
        tester = Tester(subject, seed, solver.meter(math.inf))
        if refuted := tester.briefly(_FIRST_TRIALS):
            return refuted
        verdict = prove(replace(subject, solver=solver.share(_SHARE_OF_PROOF)))
        if isinstance(verdict, Proved):
            witness = Witness.UNICORN if tester.agreements else Witness.NONE
            return replace(verdict, seconds=time.monotonic() - solver.started, witness=witness)
        return _refute(subject, tester, seed) or verdict
    except (Stopped, EncodingError) as obstacle:
        return verdict or Undecided(str(obstacle), isinstance(obstacle, OutOfBudget))


def prove(subject: Subject) -> Proved | Undecided:
    """By our own semantics alone, and without a search for a counterexample."""
    (target, rewrite), failures = subject.procedures, []
    ways = frames_for(target, rewrite, subject.contract)
    try:
        for attempt in attempts(subject.procedures):
            for frames in _worth_trying(ways, attempt):
                product = Product(subject, attempt, frames)
                try:
                    product.prove()
                except Mismatch as failure:
                    reason = f"after {target.place(product.at)} of the target, {failure}"
                    _log.info("an attempt at induction fails: %s", reason)
                    failures.append((len(product.visits), reason))
                    if isinstance(failure, Escape):
                        ways.remove(frames)
                else:
                    steps = " + ".join([INDUCTION, *sorted(product.tactics - {TERMS})])
                    seconds = time.monotonic() - subject.solver.started
                    return Proved(steps, seconds, leak=find_leak(product))
    except Stopped as obstacle:
        return Undecided(str(obstacle), isinstance(obstacle, OutOfBudget))
    return Undecided(max(failures, key=lambda each: each[0])[1])


def _worth_trying(ways: list[FrameModel], attempt: CutChoice) -> Iterator[FrameModel]:
    """Shared frames are the quicker if they do, but prove little that private ones do not."""
    for frames in (
        list(ways) if not attempt.is_precise else sorted(ways, key=lambda x: not x.is_private)
    ):
        yield frames
        if attempt.is_precise and frames in ways:
            return


def _require_inputs(subject: Subject) -> None:
    """A claim about no input at all would hold vacuously."""
    contract = subject.contract
    condition = entry_facts(Program(()), contract).condition
    if condition is TRUE:
        return
    if subject.solver.satisfy([condition], _EFFORT, "assumptions").status is Satisfiability.UNSAT:
        assumed = " and ".join(f"`{each.text}`" for each in contract.assumptions)
        raise InputError(f"no input satisfies {assumed}")


def _refute(subject: Subject, tester: Tester, seed: int) -> Refuted | None:
    if refuted := tester.briefly(_LATER_TRIALS):
        return refuted
    for rounds in _BOUNDS:
        if refuted := refute_within(subject, rounds, subject.solver.share(_SHARE_OF_BOUND), seed):
            return refuted
    return tester.at_length()
