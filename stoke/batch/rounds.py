"""One function on many workers: rounds of separate searches, each from the best finds so far."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from stoke.batch.pool import Pool, Ticket
from stoke.batch.workers import WorkerError
from stoke.isa.code.contract import Contract
from stoke.isa.code.goal import Goal
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.pipeline.cegis import Finalist, Findings, Progress, Settings, superoptimize

_MOST_ROUNDS = 4
_SHORTEST_ROUND = 4.0  # seconds; each round pays for its set-up, and proves its starts again
_STARTS = 3
_NOTHING = Findings((), (), 0, 0, 0.0, 0, 0, False)


def search_in_rounds(
    pool: Pool,
    patience: float,
    target: Program,
    contract: Contract,
    settings: Settings,
    on_progress: Callable[[Progress], None] | None = None,
) -> Findings:
    """As `superoptimize`, but with a chain on each of the pool's cores."""
    total, start = _NOTHING, time.monotonic()
    seeds = itertools.count(settings.seed)
    running: list[Ticket] = []
    try:
        for share in _shares(settings):
            if on_progress:
                best = total.finalists[0].costs if total.finalists else None
                on_progress(Progress("searching", time.monotonic() - start, total.proposals, best))
            share = replace(share, inherited=total.finalists[:_STARTS])
            free = max(pool.capacity() - len(running), 1)
            searches = [replace(share, starts=(), model=None)] * free
            if total is _NOTHING:
                searches[0] = share  # one worker hears the attempts from outside
            seeded = (replace(each, seed=next(seeds)) for each in searches)
            tasks = (partial(superoptimize, target, contract, each) for each in seeded)
            fresh = [pool.submit(task, patience) for task in tasks]
            pool.wait_for_round(fresh, share.seconds)
            if share.model:
                pool.wait_for_any(fresh[:1])
            done = [ticket for ticket in running + fresh if ticket.done()]
            running = [ticket for ticket in running + fresh if ticket not in done]
            total = _merged(total, _answers(pool, done), settings.goal)
    except KeyboardInterrupt:
        return replace(total, interrupted=True)
    except InputError:
        if total is _NOTHING:
            raise
        return replace(total, interrupted=True)  # the cluster is gone, but not what it proved
    return total


def _shares(settings: Settings) -> Iterator[Settings]:
    one_chain = replace(settings, jobs=1)
    if settings.model:  # an answer may take longer than a round
        return iter([one_chain])
    if settings.seconds:
        count = max(1, min(_MOST_ROUNDS, int(settings.seconds / _SHORTEST_ROUND)))
        return itertools.repeat(replace(one_chain, seconds=settings.seconds / count), count)
    iterations = max(1, (settings.iterations or 0) // _MOST_ROUNDS)
    return itertools.repeat(replace(one_chain, iterations=iterations), _MOST_ROUNDS)


def _answers(pool: Pool, tickets: list[Ticket]) -> list[Findings]:
    """A round stands if any of its workers answers."""
    answers, failures = [], []
    for ticket in tickets:
        try:
            answers.append(pool.answer(ticket))
        except WorkerError as failure:
            failures.append(failure)
    if not answers:
        raise failures[0]
    return answers


def _merged(earlier: Findings, latest: list[Findings], goal: Goal) -> Findings:
    """`latest` ran side by side, after `earlier`."""
    offset, everything = earlier.elapsed, [earlier, *latest]
    new = [replace(f, seconds=offset + f.seconds) for each in latest for f in each.finalists]
    finalists: dict[object, Finalist] = {}
    for finalist in (*earlier.finalists, *new):
        finalists.setdefault(finalist.program, finalist)

    history = list(earlier.history)
    for seconds, score in sorted(point for each in latest for point in each.history):
        if not history or score < history[-1][1]:
            history.append((offset + seconds, score))
    return Findings(
        finalists=tuple(sorted(finalists.values(), key=lambda each: goal.rank(each.costs))),
        history=tuple(history),
        proposals=sum(each.proposals for each in everything),
        evaluated=sum(each.evaluated for each in everything),
        enumerated=sum(each.enumerated for each in everything),
        seconds=earlier.seconds + max(each.seconds for each in latest),
        elapsed=offset + max(each.elapsed for each in latest),
        refuted=sum(each.refuted for each in everything),
        undecided=sum(each.undecided for each in everything),
        interrupted=False,
        attempts=tuple(attempt for each in everything for attempt in each.attempts),
        model=next((each.model for each in everything if each.model), None),
    )
