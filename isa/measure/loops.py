"""Loops of calls. The code is inlined: `call` and `ret` would take longer than most of it.

Every program gets the same instructions around it. They set the target's inputs before each call
and, for latency, make those inputs wait for the results of the call before. Instructions on
registers disturb least, so they do this where they can; elsewhere `RecordLoops` does.
"""

from collections.abc import Sequence

from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Memory
from stoke.isa.forms.registers import (
    FS_BASE,
    GENERAL,
    REGISTERS,
    VECTOR,
    VEX_VECTOR,
    WIDTHS,
    part_of,
)
from stoke.isa.machine.trace import trace_of
from stoke.isa.measure.calls import values_matter
from stoke.isa.measure.fragments import LOOP_UOPS, TimedLoop, calls_an_iteration, fragment, inlined
from stoke.isa.measure.records import RecordLoops
from stoke.isa.measure.workload import Workload


class Loops:
    def __init__(self, workload: Workload, programs: Sequence[Program]) -> None:
        interface = workload.interface
        self._symbols = workload.image.registers
        self._inputs, self._results = interface.registers, interface.results
        code = [instruction for program in programs for instruction in program]
        used = {name for each in code for name in each.reads | each.writes}
        self._spares = [name for name in GENERAL if name not in {*used, *self._inputs, "rsp"}]
        has_plenty = len(self._spares) > max(len(self._inputs), 1)
        self._counter = self._spares.pop() if has_plenty else None
        self._records = RecordLoops(workload, code, self._counter)

        spare_vectors = _spare_vectors(programs, self._inputs)
        self._sources = {
            name: spare
            for kind, spares in ((GENERAL, self._spares), (VECTOR, spare_vectors))
            for name, spare in zip(filter(kind.__contains__, self._inputs), spares, strict=False)
        }
        self._wide, self._vex = interface.wide_registers, "v" * any(x.form.is_vex for x in code)
        can_copy = workload.is_uniform and len(self._inputs) == interface.setup_uops
        self._copies_inputs = can_copy and len(self._sources) == len(self._inputs)
        has_one_result = len(self._results) == 1 and self._results[0] in GENERAL
        self._feeds_back = (
            can_copy
            and has_one_result
            and set(self._inputs) <= set(GENERAL)
            and not workload.count("watch")
            and "rsp" not in self._inputs
            and not any(values_matter(each) or _has_pointers(each) for each in programs)
        )

    def independent(self, program: Program, *, padded: bool = False) -> tuple[TimedLoop, float]:
        """The loop for throughput, and how many instructions a call it adds to the program.

        `padded` adds as many again, to show what they cost.
        """
        if not self._copies_inputs:
            return self._records.independent(program, padded=padded)
        loop = self._copying(program, times=1 + padded)
        return loop, len(self._inputs) + LOOP_UOPS / loop.calls

    def dependent(self, program: Program) -> TimedLoop:
        """The loop for latency. `lea` feeds the result back, as a copy's time is erratic."""
        if not self._feeds_back:
            return self._records.dependent(program)
        (result,) = self._results
        link = fragment(_link(name, result) for name in sorted(self._inputs, key=result.__eq__))
        calls = calls_an_iteration(program, len(self._inputs))
        return TimedLoop(
            [link, inlined(program, self._symbols)] * calls, calls, counter=self._counter
        )

    def baseline(self) -> TimedLoop:
        """The chain of the loop for latency, without the program."""
        if not self._feeds_back:
            return self._records.baseline()
        calls = calls_an_iteration(Program(()), added=1)
        return TimedLoop([fragment([_link("rax", "rax")])] * calls, calls)

    def _copying(self, program: Program, times: int) -> TimedLoop:
        sources = self._sources
        set_up = fragment(self._copy(name, source) for name, source in sources.items())
        before = fragment(self._copy(source, name) for name, source in sources.items())
        calls = calls_an_iteration(program, len(sources))
        return TimedLoop(
            [*[set_up] * times, inlined(program, self._symbols)] * calls,
            calls,
            [before],
            counter=self._counter,
        )

    def _copy(self, destination: str, source: str) -> Instruction:
        if source in GENERAL:
            return build("mov", REGISTERS[destination], REGISTERS[source])
        width = self._wide.get(destination) or self._wide.get(source, 128)
        return build(f"{self._vex}movaps", part_of(destination, width), part_of(source, width))


def _link(destination: str, source: str) -> Instruction:
    return build("lea", REGISTERS[destination], Memory(0, REGISTERS[source], REGISTERS[source]))


def _spare_vectors(programs: Sequence[Program], inputs: Sequence[str]) -> list[str]:
    """They start with any values, so there are none where a branch or an address could care."""
    taken = set(inputs)
    for program in programs if taken & set(VECTOR) else ():
        if values_matter(program) or _address_inputs(program) & set(VECTOR):
            return []
        taken.update(*(each.reads | each.writes for each in program if each.operands))
    has_all = any(each.is_evex for program in programs for each in program)
    return [name for name in (VECTOR if has_all else VEX_VECTOR) if name not in taken]


def _has_pointers(program: Program) -> bool:
    """Whether an address of this straight-line program comes from an input."""
    return bool((_address_inputs(program) & WIDTHS.keys()) - {"rsp", FS_BASE})


def _address_inputs(program: Program) -> set[str]:
    if not any(each.effect.load or each.effect.store for each in program):
        return set()
    trace = trace_of(program, tuple(range(len(program.instructions))))
    return set[str]().union(*trace.address_inputs)
