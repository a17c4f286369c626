"""Times long kernels as they will run: a function is called, with its pushes and pops.

For latency each call takes up what the last one left. For throughput several states take turns.
"""

import random
from collections.abc import Iterator, Sequence

from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.isa.forms.registers import ALL_REGISTERS, FS_BASE
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.layout import CODE, STACK, SYMBOLS
from stoke.isa.machine.state import State
from stoke.isa.measure.caller import ARENA, STATES, Caller, variable
from stoke.isa.measure.fragments import Fragment, inlined
from stoke.isa.measure.measurement import Figure, Measurement, NotMeasured
from stoke.isa.measure.pattern import call_pattern
from stoke.isa.measure.runner import Effort, Reading, machine_code, require_host, run
from stoke.isa.measure.workload import image_for, runs_of

# The stack grows down from the end of a page, and the buffers up from the start of one, so that a
# load is seldom mistaken for a store that is a multiple of 4 KiB away.
_RSP = STACK.start + (1 << 30) - 128
_MARGIN = 1 << 16  # is mapped around data, since an index may differ from one call to the next
_CODE_ALIGNMENT = 64
# The instructions in a sample: so many that filling the pipeline is a small part of it.
_QUICK_SAMPLE, _FINAL_SAMPLE = 1 << 14, 1 << 16
_MOST_CALLS = 256
_FINAL_ROUNDS = 100
_PATIENCE = 4  # how many times as long sampling may go on, while the core is never ours alone
_SECONDS_A_ROUND = 50e-6
_DRIFT = 0.01  # from one process to the next
_MOST_INSTRUCTIONS = 100_000  # in one process


class KernelTimer:
    """Times rewrites of one target. They run in a child process, so a crash does no harm."""

    def __init__(self, target: Program, contract: Contract, seed: int = 0) -> None:
        self._target, self._pattern = target, call_pattern(target, contract)
        rng, return_address = random.Random(seed), 8 * target.is_function
        divides = any(each.mnemonic in ("div", "idiv") for each in target)
        if self._pattern.has_computed_addresses or divides:
            (case,) = generate_cases(target, contract, 1, seed)
        else:  # any values will do, and these are much quicker to find
            registers = {name: rng.getrandbits(64) for name in ALL_REGISTERS}
            case = State(registers | {"rsp": _RSP - return_address, FS_BASE: SYMBOLS.stop})
        rsp = case.registers["rsp"] + return_address
        self._state = State(case.registers | {"rsp": rsp}, case.memory)
        self._caller = Caller(target, contract, rsp)
        self._data = [(ARENA, rng.randbytes(self._caller.size)), *self._inputs()]

    def time(
        self, programs: Sequence[Program], rounds: int = 20
    ) -> list[Measurement | NotMeasured]:
        """The programs take turns, until each has `rounds` undisturbed samples."""
        if len(programs) < 2 or sum(len(p.instructions) for p in programs) <= _MOST_INSTRUCTIONS:
            seconds = _PATIENCE * rounds * len(programs) * _SECONDS_A_ROUND
            try:
                return [*self._time(programs, Effort(rounds, 0, seconds), _QUICK_SAMPLE)]
            except InputError as obstacle:
                if len(programs) == 1:
                    return [NotMeasured(str(obstacle))]
        half = len(programs) // 2
        return self.time(programs[:half], rounds) + self.time(programs[half:], rounds)

    def time_closely(self, programs: Sequence[Program], seconds: float) -> list[Measurement]:
        """For a final figure. Raises `InputError` if any of them cannot be timed."""
        return self._time(
            programs, Effort(_FINAL_ROUNDS, seconds, _PATIENCE * seconds), _FINAL_SAMPLE
        )

    def _time(self, programs: Sequence[Program], effort: Effort, sample: int) -> list[Measurement]:
        if not programs:
            return []
        calls = min(
            (1 + sample // STATES // (self._target.instruction_count + 1)) * STATES, _MOST_CALLS
        )
        require_host(frozenset().union(*(program.features for program in programs)))
        image = image_for([self._target, *programs], self._state, list(self._data))
        image.zeroed += [range(at - _MARGIN, at + len(data) + _MARGIN) for at, data in self._data]
        callees, loops = bytearray(), []
        for program in programs:
            body = inlined(program, image.registers)
            code: Fragment | int = body
            if self._target.is_function:
                code = CODE.start + len(callees)
                callees += body(code) + machine_code("ret")
                callees += bytes(-len(callees) % _CODE_ALIGNMENT)
            loops += [self._caller.loop(code, calls, is_chained=each) for each in (True, False)]
        figures = list(map(figure_of, run(loops, image, effort, bytes(callees))[0]))
        return list(map(Measurement, figures[::2], figures[1::2]))

    def _inputs(self) -> Iterator[tuple[int, bytes]]:
        """The test case's memory and registers, and what it has behind the pointers that moved."""
        registers, memory, caller = self._state.registers, self._state.memory, self._caller
        yield from runs_of(memory)
        for name in self._pattern.inputs:
            yield variable(name).displacement, registers[name].to_bytes(64, "little")
        for name, offsets in self._pattern.buffers.items() if memory else ():
            data = bytes(memory.get(registers[name] + offset, 0) for offset in offsets)
            for state in range(STATES if name in self._pattern.outputs else 1):
                yield caller.pointers[name] + offsets.start + state * caller.stride, data


def figure_of(reading: Reading) -> Figure:
    return Figure(reading.cycles, _DRIFT * reading.cycles + 2 * reading.error, reading.is_shared)
