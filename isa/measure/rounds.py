"""Times a loop's body as a loop: one copy of it, with its values carried from round to round.

One more instruction can change how a core schedules a short round. So a counted loop is closed by
its own test, and only any other by a counter of ours. Pointers and indices start afresh every so
many rounds. Code with branches gets new data for each sample, since a predictor would learn any
that it saw again.

A short loop can settle into one of several schedules, whole cycles apart, by the state in which it
finds the core. So a sample enters it in several states, and the figure is their mean.
"""

import random
import struct
from collections.abc import Iterator, Sequence
from functools import partial

from stoke.isa.code.encode import encode
from stoke.isa.code.instruction import build
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program, joined
from stoke.isa.errors import InputError
from stoke.isa.forms.operands import Label, Memory
from stoke.isa.forms.registers import FS_BASE, GENERAL, VEX_VECTOR, part_of
from stoke.isa.machine.layout import PAGE_SIZE, SYMBOLS
from stoke.isa.machine.state import State
from stoke.isa.measure.fragments import Fragment, TimedLoop, fragment
from stoke.isa.measure.kernels import figure_of
from stoke.isa.measure.measurement import Measurement, NotMeasured
from stoke.isa.measure.round_inputs import ARENA, MOST_ROUNDS, Stream, round_inputs
from stoke.isa.measure.runner import JNZ, NOP, RDTSC, Effort, machine_code, require_host, run
from stoke.isa.measure.workload import image_for

_FEWEST_ROUNDS = 12  # for a loop over a short array
_INSTRUCTIONS_A_SAMPLE = 1 << 14
_BYTES_A_STREAM = 1 << 13  # few enough for the nearest cache
_ENTRIES, _SHORT_ROUND = 4, 48  # for a round of up to so many instructions
_TABLE_SIZE = 1 << 12  # on each side of a look-up, this much is random
_POOL, _POOL_SIZE = ARENA.start, 1 << 17  # of fresh data
_COUNTER = Memory(64, displacement=ARENA.stop - 0x3C8)
_REP_MOVSB = b"\xf3\xa4"
_BUSY_WORK = b"\x85\xe4"  # test esp, esp: it takes a place in a scheduler
_SHORT_TO_NEAR = 0x10  # between the two opcodes of a conditional jump
_FINAL_SAMPLES = 100
_PATIENCE = 4  # how many times as long sampling may go on, while the core is never ours alone
_SECONDS_A_SAMPLE = 20e-6


class LoopTimer:
    """Times a loop job's target and its rewrites. Both of their figures are cycles a round."""

    def __init__(self, job: Job, seed: int = 0) -> None:
        """Raises `UnsupportedError` if no input lets the loop run."""
        assert job.loop
        self._job, self._loop, self._seed = job, job.loop, seed
        self._inputs = round_inputs(job.target, job.contract, job.loop, seed)
        length = job.target.instruction_count + len(job.loop.rest) + 1
        stride = max((abs(each.stride) for each in self._inputs.streams), default=0)
        rounds = min(
            MOST_ROUNDS, _INSTRUCTIONS_A_SAMPLE // length, _BYTES_A_STREAM // (stride or 1)
        )
        self._rounds = max(rounds, _FEWEST_ROUNDS)
        self._entries = _ENTRIES if length <= _SHORT_ROUND else 1

    def time(
        self, programs: Sequence[Program], samples: int = 20
    ) -> Sequence[Measurement | NotMeasured]:
        seconds = _PATIENCE * samples * len(programs) * _SECONDS_A_SAMPLE
        try:
            return self._time(programs, Effort(samples, 0, seconds))
        except InputError as obstacle:
            return [NotMeasured(str(obstacle))] * len(programs)

    def time_closely(self, programs: Sequence[Program], seconds: float) -> list[Measurement]:
        """For a final figure. Raises `InputError` if any of them cannot be timed."""
        return self._time(programs, Effort(_FINAL_SAMPLES, seconds, _PATIENCE * seconds))

    def _time(self, programs: Sequence[Program], effort: Effort) -> list[Measurement]:
        rest = Program(self._loop.rest)
        require_host(frozenset().union(*(each.features for each in (*programs, rest))))
        state = State(self._inputs.registers | {FS_BASE: SYMBOLS.stop})
        image = image_for([self._job.target, rest, *programs], state, list(self._contents()))
        image.zeroed.append(ARENA)
        try:
            loops = [self._timed(each, image.registers) for each in programs]
            figures = map(figure_of, run(loops, image, effort)[0])
        except InputError:
            if self._rounds == _FEWEST_ROUNDS:
                raise
            self._rounds = _FEWEST_ROUNDS
            return self._time(programs, effort)
        return [Measurement(each, each) for each in figures]

    def _timed(self, program: Program, symbols: dict[str, int]) -> TimedLoop:
        hoisted, body = self._job.hoisted_and_body(program)
        body = joined([body, Program(self._loop.rest)])
        named = {"rsp"}.union(*(each.reads | each.writes for each in (*hoisted, *body)))
        counter = next((name for name in GENERAL if name not in named), _COUNTER)
        set_up, code = fragment(hoisted, symbols), fragment(body, symbols)
        start = b"".join(self._restart())
        if trips := self._inputs.trip_count:
            start += machine_code("mov", trips.counter, self._inputs.registers[trips.counter])
            start += machine_code("mov", trips.register, trips.start(self._rounds))
            closing = encode(Program((build(f"j{self._loop.closing}", Label(0)),)))[0]
            test = bytes([0x0F, closing + _SHORT_TO_NEAR])
        else:
            start += machine_code("mov", counter, self._rounds)
            test = machine_code("dec", counter) + JNZ

        def loop(entry: int, address: int) -> bytes:
            before, lead = start + set_up(address + len(start)), _BUSY_WORK * entry
            before += NOP * (-(address + len(before) + len(lead)) % 64) + lead
            turn = code(address + len(before)) + test
            return before + turn + struct.pack("<i", -len(turn) - 4)

        vectors = b"".join(self._vectors(body))
        before: list[Fragment] = [lambda _: vectors]
        refill = b"".join(self._refill()) * self._job.target.has_branches
        entries = [partial(loop, each) for each in range(self._entries)]
        return TimedLoop(entries, self._rounds * self._entries, before, untimed=refill)

    def _restart(self) -> Iterator[bytes]:
        inputs = self._inputs
        for name in sorted(inputs.in_addresses & self._loop.varying):
            yield machine_code("mov", name, inputs.registers[name])
        for each in inputs.streams:
            if each.value is not None and not each.stride and each.first.address in ARENA:
                word = Memory(8 * min(each.first.size, 8), displacement=each.first.address)
                yield machine_code("mov", word, each.value % (1 << word.width))

    def _vectors(self, body: Program) -> Iterator[bytes]:
        """In the code's own encoding, so that SSE never meets dirty upper halves."""
        mnemonic = "v" * any(each.form.is_vex for each in body) + "movups"
        wide = frozenset[str]().union(*(each.wide_registers for each in body))
        read = frozenset[str]().union(*(each.reads for each in self._job.target))
        for number, name in enumerate(VEX_VECTOR):
            if name in read:
                register = part_of(name, 256 if name in wide else 128)
                source = Memory(register.width, displacement=_POOL + 64 * number)
                yield machine_code(mnemonic, register.name, source)

    def _refill(self) -> Iterator[bytes]:
        """Copies from wherever in the pool the time-stamp counter points."""
        streams = (each for each in self._inputs.streams if each.stride and each.value is None)
        for span in dict.fromkeys(self._span(s) for s in streams if not s.first.is_store):
            if span.start in ARENA:
                yield RDTSC + machine_code("imul", "esi", "eax", 0x61C88647)
                yield machine_code("shr", "esi", 33 - _POOL_SIZE.bit_length())
                yield machine_code("add", "esi", _POOL) + machine_code("mov", "edi", span.start)
                yield machine_code("mov", "ecx", len(span)) + _REP_MOVSB

    def _span(self, stream: Stream) -> range:
        ends = (addresses := stream.addresses(self._rounds))[0], addresses[-1]
        return range(min(ends), max(ends) + stream.first.size)

    def _contents(self) -> Iterator[tuple[int, bytes]]:
        rng, streams = random.Random(self._seed), self._inputs.streams
        is_erratic = self._job.target.has_branches
        yield _POOL, rng.randbytes(_POOL_SIZE + _BYTES_A_STREAM if is_erratic else PAGE_SIZE)
        pages = {
            page
            for span in map(self._span, streams)
            for page in range(
                span.start - _TABLE_SIZE & -PAGE_SIZE, span.stop + _TABLE_SIZE, PAGE_SIZE
            )
        }
        yield from ((page, rng.randbytes(PAGE_SIZE)) for page in sorted(pages) if page in ARENA)
        for each in streams:
            if each.value is not None:
                word = (each.value % (1 << 8 * each.first.size)).to_bytes(each.first.size, "little")
                yield from ((address, word) for address in each.addresses(self._rounds))
