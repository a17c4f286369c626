"""Every vector form, through the interpreter and each of the other ways to run it.

For a longer run set STOKE_TEST_ROUNDS, the number of instructions a form, or STOKE_TEST_SEED.
"""

import os
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from stoke.isa.bitvector.expr import FALSE, concat, substitution, var, variables, walk
from stoke.isa.code.decode import decode, disassemble
from stoke.isa.code.encode import encode
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.isa.forms.features import host_features
from stoke.isa.machine.native import can_run_natively
from stoke.isa.semantics import VECTOR_FORMS
from support.instructions import assembled, random_instruction
from support.kernels import in_kernels
from support.witnesses import disagreements, edge_trials, in_unicorn, in_z3, on_the_cpu

ROUNDS = int(os.environ.get("STOKE_TEST_ROUNDS", "1"))
SEED = int(os.environ.get("STOKE_TEST_SEED", "0"))
STATES = 6

needs_x86 = pytest.mark.skipif(not can_run_natively(), reason="needs Linux on x86-64")


@pytest.fixture(scope="module")
def trials():
    found = []
    for form in VECTOR_FORMS.values():
        rng = random.Random(f"{SEED} {form}")
        for _ in range(ROUNDS):
            found += trials_of(form, rng)
    return found


def trials_of(form, rng):
    found = edge_trials(Program((random_instruction(form, rng),)), rng, STATES)
    return trials_of(form, rng) if any(map(reads_lost_stack, found)) else found


def reads_lost_stack(trial):
    """What lies below the red zone is undefined, so such a trial shows nothing."""
    return trial.expected and trial.expected.outcome.read_lost


def form_of(trial):
    return trial.program.instructions[0].form


def test_the_trials_complete_every_form_and_fault_every_form_that_can(trials):
    assert {form_of(each) for each in trials if each.expected} == set(VECTOR_FORMS.values())
    assert {form_of(each) for each in trials if not each.expected} == {
        form for form in VECTOR_FORMS.values() if form.effect.faults is not FALSE
    }


@needs_x86
def test_the_cpu_agrees(trials):
    outcomes = on_the_cpu(trials)
    assert disagreements(trials, outcomes, sees_accesses=False) == []
    assert {form_of(trial) for trial, ran in zip(trials, outcomes, strict=True) if ran} == {
        form for form in VECTOR_FORMS.values() if form.feature in host_features()
    }


def test_the_compiled_kernels_agree(trials):
    assert disagreements(trials, in_kernels(trials), sees_accesses=False) == []


def test_unicorn_agrees(trials):
    """It never sees VEX code, so a few of those show that stepping around them works."""
    chosen = [each for n, each in enumerate(trials) if not form_of(each).is_vex or n % 50 == 0]
    assert disagreements(chosen, in_unicorn(chosen), sees_accesses=False) == []


def test_z3_agrees(trials):
    """The VEX forms have the operators of the legacy ones, but for FMA."""
    chosen = [
        each
        for each in trials
        if not each.program.instructions[0].memory
        and (not form_of(each).is_vex or form_of(each).mnemonic.endswith(("132ps", "231sd")))
    ]
    assert disagreements(chosen, in_z3(chosen)) == []


@needs_x86
@pytest.mark.parametrize("mnemonic", ["minps", "addps"])
def test_an_order_of_sources_that_only_nans_and_zeros_show_is_caught(mnemonic):
    program = assembled(f"{mnemonic} xmm0, xmm1")
    [instruction] = program.instructions
    swapped = VECTOR_FORMS[f"v{mnemonic} v128, v128, v128"].definition
    form = replace(instruction.form, definition=lambda m, a, b: swapped(m, a, b, a))
    mistaken = replace(program, instructions=(Instruction(form, instruction.operands),))
    trials = edge_trials(mistaken, random.Random(SEED), 100)
    assert disagreements(trials, on_the_cpu(trials), sees_accesses=False)


def test_no_form_operates_on_more_than_64_bits():
    """The engine holds a vector as rows of that width."""
    for form in VECTOR_FORMS.values():
        roots = form.effect.expressions
        in_rows = substitution(
            {
                each: concat(*(var(f"{each.name}.{n}", 64) for n in range(each.width // 64)))
                for each in variables(roots)
                if each.width > 64
            }
        )
        rows = [row for root in map(in_rows, roots) for row in root.lanes(min(root.width, 64))]
        assert max(node.width for node in walk(rows)) <= 64, form


@needs_x86
def test_bytes_one_bit_from_an_encoding_are_refused_or_read_as_the_cpu_reads_them():
    """Assemblers leave VEX.L, VEX.W and REX.W clear where those should not matter."""
    rng, trials = random.Random(SEED), []
    forms = [form for form in VECTOR_FORMS.values() if form.kinds]
    for form in rng.choices(forms, k=300 * ROUNDS):
        code = bytearray(encode(Program((random_instruction(form, rng),))))
        code[rng.randrange(disassemble(bytes(code)).modrm_offset)] ^= 1 << rng.randrange(8)
        with suppress(InputError):
            program = decode(bytes(code)[: disassemble(bytes(code)).size])
            if program.has_vectors:
                trials += edge_trials(program, rng, 1)[:1]
    trials = [each for each in trials if not reads_lost_stack(each)]
    assert len(trials) > 50
    assert disagreements(trials, on_the_cpu(trials), sees_accesses=False) == []
