"""Long rewrites with frames of any shape: what is written, and how it unwinds."""

import random

import pytest

from stoke.isa.code.abi import SYSV, WIN64
from stoke.isa.code.constants import constant_operand
from stoke.isa.code.contract import contract_for
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import REGISTERS
from stoke.write.files import program_file
from stoke.write.unwinding import directive, notes_for
from stoke.write.windows import seh_directives
from support.linking import printed
from support.reading import needs, on_x86_linux, text_target

pytestmark = on_x86_linux

SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")
RAX, RSP, XMM0 = (REGISTERS[each] for each in ("rax", "rsp", "xmm0"))

# Runs `f` one instruction at a time, and has libgcc unwind to its caller from each.
STEPPER = r"""
#include <signal.h>
#include <unwind.h>
extern char returned[];
static const int numbers[] = {3, 6, 12, 13, 14, 15};
static long steps, right;
static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *_) {
    if (_Unwind_GetIP(frame) != (_Unwind_Ptr)returned) return _URC_NO_REASON;
    int same = 1;
    for (int i = 0; i < 6; i++) same &= _Unwind_GetGR(frame, numbers[i]) == 100 + i;
    right += same;
    return _URC_END_OF_STACK;
}
static void stepped(int _) { steps++; _Unwind_Backtrace(visit, 0); }
long traced(void);
__asm__("traced: push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; push %rax\n"
    "mov $100, %ebx; mov $101, %ebp; mov $102, %r12d; mov $103, %r13d; mov $104, %r14d\n"
    "mov $105, %r15d; xor %eax, %eax; pushf; orl $256, (%rsp); popf; call f\n"
    "returned: pushf; andl $~256, (%rsp); popf\n"
    "pop %rcx; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");
int main() { signal(SIGTRAP, stepped); long sum = traced(); printf("%lu %ld", sum, right); }
"""


def long_function(rounds, seed):
    """And what it returns. Each round saves registers in some way, and spoils and restores them."""
    rng, code, total = random.Random(seed), [], 0
    for _ in range(rounds):
        pushed, spilled, parked = (REGISTERS[each] for each in rng.sample(SAVED, 3))
        number, size = rng.getrandbits(64), Immediate(8 * rng.randrange(2, 40))
        slot, rcx = Memory(64, base=RSP, displacement=8), REGISTERS["rcx"]
        code += [build("push", pushed), build("mov", pushed, constant_operand(number, 64))]
        code += [build("sub", RSP, size), build("mov", slot, spilled), build("mov", rcx, parked)]
        code += [build("movdqa", XMM0, constant_operand(number << 64 | 3, 128))]
        code += [build("movq", spilled, XMM0), build("mov", parked, pushed)]
        code += [build("add", RAX, parked), build("add", RAX, spilled), build("mov", parked, rcx)]
        code += [build("mov", spilled, slot), build("add", RSP, size), build("pop", pushed)]
        total += number + 3
    return Program((*code, build("ret"))), total % 2**64


@needs("gcc")
@pytest.mark.parametrize(("suffix", "syntax"), [(".s", Syntax.ATT), (".o", Syntax.INTEL)])
def test_it_unwinds_from_every_instruction(suffix, syntax, tmp_path):
    program, total = long_function(30, seed=1)
    path = tmp_path / f"f{suffix}"
    program_file(suffix, "f", program, syntax, contract_for(program)).save(path)
    # One more step stops at the return address itself.
    assert printed(tmp_path, STEPPER, path) == f"{total} {len(program.instructions) + 1}"


def described(text, abi=SYSV):
    notes = notes_for(text_target(text.replace("; ", "\n")).program, abi)
    return notes and [f"{index} {directive(note).removeprefix('.cfi_')}" for index, note in notes]


def test_an_aligned_frame_is_found_through_its_frame_pointer():
    assert described("push rbp; mov rbp, rsp; and rsp, -32; leave; ret") == [
        *("1 def_cfa_offset 16", "1 offset 6, -16", "3 def_cfa 6, 16"),
        *("4 def_cfa 7, 8", "4 restore 6"),
    ]


def test_each_arm_of_a_branch_has_its_own_rules():
    assert described("push rbx; je 1f; pop rbx; ret; 1: mov ebx, 1; pop rbx; ret") == [
        *("1 def_cfa_offset 16", "1 offset 3, -16", "3 def_cfa_offset 8", "3 restore 3"),
        *("4 def_cfa_offset 16", "4 offset 3, -16", "6 def_cfa_offset 8", "6 restore 3"),
    ]


def test_a_lost_stack_pointer_has_no_description():
    assert described("sub rsp, rdi; add rsp, rdi; ret") is None


def test_windows_has_no_red_zone_to_save_a_register_in():
    text = "mov [rsp-8], rbx; mov ebx, 1; mov rbx, [rsp-8]; ret"
    assert (described(text), described(text, WIN64)) == (["1 offset 3, -16"], ["2 undefined 3"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "push rsi; sub rsp, 16; movaps [rsp], xmm6; mov esi, 1; pxor xmm6, xmm6; "
            "movaps xmm6, [rsp]; add rsp, 16; pop rsi; ret",
            ["pushreg %rsi", "stackalloc 16", "savexmm %xmm6, 0", "endprologue"],
        ),
        ("push rbx; mov ebx, 1; pop rbx; inc eax; ret", None),
        ("mov esi, 1; ret", None),
    ],
)
def test_only_a_usual_frame_is_described_to_windows(text, expected):
    found = seh_directives(text_target(text.replace("; ", "\n")).program)
    assert (found and [each.removeprefix(".seh_") for _, each in found]) == expected
