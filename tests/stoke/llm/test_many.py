"""A model in `batch` and `compare`, and on a Dask cluster whose one worker is this process."""

import pytest

import stoke
from support.attempts import OPTIONS, RIGHT, TARGET, WORDS, optimize
from support.chat_server import failure
from support.commands import needs_gcc, run_stoke

KEY = "sk-test-0123456789abcdef"
LOOPBACK = "127.0.0.1"


@pytest.fixture
def server(serve, monkeypatch):
    """It echoes the key, and then answers well."""
    server = serve(failure(429, f"too fast for {KEY}", Retry_After="0"), RIGHT)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return server


def assert_won_and_kept_the_key(ending, server, folder):
    (result,) = ending.json["results"]
    assert (result["origin"], result["model"]["requests"]) == ("model", 2)
    assert "model: scripted: 2 requests, 730 tokens; 1 proved, 1 unanswered" in ending.err
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    written = "".join(path.read_text() for path in folder.rglob("*") if path.is_file())
    assert "too fast for [redacted]" in (folder / "report.html").read_text()
    assert KEY not in written + ending.out + ending.err
    assert server.url not in written


@needs_gcc
def test_compare(server, tmp_path, capsys):
    terms = " ^ ".join(f"x >> {count}" for count in range(16))
    (tmp_path / "f.c").write_text(f"unsigned f(unsigned x) {{ return {terms}; }}")
    words = *WORDS, *server.words, "--iterations", 1, "--model-requests", 2, "--json"
    ending = run_stoke(capsys, "compare", tmp_path / "f.c", "--out", tmp_path / "out", *words)
    assert_won_and_kept_the_key(ending, server, tmp_path / "out")


def test_on_a_cluster_the_key_is_the_workers_own(server, tmp_path, capsys, monkeypatch):
    distributed = pytest.importorskip("distributed")
    from stoke.batch.workers import Workers

    workers, requests = Workers(), []

    class Recorder:
        def run(self, request, seconds):
            requests.append(request)
            return workers.run(request, seconds)

    monkeypatch.setattr("stoke.batch.workers._ON_THIS_MACHINE", Recorder())
    (tmp_path / "f.s").write_text(TARGET)
    where = {"host": LOOPBACK, "scheduler_port": 0, "dashboard_address": f"{LOOPBACK}:0"}
    size = {"n_workers": 1, "threads_per_worker": 2, "processes": False}
    try:
        with distributed.LocalCluster(protocol="tcp", **size, **where) as cluster:
            address = cluster.scheduler_address
            words = *WORDS, *server.words, "--iterations", 1, "--model-requests", 2, "--json"
            places = "--out", tmp_path / "out", "--scheduler", address
            ending = run_stoke(capsys, "batch", tmp_path / "f.s", *places, *words)
            result = optimize(**server.options, model_requests=1, scheduler=address)
    finally:
        workers.close()
    assert_won_and_kept_the_key(ending, server, tmp_path / "out")
    assert (result.origin, result.model.requests, len(server.bodies)) == ("model", 1, 3)
    assert len(requests) == 3
    assert KEY.encode() not in b"".join(requests)


def test_regions_share_the_requests(serve):
    server = serve(*(f"mov eax, {number}" for number in range(20)))
    straight = "mov ecx, edi\nadd ecx, 1\nmov edi, ecx\n"
    code = stoke.Code(f"f:\n{straight}call g\n{straight}call g\nret\n")
    options = stoke.Options(**OPTIONS, **server.options, model_requests=5, iterations=10_000)
    result = stoke.optimize(code, options)
    assert len(result.regions) == 2
    assert result.model.requests == len(server.bodies) == 5
    assert [len(body["messages"]) for body in server.bodies].count(2) == 2
