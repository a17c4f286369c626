"""A search beside a scripted server. `optimize` proves each result again."""

import re
import time

import pytest

import stoke
from support.attempts import (
    NEAR_MISS,
    RIGHT,
    TARGET,
    WORDS,
    optimize,
    outcomes,
    search_only_from_attempts,
)
from support.chat_server import DRIP, HANG, Response, completion, failure
from support.commands import run_stoke, wasteful


def fenced(code):
    return f"Here you are:\n```asm\n{code}```\nThat is shorter."


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("stoke.llm.conversation._FIRST_PAUSE", 0.001)


def test_a_right_answer_wins_and_is_told_its_cost(serve):
    server = serve(fenced(RIGHT), "I cannot do better.")
    result = optimize(**server.options, model_requests=2)
    assert (result.origin, result.rewrite.instructions) == ("model", 12)
    assert outcomes(result) == ["proved", "rejected"]
    assert "proved equivalent: instructions 12" in server.told[1]
    assert "The best so far, to be beaten (instructions 12" in server.told[1]
    assert (result.model.requests, result.model.tokens) == (2, 2 * 730)


def test_the_task_has_the_target_contract_instructions_and_goal_but_no_name(serve):
    server = serve("No.")
    options = {"march": "x86-64-v2", "assume": ["edi < 99"], "model_requests": 1}
    optimize(wasteful("trade_secret", 77), **server.options, **options)
    (task,) = server.told
    for part in ("add ecx, 77", "u32(u32)", "eax", "rbx", "edi < 99", "popcnt", "fewest instr"):
        assert part in task
    assert not {"pdep", "div", "jmp"} & set(task.split())
    assert "trade_secret" not in str(server.bodies)


def test_a_wrong_answer_is_corrected_after_its_counterexample(serve):
    def correct(feedback):
        x, expected = (
            int(n, 16) for n in re.search(r"edi = (\w+).*target (\w+)", feedback).groups()
        )
        for count in (1, 2, 4, 8):
            x ^= x >> count
        return RIGHT if x == expected else "That is no counterexample."

    result = optimize(**serve(NEAR_MISS, correct).options, model_requests=2)
    assert outcomes(result) == ["wrong", "proved"]
    assert result.origin == "model"


def test_a_chain_repairs_a_near_miss(serve, monkeypatch):
    search_only_from_attempts(monkeypatch)
    result = optimize(**serve(fenced(NEAR_MISS)).options, model_requests=1, iterations=100_000)
    assert outcomes(result) == ["wrong"]
    assert result.origin.startswith("model+")
    assert result.rewrite.instructions <= 12


def test_it_talks_beside_running_chains_and_learns_of_their_best(serve, monkeypatch):
    def stall_until_told_of_the_best(told):
        return failure(404) if "lea eax" in told else failure(503, Retry_After="0.05")

    monkeypatch.setattr("stoke.llm.conversation._MOST_SETBACKS", 1000)
    server = serve("mov eax, 1", "mov eax, 2", stall_until_told_of_the_best)
    result = optimize(wasteful("f"), **server.options, time=120, model_requests=1000)
    assert "lea eax, [rdi+1]" in server.told[-1]
    assert outcomes(result)[:2] == ["wrong", "wrong"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("I think that you should move the bits, and then add them.", "there is no assembly"),
        (fenced("mov eax, 60\nsyscall\nret\n"), "`syscall`: this instruction is not modelled"),
        (fenced('.incbin "{file}"\nret\n'), "only instructions are taken"),
        (fenced("mov eax, [rdi+]\nret\n"), "answer:1: `mov eax, [rdi+]`"),
        (fenced("popcnt eax, edi\nret\n"), "needs the extension popcnt"),
    ],
)
def test_what_is_not_a_rewrite_is_rejected_with_its_cause(serve, tmp_path, answer, cause):
    (tmp_path / "code").write_bytes(b"\x8d\x47\x01")  # lea eax, [rdi+1], which would be right
    server = serve(answer.format(file=tmp_path / "code"))
    result = optimize(wasteful("f"), **server.options, model_requests=2)
    assert outcomes(result) == ["rejected"] * 2
    assert cause in result.attempts[0].detail
    assert cause in server.told[1]
    assert "model" not in result.origin


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (failure(429, "slow down", Retry_After="0"), "HTTP 429 (rate limit): slow down"),
        (failure(500), "HTTP 500"),
        (completion(""), "an empty answer"),
        (completion(None, "length"), "an empty answer: it ran out of tokens"),
        (completion(None, refusal="I may not."), "a refusal: I may not."),
        (Response({"choices": []}), "an empty answer"),
        (Response(b"<html>"), "the response is not a chat completion"),
        (Response(b" " * 2**21), "the response is over 1 MiB"),
        (Response(b"{", headers={"Content-Length": "9"}), "the connection failed"),
    ],
)
def test_a_failed_request_is_reported_and_made_again(serve, response, cause):
    server = serve(response, "lea eax, [rdi+1]")
    result = optimize(wasteful("f"), **server.options, model_requests=2)
    assert outcomes(result) == ["unanswered", "proved"]
    assert result.attempts[0].detail.startswith(cause)
    assert server.bodies[0] == server.bodies[1]


@pytest.mark.parametrize(
    ("response", "requests"),
    [
        (failure(429), 3),
        (failure(429, Retry_After="3600"), 1),
        (failure(404, "no such model"), 1),
        ("lea eax, [rdi+1]", 4),
    ],
)
def test_it_stops_asking_when_that_is_no_use(serve, response, requests):
    server = serve(response)
    result = optimize(wasteful("f"), **server.options, iterations=20_000)
    assert len(server.bodies) == result.model.requests == requests
    assert result.rewrite.instructions == 1


@pytest.mark.parametrize("silence", [HANG, DRIP], ids=["hang", "drip"])
def test_the_search_ends_though_the_server_never_does(serve, monkeypatch, silence):
    def clock_that_awaits_the_chains(state):
        is_walking = any(each.proposals for each in progress)
        started.setdefault(is_walking, time.monotonic())
        return 0.01 + (time.monotonic() - started[True] if is_walking else 0)

    progress, started = [], {}
    monkeypatch.setattr("stoke.search.state.SearchState.clock", clock_that_awaits_the_chains)
    result = optimize(wasteful("f"), progress.append, **serve(silence).options, time=1)
    assert [(each.outcome, each.detail) for each in result.attempts] == [
        ("unanswered", "no answer in time")
    ]
    assert result.search.proposals > 0


def test_counting_iterations_it_waits_only_so_long(serve, monkeypatch):
    monkeypatch.setattr("stoke.llm.conversation.UNTIMED_SECONDS", 0.2)
    result = optimize(wasteful("f"), **serve(HANG).options, iterations=20_000)
    assert (outcomes(result), result.rewrite.instructions) == (["unanswered"], 1)


def test_requests_answers_and_prompts_are_capped(serve):
    server = serve(*(f"{'It is hard. ' * 1000} Try {number}." for number in range(10, 30)))
    result = optimize(wasteful("f"), **server.options, model_requests=7, model_tokens=300)
    assert [body["max_tokens"] for body in server.bodies] == [300] * 7
    assert (result.model.prompt_tokens, result.model.completion_tokens) == (7 * 700, 7 * 30)
    sizes = [len(str(body)) for body in server.bodies]
    assert sizes[-1] == sizes[-2] < 10_000


def test_a_target_that_is_too_long_is_not_sent(serve, monkeypatch):
    monkeypatch.setattr("stoke.llm.conversation.MOST_LINES", 3)
    server = serve("ret")
    assert "is not sent" in optimize(wasteful("f"), **server.options).attempts[0].detail
    assert not server.bodies


def test_tokens_are_estimated_if_the_server_does_not_count(serve):
    server = serve(Response({"choices": [{"message": {"content": "mov eax, 1"}}]}))
    use = optimize(wasteful("f"), **server.options, model_requests=1).model
    assert use.prompt_tokens > len(server.told[0].split())
    assert use.completion_tokens == 5


def test_the_terminal_tells_of_the_model_and_its_text_stays_text(serve, tmp_path, capsys):
    (tmp_path / "f.s").write_text(TARGET)
    server = serve(failure(429, "\x1b[2J[bold]wait"), RIGHT)
    words = *WORDS, *server.words, "--iterations", 1, "--model-requests", 2
    ending = run_stoke(capsys, "optimize", tmp_path / "f.s", *words)
    assert "scripted: 2 requests, 730 tokens; 1 proved, 1 unanswered" in ending.out
    assert r"HTTP 429 (rate limit): \x1b[2J[bold]wait" in ending.out
    assert "found by model" in ending.out


def test_a_target_too_large_for_the_chains_still_gets_an_answer(serve, monkeypatch):
    def refuse(*_):
        raise stoke.UnsupportedError("too much memory")

    monkeypatch.setattr("stoke.search.mcmc.setup.generate_runs", refuse)
    result = optimize(**serve(NEAR_MISS, RIGHT).options, model_requests=2, iterations=20_000)
    assert result.origin == "model"
    assert [each.candidates for each in result.search.strategies if each.name == "mcmc"] == [0]
