"""One function's exchange with a model: ask, have the answer judged, tell it the outcome."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.llm import prompt
from stoke.llm.answer import MOST_LINES, code_in, program_in
from stoke.llm.chat import TOO_LATE, Message, NoReplyError, Reply, client_for
from stoke.llm.settings import UNTIMED_SECONDS, ModelSettings
from stoke.pipeline.attempts import Door
from stoke.result import ModelUse, Outcome
from stoke.validate.verdict import Budget

_ORIGIN = "model"
_BYTES_A_TOKEN = 2  # a cautious guess, for a server that does not count
_MESSAGES_RECALLED = 6
_LONGEST_RECALLED = 2000  # characters of an answer
_MOST_SETBACKS = 3  # requests in a row that bring no answer, or an old one
_FIRST_PAUSE = 0.25


class Conversation:
    """It never waits: the prover's thread calls `advance` between its other proofs."""

    def __init__(self, settings: ModelSettings, job: Job) -> None:
        self._settings, self._job, self._client = settings, job, client_for(settings)
        self._exchanges: list[Message] = []
        self._request: Future[Reply] | None = None
        self._deadline: float | None = None
        self._not_before = 0.0
        self._estimate = 0  # of the last prompt's tokens
        self._setbacks = 0
        self._heard: set[str] = set()
        self.use = ModelUse(settings.name)
        self.is_open = True

    def advance(self, door: Door, budget: Budget) -> bool:
        """Whether it had a reply to deal with. `budget` is what the whole search has left."""
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + (UNTIMED_SECONDS if budget.seconds is None else budget.seconds)
        if not self.is_open:
            return False
        if self._request is None:
            if self._is_spent() or max(now, self._not_before) >= self._deadline:
                self.is_open = False
            elif now >= self._not_before:
                self._send(door, self._deadline - now)
        elif self._request.done():
            request, self._request = self._request, None
            self._receive(request, door, budget)
            return True
        elif now >= self._deadline:
            door.note(_ORIGIN, Outcome.UNANSWERED, TOO_LATE)
            self.is_open = False
        return False

    def _messages(self, best: Program | None) -> list[Message]:
        messages = [
            {"role": "system", "content": prompt.ROLE},
            {"role": "user", "content": prompt.task(self._job)},
            *self._exchanges[-_MESSAGES_RECALLED:],
        ]
        if best:
            news = f"{messages[-1]['content']}\n\n{prompt.best_so_far(self._job, best)}"
            messages[-1] = {"role": "user", "content": news}
        return messages

    def _send(self, door: Door, seconds: float) -> None:
        if len(self._job.target.instructions) > MOST_LINES:
            cause = f"a target of over {MOST_LINES} instructions is not sent"
            door.note(_ORIGIN, Outcome.UNANSWERED, cause)
            self.is_open = False
            return
        messages = self._messages(door.best)
        self._estimate = sum(_tokens_in(each["content"]) for each in messages)
        self.use += ModelUse(self._settings.name, requests=1)
        self._request = _in_background(partial(self._client.ask, messages, seconds))

    def _receive(self, request: Future[Reply], door: Door, budget: Budget) -> None:
        try:
            answer = self._answer_in(request.result())
        except NoReplyError as failure:
            door.note(_ORIGIN, Outcome.UNANSWERED, str(failure))
            self._set_back(max(failure.pause, _FIRST_PAUSE * 2**self._setbacks))
        else:
            self._hear(answer, door, budget)

    def _answer_in(self, reply: Reply) -> str:
        """Counts its tokens. Raises `NoReplyError` if it holds no answer."""
        asked = max(reply.prompt_tokens or 0, 0) or self._estimate
        answered = max(reply.completion_tokens or 0, 0) or _tokens_in(reply.text)
        self.use += ModelUse(self._settings.name, 0, asked, answered)
        if reply.refusal:
            raise NoReplyError(f"a refusal: {reply.refusal}")
        if not reply.text.strip():
            why = ": it ran out of tokens (see --model-tokens)" if reply.is_cut_short else ""
            raise NoReplyError(f"an empty answer{why}")
        return reply.text

    def _hear(self, answer: str, door: Door, budget: Budget) -> None:
        recalled = answer[-_LONGEST_RECALLED:]
        try:
            code = code_in(answer)
            recalled = f"```asm\n{code[:_LONGEST_RECALLED]}\n```"
            program = program_in(code, self._job.target)
        except InputError as error:
            attempt = door.note(_ORIGIN, Outcome.REJECTED, str(error))
        else:
            attempt = door.submit(program, _ORIGIN, budget)
        self._exchanges.append({"role": "assistant", "content": recalled})
        self._exchanges.append({"role": "user", "content": prompt.feedback(attempt)})
        if (gist := attempt.asm or recalled) in self._heard:
            self._set_back(0.0)
        else:
            self._heard.add(gist)
            self._setbacks = 0

    def _set_back(self, pause: float) -> None:
        self._setbacks += 1
        self._not_before = time.monotonic() + pause

    def _is_spent(self) -> bool:
        return self.use.requests >= self._settings.requests or self._setbacks >= _MOST_SETBACKS


def _tokens_in(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / _BYTES_A_TOKEN)


def _in_background(ask: Callable[[], Reply]) -> Future[Reply]:
    """An executor's thread would hold up the exit for as long as a server keeps silent."""
    request: Future[Reply] = Future()

    def run() -> None:
        try:
            request.set_result(ask())
        except NoReplyError as failure:
            request.set_exception(failure)

    threading.Thread(target=run, name="stoke-model", daemon=True).start()
    return request
