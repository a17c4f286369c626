"""How a target is taken to be called. The model and the measurement both start from this."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from stoke.isa.bitvector.expr import Expr
from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.code.upper_halves import wide_inputs
from stoke.isa.forms.operands import Memory
from stoke.isa.forms.registers import ALL_REGISTERS, FLAGS, FS_BASE, REGISTERS
from stoke.isa.ir.liveness import used_widths
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.state import State
from stoke.isa.machine.trace import loaded_by, trace_of
from stoke.isa.measure.references import memory_references

Path = tuple[int, ...]  # the indices of the instructions that run

_MOST_CASES = 16  # of each kind
_MOST_STUDIED_STEPS = 800
_MOST_SAMPLED_STEPS = 8000
_WILD_WEIGHT = 7  # calls on a uniformly random input, for each on one steered to a rare outcome


@dataclass(frozen=True)
class Interface:
    """What a caller sets before each call, and what it waits for afterwards."""

    registers: tuple[str, ...]
    flags: tuple[str, ...]
    slots: tuple[Memory, ...]  # stack arguments, and variables behind a symbol or %fs
    results: tuple[str, ...]
    wide_registers: dict[str, int] = field(hash=False)  # those set at over 128 bits, and at which
    dead_stack: range  # offsets from rsp on entry, at which a store is no result

    @property
    def setup_uops(self) -> int:
        return len(self.registers) + bool(self.flags) + 2 * len(self.slots)


def case_count(program: Program) -> int:
    """Of each kind: fewer for a long program, since each is run and traced."""
    return min(max(_MOST_SAMPLED_STEPS // max(len(program.instructions), 1), 1), _MOST_CASES)


@lru_cache(maxsize=16)
def weighted_cases(
    target: Program, contract: Contract, count: int, seed: int, *, for_branches: bool
) -> list[tuple[State, int]]:
    """`count` uniformly random inputs and, for branches, as many steered ones."""
    cases = generate_cases(target, contract, 2 * count, seed)
    if not for_branches:
        return [(case, 1) for case in cases[::2]]
    return [(case, 1 if number % 2 else _WILD_WEIGHT) for number, case in enumerate(cases)]


def path_shares(program: Program, contract: Contract, seed: int = 0) -> dict[Path, float]:
    """The share of the calls that takes each path."""
    if not program.has_branches:
        return {tuple(range(len(program.instructions))): 1.0}
    return _sampled_path_shares(program, contract, seed)


@lru_cache(maxsize=16)
def _sampled_path_shares(program: Program, contract: Contract, seed: int) -> dict[Path, float]:
    calls: Counter[Path] = Counter()
    count = case_count(program)
    for case, weight in weighted_cases(program, contract, count, seed, for_branches=True):
        calls[tuple(interpret(program, case, red_zone=contract.abi.red_zone).path)] += weight
    return {path: count / calls.total() for path, count in calls.items()}


def typical_paths(shares: dict[Path, float]) -> dict[Path, float]:
    """Of many long paths, the commonest stand for all, with any that runs other instructions."""
    kept: dict[Path, float] = {}
    covered: set[int] = set()
    for path in sorted(shares, key=shares.__getitem__, reverse=True):
        if sum(map(len, kept)) < _MOST_STUDIED_STEPS or not covered.issuperset(path):
            kept[path] = shares[path]
            covered.update(path)
    return {path: share / sum(kept.values()) for path, share in kept.items()}


@lru_cache(maxsize=16)
def interface_of(target: Program, contract: Contract, seed: int = 0) -> Interface:
    used: set[str] = set()
    changed: set[str] = set()
    fixed_bytes: set[tuple[Hashable, int]] = set()
    for path in typical_paths(path_shares(target, contract, seed)):
        trace = trace_of(target, path)
        inputs = used_widths(_outputs(target, contract, path)).keys()
        used |= inputs
        changed |= {each.location for each in contract.results if trace.results([each])}
        if not target.is_function and trace.results([REGISTERS["rsp"]]):
            changed.add("rsp")
        code = (target.instructions[index] for index in path)
        for position, base, offset, size, is_store in memory_references(code):
            if not is_store and loaded_by(path[position]) in inputs:
                fixed_bytes.update((base, offset + byte) for byte in range(size))
    used = used - {"rsp"} | changed & {"rsp"}  # it needs setting only if the code moves it
    return Interface(
        registers=tuple(name for name in ALL_REGISTERS if name in used),
        flags=tuple(name for name in FLAGS if name in used),
        slots=tuple(_slots(target, contract, fixed_bytes)),
        results=tuple(name for name in (*ALL_REGISTERS, *FLAGS) if name in changed - {"rsp"}),
        wide_registers=wide_inputs(target),
        dead_stack=contract.dead_stack(0),
    )


def _outputs(target: Program, contract: Contract, path: Path) -> list[Expr]:
    """All that a path computes, but for what it only parks on the stack."""
    trace = trace_of(target, path)
    references = memory_references(target.instructions[index] for index in path)
    stores = [each for each in references if each.is_store]
    saved = {register.location for register in contract.preserved}
    stored = [
        value
        for store, value in zip(stores, trace.stored, strict=True)
        if not (value.name in saved and store.is_local(contract.dead_stack(0)))
    ]
    decisions = [*(jumps for _, jumps in trace.branches), trace.faults]
    return [*trace.results(contract.results), *stored, *trace.addresses, *decisions]


def _slots(
    target: Program, contract: Contract, read: set[tuple[Hashable, int]]
) -> Iterator[Memory]:
    """Neighbours make one slot, so that a rewrite can load them together without a stall."""
    symbols = {each.variable: each for each in target.symbols if each.data is None}
    for base in ("rsp", FS_BASE, *symbols):
        offsets = {offset for name, offset in read if name == base}
        if base == "rsp":
            offsets = {offset for offset in offsets if offset not in contract.dead_stack(0)}
        for start, size in _words(offsets):
            register = REGISTERS["rsp"] if base == "rsp" else None
            yield Memory(8 * size, register, None, 1, start, symbols.get(base), base == FS_BASE)


def _words(offsets: Iterable[int]) -> Iterator[tuple[int, int]]:
    left = set(offsets)
    while left:
        start = min(left)
        size = next(size for size in (8, 4, 2, 1) if left.issuperset(range(start, start + size)))
        left.difference_update(range(start, start + size))
        yield start, size
