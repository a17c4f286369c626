"""A plan's ending as a file."""

from stoke.pipeline.plan import Ending, Plan
from stoke.result import Status
from stoke.write.files import HEADERS, Draft, cfg_file, patched_file, program_file
from stoke.write.moving import check_addresses, check_names


def output_for(plan: Plan, suffix: str, ending: Ending | None = None) -> Draft:
    """Without an ending, of the function as it is."""
    whole = ending.whole if ending else None if plan.regions else plan.problems[0].as_written
    problem, rewrites = plan.problems[0], ending.rewrites if ending else {}
    if whole is not None and (suffix.lower() in HEADERS or not plan.is_in_place):
        check_addresses(plan.function)
        if whole.is_function and suffix.lower() not in HEADERS:  # a header joins that file's text
            check_names(plan.function, whole.symbols)
        return program_file(
            suffix, problem.target.name, whole, problem.target.syntax, problem.contract
        )
    assert plan.cfg
    if whole is not None and whole != problem.as_written:
        rewrites = {range(len(plan.cfg.steps)): whole}
    return cfg_file(suffix, plan.cfg, rewrites, plan.outline.target.syntax, plan.outline.contract)


def patch_for(plan: Plan, ending: Ending, name: str | None) -> Draft:
    """`name` is what the function was found by."""
    assert plan.cfg
    whole = ending.whole if ending.result.status is Status.IMPROVED else None
    return patched_file(plan.cfg, name, whole, ending.rewrites, plan.outline.contract)
