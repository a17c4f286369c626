"""Runs programs on the real CPU, in a child process that may crash or hang without harm."""

import marshal
import platform
import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from stoke.isa.code.encode import assemble_text
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import FS_BASE, VECTOR
from stoke.isa.machine import harness
from stoke.isa.machine.harness import BODY, CURSOR, HARNESS, RECORD, RECORDS, SAVE, SPARE
from stoke.isa.machine.layout import CODE, PAGE_SIZE
from stoke.isa.machine.state import Outcome, State

_CHILD = Path(__file__).with_name("native_child.py")
_HANDLER = SAVE - 64
_HOST_RSP, _HOST_FS, _STOPPED_AT = SPARE + 8, SPARE + 16, SPARE + 24
_VECTOR_SIZE = 32
_CALLEE_SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")
_ARCH_PRCTL, _ARCH_SET_FS, _ARCH_GET_FS = 158, 0x1002, 0x1003
_RIP_IN_UCONTEXT = 168
_LARGEST_FS_BASE = (1 << 47) - PAGE_SIZE


class NativeError(RuntimeError):
    """The child crashed, hung or was not allowed to set itself up."""


def can_run_natively() -> bool:
    return (sys.platform, platform.machine()) == ("linux", "x86_64")


def run_natively(
    runs: Sequence[tuple[Program, State]], timeout: float = 30
) -> list[Outcome | None]:
    """An outcome for each run, or None where a process cannot have memory at the state's addresses.

    Only pages on which the state has bytes exist: an access elsewhere faults, as does an
    instruction that this CPU lacks. `written` holds just the bytes that changed, and there are no
    `accesses` and no `path`. Without AVX, only the low halves of vector registers are carried.
    """
    images: dict[object, harness.Image] = {}
    jobs, used = [], []
    for program, state in runs:
        surroundings = harness.surroundings(program, state.registers)
        key = (id(program), *surroundings.values())
        if key not in images:
            images[key] = harness.image_of(program, surroundings)
        jobs.append((images[key].code, _pack(state), state.with_constants_of(program).memory))
        used.append(images[key])
    results = _ask_child(jobs, timeout)
    return [
        _outcome(state, image, *result)
        if result and state.registers.get(FS_BASE, 0) < _LARGEST_FS_BASE
        else None
        for (_, state), image, result in zip(runs, used, results, strict=True)
    ]


def _ask_child(
    jobs: list[tuple[bytes, bytes, dict[int, int]]], timeout: float
) -> list[tuple[bytes, int, dict[int, int]] | None]:
    setup = {
        "arena": (CODE.start, len(CODE)),
        "contents": _harness(),
        "entry": HARNESS,
        "handler": _HANDLER,
        "body": BODY,
        "record": RECORDS,
        "stopped_at": _STOPPED_AT,
    }
    command = [sys.executable, "-I", "-S", str(_CHILD)]
    try:
        child = subprocess.run(
            command, input=marshal.dumps((setup, jobs)), capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise NativeError(f"the code did not finish in {timeout} s") from None
    if child.returncode < 0:
        raise NativeError(f"the child was killed: {signal.strsignal(-child.returncode)}")
    if child.returncode:
        raise NativeError(child.stderr.decode().strip().rpartition("\n")[2])
    return list(marshal.loads(child.stdout))


def _pack(state: State) -> bytes:
    vectors = (state.registers.get(name, 0).to_bytes(_VECTOR_SIZE, "little") for name in VECTOR)
    return harness.pack(state.registers) + b"".join(vectors)


def _outcome(
    state: State, image: harness.Image, record: bytes, stopped_at: int, changed: dict[int, int]
) -> Outcome:
    registers = harness.unpack(RECORD.unpack_from(record), state.registers)
    for name, start in zip(VECTOR, range(RECORD.size, len(record), _VECTOR_SIZE), strict=True):
        registers[name] = int.from_bytes(record[start : start + _VECTOR_SIZE], "little")
    return Outcome(registers, changed, faulted=stopped_at != 0 and stopped_at not in image.returns)


@cache
def _harness() -> dict[int, bytes]:
    """A C function that runs `BODY` on the record, and a signal handler that ends the run early."""
    move, prefix, clean_up = (
        ("vmovdqu", "y", "vzeroupper") if _has_avx() else ("movdqu", "x", "nop")
    )
    slots = {
        f"{prefix}mm{n}": f"[rax+{RECORD.size + _VECTOR_SIZE * n}]" for n in range(len(VECTOR))
    }
    enter = [
        *(f"push {name}" for name in _CALLEE_SAVED),
        f"mov rax, rsp; movabs [{_HOST_RSP}], rax",
        f"movabs rsi, {_HOST_FS}; {_arch_prctl(_ARCH_GET_FS)}",
        f"movabs rax, [{RECORDS + harness.FS_OFFSET}]; mov rsi, rax; {_arch_prctl(_ARCH_SET_FS)}",
        f"movabs rax, {RECORDS}",
        *(f"{move} {register}, {slot}" for register, slot in slots.items()),
        harness.LOAD,
    ]
    leave = [
        harness.STORE,
        *(f"{move} {slot}, {register}" for register, slot in slots.items()),
        f"movabs rax, [{_HOST_RSP}]; mov rsp, rax",
        f"movabs rax, [{_HOST_FS}]; mov rsi, rax; {_arch_prctl(_ARCH_SET_FS)}",
        *(f"pop {name}" for name in reversed(_CALLEE_SAVED)),
        f"{clean_up}; ret",
    ]
    handler = [
        f"mov rax, [rdx+{_RIP_IN_UCONTEXT}]; movabs [{_STOPPED_AT}], rax",
        f"movabs rax, {SAVE}; mov [rdx+{_RIP_IN_UCONTEXT}], rax; ret",
    ]
    return {
        HARNESS: harness.then_jump(assemble_text("; ".join(enter)), HARNESS, BODY),
        _HANDLER: assemble_text("; ".join(handler)),
        SAVE: assemble_text("; ".join(leave)),
        CURSOR: RECORDS.to_bytes(8, "little"),
    }


def _arch_prctl(operation: int) -> str:
    return f"mov edi, {operation}; mov eax, {_ARCH_PRCTL}; syscall"


def _has_avx() -> bool:
    from llvmlite import binding  # slow to load

    return bool(binding.get_host_cpu_features()["avx"])
