"""What a search did, as plain data. It is stored as the `search` of a result: see docs/results.md.

A new field needs a default, so that older files still open.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field
from enum import StrEnum
from typing import TypeVar

_DIGITS = 3


class StopReason(StrEnum):
    TIME = "time"
    ITERATIONS = "iterations"
    MINIMAL = "minimal"  # one quick instruction, or none, is left
    EXHAUSTED = "exhausted"  # no strategy has anything to try
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class StrategyStatistics:
    """A find is a candidate that was proved, or that beat all before it and was not refuted."""

    name: str
    seconds: float
    candidates: int
    finds: int


@dataclass(frozen=True)
class MoveStatistics:
    name: str
    proposed: int
    accepted: int


@dataclass(frozen=True)
class SearchStatistics:
    """`history` pairs a time with the goal's modelled score of the best program proved by then."""

    proposals: int = 0
    evaluated: int = 0
    seconds: float = 0.0  # in which the chains ran
    refuted: int = 0
    undecided: int = 0
    finalists: int = 0
    enumerated: int = 0
    elapsed: float = 0.0  # `seconds` and the rest of the budget: set-up, enumeration and proofs
    history: tuple[tuple[float, float], ...] = ()
    strategies: tuple[StrategyStatistics, ...] = ()
    moves: tuple[MoveStatistics, ...] = ()
    stop: StopReason | None = None
    errors: tuple[str, ...] = ()  # each crash that the search outlived


@dataclass
class Counters:
    """One worker's running counts, which its strategies add to."""

    steps: int = 0  # all work, as `--iterations` counts it: a step is about one MCMC proposal
    proposals: int = 0
    evaluated: int = 0  # the proposals that were usable, and so were scored
    enumerated: int = 0
    seconds: float = 0.0  # in which a chain ran
    proposed: Counter[str] = field(default_factory=Counter)  # by move
    accepted: Counter[str] = field(default_factory=Counter)


def total(searches: Sequence[SearchStatistics], *, in_parallel: bool = False) -> SearchStatistics:
    """Of one search or more. Several may be of different programs, so then no history is kept."""
    duration = max if in_parallel else sum
    return SearchStatistics(
        proposals=sum(each.proposals for each in searches),
        evaluated=sum(each.evaluated for each in searches),
        seconds=round(duration([each.seconds for each in searches]), _DIGITS),
        refuted=sum(each.refuted for each in searches),
        undecided=sum(each.undecided for each in searches),
        finalists=sum(each.finalists for each in searches),
        enumerated=sum(each.enumerated for each in searches),
        elapsed=round(duration([each.elapsed for each in searches]), _DIGITS),
        history=searches[0].history if len(searches) == 1 else (),
        strategies=_by_name(row for each in searches for row in each.strategies),
        moves=_by_name(row for each in searches for row in each.moves),
        stop=searches[-1].stop,
        errors=tuple(dict.fromkeys(error for each in searches for error in each.errors)),
    )


_Row = TypeVar("_Row", StrategyStatistics, MoveStatistics)


def _by_name(rows: Iterable[_Row]) -> tuple[_Row, ...]:
    totals: dict[str, _Row] = {}
    for row in rows:
        namesakes = [row, totals[row.name]] if row.name in totals else [row]
        _, *columns = zip(*map(astuple, namesakes), strict=True)
        totals[row.name] = type(row)(row.name, *(round(sum(each), _DIGITS) for each in columns))
    return tuple(totals.values())
