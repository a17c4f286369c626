"""The file of `--start`: a person's own attempts, and the part of a plan that each is for."""

import os
from dataclasses import replace

from stoke.isa.code.program import Program
from stoke.isa.errors import InputError, UnsupportedError
from stoke.options import Options
from stoke.pipeline.admission import admitted
from stoke.pipeline.job import Problem
from stoke.pipeline.plan import Plan, plan_for
from stoke.read.elf.names import plain_name
from stoke.read.source import Source, read_source


def read_attempts(options: Options) -> Source | None:
    path = options.start
    return None if path is None else read_source(os.fspath(path), options.reading)


def names_target(attempts: Source, plan: Plan) -> bool:
    """In a batch, only a name can tell which function an attempt is meant for."""
    name = plan.outline.target.name
    return any(
        each == name or plain_name(each) in (name, plain_name(name)) for each in attempts.names
    )


def with_start(plan: Plan, attempts: Source) -> Plan:
    """The attempt is the only function of `attempts`, or the target's namesake."""
    name = None if len(attempts.names) == 1 else plan.outline.target.name
    try:
        try:
            program = attempts.target(name).program
        except UnsupportedError:
            if not plan.regions:
                raise
            return _by_regions(plan, plan_for(attempts, name, plan.outline.options), attempts.file)
        if plan.whole is None:
            raise _mismatch(attempts.file)
        return replace(plan, whole=_from(plan.whole, program, attempts.file))
    except InputError as error:  # unmodelled code here does not make the target "unsupported"
        raise InputError(f"--start: {error}") from None


def _by_regions(plan: Plan, edited: Plan, file: str) -> Plan:
    """An edited copy of a function that is cut: each of its regions is an attempt at ours."""
    plan, edited = (
        replace(each, regions=tuple(region for region in each.regions if not region.looping))
        for each in (plan, edited)
    )
    ours, theirs = (sorted(each.regions, key=_first_step) for each in (plan, edited))
    if len(ours) != len(theirs) or _frame(plan) != _frame(edited):
        raise _mismatch(file)
    programs = {_first_step(a): b.target.program for a, b in zip(ours, theirs, strict=True)}
    regions = [_from(each, programs[_first_step(each)], file) for each in plan.regions]
    # They go first, so that the budget reaches them.
    return replace(plan, regions=tuple(sorted(regions, key=lambda each: each.start is None)))


def _from(problem: Problem, attempt: Program, file: str) -> Problem:
    """Code that was copied and not edited is no attempt."""
    target = problem.target
    if attempt == target.program:
        return problem
    try:
        return replace(problem, start=admitted(attempt, target.program, target.features))
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _first_step(problem: Problem) -> int:
    assert problem.region
    return problem.region.steps.start


def _frame(plan: Plan) -> list[str]:
    """The mnemonics of what stands between the regions, less any padding."""
    inside = {index for each in plan.regions if each.region for index in each.region.steps}
    steps = plan.cfg.steps if plan.cfg else []
    return [s.mnemonic for i, s in enumerate(steps) if i not in inside and s.mnemonic != "nop"]


def _mismatch(file: str) -> InputError:
    return InputError(
        f"{file}: the target is cut into regions, so an attempt must keep its jumps, calls and "
        "frame, and edit only the straight code between them"
    )
