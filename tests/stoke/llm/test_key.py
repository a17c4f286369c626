"""Where the key and the client's other variables go. Every server is our own, on loopback."""

import logging
import sys

import pytest

import stoke
from stoke.llm.chat import NoReplyError
from stoke.llm.loading import client_for
from stoke.llm.settings import DEFAULT_ENDPOINT, ModelSettings
from support.attempts import WORDS, optimize
from support.chat_server import Response, completion, failure
from support.commands import run_stoke, wasteful

KEY = "sk-test-0123456789abcdef"
SECRETS = {
    "OPENAI_API_KEY": KEY,
    "OPENAI_ADMIN_KEY": "admin-0123456789",
    "OPENAI_ORG_ID": "org-0123456789",
    "OPENAI_PROJECT_ID": "proj-0123456789",
    "OPENAI_CUSTOM_HEADERS": "X-Token: one-0123456789\nUser-Agent: two-0123456789",
}


@pytest.fixture
def environment(serve, monkeypatch):
    def meant_for(url):
        for name, value in {**SECRETS, "OPENAI_BASE_URL": url}.items():
            monkeypatch.setenv(name, value)

    return meant_for


def ask(endpoint=None):
    settings = stoke.Options(model="scripted", endpoint=endpoint).model_settings
    assert settings.endpoint.startswith("http://127.0.0.1:")
    return client_for(settings).ask([{"role": "user", "content": "?"}], 30)


def test_a_local_server_needs_no_key(serve):
    server = serve("hello")
    assert ask(server.url).text == "hello"
    assert "authorization" not in server.headers[0]


@pytest.mark.parametrize("spelling", [None, "{}", "{}/", " {}/chat/completions"])
def test_the_key_goes_to_the_endpoint_of_the_environment(serve, environment, monkeypatch, spelling):
    server = serve("hello")
    environment(server.url)
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")
    ask(spelling and spelling.format(server.url))
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("home", ["unset", "another port", "another path"])
def test_no_variable_goes_to_any_other(serve, environment, monkeypatch, home):
    server, other = serve("hello"), serve("hello")
    environment(other.url if home == "another port" else f"{server.url}/tenant")
    if home == "unset":
        monkeypatch.delenv("OPENAI_BASE_URL")
    assert ask(server.url).text == "hello"
    assert "0123456789" not in str(server.headers + server.bodies)
    assert "authorization" not in server.headers[0]
    assert not other.bodies


def test_a_redirect_is_not_followed(serve, environment):
    elsewhere = serve("hello")
    environment(serve(Response(b"", 307, {"Location": f"{elsewhere.url}/chat/completions"})).url)
    with pytest.raises(NoReplyError, match="HTTP 307: a redirect"):
        ask()
    assert not elsewhere.bodies


def test_loopback_is_never_reached_through_a_proxy(serve, monkeypatch):
    server, proxy = serve("direct"), serve("proxied")
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    assert ask(server.url).text == "direct"


@pytest.mark.parametrize(
    "echo",
    [
        failure(401, f"Incorrect API key: {KEY[:12]}***{KEY[-4:]}"),
        failure(400, f"{'x' * 180} {KEY}"),
        Response(f"your headers were {SECRETS}".encode(), 502),
        completion(f"```\nmov eax, {KEY}\n```"),
        completion(None, refusal=f"not for {KEY}"),
    ],
)
def test_a_key_that_is_echoed_is_in_no_result_or_log(serve, environment, caplog, echo):
    environment(serve(echo).url)
    caplog.set_level(logging.DEBUG, "openai")
    result = optimize(wasteful("f"), model="scripted", model_requests=1)
    assert result.attempts
    assert KEY[:12] not in result.to_json() + caplog.text
    assert "0123456789" not in result.to_json()


def test_a_server_that_wants_a_key_is_explained(serve):
    with pytest.raises(NoReplyError, match=r"no key was sent.*OPENAI_BASE_URL"):
        ask(serve(failure(401)).url)


def test_a_broken_key_is_not_quoted(serve, environment, monkeypatch):
    environment(serve("hello").url)
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n{KEY}")
    with pytest.raises(
        stoke.InputError, match=r"^OPENAI_API_KEY holds a character that no key has$"
    ):
        ask()


def test_the_default_endpoint_needs_a_key_before_any_request(serve):
    with pytest.raises(stoke.InputError, match="needs OPENAI_API_KEY"):
        client_for(ModelSettings("any", DEFAULT_ENDPOINT))


def test_nothing_is_sent_without_a_model(serve, environment):
    server = serve("hello")
    environment(server.url)
    assert optimize(wasteful("f")).model is None
    assert not server.bodies


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"endpoint": "127.0.0.1:8080"}, "must be a URL"),
        ({"endpoint": ""}, "must be a URL"),
        ({"endpoint": "http://127.0.0.1:port"}, "must be a URL"),
        ({"endpoint": f"http://me:{KEY}@127.0.0.1/v1"}, "no password or query"),
        ({"endpoint": f"http://127.0.0.1/v1?key={KEY}"}, "no password or query"),
        ({"model": None}, "--endpoint needs --model"),
        ({"model": " "}, "needs a name"),
        ({"model_requests": 0}, "--model-requests must be at least 1"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(stoke.InputError, match=cause) as raised:
        stoke.Options(**{"model": "any", "endpoint": "http://127.0.0.1/v1"} | options)
    assert KEY not in str(raised.value)


def test_a_missing_extra_is_one_message(serve, tmp_path, capsys, monkeypatch):
    words = serve("hello").words
    monkeypatch.delitem(sys.modules, "stoke.llm.client", raising=False)
    monkeypatch.setitem(sys.modules, "openai", None)
    ending = run_stoke(capsys, "batch", "--out", tmp_path, *WORDS, *words)
    assert (ending.status, ending.err.count("extra `model`")) == (2, 1)
