"""Where a search starts besides the target: the file of `--start`, or an earlier result."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stoke.cfg.steps import Flow
from stoke.isa.code.admission import admitted
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError, UnsupportedError
from stoke.llm.answer import program_in
from stoke.options import Options
from stoke.pipeline.job import Part
from stoke.pipeline.plan import Plan, Regions, Whole, plan_for
from stoke.read.comparison import with_tables_of
from stoke.read.elf.names import plain_name
from stoke.read.source import Source, read_source
from stoke.result import Result

_log = logging.getLogger(__name__)


def read_attempts(options: Options) -> Source | None:
    path = options.start
    return None if path is None else read_source(os.fspath(path), options.reading)


def names_target(attempts: Source, name: str) -> bool:
    """In a batch, only a name can tell which function an attempt is meant for."""
    return any(
        each == name or plain_name(each) in (name, plain_name(name)) for each in attempts.names
    )


def with_start(plan: Plan, attempts: Source) -> Plan:
    """The attempt is the only function of `attempts`, or the target's namesake."""
    name, file = None if len(attempts.names) == 1 else plan.name, attempts.file
    try:
        try:
            program = attempts.target(name).program
        except UnsupportedError:
            if isinstance(plan, Whole):
                raise
            return _by_regions(plan, plan_for(attempts, name, plan.options), file)
        if isinstance(plan, Regions) and plan.has_only_branches and program.has_branches:
            return _by_regions(plan, plan_for(attempts, name, plan.options), file)
        if all(each.region for each in plan.parts):
            raise _mismatch(file)
        return _with_each(plan, lambda part: part if part.region else _from(part, program, file))
    except InputError as error:  # unmodelled code here does not make the target "unsupported"
        raise InputError(f"--start: {error}") from None


def with_earlier(plan: Plan, earlier: Result, file: Path) -> Plan:
    """The earlier rewrite, which `file` holds, is proved again under this plan's contract."""
    rewritten = {(each.offset, each.is_unrolled): each for each in earlier.regions}

    def inheriting(part: Part) -> Part:
        try:
            if isinstance(plan, Regions) and part.region:
                region = rewritten.get((plan.offset_of(part), part.is_unrolled))
                if not (region and region.rewrite):
                    return part
                origin = region.origin
                program = program_in(f"{region.rewrite.asm}nop", part.original)  # it may be empty
            else:
                source = read_source(os.fspath(file), plan.options.reading)
                name = None if len(source.names) == 1 else plan.name
                program, origin = source.target(name).program, earlier.origin
            program = admitted(part.job, with_tables_of(part.job.target, program))
        except InputError as error:
            _log.info("the earlier rewrite of %s is not used: %s", plan.name, error)
            return part
        return part.with_job(inherited=((program, origin or "start"),))

    return _with_each(plan, inheriting)


def _with_each(plan: Plan, seeded: Callable[[Part], Part]) -> Plan:
    """Regions that get a start go first, so that the budget reaches them."""
    if isinstance(plan, Whole):
        return replace(plan, part=seeded(plan.part))
    regions = sorted(map(seeded, plan.regions), key=lambda p: not (p.job.starts or p.job.inherited))
    whole = plan.whole and replace(plan.whole, part=seeded(plan.whole.part))
    return replace(plan, regions=tuple(regions), whole=whole)


def _by_regions(plan: Regions, edited: Plan, file: str) -> Plan:
    """An edited copy of a function that is cut: each of its regions is an attempt at ours."""
    if isinstance(edited, Whole):
        raise _mismatch(file)
    ours, theirs = _straight(plan), _straight(edited)
    if len(ours) != len(theirs) or _frame(plan) != _frame(edited):
        raise _mismatch(file)
    attempts = dict(zip(ours, (each.job.target for each in theirs.values()), strict=True))
    straight = replace(plan, regions=tuple(each for each in plan.regions if each in ours.values()))
    return _with_each(
        straight, lambda p: _from(p, attempts[p.region.steps], file) if p.region else p
    )


def _from(part: Part, attempt: Program, file: str) -> Part:
    """Code that was copied and not edited is no attempt."""
    attempt = with_tables_of(part.job.target, attempt)
    if attempt == part.job.target:
        return part
    # What only its place rules out is no error in the file: the search rejects that, and says so.
    job = part.job
    anywhere = Job(job.target, job.contract, job.goal, job.features | job.target.features)
    try:
        return part.with_job(starts=(admitted(anywhere, attempt),))
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _straight(plan: Regions) -> dict[range, Part]:
    """By their steps, in the order of the code."""
    parts = [(p.region.steps, p) for p in plan.regions if p.region and not p.original.has_branches]
    return dict(sorted(parts, key=lambda each: each[0].start))


def _frame(plan: Regions) -> list[str]:
    """The mnemonics of what stands between the regions, less any padding."""
    inside, steps = {index for each in _straight(plan) for index in each}, plan.cfg.steps
    kept = (s for i, s in enumerate(steps) if i not in inside or s.flow is not Flow.ON)
    return [each.mnemonic for each in kept if not each.is_padding]


def _mismatch(file: str) -> InputError:
    return InputError(
        f"{file}: the target is cut into regions, so an attempt must keep its jumps, calls and "
        "frame, and edit only the straight code between them"
    )
