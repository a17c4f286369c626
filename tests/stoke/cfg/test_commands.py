"""`optimize` and `batch` on a function with a loop and a call."""

import json

from support.commands import run_stoke
from support.reading import needs, on_x86_linux, run

pytestmark = [on_x86_linux, needs("gcc")]

TEXT = """.globl f
f:  push rbx
    push rbp
    push rbp
    mov ebx, edi
    xor ebp, ebp
.Lround:
    mov edi, ebx
    call g
    mov ecx, eax
    add ecx, ecx
    add ecx, eax
    add ebp, ecx
    xor ecx, ecx
    dec ebx
    jg .Lround
    mov eax, ebp
    pop rbp
    pop rbp
    pop rbx
    ret
"""
MAIN = "int f(int); int g(int x) { return x * x; } int main(void) { return f(4) != 90; }"
QUICK = ["--goal", "instructions", "--iterations", 60000, "--jobs", 1, "--no-measure"]


def test_each_region_has_a_verdict_and_the_output_runs(tmp_path, capsys):
    (tmp_path / "f.s").write_text(TEXT)
    (tmp_path / "main.c").write_text(MAIN)
    ending = run_stoke(capsys, "optimize", tmp_path / "f.s", "-o", tmp_path / "new.s", *QUICK)
    assert "f: improved: 1 of 4 regions" in ending.out
    assert "improved: 6 -> " in ending.out
    assert "unchanged: 1 instruction, 1 loop deep" in ending.out
    run("gcc", "-Wl,--fatal-warnings", "main.c", "new.s", cwd=tmp_path)
    run(tmp_path / "a.out")


def test_a_batch_resumes_and_reports_them(tmp_path, capsys):
    (tmp_path / "f.s").write_text(TEXT)
    words = ["batch", tmp_path / "f.s", "--out", tmp_path / "out", *QUICK]
    assert run_stoke(capsys, *words).status == 0
    assert "kept 1 result" in run_stoke(capsys, *words).err
    (result,) = json.loads((tmp_path / "out/results.json").read_text())["results"]
    (gain,) = (each for each in result["regions"] if each["status"] == "improved")
    saved = gain["target"]["instructions"] - gain["rewrite"]["instructions"]
    assert result["target"]["instructions"] - result["rewrite"]["instructions"] == saved > 0
    assert "call g" in result["rewrite"]["asm"]
    assert f"at +{gain['offset']:#x}" in (tmp_path / "out/report.html").read_text()

    (tmp_path / "f.s").write_text(TEXT.replace("call g", "call h"))
    assert "kept" not in run_stoke(capsys, *words).err
