"""Test cases made into calls that can follow each other in one process."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import add

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import FALSE
from stoke.isa.code.contract import Contract
from stoke.isa.code.entry import entry_facts
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.effect import LOADED
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import FLAGS, FS_BASE, GENERAL, REGISTERS
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.layout import HEAP, can_hold_data
from stoke.isa.machine.state import Outcome, State
from stoke.isa.machine.trace import trace_of
from stoke.isa.measure.references import memory_references
from stoke.isa.measure.usage import Interface, case_count, interface_of, weighted_cases

# A call gets its flags from comparing a byte with 1. These bytes give all that this can.
_FLAG_BYTES = (0, 1, 2, 4, 0x80, 0x81, 0x82)
_CASES_TO_PICK_ONE_FROM = 3
BUFFERS = 64  # so many that a store has left the core before its buffer is used again
_CACHE_LINE = 64
_BUFFER_SPACING = 5 * _CACHE_LINE  # an odd number of them


@dataclass(frozen=True)
class Call:
    state: State
    outcome: Outcome
    weight: int
    flag_byte: int


def slot_addresses(slot: Memory, state: State) -> range:
    (start,) = evaluator([slot.address])(state.registers)
    return range(start, start + slot.width // 8)


def values_matter(target: Program) -> bool:
    """Whether the inputs' values can change the time that a call takes, or make it fault."""
    if target.has_branches:
        return True
    trace = trace_of(target, tuple(range(len(target.instructions))))
    follows_pointers = any(name.startswith(LOADED) for at in trace.address_inputs for name in at)
    divides = any(each.effect.faults is not FALSE and not each.form.is_vector for each in target)
    return follows_pointers or (divides and trace.faults is not FALSE)


def calls_for(
    programs: Sequence[Program], contract: Contract, seed: int
) -> tuple[list[Call], dict[int, int]]:
    """Calls that share one stack and one %fs, and the memory on which all of them are valid."""
    target = programs[0]
    needs_variety = any(map(values_matter, programs))
    has_branches = any(program.has_branches for program in programs)
    count = case_count(target) if needs_variety else _CASES_TO_PICK_ONE_FROM
    cases = weighted_cases(target, contract, count, seed, for_branches=has_branches)
    calls, memory = _made_compatible(cases, target, contract, interface_of(target, contract, seed))
    if not calls:
        raise UnsupportedError("found no input on which a process can run the code")
    calls = [call for call in calls if _is_aligned(call.outcome)] or calls
    if needs_variety:
        return calls, memory
    if any(program.has_vectors for program in programs):
        aligned = _with_pointers(calls[0], target, contract, lambda at: at & -_CACHE_LINE)
        calls, memory = ([aligned], aligned.state.memory) if aligned else (calls, memory)
    if not _loads_and_stores(target, contract):
        return calls[:1], memory
    copies = [calls[0], *_on_other_buffers(calls[0], target, contract)]
    return copies, {at: 0 for copy in copies for at in copy.state.memory}


def _made_compatible(
    cases: list[tuple[State, int]], target: Program, contract: Contract, interface: Interface
) -> tuple[list[Call], dict[int, int]]:
    """Where cases disagree on a byte the earlier wins, and the later stays if it is still valid."""
    memory: dict[int, int] = {}
    calls, facts = [], entry_facts(target, contract)
    for case, weight in cases:
        state = _moved_beside(cases[0][0], case, target, contract)
        flag_byte = _settle_flags(state, interface.flags)
        own = {address for slot in interface.slots for address in slot_addresses(slot, state)}
        state.memory |= {at: memory[at] for at in (state.memory.keys() & memory.keys()) - own}
        outcome = interpret(target, state, red_zone=contract.abi.red_zone)
        if _can_run(state, outcome) and facts.hold(state.registers, state.memory):
            memory |= state.memory
            calls.append(Call(state, outcome, weight, flag_byte))
    return calls, memory


def _on_other_buffers(call: Call, target: Program, contract: Contract) -> Iterator[Call]:
    for distance in range(_BUFFER_SPACING, BUFFERS * _BUFFER_SPACING, _BUFFER_SPACING):
        if moved := _with_pointers(call, target, contract, partial(add, distance)):
            yield moved


def _with_pointers(
    call: Call, target: Program, contract: Contract, move: Callable[[int], int]
) -> Call | None:
    """The call with its pointers moved, for code to which the contents of memory do not matter."""
    in_addresses = set().union(*trace_of(target, tuple(call.outcome.path)).address_inputs)
    registers = call.state.registers
    pointers = [name for name in GENERAL if name in in_addresses and registers[name] in HEAP]
    if not pointers:
        return None
    state = State(registers | {name: move(registers[name]) for name in pointers})
    outcome = interpret(target, state, red_zone=contract.abi.red_zone)
    state.memory = {at: 0 for access in outcome.accesses for at in access.addresses}
    is_assumed = entry_facts(target, contract).hold_for_registers(state.registers)
    is_valid = is_assumed and _can_run(state, outcome)
    return replace(call, state=state, outcome=outcome) if is_valid else None


def _loads_and_stores(target: Program, contract: Contract) -> bool:
    """If so, calls on the same memory would wait for each other."""
    dead = contract.dead_stack(0)
    return len({x.is_store for x in memory_references(target) if not x.is_local(dead)}) == 2


def _moved_beside(first: State, case: State, target: Program, contract: Contract) -> State:
    """The case with the rsp and %fs of the first, and what it reaches through them moved along."""
    anchors = {name: first.registers[name] for name in ("rsp", FS_BASE)}
    outcome = interpret(target, case, red_zone=contract.abi.red_zone)
    inputs = trace_of(target, tuple(outcome.path)).address_inputs
    touched = {at for access in outcome.accesses for at in access.addresses}
    memory = {at: byte for at, byte in case.memory.items() if at not in touched}  # only assumed
    for access, names in zip(outcome.accesses, inputs, strict=True):
        distance = sum(anchors[name] - case.registers[name] for name in names & anchors.keys())
        memory |= {at + distance: case.memory.get(at, 0) for at in access.addresses}
    return State(case.registers | anchors, memory)


@cache
def _flags_from(byte: int) -> dict[str, int]:
    comparison = Program((build("cmp", REGISTERS["al"], Immediate(1)),))
    after = interpret(comparison, State({"rax": byte})).registers
    return {flag: after[flag] for flag in FLAGS}


def _settle_flags(state: State, read: tuple[str, ...]) -> int:
    """Gives the state the nearest flags that a call can be given, and returns their byte."""
    byte = min(
        _FLAG_BYTES,
        key=lambda byte: sum(_flags_from(byte)[flag] != state.registers[flag] for flag in read),
    )
    state.registers |= {flag: _flags_from(byte)[flag] for flag in read}
    return byte


def _can_run(state: State, outcome: Outcome) -> bool:
    touched = {address for access in outcome.accesses for address in access.addresses}
    is_mapped = touched <= state.memory.keys() and all(map(can_hold_data, state.memory))
    return is_mapped and not outcome.faulted


def _is_aligned(outcome: Outcome) -> bool:
    return all(access.address % access.size == 0 for access in outcome.accesses)
