"""The user's own rewrites, from `--start`."""

from collections.abc import Iterator

from stoke.search.candidates import Candidate
from stoke.search.state import Context
from stoke.search.strategies.strategy import Strategy


class Start(Strategy):
    name, is_external = "start", True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.is_pending = context.index == 0 and bool(self.job.starts)

    def propose(self, parent: Candidate, steps: int) -> Iterator[Candidate]:
        self.is_pending = False
        return map(self.attempt, self.job.starts)
