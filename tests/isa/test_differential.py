"""Every instruction form, through the interpreter and each of the other ways to run it.

For a longer run set STOKE_TEST_ROUNDS, the number of instructions a form, or STOKE_TEST_SEED.
"""

import os
import random
from dataclasses import replace
from itertools import groupby

import pytest

from stoke.isa.bitvector.expr import FALSE
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import text_of
from stoke.isa.forms.features import host_features
from stoke.isa.forms.registers import FLAGS, REGISTERS, WIDTHS
from stoke.isa.machine.cases import complete, generate_cases
from stoke.isa.machine.native import can_run_natively
from stoke.isa.machine.state import State
from stoke.isa.machine.values import Values
from stoke.isa.semantics import FORMS
from support.instructions import assembled, random_instruction
from support.kernels import in_kernels
from support.witnesses import EVERYTHING, Trial, disagreements, in_unicorn, in_z3, on_the_cpu

ROUNDS = int(os.environ.get("STOKE_TEST_ROUNDS", "1"))
SEED = int(os.environ.get("STOKE_TEST_SEED", "0"))
STATES = 12
ALWAYS_FAULT = {"div ah", "div dx", "div edx", "div rdx"}

needs_x86 = pytest.mark.skipif(not can_run_natively(), reason="needs Linux on x86-64")


def trials_of(program, rng):
    states = generate_cases(program, EVERYTHING, STATES, rng.getrandbits(32))
    if any(each.effect.faults is not FALSE for each in program):
        states += [_unrepaired(program, state, rng) for state in states]
    return [Trial(program, state) for state in states]


def _unrepaired(program, state, rng):
    """Edge values that may well make it fault, in all that is not an address."""
    memory = program.instructions[0].memory
    kept = {"rsp", "fs_base", *(each.location for each in (memory.registers if memory else ()))}
    edges = {
        name: rng.choice((0, 2 ** WIDTHS[name] - 1, Values(rng).telling(WIDTHS[name])))
        for name in sorted(program.instructions[0].reads - kept)
    }
    filler = rng.choice((0, 0xFF, 0x80))
    changed = State(state.registers | edges, dict.fromkeys(state.memory, filler))
    return complete(changed, program, EVERYTHING, seed=0)


@pytest.fixture(scope="module")
def trials():
    found = []
    for form in FORMS.values():
        rng = random.Random(f"{SEED} {form}")
        for _ in range(ROUNDS):
            found += trials_of(program_with(form, rng), rng)
    return found


def program_with(form, rng):
    instruction = random_instruction(form, rng, label=2)
    if text_of(instruction) in ALWAYS_FAULT:
        return program_with(form, rng)
    skipped = (build("not", REGISTERS["rax"]),) if form.is_jump else ()
    return Program((instruction, *skipped))


def forms_that_ran(trials, outcomes):
    ran = (trial for trial, outcome in zip(trials, outcomes, strict=True) if outcome)
    return {trial.program.instructions[0].form for trial in ran}


def test_the_trials_complete_every_form_and_fault_every_form_that_can(trials):
    assert forms_that_ran(trials, [trial.expected for trial in trials]) == set(FORMS.values())
    assert forms_that_ran(trials, [trial.expected is None for trial in trials]) == {
        form for form in FORMS.values() if form.effect.faults is not FALSE
    }


def test_unicorn_agrees(trials):
    assert disagreements(trials, in_unicorn(trials)) == []


def test_z3_agrees(trials):
    assert disagreements(trials, in_z3(trials)) == []


def test_the_compiled_kernels_agree(trials):
    straight = [trial for trial in trials if not trial.program.has_branches]
    assert disagreements(straight, in_kernels(straight), sees_accesses=False) == []


@needs_x86
def test_the_cpu_agrees(trials):
    outcomes = on_the_cpu(trials)
    assert disagreements(trials, outcomes, sees_accesses=False) == []
    assert forms_that_ran(trials, outcomes) == {
        form for form in FORMS.values() if form.feature in host_features()
    }


@pytest.mark.parametrize("flag", FLAGS)
@pytest.mark.parametrize("witness", [in_unicorn, pytest.param(on_the_cpu, marks=needs_x86)])
def test_a_flag_that_is_defined_wrongly_is_caught(witness, flag):
    right = assembled("add eax, ebx")
    [instruction] = right.instructions

    def add_wrongly(m, dst, src):
        instruction.form.definition(m, dst, src)
        m[flag] = m[dst].ult(m[src])

    wrong = Instruction(replace(instruction.form, definition=add_wrongly), instruction.operands)
    trials = trials_of(replace(right, instructions=(wrong,)), random.Random(SEED))
    found = disagreements(trials, witness(trials))
    assert found
    assert all(line.endswith(f": {flag}") for line in found)


@pytest.fixture(scope="module")
def sequences():
    """Unicorn computes flags lazily, so what is right alone may be wrong in a row."""
    rng = random.Random(SEED)
    forms = [form for form in FORMS.values() if not form.is_jump and form.mnemonic != "ret"]
    forms.sort(key=lambda form: form.mnemonic)
    families = [list(group) for _, group in groupby(forms, key=lambda form: form.mnemonic)]
    found = []
    while len(found) < 100 * ROUNDS * STATES:
        body = [random_instruction(rng.choice(rng.choice(families)), rng) for _ in range(4)]
        if is_predictable(body):
            states = generate_cases(Program(tuple(body)), EVERYTHING, STATES, len(found))
            found += [Trial(Program(tuple(body)), state) for state in states]
    return found


def is_predictable(body):
    """Nothing reads an undefined value or moves the stack, and nothing can fault."""
    undefined = set()
    for each in body:
        if each.reads & undefined or "rsp" in each.reads | each.writes:
            return False
        undefined = undefined - each.writes | each.leaves_undefined
    return all(each.effect.faults is FALSE for each in body)


def test_unicorn_agrees_on_sequences(sequences):
    assert disagreements(sequences, in_unicorn(sequences)) == []


@needs_x86
def test_the_cpu_agrees_on_sequences(sequences):
    assert disagreements(sequences, on_the_cpu(sequences), sees_accesses=False) == []
