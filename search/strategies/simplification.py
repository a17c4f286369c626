"""The target without its stack slots, branches, copies and dead code: the first candidate."""

from collections.abc import Iterator

from stoke.search.candidates import Candidate
from stoke.search.lowering import simplified
from stoke.search.state import Context
from stoke.search.strategies.strategy import Strategy


class Simplification(Strategy):
    name, makes_roots = "simplification", True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.is_pending = context.index == 0

    def propose(self, parent: Candidate, steps: int) -> Iterator[Candidate]:
        self.is_pending = False
        if program := self.context.state.get(simplified):
            yield self.candidate(program)
