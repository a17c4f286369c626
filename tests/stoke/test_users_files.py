"""No output replaces a file that the input came from, or one in --out that is not ours."""

import json
from pathlib import Path

import pytest

from stoke.read import limits
from support.commands import needs_gcc, run_stoke, wasteful
from support.reading import run

BRIEF = ["--sig", "u32(u32)", "--goal", "instructions", "--iterations", "50", "--no-measure", "-j1"]
HEADER = "static inline unsigned step(unsigned x) { return x + 3; }\n"


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("inner.h").write_text(HEADER)
    Path("k.h").write_text('#include "inner.h"\n')
    Path("k.c").write_text('#include "k.h"\nunsigned f(unsigned x) { return step(x); }\n')
    Path("a.s").write_text(wasteful("f", 3))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def batch(capsys, *words):
    return run_stoke(capsys, "batch", "a.s", "--out", "out", "--json", *BRIEF, *words)


@needs_gcc
@pytest.mark.parametrize(
    "words",
    [
        "k.c -o k.h",
        "k.c -o inner.h",
        "k.c -o link.s",
        "k.c -o hard.s",
        "a.s --start k.c -o inner.h",
        "k.s -o inner.h",
        "k.o -o inner.h",
        "k.o --patch link.s",
        "plain.o --patch k.c",
        "outer.S -o a.s",
    ],
)
def test_a_source_of_the_input_is_not_overwritten(capsys, words):
    Path("link.s").symlink_to("inner.h")
    Path("hard.s").hardlink_to("inner.h")
    Path("outer.S").write_text('#include "a.s"\n')
    for flags in (["-g", "-S"], ["-g", "-c"], ["-c", "-o", "plain.o"]):
        run("gcc", "-O2", *flags, "k.c")
    before = contents()
    ending = run_stoke(capsys, "optimize", *words.split(), *BRIEF)
    assert (ending.status, contents()) == (2, before)
    assert "source" in ending.err


@needs_gcc
def test_a_large_program_names_its_sources_too(capsys, monkeypatch):
    monkeypatch.setattr(limits, "DEBUG_INFO_BYTES", 100)
    run("gcc", "-O2", "-g", "-shared", "k.c", "-o", "k.so")
    ending = run_stoke(capsys, "optimize", "k.so", "-f", "f", "-o", "inner.h", *BRIEF)
    assert (ending.status, Path("inner.h").read_text()) == (2, HEADER)


@needs_gcc
def test_a_source_that_only_the_symbols_name_is_not_overwritten(capsys):
    Path("a.s").write_text(text := '.file "a.s"\nf: ret\n')
    run("gcc", "-c", "a.s")
    ending = run_stoke(capsys, "optimize", "a.o", "-o", "a.s", *BRIEF)
    assert (ending.status, Path("a.s").read_text()) == (2, text)


@needs_gcc
@pytest.mark.parametrize(
    "words",
    ["k.o -o k.h", "k.s -o k.h", "a.o -o a.s", "liba.so -o a.s", "k.so -o k.o", "k.txt -o k.o"],
)
def test_a_source_that_nothing_records_is_not_overwritten(capsys, words):
    Path("a.s").write_text(".globl f\n.type f, @function\nf: ret\n.size f, 1\n")
    for flags in ("-S k.c", "-c k.c a.s", "-shared k.o -o k.so", "-shared a.s -o liba.so"):
        run("gcc", "-O2", *flags.split())
    Path("k.txt").write_text(run("objdump", "-d", "k.o"))
    before = contents()
    ending = run_stoke(capsys, "optimize", *words.split(), "-f", "f", *BRIEF)
    assert (ending.status, contents()) == (2, before)
    assert "source" in ending.err


@needs_gcc
@pytest.mark.parametrize("output", ["k.s", "new.h", "new.o"])
def test_an_earlier_output_is_replaced_after_a_new_build(capsys, output):
    for _ in range(2):
        run("gcc", "-O2", "-c", "k.c")
        assert run_stoke(capsys, "optimize", "k.o", "-o", output, *BRIEF).status == 0


def test_a_query_is_not_saved_through_a_link_to_the_input(capsys):
    Path("b.s").write_text("f:\n  xor edi, -1\n  mov eax, 2\n  sub eax, edi\n  ret\n")
    words = "verify", "a.s", "b.s", "--sig", "u32(u32)", "--no-measure", "--smt", "smt"
    assert run_stoke(capsys, *words).status == 0
    query = min(Path("smt").iterdir())
    query.unlink()
    query.symlink_to("../a.s")
    assert run_stoke(capsys, *words).status == 2
    assert Path("a.s").read_text() == wasteful("f", 3)


@pytest.mark.parametrize("name", ["results.csv", "results.json", "report.html", ".journal.jsonl"])
def test_a_batch_refuses_to_replace_a_report_of_the_users(capsys, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine\n")
    before = contents()
    for _ in range(2):
        assert (batch(capsys).status, contents()) == (2, before)


def test_what_the_user_has_edited_is_theirs(capsys):
    assert batch(capsys).json["results"][0]["output"] == "rewrites/f.s"
    Path("out/rewrites/f.s").write_text("mine\n")
    assert batch(capsys).json["results"][0]["output"] == "rewrites/f.1.s"
    assert "kept 1 result" in batch(capsys).err
    assert Path("out/rewrites/f.s").read_text() == "mine\n"
    Path("out/results.csv").write_text("name,file,status,my notes\n")
    assert "edited since" in batch(capsys).err


def test_a_rewrite_of_an_earlier_batch_is_kept_while_it_is_the_start(capsys):
    batch(capsys)
    before = Path("out/rewrites/f.s").stat()
    ending = batch(capsys, "--start", "out/rewrites/f.s", "--seed", "1")
    assert ending.json["results"][0]["output"] == "rewrites/f.1.s"
    assert Path("out/rewrites/f.s").stat().st_ino == before.st_ino


def test_a_folder_with_only_a_journal_resumes(capsys):
    def forget():
        Path("out/.stoke.sha256").unlink()
        Path("out/files/a.s").unlink()

    batch(capsys)
    forget()
    assert "kept 1 result" in batch(capsys).err
    forget()
    assert batch(capsys, "--seed", "1").status == 0
    assert json.loads(Path("out/results.json").read_text())["options"]["seed"] == 1
    assert [path.name for path in Path("out/rewrites").iterdir()] == ["f.s"]
