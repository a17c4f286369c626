"""A target and the user's options as a `Job`, and the place in the function that it is for."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from stoke.cfg.cutting import Region
from stoke.isa.code.contract import Contract
from stoke.isa.code.goal import Costs, Goal
from stoke.isa.code.job import Job, SearchBudget
from stoke.isa.code.program import Program
from stoke.isa.cost.cpu import load_cpu
from stoke.isa.errors import UnsupportedError
from stoke.options import Options
from stoke.pipeline.contract import contract_of
from stoke.pipeline.extensions import on_every_path
from stoke.read.source import Target
from stoke.write.patch.slot import PatchSite

_UNROLLING_WORK = 20_000_000


@dataclass(frozen=True)
class Part:
    """A job, and the code that its rewrite replaces: a whole function, or one `region` of it."""

    job: Job
    original: Program  # the job's target, before any loop was unrolled
    region: Region | None = None
    slot: PatchSite | None = None  # where a patch puts the rewrite
    march: str | None = None

    @property
    def is_unrolled(self) -> bool:
        return self.original is not self.job.target

    @property
    def exceeds_march(self) -> bool:
        """Then the target may not stay, whatever a rewrite costs."""
        return bool(self.march) and not self.original.features <= self.job.features

    @cached_property
    def target_costs(self) -> Costs:
        """A loop has the size that it has, and takes as long as its unrolled form."""
        costs, loop = self.job.costs(self.job.target), self.original
        if self.is_unrolled:
            return replace(costs, instructions=loop.instruction_count, bytes=len(loop.code or b""))
        return costs

    def with_job(self, **changes: Any) -> "Part":
        return replace(self, job=replace(self.job, **changes))

    def unrolled(self, deadline: float) -> "Part":
        """Raises `UnsupportedError` unless its loops are proved to end within a few rounds."""
        from stoke.cfg.unrolling import unroll  # which loads Z3
        from stoke.validate.verdict import Budget

        budget = Budget(work=_UNROLLING_WORK)
        if self.job.budget.seconds:
            if (seconds := deadline - time.monotonic()) <= 0:
                raise UnsupportedError("no time was left to unroll its loop")
            budget = Budget(seconds)
        target = unroll(self.original, self.job.contract, budget)
        return self.with_job(target=target, most_bytes=None)


def part_for(target: Target, options: Options, contract: Contract | None = None) -> Part:
    march = options.march or target.march
    return Part(job_for(target, options, contract), target.program, march=march)


def job_for(target: Target, options: Options, contract: Contract | None = None) -> Job:
    return Job(
        target.program,
        contract or contract_of(target, options),
        Goal(options.goal),
        target.features if options.march or target.march else on_every_path(target.program),
        load_cpu(options.cpu),
        SearchBudget(options.seconds, options.iterations, options.cores),
        options.seed,
        options.engine,
        options.measure,
    )
