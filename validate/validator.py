"""The whole check of a rewrite: assemble it, run it in Unicorn, prove it."""

import logging
import math
import random
import time
from dataclasses import replace
from functools import cache, cached_property

from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import Contract
from stoke.isa.code.encode import EncodingError
from stoke.isa.code.entry import entry_facts
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.isa.machine.cases import complete, generate_cases
from stoke.isa.machine.state import State
from stoke.validate.concrete.emulation import EmulationCheck, WitnessError
from stoke.validate.concrete.replay import refutation, replay
from stoke.validate.concrete.states import values_of
from stoke.validate.domain import find_examples, require_balanced_stack
from stoke.validate.overlap import missing_disjointness
from stoke.validate.portfolio import Portfolio
from stoke.validate.smt.solver import OutOfBudget, QueryObserver, Solver, Stopped
from stoke.validate.symbolic.rules import Claim
from stoke.validate.symbolic.specification import Specification
from stoke.validate.timing import find_leak
from stoke.validate.verdict import Budget, Proved, Refuted, Undecided, Verdict

_CASES = 32
_FEWEST_CASES = 4
_STEPS_OF_ALL_CASES = 4000  # steering them through a long program takes longer than its proof

_log = logging.getLogger(__name__)


class Validator:
    """Checks rewrites of one target, one at a time.

    The first call that has the budget for it studies the target. That raises `InputError` if no
    input meets the contract without a fault.
    """

    def __init__(self, target: Program, contract: Contract, seed: int = 0) -> None:
        self._target, self._contract, self._seed = target, contract, seed
        self._specification: Specification | None = None
        self._examples: list[State] = []
        self._solver: Solver | None = None

    def examples(self, budget: Budget) -> list[State]:
        """Valid inputs, for a case generator that cannot find any itself."""
        self._solver = solver = Solver(budget)
        try:
            self._study(solver)
        except Stopped as obstacle:
            _log.info("the target is not studied yet: %s", obstacle)
        return self._examples

    def check(
        self, rewrite: Program, budget: Budget, on_query: QueryObserver | None = None
    ) -> Verdict:
        """`on_query` is given a file name and the SMT-LIB text of each query."""
        return self._decide(rewrite, Solver(budget), on_query, emulates=True)

    def prove(self, rewrite: Program, budget: Budget) -> Verdict:
        """As `check`, by our own semantics alone: nothing is assembled, or run in Unicorn."""
        return self.prove_with(rewrite, Solver(budget))

    def prove_with(self, rewrite: Program, solver: Solver) -> Verdict:
        return self._decide(rewrite, solver, None, emulates=False)

    def mending_assumptions(self, rewrite: Program, failure: Verdict, budget: Budget) -> list[str]:
        """Those of `disjoint` under which a rewrite that has failed is proved, if there are any."""
        texts = list(missing_disjointness(self._specification)) if self._specification else []
        assumptions = self._contract.assumptions + parse_assumptions(texts)
        contract = replace(self._contract, assumptions=assumptions)
        state = failure.state if isinstance(failure, Refuted) else None
        if not texts or (
            state and entry_facts(self._target, contract).hold(state.registers, state.memory)
        ):
            return []
        self._solver = solver = Solver(budget)
        apart = Validator(self._target, contract, self._seed)
        try:
            claim = Claim(apart._study(solver), rewrite, solver.meter(math.inf))
            return texts if isinstance(apart._prove(claim, solver), Proved) else []
        except (Stopped, InputError) as obstacle:
            _log.info("not known whether `disjoint` would help: %s", obstacle)
            return []

    def interrupt(self) -> None:
        """From another thread: the check under way soon returns `Undecided`."""
        if self._solver:
            self._solver.interrupt()

    @cached_property
    def _emulation(self) -> EmulationCheck:
        return EmulationCheck(self._target, self._contract, self._cases, self._seed)

    @cached_property
    def _cases(self) -> list[State]:
        """Not the search's."""
        affordable = _STEPS_OF_ALL_CASES // (len(self._target.instructions) + 1)
        count = max(_FEWEST_CASES, min(_CASES, affordable))
        seed = random.Random(f"validation {self._seed}").getrandbits(64)
        return generate_cases(self._target, self._contract, count, seed, self._examples)

    def _study(self, solver: Solver) -> Specification:
        if self._specification is None:
            spend = solver.meter(math.inf)
            specification = Specification(self._target, self._contract, spend)
            found = find_examples(specification, self._seed, solver)
            require_balanced_stack(specification, solver)
            self._examples = [complete(x, self._target, self._contract, self._seed) for x in found]
            self._specification = specification
        return self._specification

    def _decide(
        self, rewrite: Program, solver: Solver, on_query: QueryObserver | None, *, emulates: bool
    ) -> Verdict:
        if rewrite.is_function != self._target.is_function:
            returns, other = ("rewrite", "target") if rewrite.is_function else ("target", "rewrite")
            raise InputError(f"the {returns} ends in `ret` and the {other} does not")
        self._solver, leak = solver, None
        try:
            claim = Claim(self._study(solver), rewrite, solver.meter(math.inf))
            leak = find_leak(claim)
            if on_query:
                solver.on_query = on_query
                solver.report(claim.query(), "claim")
            solver.checkpoint()
            state = (
                self._emulation.find_difference(rewrite, solver.checkpoint) if emulates else None
            )
            verdict = (state and refutation(claim, state, {})) or self._prove(claim, solver)
        except (Stopped, WitnessError, EncodingError) as obstacle:
            verdict = Undecided(str(obstacle), is_out_of_budget=isinstance(obstacle, OutOfBudget))
        if emulates and isinstance(verdict, Proved):
            verdict = replace(verdict, witness=self._emulation.witness)
        return replace(verdict, leak=leak)

    def _prove(self, claim: Claim, solver: Solver) -> Verdict:
        samples = cache(lambda: [values_of(each, claim.memory) for each in self._cases])
        portfolio = Portfolio(claim.obligations, claim.premises, samples, solver)
        is_in_doubt = False
        while broken := portfolio.run():
            obligation, values = broken.obligation, broken.values
            if refuted := replay(claim, obligation, values, samples(), solver, self._seed):
                return refuted
            informed = obligation.given(claim.premises + claim.layout)
            if informed == obligation:  # no proof now, but another may break in plain sight
                is_in_doubt = True
                portfolio.pending.remove(obligation)
            else:
                portfolio.pending[portfolio.pending.index(obligation)] = informed
        if is_in_doubt and not claim.memory.is_exact:
            return Undecided("too many loads follow stores that may overlap them")
        if is_in_doubt:
            return Undecided(
                "the solver found a difference that running both programs does not show"
            )
        return Proved(portfolio.tactics_used, time.monotonic() - solver.started)
