"""The whole check of a function with loops or calls."""

import logging
import time

from stoke.isa.code.contract import Contract
from stoke.validate.induction.attempts import attempts
from stoke.validate.induction.frames import Escape, frames_for
from stoke.validate.induction.product import Product
from stoke.validate.induction.routine import Mismatch, Routine
from stoke.validate.induction.visit import Subject
from stoke.validate.portfolio import TERMS
from stoke.validate.smt.solver import OutOfBudget, Solver, Stopped
from stoke.validate.verdict import Proved, Undecided, Verdict

INDUCTION = "induction"

_log = logging.getLogger(__name__)


def prove(target: Routine, rewrite: Routine, contract: Contract, solver: Solver) -> Verdict:
    """Never refutes."""
    subject, failures = Subject((target, rewrite), contract, solver), []
    ways = frames_for(target, rewrite, contract)
    try:
        for attempt in attempts(subject.routines):
            for frames in list(ways):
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
                    return Proved(steps, time.monotonic() - solver.started)
    except Stopped as obstacle:
        return Undecided(str(obstacle), isinstance(obstacle, OutOfBudget))
    return Undecided(max(failures, key=lambda each: each[0])[1])
