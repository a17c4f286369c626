"""`stoke scan` as a user runs it."""

import json
import signal
import subprocess

import pytest

from stoke.isa.cache import cache_folder
from stoke.pipeline.store import FILE_NAME
from stoke.report.findings import ScanReport
from support.commands import STOKE, needs_gcc, run_stoke, start_stoke, until
from support.findings import runs_alike, verified

pytestmark = needs_gcc

SOURCE = """\
int a(int x) { __asm__("add $5, %0; add $9, %0" : "+a"(x)); return x; }
int b(int x) { __asm__("add $1, %0; add $7, %0" : "+D"(x)); return x; }
int c(int x) { __asm__("xor $3, %0; xor $5, %0" : "+a"(x)); return x; }
"""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my inputs")
    (folder / "f.c").write_text(SOURCE)
    for command in (
        "gcc -O2 -g -c f.c -o a_member_with_a_long_name.o",
        "ar rc libf.a a_member_with_a_long_name.o",
        "gcc -O2 -g -shared -nostdlib -fPIC f.c -o libf.so",
    ):
        subprocess.run(command.split(), cwd=folder, check=True)
    (folder / "a_member_with_a_long_name.o").unlink()
    (folder / "cut.a").write_bytes((folder / "libf.a").read_bytes()[:200])
    return folder


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty one, beside the engine that is compiled already."""
    (cache := tmp_path / "cache").mkdir()
    for each in cache_folder().glob("*"):
        if not each.name.startswith(FILE_NAME):
            (cache / each.name).symlink_to(each)
    monkeypatch.setenv("STOKE_CACHE", str(cache))
    monkeypatch.setenv("STOKE_STORE", "on")
    return cache / FILE_NAME


def test_a_folder_of_every_kind_of_input(capsys, inputs, tmp_path):
    words = ["scan", inputs, "--out", tmp_path, "--iterations", 400_000, "-j1"]
    ending = run_stoke(capsys, *words)
    report = ScanReport.load(tmp_path / "findings.json")
    assert (ending.status, "truncated or damaged" in ending.err) == (2, True)
    assert [(each.file.rpartition("/")[2], bool(each.error)) for each in report.files] == [
        ("cut.a", True),
        ("f.c", False),
        ("libf.a(a_member_with_a_long_name.o)", False),
        ("libf.so", False),
    ]
    assert (report.instructions, report.searched) == (36, 27)
    sums, xors = report.findings
    assert (sums.count, xors.count) == (6, 3)
    assert xors.target == "xor eax, 3\nxor eax, 5\n"
    assert xors.rule.conditions == ("C3 == C1 ^ C2",)
    assert {(each.function, each.source.rpartition("/")[2]) for each in xors.places} == {
        ("c", "f.c:3")
    }
    assert all(verified(each) and runs_alike(each) for each in report.findings)
    command = xors.command.replace("stoke", " ".join(STOKE), 1) + " --no-measure"
    assert subprocess.run(["bash", "-c", command], capture_output=True).returncode == 0
    assert sorted(each.name for each in tmp_path.glob("[!.]*")) == ["findings.json", "report.html"]

    again = run_stoke(capsys, *words, "--json").json
    assert again["findings"] == json.loads((tmp_path / "findings.json").read_text())["findings"]
    assert ScanReport.load(tmp_path / "findings.json").findings == report.findings


def test_a_profile_decides_the_rank(capsys, inputs, tmp_path):
    library = inputs / "libf.so"
    sample = f"main 7 1.0: 1 cpu-clock: 7f0000001024 c+0x4 ({library})\n"
    (tmp_path / "perf.txt").write_text(sample.replace("1024 c+0x4", "1022 c+0x2") * 9)
    words = ["--out", tmp_path / "out", "--iterations", 300_000, "-j1", "--json"]
    found = run_stoke(capsys, "scan", library, "--profile", tmp_path / "perf.txt", *words).json
    ranked = [(each["places"][0]["function"], each["samples"]) for each in found["findings"]]
    assert ranked[0] == ("c", 9)


def test_a_file_of_the_users_is_not_replaced(capsys, inputs, tmp_path):
    (tmp_path / "findings.json").write_text("mine")
    ending = run_stoke(capsys, "scan", inputs / "libf.so", "--out", tmp_path)
    assert (ending.status, (tmp_path / "findings.json").read_text()) == (2, "mine")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_what_was_searched_outlasts_an_interruption(stop, store, tmp_path):
    # The commonest slice is searched first.
    lines = (f"f{n}: lea eax, [rdi+{max(n - 9, 1)}]\nadd eax, 1\nret\n" for n in range(2000))
    (tmp_path / "many.s").write_text("".join(lines))
    words = ["scan", tmp_path / "many.s", "--out", tmp_path / "out", "-j1", "--json"]
    with start_stoke(*words) as first:
        until(lambda: store.exists() and b'"lea"' in store.read_bytes())
        first.send_signal(stop)
        first.communicate()
    if stop == signal.SIGINT:
        assert first.returncode == 130
        assert not ScanReport.load(tmp_path / "out/findings.json").complete
    (tmp_path / "few.s").write_text("g: lea eax, [rsi+1]\nadd eax, 1\nret\n")
    with start_stoke("scan", tmp_path / "few.s", *words[2:]) as second:
        report = json.loads(second.communicate()[0])
    assert (report["from_store"], len(report["findings"]), report["complete"]) == (1, 1, True)
