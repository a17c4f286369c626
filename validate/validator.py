"""The whole check of a rewrite: assemble it, run it in Unicorn, prove it."""

import random
import time
from dataclasses import replace
from functools import cache, cached_property

from stoke.isa.code.contract import Contract
from stoke.isa.code.encode import EncodingError
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.isa.machine.cases import complete, generate_cases
from stoke.isa.machine.state import State
from stoke.validate.concrete.emulation import EmulationCheck, WitnessError
from stoke.validate.concrete.replay import refutation, replay
from stoke.validate.concrete.states import values_of
from stoke.validate.domain import find_examples, require_balanced_stack
from stoke.validate.portfolio import Portfolio
from stoke.validate.smt.solver import OutOfBudget, QueryObserver, Solver, Stopped
from stoke.validate.symbolic.rules import Claim
from stoke.validate.symbolic.specification import Specification
from stoke.validate.verdict import Budget, Proved, Undecided, Verdict

_CASES = 32
_LONG_PROGRAM = 200


class Validator:
    """Checks rewrites of one target, one at a time.

    Raises `InputError` if no input meets the contract without a fault. `examples` are inputs that
    do, for a case generator that cannot find any itself.
    """

    def __init__(self, target: Program, contract: Contract, seed: int = 0) -> None:
        self._target, self._contract, self._seed = target, contract, seed
        self._specification = Specification(target, contract)
        found = find_examples(self._specification, seed)
        require_balanced_stack(self._specification)
        self.examples = [complete(state, target, contract, seed) for state in found]
        self._solver: Solver | None = None

    def check(
        self, rewrite: Program, budget: Budget, on_query: QueryObserver | None = None
    ) -> Verdict:
        """`on_query` is given a file name and the SMT-LIB text of each query."""
        return self._decide(rewrite, Solver(budget, on_query), emulates=True)

    def prove(self, rewrite: Program, budget: Budget) -> Verdict:
        """As `check`, by our own semantics alone: nothing is assembled, or run in Unicorn."""
        return self._decide(rewrite, Solver(budget), emulates=False)

    def interrupt(self) -> None:
        """From another thread: the check under way soon returns `Undecided`."""
        if self._solver:
            self._solver.is_interrupted = True

    @cached_property
    def _emulation(self) -> EmulationCheck:
        return EmulationCheck(self._target, self._contract, self._cases, self._seed)

    @cached_property
    def _cases(self) -> list[State]:
        """Not the search's. Steering them through a long program takes longer than its proof."""
        count = _CASES if len(self._target.instructions) <= _LONG_PROGRAM else _CASES // 4
        seed = random.Random(f"validation {self._seed}").getrandbits(64)
        return generate_cases(self._target, self._contract, count, seed, self.examples)

    def _decide(self, rewrite: Program, solver: Solver, *, emulates: bool) -> Verdict:
        if rewrite.is_function != self._target.is_function:
            returns, other = ("rewrite", "target") if rewrite.is_function else ("target", "rewrite")
            raise InputError(f"the {returns} ends in `ret` and the {other} does not")
        self._solver = solver
        try:
            claim = Claim(self._specification, rewrite)
            if solver.on_query:
                solver.report(claim.query(), "claim")
            state = self._emulation.find_difference(rewrite) if emulates else None
            verdict = (state and refutation(claim, state, {})) or self._prove(claim, solver)
        except (Stopped, WitnessError, EncodingError) as obstacle:
            return Undecided(str(obstacle), is_out_of_budget=isinstance(obstacle, OutOfBudget))
        if emulates and isinstance(verdict, Proved):
            return replace(verdict, witness=self._emulation.witness)
        return verdict

    def _prove(self, claim: Claim, solver: Solver) -> Verdict:
        samples = cache(lambda: values_of(self._cases, claim.memory))
        portfolio = Portfolio(claim.obligations, claim.premises, samples, solver)
        is_in_doubt = False
        while broken := portfolio.run():
            if refuted := replay(claim, broken.obligation, broken.values, solver, self._seed):
                return refuted
            informed = broken.obligation.given(claim.premises + claim.layout)
            if informed == broken.obligation:  # no proof now, but another may break in plain sight
                is_in_doubt = True
                portfolio.pending.remove(broken.obligation)
            else:
                portfolio.pending[portfolio.pending.index(broken.obligation)] = informed
        if is_in_doubt:
            return Undecided(
                "the solver found a difference that running both programs does not show"
            )
        return Proved(portfolio.tactics_used, time.monotonic() - solver.started)
