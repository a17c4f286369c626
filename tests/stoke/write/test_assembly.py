"""What is written is what was proved, to our reader and to GNU as."""

import pytest

from stoke.isa.code.contract import contract_for
from stoke.isa.code.syntax import Syntax
from stoke.isa.errors import InputError
from stoke.pipeline.outputs import output_for
from stoke.read.source import ReadOptions, read_source
from stoke.write import files
from stoke.write.assembly import assembly_text
from stoke.write.atomic import write_atomically
from stoke.write.read_back import check_program
from support.reading import COMPILERS, file_target, needs, on_x86_linux, run, spelled, text_target
from support.regions import plan_of

pytestmark = on_x86_linux

TEXTS = [
    "f: endbr64; testl %edi, %edi; je 1f; rep bsfl %edi, %eax; 1: ret",
    "f: xchgl %eax, %ecx; xchgl %eax, %eax; movabsq $1<<40, %rdx; movq %fs:40, %rax",
    "f: addl $1000, x+8(%rip); movq y@GOTPCREL(%rip), %rax; ret",
    'f: movl mod(%rip), %eax; addl "ns::x"(%rip), %eax; addl rax(%rip), %eax; ret',
    "shl: movl k(%rip), %eax; leaq k+2(%rip), %rdx; ret\n.section .rodata\nk: .long 5, 6",
    "f: leaq t+4(%rip), %rax; ret\n.section .rodata\n.globl t\nt: .long 5, 6\n.size t, 8",
    "8b 05 00 10 00 00 48 8d 0d 00 f0 ff ff",
    "f:",
    "f: vmulps %xmm12, %xmm4, %xmm13; vpmuludq %ymm9, %ymm0, %ymm1; vcmpeqps %xmm9, %xmm0, %xmm1",
]


def write_assembly(path, name, program, syntax):
    files.program_file(path.suffix, name, program, syntax, contract_for(program)).save(path)


@needs("as")
@pytest.mark.parametrize("syntax", Syntax)
@pytest.mark.parametrize("text", TEXTS)
def test_gnu_as_makes_the_same_program(text, syntax, tmp_path):
    target = text_target(text)
    write_assembly(tmp_path / "f.s", target.name, target.program, syntax)
    run("as", "--fatal-warnings", "f.s", "-o", "f.o", cwd=tmp_path)
    check_program(read_source(tmp_path / "f.o", ReadOptions()), None, target.program)
    write_assembly(tmp_path / "own.o", target.name, target.program, syntax)
    assert file_target(tmp_path / "f.o").name == target.name


@pytest.mark.parametrize("compiler", COMPILERS)
def test_no_assembler_swaps_the_sources_of_a_product(compiler, tmp_path):
    """Of two NaNs it keeps the first."""
    text = "f: vmulps xmm8, xmm0, xmm1\nvaddps xmm0, xmm1, xmm8\nret"
    plan = plan_of(text, sig="v128(v128,v128)")
    (tmp_path / "g.c").write_text(
        '#include "f.h"\n__m128i g(__m128i a, __m128i b) { return f(a, b); }'
    )
    for suffix, source in (".s", "f.s"), (".h", "g.c"):
        output_for(plan, suffix).save(tmp_path / f"f{suffix}")
        run(compiler, "-O2", "-mavx", "-c", source, "-o", "f.o", cwd=tmp_path)
        assert "vaddps xmm0, xmm1, xmm8" in spelled(file_target(tmp_path / "f.o"))


@needs("gcc")
def test_it_links_with_its_constants_and_runs(tmp_path):
    source = """static const int own[] = {1, 2, 3, 5}; const int shared[] = {10, 20, 30, 50};
    int f(int i) { return own[i] + shared[i]; }"""
    target = text_target(source, "f.c")
    write_assembly(tmp_path / "f.s", "f", target.program, Syntax.INTEL)
    (tmp_path / "main.c").write_text("int f(int); int main() { return f(3) != 55; }")
    (tmp_path / "shared.c").write_text("const int shared[] = {10, 20, 30, 50};")
    for others in [], ["shared.c"]:
        run("gcc", "-Wl,--fatal-warnings", "main.c", "f.s", *others, cwd=tmp_path)
        run(tmp_path / "a.out")


def test_a_file_that_reads_back_differently_never_takes_the_name(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "assembly_text", lambda *a: assembly_text(*a).replace("inc", "dec"))
    path = tmp_path / "f.s"
    path.write_text("old")
    with pytest.raises(InputError, match="left as it was: `inc eax` reads back as `dec eax`"):
        write_assembly(path, "f", text_target("inc eax").program, Syntax.ATT)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_permissions_and_links_are_kept(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_atomically(link, "new")
    assert link.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(InputError, match="cannot write it: No such file"):
        write_atomically(tmp_path / "missing" / "f.s", "")
