"""The decisions of a selection that hold for a whole kernel, such as how rows are added."""

import random
from collections.abc import Hashable
from typing import TypeVar

_Option = TypeVar("_Option")


class Policy:
    """Learns its questions as selection asks them. It answers a new one with the first option."""

    def __init__(self, answers: dict[Hashable, int] | None = None) -> None:
        self._answers = answers or {}
        self._asked: dict[Hashable, int] = {}  # and how many options each had

    def pick(self, question: Hashable, *options: _Option) -> _Option:
        if len(options) > 1:
            self._asked[question] = max(len(options), self._asked.get(question, 0))
        return options[self._answers.get(question, 0) % len(options)]

    def changed(self, rng: random.Random, count: int) -> "Policy":
        """With other answers to so many of the questions that were asked."""
        answers = dict(self._answers)
        for question in rng.sample(list(self._asked), min(count, len(self._asked))):
            options = self._asked[question]
            answers[question] = (answers.get(question, 0) + rng.randrange(1, options)) % options
        return Policy({question: answer for question, answer in answers.items() if answer})

    @property
    def key(self) -> Hashable:
        return frozenset(self._answers.items())

    def __repr__(self) -> str:
        return repr(self._answers)
