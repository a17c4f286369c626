"""From the choices for a function's regions to rewrites that hold up in the whole function."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace

from stoke.cfg.graph import Rewrites
from stoke.isa.code.program import Program
from stoke.pipeline.plan import Regions
from stoke.pipeline.select import Choice
from stoke.pipeline.whole_proof import prove_whole
from stoke.validate.verdict import Budget, Proved, Undecided

Choices = Mapping[int, Choice]  # by position in `Regions.regions`

# Proofs of the whole function come on top of the budget.
_PROOF_SHARE, _LEAST_PROOF_SECONDS = 0.5, 10.0
_PROOF_WORK = 50_000_000
_MOST_PROOFS = 12

_log = logging.getLogger(__name__)


def rewrites_of(plan: Regions, choices: Choices) -> Rewrites:
    rewrites: dict[range, Program] = {}
    for number, choice in choices.items():
        if choice.winner and (region := (part := plan.regions[number]).region):
            rewrites |= region.replaced_by(choice.winner.program, part.job)
    return rewrites


def proved_together(plan: Regions, choices: Choices) -> tuple[Choices, Proved | None]:
    """If the function is not proved with all the winners, it gets them half by half."""
    seconds = plan.options.seconds and max(
        _PROOF_SHARE * plan.options.seconds, _LEAST_PROOF_SECONDS
    )
    deadline = time.monotonic() + (seconds or 0)
    winners = sorted(number for number, choice in choices.items() if choice.winner)
    kept, proof, reason = list[int](), None, "no time was left"
    pending = [winners] if winners else []
    for _ in range(_MOST_PROOFS):
        left = deadline - time.monotonic()
        if not pending or (seconds and left <= 0):
            break
        added = pending.pop()
        is_last = len(added) == 1 and not pending
        budget = Budget(left if is_last else left / 2) if seconds else Budget(work=_PROOF_WORK)
        rewrites = rewrites_of(plan, {number: choices[number] for number in kept + added})
        verdict = prove_whole(plan.cfg, rewrites, plan.contract, budget)
        _log.info("the whole of %s with %d regions: %s", plan.name, len(kept + added), verdict)
        if isinstance(verdict, Proved):
            kept, proof = kept + added, verdict
            continue
        reason = verdict.reason if isinstance(verdict, Undecided) else "the two differ"
        half = len(added) // 2
        pending += [added[half:], added[:half]] if half else []
    cause = f"the whole function is not, with it: {reason}"
    return _without(choices, set(winners).difference(kept), cause), proof


def _without(choices: Choices, dropped: set[int], cause: str) -> Choices:
    return {
        number: replace(choice, winner=None, refused=cause) if number in dropped else choice
        for number, choice in choices.items()
    }
