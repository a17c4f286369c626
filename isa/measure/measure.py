"""Latency and throughput on the real CPU."""

import math
from collections.abc import Sequence
from contextlib import suppress

from stoke.isa.bitvector.expr import FALSE
from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.measure.fragments import TimedLoop
from stoke.isa.measure.kernels import KernelTimer
from stoke.isa.measure.loops import Loops
from stoke.isa.measure.measurement import Figure, Measurement, NotMeasured
from stoke.isa.measure.pattern import call_pattern
from stoke.isa.measure.runner import Effort, Reading, require_host, run
from stoke.isa.measure.workload import workload_for

_SAMPLES = 32
_SAMPLES_OF_ERRATIC_CODE = 256  # branches and memory make one sample differ from the next
_PATIENCE = 10  # how many times as long sampling may go on, while the core is never ours alone

# What differs from one process to the next, and so does not show in one's samples.
_RELATIVE_DRIFT = 0.015
_DRIFT_WITH_BRANCHES = 0.04
_DRIFT_WITH_STORES = 0.08  # a thread beside ours halves the store queue even while it stalls
_ABSOLUTE_DRIFT = 0.01


def measure(
    programs: Sequence[Program], contract: Contract, seed: int = 0, seconds: float = 0.04
) -> list[Measurement] | NotMeasured:
    """Times the target, `programs[0]`, and code that is equivalent to it, on the same inputs.

    It samples for `seconds`, or twice that for branches and memory, and longer while other
    threads disturb it.
    """
    try:
        require_host(frozenset().union(*(program.features for program in programs)))
        if call_pattern(programs[0], contract).is_kernel:
            # One that moves a pointer in its state faults in the end, and needs fresh inputs.
            with suppress(UnsupportedError):
                return KernelTimer(programs[0], contract, seed).time_closely(programs, 4 * seconds)
        return _measure(programs, contract, seed, _effort(programs, seconds))
    except InputError as obstacle:
        return NotMeasured(str(obstacle))


def _effort(programs: Sequence[Program], seconds: float) -> Effort:
    effects = (instruction.effect for program in programs for instruction in program)
    if any(effect.load or effect.store or effect.jumps is not FALSE for effect in effects):
        return Effort(_SAMPLES_OF_ERRATIC_CODE, 2 * seconds, 2 * _PATIENCE * seconds)
    return Effort(_SAMPLES, seconds, _PATIENCE * seconds)


def _measure(
    programs: Sequence[Program], contract: Contract, seed: int, effort: Effort
) -> list[Measurement]:
    workload = workload_for(programs, contract, seed)
    loops = Loops(workload, programs)
    distinct = dict.fromkeys(programs)
    independent = {program: loops.independent(program) for program in distinct}
    timed: dict[tuple[str, Program | None], TimedLoop] = {("baseline", None): loops.baseline()}
    for program in distinct:
        timed["chained", program] = loops.dependent(program)
        timed["free", program] = independent[program][0]
        if not program.has_branches:
            timed["padded", program] = loops.independent(program, padded=True)[0]
    results, width = run(list(timed.values()), workload.image, effort)
    readings = dict(zip(timed, results, strict=True))
    baseline = readings["baseline", None]

    def measurement_of(program: Program) -> Measurement:
        chained, free = readings["chained", program], readings["free", program]
        slots = independent[program][1] / width
        return _measurement(
            _figure(program, chained, baseline.cycles, math.hypot(chained.error, baseline.error)),
            _throughput(program, free, readings.get(("padded", program)), slots),
        )

    return list(map(measurement_of, programs))


def _throughput(program: Program, free: Reading, padded: Reading | None, slots: float) -> Figure:
    """Setting the inputs costs its issue slots, or less if the code leaves slots idle anyway.

    The padded loop shows how much. Code with branches has none, since it would only show noise.
    """
    if padded is None:
        return _figure(program, free, slots, free.error)
    overhead = min(max(padded.cycles - free.cycles, 0), slots)
    return _figure(program, free, overhead, math.hypot(free.error, min(padded.error, slots)))


def _figure(program: Program, reading: Reading, overhead: float, error: float) -> Figure:
    cycles = max(reading.cycles - overhead, 0.0)
    drift = cycles * _relative_drift(program) + _ABSOLUTE_DRIFT
    return Figure(cycles, drift + 2 * error, reading.is_shared)


def _relative_drift(program: Program) -> float:
    if any(instruction.effect.store for instruction in program):
        return _DRIFT_WITH_STORES
    return _DRIFT_WITH_BRANCHES if program.has_branches else _RELATIVE_DRIFT


def _measurement(latency: Figure, throughput: Figure) -> Measurement:
    """Dependent calls cannot be faster than independent ones: the baseline hid the difference."""
    return Measurement(max(latency, throughput, key=lambda each: each.cycles), throughput)
