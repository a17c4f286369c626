"""When each value on a path is ready, on a core that has as many units as it needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf

from stoke.isa.bitvector.expr import Expr, variables
from stoke.isa.code.contract import Contract
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.cost.cpu import Cpu
from stoke.isa.cost.table import is_constant_idiom
from stoke.isa.forms.registers import FLAGS, FS_BASE, VECTOR, Register
from stoke.isa.measure.usage import Path, accesses, is_in_dead_stack, split_address

EARLY = -inf  # the time of whatever does not wait for what is being followed

_VECTOR_LOAD_DELAY = 2.0
_STACK_ENGINE = ("push", "pop")  # move rsp while they are being decoded


@dataclass(frozen=True, slots=True)
class _Place:
    """Bytes of memory. Those with different bases are taken to be apart."""

    base: Expr | None
    start: int
    stop: int

    def overlaps(self, other: "_Place") -> bool:
        return self.base is other.base and self.start < other.stop and other.start < self.stop

    def covers(self, other: "_Place") -> bool:
        return self.start <= other.start and other.stop <= self.stop


@dataclass(slots=True)
class _Step:
    latency: float
    reads: frozenset[str]  # also the register into which a narrow result is merged
    writes: dict[str, float]  # each with the cycles by which it comes late
    load_address: tuple[str, ...] | None = None
    store_address: tuple[str, ...] | None = None
    sources: list[tuple[int, float]] = field(default_factory=list)  # forwarding steps, and delays
    slot_forwarding: float = EARLY  # if it loads what the caller stored at a fixed address
    stores_result: bool = False
    load_delay: float = 0.0  # beyond that of a load into a general register


class Dataflow:
    def __init__(self, program: Program, path: Path, contract: Contract, cpu: Cpu) -> None:
        self._cpu = cpu
        self._steps = {index: _step(program.instructions[index], cpu) for index in path}
        variable = {"rsp", FS_BASE, *(s.variable for s in program.symbols if s.data is None)}
        stores: list[tuple[int, _Place]] = []
        for index, address, size, is_store in accesses(program, path):
            base, offset = split_address(address)
            step, place = self._steps[index], _Place(base, offset, offset + size)
            if is_store:
                step.stores_result = not is_in_dead_stack(address, contract)
                stores.append((index, place))
            else:
                step.sources = self._sources(step, place, stores)
                if not step.sources and base is not None and base.name in variable:
                    step.slot_forwarding = self._forwarding(step, is_exact=True)

    def _sources(
        self, step: _Step, load: _Place, stores: list[tuple[int, _Place]]
    ) -> list[tuple[int, float]]:
        sources: list[tuple[int, float]] = []
        for index, store in reversed(stores):
            if store.overlaps(load):
                if store.covers(load) and not sources:
                    return [(index, self._forwarding(step, is_exact=store == load))]
                sources.append((index, self._cpu.failed_forwarding))
                if store.covers(load):
                    break
        return sources

    def _forwarding(self, load: _Step, *, is_exact: bool) -> float:
        is_renamed = is_exact and load.load_address == ("rsp",) and not load.load_delay
        return self._cpu.stack_forwarding if is_renamed else self._cpu.store_forwarding

    @property
    def carried(self) -> set[str]:
        """The locations that it reads as an earlier call left them, and writes for a later one."""
        read: set[str] = set()
        written: set[str] = set()
        for step in self._steps.values():
            read |= step.reads - written
            written.update(step.writes)
        return read & written

    def follow(self, entry: Mapping[str, float], slots: float) -> tuple[dict[str, float], float]:
        """When each location, and the last result in memory, can be read.

        `entry` says so for the locations beforehand, and `slots` when the caller stored its slots.
        """
        cpu, ready, in_memory = self._cpu, dict(entry), EARLY
        stored: dict[int, float] = {}

        def last(locations: frozenset[str] | tuple[str, ...]) -> float:
            return max((ready.get(location, EARLY) for location in locations), default=EARLY)

        for index, step in self._steps.items():
            start = last(step.reads)
            if step.load_address is not None:
                forwarded = (stored[source] + delay for source, delay in step.sources)
                addressed = last(step.load_address) + cpu.load_latency
                loaded = max(addressed, slots + step.slot_forwarding, *forwarded)
                start = max(start, loaded + step.load_delay)
            stored[index] = end = start + step.latency
            if step.stores_result and step.store_address is not None:
                addressed = last(step.store_address) + cpu.load_latency
                in_memory = max(in_memory, end + cpu.store_forwarding, addressed)
            for location, delay in step.writes.items():
                ready[location] = end + delay
        return ready, in_memory


def _step(instruction: Instruction, cpu: Cpu) -> _Step:
    writes = dict.fromkeys(instruction.writes, 0.0)
    if instruction.mnemonic in _STACK_ENGINE:
        writes.pop("rsp", None)
    if instruction.mnemonic == "vzeroupper":  # done while renaming
        writes.clear()
    if upper := _upper_half(instruction):
        writes[upper] = 1.0
    effect = instruction.effect
    load, store = (
        tuple(each.name for each in variables([transfer.address])) if transfer else None
        for transfer in (effect.load, effect.store)
    )
    step = _Step(cpu.summary_of(instruction).latency, awaited_by(instruction), writes, load, store)
    if effect.load and instruction.form.is_vector:
        step.load_delay = _VECTOR_LOAD_DELAY
    return step


def awaited_by(instruction: Instruction) -> frozenset[str]:
    """A shift by `cl` may keep the flags, but its result does not wait for them.

    Nor does legacy SSE wait for the upper half that it keeps, as long as that is clean.
    """
    if instruction.form.is_vector:
        sources = set() if is_constant_idiom(instruction) else _source_registers(instruction)
        return instruction.reads - set(VECTOR) | sources
    only_keeps_flags = instruction.mnemonic in ("shl", "shr", "sar", "rol", "ror", "shld", "shrd")
    awaited = instruction.reads - set(FLAGS) if only_keeps_flags else instruction.reads
    return awaited if is_constant_idiom(instruction) else awaited | _source_registers(instruction)


def _source_registers(instruction: Instruction) -> set[str]:
    """A core waits for these even where their values cannot matter, as in `or eax, -1`.

    That includes `sbb eax, eax`, though AMD's cores see through it.
    """
    form = instruction.form
    read = {each.name for each in variables(form.effect.expressions)}
    return {
        operand.location
        for parameter, operand in zip(form.parameters, instruction.operands, strict=True)
        if isinstance(operand, Register)
        and (parameter.variable.name in read or parameter.kind.only)
    }


def _upper_half(instruction: Instruction) -> str | None:
    """Where a wide multiplication leaves the upper half, a cycle after the lower."""
    match instruction.mnemonic, instruction.operands:
        case "mul" | "imul", (_,) if "rdx" in instruction.writes:
            return "rdx"
        case "mulx", (Register(location=location), *_):
            return location
    return None
