import json
import os
import pickle
import shutil
import signal
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import pytest

from stoke.batch.entries import BatchScope, Entries
from stoke.batch.files import InputFile, input_files
from stoke.batch.folder import JOURNAL, open_folder
from stoke.batch.pool import WorkerPool
from stoke.isa.errors import UnsupportedError
from stoke.options import Options
from stoke.read.source import SUFFIXES, ReadOptions
from support.commands import QUICK, needs_gcc, run_stoke, start_stoke, until, wasteful

BRIEF = [*QUICK, "--jobs", "1", "--out", "out"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results():
    return {
        each["name"]: each for each in json.loads(Path("out/results.json").read_text())["results"]
    }


def finished():
    journal = Path("out", JOURNAL)
    return journal.read_text().count("\n") if journal.exists() else 0


def workers_of(pid):
    children = psutil.Process(pid).children()
    return [each for each in children if is_alive(each) and "stoke.batch.child" in each.cmdline()]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Task:
    """What a worker takes for a search, and evaluates."""

    def __init__(self, expression):
        self.text = f"lambda *_, **__: {expression}"

    def __reduce__(self):
        return eval, (self.text,)


def test_failures_are_rows_and_only_changes_are_run_again(capsys):
    Path("a.s").write_text(wasteful("one") + wasteful("two") + "odd:\n  rdtsc\n  ret\n")
    Path("b.s").write_text(wasteful("one", 7))
    Path("broken.s").write_text("frobnicate\n")
    Path("rows.csv").write_text("89f8\n")
    Path("notes.md").write_text("Not input.")
    command = "batch", ".", *BRIEF, "--json"

    first = run_stoke(capsys, *command)
    rows = first.json["results"]
    assert first.status == 2
    assert [each["status"] for each in rows] == [
        *("improved", "improved", "unsupported", "improved", "error", "unchanged")
    ]
    assert "rdtsc" in rows[2]["error"]
    assert "+7]" in Path("out", rows[3]["output"]).read_text()
    assert "+1]" in Path("out", rows[0]["output"]).read_text()

    Path("broken.s").unlink()
    Path("b.s").write_text(wasteful("one", 9))
    Path("out", rows[1]["output"]).unlink()
    second = run_stoke(capsys, *command)
    assert second.status == 0
    assert "kept 2 results" in second.err
    assert second.json["results"][0] == rows[0]
    assert "+9]" in Path("out", rows[3]["output"]).read_text()
    assert Path("out", rows[1]["output"]).exists()

    Path("b.s").write_text("one:\n  rdtsc\n  ret\n")
    assert run_stoke(capsys, *command, "-f", "one").status == 0
    assert [Path("out", rows[n]["output"]).exists() for n in (0, 1, 3)] == [True, True, False]


def test_a_result_depends_on_the_options_but_not_on_where_it_is_searched():
    def key(**options):
        file = InputFile("a.s", wasteful("f") + wasteful("g"))
        _, job = Entries([file], Options(**options), BatchScope(["g"]))
        return job.key

    assert key() == key(jobs=3, timeout=99)
    changes = {"seed": 1, "time": 3, "goal": "bytes", "assume": ["edi < 9"], "measure": False}
    assert key() not in [key(**{name: value}) for name, value in changes.items()]


def test_timings_from_another_cpu_are_not_recalled(monkeypatch):
    choices = Options(), Options(measure=False, cpu="native"), Options(measure=False)
    here = [each.fingerprint for each in choices]
    monkeypatch.setattr("stoke.isa.compiled.host.host_description", lambda: "another")
    assert [each.fingerprint in here for each in choices] == [False, False, True]


def test_kill_9_loses_only_what_was_under_way(capsys):
    Path("a.s").write_text("".join(wasteful(f"f{n}", n + 1) for n in range(3)))
    os.mkfifo("b.s")  # which holds the run up while f2 is under way
    command = "batch", "a.s", "b.s", *BRIEF
    process = start_stoke(*command)
    until(lambda: finished() >= 2)
    (worker,) = workers_of(process.pid)
    process.kill()
    process.communicate()
    until(lambda: not is_alive(worker))
    with Path("out", JOURNAL).open("a") as journal:
        journal.write('{"key": "cut sho')

    Path("b.s").unlink()
    Path("b.s").write_text(wasteful("f3"))
    ending = run_stoke(capsys, *command)
    assert "kept 2 results" in ending.err
    assert list(results()) == ["f0", "f1", "f2", "f3"]
    assert finished() == 4


def test_a_hang_and_a_death_cost_one_row_each_and_ctrl_c_keeps_the_rest(capsys, monkeypatch):
    Path("a.s").write_text("".join(wasteful(f"f{n}", n + 1) for n in range(5)))
    submit, workers = WorkerPool.submit, []

    def submit_with_mishaps(pool, task, patience):
        workers.append(workers_of(os.getpid()))
        match len(workers):
            case 2:
                task, patience = Task("__import__('time').sleep(3600)"), 0.01
            case 3:
                task = Task("__import__('signal').raise_signal(9)")
            case 5:
                signal.raise_signal(signal.SIGINT)
        return submit(pool, task, patience)

    monkeypatch.setattr(WorkerPool, "submit", submit_with_mishaps)
    ending = run_stoke(capsys, "batch", "a.s", *BRIEF)
    rows = list(results().values())
    assert ending.status == 130
    assert "2 error" in ending.out
    assert [each["status"] for each in rows] == ["improved", "error", "error", "improved"]
    assert "hung" in rows[1]["error"]
    assert "died" in rows[2]["error"]
    assert [len(each) for each in workers] == [0, 1, 0, 0, 1]
    assert not is_alive(workers[-1][0])
    assert not json.loads(Path("out/results.json").read_text())["complete"]


@pytest.mark.parametrize(("mishap", "word"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "hung")])
def test_a_worker_that_is_lost_keeps_what_it_had_proved(capsys, monkeypatch, mishap, word):
    Path("a.s").write_text("f:\n mov ecx, edi\n mov eax, ecx\n imul eax, eax\n bswap eax\n ret\n")
    receive, poll, struck = Connection.recv, Connection.poll, []

    def receive_and_strike(connection):
        message = receive(connection)
        if isinstance(message, bytes) and pickle.loads(message)[0].finalists and not struck:
            struck.extend(workers_of(os.getpid()))
            struck[0].send_signal(mishap)
        return message

    monkeypatch.setattr(Connection, "recv", receive_and_strike)
    monkeypatch.setattr(Connection, "poll", lambda self, wait: poll(self, 0.5 if struck else wait))
    words = "batch", "a.s", *QUICK[:4], "--no-measure", "--jobs", "1", "--out", "out"
    monkeypatch.setattr("stoke.batch.entries.Entry.key", "the same")
    ending = run_stoke(capsys, *words, "--time", "600")
    assert (results()["f"]["status"], results()["f"]["rewrite"]["instructions"]) == ("improved", 3)
    assert f"f: its worker {word}" in ending.out
    monkeypatch.setattr(Connection, "poll", poll)
    assert "kept" not in run_stoke(capsys, *words, "--iterations", "1").err
    assert not results()["f"]["search"]["errors"]


def test_a_batch_of_the_first_release_is_proved_again_and_loses_nothing(capsys):
    """One iteration could find neither rewrite."""
    released = Path(__file__).with_name("released")
    shutil.copytree(released / "rewrites", "out/rewrites")
    shutil.copy(released / "journal.jsonl", Path("out", JOURNAL))
    shutil.copy(released / "a.s", "a.s")
    run_stoke(capsys, "batch", "a.s", *BRIEF, "--march", "x86-64-v3", "--iterations", "1")
    assert "blsr" in Path("out/rewrites/f.s").read_text()
    assert "blsr" in Path("out/rewrites/g.s").read_text()
    assert [each["output"] for each in results().values()] == ["rewrites/f.s", "rewrites/g.s"]
    assert all(each["proof"] and each["gain"] for each in results().values())


def test_two_names_for_one_function_are_searched_once(capsys):
    Path("a.s").write_text(f".globl _f, f, g\n_f:\n{wasteful('f')}{wasteful('g')}")
    run_stoke(capsys, "batch", "a.s", *BRIEF)
    assert {name: each["aliases"] for name, each in results().items()} == {"f": ["_f"], "g": []}


def test_verbose_shows_the_log_of_the_workers(capsys):
    Path("a.s").write_text(wasteful("f"))
    assert "searching 3" in run_stoke(capsys, "batch", "a.s", *BRIEF, "-v").err
    assert "searching 3" not in run_stoke(capsys, "batch", "a.s", *BRIEF, "--seed", "1").err


@needs_gcc
def test_a_file_of_nothing_but_static_functions_is_searched(capsys):
    Path("k.c").write_text("static inline unsigned k(unsigned x) { return x + 1; }")
    run_stoke(capsys, "compare", "k.c", *BRIEF)
    assert all(each["code"] for each in results()["k"]["baselines"])


def test_refusals(capsys):
    Path("empty").mkdir()
    Path("results.csv").write_text("89f8\n")
    for words, cause in [
        (["batch", "missing.s", "--out", "out"], "No such file"),
        (["batch", "empty", "--out", "out"], "no input file"),
        (["batch", ".", "--out", "."], "would overwrite"),
        (["batch", "--out", "results.csv"], "a folder is needed"),
        (["compare", "results.csv", "--out", "out"], "needs C"),
        (["compare", "--cc", "no-such-cc", "--out", "out"], "was not found"),
    ]:
        ending = run_stoke(capsys, *words)
        assert ending.status == 2
        assert cause in ending.err
    assert Path("results.csv").read_text() == "89f8\n"
    with open_folder(Path("out")):
        assert "another stoke" in run_stoke(capsys, "batch", "--out", "out").err


def test_a_folder_yields_binaries_of_any_name_but_no_pipe():
    Path("in").mkdir()
    Path("in/libx.so.1").write_bytes(b"\x7fELF")
    Path("in/.hidden.s").touch()
    os.mkfifo("in/pipe.s")
    files = input_files([Path("in"), Path("in/libx.so.1")], Path("out"), SUFFIXES)
    assert [each.name for each in files] == ["in/libx.so.1"]


def test_the_corpus_has_credits_and_says_what_it_needs():
    kernels = {each.name: each for each in input_files([], Path("out"), SUFFIXES)}
    long = [kernels.pop(name) for name in list(kernels) if name.startswith("corpus/long/")]
    assert (len(kernels), len(long)) == (66, 11)
    credits = ("// After", "// A SIMD idiom, written for this project.")
    assert all(each.text.splitlines()[1].startswith(credits) for each in kernels.values())
    with pytest.raises(UnsupportedError, match="needs --march x86-64-v3"):
        kernels["corpus/tally_high_bits.c"].read(ReadOptions(march="x86-64-v2"))


@needs_gcc
def test_compare_sets_the_builds_side_by_side(capsys):
    clang = shutil.which("clang") or shutil.which("clang-19")
    others = ["--cc", clang] if clang else []
    Path("k.c").write_text("unsigned k(unsigned x) { return x & (x + STEP); }")
    words = "--cflags=-O0 -DSTEP=1", "--iterations", "100000", "--out", "out"
    ending = run_stoke(capsys, "compare", "k.c", *words, *others)
    result = results()["k"]
    builds = {each["label"]: each["code"] for each in result["baselines"]}
    assert ending.status == 0
    assert list(builds) == ["gcc -O0", "gcc -O3", *(f"{each} -O3" for each in others[1:])]
    assert builds["gcc -O0"] == result["target"]
    assert builds["gcc -O3"]["instructions"] == 2
    assert all(each["measured"] for each in builds.values()) or result["not_measured"]
    assert "against gcc -O0: 1 win" in ending.out


@needs_gcc
@pytest.mark.parametrize(("flags", "searched"), [("-O3", "gcc -O3"), ("-O2 -O0", "gcc -O0")])
def test_compare_sets_a_cut_function_beside_the_build_that_was_searched(capsys, flags, searched):
    Path("k.c").write_text("int g(int); int k(int x) { return g(x * 5 + 1) * 3; }")
    ending = run_stoke(capsys, "compare", "k.c", f"--cflags={flags}", *BRIEF)
    result = results()["k"]
    builds = {each["label"]: each["code"] for each in result["baselines"] if not each["error"]}
    assert result["regions"]
    assert builds == {searched: result["target"]}
    assert f"against {searched}: " in ending.out
