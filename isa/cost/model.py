"""Latency and throughput as a timing table predicts that `measure` would find them."""

from collections import defaultdict
from itertools import pairwise

from stoke.isa.code.contract import Contract
from stoke.isa.code.encode import encode
from stoke.isa.code.goal import Costs
from stoke.isa.code.program import Program
from stoke.isa.cost.cpu import Cpu
from stoke.isa.cost.dataflow import EARLY, Dataflow
from stoke.isa.measure.usage import Interface, Path, interface_of, path_shares, typical_paths

_FLAGS_READY = 1.0  # it takes an instruction to set them
_TAKEN_JUMP = 1.0  # cycles of the front end
_CALLS_TO_SETTLE = 2


def costs(program: Program, contract: Contract, cpu: Cpu, target: Program | None = None) -> Costs:
    """`target` is what `program` is a rewrite of: a caller sets the inputs that it reads."""
    interface = interface_of(target or program, contract)
    shares = path_shares(program, contract)
    latency = throughput = _mispredictions(program, shares) * cpu.misprediction
    for path, share in typical_paths(shares).items():
        flow = Dataflow(program, path, contract, cpu)
        cycles = _cycles_a_call(program, path, flow, interface, cpu)
        throughput += share * cycles
        latency += share * max(_critical_path(flow, interface), cycles)
    size = len(program.code or encode(program))
    return Costs(program.instruction_count, size, round(latency, 3), round(throughput, 3))


def _critical_path(flow: Dataflow, interface: Interface) -> float:
    inputs = dict.fromkeys(interface.registers, 0.0) | dict.fromkeys(interface.flags, _FLAGS_READY)
    ready, in_memory = flow.follow(inputs, slots=0.0)
    return max([in_memory, *(ready.get(result, EARLY) for result in interface.results)])


def _cycles_a_call(
    program: Program, path: Path, flow: Dataflow, interface: Interface, cpu: Cpu
) -> float:
    """For which it fills its scarcest resource."""
    executed = (program.instructions[index] for index in path)
    rows = [cpu.summary_of(each) for each in executed if each.mnemonic != "ret"]
    groups = map(sum, zip(*(row.pressure for row in rows), strict=True))
    jumps = sum(after != before + 1 for before, after in pairwise(path))
    limit = max(jumps * _TAKEN_JUMP, _recurrence(flow, interface), *groups)
    uops = sum(row.uops for row in rows)
    return max(uops / cpu.issue_width, limit)


def _recurrence(flow: Dataflow, interface: Interface) -> float:
    """The cycles a call by which a merge into a stale register chains independent calls."""
    carried = flow.carried - {*interface.registers, *interface.flags}
    if not carried:
        return 0.0
    ready, history = dict.fromkeys(carried, 0.0), []
    for _ in range(2 * _CALLS_TO_SETTLE):
        after, _ = flow.follow(ready, slots=EARLY)
        ready = {location: after[location] for location in carried}
        history.append(max(0.0, *ready.values()))
    return (history[-1] - history[_CALLS_TO_SETTLE - 1]) / _CALLS_TO_SETTLE


def _mispredictions(program: Program, shares: dict[Path, float]) -> float:
    """For each call. On inputs in a random order a predictor can only learn the usual side."""
    sides: dict[Path, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for path, share in shares.items():
        for position, (index, after) in enumerate(pairwise([*path, len(program.instructions)])):
            if program.instructions[index].form.is_jump:
                sides[path[: position + 1]][after] += share
    return sum(sum(each.values()) - max(each.values()) for each in sides.values())
