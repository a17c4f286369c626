"""The interface of every proposer. To add one, subclass `Strategy` and list it in `registry`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar

from stoke.isa.code.admission import admitted
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.search.attempts import ProofStatus
from stoke.search.candidates import Candidate
from stoke.search.state import Context


class Strategy(ABC):
    """Each worker has an instance, which may keep state from round to round.

    Making one must be cheap: `context.get` and `context.state.get` hold what is costly, and make
    it on first use. To give up for good, raise `UnsupportedError` with the reason. Any other
    exception also switches the strategy off, and is reported in the result.
    """

    name: ClassVar[str]  # in `origin` and `search.strategies`
    # What it makes may be worse at first, so the next rounds follow that up and not the best.
    changes_algorithm: ClassVar[bool] = False
    # What it makes joins `pool.roots`, where the others restart from, whatever its rank.
    makes_roots: ClassVar[bool] = False
    # It speaks for a user or a model, so it is heard out even when the budget is spent.
    is_external: ClassVar[bool] = False

    def __init__(self, context: Context) -> None:
        self.context, self.job = context, context.state.job
        # While true, it gets a turn before every round, and the search does not end early.
        self.is_pending = False

    def load(self, on_compile: Callable[[], None]) -> None:  # noqa: B027
        """Loads any compiled code. Time spent after a call of `on_compile` is not counted."""

    def weight(self, parent: Candidate) -> float:
        """Its share of the rounds that start from this candidate; 0 if it has nothing to try.

        The strategies that work on instructions weigh about 15 together.
        """
        return 0.0

    @abstractmethod
    def propose(self, parent: Candidate, steps: int) -> Iterator[Candidate]:
        """One round of about so many steps, which it adds to `context.counters.steps`.

        `parent` is a suggestion: a good candidate, or the target, which may have branches.
        """

    def candidate(
        self, program: Program, parent: Candidate | None = None, *, measured: float | None = None
    ) -> Candidate:
        """Made by this strategy. A user or a model keeps the credit for what comes of theirs."""
        made = Candidate(self.job, program, self.name, measured)
        if parent and (source := parent.origin.partition("+")[0]) in ("start", "model"):
            made.origin = f"{source}+{self.name}"
        if parent and not parent.is_proved:
            is_undecided = parent.status is ProofStatus.UNDECIDED
            made.undecided_ancestors = parent.undecided_ancestors + is_undecided
        return made

    def attempt(self, program: Program) -> Candidate:
        """A user's or a model's rewrite, which may be anything. The prover sets its status."""
        made = Candidate(self.job, program, self.name, is_attempt=True)
        try:
            made.program = admitted(self.job, program)
        except InputError as objection:
            made.status, made.detail = ProofStatus.REJECTED, str(objection)
        return made
