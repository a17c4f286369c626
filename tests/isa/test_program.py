import pickle

import pytest

from stoke.isa.code.decode import decode
from stoke.isa.code.instruction import build
from stoke.isa.code.syntax import listing
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import LEVELS, Feature
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import FLAGS, REGISTERS
from support.instructions import assembled

AH, SIL, RAX, RSP, ECX = (REGISTERS[name] for name in ("ah", "sil", "rax", "rsp", "ecx"))


@pytest.mark.parametrize(
    ("text", "reads", "writes", "undefined"),
    [
        ("mov eax, ebx", "rbx", "rax", ""),
        ("mov al, bl", "rax rbx", "rax", ""),
        ("cmove rax, [rdi]", "rax rdi zf", "rax", ""),
        ("xor eax, eax", "", f"rax {' '.join(FLAGS)}", "af"),
        ("inc rax", "rax", "rax pf af zf sf of", ""),
        ("rol rax, cl", "rax rcx cf of", "rax cf of", "of"),
        ("shl rax, 0", "", "", ""),
        ("mul rbx", "rax rbx", f"rax rdx {' '.join(FLAGS)}", "pf af zf sf"),
        ("push qword ptr fs:[rax]", "rax rsp fs_base", "rsp", ""),
    ],
)
def test_what_is_read_written_and_left_undefined(text, reads, writes, undefined):
    [instruction] = assembled(text)
    found = instruction.reads, instruction.writes, instruction.leaves_undefined
    assert found == tuple(set(names.split()) for names in (reads, writes, undefined))


@pytest.mark.parametrize(
    "parts",
    [
        ("mov", AH, SIL),
        ("mov", RAX, ECX),
        ("add", RAX, Immediate(1 << 31)),
        ("mov", RAX, Memory(64, RAX, RSP)),
        ("mov", RAX, Memory(64, RAX, ECX)),
        ("mov", RAX, Memory(64, RAX, RAX, scale=3)),
        ("cpuid",),
    ],
)
def test_what_cannot_be_encoded_cannot_be_built(parts):
    with pytest.raises(UnsupportedError):
        build(*parts)


def test_a_rewrite_keeps_the_landing_pad_and_the_return():
    target = decode(bytes.fromhex("f30f1efa 90 ffc0 c3"))
    assert (target.instruction_count, len(target.body)) == (3, 1)
    assert listing(target.with_body([build("stc")])) == ["endbr64", "stc", "ret"]
    assert listing(assembled("inc eax").with_body([build("stc")])) == ["stc"]


def test_a_backward_jump_need_not_be_a_loop():
    program = assembled("jmp later; back: inc eax; ret; later: dec eax; jmp back")
    assert program.order == (0, 3, 4, 1, 2)


def test_rep_bsf_is_no_use_of_bmi():
    program = assembled("tzcnt eax, edi")
    portable = program.for_cpus_with(LEVELS["x86-64"])
    assert Feature.BMI1 in program.features - portable.features
    assert portable.for_cpus_with(LEVELS["x86-64-v3"]) == program


def test_a_program_survives_pickling():
    program = assembled("add eax, [rip+8]; je end; stc; end: ret")
    assert pickle.loads(pickle.dumps(program)) == program
