"""What a search chose, as a file."""

from collections.abc import Mapping
from dataclasses import dataclass

from stoke.cfg.graph import Cfg
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.pipeline.plan import Plan, Regions, Whole
from stoke.read.formats import HEADERS
from stoke.read.target import Source
from stoke.result import Result
from stoke.write.files import Draft, cfg_file, program_file
from stoke.write.patch.image import Patch

# The winners, by the steps of the region that each replaces. None stands for the whole function.
Winners = Mapping[range | None, Program]


@dataclass(frozen=True)
class Ending:
    """`plan` is the one that the result is of: of `Regions`, it may be their `whole`."""

    result: Result
    plan: Plan
    winners: Winners


def output_for(plan: Plan, suffix: str, winners: Winners | None = None) -> Draft:
    """Without winners, of the function as it is."""
    winners, is_header = winners or {}, suffix.lower() in HEADERS
    if not isinstance(plan, Whole):
        is_alone = plan.has_only_branches and not (plan.whole and plan.whole.home)
        rewrites = _of_regions(winners)
        return cfg_file(suffix, plan.cfg, rewrites, plan.syntax, plan.contract, is_alone=is_alone)
    if plan.home and not is_header:
        rewrites = {range(len(plan.home.steps)): each for each in winners.values()}
        return cfg_file(suffix, plan.home, rewrites, plan.syntax, plan.contract)
    program = winners.get(None, plan.part.original)
    return program_file(suffix, plan.name, program, plan.syntax, plan.contract, plan.function)


def patch_for(plan: Plan, winners: Winners, source: Source | None = None) -> Patch:
    """For an ELF file if the plan is a patch's, and else for the text of `source`.

    Raises `InputError` if the text cannot take it.
    """
    whole, abi = winners.get(None), plan.contract.abi
    if whole and isinstance(plan, Regions):
        assert plan.whole
        plan = plan.whole
    if slot := plan.parts[-1].slot:
        return Patch(slot.cfg, {slot.steps: whole} if whole else _of_regions(winners), abi)
    assert source
    text = source.as_assembly()
    if isinstance(plan, Whole):
        cfg = plan.home or _home_in(text, plan)
        return Patch(cfg, {range(len(cfg.steps)): each for each in winners.values()}, abi)
    if plan.cfg.text is None:
        raise UnsupportedError("it could not be read from the compiler's assembly")
    return Patch(plan.cfg, _of_regions(winners), abi)


def _home_in(text: Source, plan: Whole) -> Cfg:
    """The search may have been of an object, so the text must be seen to hold the same code."""
    cfg = Cfg(text, text.function(plan.name if len(text.names) > 1 else None))
    if not (cfg.text and cfg.text.is_plain and cfg.extent) or cfg.entries:
        raise UnsupportedError("its text has a macro, data, or a label that other code jumps to")
    code = [each for each in cfg.program_of(cfg.extent) or () if each.mnemonic != "nop"]
    original = Program(tuple(each for each in plan.part.original if each.mnemonic != "nop"))
    if Program(tuple(code)).symbols != original.symbols or len(code) != len(original.instructions):
        raise UnsupportedError("the compiler's assembly does not read as its object does")
    return cfg


def _of_regions(winners: Winners) -> dict[range, Program]:
    return {steps: each for steps, each in winners.items() if steps is not None}
