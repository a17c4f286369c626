import pytest

from stoke.isa.code.decode import decode
from stoke.isa.code.program import Program
from stoke.isa.forms.features import LEVELS
from stoke.isa.forms.registers import GENERAL
from stoke.isa.machine.cases import complete, generate_cases
from stoke.isa.machine.state import Access, State
from stoke.isa.machine.unicorn import Batch, Emulator
from stoke.isa.machine.unicorn_faults import UNICORN_FAULTS
from support.instructions import assembled
from support.witnesses import EVERYTHING, Trial, disagreements


@pytest.fixture(scope="module")
def emulator():
    return Emulator()


@pytest.mark.parametrize("fault", UNICORN_FAULTS, ids=lambda fault: fault.example)
def test_each_known_fault_shows_and_is_stepped_around(emulator, fault):
    program = decode(bytes.fromhex(fault.example))
    registers = {name: 0 for name in GENERAL if name != "rsp"} | fault.inputs
    trial = Trial(program, complete(State(registers), program, EVERYTHING, seed=0))
    plain = Emulator(steps_around=lambda *_: False)
    assert trial.differences(plain.run(program, trial.state), sees_accesses=not program.has_vectors)
    assert not trial.differences(emulator.run(program, trial.state))


@pytest.mark.parametrize(
    "text",
    [
        "add eax, ebx; blsi ecx, eax; adc edx, ecx; mov [rdi], edx; bzhi esi, [rdi], ebx",
        "test edi, 1; je other; mov eax, [rsi]; ret; other: bextr eax, edi, esi; ret",
        "mov rax, fs:[rdi]; add [rip+100], rax; push rax",
    ],
)
def test_a_batch_agrees_with_the_interpreter(emulator, text):
    program = assembled(text)
    states = generate_cases(program, EVERYTHING, 16, seed=0)
    outcomes = emulator.run_batch(program, Batch.of(states))
    assert disagreements([Trial(program, state) for state in states], outcomes) == []


def test_sse_in_unicorn_and_vex_by_our_semantics_share_the_registers(emulator):
    program = assembled(
        "vpaddd ymm0, ymm1, [rdi]; pshufb xmm0, xmm2; vpmovmskb eax, ymm0; movd xmm3, eax;"
        "vpxor xmm1, xmm3, xmm0; movups [rsi], xmm1"
    )
    states = generate_cases(program, EVERYTHING, 8, seed=0)
    outcomes = emulator.run_batch(program, Batch.of(states))
    trials = [Trial(program, state) for state in states]
    assert disagreements(trials, outcomes, sees_accesses=False) == []


def test_new_code_at_an_old_address_is_run(emulator):
    for number in range(4):
        program = assembled(f"mov eax, {number}; jmp on; on: nop")
        assert emulator.run(program, State()).registers["rax"] == number


def test_every_fault_is_reported_and_spares_the_other_states(emulator):
    divisors = [0, 0, 0, 2, 0, 3, 0]
    batch = Batch.of([State({"rax": 6, "rbx": divisor}) for divisor in divisors])
    outcomes = emulator.run_batch(assembled("div ebx"), batch)
    quotients = [None if each.faulted else each.registers["rax"] for each in outcomes]
    assert quotients == [None, None, None, 3, None, 2, None]


@pytest.mark.parametrize("address", [0, 0xFFD, 2**63 + 5, 2**64 - 3])
def test_any_address_holds_memory(emulator, address):
    state = State({"rdi": address}, {address: 0xFF})
    outcome = emulator.run(assembled("inc qword ptr [rdi]"), state)
    assert outcome.accesses == [Access(address, 8, False), Access(address, 8, True)]
    assert [outcome.written[at] for at in outcome.accesses[1].addresses] == [0, 1, *[0] * 6]


def test_rep_bsf_means_what_the_state_says(emulator):
    program = assembled("tzcnt ax, bx").for_cpus_with(LEVELS["x86-64"])
    batch = Batch.of([State({"rax": 7, "has_bmi": has_bmi}) for has_bmi in (0, 1)])
    assert [each.registers["rax"] for each in emulator.run_batch(program, batch)] == [7, 16]


def test_the_original_bytes_are_what_runs(emulator):
    misread = Program(assembled("inc eax").instructions, assembled("dec eax").code, (0,))
    assert emulator.run(misread, State({"rax": 5})).registers["rax"] == 4
