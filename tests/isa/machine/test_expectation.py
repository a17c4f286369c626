from dataclasses import replace

import pytest

from stoke.isa.code.abi import SYSV, WIN64
from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import MemoryModel, contract_for
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.code.signature import Signature
from stoke.isa.forms.operands import Immediate, Memory, Symbol
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.machine.expectation import CHOOSERS, Rule, Violation, expect, find_violation
from stoke.isa.machine.state import State
from support.instructions import assembled

RSP = 0x7000_0000
STATE = State({"rdi": 0x1000, "rsi": 0x2000, "rcx": 2, "rax": 5 << 32, "rsp": RSP}, {0x1000: 9})
EAX = REGISTERS["eax"]


def violation(target, rewrite, memory=MemoryModel.ORDINARY, abi=SYSV, **options):
    target, rewrite = assembled(f"{target}; ret"), assembled(f"{rewrite}; ret")
    contract = contract_for(target, Signature.parse("u32()"), memory=memory, abi=abi)
    return find_violation(target, rewrite, contract, STATE, **options)


@pytest.mark.parametrize(
    ("target", "rewrite", "rule"),
    [
        ("xor eax, eax", "nop", None),
        ("nop", "inc ebx", Rule.VALUE),
        ("nop", "push rax", Rule.VALUE),
        ("mov [rdi], ecx", "nop", Rule.VALUE),
        ("nop", "div edx", Rule.FAULT),
        ("div edx", "mov eax, 1", None),
        ("movzx eax, byte ptr [rdi]", "mov eax, [rdi]", Rule.FOOTPRINT),
        ("mov eax, [rdi]", "mov eax, [rdi]; mov [rdi], eax", Rule.FOOTPRINT),
        ("mov [rdi], eax", "mov edx, [rdi]; mov [rdi], eax", None),
        ("nop", "mov [rsp-8], rdi; mov rdx, [rsp-16]", None),
        ("nop", "mov [rsp+rcx-16], rdi", Rule.FOOTPRINT),
        ("nop", "mov rdx, [rsp+8]", Rule.FOOTPRINT),
        ("xor eax, eax", "imul ecx, ecx; sete al", Rule.UNDEFINED),
        ("imul ecx, ecx; sete al", "mov eax, 1", None),
        ("imul ecx, ecx; sete al", "mov eax, 2", Rule.VALUE),
        ("imul ecx, ecx; je over; mov [rdi], cl; over: nop", "nop", None),
        ("mov eax, edi", "mov [rsp-128], edi; mov eax, [rsp-128]", None),
        ("mov eax, edi", "mov [rsp-129], edi; mov eax, [rsp-129]", Rule.UNDEFINED),
        ("mov eax, edi", "sub rsp, 512; mov [rsp], edi; mov eax, [rsp]; add rsp, 512", None),
        (
            "mov eax, edi",
            "sub rsp, 512; mov [rsp], edi; add rsp, 512; sub rsp, 512; pop rax; add rsp, 504",
            Rule.UNDEFINED,
        ),
        ("nop", "add rsp, 128; sub rsp, 128", None),
        ("nop", "add rsp, 136; sub rsp, 136", Rule.UNDEFINED),
    ],
)
def test_rules(target, rewrite, rule):
    found = violation(target, rewrite)
    assert (found and found.rule) == rule


@pytest.mark.parametrize(
    ("target", "rewrite"),
    [
        ("mov [rdi], ecx; mov [rsi], ecx", "mov [rsi], ecx; mov [rdi], ecx"),
        ("mov edx, [rdi]", "nop"),
        ("mov [rdi], eax; mov [rdi+4], eax", "mov qword ptr [rdi], 0"),
        ("mov [rdi], esi; mov [rdi], ecx", "mov [rdi], ecx; mov [rdi], ecx"),
    ],
)
def test_order_matters_only_under_ordered_memory(target, rewrite):
    assert violation(target, rewrite) is None
    assert violation(target, rewrite, MemoryModel.ORDERED).rule is Rule.ORDER


def test_stack_slots_and_undefined_stored_values_are_not_ordered():
    spilled = "mov [rsp-8], rdi; mov rax, [rsp-8]; mov eax, [rax]"
    assert violation(spilled, "mov eax, [rdi]", MemoryModel.ORDERED) is None
    undefined = "imul ecx, ecx; sete [rdi]"
    assert violation(undefined, "mov byte ptr [rdi], 1", MemoryModel.ORDERED) is None


def test_windows_has_no_red_zone():
    found = violation("mov eax, edi", "mov [rsp-8], edi; mov eax, [rsp-8]", abi=WIN64)
    assert found.rule is Rule.UNDEFINED


def test_a_violation_is_ready_to_print():
    assert violation("mov eax, 1", "mov eax, 2") == Violation(Rule.VALUE, "eax", "0x1", "0x2")


def test_a_caller_may_know_a_worse_choice_of_undefined_values():
    rewrite = "mov edx, [rsp-512]; cmp edx, 0x77777777; sete al"
    assert violation("nop", rewrite) is None
    assert violation("nop", rewrite, choosers=(*CHOOSERS, lambda *_: 0x77)).rule is Rule.UNDEFINED


def test_only_bits_that_differ_are_undefined():
    target = assembled("bsf eax, edx")
    expected = expect(target, contract_for(target), STATE)
    assert expected.registers["rax"][1] == 2**64 - 1 - (5 << 32)
    assert (expected.registers["zf"], expected.registers["cf"][1]) == ((1, 1), 0)


def test_a_snippet_owns_no_red_zone():
    target = assembled("mov [rsp-128], cl; mov [rsp-129], cl")
    assert expect(target, contract_for(target), STATE).memory == {RSP - 128: (2, 0xFF)}


def test_states_outside_the_contract_demand_nothing():
    target = assembled("mov eax, [rdi]; ret")
    contract = contract_for(target)
    assert expect(target, contract, STATE)
    assert not expect(target, contract, State({"rdi": RSP - 8, "rsp": RSP}))
    assert not expect(target, replace(contract, assumptions=parse_assumptions(["ecx > 2"])), STATE)


def test_constants_are_free_to_read_but_only_within_their_data():
    def loading(symbol, offset):
        return Program((build("mov", EAX, Memory(32, symbol=symbol, displacement=offset)),))

    table = Symbol("table", bytes([0, 0, 0, 0, 7, 0, 0, 0]))
    state = State({"rsp": RSP, "&table": 0x4000})
    target = Program((build("mov", EAX, Immediate(7)),))
    contract = contract_for(target)
    assert find_violation(target, loading(table, 4), contract, state) is None
    assert find_violation(loading(Symbol("table"), 4), target, contract, state)
    assert find_violation(loading(Symbol("table"), 4), loading(table, 4), contract, state) is None
    zero = Program((build("mov", EAX, Immediate(0)),))
    assert find_violation(zero, loading(table, 5), contract, state).rule is Rule.FOOTPRINT
