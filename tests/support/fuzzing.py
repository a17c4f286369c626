"""Mutates each form of input, and lets through any exception but an `InputError`."""

import random
import re
from collections import Counter

from stoke.isa.errors import InputError
from stoke.options import Options
from stoke.pipeline.outputs import output_for
from stoke.pipeline.plan import plan_for
from stoke.read.asm.assembler import assemble
from stoke.read.elf.file import MAGIC
from stoke.read.source import ReadOptions, read_bytes, read_text
from support.reading import INPUTS

_WITH_DATA = """.globl f\n.type f,@function\nf: leaq t(%rip), %rax\nmovl k(%rip), %edx
addl %edx, x(%rip)\nmovq y@GOTPCREL(%rip), %rcx\nret\n.size f,.-f
.section .rodata\nt: .long 1, 2\n.size t, 8\nk: .long 5\n.bss\nx: .zero 4\n"""
# A switch, a call, unwind information and a landing pad.
_WITH_FLOW = """.globl f\n.type f,@function\nf: .cfi_startproc\n.cfi_lsda 0x1b, .Lpads\npushq %rbx
.cfi_def_cfa_offset 16\nleaq .Lcases(%rip), %rdx\nmovslq (%rdx,%rdi,4), %rax\naddq %rdx, %rax
jmp *%rax\n.La: incl %edi\n.Lb: call g\n.Lc: popq %rbx\n.cfi_def_cfa_offset 8\nret\n.cfi_endproc
.size f,.-f\n.section .rodata\n.Lcases: .long .La-.Lcases, .Lb-.Lcases
.section .gcc_except_table,"a"\n.Lpads: .byte 255, 255, 1, 4, .Lb-f, 5, .Lc-f, 0\n"""
_NASM = "default rel\n%define n 4\nsection .data\nk dd 1.5, 2\ns db 'a;b', 0\nb resq n\n"
_NASM += "section .text\nf:\n.a: mov eax, [k]\ntimes 2 inc eax ; twice\nret\n"
_RELOCATED = "0 <f>:\n 0:\t8b 05 00 00 00 00 \tmov 0x0(%rip),%eax # 6 <f+0x6>\n"
_RELOCATED += "\t2: R_X86_64_PC32\tx-0x4\n 6:\t03 05 10 00 00 00 \tadd 0x10(%rip),%eax\n"
_SAMPLED = "Percent│    test %edi,%edi\n  1.00 │  ↓ je 6\n       │    inc %eax\n       │6:← ret\n"
_NUMBERS = (0, 1, 2, 0x7F, 0x80, 0xFF)
_PIECES = [bytes([each]) for each in b"\n\t \"'();:,<>[]%$#.\\-+0\xff"] + [b"/*", b"9" * 30]


def samples():
    texts = {path.name: path.read_bytes() for path in sorted(INPUTS.iterdir())}
    del texts["blend.c"]  # that would test the compiler
    for index, text in enumerate([_WITH_DATA, _WITH_FLOW, _NASM, _RELOCATED, _SAMPLED]):
        texts[f"{index}.txt"] = text.encode()
    texts["t.csv"] = b'name,hex\na,ffc0\n"b",8b0510000000\n'
    return texts


def mutated_text(data, rng):
    words = re.findall(rb"\w+|\W", data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(words))
        words[at] = rng.choice([b"", rng.choice(words), rng.choice(_PIECES), words[at] * 2])
    return b"".join(words[: rng.choice([None, None, None, rng.randrange(len(words))])])


def mutated_binary(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        size = rng.choice([1, 1, 2, 8])
        at = rng.randrange(4, len(data) - size)
        data[at : at + size] = bytes([rng.choice([*_NUMBERS, rng.randrange(256)])]) * size
    return bytes(data)


def attempt(data, name):
    try:
        source = read_bytes(data, name, ReadOptions())
        for function in source.names or [None]:
            plan = plan_for(source, function, Options(), is_patch=data.startswith(MAGIC))
            output_for(plan, ".s")
    except InputError as error:
        assert str(error).startswith(name), error
        return "refused"
    except Exception as error:
        error.add_note(f"while reading {name}: {data[:3000]!r}")
        raise
    return "read"


def fuzz(seed, rounds, binaries=()):
    rng, outcomes = random.Random(seed), Counter()
    binaries = [
        read_text(_WITH_DATA, "t.s", ReadOptions()).elf.image,
        assemble(_WITH_FLOW),
        *binaries,
    ]
    for _ in range(rounds):
        for name, data in samples().items():
            outcomes[attempt(mutated_text(data, rng), name)] += 1
        for data in binaries * 15:
            outcomes[attempt(mutated_binary(data, rng), "t.o")] += 1
    return outcomes
