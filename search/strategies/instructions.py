"""The base of the strategies that run programs on the test suite, in the compiled engine."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import ClassVar

from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.search.attempts import ProofStatus
from stoke.search.candidates import Candidate
from stoke.search.engine.build import load_engine
from stoke.search.engine.forms import width_of
from stoke.search.mcmc.setup import LONGEST_TARGET, runs_in_unicorn, vector_hints
from stoke.search.mcmc.walkers import Walkers
from stoke.search.strategies.strategy import Strategy

_log = logging.getLogger(__name__)


class InstructionStrategy(Strategy):
    is_classic: ClassVar[bool] = False  # only those of STOKE's paper run under `--engine unicorn`

    @abstractmethod
    def weight_at(self, length: int) -> float:
        """For a parent of so many instructions."""

    @abstractmethod
    def improve(self, parent: Candidate, slots: Array, steps: int) -> Iterator[Array]:
        """Programs that pass the tests. An `UnsupportedError` ends only this round."""

    @cached_property
    def walkers(self) -> Walkers:
        return self.context.get(Walkers)

    def load(self, on_compile: Callable[[], None]) -> None:
        if self.job.target.instruction_count > LONGEST_TARGET:
            raise UnsupportedError(f"it takes up to {LONGEST_TARGET} instructions")
        vectors = self.context.state.get(vector_hints)
        load_engine(on_compile).load(vectors.forms if vectors else (), on_compile)

    def weight(self, parent: Candidate) -> float:
        is_wanted = self.is_classic or not runs_in_unicorn(self.context.state)
        return self.weight_at(parent.length) if is_wanted and self.can_run(parent) else 0.0

    def can_run(self, candidate: Candidate) -> bool:
        """Only the target may have branches, or instructions that the job does not allow."""
        if candidate is self.context.state.target:
            return self._can_run_target
        vectors = self.context.state.get(vector_hints)
        if not (vectors and candidate.program.has_vectors):
            return not candidate.program.has_vectors
        return all(width_of(each.form) <= max(256, vectors.width) for each in candidate.program)

    @cached_property
    def _can_run_target(self) -> bool:
        return not self.job.target.has_branches and self.job.target.features <= self.job.features

    def propose(self, parent: Candidate, steps: int) -> Iterator[Candidate]:
        walkers = self.walkers  # if they cannot be had, the strategy gives up for good
        try:
            if self.context.index == 0:
                walkers.setup.grow(self.context.counters.steps)
            slots = walkers.setup.nothing
            if self.can_run(parent):
                slots = walkers.slots_for(parent.program)
                is_open = parent.status in (None, ProofStatus.UNDECIDED)
                if is_open and not walkers.passes(slots):
                    self.context.pool.refute(parent, "it fails a test case")
                    return
            for found in self.improve(parent, slots, steps):
                yield self.candidate(walkers.setup.program_in(found), parent)
        except UnsupportedError as reason:
            _log.debug("%s gave up a round: %s", self.name, reason)
