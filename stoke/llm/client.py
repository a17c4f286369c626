"""One request to a chat server, through the official client, and the care of the key."""

import contextlib
import ipaddress
import math
import os
import re
import time
from collections.abc import Sequence
from typing import Any, cast
from urllib.parse import urlsplit

import msgspec
import openai

from stoke.isa.errors import InputError
from stoke.llm.chat import TOO_LATE, Message, NoReplyError, Reply
from stoke.llm.settings import ModelSettings, checked_endpoint, home_of_key

_SECRETS = ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "WEBHOOK_SECRET", "CUSTOM_HEADERS")
_SECRET_WORD = re.compile(r"[\w-]{8,}")  # a shorter key is a placeholder, and may spell code
_LONGEST_RESPONSE = 1 << 20
_LONGEST_EXCUSE = 200
_WORTH_RETRYING = (408, 409, 429)
_WHY_NO_KEY = "no key was sent; OPENAI_API_KEY goes only to the endpoint in OPENAI_BASE_URL"


# The client checks nothing of a response, so the little that we need is checked here.
class _Message(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


class Client:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings, self._host = settings, urlsplit(settings.endpoint).hostname or ""
        self._is_home = _is_home_of_key(settings.endpoint)
        self._key = os.environ.get("OPENAI_API_KEY", "").strip() if self._is_home else ""
        if not re.fullmatch(r"[ -~]*", self._key):
            raise InputError("OPENAI_API_KEY holds a character that no key has")
        if _is_openai(self._host) and not self._key:
            raise InputError("--model needs OPENAI_API_KEY, or --endpoint for another server")
        secrets = " ".join(os.environ.get(f"OPENAI_{name}", "") for name in _SECRETS)
        self._secrets = sorted(_SECRET_WORD.findall(secrets), key=len, reverse=True)

    def ask(self, messages: Sequence[Message], seconds: float) -> Reply:
        """Raises `NoReplyError`. No text that comes back, in either, holds a secret."""
        try:
            body = self._post(messages, seconds)
            return self._reply(msgspec.json.decode(body, type=_Completion))
        except NoReplyError:
            raise
        except openai.APIStatusError as error:
            raise self._status_error(error) from None
        except openai.APITimeoutError:
            raise NoReplyError(TOO_LATE, math.inf) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise NoReplyError("the response is not a chat completion") from None
        except Exception as error:  # a body that breaks off raises what the transport likes
            cause = self._excuse(str(error.__cause__ or error))
            raise NoReplyError(f"the connection failed: {cause}") from None

    def _post(self, messages: Sequence[Message], seconds: float) -> bytes:
        deadline, body = time.monotonic() + seconds, b""
        # OpenAI's newer models refuse the old name of the cap, and some servers ignore the new.
        cap = "max_completion_tokens" if _is_openai(self._host) else "max_tokens"
        with (
            self._connect(seconds) as client,
            client.chat.completions.with_streaming_response.create(
                model=self._settings.name,
                messages=cast(Any, messages),
                extra_body={cap: self._settings.tokens},
                extra_headers={} if self._key else {"Authorization": openai.omit},
            ) as response,
        ):
            for piece in response.iter_bytes():
                body += piece
                if len(body) > _LONGEST_RESPONSE:
                    raise NoReplyError(f"the response is over {_LONGEST_RESPONSE >> 20} MiB")
                if time.monotonic() > deadline:
                    raise NoReplyError(TOO_LATE, math.inf)
        return body

    def _connect(self, seconds: float) -> openai.OpenAI:
        transport = openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=not _is_loopback(self._host),  # a proxy would take it off this machine
            event_hooks={"request": [] if self._is_home else [_strip_headers]},
        )
        return openai.OpenAI(
            base_url=self._settings.endpoint,
            api_key=self._key or "none",
            timeout=seconds,
            max_retries=0,  # each request is counted
            http_client=transport,
        )

    def _reply(self, completion: _Completion) -> Reply:
        choice = completion.choices[0] if completion.choices else _Choice()
        message, usage = choice.message or _Message(), completion.usage or _Usage()
        is_filtered = choice.finish_reason == "content_filter"
        refusal = message.refusal or ("a content filter" if is_filtered else None)
        return Reply(
            self._redacted(message.content or ""),
            refusal and self._excuse(refusal),
            choice.finish_reason == "length",
            usage.prompt_tokens,
            usage.completion_tokens,
        )

    def _status_error(self, error: openai.APIStatusError) -> NoReplyError:
        status = error.status_code
        if status in (401, 403):  # the server's own words often quote a part of the key
            cause = "the key was not accepted" if self._key else _WHY_NO_KEY
        elif 300 <= status < 400:
            cause = "a redirect, which is not followed"
        else:
            said = (
                error.body.get("message", error.body)
                if isinstance(error.body, dict)
                else error.body
            )
            cause = self._excuse(str(said or ""))
        pause = math.inf
        if status in _WORTH_RETRYING or status >= 500:
            asked = re.fullmatch(r"\d+(\.\d+)?", error.response.headers.get("retry-after", ""))
            pause = float(asked[0]) if asked else 0.0
        label = f"HTTP {status}{' (rate limit)' if status == 429 else ''}"
        return NoReplyError(f"{label}: {cause}" if cause else label, pause)

    def _excuse(self, text: str) -> str:
        return " ".join(self._redacted(text).split())[:_LONGEST_EXCUSE]

    def _redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text


def _is_home_of_key(endpoint: str) -> bool:
    with contextlib.suppress(InputError):
        return checked_endpoint(home_of_key(), "OPENAI_BASE_URL") == endpoint
    return False


def _is_openai(host: str) -> bool:
    return f".{host}".endswith(".api.openai.com")


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return f".{host}".endswith(".localhost")


def _strip_headers(request: Any) -> None:
    """The client makes headers of several variables, and a later version may read more."""
    for name in set(request.headers) - {"x-stainless-raw-response"}:  # its note to itself
        del request.headers[name]
    request.headers["Host"] = request.url.netloc.decode()
    request.headers["Content-Type"] = request.headers["Accept"] = "application/json"
    request.headers["Content-Length"] = str(len(request.content))
    request.headers["User-Agent"] = "stoke"
