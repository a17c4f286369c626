"""Answers in the shapes that models give them."""

import pytest

from stoke.isa.code.admission import admitted
from stoke.isa.code.syntax import listing
from stoke.isa.errors import InputError
from stoke.llm.answer import code_in, program_in
from stoke.llm.prompt import fenced
from stoke.options import Options
from stoke.pipeline.job import job_for
from stoke.read.source import ReadOptions, read_text

CODE = "lea eax, [rdi-1]\nand eax, edi\nret"
ATT = "leal -1(%rdi), %eax\nandl %edi, %eax\nretq"


def read(answer, target="f: mov eax, edi; ret"):
    target = read_text(target, "target.s", ReadOptions()).target()
    program = program_in(code_in(answer), target.program)
    return admitted(job_for(target, Options()), program)


@pytest.mark.parametrize(
    "answer",
    [
        CODE,
        ATT,
        CODE.upper(),
        CODE.replace("\n", "\r\n"),
        CODE.replace("\n", "; "),
        CODE.removesuffix("\nret"),
        CODE.replace("-", "\u2212"),
        f"`{CODE.replace(chr(10), '; ')}`",
        f"```{CODE}```",
        f"```asm\n{CODE}",
        f"```x86asm\r\n{CODE}\r\n```",
        f"~~~gas\n{ATT}\n~~~",
        f"Sure! Try this:\n\n{CODE}\n\nAnd that clears the lowest bit.",
        f"You had\n```\nmov eax, edi\nret\n```\nBetter:\n```asm\n{CODE}\n```\nor, in short, and.",
        f"```asm\n{CODE}\n```\nIn C:\n```c\nunsigned f(unsigned x) {{ return x & (x - 1); }}\n```",
        f"```asm\n{CODE}\n```\nwhere\nand eax, edi\ndoes the work.",
        f"<think>\n```\nxor eax, eax\n```\n</think>\n{CODE}",
        f"1. The code:\n   ```asm\n   f:\n   {CODE}\n   ```",
        "```nasm\nsection .text\nglobal f\nf: lea eax, [rdi-1] ; x - 1\nand eax, edi\nret\n```",
        "f:\n lea eax, [rdi-1]  # x - 1\n // then\n and eax, edi\n ret",
        f".intel_syntax noprefix\n.text\n.globl f\n.p2align 4\nf:\n{CODE}\n.size f, .-f",
        f"```\n.globl f\nf:\n.cfi_startproc\n{ATT}\n.cfi_endproc\n```",
    ],
)
def test_each_shape_is_the_same_program(answer):
    assert listing(read(answer)) == CODE.split("\n")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ('.incbin "x"', "only instructions"),
        ('nop; .incbin "x"', "only instructions"),
        ('.include "x"', "only instructions"),
        (".byte 0x0f, 0x05", "only instructions"),
        (".rept 1000000000\nnop\n.endr", "only instructions"),
        (".macro m\nm\n.endm\nm", "only instructions"),
        ("int 0x80", "not modelled"),
        ("lock add dword ptr [rdi], 1", "atomic"),
        ("call system", "calls are not modelled"),
        ("again: dec edi\njnz again", "no branch"),
        ("div edi", "divides only if"),
        ("tzcnt eax, edi", "extension bmi"),
        ("mov eax, [rip+secret]", "does not use secret"),
        ("frob eax, edi", "answer:1: `frob eax, edi`"),
        ("nop\n" * 2000, "over 1000 lines"),
    ],
)
def test_all_else_is_refused(code, cause):
    with pytest.raises(InputError, match=cause):
        read(f"```\n{code}\nret\n```")


def test_the_preprocessor_never_sees_an_answer(tmp_path):
    (tmp_path / "more.h").write_text("xor eax, eax\n")
    assert listing(read(f'```\n#include "{tmp_path}/more.h"\n{CODE}\n```')) == CODE.split("\n")


def test_an_answer_to_a_snippet_loses_its_ret():
    assert not read(CODE, target="mov eax, edi").is_function


def test_the_targets_symbols_can_be_written_as_they_are_shown():
    text = (
        "f:\nmov eax, [rip+.Lc]\nadd eax, [rip+counter]\nlea rcx, [rip+table]\n"
        "add eax, [rcx+rdi*4]\nret\n"
        ".section .rodata\n.Lc: .long 7\n.globl table\ntable: .long 1, 2, 3\n.size table, 12"
    )
    target = read_text(text, "target.s", ReadOptions()).target().program
    assert len(target.symbols) == 3
    assert read(fenced(target), text) == target
