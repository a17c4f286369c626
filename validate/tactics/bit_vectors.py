"""Plain bit-vectors: the one tactic that is exact, and so the last."""

from stoke.validate.smt.smtlib import Query, bit_vector_query
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.verdict import Meter


def encode(obligation: Obligation, _: Meter) -> Query:
    return bit_vector_query(obligation.negation)
