"""The search for a rewrite of one slice: the table of results first, then MCMC."""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from stoke.isa.code.admission import objection
from stoke.isa.code.goal import Costs, Goal
from stoke.isa.code.job import Job, SearchBudget
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.options import Options
from stoke.pipeline.cegis import superoptimize
from stoke.scan.noise import handicap
from stoke.scan.slices import Slice
from stoke.scan.table import looked_up
from stoke.search.lowering import simplified
from stoke.search.mcmc.walkers import Walkers
from stoke.search.state import Context, SearchState
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted

LONGEST_WALK = 100_000  # steps; with more, all the strategies of `optimize` take turns

_WALKS = 3
_MOST_PROOFS = 3
_PROOF_WORK = 1_000_000
_TOLERANCE = 0.1  # cycles, by which the model cannot tell two programs apart
_LEAST_LATENCY_GAIN = 0.75


def gain_of(goal: Goal, before: Costs, after: Costs) -> float:
    """What is saved, or 0. Speed counts instructions and cycles of latency, and allows no trade."""
    if goal is not Goal.SPEED:
        saved = goal.score(before) - goal.score(after)
        return round(saved, 2) if saved > _TOLERANCE else 0
    instructions, latency = before.instructions - after.instructions, before.latency - after.latency
    if instructions < 0 or min(latency, before.throughput - after.throughput) < -_TOLERANCE:
        return 0
    is_quicker = max(latency, before.throughput - after.throughput) > _TOLERANCE
    if after.bytes > before.bytes and not is_quicker:  # compilers spare bytes in cold code
        return 0
    return round(instructions + latency * (latency >= _LEAST_LATENCY_GAIN), 2)


class SliceSearch:
    def __init__(self, piece: Slice, options: Options, effort: int = 0) -> None:
        seed = zlib.crc32(piece.key + f"{options.seed} {effort}".encode())
        self.job: Job = replace(piece.job(options), seed=seed)
        self._state = SearchState(self.job)
        self._context = Context(self._state, seed=seed)
        self._judged: set[Program] = {self.job.target}

    def gain(self, rewrite: Program) -> float:
        job = self.job
        is_too_long = rewrite.instruction_count > job.target.instruction_count
        if (is_too_long and job.goal is Goal.SPEED) or objection(job, rewrite):
            return 0
        if any("rsp" in each.reads for each in rewrite) or {*rewrite.symbols} - {
            *job.target.symbols
        }:
            return 0  # a slice has no stack of its own, and no pool of constants
        gain = gain_of(job.goal, self._state.target.costs, job.costs(rewrite))
        return 0 if job.goal.is_timed and gain <= handicap(rewrite, job.target) else gain

    def proves(self, rewrite: Program) -> bool:
        verdict = self._validator.check(rewrite, Budget(work=_PROOF_WORK))
        if isinstance(verdict, Refuted):
            self._state.counterexamples.append(verdict.state)
        return isinstance(verdict, Proved) and not verdict.leak

    def search(self, steps: int, least: float = 0, like: Sequence[Program] = ()) -> Program | None:
        """A proved rewrite that gains more than `least`. Those `like` it may be nearly right."""
        found: list[Program] = []
        for _ in range(_MOST_PROOFS):
            fresh = [each for each in self._candidates(steps, like) if each not in self._judged]
            found = [each for each in dict.fromkeys(found + fresh) if each not in self._judged]
            gains = {each: gain for each in found if (gain := self.gain(each)) > least}
            if not gains:
                return None
            best = max(gains, key=lambda each: (gains[each], -each.instruction_count))
            self._judged.add(best)
            if self.proves(best):
                return best
            found, steps = [*filter(self._passes, gains)], min(steps, LONGEST_WALK)
        return None

    @cached_property
    def _validator(self) -> Validator:
        return Validator(self.job.target, self.job.contract, self.job.seed)

    def _passes(self, program: Program) -> bool:
        walkers = self._context.get(Walkers)
        return walkers.passes(walkers.slots_for(program))

    def _candidates(self, steps: int, like: Sequence[Program]) -> Iterator[Program]:
        """Each passes the tests."""
        if steps > LONGEST_WALK:
            job = replace(self.job, budget=SearchBudget(iterations=steps))
            yield from (each.program for each in superoptimize(job).finalists)
            return
        walkers, start = self._context.get(Walkers), self.job.target
        guesses = [self._state.get(simplified), *like]
        with contextlib.suppress(UnsupportedError):
            guesses.append(looked_up(self.job))
        for guess in guesses:
            if guess is not None and not objection(self.job, guess) and self._passes(guess):
                yield guess
                start = min(start, guess, key=lambda each: each.instruction_count)
        slots = walkers.slots_for(start)
        walks = [walkers.optimize(slots, steps // _WALKS) for _ in range(_WALKS)]
        allowed = (each for each in like if not objection(self.job, each))
        walks += [walkers.repair(walkers.slots_for(each), steps // _WALKS) for each in allowed]
        for walk in walks:
            with contextlib.suppress(UnsupportedError):
                yield from map(walkers.setup.program_in, walk)
