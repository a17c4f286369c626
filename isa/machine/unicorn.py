"""Runs programs in Unicorn, a witness that shares nothing with our semantics.

The loop over the states is guest code, so a whole batch costs one call into Unicorn. All memory
outside the code is a device that we answer for, so any address works and nothing has to be reset.
"""

import ctypes
import mmap
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import unicorn
from unicorn import x86_const

from stoke.isa.code.contract import STACK_SIZE
from stoke.isa.code.encode import assemble_text
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import ALL_REGISTERS, GENERAL, MASKS, VECTOR, VEX_VECTOR
from stoke.isa.machine import harness
from stoke.isa.machine.harness import BODY, CURSOR, HALT, HARNESS, RECORD, RECORDS, SAVE
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.layout import CODE, PAGE_SIZE
from stoke.isa.machine.state import Access, Outcome, State, constants_of
from stoke.isa.machine.unicorn_faults import unicorn_gets_wrong

_IDS = {
    name: getattr(x86_const, f"UC_X86_REG_{name.upper().replace('Z', 'X')}")
    for name in (*GENERAL, *VEX_VECTOR)
}
_DATA = (range(CODE.start), range(CODE.stop, 1 << 64))
_TRANSLATION_BUFFER = 16 << 20  # the default grows to 1 GB
_CR4_FSGSBASE = 1 << 16
_DEFAULT_MXCSR = 0x1F80


@dataclass(frozen=True)
class Batch:
    """States, packed once for many runs."""

    states: tuple[State, ...]
    records: bytes

    @staticmethod
    def of(states: Sequence[State]) -> "Batch":
        return Batch(tuple(states), b"".join(harness.pack(each.registers) for each in states))


class Emulator:
    """For one thread at a time. Outcomes have no `path`, and know nothing of the red zone.

    Among their `accesses`, that of a vector may stand in pieces.
    """

    def __init__(
        self, steps_around: Callable[[Instruction, bytes], bool] = unicorn_gets_wrong
    ) -> None:
        self._steps_around = steps_around
        self._arena = mmap.mmap(-1, len(CODE))
        self._cursor = ctypes.c_uint64.from_buffer(self._arena, CURSOR - CODE.start)
        self._states: Sequence[State] = ()
        self._outcomes: list[Outcome] = []
        self._constants: dict[int, int] = {}
        # All but the low 128 bits of 16 vectors: Unicorn lacks the rest, or SSE code garbles it.
        self._beyond: dict[str, int] = {}
        self._uc = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        self._uc.ctl_set_cpu_model(x86_const.UC_CPU_X86_BROADWELL)  # the first with ADX
        self._uc.ctl_set_tcg_buffer_size(_TRANSLATION_BUFFER)
        self._uc.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)  # all 64 bits of an address count
        self._uc.reg_write(
            x86_const.UC_X86_REG_CR4, self._uc.reg_read(x86_const.UC_X86_REG_CR4) | _CR4_FSGSBASE
        )
        self._uc.reg_write(x86_const.UC_X86_REG_MXCSR, _DEFAULT_MXCSR)
        self._map_memory()
        self._write_harness()
        self._clean = self._uc.context_save()

    def run(self, program: Program, state: State) -> Outcome:
        return self.run_batch(program, Batch.of([state]))[0]

    def run_batch(self, program: Program, batch: Batch) -> list[Outcome]:
        """One outcome a state. Raises `EncodingError` for a symbol that rip cannot reach."""
        if not batch.states:
            return []
        first = harness.surroundings(program, batch.states[0].registers)
        vectors = _vectors_of(program)  # which no record holds, to keep scalar code quick
        if (vectors and len(batch.states) > 1) or (
            first and any(harness.surroundings(program, s.registers) != first for s in batch.states)
        ):
            return [self.run(program, state) for state in batch.states]
        self._states, self._outcomes = batch.states, [Outcome({}) for _ in batch.states]
        self._constants = constants_of(program, first)
        self._write(RECORDS, batch.records + bytes(RECORD.size))
        self._move_to(0)
        for name in vectors:
            self._set(name, batch.states[0].registers.get(name, 0))
        self._execute(program, harness.image_of(program, first))
        start = RECORDS - CODE.start
        records = RECORD.iter_unpack(self._arena[start : start + len(batch.records)])
        for state, outcome, record in zip(batch.states, self._outcomes, records, strict=True):
            outcome.registers = harness.unpack(record, state.registers)
        for name in vectors:
            self._outcomes[0].registers[name] = self._get(name)
        return self._outcomes

    def _execute(self, program: Program, image: harness.Image) -> None:
        self._write(BODY, image.code)
        stepped = {}
        for instruction, span in zip(program, image.spans, strict=True):
            if self._steps_around(instruction, image.code[span.start - BODY : span.stop - BODY]):
                self._write(span.start, HALT)
                stepped[span.start] = instruction, span.stop
        self._uc.ctl_remove_cache(BODY, BODY + len(image.code))  # or stale code runs
        address = HARNESS
        while self._current < len(self._states):
            halt = self._run_from(address)
            if halt in image.returns:
                address = SAVE
            elif halt in stepped and self._step(stepped[halt][0]):
                address = stepped[halt][1]
            elif self._current < len(self._states):
                self._outcomes[self._current].faulted = True
                self._uc.context_restore(self._clean)  # or the third fault goes unreported
                self._move_to(self._current + 1)
                address = HARNESS

    def _run_from(self, address: int) -> int | None:
        """The address of the `hlt` that stopped it, or None after a fault."""
        try:
            self._uc.emu_start(address, 0)
        except unicorn.UcError:
            return None
        return int(self._uc.reg_read(x86_const.UC_X86_REG_RIP)) - len(HALT)

    def _step(self, instruction: Instruction) -> bool:
        """Runs one instruction by our semantics. False if it faults."""
        state, outcome = self._states[self._current], self._outcomes[self._current]
        registers = state.registers | harness.flags_of(
            self._uc.reg_read(x86_const.UC_X86_REG_EFLAGS)
        )
        for name in instruction.reads.intersection(ALL_REGISTERS):
            registers[name] = self._get(name)
        memory = dict(ChainMap(outcome.written, state.memory)) if instruction.effect.load else {}
        step = interpret(Program((instruction,)), State(registers, memory), red_zone=STACK_SIZE)
        for name in instruction.writes.intersection(ALL_REGISTERS):
            self._set(name, step.registers[name])
        self._uc.reg_write(x86_const.UC_X86_REG_EFLAGS, harness.rflags_of(step.registers))
        outcome.written |= step.written
        outcome.accesses += step.accesses
        return not step.faulted

    def _get(self, location: str) -> int:
        own = int(self._uc.reg_read(_IDS[location])) if location in _IDS else 0
        return self._beyond.get(location, 0) | own

    def _set(self, location: str, value: int) -> None:
        own = value % (1 << 128) if location in _IDS else 0
        self._beyond[location] = value - own
        if location in _IDS:
            self._uc.reg_write(_IDS[location], own)

    @property
    def _current(self) -> int:
        """The number of the state that is running."""
        return (self._cursor.value - RECORDS) // RECORD.size

    def _move_to(self, number: int) -> None:
        self._cursor.value = RECORDS + number * RECORD.size

    def _write(self, address: int, data: bytes) -> None:
        self._arena[address - CODE.start : address - CODE.start + len(data)] = data

    def _write_harness(self) -> None:
        """Each record is loaded, run and overwritten with the result, up to an empty one."""
        enter = f"""movabs rax, [{CURSOR}]; cmp qword ptr [rax+{harness.FLAGS_OFFSET}], 0
                    jne more; hlt
                    more: mov rcx, [rax+{harness.FS_OFFSET}]; wrfsbase rcx; {harness.LOAD}"""
        leave = f"{harness.STORE}; add rax, {RECORD.size}; movabs [{CURSOR}], rax"
        self._write(HARNESS, harness.then_jump(assemble_text(enter), HARNESS, BODY))
        self._write(SAVE, harness.then_jump(assemble_text(leave), SAVE, HARNESS))

    def _map_memory(self) -> None:
        host = ctypes.addressof(ctypes.c_char.from_buffer(self._arena))
        runnable = unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC
        for start, size, rights in (
            (HARNESS, PAGE_SIZE, runnable),
            (CURSOR, BODY - CURSOR, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE),
            (BODY, CODE.stop - BODY, runnable),
        ):
            self._uc.mem_map_ptr(start, size, rights, host + start - CODE.start)
        watched = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
        for region in _DATA:
            start, size = region.start, region.stop - region.start
            self._uc.mmio_map(start, size, self._on_read, start, self._on_write, start)
            self._uc.hook_add(watched, self._on_access, begin=start, end=region.stop - 1)

    # A device is read and written in aligned pieces; only the hook sees an access as it was made.
    def _on_access(self, _: object, kind: int, address: int, size: int, *__: object) -> None:
        access = Access(address, size, is_store=kind == unicorn.UC_MEM_WRITE)
        self._outcomes[self._current].accesses.append(access)

    def _on_read(self, _: object, offset: int, size: int, base: int) -> int:
        number, addresses = self._current, range(base + offset, base + offset + size)
        written, initial = self._outcomes[number].written, self._states[number].memory
        data = [written.get(at, self._constants.get(at, initial.get(at, 0))) for at in addresses]
        return int.from_bytes(data, "little")

    def _on_write(self, _: object, offset: int, size: int, value: int, base: int) -> None:
        data = value.to_bytes(8, "little")[:size]
        self._outcomes[self._current].written.update(enumerate(data, start=base + offset))


def _vectors_of(program: Program) -> set[str]:
    used = (each.reads | each.writes for each in program if each.form.is_vector)
    return set[str]().union(*used).intersection((*VECTOR, *MASKS))
