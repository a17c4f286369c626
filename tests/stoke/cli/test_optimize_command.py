import os
import pty
import signal
from pathlib import Path

import pytest

from stoke import corpus
from stoke.cli.console import search_progress
from stoke.isa.machine.native import can_run_natively
from stoke.options import Options
from stoke.pipeline.cegis import Progress
from support.commands import QUICK, needs_gcc, run_stoke, start_stoke, wasteful


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("f.s").write_text(wasteful("f"))


def test_json_and_a_file_that_verifies(capsys):
    ending = run_stoke(capsys, "optimize", "f.s", *QUICK, "-o", "new.s", "--json")
    result = ending.json
    assert ending.status == 0
    assert (result["format"], result["name"], result["status"]) == (1, "f", "improved")
    assert (result["target"]["instructions"], result["rewrite"]["instructions"]) == (3, 1)
    assert result["rewrite"].keys() >= {"asm", "bytes", "latency", "throughput"}
    assert result["search"]["proposals"] >= result["search"]["evaluated"] > 0
    assert run_stoke(capsys, "verify", "f.s", "new.s", *QUICK).status == 0


@needs_gcc
@pytest.mark.skipif(not can_run_natively(), reason="needs Linux on x86-64")
def test_c_is_optimized_under_its_own_signature_and_timed(capsys):
    source = Path(corpus.__file__).with_name("p02.c")
    ending = run_stoke(capsys, "optimize", source, "--cflags", "-O0", "--iterations", "100000")
    for text in ("u32(u32)", "(cycles, measured)", "proved equivalent", "p02: improved", "--march"):
        assert text in ending.out
    assert "\x1b" not in ending.out + ending.err


def test_with_nothing_better_the_file_holds_the_target(capsys):
    Path("f.s").write_text("f: movl %edi, %eax; ret")
    words = "--sig", "u32(u32)", "--iterations", "1000", "--no-measure", "-o", "-"
    ending = run_stoke(capsys, "optimize", "f.s", *words)
    assert "f: unchanged" in ending.err
    assert "the model alone decided" in ending.err
    assert ending.out.startswith("\t.text")
    assert "\tmovl %edi, %eax\n\tret\n" in ending.out


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("f.s", "it is the input"),
        ("link.s", "it is the input"),
        ("twin.s", "it is the input"),
        ("missing/new.s", "there is no folder"),
        (".", "a folder"),
        ("new.c", "should end in"),
    ],
)
def test_a_bad_output_is_refused_before_the_search(capsys, output, cause):
    Path("link.s").symlink_to("f.s")
    Path("twin.s").hardlink_to("f.s")
    ending = run_stoke(capsys, "optimize", "f.s", "--time", "1000", "-o", output)
    assert (ending.status, ending.out) == (2, "")
    assert cause in ending.err
    assert Path("f.s").read_text() == wasteful("f")


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        ("f:\n  nop\n  frobnicate eax\n  ret\n", "error", "f.s:3"),
        ("f:\n  rdtsc\n  ret\n", "unsupported", "rdtsc"),
        (wasteful("first") + wasteful("second"), "error", "second"),
    ],
)
def test_bad_input_is_one_message_and_the_output_is_left_alone(capsys, text, status, cause):
    Path("f.s").write_text(text)
    Path("old.s").write_text("precious")
    ending = run_stoke(capsys, "optimize", "f.s", "-o", "old.s", "--json")
    assert (ending.status, ending.json["status"]) == (2, status)
    assert cause in ending.err
    assert Path("old.s").read_text() == "precious"


def test_a_pipe_gets_no_progress_but_hears_of_compiling_once(capsys):
    with search_progress(Options()) as report:
        for stage in ("compiling", "compiling", "searching"):
            report(Progress(stage, 1.0, 10, None))
    (line,) = capsys.readouterr().err.splitlines()
    assert "compiling" in line


def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_best():
    # Two instructions, since a search that has found one may see that it is done.
    Path("f.s").write_text(wasteful("f").replace("ret", "imul eax, eax; ret"))
    screen, terminal = pty.openpty()
    words = "optimize", "f.s", "--sig", "u32(u32)", "--time", "100", "-o", "new.s"
    words += "--goal", "instructions", "--jobs", "1"
    environment = os.environ | {"TERM": "xterm"}
    process = start_stoke(*words, stderr=terminal, env=environment, start_new_session=True)
    os.close(terminal)
    seen = b""
    while b"best: 2 instructions" not in seen:
        seen += os.read(screen, 4096)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does: to its children too
    out, _ = process.communicate(timeout=30)
    os.close(screen)
    assert process.returncode == 130
    assert "interrupted" in out
    assert "f: improved: 4 -> 2" in out
    assert "mov ecx, edi" not in Path("new.s").read_text()
