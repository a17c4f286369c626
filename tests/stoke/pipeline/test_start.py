"""`--start`: a person's attempt, which is judged as a model's is."""

import json

import pytest

import stoke
from stoke.validate.verdict import Undecided
from support.attempts import (
    NEAR_MISS,
    OPTIONS,
    RIGHT,
    TARGET,
    WORDS,
    in_a_loop,
    optimize,
    outcomes,
    search_only_from_attempts,
)
from support.commands import needs_gcc, run_stoke


@pytest.fixture
def saved(tmp_path):
    def save(text, name="start.s"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.mark.parametrize("budget", [{"iterations": 1}, {"iterations": 1, "jobs": 2}])
def test_a_right_start_wins(saved, budget):
    result = optimize(start=saved(RIGHT), **budget)
    assert (result.origin, result.rewrite.asm, outcomes(result)) == ("start", RIGHT, ["proved"])


def test_without_it_the_search_of_these_tests_does_not_get_there(monkeypatch):
    search_only_from_attempts(monkeypatch)
    assert optimize(iterations=100_000).rewrite.instructions > 12


@pytest.mark.parametrize(
    ("start", "outcome"),
    [
        (NEAR_MISS, "wrong"),
        (RIGHT.replace("shr eax, 2", "shr eax, 3"), "wrong"),
        (RIGHT.replace("xor eax, edi\n", ""), "wrong"),
        (RIGHT.replace("ret", "not eax\nnot eax\nret"), "proved"),
    ],
)
def test_a_chain_repairs_or_improves_it(saved, monkeypatch, start, outcome):
    search_only_from_attempts(monkeypatch)
    result = optimize(start=saved(start), iterations=300_000)
    assert outcomes(result) == [outcome]
    assert result.origin.startswith("start+")
    assert result.rewrite.instructions <= 12


def test_one_that_is_wrong_on_a_single_input_is_never_the_result(saved):
    trap = "cmp edi, 0x12345678\nsete cl\nmovzx ecx, cl\n" + RIGHT.replace("ret", "add eax, ecx")
    result = optimize(start=saved(trap))
    assert "edi = 0x12345678" in result.attempts[0].detail
    assert result.origin != "start"


def test_an_undecided_one_is_never_the_result(saved, monkeypatch):
    monkeypatch.setattr(
        "stoke.pipeline.proof_queue.Validator.check", lambda *_: Undecided("too hard")
    )
    options = stoke.Options(**OPTIONS, start=saved(RIGHT), iterations=20_000)
    result = stoke.optimize(stoke.Code(TARGET), options)
    assert (result.status, outcomes(result)) == ("unchanged", ["undecided"])


@pytest.mark.parametrize(
    "wild",
    [
        "mov rsp, rdi\nmov [rsp], rax",
        "mov [rdi+rsi*8], rax\nmov eax, [0]",
        "push rbx\npush rbx\nleave",
        "xor ebx, ebx\npop rax",
        "movd xmm0, edi\nmovd eax, xmm0",
        "ret",
        "inc eax\n" * 200,
    ],
)
def test_a_wild_one_harms_no_chain(saved, wild):
    assert outcomes(optimize(start=saved(wild), iterations=20_000)) == ["wrong"]


@needs_gcc
def test_it_may_be_c(saved):
    steps = "".join(f"x ^= x >> {count}; " for count in (1, 2, 4, 8))
    source = f"unsigned other(void) {{ return 0; }} unsigned f(unsigned x) {{ {steps} return x; }}"
    assert optimize(start=saved(source, "start.c")).origin == "start"


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (None, "No such file"),
        ("", "it is empty"),
        ("syscall\nret", "start.s:1: `syscall`"),
        ("popcnt eax, edi\nret", "--march"),
        ("test edi, edi\nje out\ninc eax\nout: ret", "no branch"),
        ("g: ret\nh: ret", "has no function f"),
    ],
)
def test_a_bad_one_is_an_error_before_the_search(saved, tmp_path, capsys, start, cause):
    path = tmp_path / "missing.s" if start is None else saved(start)
    ending = run_stoke(capsys, "optimize", saved(TARGET, "f.s"), "--start", path, "--json")
    assert (ending.status, ending.json["status"]) == (2, "error")
    assert cause in ending.err


def test_it_is_never_overwritten(saved, capsys):
    start = saved(NEAR_MISS)
    ending = run_stoke(capsys, "optimize", saved(TARGET, "f.s"), "--start", start, "-o", start)
    assert (ending.status, start.read_text()) == (2, NEAR_MISS)


def test_the_terminal_shows_its_counterexample(saved, capsys):
    words = "--start", saved(NEAR_MISS), "--iterations", 1, *WORDS
    assert "wrong: on edi = 0x" in run_stoke(capsys, "optimize", saved(TARGET, "f.s"), *words).out


def test_a_batch_goes_by_name_and_notices_an_edit(saved, tmp_path, capsys):
    targets = saved(TARGET + TARGET.replace("f:", "g:"), "targets.s")

    def run(start):
        words = "--start", saved(start), "--out", tmp_path / "out", "--iterations", 1, *WORDS
        ending = run_stoke(capsys, "batch", targets, *words, "--json")
        results = json.loads(ending.out)["results"]
        return [[each["outcome"] for each in result["attempts"]] for result in results], ending.err

    assert run(f"g:\n{RIGHT}")[0] == [[], ["proved"]]
    edited, said = run(f"g:\n{NEAR_MISS}")
    assert edited == [[], ["wrong"]]
    assert "kept 1 result" in said
    assert "--start was not used" in run(f"h:\n{RIGHT}")[1]


def test_an_unedited_copy_is_no_attempt_even_with_a_branch(saved):
    target = "f:\nxor eax, eax\ntest edi, edi\nje out\ninc eax\nout: ret\n"
    assert optimize(target, start=saved(target)).attempts == ()


@pytest.mark.parametrize(("edit", "origin"), [(RIGHT, "start"), (NEAR_MISS, "start+")])
def test_an_edited_region_of_a_cut_function_is_an_attempt_at_it(saved, monkeypatch, edit, origin):
    search_only_from_attempts(monkeypatch)
    options = stoke.Options(**OPTIONS, start=saved(in_a_loop(edit)), iterations=150_000)
    result = stoke.optimize(stoke.Code(in_a_loop(TARGET)), options)
    longest = max(result.regions, key=lambda each: each.target.instructions)
    assert len(result.attempts) == 1
    assert longest.origin.startswith(origin)
    assert longest.rewrite.instructions <= 13


@pytest.mark.parametrize("start", [RIGHT, in_a_loop(RIGHT).replace("jnz", "jz")])
def test_an_attempt_at_a_cut_function_must_keep_its_frame(saved, start):
    with pytest.raises(stoke.InputError, match="must keep its jumps"):
        stoke.optimize(stoke.Code(in_a_loop(TARGET)), stoke.Options(start=saved(start)))
