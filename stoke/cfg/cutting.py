"""A function's regions, and the terms under which each may be replaced."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from stoke.cfg.bodies import Body, LoopBodies
from stoke.cfg.conventions import Callees
from stoke.cfg.graph import Cfg, Jump, Replacement, Rewrites
from stoke.cfg.invariants import Known, common, known_after, known_before, significant_bits
from stoke.cfg.liveness import EVERY_REGISTER, EVERY_VECTOR, live_before
from stoke.cfg.procedures import procedure_of
from stoke.cfg.spans import Spans
from stoke.cfg.stack import Scratch, StackFrames, is_shared
from stoke.cfg.steps import Flow
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.abi import SYSV
from stoke.isa.code.assumptions import Assumption
from stoke.isa.code.contract import Contract, MemoryModel
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.job import Job
from stoke.isa.code.loop import Loop
from stoke.isa.code.program import Program, joined
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Immediate, Label
from stoke.isa.forms.registers import FLAGS, REGISTERS, VECTOR, part_of
from stoke.isa.ir.liveness import EVERYTHING, Live, rounded, union
from stoke.validate.induction.frames import published

_ROUNDS_OF_A_LOOP = 32.0  # a guess, for sharing out the budget
_DEEPEST = 3
_FEWEST_TO_SPILL = 40  # instructions


@dataclass(frozen=True)
class Region:
    """`writable` is all that a rewrite may change, even for a moment: an unwinder may look.

    One whose program has branches has other regions within it.
    """

    runs: tuple[range, ...]  # the steps that a rewrite replaces; it stands in the first run's place
    depth: int  # of the loops around it
    weight: float  # its share of the budget
    program: Program
    contract: Contract
    writable: frozenset[str]
    has_atomic_slots: bool  # perhaps: a proof leaves the order of accesses to the stack free
    loop: Loop | None = None
    jumps: tuple[Jump, ...] = ()  # after a rewrite; that of a whole round starts with its closing
    scratch: Scratch | None = None

    @property
    def steps(self) -> range:
        return self.runs[0]

    @property
    def indices(self) -> set[int]:
        return {index for run in self.runs for index in run}

    @property
    def priority(self) -> tuple[bool, int, float]:
        return self.program.instruction_count > 1, self.depth, self.weight

    def replaced_by(self, rewrite: Program, job: Job) -> Rewrites:
        hoisted, body = job.hoisted_and_body(rewrite) if self.loop else ((), rewrite)
        code, jumps = [*hoisted, *body.without_return()], self.jumps
        if self.scratch:
            code = list(map(self.scratch.in_frame, code))
        if self.loop and self.loop.hoists:
            code, jumps = [*code, build(jumps[0].mnemonic, Label(len(hoisted)))], jumps[1:]
        first = Replacement(tuple(code), jumps=jumps) if jumps else Program(tuple(code))
        return {self.steps: first} | dict.fromkeys(self.runs[1:], Program(()))


def cut(cfg: Cfg, whole: Contract, *, is_timed: bool = True) -> Iterator[Region]:
    """`whole` is the function's contract. Under a goal that only counts, a loop is plain code."""
    return _Cutter(cfg, whole, is_timed).regions()


class _Cutter:
    def __init__(self, cfg: Cfg, whole: Contract, is_timed: bool) -> None:
        self._cfg, self._whole, self._spans = cfg, whole, Spans(cfg)
        self._live = live_before(cfg, _live_on_return(cfg, whole))
        self._has_atomic_slots = whole.memory is MemoryModel.ORDERED and _publishes_frame(
            cfg, whole
        )
        self._unsaved = {each.location for each in whole.abi.callee_saved} - _pushed(cfg)
        self._frames = StackFrames(cfg, whole.abi)
        self._depths = [0] * len(cfg.steps)
        self._loops: list[LoopBodies] = []
        for loop in sorted(cfg.flow.loops, key=lambda each: len(each.body)):
            self._loops += [LoopBodies(cfg, self._spans, loop)] * is_timed
            for index in loop.body:
                self._depths[index] += 1

    def regions(self) -> Iterator[Region]:
        straight, unrolled = set[int](), set[int]()
        for loop in self._loops:
            for body in loop.bodies():
                if (region := self._in_loop(loop, body)) and region.program.instructions:
                    straight.update(() if region.program.has_branches else body.steps)
                    unrolled.update(body.steps if region.program.flow.loops else ())
                    yield region
        yield from (self._span(each) for each in self._spans.straight() if each[0] not in straight)
        for each in self._cfg.flow.loops:
            if (steps := self._spans.around(each)) and unrolled.isdisjoint(steps):
                unrolled.update(steps)
                yield self._span(steps)

    def _span(self, steps: range) -> Region:
        program = self._cfg.program_of(steps)
        assert program is not None
        around = (each for each in self._loops if each.loop.body.issuperset((*steps, steps.stop)))
        if loop := next(around, None):
            rest = loop.rest_of_round(Body(tuple(steps), steps.stop))
            if rest is not None:
                return self._region((steps,), self._live[steps.stop], Loop(program, rest))
        return self._region((steps,), self._live[steps.stop], program)

    def _in_loop(self, loop: LoopBodies, body: Body) -> Region | None:
        if (rest := loop.rest_of_round(body)) is None:
            return None
        start, runs, after = body.steps[0], self._runs(body.steps), self._live[body.after]
        context, jumps = Loop(loop.program_of(body.steps), rest), list[Jump]()
        if closing := body.closing:
            read = {name for each in context.original for name in each.reads}
            constants = _constants(self._known[start]) if body.is_round else {}
            constants = {n: v for n, v in constants.items() if n in read and n in self._live[start]}
            carried = {n: w for n, w in self._live[closing.step].items() if n not in constants}
            tested = dict.fromkeys(build(closing.mnemonic, Label(0)).reads, 1)
            after = union(after, carried, tested)
            jumps.append(closing)
        if body.is_round:
            settings = tuple(_setting(name, value) for name, value in constants.items())
            initial = tuple(_constants(self._known_on_entry(body)).items())
            code = jumps[0].mnemonic.removeprefix("j")
            context = replace(
                context, hoists=True, closing=code, constants=settings, initial=initial
            )
            runs += self._needless_before(body, constants.keys() - self._live[body.after].keys())
        if not loop.are_alike(runs[0].stop, body.after):
            jumps.append(Jump("jmp", body.after))
        return replace(self._region(runs, after, context), jumps=tuple(jumps))

    def _region(self, runs: tuple[range, ...], after: Live, code: Loop | Program) -> Region:
        whole, start = self._whole, runs[0].start
        loop, own = (code, code.original) if isinstance(code, Loop) else (None, code)
        program = joined([Program(loop.constants), own]) if loop and loop.constants else own
        indices = [index for run in runs for index in run]
        writable = _writable(program, after, self._unsaved)
        spared = (name for name in EVERY_REGISTER if name not in writable and name not in after)
        is_at_entry = not (start or self._cfg.flow.predecessors[0])
        contract = replace(
            whole,
            results=tuple(part_of(n, after[n]) for n in EVERYTHING if n in after and n != "rsp"),
            preserved=tuple(REGISTERS[name] for name in dict.fromkeys([*spared, "rsp"])),
            is_function=False,
            signature=None,
            abi=replace(whole.abi, red_zone=SYSV.red_zone),  # what is below rsp may be in use
            assumptions=(whole.assumptions if is_at_entry else ())
            + (self._invariants(start, loop) if loop else ()),
        )
        may_spill = len(own.instructions) >= _FEWEST_TO_SPILL or own.has_branches
        scratch = self._frames.scratch_for(indices, own) if may_spill else None
        if scratch:
            program = Program((*map(scratch.in_function, program), build("ret")))
            abi = replace(whole.abi, red_zone=scratch.size)
            contract = replace(contract, is_function=True, abi=abi)
        if scratch and loop:
            original, rest = (tuple(map(scratch.in_function, each)) for each in (own, loop.rest))
            loop = replace(loop, original=Program(original), rest=rest)
        depths = [self._depths[index] for index in indices]
        weight = sum(_ROUNDS_OF_A_LOOP ** min(each, _DEEPEST) for each in depths)
        return Region(
            runs, max(depths), weight, program, contract, writable, self._has_atomic_slots, loop,
            scratch=scratch,
        )  # fmt: skip

    def _runs(self, steps: Sequence[int]) -> tuple[range, ...]:
        """The one that is entered comes first. None hides a change of the rules for unwinding."""
        runs: list[range] = []
        for index in sorted(steps):
            goes_on = runs and runs[-1].stop == index != steps[0]
            start = runs.pop().start if goes_on and index not in self._cfg.unwinding else index
            runs.append(range(start, index + 1))
        return tuple(sorted(runs, key=lambda run: run.start != steps[0]))

    def _invariants(self, start: int, loop: Loop) -> tuple[Assumption, ...]:
        """Only of bits that are live, since other rewrites may change the rest."""
        read = {name for each in loop.original for name in each.reads}
        read.difference_update(*(each.writes for each in loop.constants))
        live, known = self._live[start], self._known.get(start, {})
        widths = {name: significant_bits(known[name]) for name in sorted(read) if name in known}
        return tuple(
            Assumption(f"{part_of(name, live[name]).name} < {1 << width:#x}")
            for name, width in widths.items()
            if width < live.get(name, 0)
        )

    @cached_property
    def _known(self) -> dict[int, Known]:
        return known_before(self._cfg)

    def _entrances(self, index: int, body: Body) -> list[int]:
        before = self._cfg.reachable.intersection(self._cfg.flow.predecessors[index])
        return [] if index in self._cfg.entries or not index else sorted(before - {*body.steps})

    def _known_on_entry(self, body: Body) -> Known:
        ways = self._entrances(body.steps[0], body)
        return common([known_after(self._cfg.steps[i], self._known[i]) for i in ways] or [{}])

    def _needless_before(self, body: Body, constants: set[str]) -> tuple[range, ...]:
        """The steps that set constants for this loop alone, and a jump over what goes with it."""
        cfg, index, found = self._cfg, body.steps[0], []
        while len(ways := self._entrances(index, body)) == 1 and ways[0] < index:
            later, (index,) = index, ways
            if not (instruction := (step := cfg.steps[index]).instruction):
                break
            others = (self._live[each] for each in cfg.flow.successors[index] if each != later)
            constants = constants.difference(instruction.reads, *others)
            is_setting = step.mnemonic.startswith("mov") and bool(instruction.writes & constants)
            skipped = (
                cfg.steps[each] for each in range(index + 1, later) if each not in body.steps
            )
            is_idle = step.flow is Flow.JUMP and all(each.is_padding for each in skipped)
            if (is_idle or (is_setting and not instruction.memory)) and self._spans.may_go(index):
                found.append(range(index, index + 1))
            constants -= instruction.writes
        return tuple(found)


def _publishes_frame(cfg: Cfg, whole: Contract) -> bool:
    """Whether an address in it may get to other code, and so to another thread."""
    if not is_shared(cfg.steps):
        return False
    try:
        procedure = procedure_of(cfg, Callees(cfg, whole))
    except UnsupportedError:
        return True
    return cfg.is_snippet or bool(procedure.instructions(published(procedure)))


def _constants(known: Known) -> dict[str, int]:
    return {name: known[name].value for name in sorted(known) if known[name].op is Op.CONST}


def _setting(location: str, value: int) -> Instruction:
    return build("mov", part_of(location, 64 if value >> 32 else 32), Immediate(value))


def _live_on_return(cfg: Cfg, whole: Contract) -> Live:
    """Without a signature, a function that names a wide vector may return one on any path."""
    live = {at: rounded(at, bits.bit_length()) for at, bits in whole.live_out.items()}
    if whole.signature is None and cfg.names_wide_vector:
        live |= {each.location: 512 for each in whole.results if each.location in VECTOR}
    return live


def _pushed(cfg: Cfg) -> set[str]:
    """An unwinder looks for these on the stack wherever they are dead."""
    return {step.raw.op_str for step in cfg.steps if step.mnemonic == "push"}


def _writable(program: Program, live: Live, unsaved: set[str]) -> frozenset[str]:
    """Scalar code gets no vector register: it may run where there are none, as in a kernel."""
    taken = {"rsp", *live, *unsaved, *(() if program.has_vectors else EVERY_VECTOR)}
    written = {name for each in program for name in each.writes}
    return frozenset({*written, *FLAGS, *(EVERYTHING.keys() - taken)})
