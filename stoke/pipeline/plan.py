"""What is searched of a function: all of it, with its loops unrolled if need be, or its regions."""

import logging
import time
from dataclasses import dataclass, replace
from functools import cached_property

from stoke.cfg.cutting import Region, cut
from stoke.cfg.graph import Cfg
from stoke.isa.code.contract import Contract, clears_upper_halves
from stoke.isa.code.goal import Goal
from stoke.isa.code.instruction import build
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.forms.features import Feature
from stoke.isa.ir.graph import NoDataflow
from stoke.isa.ir.lift import lift
from stoke.options import Options
from stoke.pipeline.contract import contract_of, terms_of
from stoke.pipeline.extensions import first_beyond, lowering_error
from stoke.pipeline.job import Part, part_for
from stoke.read.elf.source import ElfSource
from stoke.read.evidence.findings import Evidence
from stoke.read.function import Function
from stoke.read.profile import Samples
from stoke.read.target import Source, Target
from stoke.result import Caution, Terms
from stoke.write.moving import obstacle_to_moving
from stoke.write.patch.slot import PatchSite, whole_slot

OWN_EXTENSIONS = Caution(
    "only the extensions that the target uses are allowed", "--march x86-64-v3"
)
_LEAST_UNROLLING_SECONDS = 5.0  # only a loop that ends soon in every test gets as far as a proof

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Subject:
    """The function that a plan is for. `terms` is its contract as it is reported."""

    function: Function
    options: Options
    syntax: Syntax
    contract: Contract
    terms: Terms

    @property
    def name(self) -> str:
        return self.function.name


@dataclass(frozen=True)
class Whole(_Subject):
    """One job for all of the function."""

    part: Part
    home: Cfg | None  # the text that it must stay in, since it names something `static`
    has_aligned_stack: bool  # as the ABI promises, unless something shows otherwise

    @property
    def parts(self) -> tuple[Part, ...]:
        return (self.part,)


@dataclass(frozen=True)
class Regions(_Subject):
    """A job for each region, the most promising first. A gain for `whole` outranks theirs."""

    cfg: Cfg
    regions: tuple[Part, ...]
    whole: Whole | None  # unrolled, if it has loops

    @property
    def parts(self) -> tuple[Part, ...]:
        return (*(self.whole.parts if self.whole else ()), *self.regions)

    @property
    def has_only_branches(self) -> bool:
        """Whether it is one program as it stands, and is cut since no rewrite may branch."""
        return bool(self.whole and not self.whole.part.is_unrolled)

    def offset_of(self, part: Part) -> int:
        """In bytes from the function's start."""
        assert part.region
        return self.cfg.steps[part.region.steps.start].address - self.cfg.function.address


@dataclass(frozen=True)
class Uncut(_Subject):
    """A function with its loops and calls, to verify. `part` has its code, less the jumps."""

    cfg: Cfg
    part: Part
    has_aligned_stack: bool


Plan = Whole | Regions


def plan_for(
    source: Source,
    name: str | None,
    options: Options,
    *,
    is_patch: bool = False,
    is_header: bool = False,
    samples: Samples | None = None,
) -> Plan:
    """Raises `UnsupportedError` if no part of the function can be searched.

    With a profile's `samples`, the regions that have them share the budget.
    """
    check_patchable(source, is_patch=is_patch)
    planner = _Planner(
        source, source.function(name), options, is_patch, is_header=is_header, samples=samples
    )
    try:
        target = source.target(name)
    except UnsupportedError as obstacle:
        _log.info("%s is not searched as it stands: %s", planner.function.name, obstacle)
        return planner.around(obstacle)
    whole = planner.whole(target)
    if whole and _keeps_branches(whole.part.job):
        try:
            return planner.regions(Cfg(source, planner.function), whole) or whole
        except InputError as obstacle:
            _log.info("%s is not cut into regions: %s", whole.name, obstacle)
    if plan := whole or planner.regions(Cfg(source, planner.function), None):
        return plan
    raise UnsupportedError(f"{planner.function.place()}: no part of it can be patched")


def _keeps_branches(job: Job) -> bool:
    """Whether a function has no straight-line form, as with a store on one side of a branch."""
    try:
        if job.target.is_function and job.target.has_branches:
            lift(job.target, job.contract)
    except NoDataflow:
        return True
    return False


def check_patchable(source: Source, *, is_patch: bool) -> None:
    if is_patch and type(source) is not ElfSource:
        raise InputError(f"{source.file}: --patch needs an ELF file: a program, library or object")


def whole_for(
    source: Source, name: str | None, options: Options, contract: Contract | None = None
) -> Whole:
    """As one program, under `contract` if that is given. Raises `UnsupportedError`."""
    planner = _Planner(source, source.function(name), options, is_patch=False, contract=contract)
    try:
        target = source.target(name)
    except UnsupportedError as obstacle:
        whole = planner.unrolled(planner.cfg_despite(obstacle), obstacle)
    else:
        whole = planner.whole(target)
    assert whole  # only a patch may have no place
    return whole


def pair_for(
    targets: Source, rewrites: Source, name: str | None, options: Options
) -> tuple[Whole, Whole] | tuple[Uncut, Uncut]:
    """Under the target's contract. A loop is unrolled only if the other side has none."""
    target = targets.function(name)
    names = name, None if len(rewrites.names) == 1 else name or target.name
    sources, graphs = (targets, rewrites), list[Cfg | None]()
    planners = [
        _Planner(source, source.function(each), options, is_patch=False)
        for source, each in zip(sources, names, strict=True)
    ]
    for planner in planners:
        try:
            planner.source.program(planner.function)
            graphs.append(None)
        except UnsupportedError as obstacle:
            is_rewrite = planner is planners[1]
            evidence = targets.evidence(target) if is_rewrite else None
            graphs.append(planner.cfg_despite(obstacle, evidence))
    if None in graphs and all(each is None or each.looping_program() for each in graphs):
        try:
            before = whole_for(targets, names[0], options)
            return before, whole_for(rewrites, names[1], options, before.contract)
        except UnsupportedError as error:
            if not any(graphs):
                raise
            _log.info("%s is not verified without its loops: %s", target.name, error)
    one = planners[0].uncut(graphs[0] or Cfg(targets, target))
    cfg = graphs[1] or Cfg(rewrites, planners[1].function, one.cfg.evidence)
    return one, replace(planners[1], contract=one.contract).uncut(cfg)


@dataclass(frozen=True)
class _Planner:
    source: Source
    function: Function
    options: Options
    is_patch: bool
    contract: Contract | None = None
    is_header: bool = False  # the function will leave its file, whatever it was read from
    samples: Samples | None = None

    def whole(self, target: Target) -> Whole | None:
        """None if a patch cannot replace all of the function."""
        home = self._home(target)
        is_called = bool(home and home.source.has_known_callers(home.function))
        target = self._as_called(target, is_called)
        part = part_for(target, self.options, self.contract)
        contract = part.job.contract
        if self.is_patch:
            if not (slot := whole_slot(Cfg(self.source, self.function), contract.abi)):
                return None
            part = replace(part, slot=slot)
        return Whole(*self._subject(target, contract, [part]), part, home, target.has_aligned_stack)

    def around(self, obstacle: UnsupportedError) -> Plan:
        """`obstacle` is why the function is no program as it stands."""
        cfg, whole = self.cfg_despite(obstacle), None
        try:
            whole = self.unrolled(cfg, obstacle)
        except UnsupportedError as error:
            obstacle = error
        is_cut = self.is_patch or not cfg.is_snippet or (not whole and cfg.is_excerpt)
        regions = self.regions(cfg, whole) if is_cut else None
        if plan := regions or whole:
            return plan
        raise obstacle

    def cfg_despite(self, obstacle: UnsupportedError, evidence: Evidence | None = None) -> Cfg:
        if obstacle.address is None:  # no instruction is to blame, so no cut can help
            raise obstacle
        return Cfg(self.source, self.function, evidence)

    def uncut(self, cfg: Cfg) -> Uncut:
        target = self._evidence(cfg)
        contract = self.contract or self._contract_of(cfg, target)
        part = part_for(target, self.options, contract)
        return Uncut(*self._subject(target, contract, [part]), cfg, part, target.has_aligned_stack)

    def unrolled(self, cfg: Cfg, obstacle: UnsupportedError) -> Whole | None:
        looping = cfg.looping_program()
        if looping is None:
            raise obstacle
        whole = self.whole(self.source.target_for(self.function, looping))
        try:
            return whole and replace(whole, part=whole.part.unrolled(self._deadline))
        except UnsupportedError as error:
            _log.info("%s is not unrolled: %s", self.function.name, error)
            raise self.function.located(UnsupportedError(str(error), obstacle.address)) from None

    def regions(self, cfg: Cfg, whole: Whole | None) -> Regions | None:
        cfg = self._in_text(cfg)
        target = self._evidence(cfg)
        contract, parts = self._contract_of(cfg, target), []
        regions = cut(cfg, contract, is_timed=Goal(self.options.goal).is_timed)
        for region in sorted(regions, key=lambda each: each.priority, reverse=True):
            part = self._part(cfg, region)
            if not region.program.flow.loops:
                parts.append(part)
            elif whole is None:
                try:
                    parts.append(part.unrolled(self._deadline))
                except UnsupportedError as error:
                    _log.info("a loop of %s is not unrolled: %s", self.function.name, error)
        if not parts:
            return None
        if march := self.options.march:
            inside = {index for each in parts if each.region for index in each.region.indices}
            kept = (cfg.steps[index] for index in sorted(cfg.reachable - inside))
            if cause := first_beyond(kept, target.features, target.syntax):
                raise lowering_error(self.function, cause, march)
        return Regions(*self._subject(target, contract, parts), cfg, tuple(parts), whole)

    @cached_property
    def _deadline(self) -> float:
        """For unrolling all of the function's loops, from the first attempt."""
        return time.monotonic() + max(self.options.seconds or 0, _LEAST_UNROLLING_SECONDS)

    def _contract_of(self, cfg: Cfg, evidence: Target) -> Contract:
        """Without the jumps, a `vzeroupper` on one path would seem to be on all."""
        program = cfg.looping_program()
        if program is None and cfg.names_wide_vector:
            program = Program(tuple(x for x in evidence.program if not clears_upper_halves(x)))
        return contract_of(replace(evidence, program=program or evidence.program), self.options)

    def _evidence(self, cfg: Cfg) -> Target:
        """What the contract is drawn from: the instructions that are modelled, less the jumps."""
        reached = (cfg.steps[index].instruction for index in sorted(cfg.reachable))
        code = [each for each in reached if each and not each.label]
        program = Program((*code, *([] if cfg.is_snippet else [build("ret")])))
        target = self.source.target_for(self.function, program)
        return self._as_called(target, cfg.source.has_known_callers(cfg.function))

    def _as_called(self, target: Target, has_known_callers: bool) -> Target:
        if self.is_patch and self.function.has_aliases:
            target = replace(target, signature=None)  # a linker may fold functions of two types
        is_called = self.is_patch or has_known_callers or target.has_known_callers
        return replace(target, has_known_callers=is_called)

    def _part(self, cfg: Cfg, region: Region) -> Part:
        """Its features are its own: the function may have asked the CPU before it uses others."""
        target = self.source.target_for(self.function, region.program)
        slot = PatchSite(cfg, region.steps, region.contract.abi) if self.is_patch else None
        part = replace(part_for(target, self.options, region.contract), region=region, slot=slot)
        return part.with_job(
            writable=region.writable,
            loop=region.loop,
            has_atomic_slots=region.has_atomic_slots,
            # A whole function's search is not told its room, so that a misfit can be reported.
            most_bytes=slot.most_bytes if slot else None,
        )

    def _subject(
        self, target: Target, contract: Contract, parts: list[Part]
    ) -> tuple[Function, Options, Syntax, Contract, Terms]:
        terms = terms_of(target, contract, self.options)
        allowed = tuple(f.value for f in Feature if any(f in each.job.features for each in parts))
        cautions = terms.cautions if parts[0].march else (*terms.cautions, OWN_EXTENSIONS)
        terms = replace(terms, features=allowed, cautions=cautions)
        return self.function, self.options, target.syntax, contract, terms

    def _home(self, target: Target) -> Cfg | None:
        symbols = target.program.symbols
        if self.is_header or not (self.function.has_source and target.program.is_function):
            return None
        names = {symbol.name for symbol in symbols if symbol.data is None}
        contract = self.contract or contract_of(target, self.options)
        is_bound = bool(obstacle_to_moving(self.function, symbols, contract))
        if not (names or is_bound):
            return None
        try:
            cfg = self._in_text(Cfg(self.source, self.function))
        except InputError as error:
            _log.info("%s is not written into its text: %s", self.function.name, error)
            return None
        if not (cfg.text and cfg.text.is_plain) or cfg.entries:
            return None
        return cfg if is_bound or names & cfg.text.local_names else None

    def _in_text(self, cfg: Cfg) -> Cfg:
        """A compiler's assembly has what its object would not give back: tables and handlers."""
        try:
            if not self.is_header and (text := self.source.as_assembly()) is not self.source:
                return Cfg(text, text.function(self.function.name))
        except InputError as error:
            _log.info("the assembly of %s is not used: %s", self.function.name, error)
        return cfg
