"""The language model as a strategy: ask, propose the answer, tell the model how it fared."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cached_property, partial

from stoke.isa.errors import InputError
from stoke.llm import prompt
from stoke.llm.answer import MOST_LINES, code_in, program_in
from stoke.llm.chat import TOO_LATE, Message, NoReplyError, Reply
from stoke.llm.loading import client_for
from stoke.llm.settings import UNTIMED_SECONDS, ModelSettings
from stoke.result import ModelUse
from stoke.search.attempts import Attempt, ProofStatus
from stoke.search.candidates import Candidate
from stoke.search.state import Context
from stoke.search.strategies.strategy import Strategy

_BYTES_A_TOKEN = 2  # a cautious guess, for a server that does not count
_MESSAGES_RECALLED = 6
_LONGEST_RECALLED = 2000  # characters of an answer
_MOST_SETBACKS = 3  # requests in a row that bring no answer, or an old one
_FIRST_PAUSE = 0.25


class Conversation(Strategy):
    """It never waits: each turn takes the exchange a step further, if there is one to take."""

    name, is_external = "model", True

    def __init__(self, settings: ModelSettings, context: Context) -> None:
        super().__init__(context)
        self._settings, self._client = settings, client_for(settings)
        self._exchanges: list[Message] = []
        self._request: Future[Reply] | None = None
        self._answer: Candidate | None = None  # until the prover has judged it
        self._not_before = 0.0
        self._estimate = 0  # of the last prompt's tokens
        self._setbacks = 0
        self._heard: set[str] = set()
        self.use, self.is_pending = ModelUse(settings.name), True

    def propose(self, parent: Candidate, steps: int) -> Iterator[Candidate]:
        now = time.monotonic()
        if self._answer:
            if self._answer.status:
                self._tell(self._answer.as_attempt())
                self._answer = None
        elif self._request is None:
            if self._is_spent() or max(now, self._not_before) >= self._deadline:
                self.is_pending = False
            elif now >= self._not_before:
                self._send(self._deadline - now)
        elif self._request.done():
            request, self._request = self._request, None
            self._answer = self._receive(request)
            if self._answer:
                yield self._answer
        elif now >= self._deadline:
            self._note(ProofStatus.UNANSWERED, TOO_LATE)
            self.is_pending = False

    @cached_property
    def _deadline(self) -> float:
        if seconds := self.job.budget.seconds:
            return self.context.state.started + seconds
        return time.monotonic() + UNTIMED_SECONDS

    def _messages(self) -> list[Message]:
        messages = [
            {"role": "system", "content": prompt.ROLE},
            {"role": "user", "content": prompt.task(self.job)},
            *self._exchanges[-_MESSAGES_RECALLED:],
        ]
        if (best := self.context.state.best) is not self.context.state.target:
            news = f"{messages[-1]['content']}\n\n{prompt.best_so_far(self.job, best.program)}"
            messages[-1] = {"role": "user", "content": news}
        return messages

    def _send(self, seconds: float) -> None:
        if len(self.job.target.instructions) > MOST_LINES:
            cause = f"a target of over {MOST_LINES} instructions is not sent"
            self._note(ProofStatus.UNANSWERED, cause)
            self.is_pending = False
            return
        messages = self._messages()
        self._estimate = sum(_tokens_in(each["content"]) for each in messages)
        self.use += ModelUse(self._settings.name, requests=1)
        self._request = _in_background(partial(self._client.ask, messages, seconds))

    def _receive(self, request: Future[Reply]) -> Candidate | None:
        try:
            answer = self._answer_in(request.result())
        except NoReplyError as failure:
            self._note(ProofStatus.UNANSWERED, str(failure))
            self._set_back(max(failure.pause, _FIRST_PAUSE * 2**self._setbacks))
            return None
        said = {"role": "assistant", "content": answer[-_LONGEST_RECALLED:]}
        self._exchanges.append(said)
        try:
            code = code_in(answer)
            said["content"] = f"```asm\n{code[:_LONGEST_RECALLED]}\n```"
            return self.attempt(program_in(code, self.job.target))
        except InputError as error:
            self._tell(self._note(ProofStatus.REJECTED, str(error)))
            return None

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

    def _note(self, status: ProofStatus, detail: str) -> Attempt:
        """Records a request that never came to a program."""
        self.context.state.attempts.append(attempt := Attempt(self.name, status, detail))
        return attempt

    def _tell(self, attempt: Attempt) -> None:
        gist = attempt.asm or self._exchanges[-1]["content"]
        self._exchanges.append({"role": "user", "content": prompt.feedback(attempt)})
        if gist in self._heard:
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
