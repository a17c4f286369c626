"""Runs a rewrite's bytes on a witness beside the target's, on test cases that the search never saw.

This is quick to turn away what is wrong, and it is the one check that does not rest on our own
definitions of the instructions. It misses whatever its cases miss: only the solver proves.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from stoke.isa.bitvector.expr import variables
from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import listing
from stoke.isa.forms.effect import is_undefined
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.machine.drafts import place_symbols
from stoke.isa.machine.expectation import Expectation, expect, find_violation
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.state import Outcome, State
from stoke.isa.machine.trace import trace_of
from stoke.isa.machine.unicorn import Batch, Emulator
from stoke.validate.concrete.witness import run_witnessed
from stoke.validate.verdict import Witness

_MEMORY, _FAULTS = "memory", "whether it faults"


class WitnessError(RuntimeError):
    """A witness and our semantics disagree. One of them is wrong, so no proof may be believed."""

    def __init__(self, witness: Witness, program: Program, place: str, state: State) -> None:
        code, name = "; ".join(listing(program)), "the CPU" if witness is Witness.CPU else "Unicorn"
        super().__init__(f"{name} and stoke's semantics disagree on {place} after `{code}`")
        self.state = state


class EmulationCheck:
    def __init__(
        self, target: Program, contract: Contract, states: Sequence[State], seed: int
    ) -> None:
        self._target, self._contract = target, contract
        self._rng = random.Random(f"emulation {seed}")
        self._emulator = Emulator()
        self._batch, self._expectations = self._prepare(states)
        self._target_is_witnessed = False
        self._witnesses: dict[bool, Witness] = {}  # of the target, and of the last rewrite

    @property
    def witness(self) -> Witness:
        """Of the target and the last rewrite together."""
        return Witness.weakest(self._witnesses.values())

    def find_difference(self, rewrite: Program, checkpoint: Callable[[], None]) -> State | None:
        """A state on which `find_violation` refutes the rewrite. May raise `WitnessError`."""
        if not self._target_is_witnessed:
            checkpoint()
            self._witness(self._target, is_rewrite=False)
            self._target_is_witnessed = True
        checkpoint()
        return self._witness(rewrite, is_rewrite=True)

    def _witness(self, program: Program, *, is_rewrite: bool) -> State | None:
        batch, expectations = self._cases_for(program)
        witness, outcomes = run_witnessed(program, batch, self._emulator)
        self._witnesses[is_rewrite] = witness
        for state, expected, outcome in zip(batch.states, expectations, outcomes, strict=True):
            places = list(self._differences(state, expected, outcome))
            if not places:
                continue
            if is_rewrite and find_violation(self._target, program, self._contract, state):
                return state
            for place in places:
                if not any(
                    self._may_be_undefined(p, state, place) for p in (self._target, program)
                ):
                    raise WitnessError(witness, program, place, state)
        return None

    def _cases_for(self, program: Program) -> tuple[Batch, list[Expectation]]:
        if set(program.symbols) == set(self._target.symbols) or not program.symbols:
            return self._batch, self._expectations
        addresses = place_symbols(program, self._rng)
        states = (State(addresses | each.registers, each.memory) for each in self._batch.states)
        return self._prepare(
            each.with_constants_of(self._target).with_constants_of(program) for each in states
        )

    def _prepare(self, states: Iterable[State]) -> tuple[Batch, list[Expectation]]:
        cases = [(s, wanted) for s in states if (wanted := expect(self._target, self._contract, s))]
        return Batch.of([state for state, _ in cases]), [wanted for _, wanted in cases]

    def _differences(self, state: State, expected: Expectation, found: Outcome) -> Iterator[str]:
        if found.faulted:
            yield _FAULTS
            return
        for location, (value, defined) in expected.registers.items():
            if (found.registers.get(location, 0) ^ value) & defined:
                yield location
        dead = self._contract.dead_stack(state.registers["rsp"])
        if any(at not in dead and at not in expected.memory for at in found.written) or any(
            (found.written.get(at, state.memory.get(at, 0)) ^ value) & defined
            for at, (value, defined) in expected.memory.items()
        ):
            yield _MEMORY

    def _may_be_undefined(self, program: Program, state: State, place: str) -> bool:
        """The witness may have chosen undefined values that the interpreter's few tries did not."""
        outcome = interpret(program, state, red_zone=self._contract.abi.red_zone)
        trace = trace_of(program, tuple(outcome.path))
        sources = trace.effects + trace.results([REGISTERS[place]] if place in REGISTERS else [])
        return outcome.read_lost or any(map(is_undefined, variables(sources)))
