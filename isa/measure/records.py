"""Loops in which each call loads its inputs from a record, through a cursor in a register.

For latency, the results are turned into a zero that is added to the cursor. So every input waits
for every result, whether in a register, a flag or memory, and still gets a valid value.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import FLAGS, GENERAL, MASKS, REGISTERS, VECTOR, Register, part_of
from stoke.isa.measure.fragments import (
    LOOP_UOPS,
    Fragment,
    TimedLoop,
    calls_an_iteration,
    fragment,
    inlined,
)
from stoke.isa.measure.workload import CURSOR, RECORDS_IN_REACH, Field, Workload

_CURSOR = Memory(64, displacement=CURSOR)
_LEAP = Memory(64, displacement=CURSOR + 64)
_LEAP_GROWTH = 2 * 197  # twice an odd number, so that the leap takes every odd value in turn
_RUN = 8  # too few calls for their branches to tell where in the ring they are
_CONDITIONS = {"cf": "b", "zf": "e", "sf": "s", "of": "o", "pf": "p"}


class RecordLoops:
    def __init__(
        self, workload: Workload, code: Sequence[Instruction], counter: str | None
    ) -> None:
        """`code` is that of all the programs. What surrounds them must not make SSE meet AVX."""
        used = {name for each in code for name in each.reads | each.writes}
        self._vex = "v" * any(each.form.is_vex for each in code)
        self._workload, self._interface = workload, workload.interface
        self._counter = counter
        usable = [name for name in GENERAL if name not in ("rsp", counter)]
        free = [name for name in usable if name not in self._interface.registers]
        if not free:
            raise UnsupportedError("the code reads every register, which leaves none to time it")
        cursor = min(free, key=lambda name: (name in self._interface.results, name in used))
        self._cursor, self._cursor_is_lost = REGISTERS[cursor], cursor in used
        self._others = [name for name in usable if name != cursor]

    def independent(self, program: Program, *, padded: bool) -> tuple[TimedLoop, float]:
        no_waits: list[list[Instruction]] = [[]] * RECORDS_IN_REACH
        loop, added = self._loop(program, no_waits, link=[])
        if padded:
            filler = build("mov", REGISTERS[self._others[-1]], self._cursor)
            loop, _ = self._loop(program, no_waits, link=[filler] * round(added))
        return loop, added

    def dependent(self, program: Program) -> TimedLoop:
        return self._loop(program, self._waits, self._link)[0]

    def baseline(self) -> TimedLoop:
        waits = [list(self._wait(record, fetches=False)) for record in range(RECORDS_IN_REACH)]
        return self._loop(Program(()), waits, self._link)[0]

    def _loop(
        self, program: Program, waits: list[list[Instruction]], link: list[Instruction]
    ) -> tuple[TimedLoop, float]:
        """Also returns how many instructions a call it adds to the program."""
        load_cursor = build("mov", self._cursor, _CURSOR)
        save_cursor = build("mov", _CURSOR, self._cursor)
        reload = [load_cursor] if self._cursor_is_lost and program.instructions else []
        # In the baseline the inputs' loads would delay that of the zero, which a program hides.
        set_ups = self._set_ups if program.instructions else [[]] * RECORDS_IN_REACH
        around = (set_ups[0], reload, waits[0], self._repairs[0], link)
        added = sum(map(len, around))
        calls = calls_an_iteration(program, added)
        stride = min(calls, _RUN if self._workload.is_shuffled else RECORDS_IN_REACH)
        advance = self._advance(stride) + ([save_cursor] if reload else [])
        symbols = self._workload.image.registers
        code = inlined(program, symbols)
        body: list[Fragment] = []
        for record in range(stride):
            after = [*reload, *waits[record], *self._repairs[record]]
            after += [*(advance if record == stride - 1 else ()), *link]
            body += [fragment(set_ups[record], symbols), code, fragment(after)]
        before = fragment([load_cursor, *self._next_leap()])
        loop = TimedLoop(
            body * (calls // stride), calls, [before], [fragment([save_cursor])], self._counter
        )
        return loop, added + len(advance) / stride + LOOP_UOPS / calls

    def _advance(self, records: int) -> list[Instruction]:
        """A predictor would learn any fixed order, so shuffled records are taken in short runs.

        The leap from one run to the next changes with every sample.
        """
        workload = self._workload
        step = _LEAP if workload.is_shuffled else Immediate(records * workload.record_size)
        wrap = Immediate(~workload.ring_size)
        return [build("add", self._cursor, step), build("and", self._cursor, wrap)]

    def _next_leap(self) -> list[Instruction]:
        """Always an odd number of records, which reaches them all."""
        size = self._workload.record_size
        return [
            build("add", _LEAP, Immediate(_LEAP_GROWTH * size)),
            build("or", _LEAP, Immediate(size)),
            build("and", _LEAP, Immediate(self._workload.ring_size - 1)),
        ]

    def _field(self, record: int, field: Field, width: int = 64) -> Memory:
        offset = record * self._workload.record_size + self._workload.offsets[field]
        return Memory(width, self._cursor, displacement=offset)

    @cached_property
    def _set_ups(self) -> list[list[Instruction]]:
        return [list(self._set_up(record)) for record in range(RECORDS_IN_REACH)]

    def _set_up(self, record: int) -> Iterator[Instruction]:
        """Between calls every register but the cursor and rsp is free to use."""
        scratch = REGISTERS[self._others[-1]]
        inputs = self._interface.registers
        if "rsp" in inputs:
            yield build("mov", REGISTERS["rsp"], self._field(record, "rsp"))
        for slot in self._interface.slots:
            yield build("mov", scratch, self._field(record, slot))
            yield build("mov", slot, part_of(scratch.location, slot.width))
        for name in inputs:
            if name in VECTOR:
                yield self._load_vector(record, name)
            elif name != "rsp":
                yield build(
                    "kmovq" if name in MASKS else "mov", REGISTERS[name], self._field(record, name)
                )
        if self._interface.flags:
            yield build("cmp", self._field(record, "flags", 8), Immediate(1))

    def _load_vector(self, record: int, name: str) -> Instruction:
        width = self._interface.wide_registers.get(name, 128)
        return build(f"{self._vex}movups", part_of(name, width), self._field(record, name, width))

    @cached_property
    def _repairs(self) -> list[list[Instruction]]:
        return [list(self._repair(record)) for record in range(RECORDS_IN_REACH)]

    def _repair(self, record: int) -> Iterator[Instruction]:
        *_, address, value = (REGISTERS[name] for name in self._others if name != self._zero.name)
        for number in range(self._workload.count("repair")):
            yield build("mov", address, self._field(record, ("repair", number)))
            yield build("mov", value, self._field(record, ("value", number)))
            yield build("mov", Memory(64, address), value)

    @cached_property
    def _probes(self) -> dict[Field, Register]:
        """For each result that is waited for, a register that becomes zero when it is ready."""
        results = self._interface.results
        flags = [flag for flag in _CONDITIONS if flag in results]
        elsewhere: list[Field] = [*flags[: 1 + ("cf" in flags)]]  # the rest are renamed together
        elsewhere += [name for name in results if name in VECTOR or name in MASKS]
        elsewhere += [("watch", number) for number in range(self._workload.count("watch"))]
        scratch = sorted(self._others, key=results.__contains__)
        probes = dict(zip(elsewhere, scratch, strict=False))
        probes |= {name: name for name in scratch[len(probes) :] if name in results}
        return {field: REGISTERS[name] for field, name in (probes or {"zero": scratch[0]}).items()}

    @cached_property
    def _waits(self) -> list[list[Instruction]]:
        return [list(self._wait(record, fetches=True)) for record in range(RECORDS_IN_REACH)]

    def _wait(self, record: int, *, fetches: bool) -> Iterator[Instruction]:
        """Leaves zero in the first probe, once all results are ready.

        Unless it `fetches` them, results in memory are at hand, and a vector is one of the inputs.
        The zero is loaded as the inputs are, so that even a constant result costs the baseline.
        """
        zero = self._field(record, "zero")
        vector_inputs = [name for name in self._interface.registers if name in VECTOR]
        for result, probe in self._probes.items():
            if isinstance(result, str) and result in FLAGS:
                yield build("mov", part_of(probe.location, 32), Immediate(0))
                yield build(f"cmov{_CONDITIONS[result]}", probe, zero)
                continue
            if isinstance(result, tuple):
                yield build("mov", probe, self._field(record, result))
                if fetches:
                    yield build("movzx", part_of(probe.location, 32), Memory(8, probe))
            elif result in MASKS and fetches:
                yield build("kmovq", probe, REGISTERS[str(result)])
            elif result in VECTOR and (fetches or vector_inputs):
                source = str(result) if fetches else vector_inputs[0]
                if not fetches:
                    yield self._load_vector(record, source)
                yield build(f"{self._vex}movq", probe, part_of(source, 128))
            yield build("and", probe, zero)
        level = list(self._probes.values())
        while len(level) > 1:  # a tree in which every result is equally deep
            pairs = [level[start : start + 2] for start in range(0, len(level), 2)]
            yield from (build("or", pair[0], pair[-1]) for pair in pairs)
            level = [pair[0] for pair in pairs]

    @property
    def _zero(self) -> Register:
        return next(iter(self._probes.values()))

    @property
    def _link(self) -> list[Instruction]:
        return [build("add", self._cursor, self._zero)]
