"""Runs loops of machine code in a child process, turn by turn, and counts their cycles."""

import marshal
import math
import platform
import signal
import struct
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from statistics import fmean

from stoke.isa.code.encode import encode
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import Feature, Features, host_features
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import FS_BASE, GENERAL, REGISTERS
from stoke.isa.machine.layout import CODE, PAGE_SIZE
from stoke.isa.measure.fragments import Fragment, TimedLoop, fragment

# Our variables lie low, where an instruction reaches them without a register.
_VARIABLES = 0x7000_0000
_NAMES = (*GENERAL, FS_BASE, "iterations", "started", "host rsp", "host fs_base", "mxcsr")
FREE_VARIABLES = range(_VARIABLES + 0x100, _VARIABLES + PAGE_SIZE)

_FAR_FROM_CODE = 0x2000_0000_0000
_SECONDS_TO_HANG = 5
# The quantiles that are averaged, and the one up to which their scatter gives the error.
_UNDISTURBED, _SHARED = (0.05, 0.3, 0.5), (0.02, 0.12, 0.2)
_LFENCE, RDTSC, _SYSCALL, _RET = b"\x0f\xae\xe8", b"\x0f\x31", b"\x0f\x05", b"\xc3"
_LDMXCSR = b"\x0f\xae\x14\x25"  # from an absolute address
# Random bits make denormals all the time, and each costs some cores a hundred cycles.
_DENORMALS_ARE_ZERO = 0x9FC0
_CALL, JNZ, NOP = b"\xe8", b"\x0f\x85", b"\x90"
_ARCH_PRCTL, _SET_FS, _GET_FS = 158, 0x1002, 0x1003
_HOST_SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")


@dataclass
class ProcessImage:
    """The registers with which every sample starts, and the memory with which the first does."""

    registers: dict[str, int]
    contents: list[tuple[int, bytes]] = field(default_factory=list)
    zeroed: list[range] = field(default_factory=list)


@dataclass(frozen=True)
class Effort:
    """Sampling goes on past `least_seconds` until each loop has enough undisturbed `samples`."""

    samples: int
    least_seconds: float
    most_seconds: float


@dataclass(frozen=True)
class Reading:
    """Cycles per call, with its standard error."""

    cycles: float
    error: float
    is_shared: bool = False  # the core, with another hardware thread, throughout


def require_host(features: Features) -> None:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise UnsupportedError("timing needs an x86-64 CPU under Linux")
    if missing := features - host_features():
        raise UnsupportedError(f"this CPU lacks {', '.join(sorted(missing))}")


def run(
    loops: Sequence[TimedLoop], image: ProcessImage, effort: Effort, callees: bytes = b""
) -> tuple[list[Reading], int]:
    """Also returns the core's issue width. Raises `UnsupportedError` if the child fails.

    `callees` is code that the loops may call, and stands at the start of `CODE`. It is then as far
    from them as a shared library is from a program, which costs some cores a few cycles a call.
    """
    origin = _FAR_FROM_CODE if callees else CODE.start
    code, entries = bytearray(), []
    for loop in (*_instruments(), *loops):
        entries.append((origin + len(code), loop.calls))
        code.extend(_warm_up())
        _append_function(code, origin, loop, sets_fs=FS_BASE in image.registers)
    values = image.registers | {"mxcsr": _DENORMALS_ARE_ZERO}
    variables = b"".join(struct.pack("<Q", values.get(name, 0)) for name in _NAMES)
    executable = {CODE.start: callees, origin: bytes(code)}
    contents = [*executable.items(), (_VARIABLES, variables), *image.contents]
    spans = [*image.zeroed, *(range(start, start + len(data)) for start, data in contents)]
    memory = (_whole_pages(spans), contents, [(at, len(each)) for at, each in executable.items()])
    seconds = (effort.least_seconds, effort.most_seconds)
    limit = math.ceil(4 * effort.most_seconds) + _SECONDS_TO_HANG
    job = (*memory, entries, effort.samples, seconds, limit)
    answer = _ask_child(marshal.dumps(job))
    width, is_shared, samples = marshal.loads(answer)
    return [_reading(each, is_shared) for each in samples], width


@cache
def _instruments() -> tuple[TimedLoop, TimedLoop, TimedLoop]:
    """Nothing, a clock of dependent one-cycle additions, and a probe that only fills slots.

    The probe has copies and zeroing idioms by turns: not every core eliminates all of either.
    """
    rax, rcx, edx = (REGISTERS[name] for name in ("rax", "rcx", "edx"))
    clock = [fragment([build("add", rax, rcx)])] * 128
    probe = [fragment([build("mov", rax, rcx), build("xor", edx, edx)])] * 119
    slots = 2 * len(probe) + 1  # the count and the jump back fuse
    return TimedLoop([], 1), TimedLoop(clock, len(clock)), TimedLoop(probe, slots, counter="rbx")


def _reading(samples: list[float], is_shared: bool) -> Reading:
    """Noise only adds time, so this is the mean of a low range of percentiles."""
    cycles, (first, last, reach) = sorted(samples), _SHARED if is_shared else _UNDISTURBED
    low = cycles[int(first * len(cycles)) : int(last * len(cycles)) + 1]
    error = (cycles[int(reach * len(cycles))] - low[0]) / math.sqrt(2 * reach * len(cycles))
    return Reading(fmean(low), error, is_shared)


def _ask_child(job: bytes) -> bytes:
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("child.py"))]
    try:
        child = subprocess.run(command, input=job, capture_output=True, check=False)
    except OSError as error:
        raise UnsupportedError(f"no process could be started: {error}") from None
    if child.returncode == -signal.SIGALRM:
        raise UnsupportedError("the timed code did not finish")
    if child.returncode < 0:
        raise UnsupportedError(f"the timed code was stopped: {signal.strsignal(-child.returncode)}")
    if child.returncode:
        raise UnsupportedError(child.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return child.stdout


def _whole_pages(spans: list[range]) -> list[tuple[int, int]]:
    """The starts and sizes of regions that cover the spans and do not overlap."""
    regions: list[tuple[int, int]] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        start, stop = span.start & -PAGE_SIZE, span.stop + -span.stop % PAGE_SIZE
        if regions and start <= sum(regions[-1]):
            start, size = regions.pop()
            stop = max(stop, start + size)
        regions.append((start, stop - start))
    return regions


@cache
def _warm_up() -> bytes:
    """Calls the function that follows, and then falls into it, so that its second run counts.

    Whatever ran before, if only the interpreter, has pushed the loop out of the micro-op cache,
    and an Intel core takes dozens of iterations to let all of it back in.
    """
    restore = machine_code("pop", "rdi")
    call = _CALL + struct.pack("<i", len(restore))
    return machine_code("push", "rdi") + call + restore


def _append_function(code: bytearray, origin: int, loop: TimedLoop, *, sets_fs: bool) -> None:
    """A C function from a number of iterations to the ticks that they took."""

    def append(fragments: Sequence[Fragment]) -> None:
        for each in fragments:
            code.extend(each(origin + len(code)))

    if loop.untimed:
        code.extend(machine_code("push", "rdi") + loop.untimed + machine_code("pop", "rdi"))
    code.extend(_entry(sets_fs))
    append(loop.before)
    counter = loop.counter or _variable("iterations")
    if loop.counter:
        code.extend(machine_code("mov", counter, _variable("iterations")))
    code.extend(NOP * (-len(code) % 64))
    top = len(code)
    append(loop.body)
    code.extend(machine_code("dec", counter) + JNZ)
    code.extend(struct.pack("<i", top - len(code) - 4))
    append(loop.after)
    code.extend(_exit(sets_fs))


def _variable(name: str) -> Memory:
    return Memory(64, displacement=_VARIABLES + 8 * _NAMES.index(name))


@lru_cache(maxsize=1024)
def machine_code(mnemonic: str, *operands: str | int | Memory) -> bytes:
    typed = (
        REGISTERS[each]
        if isinstance(each, str)
        else Immediate(each)
        if isinstance(each, int)
        else each
        for each in operands
    )
    return encode(Program((build(mnemonic, *typed),)))


def _read_ticks() -> bytes:
    return (
        _LFENCE
        + RDTSC
        + _LFENCE
        + machine_code("shl", "rdx", 32)
        + machine_code("or", "rax", "rdx")
    )


def _arch_prctl(request: int, argument: Memory | int) -> bytes:
    arguments = machine_code("mov", "edi", request) + machine_code("mov", "rsi", argument)
    return arguments + machine_code("mov", "eax", _ARCH_PRCTL) + _SYSCALL


@cache
def _entry(sets_fs: bool) -> bytes:
    steps = [machine_code("push", name) for name in _HOST_SAVED]
    steps += [machine_code("mov", _variable("host rsp"), "rsp")]
    steps += [machine_code("mov", _variable("iterations"), "rdi")]
    steps += [_LDMXCSR, struct.pack("<i", _variable("mxcsr").displacement)]
    if sets_fs:
        steps += [_arch_prctl(_GET_FS, _variable("host fs_base").displacement)]
        steps += [_arch_prctl(_SET_FS, _variable(FS_BASE))]
    steps += [_read_ticks(), machine_code("mov", _variable("started"), "rax")]
    return b"".join([*steps, *(machine_code("mov", name, _variable(name)) for name in GENERAL)])


@cache
def _exit(sets_fs: bool) -> bytes:
    steps = [
        _read_ticks(),
        machine_code("sub", "rax", _variable("started")),
        machine_code("mov", "rbx", "rax"),
    ]
    if sets_fs:
        steps += [_arch_prctl(_SET_FS, _variable("host fs_base"))]
    if Feature.AVX in host_features():  # or the next loop's legacy SSE would pay
        steps += [machine_code("vzeroupper")]
    steps += [machine_code("mov", "rax", "rbx"), machine_code("mov", "rsp", _variable("host rsp"))]
    return b"".join([*steps, *(machine_code("pop", name) for name in reversed(_HOST_SAVED)), _RET])
