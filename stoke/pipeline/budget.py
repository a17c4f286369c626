"""One budget for several jobs, which take their turns."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from stoke.isa.code.job import Job
from stoke.isa.errors import InputError
from stoke.llm.settings import ModelSettings
from stoke.pipeline.cegis import Findings, Progress, superoptimize
from stoke.pipeline.plan import Plan, Regions
from stoke.pipeline.recall import with_store
from stoke.search.statistics import SearchStatistics

OnProgress = Callable[[Progress], None]
Searcher = Callable[[Job, OnProgress | None, ModelSettings | None], Findings]
JobOutcome = Findings | InputError | None  # None if the budget did not reach it

# A shorter search would spend most of its budget on getting ready.
_LEAST_SECONDS = 0.2
_LEAST_ITERATIONS = 5000
_OUTER_WEIGHT = 4  # against the regions within it
_MOST_GROWTH = 8  # of a share, by what others leave unspent

_log = logging.getLogger(__name__)


def weighted_jobs(plan: Plan, threads: int) -> list[tuple[Job, float]]:
    """Each has the budget of the whole plan, and a weight that sets its share of it."""
    whole = sum(each.region.weight for each in plan.parts if each.region) or 1
    if isinstance(plan, Regions) and plan.has_only_branches:  # which a rewrite seldom gets rid of
        whole /= _OUTER_WEIGHT**2
    return [
        (
            replace(part.job, budget=replace(part.job.budget, threads=threads)),
            (part.region.weight if part.region else whole)
            * (_OUTER_WEIGHT if part.original.has_branches else 1),
        )
        for part in plan.parts
    ]


def search_in_turn(
    jobs: Sequence[tuple[Job, float]],
    model: ModelSettings | None,
    on_progress: OnProgress | None = None,
    search: Searcher = superoptimize,
    *,
    keep: Callable[[list[JobOutcome]], None] | None = None,
) -> list[JobOutcome]:
    """What one search leaves unspent goes to the rest.

    `keep` gets the outcomes so far whenever more is proved, in case this process does not last.
    """
    budget = jobs[0][0].budget
    is_timed, left = budget.seconds is not None, budget.amount
    least = _LEAST_SECONDS if is_timed else _LEAST_ITERATIONS
    weight_left, outcomes = sum(weight for _, weight in jobs), list[JobOutcome]()
    done, rate = list[Findings](), left / weight_left
    kept: object = None

    def padded(some: list[JobOutcome]) -> list[JobOutcome]:
        return some + [None] * (len(jobs) - len(some))

    def report(progress: Progress) -> None:
        nonlocal kept
        if keep and kept != (len(outcomes), progress.finalists):
            kept = len(outcomes), progress.finalists
            spent = SearchStatistics(int(progress.proposals), elapsed=progress.seconds)
            keep(padded([*outcomes, Findings(progress.finalists, spent)]))
        seconds = progress.seconds + sum(each.statistics.elapsed for each in done)
        proposals = progress.proposals + sum(each.statistics.proposals for each in done)
        if on_progress:
            on_progress(replace(progress, seconds=seconds, proposals=proposals))

    for job, weight in jobs:
        if outcomes and left < least / 2:
            break
        share = weight * min(left / weight_left, _MOST_GROWTH * rate)
        amount = min(left, max(least, share))
        requests = sum(each.model.requests for each in done if each.model)
        own_model = _part_of(model, requests, weight / weight_left)
        started, count = time.monotonic(), job.target.instruction_count
        unit = "s" if is_timed else "iterations"
        _log.info(
            "searching %d instructions for %s %s",
            count,
            round(amount, 1 if is_timed else None),
            unit,
        )
        try:
            found = with_store(replace(job, budget=budget.of(amount)), search, report, own_model)
        except InputError as error:
            outcomes.append(error)
            left -= time.monotonic() - started if is_timed else 0
        else:
            outcomes.append(found)
            done.append(found)
            if found.interrupted:
                break
            left -= found.statistics.elapsed if is_timed else amount
        weight_left -= weight
    return padded(outcomes)


def _part_of(model: ModelSettings | None, spent: int, fraction: float) -> ModelSettings | None:
    """The cap on requests is for all the searches together."""
    if model is None or spent >= model.requests:
        return None
    return replace(model, requests=max(1, round((model.requests - spent) * fraction)))
