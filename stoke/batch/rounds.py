"""One function on many workers: rounds of separate searches, each from the best finds so far."""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from stoke.batch.pool import Ticket, WorkerPool, with_error
from stoke.batch.workers import WorkerError
from stoke.isa.code.goal import Goal
from stoke.isa.code.job import Job, SearchBudget
from stoke.isa.errors import InputError
from stoke.llm.settings import ModelSettings
from stoke.pipeline.budget import search_in_turn
from stoke.pipeline.cegis import Finalist, Findings, Progress
from stoke.search.statistics import SearchStatistics, StopReason, total

_MOST_ROUNDS = 4
_SHORTEST_ROUND = 4.0  # seconds; each round pays for its set-up, and proves its starts again
_STARTS = 3
_NOTHING = Findings((), SearchStatistics())


def search_in_rounds(
    pool: WorkerPool,
    patience: float,
    job: Job,
    on_progress: Callable[[Progress], None] | None = None,
    model: ModelSettings | None = None,
) -> Findings:
    """As `superoptimize`, but with a chain on each of the pool's cores."""
    found, start = _NOTHING, time.monotonic()
    seeds = itertools.count(job.seed)
    running: list[Ticket] = []
    try:
        for budget in _rounds(job.budget, model):
            if on_progress:
                best = found.finalists[0].costs if found.finalists else None
                on_progress(
                    Progress(
                        "searching", time.monotonic() - start, found.statistics.proposals, best
                    )
                )
            inherited = tuple((each.program, each.origin) for each in found.finalists[:_STARTS])
            fresh = []
            for index in range(max(pool.capacity() - len(running), 1)):
                own = replace(job, budget=budget, seed=next(seeds))
                if found is _NOTHING and not index:  # one worker hears the attempts from outside
                    task = partial(search_in_turn, [(own, 1)], model)
                else:
                    own = replace(own, starts=(), inherited=inherited)
                    task = partial(search_in_turn, [(own, 1)], None)
                fresh.append(pool.submit(task, patience))
            pool.wait_for_round(fresh, budget.seconds)
            if model:
                pool.wait_for_any(fresh[:1])
            done = [ticket for ticket in running + fresh if ticket.done()]
            running = [ticket for ticket in running + fresh if ticket not in done]
            found = _merged(found, _answers(pool, done), job.goal)
    except KeyboardInterrupt:
        return _interrupted(found)
    except InputError as error:
        if found is _NOTHING:
            raise
        return _interrupted(with_error(found, f"{error}; the rounds before it are kept"))
    return found


def _rounds(budget: SearchBudget, model: ModelSettings | None) -> list[SearchBudget]:
    count = _MOST_ROUNDS
    if model:  # an answer may take longer than a round
        count = 1
    elif budget.seconds:
        count = max(1, min(count, int(budget.seconds / _SHORTEST_ROUND)))
    return [replace(budget.of(budget.amount / count), threads=1)] * count


def _interrupted(found: Findings) -> Findings:
    return replace(found, statistics=replace(found.statistics, stop=StopReason.INTERRUPTED))


def _answers(pool: WorkerPool, tickets: list[Ticket]) -> list[Findings]:
    """A round stands if any of its workers answers."""
    answers, failures = [], []
    for ticket in tickets:
        try:
            (outcome,), _ = pool.answer(ticket)
        except WorkerError as failure:
            failures.append(failure)
            continue
        if isinstance(outcome, InputError):
            raise outcome
        answers += [outcome] if outcome else []
    if not answers:
        raise failures[0]
    for lost in failures:
        answers[0] = with_error(answers[0], f"one search was lost, as {lost}")
    return answers


def _merged(earlier: Findings, latest: list[Findings], goal: Goal) -> Findings:
    """`latest` ran side by side, after `earlier`."""
    offset, everything = earlier.statistics.elapsed, [earlier, *latest]
    new = [replace(f, seconds=offset + f.seconds) for each in latest for f in each.finalists]
    finalists: dict[object, Finalist] = {}
    for finalist in (*earlier.finalists, *new):
        first = finalists.setdefault(finalist.program, finalist)
        finalists[finalist.program] = replace(first, measured=finalist.measured or first.measured)

    def promise(finalist: Finalist) -> tuple[float, ...]:
        """What the clock has found faster than the target outranks the model's picks."""
        return min(finalist.measured or 1.0, 1.0), *goal.rank(finalist.costs)

    history = list(earlier.statistics.history)
    for seconds, score in sorted(point for each in latest for point in each.statistics.history):
        if not history or score < history[-1][1]:
            history.append((round(offset + seconds, 3), score))
    side_by_side = total([each.statistics for each in latest], in_parallel=True)
    statistics = total([earlier.statistics, side_by_side])
    return Findings(
        finalists=tuple(sorted(finalists.values(), key=promise)),
        statistics=replace(statistics, history=tuple(history), finalists=len(finalists)),
        attempts=tuple(attempt for each in everything for attempt in each.attempts),
        model=next((each.model for each in everything if each.model), None),
    )
