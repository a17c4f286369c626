"""What becomes of a candidate. For a user's or a model's rewrite, this is stored in the result."""

from dataclasses import dataclass
from enum import StrEnum


class ProofStatus(StrEnum):
    PROVED = "proved"
    WRONG = "wrong"
    UNDECIDED = "undecided"
    REJECTED = "rejected"  # not code, or not code that a rewrite may be
    UNANSWERED = "unanswered"  # a model was asked, and sent nothing


@dataclass(frozen=True)
class Attempt:
    """What became of a rewrite from outside the search, or of a request for one."""

    origin: str
    outcome: ProofStatus
    detail: str  # the costs, the counterexample or the error
    asm: str | None = None  # in Intel syntax
