"""A patched file runs as the original does, and differs from it only where it says."""

import shutil

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from stoke.options import Options
from stoke.pipeline.outputs import patch_for
from stoke.pipeline.plan import plan_for
from stoke.pipeline.select import misfit
from stoke.read.source import read_source
from stoke.write.files import patched_file
from support.commands import run_stoke
from support.reading import file_target, needs, on_x86_linux, run, spelled, text_target

pytestmark = [on_x86_linux, needs("gcc")]

FUNCTIONS = {
    "framed": """endbr64; push rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16; mov ebx, edi
        add ebx, [rip+bias]; mov eax, ebx; pop rbx; .cfi_def_cfa_offset 8; ret""",
    "looping": """xor eax, eax; 1: mov ecx, edi; mov edx, ecx; add edx, 0; add eax, edx
        sub edi, 1; jg 1b; ret""",
    "entered": "mov eax, edi; add eax, 1; add eax, 1; .Linner: add eax, 2; add eax, 2; ret",
    "enters": "mov eax, edi; jmp .Linner",
    "tight": "imul eax, edi, 8; ret",
}
MAIN = """#include <stdio.h>
int framed(int), looping(int), entered(int), enters(int), tight(int), bias = 40;
int main(void) {
    for (int i = -3; i < 300; i += 7)
        printf("%d %d %d %d %d\\n", framed(i), looping(i), entered(i), enters(i), tight(i));
}"""
QUICK = ["--sig", "u32(u32)", "--iterations", 30000, "--jobs", 1, "--no-measure", "--json"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("patch"), [".intel_syntax noprefix"]
    for name, body in FUNCTIONS.items():
        lines += [f".globl {name}; .type {name}, @function; {name}: .cfi_startproc", body]
        lines += [f".cfi_endproc; .size {name}, .-{name}"]
    (folder / "code.s").write_text("\n".join([*lines, '.section .note.GNU-stack,""\n']))
    (folder / "main.c").write_text(MAIN)
    run("gcc", "-c", "code.s", cwd=folder)
    run("gcc", "main.c", "code.o", "-o", "program", cwd=folder)
    return folder / "program"


def patch(capsys, program, name, new, *more):
    before = program.read_bytes()
    ending = run_stoke(capsys, "optimize", program, "-f", name, "--patch", new, *QUICK, *more)
    assert program.read_bytes() == before
    return ending


def frame_sizes(path, name):
    """As pyelftools reads them, by offset."""
    start = read_source(path, Options().reading).function(name).address
    with path.open("rb") as stream:
        entries = ELFFile(stream).get_dwarf_info().EH_CFI_entries()
    (frame,) = (
        each for each in entries if isinstance(each, FDE) and each["initial_location"] == start
    )
    return {row["pc"] - start: row["cfa"].offset for row in frame.get_decoded().table}


def test_a_whole_function(program, tmp_path, capsys):
    new = tmp_path / "new"
    result = patch(capsys, program, "framed", new).json
    assert (result["status"], result["patch"]) == ("improved", str(new))
    assert {"rdi", "rcx", "r11"} <= set(result["contract"]["preserved"])
    assert spelled(file_target(new, "framed")).startswith("endbr64; mov eax")
    assert frame_sizes(new, "framed") == {0: 8} != frame_sizes(program, "framed")
    assert run(new) == run(program)


def test_a_rewrite_with_a_frame_gets_its_own_unwind_information(program, tmp_path):
    plan = plan_for(read_source(program, Options().reading), "framed", Options(), is_patch=True)
    rewrite = text_target("push rbp\nmov ebp, edi\nlea eax, [rbp+40]\npop rbp\nret").program
    patched_file(plan.function.elf, [patch_for(plan, {None: rewrite})]).save(tmp_path / "new")
    assert frame_sizes(tmp_path / "new", "framed") == {0: 8, 1: 16, 7: 8}
    assert "unwind" in misfit(plan.part, text_target("enter: mov rsp, rdi\nret").program)


@pytest.mark.parametrize("name", ["looping", "entered"])
def test_regions(program, name, tmp_path, capsys):
    new = tmp_path / "new"
    result = patch(capsys, program, name, new, "--goal", "latency").json
    assert result["status"] == "improved"
    assert run(new) == run(program)
    if name == "looping":  # nops would run in every round, so it has moved
        assert read_source(new, Options().reading).function(name).section.name == ".stoke.text"
        return
    function = read_source(program, Options().reading).function(name)
    start = function.section.offset + function.address - function.section.address
    allowed = {
        start + each["offset"] + byte
        for each in result["regions"]
        for byte in range(each["target"]["bytes"] if each["rewrite"] else 0)
    }
    pairs = enumerate(zip(program.read_bytes(), new.read_bytes(), strict=True))
    assert set() < {offset for offset, (old, byte) in pairs if old != byte} <= allowed


def test_an_object_keeps_its_relocations(program, tmp_path, capsys):
    shutil.copy(program.with_name("main.c"), tmp_path)
    assert patch(capsys, program.with_name("code.o"), "framed", tmp_path / "new.o").status == 0
    run("gcc", "main.c", "new.o", "-o", "new", cwd=tmp_path)
    assert run(tmp_path / "new") == run(program)


def test_what_does_not_fit_is_refused(program, tmp_path, capsys):
    ending = patch(capsys, program, "tight", tmp_path / "new", "--goal", "latency")
    assert ending.status == 2
    assert "does not fit" in ending.err
    assert not list(tmp_path.iterdir())


def test_only_a_copy_of_an_elf_file_is_patched(program, tmp_path, capsys):
    (tmp_path / "link").symlink_to(program)
    assert "never overwritten" in patch(capsys, program, "tight", tmp_path / "link").err
    assert (
        "needs an ELF file"
        in patch(capsys, program.with_name("code.s"), "tight", tmp_path / "a").err
    )
