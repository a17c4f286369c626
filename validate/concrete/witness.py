"""What runs a program independently of our semantics: Unicorn, or else the real CPU."""

import logging
from collections.abc import Sequence

from stoke.isa.code.encode import encode_instruction
from stoke.isa.code.prefixes import is_evex
from stoke.isa.code.program import Program
from stoke.isa.forms.features import LEVELS, Feature, host_features
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.native import NativeError, can_run_natively, run_natively
from stoke.isa.machine.state import Outcome, State
from stoke.isa.machine.unicorn import Batch, Emulator
from stoke.isa.machine.unicorn_faults import unicorn_gets_wrong
from stoke.validate.verdict import Witness

_log = logging.getLogger(__name__)


def run_witnessed(
    program: Program, batch: Batch, emulator: Emulator
) -> tuple[Witness, list[Outcome]]:
    """What no witness can run, the emulator runs by our own semantics."""
    vectors = (each for each in program if each.form.is_vector)
    if not any(unicorn_gets_wrong(each, encode_instruction(each)) for each in vectors):
        return Witness.UNICORN, emulator.run_batch(program, batch)
    native = _on_the_cpu(program, batch.states)
    pairs = zip(native, batch.states, strict=True)
    outcomes = [outcome or emulator.run(program, state) for outcome, state in pairs]
    return Witness.CPU if any(native) else Witness.NONE, outcomes


def _on_the_cpu(program: Program, states: Sequence[State]) -> list[Outcome | None]:
    may_count_zeros = any(each.mnemonic == "rep bsf" for each in program)
    needed = program.features | ({Feature.BMI1} if may_count_zeros else set())
    if program.code and program.addresses and _has_evex(program.code, program.addresses):
        needed |= LEVELS["x86-64-v4"]  # a person may write it for what VEX can encode
    if can_run_natively() and needed <= host_features():
        try:
            return run_natively([(program, _with_memory_for(program, each)) for each in states])
        except NativeError as error:
            _log.info("the CPU cannot be a witness: %s", error)
    return [None] * len(states)


def _has_evex(code: bytes, addresses: Sequence[int]) -> bool:
    return any(is_evex(code[at - addresses[0] :][:15]) for at in addresses)


def _with_memory_for(program: Program, state: State) -> State:
    """A rewrite may have stack slots of its own, and a process has only the state's pages."""
    touched = (at for access in interpret(program, state).accesses for at in access.addresses)
    return State(state.registers, dict.fromkeys(touched, 0) | state.memory)
