"""What a search chose, as a file."""

from collections.abc import Mapping
from dataclasses import dataclass

from stoke.isa.code.program import Program
from stoke.pipeline.plan import Plan, Whole
from stoke.result import Result
from stoke.write.files import HEADERS, Draft, cfg_file, program_file
from stoke.write.patch.image import Patch

# The winners, by the steps of the region that each replaces. None stands for the whole function.
Winners = Mapping[range | None, Program]


@dataclass(frozen=True)
class Ending:
    """`plan` is the one that the result is of: a plan's unrolled form, if that won."""

    result: Result
    plan: Plan
    winners: Winners


def output_for(plan: Plan, suffix: str, winners: Winners | None = None) -> Draft:
    """Without winners, of the function as it is."""
    winners, is_header = winners or {}, suffix.lower() in HEADERS
    if not isinstance(plan, Whole):
        return cfg_file(suffix, plan.cfg, _of_regions(winners), plan.syntax, plan.contract)
    if plan.home and not is_header:
        rewrites = {range(len(plan.home.steps)): each for each in winners.values()}
        return cfg_file(suffix, plan.home, rewrites, plan.syntax, plan.contract)
    program = winners.get(None, plan.part.original)
    return program_file(suffix, plan.name, program, plan.syntax, plan.contract, plan.function)


def patch_for(plan: Plan, winners: Winners) -> Patch:
    slot = plan.parts[-1].slot
    assert slot
    rewrites = {slot.steps if steps is None else steps: each for steps, each in winners.items()}
    return Patch(slot.cfg, rewrites, plan.contract.abi)


def _of_regions(winners: Winners) -> dict[range, Program]:
    return {steps: each for steps, each in winners.items() if steps is not None}
