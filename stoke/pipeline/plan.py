"""What is searched of a function: all of it, with its loops unrolled if need be, or its regions."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from stoke.cfg.cutting import Region, cut
from stoke.cfg.graph import Cfg, Rewrites
from stoke.isa.code.contract import Contract
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError, UnsupportedError
from stoke.options import Options
from stoke.pipeline.job import Problem
from stoke.read.elf.source import ElfSource
from stoke.read.function import Function
from stoke.read.target import Source, Target
from stoke.result import Result
from stoke.write.patch import Slot, whole_slot

_LEAST_UNROLLING_SECONDS = 5.0  # only a loop that ends soon in every test gets as far as a proof
_UNROLLING_WORK = 20_000_000


@dataclass(frozen=True)
class Plan:
    """`outline` has the function's contract; without `whole`, its program is only a stand-in.

    A plan with both `whole` and `regions` has unrolled loops, and the regions are second best.
    If `is_in_place`, even `whole` is written into the text of `cfg`, and not on its own.
    """

    function: Function
    outline: Problem
    whole: Problem | None
    cfg: Cfg | None = None
    regions: tuple[Problem, ...] = ()  # the most promising first
    is_in_place: bool = False

    @property
    def problems(self) -> tuple[Problem, ...]:
        return (self.whole, *self.regions) if self.whole else self.regions


@dataclass(frozen=True)
class Ending:
    """`whole` is the program for all of the function. Without it, `rewrites` are its regions'."""

    result: Result
    whole: Program | None
    rewrites: Rewrites = field(default_factory=dict)


def plan_for(source: Source, name: str | None, options: Options, *, is_patch: bool = False) -> Plan:
    """Raises `UnsupportedError` if no part of the function can be searched."""
    if is_patch and type(source) is not ElfSource:
        raise InputError(f"{source.file}: --patch needs an ELF file: a program, library or object")
    planner = _Planner(source, source.function(name), options, is_patch)
    try:
        target = source.target(name)
    except UnsupportedError as obstacle:
        return planner.around(obstacle)
    return planner.of(target)


def whole_problem(
    source: Source, name: str | None, options: Options, contract: Contract | None = None
) -> Problem:
    """As one program, under `contract` if that is given. Raises `UnsupportedError`."""
    try:
        problem = Problem.of(source.target(name), options)
    except UnsupportedError as obstacle:
        planner = _Planner(source, source.function(name), options, is_patch=False)
        return planner.unrolled(planner.cfg_despite(obstacle), obstacle, contract)
    return replace(problem, contract=contract or problem.contract)


@dataclass(frozen=True)
class _Planner:
    source: Source
    function: Function
    options: Options
    is_patch: bool

    def of(self, target: Target) -> Plan:
        whole = self._problem(target)
        if not self.is_patch:
            return self._whole(whole)
        cfg = Cfg(self.source, self.function)
        if slot := whole_slot(cfg, whole.contract.abi):
            return Plan(self.function, whole, replace(whole, slot=slot), cfg)
        plan = self._in_regions(cfg)
        if not plan.regions:
            raise UnsupportedError(f"{self.function.place()}: no part of it can be patched")
        return plan

    def around(self, obstacle: UnsupportedError) -> Plan:
        """`obstacle` is why the function is no program as it stands."""
        cfg, whole = self.cfg_despite(obstacle), None
        try:
            whole = self.unrolled(cfg, obstacle)
        except UnsupportedError as error:
            obstacle = error
        if whole and self.is_patch:
            slot = whole_slot(cfg, whole.contract.abi)
            whole = replace(whole, slot=slot) if slot else None
        plan = None if cfg.is_snippet and not self.is_patch else self._in_regions(cfg, whole)
        if plan and plan.regions:
            return replace(plan, is_in_place=bool(whole and self._home(whole.as_written)))
        if whole:
            return self._whole(whole, cfg)
        raise obstacle

    def cfg_despite(self, obstacle: UnsupportedError) -> Cfg:
        if obstacle.address is None:  # no instruction is to blame, so no cut can help
            raise obstacle
        return Cfg(self.source, self.function)

    def unrolled(
        self, cfg: Cfg, obstacle: UnsupportedError, contract: Contract | None = None
    ) -> Problem:
        looping = cfg.looping_program()
        if looping is None:
            raise obstacle
        problem = self._problem(self.source.target_for(self.function, looping))
        try:
            return _unrolled(replace(problem, contract=contract or problem.contract))
        except UnsupportedError as error:
            raise self.function.located(UnsupportedError(str(error), obstacle.address)) from None

    def _whole(self, whole: Problem, cfg: Cfg | None = None) -> Plan:
        home = self._home(whole.as_written)
        return Plan(self.function, whole, whole, home or cfg, is_in_place=home is not None)

    def _home(self, program: Program) -> Cfg | None:
        """The function in its text, if it names something `static`, which no other file can."""
        names = {symbol.name for symbol in program.symbols if symbol.data is None}
        if self.is_patch or not (names and program.is_function):
            return None
        with suppress(InputError):
            cfg = self._in_text(Cfg(self.source, self.function))
            text = cfg.text
            if text and text.is_plain and names & text.local_names and not cfg.entries:
                return cfg
        return None

    def _problem(self, target: Target) -> Problem:
        if self.is_patch:
            # A linker may have folded functions of different types into one.
            signature = None if self.function.has_aliases else target.signature
            target = replace(target, has_known_callers=True, signature=signature)
        elif (home := self._home(target.program)) and home.source.has_known_callers(home.function):
            target = replace(target, has_known_callers=True)
        return Problem.of(target, self.options)

    def _in_regions(self, cfg: Cfg, whole: Problem | None = None) -> Plan:
        cfg = self._in_text(cfg)
        reached = (cfg.steps[index].instruction for index in sorted(cfg.reachable))
        code = [each for each in reached if each and not each.label]
        stand_in = Program((*code, *([] if cfg.is_snippet else [build("ret")])))
        target = self.source.target_for(self.function, stand_in)
        is_called = target.has_known_callers or cfg.source.has_known_callers(cfg.function)
        outline = self._problem(replace(target, has_known_callers=is_called))
        regions = sorted(cut(cfg, outline.contract), key=lambda r: r.priority, reverse=True)
        parts = []
        for part in (self._part(cfg, each) for each in regions):
            if not part.target.program.has_branches:
                parts.append(part)
            elif whole is None:
                with suppress(UnsupportedError):
                    parts.append(_unrolled(part))
        return Plan(self.function, outline, whole, cfg, tuple(parts))

    def _in_text(self, cfg: Cfg) -> Cfg:
        """A compiler's assembly has what its object would not give back: tables and handlers."""
        with suppress(InputError):
            if (text := self.source.as_assembly()) is not self.source:
                return Cfg(text, text.function(self.function.name))
        return cfg

    def _part(self, cfg: Cfg, region: Region) -> Problem:
        """Its features are its own: the function may have asked the CPU before it uses others."""
        target = self.source.target_for(self.function, region.program)
        slot = Slot(cfg, region.steps, region.contract.abi) if self.is_patch else None
        return Problem(target, region.contract, self.options, region=region, slot=slot)


def _unrolled(problem: Problem) -> Problem:
    from stoke.cfg.unrolling import unroll  # which loads Z3
    from stoke.validate.verdict import Budget

    looping, seconds = problem.target.program, problem.options.seconds
    budget = (
        Budget(max(seconds, _LEAST_UNROLLING_SECONDS)) if seconds else Budget(work=_UNROLLING_WORK)
    )
    target = replace(problem.target, program=unroll(looping, problem.contract, budget))
    return replace(problem, target=target, looping=looping)
