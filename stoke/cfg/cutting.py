"""A function's regions, and the terms under which each may be replaced."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from stoke.cfg.graph import Cfg
from stoke.cfg.liveness import EVERY_REGISTER, EVERY_VECTOR, live_before
from stoke.cfg.spans import Spans
from stoke.cfg.stack import is_shared
from stoke.isa.code.abi import SYSV
from stoke.isa.code.contract import Contract, MemoryModel
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import FLAGS, REGISTERS, VECTOR, part_of
from stoke.isa.ir.liveness import EVERYTHING, Live, rounded

_ROUNDS_OF_A_LOOP = 8.0  # a guess, for sharing out the budget
_DEEPEST = 4


@dataclass(frozen=True)
class Region:
    """`writable` is all that a rewrite may change, even for a moment: an unwinder may look.

    One whose program has branches is a loop to unroll, and has other regions within it.
    """

    steps: range
    depth: int  # of the loops around it
    program: Program
    contract: Contract
    writable: frozenset[str]
    has_atomic_slots: bool  # perhaps: a proof leaves the order of accesses to the stack free

    @property
    def weight(self) -> float:
        return len(self.steps) * _ROUNDS_OF_A_LOOP ** min(self.depth, _DEEPEST)

    @property
    def priority(self) -> tuple[bool, int, int]:
        return len(self.steps) > 1, self.depth, len(self.steps)


def cut(cfg: Cfg, whole: Contract) -> Iterator[Region]:
    """`whole` is the function's contract."""
    live = live_before(cfg, _live_on_return(cfg, whole))
    loops, spans = cfg.flow.loops, Spans(cfg)
    has_atomic_slots = whole.memory is MemoryModel.ORDERED and is_shared(cfg.steps)
    is_entered_once = not cfg.flow.predecessors[0]
    unsaved = {each.location for each in whole.abi.callee_saved} - _pushed(cfg)

    def region(steps: range, deepest: int) -> Region:
        program = cfg.program_of(steps)
        assert program is not None
        after = live[steps.stop]
        writable = _writable(program, after, unsaved)
        spared = (name for name in EVERY_REGISTER if name not in writable and name not in after)
        contract = replace(
            whole,
            results=tuple(part_of(n, after[n]) for n in EVERYTHING if n in after and n != "rsp"),
            preserved=tuple(REGISTERS[name] for name in dict.fromkeys([*spared, "rsp"])),
            is_function=False,
            signature=None,
            abi=replace(whole.abi, red_zone=SYSV.red_zone),  # what is below rsp may be in use
            assumptions=whole.assumptions if is_entered_once and not steps.start else (),
        )
        depth = sum(deepest in each.body for each in loops)
        return Region(steps, depth, program, contract, writable, has_atomic_slots)

    yield from (region(steps, steps.start) for steps in spans.straight())
    taken: set[int] = set()
    for loop in loops:
        if (steps := spans.around(loop)) and taken.isdisjoint(steps):
            taken.update(steps)
            yield region(steps, loop.header)


def _live_on_return(cfg: Cfg, whole: Contract) -> Live:
    """Without a signature, a function that names a wide vector may return one on any path."""
    live = {at: rounded(at, bits.bit_length()) for at, bits in whole.live_out.items()}
    if whole.signature is None and any(re.search("[yz]mm", x.raw.op_str) for x in cfg.steps):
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
