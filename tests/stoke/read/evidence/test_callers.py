"""What a function's callers show of its convention."""

from dataclasses import replace

import pytest

from stoke.pipeline.plan import plan_for
from stoke.read.evidence.findings import Reliance
from stoke.read.source import ReadOptions, read_source
from support.evidence import Built
from support.reading import needs, on_x86_linux, run

pytestmark = [on_x86_linux, needs("gcc")]

# It uses each value that it computes, so its own code shows no result in rcx, xmm5 or the flags.
CALLED = """.intel_syntax noprefix; .text; {binding} f; .hidden f; .type f, @function
f: mov rcx, rdi; shr rcx, 3; movq xmm5, rcx; movq rax, xmm5; add rax, rsi; ret
.size f, .-f; .globl g; .type g, @function
g: call f; {after}; ret
.size g, .-g; .section .note.GNU-stack, "", @progbits
"""


@pytest.mark.parametrize(
    ("after", "reliance"),
    [
        ("add rax, rcx", Reliance.OWN_CONVENTION),
        ("test eax, eax; jz 1f; ret; 1: mov eax, [rcx]", Reliance.OWN_CONVENTION),
        ("aesenc xmm0, xmm5", Reliance.OWN_CONVENTION),
        ("mov edx, 1; adc rdx, 0", Reliance.FLAG_RESULT),
        ("add rax, rsi", None),
        ("xor ecx, ecx; add rax, rcx; setc al", None),
        ("push rcx; cmp eax, 1; sbb ecx, ecx; cvtsi2sd xmm5, eax; pop rcx", None),
    ],
)
@pytest.mark.parametrize(
    ("binding", "build"), [(".local", ""), (".globl", "-c"), (".globl", "-shared")]
)
def test_what_a_caller_reads_is_a_result(after, reliance, binding, build, tmp_path):
    path = tmp_path / "t.s"
    path.write_text(CALLED.format(binding=binding, after=after).replace("; ", "\n"))
    if build:
        run("gcc", build, path, "-o", path := tmp_path / "t.o")
    source = read_source(path, ReadOptions())
    found = {each.reliance for each in source.evidence(source.function("f")).findings}
    assert found == ({reliance} if reliance else set())


@pytest.mark.parametrize("flags", ["-fno-pic", "-fPIC"])
def test_a_call_through_a_register_may_count_on_its_callee(flags, tmp_path):
    text = "static __attribute__((noinline)) int f(int x) { return x * 7; }"
    built = Built(
        tmp_path, f"{text} int g(int a) {{ return f(a) + a; }}", f"-mcmodel=large {flags}"
    )
    source = read_source(built.path, replace(built.options.reading, is_written_whole=True))
    assert "rcx" in plan_for(source, "f", built.options).terms.preserved
