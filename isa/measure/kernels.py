"""Times long kernels as they will run: a function is called, with its pushes and pops.

In the loop for latency each call takes up what the last one left. In the loop for throughput
several states take turns.
"""

import math
import random
import struct
from collections.abc import Iterator, Sequence

from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.isa.forms.operands import Memory
from stoke.isa.forms.registers import FS_BASE, GENERAL, REGISTERS, VECTOR, part_of
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.layout import CODE, PAGE_SIZE, STACK, SYMBOLS
from stoke.isa.machine.state import State
from stoke.isa.measure.fragments import Fragment, Loop, inlined
from stoke.isa.measure.measurement import Figure, Measurement, NotMeasured
from stoke.isa.measure.pattern import call_pattern
from stoke.isa.measure.runner import (
    ITERATIONS,
    Effort,
    ProcessImage,
    Reading,
    machine_code,
    require_host,
    run,
)
from stoke.isa.measure.workload import image_for, runs_of

_STATES = 8
_LINE = 64
_ARENA = 0x6000_0000  # of the buffers; low, so that an instruction can hold their addresses
_MARGIN = 1 << 16  # is mapped around data, since an index may differ from one call to the next
_INPUTS = _ARENA - PAGE_SIZE - 1024  # where each call finds the values of its other registers
_SAMPLE_TICKS = 30_000  # so that filling the pipeline is a small part of a sample
_FINAL_ROUNDS = 200
_PATIENCE = 4  # how many times as long sampling may go on, while the core is never ours alone
_SECONDS_A_ROUND = 60e-6
_DRIFT = 0.015  # from one process to the next
_MOST_INSTRUCTIONS = 100_000  # in one process


class KernelTimer:
    """Times rewrites of one target. They run in a child process, so a crash does no harm."""

    def __init__(self, target: Program, contract: Contract, seed: int = 0) -> None:
        self._target, self._contract = target, contract
        self._pattern = pattern = call_pattern(target, contract)
        rng = random.Random(seed)
        divides = any(each.mnemonic in ("div", "idiv") for each in target)
        if pattern.has_computed_addresses or divides:
            (self._state,) = generate_cases(target, contract, 1, seed)
        else:
            registers = {name: rng.getrandbits(64) for name in (*GENERAL, *VECTOR)}
            # The stack grows down from the end of a page, and the buffers up from the start of
            # one, so that a load is seldom mistaken for a store that is 4 KiB away.
            rsp = STACK.start + (1 << 30) - 2 * _LINE - 8 * target.is_function
            self._state = State(registers | {"rsp": rsp, FS_BASE: SYMBOLS.stop})

        reach = pattern.buffers.values()
        self._stride = (
            -(-max([1, *(each.stop - (each.start & -_LINE) for each in reach)]) // _LINE) * _LINE
        )
        self._pointers, end = {}, _ARENA
        for name in sorted(pattern.buffers, key=pattern.outputs.__contains__, reverse=True):
            self._pointers[name] = end - pattern.buffers[name].start // _LINE * _LINE
            end += self._stride * (_STATES if name in pattern.outputs else 1)
        self._contents = [(_ARENA, rng.randbytes(end - _ARENA + _LINE)), *self._case_contents()]

    def time(
        self, programs: Sequence[Program], rounds: int = 20
    ) -> list[Measurement | NotMeasured]:
        """Each program is sampled at least `rounds` times, and all take turns."""
        if sum(len(each.instructions) for each in programs) <= _MOST_INSTRUCTIONS:
            seconds = _PATIENCE * rounds * len(programs) * _SECONDS_A_ROUND
            try:
                return [*self._time(programs, Effort(rounds, 0, seconds, _SAMPLE_TICKS))]
            except InputError as obstacle:
                if len(programs) == 1:
                    return [NotMeasured(str(obstacle))]
        half = len(programs) // 2
        return self.time(programs[:half], rounds) + self.time(programs[half:], rounds)

    def time_closely(self, programs: Sequence[Program], seconds: float) -> list[Measurement]:
        """For a final figure. Raises `InputError` if any of them cannot be timed."""
        effort = Effort(_FINAL_ROUNDS, seconds, _PATIENCE * seconds, _SAMPLE_TICKS)
        return self._time(programs, effort)

    def _time(self, programs: Sequence[Program], effort: Effort) -> list[Measurement]:
        if not programs:
            return []
        require_host(frozenset().union(*(program.features for program in programs)))
        image = self._image(programs)
        callees, loops = bytearray(), []
        for program in programs:
            code = inlined(program, image.registers)
            if self._target.is_function:
                entry = CODE.start + len(callees)
                callees += code(entry) + machine_code("ret")
                callees += bytes(-len(callees) % _LINE)
                code = _call_to(entry)
            loops += [self._loop(code, is_chained=each) for each in (True, False)]
        readings, _ = run(loops, image, effort, bytes(callees))
        figures = list(map(_figure, readings))
        return list(map(Measurement, figures[::2], figures[1::2]))

    def _case_contents(self) -> Iterator[tuple[int, bytes]]:
        """The inputs in registers, and what a test case has behind the pointers that moved."""
        registers, memory = self._state.registers, self._state.memory
        for name in self._pattern.inputs:
            yield _input(name, 64).displacement, registers[name].to_bytes(32, "little")
        for name, offsets in self._pattern.buffers.items() if memory else ():
            data = bytes(memory.get(registers[name] + offset, 0) for offset in offsets)
            for state in range(_STATES if name in self._pattern.outputs else 1):
                yield self._pointers[name] + offsets.start + state * self._stride, data

    def _image(self, programs: Sequence[Program]) -> ProcessImage:
        data = [*runs_of(self._state.memory), *self._contents]
        margins = [range(at - _MARGIN, at + len(each) + _MARGIN) for at, each in data]
        image = image_for([self._target, *programs], self._state, data)
        image.zeroed += margins
        image.registers["rsp"] += 8 * self._target.is_function  # for the return address
        return image

    def _loop(self, code: Fragment, *, is_chained: bool) -> Loop:
        saved = (each.location for each in self._contract.preserved if each.width == 64)
        counter = next((name for name in saved if name in GENERAL and name != "rsp"), None)
        if counter in self._pattern.inputs:
            counter = None
        first, set_up = (
            b"".join(self._set_inputs(counter, is_chained=is_chained, is_first=each))
            for each in (True, False)
        )
        return Loop([lambda _: set_up, code], 1, before=[lambda _: first], counter=counter)

    def _set_inputs(
        self, counter: str | None, *, is_chained: bool, is_first: bool
    ) -> Iterator[bytes]:
        pattern = self._pattern
        chained = pattern.chained_inputs if is_chained and not is_first else ()
        waiting_pointers = [name for name in chained if name in pattern.buffers]
        for name in sorted(chained, key=pattern.results.__contains__):
            if name in waiting_pointers or name not in pattern.results:
                yield self._copy(name, min(pattern.results, key=lambda r: r[0] != name[0]))
        for name in pattern.inputs:
            if name in waiting_pointers:
                yield machine_code("and", name, 0) + machine_code("add", name, self._pointers[name])
            elif name in pattern.buffers:
                yield self._point(name, counter, is_chained=is_chained)
            elif name not in chained:
                yield self._load(name)
        if not self._target.is_function:  # a snippet may move it
            yield machine_code("mov", "rsp", self._state.registers["rsp"])

    def _point(self, name: str, counter: str | None, *, is_chained: bool) -> bytes:
        """Sets a pointer to the buffer whose turn it is."""
        start, turns, phase = self._pointers[name], 1, 0
        if not is_chained and name in self._pattern.outputs:
            turns = _STATES
        for stored, loaded in self._pattern.feeds.items() if is_chained else ():
            if stored != loaded and name in (stored, loaded):
                start, turns, phase = self._pointers[stored], 2, name == loaded
        if turns == 1:
            return machine_code("mov", name, start)
        steps = [
            machine_code("mov", name, counter or ITERATIONS),
            machine_code("not", name) * phase,
            machine_code("and", name, turns - 1),
            machine_code("imul", name, name, self._stride),
            machine_code("add", name, start),
        ]
        return b"".join(steps)

    def _load(self, name: str) -> bytes:
        if name in GENERAL:
            return machine_code("mov", name, _input(name, 64))
        register = self._vector(name)
        return machine_code(self._mnemonic("movups"), register, _input(name, _width(register)))

    def _copy(self, destination: str, source: str) -> bytes:
        names = (destination, source)
        if set(names) <= set(GENERAL):
            return machine_code("mov", *names)
        if set(names) <= set(VECTOR):
            width = _width(self._vector(destination))
            return machine_code(self._mnemonic("movaps"), *(part_of(x, width).name for x in names))
        return machine_code(self._mnemonic("movq"), *(x.replace("ymm", "xmm") for x in names))

    def _vector(self, name: str) -> str:
        is_wide = any(name in each.wide_registers for each in self._target)
        return part_of(name, 256 if is_wide else 128).name

    def _mnemonic(self, legacy: str) -> str:
        """Legacy SSE must not meet AVX."""
        return "v" * any(each.form.is_vex for each in self._target) + legacy


def _width(register: str) -> int:
    return REGISTERS[register].width


def _input(name: str, width: int) -> Memory:
    return Memory(width, displacement=_INPUTS + 32 * (*GENERAL, *VECTOR).index(name))


def _call_to(entry: int) -> Fragment:
    return lambda address: struct.pack("<Bi", 0xE8, entry - address - 5)


def _figure(reading: Reading) -> Figure:
    noise = math.hypot(reading.error, reading.cycles * reading.disturbance)
    return Figure(reading.cycles, _DRIFT * reading.cycles + 2 * noise)
