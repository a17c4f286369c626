"""The process in which timed code runs: a job on standard input, samples on standard output.

It is run as a script and imports nothing of ours, so that it starts in a few milliseconds.

A core's other hardware thread, perhaps another tenant's, takes up to half of its issue slots, for
microseconds or for seconds. So each sample stands between two readings of a probe, which shows how
many slots a cycle this thread has. Only samples taken while it had all of them count. If there are
too few of those, all count: the loops take turns, so each has met the same disturbance.
"""

import ctypes
import marshal
import math
import mmap
import os
import resource
import signal
import sys
import time
from bisect import bisect_left, insort
from collections.abc import Callable
from itertools import cycle

_MAP_FIXED_NOREPLACE = 0x100000
_SAMPLE_TICKS = 5000  # about two microseconds
_PROBE_TICKS = 2500
_SAMPLES_A_BATCH = 200
_UNDISTURBED = 0.96  # of the core's width
_NARROWEST_CORE = 4
_FEWEST_KEPT = 16
_RAREST_QUIET = 0.02  # of the samples; fewer are as likely to be flukes of the probe
_FLUKES = 8  # readings of the probe that may be too high

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p


def _map(start: int, size: int) -> None:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED_NOREPLACE
    place, protection = ctypes.c_void_p(start), mmap.PROT_READ | mmap.PROT_WRITE
    if _libc.mmap(place, ctypes.c_size_t(size), protection, flags, -1, ctypes.c_long()) != start:
        sys.exit(f"no memory can be had at {start:#x}")


def _make_executable(start: int, size: int) -> None:
    protection = mmap.PROT_READ | mmap.PROT_EXEC
    if _libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(size), protection):
        sys.exit("this system does not let a process run code that it wrote")


class _Loop:
    def __init__(self, entry: int, calls: int, overhead: int, ticks: int) -> None:
        self._run, self._calls, self._overhead = _function_at(entry), calls, overhead
        self._iterations = 2
        for _ in range(2):
            taken = min(self._run(self._iterations) for _ in range(4)) - overhead
            self._iterations = max(1, round(self._iterations * ticks / max(taken, 1)))

    def ticks_a_call(self) -> float:
        return max(self._run(self._iterations) - self._overhead, 1) / (
            self._iterations * self._calls
        )


def _function_at(entry: int) -> Callable[[int], int]:
    return ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)(entry)


class _Sampler:
    def __init__(self, entries: list[tuple[int, int]], enough: int) -> None:
        (empty, _), clock, probe, *loops = entries
        overhead = min(map(_function_at(empty), [1] * 50))
        self._clock = _Loop(*clock, overhead, _SAMPLE_TICKS)
        self._probe = _Loop(*probe, overhead, _PROBE_TICKS)
        self._loops = [_Loop(*each, overhead, _SAMPLE_TICKS) for each in loops]
        self._enough = enough
        self._slots: list[float] = []  # sorted
        self._samples: list[list[tuple[float, float]]] = [[] for _ in loops]  # slots and cycles

    @property
    def width(self) -> int:
        """The most slots a cycle that were seen, up to the next whole number."""
        return max(math.ceil(self._slots[-_FLUKES] * _UNDISTURBED), _NARROWEST_CORE)

    def take_batch(self) -> float:
        """Returns the share of its samples that were undisturbed."""
        raw, count = [], len(self._loops)
        clock, probe = self._clock.ticks_a_call(), self._probe.ticks_a_call()
        for index in [*range(count)] * math.ceil(_SAMPLES_A_BATCH / count):
            ticks = self._loops[index].ticks_a_call()
            next_probe, next_clock = self._probe.ticks_a_call(), self._clock.ticks_a_call()
            raw.append((index, min(clock, next_clock), max(probe, next_probe), ticks))
            clock, probe = next_clock, next_probe
        # A delayed clock would make its sample look both fast and undisturbed.
        usual = sorted(clock for _, clock, _, _ in raw)[len(raw) // 4]
        taken = [
            (index, min(clock, usual) / probe, ticks / min(clock, usual))
            for index, clock, probe, ticks in raw
        ]
        for index, slots, cycles in taken:
            insort(self._samples[index], (slots, cycles))
            insort(self._slots, slots)
        least = self.width * _UNDISTURBED
        return sum(slots >= least for _, slots, _ in taken) / len(taken)

    @property
    def has_enough(self) -> bool:
        return min(map(self._good, self._samples)) >= self._enough

    def best(self) -> tuple[bool, list[list[float]]]:
        """Whether the core was shared throughout, and the cycles of the samples that count."""
        fewest = max(min(self._enough, _FEWEST_KEPT), _RAREST_QUIET * len(self._samples[0]))
        is_shared = not self.has_enough and min(map(self._good, self._samples)) < fewest
        kept = self._samples if is_shared else [x[-self._good(x) :] for x in self._samples]
        return is_shared, [[cycles for _, cycles in each] for each in kept]

    def _good(self, samples: list[tuple[float, float]]) -> int:
        return len(samples) - bisect_left(samples, (self.width * _UNDISTURBED,))


def _sample(sampler: _Sampler, least_seconds: float, most_seconds: float) -> None:
    cores, start = cycle(sorted(os.sched_getaffinity(0))), time.process_time()
    while True:
        undisturbed, seconds = sampler.take_batch(), time.process_time() - start
        if seconds > most_seconds or (seconds >= least_seconds and sampler.has_enough):
            return
        if undisturbed < 0.1 or seconds < least_seconds:  # another core may be quieter
            os.sched_setaffinity(0, {next(cores)})


def main() -> None:
    regions, contents, code, entries, enough, seconds, limit = marshal.load(sys.stdin.buffer)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # No handler may run on the timed code's stack, and an orphan must not hang for ever.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.alarm(limit)
    for start, size in regions:
        _map(start, size)
    for address, data in contents:
        ctypes.memmove(address, data, len(data))
    for start, size in code:
        _make_executable(start, size)
    sampler = _Sampler(entries, enough)
    _sample(sampler, *seconds)
    sys.stdout.buffer.write(marshal.dumps((sampler.width, *sampler.best())))


if __name__ == "__main__":
    main()
