"""One budget for several searches, which take their turns."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.isa.forms.features import Features
from stoke.llm.settings import ModelSettings
from stoke.pipeline.cegis import Findings, Progress, Settings, superoptimize

Listener = Callable[[Progress], None]
Search = Callable[[Program, Contract, Settings, Listener | None], Findings]
Outcome = Findings | InputError | None  # None if the budget did not reach it

# A shorter search would spend most of its budget on getting ready.
_LEAST_SECONDS = 0.2
_LEAST_ITERATIONS = 5000


@dataclass(frozen=True)
class Share:
    program: Program
    contract: Contract
    features: Features
    weight: float
    starts: tuple[Program, ...] = ()
    most_bytes: int | None = None


def search_in_turn(
    shares: Sequence[Share],
    settings: Settings,
    on_progress: Listener | None = None,
    search: Search = superoptimize,
) -> list[Outcome]:
    """What one search leaves unspent goes to the rest."""
    is_timed = settings.seconds is not None
    left: float = settings.seconds or settings.iterations or 0
    least = _LEAST_SECONDS if is_timed else _LEAST_ITERATIONS
    weight_left, outcomes = sum(each.weight for each in shares), list[Outcome]()
    done, requests = Progress("searching", 0.0, 0, None), 0

    def report(progress: Progress) -> None:
        seconds, proposals = done.seconds + progress.seconds, done.proposals + progress.proposals
        if on_progress:
            on_progress(replace(progress, seconds=seconds, proposals=proposals))

    for share in shares:
        if outcomes and left < least / 2:
            break
        amount = min(left, max(least, left * share.weight / weight_left))
        own = (
            replace(settings, seconds=amount)
            if is_timed
            else replace(settings, iterations=int(amount))
        )
        model = _part_of(settings.model, requests, share.weight / weight_left)
        own = replace(own, features=share.features, starts=share.starts, model=model)
        own = replace(own, most_bytes=share.most_bytes)
        started = time.monotonic()
        try:
            found = search(share.program, share.contract, own, report)
        except InputError as error:
            outcomes.append(error)
            left -= time.monotonic() - started if is_timed else 0
        else:
            outcomes.append(found)
            if found.interrupted:
                break
            left -= found.elapsed if is_timed else amount
            done = Progress(
                done.stage, done.seconds + found.elapsed, done.proposals + found.proposals, None
            )
            requests += found.model.requests if found.model else 0
        weight_left -= share.weight
    return outcomes + [None] * (len(shares) - len(outcomes))


def _part_of(model: ModelSettings | None, spent: int, fraction: float) -> ModelSettings | None:
    """The cap on requests is for all the searches together."""
    if model is None or spent >= model.requests:
        return None
    return replace(model, requests=max(1, round((model.requests - spent) * fraction)))
