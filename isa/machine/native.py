"""Runs programs on the real CPU, in a child process that may crash or hang without harm."""

import marshal
import platform
import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from stoke.isa.code.encode import assemble_text, encode_instruction
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.forms.features import Feature, host_features
from stoke.isa.forms.operands import Memory
from stoke.isa.forms.registers import (
    FS_BASE,
    MASKS,
    REGISTERS,
    VECTOR,
    VEX_VECTOR,
    Register,
    part_of,
)
from stoke.isa.machine import harness
from stoke.isa.machine.harness import BODY, CURSOR, HARNESS, RECORD, RECORDS, SAVE, SPARE
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.layout import CODE, PAGE_SIZE
from stoke.isa.machine.state import Outcome, State

_CHILD = Path(__file__).with_name("native_child.py")
_HANDLER = SAVE - 64
_HOST_RSP, _HOST_FS, _STOPPED_AT = SPARE + 8, SPARE + 16, SPARE + 24
_SLOT_SIZE = 64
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
    `accesses` and no `path`. What this CPU's registers are too narrow for is the interpreter's.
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
        _outcome(program, state, image, *result)
        if result and state.registers.get(FS_BASE, 0) < _LARGEST_FS_BASE
        else None
        for (program, state), image, result in zip(runs, used, results, strict=True)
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
    values = (state.registers.get(register.location, 0) for register in _carried())
    return harness.pack(state.registers) + b"".join(
        x.to_bytes(_SLOT_SIZE, "little") for x in values
    )


def _outcome(
    program: Program,
    state: State,
    image: harness.Image,
    record: bytes,
    stopped_at: int,
    changed: dict[int, int],
) -> Outcome:
    is_narrow = program.has_vectors and Feature.AVX512BW not in host_features()
    rest = state.registers | (interpret(program, state).registers if is_narrow else {})
    registers = harness.unpack(RECORD.unpack_from(record), rest)
    for register, start in _carried().items():
        found = int.from_bytes(record[start : start + register.width // 8], "little")
        registers[register.location] = rest.get(register.location, 0) & ~register.mask | found
    return Outcome(registers, changed, faulted=stopped_at != 0 and stopped_at not in image.returns)


@cache
def _harness() -> dict[int, bytes]:
    """A C function that runs `BODY` on the record, and a signal handler that ends the run early."""
    has_avx = Feature.AVX in host_features()
    loads, stores = [], []
    for register, offset in _carried().items():
        move = "kmovq" if register.location in MASKS else "v" * has_avx + "movups"
        slot = Memory(register.width, REGISTERS["rax"], displacement=offset)
        loads.append(encode_instruction(build(move, register, slot)))
        stores.append(encode_instruction(build(move, slot, register)))
    enter = [
        *(f"push {name}" for name in _CALLEE_SAVED),
        f"mov rax, rsp; movabs [{_HOST_RSP}], rax",
        f"movabs rsi, {_HOST_FS}; {_arch_prctl(_ARCH_GET_FS)}",
        f"movabs rax, [{RECORDS + harness.FS_OFFSET}]; mov rsi, rax; {_arch_prctl(_ARCH_SET_FS)}",
        f"movabs rax, {RECORDS}",
    ]
    leave = [
        f"movabs rax, [{_HOST_RSP}]; mov rsp, rax",
        f"movabs rax, [{_HOST_FS}]; mov rsi, rax; {_arch_prctl(_ARCH_SET_FS)}",
        *(f"pop {name}" for name in reversed(_CALLEE_SAVED)),
        "vzeroupper; ret" if has_avx else "ret",
    ]
    handler = [
        f"mov rax, [rdx+{_RIP_IN_UCONTEXT}]; movabs [{_STOPPED_AT}], rax",
        f"movabs rax, {SAVE}; mov [rdx+{_RIP_IN_UCONTEXT}], rax; ret",
    ]
    before = b"".join([assemble_text("; ".join(enter)), *loads, assemble_text(harness.LOAD)])
    return {
        HARNESS: harness.then_jump(before, HARNESS, BODY),
        _HANDLER: assemble_text("; ".join(handler)),
        SAVE: b"".join([assemble_text(harness.STORE), *stores, assemble_text("; ".join(leave))]),
        CURSOR: RECORDS.to_bytes(8, "little"),
    }


def _arch_prctl(operation: int) -> str:
    return f"mov edi, {operation}; mov eax, {_ARCH_PRCTL}; syscall"


@cache
def _carried() -> dict[Register, int]:
    """The vector and mask registers of this CPU, with their offsets in a record."""
    if Feature.AVX512BW in host_features():
        registers = [REGISTERS[name] for name in (*VECTOR, *MASKS)]
    else:
        width = 256 if Feature.AVX in host_features() else 128
        registers = [part_of(name, width) for name in VEX_VECTOR]
    return {each: RECORD.size + _SLOT_SIZE * number for number, each in enumerate(registers)}
