"""Latency and throughput as a timing table predicts that `measure` would find them.

A kernel is simulated. Shorter code fits in a core's scheduler whole, so its order does not matter,
and it runs at its bounds: its longest chain, its busiest ports and the front end. The chain of a
loop is the longest cycle of dependencies through its back edge.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise

import numpy as np

from stoke.isa.code.contract import Contract
from stoke.isa.code.encode import encode
from stoke.isa.code.goal import Costs
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.loop import Loop
from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.cost.cpu import Cpu
from stoke.isa.cost.layout import ARGUMENTS_IN_MEMORY, EARLY, NO_REGISTER, TICKS
from stoke.isa.cost.operations import (
    REGISTER_NUMBERS,
    has_extended_rows,
    operations_of,
    resources_of,
)
from stoke.isa.cost.simulator import Simulator
from stoke.isa.cost.table import GROUPS
from stoke.isa.forms.registers import part_of
from stoke.isa.measure.pattern import call_pattern
from stoke.isa.measure.references import memory_references
from stoke.isa.measure.usage import Interface, Path, interface_of, path_shares, typical_paths

_TAKEN_JUMP = 1.0  # cycles of the front end
_CALLS_TO_SETTLE = 2
_LONG_ROUND = 32  # instructions, from which their order matters
_PRECISE_INSTRUCTIONS = 4000  # over which a kernel's figures are taken


class Limit(StrEnum):
    CHAIN = "chain"
    PORT = "port"
    FRONT_END = "front end"


@dataclass(frozen=True)
class Bound:
    """No order of the same instructions takes fewer cycles a call."""

    kind: Limit
    cycles: float
    ports: str | None = None  # the busiest of `GROUPS`


def costs(program: Program, contract: Contract, cpu: Cpu, target: Program | None = None) -> Costs:
    """`target` is what `program` is a rewrite of: a caller sets the inputs that it reads."""
    target = target or program
    simulator = Simulator(cpu, target, contract)
    simulator.state.least_instructions = _PRECISE_INSTRUCTIONS
    shares = path_shares(program, contract)
    latency = throughput = _mispredictions(program, shares) * cpu.misprediction
    for path, share in typical_paths(shares).items():
        code = _executed(program, path)
        if call_pattern(target, contract).is_kernel:
            chained, independent = simulator.simulate(operations_of(code))
        else:
            jumps = sum(after != before + 1 for before, after in pairwise(path))
            chained, independent = _inlined(simulator, code, interface_of(target, contract), cpu)
            independent = max(independent, jumps * _TAKEN_JUMP)
        latency += share * max(chained, independent)
        throughput += share * independent
    size = len(program.code or encode(program))
    return Costs(program.instruction_count, size, round(latency, 3), round(throughput, 3))


def round_costs(
    program: Program, hoisted: Collection[int], contract: Contract, cpu: Cpu, loop: Loop
) -> Costs:
    """Of a loop's body, less the instructions that run before the loop. Times are a round's."""
    simulator = Simulator(cpu, program, contract, loop)
    simulator.state.least_instructions, simulator.state.rest_length = _PRECISE_INSTRUCTIONS, 0
    shares = path_shares(program, contract)
    cycles = _mispredictions(program, shares) * cpu.misprediction
    for path, share in typical_paths(shares).items():
        code = _executed(program, tuple(index for index in path if index not in hoisted))
        operations = operations_of([*code, *loop.rest])
        jumps = 1 + sum(after != before + 1 for before, after in pairwise(path))
        if len(operations) >= _LONG_ROUND:
            busy = simulator.simulate(operations)[0]
        else:
            chain = simulator.carried_chain(operations)
            busy = max(chain, _scarcest_resource(operations, cpu).cycles)
        cycles += share * max(busy, jumps * _TAKEN_JUMP)
    count, size = program.instruction_count - len(hoisted), len(program.code or encode(program))
    return Costs(count, size, round(cycles, 3), round(cycles, 3))


def bounds(program: Program, contract: Contract, cpu: Cpu) -> tuple[Bound, Bound]:
    """What limits chained calls of the program's commonest path, and what independent ones."""
    shares = path_shares(program, contract)
    code = _executed(program, max(shares, key=shares.__getitem__))
    simulator, operations = Simulator(cpu, program, contract), operations_of(code)
    if call_pattern(program, contract).is_kernel:
        chain = _chain_between_calls(simulator, operations)
    else:
        chain, _ = _inlined(simulator, code, interface_of(program, contract), cpu)
    resource = _scarcest_resource(operations, cpu)
    return (Bound(Limit.CHAIN, chain) if chain > resource.cycles else resource), resource


def _executed(program: Program, path: Path) -> list[Instruction]:
    return [each for index in path if (each := program.instructions[index]).mnemonic != "ret"]


def _scarcest_resource(operations: Array, cpu: Cpu) -> Bound:
    resources = resources_of(cpu, has_extended_rows(operations))
    uops, *pressure = resources[operations["row"]].sum(axis=0).tolist()
    front_end = uops / cpu.issue_width
    if uops > cpu.op_cache:
        fetching = int(operations["size"].sum()) / cpu.decode_bytes
        front_end = max(front_end, fetching, len(operations) / cpu.decode_width)
    if front_end >= max(pressure):
        return Bound(Limit.FRONT_END, front_end)
    return Bound(Limit.PORT, max(pressure), GROUPS[pressure.index(max(pressure))])


def _chain_between_calls(simulator: Simulator, operations: Array) -> float:
    simulator.link_memory(operations)
    operations["done"] = simulator.state.ready[:NO_REGISTER] = 0
    ends = []
    for _ in range(2 * _CALLS_TO_SETTLE):
        simulator.set_inputs(is_chained=True)
        simulator.follow_dependencies(operations, is_chained=True)
        ends.append(operations["done"].max(initial=0))
    return _growth(ends)


def _inlined(
    simulator: Simulator, code: Sequence[Instruction], interface: Interface, cpu: Cpu
) -> tuple[float, float]:
    """The longest chain from an input to a result, and the cycles an independent call."""
    set_up = [build("mov", slot, part_of("rax", slot.width)) for slot in interface.slots]
    operations = operations_of([*set_up, *code])
    operations["reads"][: len(set_up)] = ARGUMENTS_IN_MEMORY
    simulator.link_memory(operations)
    # Among many inlined copies, a core renames only what goes through rsp.
    is_off_stack = operations["address"][:, 0] != REGISTER_NUMBERS["rsp"]
    least = is_off_stack * round(cpu.store_forwarding * TICKS)
    operations["forwarding"] = np.maximum(operations["forwarding"], least)
    ready: Array = simulator.state.ready
    registers, flags, results = (
        [REGISTER_NUMBERS[name] for name in names]
        for names in (interface.registers, interface.flags, interface.results)
    )

    ready[:] = EARLY
    ready[[*registers, ARGUMENTS_IN_MEMORY]] = 0
    ready[flags] = TICKS  # it takes an instruction to set them
    simulator.follow_dependencies(operations)
    stores = [
        len(set_up) + each.position
        for each in memory_references(code)
        if each.is_store and not each.is_local(interface.dead_stack)
    ]
    in_memory = operations["done"][stores].max(initial=EARLY) + cpu.store_forwarding * TICKS
    latency = max(in_memory, ready[results].max(initial=0)) / TICKS

    # A merge into a stale register chains even independent calls.
    ready[:NO_REGISTER], ends = 0, []
    for _ in range(2 * _CALLS_TO_SETTLE):
        ready[[*registers, *flags, ARGUMENTS_IN_MEMORY]] = EARLY
        simulator.follow_dependencies(operations)
        ends.append(ready.max())
    resource = _scarcest_resource(operations[len(set_up) :], cpu)
    return float(latency), max(_growth(ends), resource.cycles)


def _growth(ends: list[int]) -> float:
    """Cycles a call, once the first calls are over."""
    return float(ends[-1] - ends[_CALLS_TO_SETTLE - 1]) / (_CALLS_TO_SETTLE * TICKS)


def _mispredictions(program: Program, shares: dict[Path, float]) -> float:
    """For each call. On inputs in a random order a predictor can only learn the usual side."""
    sides: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    histories: dict[tuple[int, int], int] = {}  # numbered, by the one before and the side taken
    for path, share in shares.items() if program.has_branches else ():
        history = -1
        for index, after in pairwise([*path, len(program.instructions)]):
            if program.instructions[index].form.is_jump:
                sides[history][after] += share
                history = histories.setdefault((history, after), len(histories))
    return sum(sum(each.values()) - max(each.values()) for each in sides.values())
