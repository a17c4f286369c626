from dataclasses import replace

import pytest

from stoke.isa.code.contract import MemoryModel, contract_for
from stoke.isa.code.instruction import build
from stoke.isa.code.signature import Signature
from stoke.isa.forms.operands import Memory, Symbol
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.expectation import find_violation
from stoke.validate.concrete.emulation import EmulationCheck, WitnessError
from support.instructions import assembled


def function(text):
    return assembled(f"{text}; ret")


def difference(target, rewrite):
    contract = contract_for(target, Signature.parse("u32(u32,u32)"), memory=MemoryModel.ORDINARY)
    cases = generate_cases(target, contract, 32, 0)
    state = EmulationCheck(target, contract, cases, seed=0).find_difference(rewrite, lambda: None)
    assert state is None or find_violation(target, rewrite, contract, state)
    return state


@pytest.mark.parametrize(
    ("target", "rewrite"),
    [
        ("mov eax, edi; neg eax; and eax, edi", "blsi eax, edi"),
        ("xor eax, eax; test edi, edi; setne al", "blsi eax, edi; setc al; movzx eax, al"),
        ("mov eax, edi", "mov ecx, 32; bzhi eax, edi, ecx"),
        ("mov eax, edi", "mov ecx, 0x2000; bextr eax, edi, ecx"),
        ("push rdi; pop rax", "mov eax, edi"),
        ("imul edi, esi; sete al", "and eax, -256"),
        ("cmp dword ptr [rsp-512], 0x01010101; sete al", "and eax, -256"),
    ],
)
def test_equal_programs_pass(target, rewrite):
    assert difference(function(target), function(rewrite)) is None


@pytest.mark.parametrize(
    ("target", "rewrite"),
    [
        ("lea eax, [rdi+rsi]", "mov eax, edi; or eax, esi"),
        ("xor eax, eax; cmp edi, 0x7654; sete al", "xor eax, eax"),
        ("mov [rdi], esi", "mov [rdi], si"),
        ("nop", "mov [rdi], esi"),
        ("nop", "push rax; div edi; pop rax"),
    ],
)
def test_a_difference_comes_back_as_a_state(target, rewrite):
    assert difference(function(target), function(rewrite))


def test_a_rewrite_may_bring_its_own_constants():
    def loading(symbol):
        return function("nop").with_body(
            [build("mov", REGISTERS["eax"], Memory(32, symbol=symbol))]
        )

    seven = loading(Symbol("table", bytes([7, 0, 0, 0])))
    assert difference(function("mov eax, 7"), seven) is None
    assert difference(function("mov eax, 8"), seven)
    assert difference(loading(Symbol("table")), seven) is None


def test_unicorn_and_the_semantics_may_not_disagree_in_silence():
    honest = function("lea eax, [rdi+1]")
    misread = replace(honest, code=function("lea eax, [rdi+2]").code)
    for target, rewrite in ((honest, misread), (misread, honest)):
        with pytest.raises(WitnessError, match="disagree on rax"):
            difference(target, rewrite)
