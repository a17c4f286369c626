"""A real Dask scheduler and two workers, on loopback, in folders of their own."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import stoke
from support.commands import QUICK, run_stoke, until, wasteful

distributed = pytest.importorskip("distributed")

LOOPBACK = "127.0.0.1"


def start_worker(address, folder):
    folder.mkdir()
    command = [sys.executable, "-m", "dask", "worker", address, "--host", LOOPBACK]
    command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--name", folder.name]
    command += ["--dashboard-address", f"{LOOPBACK}:0"]
    return subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root = tmp_path_factory.mktemp("cluster")
    where = {"host": LOOPBACK, "scheduler_port": 0, "dashboard_address": f"{LOOPBACK}:0"}
    with distributed.LocalCluster(n_workers=0, protocol="tcp", **where) as local:
        workers = {name: start_worker(local.scheduler_address, root / name) for name in "ab"}
        try:
            until(lambda: len(local.scheduler.workers) == 2)
            yield local.scheduler, workers
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()


def test_one_function_on_both_workers(cluster):
    scheduler, _ = cluster
    options = {"sig": "u32(u32)", "iterations": 40_000, "measure": False, "goal": "instructions"}
    code = stoke.Code(wasteful("f"))
    result = stoke.optimize(code, stoke.Options(**options, scheduler=scheduler.address))
    assert (result.status, result.rewrite.instructions) == ("improved", 1)
    assert result.search.proposals >= 2 * 40_000


def test_a_scan_on_both_workers(cluster, capsys, tmp_path):
    (tmp_path / "f.s").write_text(wasteful("f") + wasteful("g", 2))
    words = ["--out", tmp_path / "out", "--iterations", 100_000, "--scheduler", cluster[0].address]
    report = run_stoke(capsys, "scan", tmp_path / "f.s", *words, "--json").json
    assert sum(each["count"] for each in report["findings"]) == 2
    assert cluster[0].address not in (tmp_path / "out/findings.json").read_text()


def test_a_batch_outlives_a_worker(cluster, tmp_path, capsys):
    scheduler, workers = cluster
    (tmp_path / "a.s").write_text("".join(wasteful(f"f{n}", n + 1) for n in range(3)))

    def kill_a_busy_worker():
        busy = until(lambda: [each.name for each in scheduler.workers.values() if each.processing])
        workers[busy[0]].kill()

    words = *QUICK, "--scheduler", scheduler.address
    with ThreadPoolExecutor() as threads:
        killing = threads.submit(kill_a_busy_worker)
        ending = run_stoke(capsys, "batch", tmp_path / "a.s", "--out", tmp_path / "out", *words)
        killing.result()
    results = json.loads(Path(tmp_path, "out/results.json").read_text())["results"]
    assert (ending.status, len(scheduler.workers)) == (0, 1)
    assert [each["status"] for each in results] == ["improved"] * 3


def test_no_scheduler_is_one_message(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("stoke.batch.cluster._CONNECTING_SECONDS", 0.2)
    with socket.socket() as ours:  # bound, so that nobody else is there, but not listening
        ours.bind((LOOPBACK, 0))
        address = f"tcp://{LOOPBACK}:{ours.getsockname()[1]}"
        ending = run_stoke(capsys, "batch", "--out", tmp_path, "--scheduler", address)
    assert ending.status == 2
    assert f"no Dask scheduler answers at {address}" in ending.err
