"""What a batch writes to `files/` takes its input's place."""

import json
import os
from pathlib import Path

import pytest

from stoke.batch.bench import what_holds_up
from stoke.batch.files import InputFile, whole_names
from support.commands import run_stoke, wasteful
from support.reading import COMPILERS, needs, on_x86_linux, run

pytestmark = [on_x86_linux, needs("gcc")]

QUICK = ["--goal", "instructions", "--iterations", 20000, "--no-measure", "--jobs", 1]
TWO = """#include "step.h"
#define WASTE(x) __asm__("add $0, %0; not %0; not %0" : "+r"(x))
static unsigned calls;
__attribute__((noinline)) unsigned one(unsigned x) { WASTE(x); return x + STEP; }
unsigned two(unsigned n, unsigned a, unsigned b) {
    unsigned sum = calls++;
    while (n--) { WASTE(sum); sum = sum * 3 + one(n) + a * b; }
    return sum;
}
const char *where(void) { return __FILE__; }
"""
MAIN = """#include <stdio.h>
unsigned two(unsigned, unsigned, unsigned); const char *where(void);
int main() { for (unsigned n = 0; n < 9; n++) printf("%u %s\\n", two(n, n + 5, 7), where()); }"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "my project/include").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "my project")
    Path("include/step.h").write_text("#define STEP BASE + 2")
    Path("two.c").write_text(TWO)
    Path("main.c").write_text(MAIN)
    Path("data.c").write_text("int table[3] = {1, 2, 3};")


FLAGS = ["-O2", "-g", "-Werror", "-Iinclude", "-DBASE=4"]


def batch(capsys, *words):
    return run_stoke(capsys, "batch", *words, "--out", "out", *QUICK, "--json")


def printed(*inputs, compiler="gcc"):
    run(compiler, "main.c", *inputs, "-o", "program")
    return run("./program")


def library():
    run("gcc", *FLAGS, "-fPIC", "-shared", "-s", "two.c", "-o", "libtwo.so.1.2")
    Path("libtwo.so.1").symlink_to("libtwo.so.1.2")
    return "./libtwo.so.1"


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_build_takes_the_files_of_its_compile_commands(compiler, capsys):
    def record(name):
        words = [compiler, *FLAGS, "-MD", "-MF", "deps.d", "-c", name, "-o", "theirs.o"]
        return {"directory": str(Path.cwd()), "file": name, "arguments": words}

    expected, home = printed(*FLAGS, "two.c", compiler=compiler), Path.cwd()
    commands = json.dumps([record("two.c"), record("data.c")])
    Path("../compile_commands.json").write_text(f"\ufeff{commands}")
    os.chdir("..")
    words = ["compile_commands.json", "-f", "one", "-f", "tw?"]
    ending = batch(capsys, *words)
    assert ending.status == 0
    files = {each["output"]: each["rewritten"] for each in ending.json["files"]}
    assert files == {"files/data.s": [], "files/two.s": ["one", "two"]}
    text = Path("out/files/two.s").read_text()
    assert "not" not in text.replace(".note", "") and ".cfi_startproc" in text

    Path("out/files/two.s").unlink()
    assert "kept 2 results" in batch(capsys, *words).err
    assert Path("out/files/two.s").read_text() == text
    os.chdir(home)
    assert not {"deps.d", "theirs.o"} & {each.name for each in home.iterdir()}
    assert printed("../out/files/two.s", "../out/files/data.s", compiler=compiler) == expected
    address = next(x for x in run("nm", "program").splitlines() if x.endswith(" one")).split()[0]
    assert "two.c:4" in run("addr2line", "-e", "program", address)


def test_assembly_keeps_its_debug_lines_and_private_names(capsys):
    run("gcc", *FLAGS, "-S", "two.c")
    private = ".text\n.intel_syntax noprefix\n" + wasteful("private")
    Path("two.s").write_text(Path("two.s").read_text() + private)
    assert batch(capsys, "two.s").json["files"][0]["rewritten"] == ["one", "two", "private"]
    assert printed("out/files/two.s") == printed("two.s")
    assert " t private" in run("nm", "program")
    lines = [Path(each).read_text().count(".loc ") for each in ("two.s", "out/files/two.s")]
    assert lines[0] == lines[1] > 0


def test_a_library_is_patched_whole_and_resumes(capsys):
    name = library()
    ending = batch(capsys, name, "--patch")
    assert ending.json["files"][0]["rewritten"] == ["one", "two"]
    patched = Path("out/files/libtwo.so.1").read_bytes()
    assert printed("./out/files/libtwo.so.1") == printed(name)
    assert "kept 3 results" in batch(capsys, name, "--patch").err
    assert Path("out/files/libtwo.so.1").read_bytes() == patched != Path(name).read_bytes()


def test_the_single_commands_take_several_functions(capsys):
    name, wanted = library(), ["-f", "o*", "-f", "two"]
    ending = run_stoke(capsys, "optimize", name, *wanted, "--patch", "new.so", *QUICK, "--json")
    assert [each["status"] for each in ending.json] == ["improved"] * 2
    assert printed("./new.so") == printed(name)
    Path("a.s").write_text(wasteful("f1") + wasteful("f2"))
    Path("b.s").write_text(wasteful("f1") + wasteful("f2", 2))
    assert run_stoke(capsys, "optimize", "a.s", "-f", "f?", "-o", "c.s", *QUICK).status == 0
    assert run_stoke(capsys, "verify", "a.s", "c.s", "-f", "f*", *QUICK).status == 0
    ending = run_stoke(capsys, "verify", "a.s", "b.s", "-f", "f*", *QUICK, "--json")
    assert (ending.status, [each["status"] for each in ending.json]) == (1, ["proved", "differs"])


def test_no_file_of_the_users_is_replaced_and_none_of_ours_goes_stale(capsys):
    Path("a.s").write_text(wasteful("f"))
    assert batch(capsys, "a.s").json["files"][0]["output"] == "files/a.s"
    Path("a.s").write_text("f: no such instruction")
    assert batch(capsys, "a.s").status == 2
    assert not Path("out/files/a.s").exists()
    Path("out/files/a.s").write_text("the user's")
    assert "did not write it" in batch(capsys, "a.s").err
    assert "would overwrite it" in batch(capsys, "out/files/a.s").err
    assert Path("out/files/a.s").read_text() == "the user's"


def test_namesakes_keep_their_folders():
    files = list(map(InputFile, ["src/a/x.c", "src/b/x.c", "src/b/x.cpp", "src/y.S", "libz.so.1"]))
    names = ["a/x.s", "b/x.s", "b/x-2.s", "y.s", "libz.so.1"]
    assert list(whole_names(files).values()) == [f"files/{each}" for each in names]


def test_a_benchmark_takes_out_what_fails_it(capsys):
    Path("a.s").write_text(wasteful("f", 77) + wasteful("g", 99))
    ending = batch(capsys, "a.s", "--bench", "grep -q 'ecx, 77' {} && grep -q 'ecx, 99' {}")
    assert [each["left_out"] for each in ending.json["results"]] == ["--bench failed with it"] * 2
    assert Path("out/files/a.s").read_text().count("add ecx") == 2
    ending = batch(capsys, "a.s", "--bench", "echo broken >&2; exit 3; {}")
    assert "status 3 on a.s: broken" in ending.err and ending.status == 2
    assert "needs {}" in batch(capsys, "a.s", "--bench", "true").err


@pytest.mark.parametrize(
    ("effects", "together", "dropped", "speedup"),
    [
        ([1.1, 0.9, 1.0], 1.0, {1}, 1.1),
        ([1.1, 1.0, 1.0], 0.5, {1, 2}, 1.1),
        ([0.998, 0.998], 1.0, {0, 1}, 1.0),
    ],
)
def test_only_what_holds_up_is_kept(effects, together, dropped, speedup):
    def ratios(members):
        ratio = together if len(members) > 1 else 1
        for each in members:
            ratio *= effects[each]
        return [ratio * noise for noise in (0.99, 1.01, 1, 1.02, 0.98, 1, 1)]

    verdicts = what_holds_up(len(effects), lambda entrants: list(map(ratios, entrants)))
    assert (set(verdicts.dropped), verdicts.speedup) == (dropped, speedup)


@needs("rustc")
def test_rust(capsys):
    Path("mixing.rs").write_text("pub fn small(x: u32) -> u32 { (x >> 2) ^ x.rotate_left(7) }")
    Path("my-lib.rs").write_text("""mod mixing; pub use mixing::small;
        #[no_mangle] pub extern "C" fn two(mut n: u32, a: u32) -> u32 {
            unsafe { core::arch::asm!("not {0:e}", "not {0:e}", inout(reg) n) }; n ^ a }""")
    Path("main.c").write_text(MAIN.replace("where()", '""'))
    ending = batch(capsys, "my-lib.rs", "-f", "two", "-f", "mixing::*", "-f", "small")
    assert len(ending.json["results"]) == 2 and "two" in ending.json["files"][0]["rewritten"]
    assert printed("out/files/my-lib.s").split() == [str(n ^ n + 5) for n in range(9)]
