"""Runs a whole procedure in Unicorn, for millions of rounds if need be. Callees are made up.

Memory is mapped as it is touched. What Unicorn cannot run is run by our own semantics.
"""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate

import numpy as np
import unicorn
from unicorn import x86_const

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.code.contract import STACK_SIZE
from stoke.isa.code.encode import assemble_text, encode_each
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Label
from stoke.isa.forms.registers import FLAGS, FS_BASE, GENERAL, REGISTERS, WIDTHS
from stoke.isa.ir.liveness import EVERYTHING
from stoke.isa.machine import harness
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.layout import CODE, PAGE_SIZE, STACK, can_hold_data
from stoke.isa.machine.state import Access, State, constants_of
from stoke.isa.machine.unicorn import Emulator
from stoke.validate.induction.procedure import Opaque, Procedure, is_idle
from stoke.validate.verdict import Meter

ENTRY_RSP = STACK.start + len(STACK) // 2 - 8  # the return address ends a chunk
DEAD_STACK = range(ENTRY_RSP - STACK_SIZE, ENTRY_RSP + 8)
PERIOD = 251  # of memory that has no pattern: each byte is its address modulo this

_SHORT_CHUNK, _LONG_CHUNK, _MOST_CHUNKS = 1 << 14, 1 << 20, 150
_SLICE = 2_000_000  # instructions between two looks at the budget
_SHORT_HALTS, _LONG_HALTS, _MOST_STOPS = 300, 5000, 48
_WORK_A_HALT, _STEPS_A_UNIT = 100, 40
# Nothing that we model sees the MMX registers, and these leave the flags alone.
_START = "mov eax, 1; movq mm1, rax; pxor mm0, mm0; hlt"
_COUNT, _READ_COUNT = "paddq mm0, mm1", "movq rax, mm0; hlt"
_ROOM_TO_COUNT = build("mov", REGISTERS["rax"], REGISTERS["rax"])


@dataclass(frozen=True)
class Trial:
    """`pattern` fills all memory, over and over. `seed` decides what callees return.

    `junk` decides what the ABI leaves undefined. A callee inverts the bytes in `flips`, by the
    number of its stop.
    """

    registers: Mapping[str, int]
    pattern: bytes = b""
    seed: int = 0
    junk: int = 0
    flips: Mapping[int, frozenset[int]] = field(default_factory=dict)

    def initial(self, start: int, size: int) -> bytes:
        pattern = self.pattern or bytes(range(PERIOD))
        pattern = random.Random(self.junk).randbytes(PERIOD) if start in DEAD_STACK else pattern
        first = start % len(pattern)
        return (pattern * (size // len(pattern) + 2))[first : first + size]

    def result(self, stop: int) -> int:
        rng = random.Random(f"{self.seed} {stop}")
        return rng.choice((0, 1, rng.randrange(16), rng.getrandbits(32), self.registers[FS_BASE]))


@dataclass
class Stop:
    """At an opaque step, or without one at the end. `accesses` are those since the last stop."""

    step: Opaque | None
    registers: dict[str, int]
    operands: list[int]
    memory: dict[int, bytes]  # the chunks that have changed, but for dead stack
    accesses: list[Access]
    rounds: int


@dataclass
class History:
    """Of one run. Unless it has ended or faulted, it was broken off after its last stop."""

    stops: list[Stop] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)  # since then
    has_faulted: bool = False
    stray: int | None = None  # the address at which it did, if no process could have memory there

    @property
    def has_ended(self) -> bool:
        return bool(self.stops) and not (self.stops[-1].step and self.stops[-1].step.successors)


class Runner(Emulator):
    """`symbols` has the address of each. A round is one of an outermost loop."""

    def __init__(self, procedure: Procedure, symbols: Mapping[str, int], spend: Meter) -> None:
        super().__init__()
        self._procedure, self._symbols, self._spend = procedure, symbols, spend
        self._fixed = constants_of(procedure.modelled, symbols) | dict(self._cases())
        self._chunks: dict[int, bytes] = {}
        self._named = [name for name in EVERYTHING if name in procedure.used or name in GENERAL]
        self._load()

    def follow(self, trial: Trial, steps: int, *, is_traced: bool) -> History:
        """For at most so many steps between two halts. Only if it `is_traced` are accesses kept."""
        self._trial, self._history = trial, History()
        self._size = _SHORT_CHUNK if is_traced else _LONG_CHUNK
        self._uc.context_restore(self._clean)
        self._uc.emu_start(self._snippets[_START], 0)
        self._set_all({name: trial.registers[name] for name in self._named})
        self._uc.reg_write(x86_const.UC_X86_REG_FS_BASE, trial.registers[FS_BASE])
        watched = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
        hook = self._uc.hook_add(watched, self._on_access) if is_traced else None
        self._uc.ctl_flush_tb()  # a hook is compiled into the code
        try:
            self._run_all(steps, is_traced=is_traced)
        finally:
            if hook is not None:
                self._uc.hook_del(hook)
            for start in list(self._chunks):
                self._uc.mem_unmap(start, len(self._chunks.pop(start)))
        return self._history

    def _cases(self) -> Iterator[tuple[int, int]]:
        """A jump table holds its own indices, which a dispatch then finds again."""
        for step in self._procedure.opaques:
            for name, cases in step.tables.items():
                data = np.arange(len(cases), dtype="<u4").tobytes()
                yield from enumerate(data, self._symbols[name]) if name in self._symbols else ()

    def _load(self) -> None:
        nodes, counted = (
            self._procedure.nodes,
            {each.header for each in self._procedure.outer_loops},
        )
        places = list(accumulate((1 + (at in counted) for at in range(len(nodes))), initial=0))
        code: list[Instruction] = []
        for at, node in enumerate(nodes):
            can_run = at in self._procedure.rank or is_idle(node)
            runnable = node if isinstance(node, Instruction) and can_run else build("nop")
            label = runnable.label and Label(places[runnable.label.index])
            code += [_ROOM_TO_COUNT] * (at in counted)
            code.append(replace(runnable, operands=(label,)) if label else runnable)
        pieces = [*encode_each(Program(tuple(code)), harness.BODY, self._symbols), harness.HALT]
        starts = list(accumulate(map(len, pieces), initial=harness.BODY))
        self._starts = [starts[each] for each in places]
        self._halts = {starts[-2]: len(nodes)}
        for at, node in enumerate(nodes):
            own = places[at + 1] - 1
            if at in counted:
                pieces[own - 1] = _assembled(_COUNT)
            if (
                isinstance(node, Opaque)
                or node.mnemonic == "ret"
                or self._steps_around(node, pieces[own])
            ):
                self._halts[starts[own]], pieces[own] = at, harness.HALT * len(pieces[own])
        self._write(harness.BODY, b"".join(pieces))
        self._snippets = {_START: harness.HARNESS, _READ_COUNT: harness.SAVE}
        for text, address in self._snippets.items():
            self._write(address, _assembled(text))

    def _run_all(self, steps: int, *, is_traced: bool) -> None:
        address, left = self._starts[0], steps
        for _ in range(_SHORT_HALTS if is_traced else _LONG_HALTS):
            self._spend(_WORK_A_HALT)
            try:
                self._uc.emu_start(address, 0, count=min(left, _SLICE))
            except unicorn.UcError:
                self._history.has_faulted = len(self._chunks) < _MOST_CHUNKS
                return
            address = self._uc.reg_read(x86_const.UC_X86_REG_RIP)
            if (at := self._halts.get(address - len(harness.HALT))) is None:
                self._spend(min(left, _SLICE) // _STEPS_A_UNIT)
                if (left := left - _SLICE) <= 0:
                    return
            elif (after := self._take_over(at, is_traced=is_traced)) is None:
                return
            else:
                address = self._starts[after]

    def _take_over(self, at: int, *, is_traced: bool) -> int | None:
        """The node with which Unicorn goes on, if any."""
        node = self._procedure.nodes[at] if at < self._procedure.end else None
        if isinstance(node, Instruction) and node.mnemonic != "ret":
            return at + 1 if self._interpret(node, is_traced=is_traced) else None
        registers = self._get_all(self._named)
        step, history = self._procedure.opaque(at), self._history
        operands = evaluator(step.operands)(registers) if step else []
        if step and step.tables:
            tables = ((self._symbols.get(name, 0), cases) for name, cases in step.tables.items())
            found = (
                x[operands[0] - start] for start, x in tables if 0 <= operands[0] - start < len(x)
            )
            return next((step.successors[each] for each in found), None)
        history.stops.append(
            Stop(step, registers, operands, dict(self._changes()), history.accesses, self._rounds())
        )
        history.accesses = []
        if not (step and step.successors and step.may_call) or len(history.stops) == _MOST_STOPS:
            return None
        self._call(step, len(history.stops) - 1)
        return step.successors[0]

    def _call(self, step: Opaque, number: int) -> None:
        trial = self._trial
        junk = random.Random(f"{trial.junk} {number}")
        lost = [x for x in self._named if step.is_call and x in step.may_write | step.overwrites]
        self._set_all({name: junk.getrandbits(WIDTHS[name]) for name in lost})
        self._set("rax", trial.result(number))
        for address in trial.flips.get(number, ()):
            if self._map(address):
                self._uc.mem_write(address, bytes([~self._uc.mem_read(address, 1)[0] & 0xFF]))

    def _interpret(self, instruction: Instruction, *, is_traced: bool) -> bool:
        names = instruction.reads.intersection(EVERYTHING)
        registers = {**self._trial.registers, **self._get_all([*names, *FLAGS])}
        effect, memory = instruction.effect, dict[int, int]()
        for transfer in filter(None, (effect.load, effect.store)):
            (start,) = evaluator([transfer.address])(registers)
            if not (self._map(start) and self._map(start + transfer.size - 1)):
                self._history.has_faulted = len(self._chunks) < _MOST_CHUNKS
                return False
            memory |= enumerate(self._uc.mem_read(start, transfer.size), start)
        outcome = interpret(Program((instruction,)), State(registers, memory), red_zone=STACK_SIZE)
        self._set_all({name: outcome.registers[name] for name in instruction.writes})
        for address, byte in outcome.written.items():
            self._uc.mem_write(address, bytes([byte]))
        self._history.accesses += outcome.accesses if is_traced else []
        self._history.has_faulted = outcome.faulted
        return not outcome.faulted

    def _get_all(self, names: list[str]) -> dict[str, int]:
        flags = harness.flags_of(self._uc.reg_read(x86_const.UC_X86_REG_EFLAGS))
        return {name: flags[name] if name in flags else self._get(name) for name in names}

    def _set_all(self, values: Mapping[str, int]) -> None:
        flags = self._get_all(list(FLAGS)) | {x: values[x] for x in FLAGS if x in values}
        self._uc.reg_write(x86_const.UC_X86_REG_EFLAGS, harness.rflags_of(flags))
        for name in values.keys() - flags.keys():
            self._set(name, values[name])

    def _rounds(self) -> int:
        rax = self._get("rax")
        self._uc.emu_start(self._snippets[_READ_COUNT], 0)
        rounds = self._get("rax")
        self._set("rax", rax)
        return rounds

    def _changes(self) -> Iterator[tuple[int, bytes]]:
        for start, initial in self._chunks.items():
            if (
                start not in DEAD_STACK
                and (now := self._uc.mem_read(start, len(initial))) != initial
            ):
                yield start, bytes(now)

    def _map(self, address: int) -> bool:
        start = address - address % self._size
        if start in self._chunks:
            return True
        if not can_hold_data(start) or len(self._chunks) == _MOST_CHUNKS:
            self._history.stray = address
            return False
        data = bytearray(self._trial.initial(start, self._size))
        for at in (x for x in self._fixed if 0 <= x - start < self._size):
            data[at - start] = self._fixed[at]
        self._chunks[start] = bytes(data)
        self._uc.mem_map(start, self._size, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        self._uc.mem_write(start, self._chunks[start])
        return True

    def _map_memory(self) -> None:
        self._uc.mem_map(harness.HARNESS, PAGE_SIZE, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        self._uc.mem_map(
            harness.BODY, CODE.stop - harness.BODY, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC
        )
        self._uc.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, lambda _, __, at, *___: self._map(at))

    def _write(self, address: int, data: bytes) -> None:
        self._uc.mem_write(address, data)

    def _on_access(self, _: object, kind: int, address: int, size: int, *__: object) -> None:
        self._history.accesses.append(Access(address, size, kind == unicorn.UC_MEM_WRITE))


_assembled = cache(assemble_text)
