"""Inputs on which a loop's body can run round after round.

All are random, but for those that addresses come from. The body runs in the interpreter, and the
first access that goes astray shows which input has to be a pointer, or a small number.
"""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, product

from stoke.isa.bitvector.operators import mask, signed
from stoke.isa.code.contract import Contract
from stoke.isa.code.entry import entry_facts
from stoke.isa.code.instruction import build
from stoke.isa.code.loop import Loop
from stoke.isa.code.program import Program, joined
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.effect import LOADED
from stoke.isa.forms.registers import FS_BASE, GENERAL, REGISTERS
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.layout import SYMBOLS
from stoke.isa.machine.state import Access, Outcome, State
from stoke.isa.machine.trace import loaded_by, possible_bases, trace_of
from stoke.isa.measure.workload import image_for

ARENA = range(0x6000_0000, 0x6800_0000)
STACK_POINTER = ARENA.stop - (1 << 20)
MOST_ROUNDS = 1024

_ROUNDS = 3
_SPACING = (1 << 18) + 0x440  # of buffers, so that a load is not taken for a store 4 KiB away
_COUNTER, _OFFSET = 2048, 8  # the first lasts if it counts down
_LONGEST_STRIDE = 256  # bytes a round; anything else is a look-up


@dataclass(frozen=True)
class Stream:
    """The accesses of one instruction, a stride apart. A load of a `value` needs to find that."""

    first: Access
    stride: int
    value: int | None

    def addresses(self, rounds: int) -> range:
        start = self.first.address
        return range(start, start + (self.stride * rounds or 1), self.stride or 1)


@dataclass(frozen=True)
class TripCount:
    """A loop ends by its own test after so many rounds, if this register starts at `start`."""

    register: str
    base: int
    stride: int
    counter: str  # what is counted up or down to it, which may be the same register

    def start(self, rounds: int) -> int:
        return self.base + self.stride * rounds & mask(64)


@dataclass(frozen=True)
class RoundInputs:
    registers: dict[str, int]  # the general ones
    in_addresses: frozenset[str]  # those of them that have to start afresh before long
    streams: tuple[Stream, ...]
    trip_count: TripCount | None


def round_inputs(target: Program, contract: Contract, loop: Loop, seed: int) -> RoundInputs:
    """Raises `UnsupportedError` if it finds none."""
    return _Solver(target, contract, loop, seed).solve()


class _Solver:
    def __init__(self, target: Program, contract: Contract, loop: Loop, seed: int) -> None:
        rng, facts = random.Random(seed), entry_facts(target, contract)
        one = joined([target.without_return(), Program(loop.rest)])
        self._length, self._program = len(one.instructions), joined([one] * _ROUNDS)
        self._varying, self._seed, self._loop, self._one = loop.varying, seed, loop, one
        self._most = {name: facts.upper_bound(REGISTERS[name]) for name in GENERAL}
        self._registers = {name: rng.randint(0, most) for name, most in self._most.items()}
        self._registers |= {"rsp": STACK_POINTER - 8 * target.is_function, FS_BASE: SYMBOLS.stop}
        self._image = image_for([self._program], State(self._registers), [])
        # By register, or by load. Those of the image are pointers too.
        self._pointers = {"rsp", *self._image.registers.keys() - GENERAL}
        self._chosen = {name: self._image.registers[name] for name in self._pointers}
        self._chosen |= loop.initial
        self._buffers = count(ARENA.start + _SPACING, _SPACING)

    def solve(self) -> RoundInputs:
        while True:
            outcome = self._run(self._program)
            trace = trace_of(self._program, tuple(outcome.path))
            inputs = [self._names(sorted(each)) for each in trace.address_inputs]
            bases = list(map(self._names, map(list, possible_bases(trace.addresses))))
            astray = [n for n, each in enumerate(outcome.accesses) if not self._is_mapped(each)]
            if not astray:
                break
            worst = min(astray, key=lambda number: len(bases[number]))
            self._choose(inputs[worst], bases[worst])
        if outcome.faulted:
            raise UnsupportedError("found no input on which the loop runs without a fault")
        registers = {name: self._chosen.get(name, self._registers[name]) for name in GENERAL}
        in_addresses = frozenset(name for each in inputs for name in each if name in GENERAL)
        trip_count = next(filter(self._ends_on_time, self._trip_counts(in_addresses)), None)
        return RoundInputs(registers, in_addresses, tuple(self._streams(outcome)), trip_count)

    def _trip_counts(self, in_addresses: frozenset[str]) -> Iterator[TripCount]:
        """Guesses: a register that steps evenly is compared with a limit, or counts to zero."""
        loop, first = self._loop, self._registers | self._chosen
        if not loop.closing:
            return
        ends = [self._run(joined([self._one] * n)).registers for n in (1, 2)]
        read = frozenset[str]().union(*(each.reads for each in loop.original)).intersection(GENERAL)
        settled = in_addresses.union(dict(loop.initial), *(each.writes for each in loop.constants))
        for counter in sorted(read & self._varying):
            stride = signed(ends[0][counter] - first[counter], 64)
            if stride and stride == signed(ends[1][counter] - ends[0][counter], 64):
                for limit, rounds in product(sorted(read - self._varying - settled), (0, -1)):
                    yield TripCount(limit, first[counter] + rounds * stride, stride, counter)
                if counter not in settled:
                    yield from (TripCount(counter, n * stride, -stride, counter) for n in (0, 1))

    def _ends_on_time(self, guess: TripCount) -> bool:
        test = Program((build(f"set{self._loop.closing}", REGISTERS["al"]),))
        for rounds, done in ((2, 1), (2, 2), (3, 2), (3, 3)):
            program = joined([*[self._one] * done, test])
            outcome = self._run(program, **{guess.register: guess.start(rounds)})
            if outcome.faulted or outcome.registers["rax"] & 1 != (done < rounds):
                return False
        return guess.start(MOST_ROUNDS) <= self._most[guess.register]

    def _run(self, program: Program, **registers: int) -> Outcome:
        rng = random.Random(self._seed)

        def supply(index: int) -> int:
            return self._chosen.get(loaded_by(index % self._length), rng.getrandbits(512))

        return interpret(program, State(self._registers | self._chosen | registers), supply=supply)

    def _names(self, variables: list[str]) -> list[str]:
        """One load has one name in all rounds."""
        return [
            loaded_by(int(name.partition("@")[2]) % self._length)
            if name.startswith(LOADED)
            else name
            for name in variables
        ]

    def _is_mapped(self, access: Access) -> bool:
        return any(access.address in each for each in (ARENA, *self._image.zeroed))

    def _choose(self, inputs: list[str], bases: list[str]) -> None:
        """A pointer for an address that has none; else a small number for one of its inputs."""
        is_open = [
            name
            for name in (*sorted(bases, key=self._varying.__contains__), *inputs)
            if name not in self._chosen and (name in GENERAL or name.startswith(LOADED))
        ]
        if not is_open:
            raise UnsupportedError("found no memory on which the loop can run")
        name = is_open[0]
        if self._pointers.isdisjoint(bases) and name in bases:
            self._chosen[name] = next(self._buffers)
            self._pointers.add(name)
        else:
            small = _COUNTER if name in self._varying else _OFFSET
            self._chosen[name] = min(small, self._most.get(name, mask(64)))

    def _streams(self, outcome: Outcome) -> Iterator[Stream]:
        seen: dict[tuple[int, bool], list[Access]] = defaultdict(list)
        accesses = iter(outcome.accesses)
        for index in outcome.path:
            effect = self._program.instructions[index].effect
            for _ in filter(None, (effect.load, effect.store)):
                access = next(accesses)
                seen[index % self._length, access.is_store].append(access)
        for (index, is_store), (first, *later) in seen.items():
            stride = signed(later[0].address - first.address, 64) if later else 0
            value = None if is_store else self._chosen.get(loaded_by(index))
            yield Stream(first, stride if abs(stride) <= _LONGEST_STRIDE else 0, value)
