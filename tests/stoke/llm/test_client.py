import math
import time
from email.utils import formatdate

import pytest

from stoke.llm.chat import NoReplyError
from stoke.llm.loading import client_for
from stoke.options import Options
from support.chat_server import Response, completion, failure

UNSUPPORTED = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."


def client_of(server):
    return client_for(Options(**server.options, model_tokens=300).model_settings)


def ask(client):
    return client.ask([{"role": "user", "content": "?"}], 30)


def failure_of(server):
    with pytest.raises(NoReplyError) as raised:
        ask(client_of(server))
    return raised.value


def caps(server):
    return [{key: body[key] for key in body if key.startswith("max_")} for body in server.bodies]


@pytest.mark.parametrize("status", [400, 200])
def test_the_cap_takes_the_name_that_the_server_accepts(serve, status):
    server = serve(failure(status, UNSUPPORTED), "ret")
    client = client_of(server)
    assert ask(client).text == ask(client).text == "ret"
    assert caps(server) == [{"max_tokens": 300}, *[{"max_completion_tokens": 300}] * 2]


def test_a_cap_that_is_too_large_keeps_its_name(serve):
    server = serve(failure(400, "max_tokens is too large: 300"))
    assert failure_of(server).pause == math.inf
    assert len(server.bodies) == 1


def test_a_server_that_refuses_both_names_is_asked_twice(serve):
    server = serve(failure(400, UNSUPPORTED))
    assert "Unsupported parameter" in str(failure_of(server))
    assert len(server.bodies) == 2


def test_content_in_parts(serve):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "nop"}]}
    parts = [thought, {"type": "reasoning", "text": "nop"}, {"type": "text", "text": "re"}, "t"]
    client = client_of(serve(completion(parts), completion([{"type": "refusal", "refusal": "no"}])))
    assert (ask(client).text, ask(client).refusal) == ("ret", "no")


@pytest.mark.parametrize(
    ("body", "cause", "pause"),
    [
        ({"error": "model is loading"}, "reports an error: model is loading", 0),
        ({"error": {"message": "slow down", "code": 429}}, "(rate limit): slow down", 0),
        ({"error": {"message": "no credit", "code": "402"}}, "HTTP 402: no credit", math.inf),
        ({"choices": [{"message": {"content": "re"}, "error": {"message": "cut"}}]}, ": cut", 0),
        ({"error": {"message": "Incorrect API key sk-ab***yz"}}, "no key was sent", 0),
    ],
)
def test_an_error_in_a_reply_of_status_200(serve, body, cause, pause):
    error = failure_of(serve(Response(body)))
    assert cause in str(error)
    assert error.pause == pause


def test_retry_after_gives_seconds_or_a_date(serve):
    def pause(text):
        return failure_of(serve(failure(429, Retry_After=text))).pause

    assert pause("7") == 7
    assert 3500 < pause(formatdate(time.time() + 3600, usegmt=True)) <= 3601
    assert pause("Sun, 06 Nov 1994 08:49:37 GMT") == pause("soon") == 0
    assert pause("Sun, 06 Nov 99999999 08:49:37 GMT") == 0
