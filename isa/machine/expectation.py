"""What equivalence demands of a rewrite on one concrete state.

A bit of the target's output counts as undefined only if it is seen to differ between choices of
the undefined values. Missing one can only make us ask too much of a rewrite.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from itertools import zip_longest
from string import ascii_lowercase

from stoke.isa.bitvector.expr import variables
from stoke.isa.code.contract import STACK_SIZE, Contract, MemoryModel
from stoke.isa.code.entry import entry_facts
from stoke.isa.code.program import Program
from stoke.isa.forms.effect import is_undefined
from stoke.isa.forms.registers import FLAGS
from stoke.isa.ir.taint import taint_of
from stoke.isa.machine.interpreter import Chooser, all_ones, all_zeros, interpret
from stoke.isa.machine.state import Access, Outcome, State
from stoke.isa.machine.trace import trace_of


def _scrambled(salt: int) -> Chooser:
    """Any two flags of one instruction differ under some salt, so `jl` is seen to go both ways."""

    def choose(index: int, name: str) -> int:
        junk = int.from_bytes(hashlib.sha256(f"{salt} {index} {name}".encode()).digest(), "little")
        serial = len(FLAGS) * index + int(name.lstrip(ascii_lowercase))
        return junk << 1 | serial >> salt & 1

    return choose


CHOOSERS: tuple[Chooser, ...] = (all_zeros, all_ones, *map(_scrambled, range(4)))

_Event = tuple[Access, int | None]  # an access, and the value that it stores


@dataclass
class Expectation:
    """Each output is a value and a mask of the bits that a rewrite must match."""

    registers: dict[str, tuple[int, int]]  # the live locations
    memory: dict[int, tuple[int, int]]  # the written bytes, but those that end as dead stack
    outcome: Outcome  # the target's run
    alternatives: tuple[Outcome, ...] = ()  # with other undefined values, where those may matter


class Rule(StrEnum):
    VALUE = "value"
    FAULT = "fault"
    FOOTPRINT = "footprint"
    ORDER = "order"
    UNDEFINED = "undefined"
    CALL = "call"


@dataclass
class Violation:
    """Where a rule is broken, and what each program does there, ready to print."""

    rule: Rule
    place: str
    target: str
    rewrite: str


def expect(
    target: Program,
    contract: Contract,
    state: State,
    choosers: Sequence[Chooser] = CHOOSERS,
    known: Outcome | None = None,
) -> Expectation | None:
    """None if the target faults, or the state is outside the contract.

    `known` is the target's run with the first chooser.
    """
    if not entry_facts(target, contract).hold(state.registers, state.memory):
        return None
    red_zone = contract.abi.red_zone
    outcome = known or interpret(target, state, choosers[0], red_zone)
    is_settled = not outcome.read_lost and _is_defined(target, contract, tuple(outcome.path))
    others = [] if is_settled else [interpret(target, state, c, red_zone) for c in choosers[1:]]
    runs = [outcome, *others]
    if any(run.faulted or points_into_dead_stack(target, contract, state, run) for run in runs):
        return None
    registers = {
        location: _agreement([run.registers.get(location, 0) for run in runs], live)
        for location, live in contract.live_out.items()
    }
    dead = contract.dead_stack(state.registers.get("rsp", 0))
    memory = {}
    for address in sorted({at for run in runs for at in run.written}):
        is_lost = any(run.has_lost(address) for run in runs)
        if not (address in dead and (contract.is_function or is_lost)):
            found = [_final_byte(state, run, address) for run in runs]
            memory[address] = _agreement(found, 0 if is_lost else 0xFF)
    return Expectation(registers, memory, outcome, tuple(others))


def find_violation(
    target: Program,
    rewrite: Program,
    contract: Contract,
    state: State,
    choosers: Sequence[Chooser] = CHOOSERS,
) -> Violation | None:
    """Replays both programs on the interpreter, once with each of the choosers."""
    if set(rewrite.symbols) != set(target.symbols):  # only one may know what a table holds
        state = state.with_constants_of(target).with_constants_of(rewrite)
    expected = expect(target, contract, state, choosers)
    if expected is None:
        return None
    runs = [interpret(rewrite, state, choose, contract.abi.red_zone) for choose in choosers]
    return next(_RuleCheck(target, rewrite, contract, state, expected, runs).violations(), None)


def points_into_dead_stack(
    program: Program, contract: Contract, state: State, outcome: Outcome
) -> bool:
    """Whether the run reached dead stack by an address that does not come from rsp."""
    dead = contract.dead_stack(state.registers.get("rsp", 0))
    slots = taint_of(program).slots
    is_slot = [each for index in outcome.path for each in slots[index]]
    inside = [
        number
        for number, (address, size, *_) in enumerate(outcome.accesses)
        if not is_slot[number] and (address in dead or address + size - 1 in dead)
    ]
    inputs = trace_of(program, tuple(outcome.path)).address_inputs if inside else []
    return any("rsp" not in inputs[number] for number in inside)


@lru_cache(maxsize=256)
def _is_defined(program: Program, contract: Contract, path: tuple[int, ...]) -> bool:
    taint = taint_of(program)
    if not taint.exposes_undefined and taint.undefined.isdisjoint(contract.live_out):
        return True
    trace = trace_of(program, path)
    outputs = [*trace.results(contract.results + contract.preserved), *trace.effects]
    return not any(map(is_undefined, variables(outputs)))


def _agreement(values: list[int], live: int) -> tuple[int, int]:
    for value in values:
        live &= ~(value ^ values[0])
    return values[0], live


def _final_byte(state: State, outcome: Outcome, address: int) -> int:
    return outcome.written.get(address, state.memory.get(address, 0))


@dataclass
class _RuleCheck:
    target: Program
    rewrite: Program
    contract: Contract
    state: State
    expected: Expectation
    runs: list[Outcome]  # of the rewrite

    def violations(self) -> Iterator[Violation]:
        if any(run.faulted for run in self.runs):
            yield Violation(Rule.FAULT, "execution", "completes", "faults")
        yield from self._registers()
        yield from self._memory()
        for run in self.runs:
            yield from self._footprint(run)
            yield from self._stray_rsp(run)
            if self.contract.memory is MemoryModel.ORDERED:
                yield from self._order(run)

    @property
    def _target_runs(self) -> list[Outcome]:
        return [self.expected.outcome, *self.expected.alternatives]

    @property
    def _dead_stack(self) -> range:
        return self.contract.dead_stack(self.state.registers.get("rsp", 0))

    def _registers(self) -> Iterator[Violation]:
        for register in self.contract.results + self.contract.preserved:
            value, defined = self.expected.registers[register.location]
            found = [run.registers.get(register.location, 0) for run in self.runs]
            parts = [(each & register.mask) >> register.offset for each in (value, defined, *found)]
            yield from _compare(register.name, parts[0], parts[1], parts[2:])

    def _memory(self) -> Iterator[Violation]:
        for address, (value, defined) in self.expected.memory.items():
            place = f"the byte at {address:#x}"
            found = [_final_byte(self.state, run, address) for run in self.runs]
            yield from _compare(place, value, defined, found)
            if defined and any(run.has_lost(address) for run in self.runs):
                yield Violation(Rule.UNDEFINED, place, hex(value), "below the red zone")

    def _footprint(self, run: Outcome) -> Iterator[Violation]:
        touched = {at for each in self._target_runs for a in each.accesses for at in a.addresses}
        written = {at for each in self._target_runs for at in each.written}
        for number, is_slot in self._variable_accesses(self.rewrite, run):
            access = run.accesses[number]
            for address in access.addresses:
                allowed = address in (written if access.is_store else touched)
                if not (allowed or (is_slot and address in self._dead_stack)):
                    yield Violation(
                        Rule.FOOTPRINT,
                        f"the byte at {address:#x}",
                        "only read" if address in touched else "not accessed",
                        "written" if access.is_store else "read",
                    )

    def _stray_rsp(self, run: Outcome) -> Iterator[Violation]:
        """A signal handler writes wherever rsp points, even if it comes back."""
        limits = {self.contract.highest_rsp(self.state.registers.get("rsp", 0))}
        limits.update(*(each.stack_pointers for each in self._target_runs))
        for rsp in sorted(run.stack_pointers):
            if all((limit - rsp) % 2**64 >= STACK_SIZE for limit in limits):
                place = f"the byte at {(rsp - self.contract.abi.red_zone - 1) % 2**64:#x}"
                yield Violation(Rule.UNDEFINED, place, "kept", "below the red zone")

    def _order(self, run: Outcome) -> Iterator[Violation]:
        made = self._ordered_accesses(self.rewrite, run)
        first, *others = (self._ordered_accesses(self.target, each) for each in self._target_runs)
        if any([at for at, _ in other] != [at for at, _ in first] for other in others):
            return  # the target's own accesses are undefined
        for number, (wanted, found) in enumerate(zip_longest(first, made)):
            if wanted and found and any(other[number] != wanted for other in others):
                wanted, found = (wanted[0], None), (found[0], None)  # it stores an undefined value
            if wanted != found:
                place = f"memory access {number + 1}"
                yield Violation(Rule.ORDER, place, _describe(wanted), _describe(found))

    def _ordered_accesses(self, program: Program, run: Outcome) -> list[_Event]:
        return [
            (run.accesses[number], run.stored.get(number))
            for number, is_slot in self._variable_accesses(program, run)
            if not is_slot
        ]

    def _variable_accesses(self, program: Program, run: Outcome) -> Iterator[tuple[int, bool]]:
        """The number of each access but those to constants, and whether it is to a stack slot."""
        inputs = trace_of(program, tuple(run.path)).address_inputs if run.accesses else []
        for number, access in enumerate(run.accesses):
            if not self._reads_constant(access, inputs[number]):
                yield number, inputs[number] == {"rsp"}

    def _reads_constant(self, access: Access, inputs: frozenset[str]) -> bool:
        for symbol in self.target.symbols + self.rewrite.symbols:
            if inputs == {symbol.variable} and symbol.data is not None and not access.is_store:
                offset = access.address - self.state.registers.get(symbol.variable, 0)
                return 0 <= offset <= len(symbol.data) - access.size
        return False


def _compare(place: str, value: int, defined: int, found: list[int]) -> Iterator[Violation]:
    if _agreement(found, defined)[1] != defined:
        yield Violation(Rule.UNDEFINED, place, hex(value), "undefined")
    elif (found[0] ^ value) & defined:
        yield Violation(Rule.VALUE, place, hex(value), hex(found[0]))


def _describe(event: _Event | None) -> str:
    if event is None:
        return "none"
    (address, size, is_store, skipped), value = event
    content = "" if value is None else f" of {value:#x}"
    masking = f", without the bytes {skipped:#x}" if skipped else ""
    return f"{size}-byte {f'store{content} to' if is_store else 'load from'} {address:#x}{masking}"
