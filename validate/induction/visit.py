"""Both sides' segments from one point: where they lead together, and what that takes on trust."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import compress
from operator import and_, or_

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, variables
from stoke.isa.code.aliasing import base_and_offset
from stoke.isa.code.contract import STACK_SIZE, Contract
from stoke.isa.code.entry import conjuncts, entry_facts
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Immediate, Symbol
from stoke.isa.ir.liveness import EVERYTHING, Live, rounded
from stoke.validate.induction.crossing import (
    Crossing,
    Equation,
    States,
    at_end,
    unsaved,
    with_flags_chosen,
)
from stoke.validate.induction.cuts import OVERRUN, Segment
from stoke.validate.induction.execution import SegmentRun, Setting, Snapshot, touched_by
from stoke.validate.induction.frames import Escape, FrameModel
from stoke.validate.induction.invariants import Edge, EdgeContext, Invariant, Point
from stoke.validate.induction.procedure import SIDES, TARGET, Mismatch, Opaque, Procedure
from stoke.validate.induction.samples import Samples
from stoke.validate.smt.solver import Solver
from stoke.validate.symbolic.addresses import RSP
from stoke.validate.symbolic.known_bits import PossibleOnes
from stoke.validate.symbolic.memory import SymbolicMemory
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.symbolic.rules import Rules, private_symbols
from stoke.validate.symbolic.specification import Behaviour
from stoke.validate.symbolic.terms import Normalizer

Exits = tuple[int, int]  # of each side's segment

_BROKEN = {
    "fault": "the rewrite may fault",
    "value": "the sides may leave different values in memory",
    "footprint": "the rewrite may touch memory that the target does not",
    "order": "the memory accesses may differ in order or width",
}


@dataclass(frozen=True)
class Subject:
    """The two procedures, and all that is known of them in any attempt."""

    procedures: tuple[Procedure, Procedure]
    contract: Contract
    solver: Solver

    @cached_property
    def tracked(self) -> set[str]:
        """Any other location is always the same on both sides."""
        return self.procedures[0].used | self.procedures[1].used

    @cached_property
    def _live(self) -> list[list[Live]]:
        masks = self.contract.live_out.items()
        at_end = {name: rounded(name, bits.bit_length()) for name, bits in masks}
        return [each.live_before(at_end) for each in self.procedures]

    def live(self, side: int, node: int) -> Live:
        found = {} if node == OVERRUN else self._live[side][node]
        return {x: found[x] for x in EVERYTHING if x in found and x in self.tracked}

    @cached_property
    def numbers(self) -> set[int]:
        """Those that the code compares with."""
        code = (each for procedure in self.procedures for each in procedure.modelled)
        operands = (x for each in code if each.mnemonic == "cmp" for x in each.operands)
        return {each.value for each in operands if isinstance(each, Immediate)}

    @cached_property
    def private(self) -> list[Symbol]:
        return private_symbols(*(each.modelled for each in self.procedures))

    @cached_property
    def constants(self) -> list[list[Symbol]]:
        return [
            [x for x in each.modelled.symbols if x.data is not None] for each in self.procedures
        ]


class Visit:
    """`rules` must all hold, whatever is guessed further on. Each comes with what it is about.

    Raises `Mismatch` as soon as a sample breaks one.
    """

    def __init__(
        self,
        subject: Subject,
        frames: FrameModel,
        source: Point | int,
        segments: tuple[Segment, Segment],
        invariant: Invariant,
        *,
        is_precise: bool,
    ) -> None:
        """A `source` that is a number is an entry, and 0 the function's own."""
        self.source, self.invariant = source, invariant
        self.edges: list[Edge] = []
        self.rules: dict[Obligation, str] = {}
        self.proved: set[Obligation] = set()
        self._subject, self._frames, self.segments = subject, frames, segments
        self._matches: set[Exits] = set()
        self._ones = PossibleOnes()
        assumptions = subject.contract.assumptions if source == 0 else ()
        program = segments[TARGET].program if assumptions else Program(())
        known = entry_facts(program, replace(frames.contract, assumptions=assumptions))
        self._memory = SymbolicMemory(frames.contract, known, subject.solver.meter(math.inf))
        self._check_stack_pointers()
        self.runs = self._run(is_precise=is_precise)
        assumed = conjuncts(Normalizer()(self._memory.assumed())) if assumptions else []
        facts = (*invariant.facts, *assumed, *conjuncts(~self.runs[TARGET].faults))
        self.premises = list(dict.fromkeys(facts))
        self.samples = Samples(self._memory, self.premises, subject.numbers)
        self._context = EdgeContext(
            frames,
            (*invariant.facts, *assumed),
            invariant.variables,
            self.samples,
            self._memory.addresses,
            self._ones,
        )
        if not self.is_plain:
            for rule, demands in self._rules.demands().items():
                self._require((each, _BROKEN[rule]) for each in demands)
        self.match()

    @property
    def is_plain(self) -> bool:
        """Whether both sides run the same instructions on the same values."""
        return self.runs[0] is self.runs[1]

    @property
    def has_vectors(self) -> bool:
        return any(each.program.has_vectors for each in self.segments)

    @property
    def layout(self) -> list[Expr]:
        return self._rules.layout

    def match(self) -> bool:
        """Pairs the exits that the sides are seen to take together. True if there are new pairs."""
        one, other = (run.guards for run in self.runs)
        by_guard = {guard: way_out for way_out, guard in other.items()}
        found = {x: by_guard[guard] for x, guard in one.items() if guard in by_guard}
        pairs = {(each, each) for each in one} if self.is_plain else set(found.items())
        for way_out in one.keys() - found.keys():
            rows = self.samples.under(one[way_out], list(other.values()))
            pairs.update(
                (way_out, x) for row in rows for x, is_so in zip(other, row, strict=True) if is_so
            )
        new = sorted(each for each in pairs - self._matches if not self._is_idle(each))
        self._matches.update(new)
        for exits in new:
            guard, also = one[exits[0]], other[exits[1]]
            self._leave(exits, guard if guard is also else guard & also)
        return bool(new)

    def coverage(self) -> Iterator[Obligation]:
        """Whichever exit the target takes, the rewrite takes one that is paired with it."""
        one, other = (run.guards for run in self.runs)
        for way_out, guard in one.items():
            paired = [other[y] for x, y in sorted(self._matches) if x == way_out]
            if guard not in paired:
                # The rewrite's terms stand on the right, where they are merged into the target's.
                yield Obligation(guard, guard & reduce(or_, paired, FALSE))

    def _is_idle(self, exits: Exits) -> bool:
        """An overrun that both sides share is left for the solver to rule out."""
        return self._nodes(exits) == (OVERRUN, OVERRUN) and not self.samples.meet(
            [self.runs[0].guards[exits[0]]]
        )

    def _nodes(self, exits: Exits) -> tuple[int, int]:
        return self.segments[0].exits[exits[0]], self.segments[1].exits[exits[1]]

    @cached_property
    def _rules(self) -> Rules:
        behaviour = Behaviour(self._frames.contract, self._memory, self.runs[:1])  # type: ignore[arg-type]
        return Rules(behaviour, self.runs[1], self._memory)

    def _check_stack_pointers(self) -> None:
        """A signal must find nothing but dead stack below them."""
        for state in self.invariant.states:
            rsp = self._memory.addresses.resolve(state.registers["rsp"])
            if not (rsp.is_slot and self._memory.height(rsp).within(-STACK_SIZE, 1) is TRUE):
                raise (Escape if self._frames.is_private else Mismatch)("the frames differ")

    def _run(self, *, is_precise: bool) -> list[SegmentRun]:
        subject, segments, states = self._subject, self.segments, self.invariant.states
        live = [
            {name for node in segments[side].exits.values() for name in subject.live(side, node)}
            for side in SIDES
        ]
        is_published = not self._frames.published.isdisjoint(segments[TARGET].nodes.values())
        setting = Setting(self._frames, subject.constants[TARGET], (), is_precise, is_published)
        if (
            segments[0].program == segments[1].program
            and touched_by(segments[0], states[0]) == touched_by(segments[1], states[1])
            and states[0].slots == states[1].slots
            and not any(each in subject.private for each in segments[1].program.symbols)
        ):
            return [
                SegmentRun(segments[0], states[0], live[0] | live[1], self._memory, setting)
            ] * 2
        target = SegmentRun(segments[0], states[0], live[0], self._memory, setting)
        accessed = {byte[:2] for each in target.accesses if is_published for byte in each.bytes}
        setting = replace(
            setting, constants=subject.constants[1], private=subject.private, accessed=accessed
        )
        return [target, SegmentRun(segments[1], states[1], live[1], self._memory, setting)]

    def _leave(self, exits: Exits, guard: Expr) -> None:
        subject, nodes = self._subject, self._nodes(exits)
        procedures, starts = subject.procedures, self.invariant.states
        if OVERRUN in nodes:
            raise Mismatch("only one side has a loop, which may take many rounds")
        one, other = (
            self.runs[x].snapshot(exits[x], subject.live(x, nodes[x]), starts[x]) for x in SIDES
        )
        states = with_flags_chosen((one, other), self.runs[TARGET])
        steps = procedures[0].opaque(nodes[0]), procedures[1].opaque(nodes[1])
        ends = [nodes[side] == procedures[side].end for side in SIDES]
        if all(ends):
            self._equate(at_end(states, subject.contract, self._frames), guard, "at the end")
        elif steps[0] and steps[1] and steps[0] == steps[1]:
            self._cross(exits, (steps[0], steps[1]), states, guard)
        elif any(ends) or any(steps):
            what = [self._described(side, nodes[side]) for side in SIDES]
            if what[0] == what[1]:
                raise Mismatch(f"{what[0]} has other data, cases or handlers in the rewrite")
            raise Mismatch(f"the target may come to {what[0]} where the rewrite comes to {what[1]}")
        else:
            self._add_edge(exits, Point(nodes, is_cut=True), guard, states)

    def _cross(
        self, exits: Exits, steps: tuple[Opaque, Opaque], states: States, guard: Expr
    ) -> None:
        procedures, step = self._subject.procedures, steps[0]
        onward = [
            x.flow.successors[at] for x, at in zip(procedures, self._nodes(exits), strict=True)
        ]
        if len(onward[0]) != len(onward[1]):
            raise Mismatch(f"`{step.text}` may lead to different places")
        crossing = Crossing(steps, states, self._frames, self._memory)
        self._equate(crossing.equations, guard, f"at `{step.text}`")
        if step.is_call and onward[0] and not steps[1].is_tail_call:
            written = procedures[1].written - (
                set() if self._frames.is_private else procedures[0].written
            )
            excused = unsaved(states[0], procedures[0].written, self._frames)
            if lost := unsaved(states[1], written, self._frames) - excused:
                raise Mismatch(f"the rewrite has lost its caller's {min(lost)} at `{step.text}`")
        named = {each.name for each in variables(crossing.operands)}
        tables = [cases for name, cases in step.tables.items() if name in named]
        after = crossing.after(self._subject.tracked)
        taken = tables[0] if len(tables) == 1 else range(len(onward[0]))
        for pair in dict.fromkeys((onward[0][at], onward[1][at]) for at in taken):
            self._add_edge(exits, Point(pair, is_cut=False), guard, after)

    def _described(self, side: int, node: int) -> str:
        procedure = self._subject.procedures[side]
        return f"`{step.text}`" if (step := procedure.opaque(node)) else procedure.place(node)

    def _add_edge(self, exits: Exits, point: Point, guard: Expr, states: States) -> None:
        if not self._frames.is_private:
            states = _from_new_rsp(states)
        edge = Edge(self.source, exits, point, guard, states, self._context, self.is_plain)
        self.edges.append(edge)

    def _equate(self, equations: Iterable[Equation], guard: Expr, where: str) -> None:
        premises = () if guard is TRUE else (guard,)
        self._require(
            (Obligation(one, other, premises), f"{name} may differ {where}")
            for name, one, other in equations
        )

    def _require(self, rules: Iterable[tuple[Obligation, str]]) -> None:
        new = {each: about for each, about in rules if not each.is_trivial}
        negations = [reduce(and_, each.negation) for each in new]
        for row in self.samples.under(TRUE, negations) if new else ():
            for about in compress(new.values(), row):
                raise Mismatch(about)
        self.rules |= new


def _from_new_rsp(states: States) -> States:
    """Under shared frames, slots are counted from where the target's rsp is now."""
    target, rewrite = states
    base, moved = base_and_offset(target.registers["rsp"])
    kept = rewrite.slots.items() if base is RSP else ()
    slots = {address + -moved: value for address, value in kept if address.base is RSP}
    return Snapshot(target.registers, {}), Snapshot(rewrite.registers, slots)
