"""The simulation, set up for a core and for the way in which a target is called."""

from collections.abc import Callable, Iterable
from ctypes import c_bool, c_int64, c_void_p
from functools import cache
from typing import Any

from stoke.isa.code.contract import Contract
from stoke.isa.code.loop import Loop
from stoke.isa.code.program import Program
from stoke.isa.compiled.library import Library, load_library
from stoke.isa.compiled.struct import Array, address_of, new
from stoke.isa.cost.cpu import Cpu
from stoke.isa.cost.layout import (
    BASES,
    CONSTANT_BASE,
    EARLY,
    NO_REGISTER,
    NO_STORE,
    TICKS,
    Simulation,
)
from stoke.isa.cost.operations import (
    REGISTER_NUMBERS,
    has_extended_rows,
    load_pressure,
    operations_of,
    packed,
    timing_rows,
)
from stoke.isa.forms.registers import GENERAL
from stoke.isa.measure.pattern import call_pattern

_ROUNDS_TO_SETTLE = 6
_ARGUMENTS = {
    "simulate": (c_void_p, c_int64),
    "link_memory": (c_void_p, c_int64),
    "follow_dependencies": (c_void_p, c_int64, c_bool),
    "set_inputs": (c_bool,),
}


def load_simulation(on_compile: Callable[[], None] = lambda: None) -> Library:
    return load_library("stoke.isa.cost.simulate", on_compile)


@cache
def _compiled(name: str) -> Callable[..., Any]:
    return load_simulation().function(name, c_int64, c_void_p, *_ARGUMENTS[name])


class Simulator:
    """Owns a `Simulation`, which one thread at a time may use."""

    def __init__(
        self, cpu: Cpu, target: Program, contract: Contract, loop: Loop | None = None
    ) -> None:
        self._cpu, self._rows = cpu, timing_rows(cpu)
        self.state = state = new(Simulation)
        self._address = address_of(state)
        state.rows = address_of(self._rows)
        state.load_port = int(packed(load_pressure(cpu)))
        for name in ("load_latency", "store_forwarding", "renamed_forwarding", "failed_forwarding"):
            setattr(state, name, round(getattr(cpu, name) * TICKS))
        state.scheduler, state.window = round(cpu.scheduler), round(cpu.window)
        state.op_cache = round(cpu.op_cache * TICKS / (cpu.issue_width * cpu.issue_efficiency))
        state.decode_instruction = round(TICKS / cpu.decode_width)
        state.decode_byte = round(TICKS / cpu.decode_bytes)
        state.least_instructions = state.window
        state.ready[:] = EARLY
        if loop:
            self._run_in(loop)
        else:
            state.call_overhead = round(cpu.call_overhead * TICKS) * target.is_function
            self._call(target, contract)

    def _run_in(self, loop: Loop) -> None:
        """Registers pass from round to round, and so does memory behind a pointer that stays."""
        state, fixed = self.state, set(GENERAL) - loop.varying
        state.feeds[:] = NO_STORE
        for base in map(GENERAL.index, fixed):
            state.feeds[base] = base
        self._rest = operations_of(loop.rest)
        state.rest, state.rest_length = address_of(self._rest), len(self._rest)
        self.link_memory(self._rest)

    def _call(self, target: Program, contract: Contract) -> None:
        state, pattern = self.state, call_pattern(target, contract)
        state.inputs, state.results = _mask(pattern.inputs), _mask(pattern.results)
        state.chained_inputs = _mask(pattern.chained_inputs)
        state.feeds[:] = [base if base > CONSTANT_BASE else NO_STORE for base in range(BASES)]
        for stored, loaded in pattern.feeds.items():
            state.feeds[GENERAL.index(stored)] = GENERAL.index(loaded)

    def load_extended_rows(self) -> None:
        self._rows = timing_rows(self._cpu, is_extended=True)
        self.state.rows = address_of(self._rows)

    def _checked(self, operations: Array) -> tuple[int, int]:
        """Their address and their number, once there is a row for each."""
        if has_extended_rows(operations):
            self.load_extended_rows()
        return address_of(operations), len(operations)

    def simulate(self, operations: Array) -> tuple[float, float]:
        """Cycles a call, chained and independent."""
        _compiled("simulate")(self._address, *self._checked(operations))
        return float(self.state.chained), float(self.state.independent)

    def carried_chain(self, operations: Array) -> float:
        """Cycles a round on a core without limits. `state.ready` then shows how one starts."""
        self.link_memory(operations)
        operations["done"] = self.state.ready[:NO_REGISTER] = 0
        ends = []
        for _ in range(2):
            for _ in range(_ROUNDS_TO_SETTLE):
                self.follow_dependencies(operations, is_chained=True)
            ends.append(operations["done"].clip(min=0))
        return float((ends[1] - ends[0]).max(initial=0)) / (_ROUNDS_TO_SETTLE * TICKS)

    def link_memory(self, operations: Array) -> None:
        _compiled("link_memory")(self._address, *self._checked(operations))

    def follow_dependencies(self, operations: Array, *, is_chained: bool = False) -> None:
        """Advances `state.ready` over one call of linked operations, on a core without limits."""
        _compiled("follow_dependencies")(self._address, *self._checked(operations), is_chained)

    def set_inputs(self, *, is_chained: bool) -> None:
        _compiled("set_inputs")(self._address, is_chained)


def _mask(registers: Iterable[str]) -> int:
    return sum(1 << REGISTER_NUMBERS[name] for name in registers)
