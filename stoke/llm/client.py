"""One request to a chat server, through the official client, and the care of the key."""

import contextlib
import ipaddress
import math
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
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
_WORTH_RETRYING = (200, 408, 409, 429)
_OLD_CAP, _NEW_CAP = "max_tokens", "max_completion_tokens"
_TEXT_PARTS = ("text", "output_text")  # others hold reasoning, or images
_TOO_LARGE = re.compile("too (large|long)|exceed|at most|less than|context", re.IGNORECASE)
_WHY_NO_KEY = "no key was sent; OPENAI_API_KEY goes only to the endpoint in OPENAI_BASE_URL"

_Headers = Mapping[str, str]


# The client checks nothing of a response, so the little that we need is checked here.
class _Part(msgspec.Struct):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None


class _Message(msgspec.Struct):
    content: str | list[str | _Part] | None = None
    refusal: str | None = None

    @property
    def parts(self) -> list[_Part]:
        content = self.content if isinstance(self.content, list) else [self.content or ""]
        return [_Part(text=each) if isinstance(each, str) else each for each in content]


class _Choice(msgspec.Struct):
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


@dataclass
class _ServerError(Exception):
    status: int
    body: object
    headers: _Headers

    def refuses(self, parameter: str) -> bool:
        """Whether the server blames this parameter, and not for the size of its value."""
        said = str(self.body)
        is_blamed = parameter in said and not _TOO_LARGE.search(said)
        return is_blamed and self.status in (200, 400, 422, 500)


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
        # OpenAI's newer models refuse the old name, and some servers silently ignore the new.
        self._cap = _NEW_CAP if _is_openai(self._host) else _OLD_CAP

    def ask(self, messages: Sequence[Message], seconds: float) -> Reply:
        """Raises `NoReplyError`. No text that comes back, in either, holds a secret."""
        deadline = time.monotonic() + seconds
        try:
            try:
                return self._exchange(messages, deadline)
            except _ServerError as error:
                if not error.refuses(self._cap):
                    raise
            self._cap = _NEW_CAP if self._cap == _OLD_CAP else _OLD_CAP
            return self._exchange(messages, deadline)
        except _ServerError as error:
            raise self._no_reply(error) from None

    def _exchange(self, messages: Sequence[Message], deadline: float) -> Reply:
        try:
            body, headers = self._post(messages, deadline)
            return self._reply(msgspec.json.decode(body, type=_Completion), headers)
        except (NoReplyError, _ServerError):
            raise
        except openai.APIStatusError as error:
            raise _ServerError(error.status_code, error.body, error.response.headers) from None
        except openai.APITimeoutError:
            raise NoReplyError(TOO_LATE, math.inf) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise NoReplyError("the response is not a chat completion") from None
        except Exception as error:  # a body that breaks off raises what the transport likes
            cause = self._excuse(str(error.__cause__ or error))
            raise NoReplyError(f"the connection failed: {cause}") from None

    def _post(self, messages: Sequence[Message], deadline: float) -> tuple[bytes, _Headers]:
        if (seconds := deadline - time.monotonic()) <= 0:
            raise NoReplyError(TOO_LATE, math.inf)
        body = b""
        with (
            self._connect(seconds) as client,
            client.chat.completions.with_streaming_response.create(
                model=self._settings.name,
                messages=cast(Any, messages),
                extra_body={self._cap: self._settings.tokens},
                extra_headers={} if self._key else {"Authorization": openai.omit},
            ) as response,
        ):
            for piece in response.iter_bytes():
                body += piece
                if len(body) > _LONGEST_RESPONSE:
                    raise NoReplyError(f"the response is over {_LONGEST_RESPONSE >> 20} MiB")
                if time.monotonic() > deadline:
                    raise NoReplyError(TOO_LATE, math.inf)
        return body, response.headers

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

    def _reply(self, completion: _Completion, headers: _Headers) -> Reply:
        choice = completion.choices[0] if completion.choices else _Choice()
        if error := completion.error or choice.error:  # a gateway has sent its status too early
            code = str(error.get("code") if isinstance(error, dict) else "")
            raise _ServerError(
                int(code) if re.fullmatch(r"[45]\d\d", code) else 200, error, headers
            )
        message, usage = choice.message or _Message(), completion.usage or _Usage()
        text = "".join(each.text or "" for each in message.parts if each.type in _TEXT_PARTS)
        is_filtered = choice.finish_reason == "content_filter"
        refusal = message.refusal or "".join(each.refusal or "" for each in message.parts)
        return Reply(
            self._redacted(text),
            self._excuse(refusal) or ("a content filter" if is_filtered else None),
            choice.finish_reason == "length",
            usage.prompt_tokens,
            usage.completion_tokens,
        )

    def _no_reply(self, error: _ServerError) -> NoReplyError:
        status, body = error.status, error.body
        # The server's own words about a key often quote a part of it.
        if status in (401, 403) or (
            status == 200 and re.search("api.key", str(body), re.IGNORECASE)
        ):
            cause = "the key was not accepted" if self._key else _WHY_NO_KEY
        elif 300 <= status < 400:
            cause = "a redirect, which is not followed"
        else:
            said = body.get("message", body) if isinstance(body, dict) else body
            cause = self._excuse(str(said or ""))
        is_passing = status in _WORTH_RETRYING or status >= 500
        label = "the server reports an error" if status == 200 else f"HTTP {status}"
        label += " (rate limit)" if status == 429 else ""
        return NoReplyError(
            f"{label}: {cause}" if cause else label,
            _pause_asked_in(error.headers) if is_passing else math.inf,
        )

    def _excuse(self, text: str) -> str:
        return " ".join(self._redacted(text).split())[:_LONGEST_EXCUSE]

    def _redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text


def _pause_asked_in(headers: _Headers) -> float:
    """`Retry-After` gives seconds or a date, which is by the server's clock."""
    asked = headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", asked):
        return float(asked)
    with contextlib.suppress(ValueError, OverflowError):
        if until := parsedate_tz(asked):
            now = parsedate_tz(headers.get("date", ""))
            return max(0.0, mktime_tz(until) - (mktime_tz(now) if now else time.time()))
    return 0.0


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
