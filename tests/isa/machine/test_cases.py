from collections import Counter

import pytest

from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import contract_for
from stoke.isa.code.signature import Signature
from stoke.isa.errors import InputError
from stoke.isa.forms.registers import WIDTHS
from stoke.isa.machine.cases import complete, generate_cases
from stoke.isa.machine.expectation import expect
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.layout import CODE, can_hold_data
from stoke.isa.machine.state import State
from stoke.isa.machine.trace import loaded_by, trace_of
from support.instructions import assembled

LOW = 0xFFFFFFFF


def cases_of(text, count=16, sig=None, assume=(), seed=0, examples=()):
    """Each case with the target's run, once it is seen to be valid."""
    target = assembled(text)
    contract = contract_for(
        target, sig and Signature.parse(sig), assumptions=parse_assumptions(assume)
    )
    cases = generate_cases(target, contract, count, seed, examples)
    assert len(cases) == count
    expectations = [expect(target, contract, case) for case in cases]
    assert all(expectations)
    return [(case, each.outcome) for case, each in zip(cases, expectations, strict=True)]


def column(cases, location, keep=LOW):
    return [case.registers[location] & keep for case, _ in cases]


def test_a_seed_decides_the_cases_and_a_longer_list_begins_with_the_shorter():
    text = "mov eax, [rdi]; cmp eax, esi; cmovl eax, esi; ret"
    assert cases_of(text, 40)[:16] == cases_of(text, 16) != cases_of(text, 16, seed=1)


def test_arguments_take_edges_constants_and_each_other():
    cases = cases_of("lea eax, [rdi+rsi]; xor eax, 0x12345; ret", 256, "u32(u32,u32)")
    firsts, seconds = column(cases, "rdi"), column(cases, "rsi")
    assert {0, 1, LOW, 1 << 31, 0x12345} <= {*firsts, *seconds}
    assert {0, 1, LOW} <= {(a - b) & LOW for a, b in zip(firsts, seconds, strict=True)}
    assert len({value.bit_length() for value in firsts}) > 20
    assert sum(8 <= value.bit_count() <= 24 for value in firsts[:16]) >= 8


def test_all_that_is_no_input_is_junk():
    cases = cases_of("mov eax, edi; ret", 32, "u32(u32)")
    assert all(column(cases, "rdi", keep=LOW << 32))
    for location, width in WIDTHS.items():
        assert len(set(column(cases, location, keep=-1))) == min(32, 2**width)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "predicate",
    [
        "lea eax, [rdi+rdi*2+7]; cmp eax, 0x12345678; sete al",
        "lea eax, [rdi-1]; test eax, edi; sete al",
        "xor edi, esi; lea eax, [rdi-1]; not edi; and eax, edi; shr eax, 31",
        "mov eax, [rdi]; sub eax, 1000; cmp eax, 26; setb al",
        "xor eax, eax; mov ecx, 1; cmp edi, 77; cmove eax, ecx",
    ],
)
def test_a_rare_result_is_common_in_the_first_cases(predicate, seed):
    cases = cases_of(f"{predicate}; ret", sig="u8(u32,u32)", seed=seed)
    counts = Counter(outcome.registers["rax"] & 0xFF for _, outcome in cases)
    assert min(counts[0], counts[1]) >= 3


def test_every_path_is_taken():
    text = """mov eax, 1; imul edi, edi, 37; cmp edi, 0x1234; jne done
              mov eax, 2; mov rcx, [rsi]; cmp rcx, -99999; jne done
              mov eax, 3; done: ret"""
    assert {outcome.registers["rax"] for _, outcome in cases_of(text)} == {1, 2, 3}


@pytest.mark.parametrize(
    "text",
    [
        "mov rax, [rdi]; mov rax, [rax+8]; mov eax, [rax+rsi*4]; ret",
        "push rbp; mov rbp, rsp; mov [rbp-8], rdi; mov rax, [rbp-8]; mov [rax], esi; pop rbp; ret",
        "mov rax, [rsp+8]; movsxd rdi, edi; mov eax, [rax+rdi*8]; ret",
        "mov al, [rdi+rsi]; mov [rdx+rsi], al",
        "imul rax, rsi; mov ecx, [rax+rdi]; bt [rbx], rdx",
        "mov eax, [rdi*8+0x601000]",
        "mov rax, fs:[rdi]; mov eax, [rax]",
        "lea rax, [rip+0x7ffff000]; mov eax, [rax+rdi*4]",
        "test edx, edx; cmove rdi, rsi; and rdi, -16; mov eax, [rdi]",
        "mov eax, [edi]",
        "leave; pop rax",
    ],
)
def test_every_access_is_to_memory_that_exists(text):
    for case, outcome in cases_of(text, 32):
        touched = {address for access in outcome.accesses for address in access.addresses}
        assert touched == case.memory.keys()
        assert all(map(can_hold_data, touched))


def test_pointers_sometimes_overlap_and_are_null_only_where_that_is_tested():
    text = "mov dword ptr [rsi], 1; test rdi, rdi; je done; mov eax, [rdi]; done: ret"
    cases = cases_of(text, 64)
    firsts, seconds = column(cases, "rdi", -1), column(cases, "rsi", -1)
    assert 0 in firsts[:16]
    assert 0 not in seconds
    assert 0 < sum(abs(a - b) < 4 for a, b in zip(firsts, seconds, strict=True)) < 32


def test_loaded_values_take_edges():
    cases = cases_of("mov eax, [rdi+4]; ret", 128, "u32(ptr)")
    assert {0, LOW} <= {outcome.registers["rax"] for _, outcome in cases}


def test_a_symbol_stays_within_reach_of_the_code():
    cases = cases_of("bt [rip+0x70000000], rax", 64)
    [address] = set(column(cases, "&.", keep=-1))
    assert abs(address + 0x70000000 - CODE.start) < 2**31


@pytest.mark.parametrize("text", ["div ecx", "idiv rcx", "idiv byte ptr [rdi]"])
def test_division_does_not_fault_and_its_results_vary(text):
    assert len({outcome.registers["rax"] & 0xFF for _, outcome in cases_of(text, 32)}) > 8


def test_a_target_that_always_faults_has_no_cases():
    with pytest.raises(InputError, match="does not fault"):
        cases_of("xor ecx, ecx; div ecx")


def test_an_address_that_no_process_could_use_is_accepted_if_the_code_names_it():
    assert all(8 in case.memory for case, _ in cases_of("xor eax, eax; mov eax, [rax+8]"))


@pytest.mark.parametrize(
    "assumption",
    [
        "edi != 0 and esi < 32",
        "edi == 12345",
        "edi > 1000 and edi < 1003 and esi == edi + 5",
        "signed(edi) < 0 or esi == 7",
        "aligned(rdx, 4096)",
        "disjoint(rdx, 64, rcx, 64)",
        "rdx == rcx",
    ],
)
def test_assumptions_are_met_and_the_rest_still_varies(assumption):
    text = "lea eax, [rdi+rsi]; add eax, [rdx]; mov [rcx], eax; ret"
    cases = cases_of(text, 32, assume=[assumption])
    assert len({outcome.registers["rax"] for _, outcome in cases}) > 16


def test_an_example_serves_where_steering_fails():
    text, hard = "lea eax, [rdi+rsi]; ret", [f"rdi * rdi == {0x9E3779B9**2}"]
    with pytest.raises(InputError, match="assumptions"):
        cases_of(text, assume=hard)
    cases = cases_of(text, assume=hard, examples=[State({"rdi": 0x9E3779B9})])
    assert len(set(column(cases, "rsi"))) > 8


def test_completing_a_state_keeps_what_it_has():
    target = assembled("mov rax, [rdi]; mov eax, [rax]; ret")
    partial = State({"rdi": 0x5000, "rsi": 0}, {0x5001: 7})
    state = complete(partial, target, contract_for(target), seed=0)
    assert state.registers.items() >= partial.registers.items()
    assert state.registers.keys() == WIDTHS.keys()
    assert state.memory[0x5001] == 7
    accesses = interpret(target, state).accesses
    assert state.memory.keys() == {at for access in accesses for at in access.addresses}
    assert partial.memory == {0x5001: 7}


def test_the_inputs_listed_for_an_address_do_not_grow_with_the_program():
    program = assembled("movzx ecx, al; shr rax, 8; xor rax, [rsi+rcx*8];" * 200 + "ret")
    inputs = trace_of(program, program.order).address_inputs
    assert {"rsi", "rax", loaded_by(2), loaded_by(3 * 198 + 2)} <= inputs[-1]
    assert max(map(len, inputs)) < 24
