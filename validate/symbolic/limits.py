"""The upper bounds that premises put on terms."""

from collections.abc import Iterable

from stoke.isa.bitvector.expr import Expr
from stoke.isa.code.entry import limit_of


def limits_of(facts: Iterable[Expr]) -> dict[Expr, int]:
    """The greatest value of each term that a fact compares with a constant."""
    limits: dict[Expr, int] = {}
    for term, limit in filter(None, map(limit_of, facts)):
        limits[term] = min(limit, limits.get(term, limit))
    return limits
