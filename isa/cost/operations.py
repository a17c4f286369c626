"""Instructions and timing tables as the records that the simulation reads."""

import re
from collections.abc import Hashable, Sequence
from functools import cache, lru_cache

import numpy as np

from stoke.isa.cache import cached
from stoke.isa.code.encode import encode_unchecked
from stoke.isa.code.instruction import Instruction
from stoke.isa.compiled.library import build_key
from stoke.isa.compiled.struct import Array, allocate, dtype_of
from stoke.isa.cost import layout
from stoke.isa.cost.cpu import Cpu, extended_table
from stoke.isa.cost.dependencies import awaited_by, implied_address, written_by
from stoke.isa.cost.layout import NO_REGISTER, TICKS, Operation, TimingRow, place_of
from stoke.isa.cost.samples import ROWS, sample
from stoke.isa.cost.table import GROUPS, row_name
from stoke.isa.forms.registers import ALL_REGISTERS, FLAGS, GENERAL
from stoke.isa.forms.roles import Port, roles_of
from stoke.isa.measure.references import memory_references

REGISTER_NUMBERS = {
    **{name: number for number, name in enumerate(ALL_REGISTERS)},
    **dict.fromkeys(FLAGS, layout.OTHER_FLAGS),
    "cf": layout.CARRY,
}

_ROW_NUMBERS = {name: number for number, name in enumerate(ROWS)}
_VECTOR_LOAD_DELAY = 2
_JUMP_SIZE = 2
_ALU = GROUPS.index("alu")


def row_number(name: str) -> int:
    return (_ROW_NUMBERS if name in _ROW_NUMBERS else _every_row())[name]


@cache
def _every_row() -> dict[str, int]:
    """Those of the extended forms come last, and are read only for code that has one."""
    return {name: number for number, name in enumerate((*ROWS, *extended_table("znver4")))}


def has_extended_rows(operations: Array) -> bool:
    return bool(operations["row"].max(initial=0) >= len(ROWS))


def operations_of(code: Sequence[Instruction]) -> Array:
    """An array of `Operation`, for instructions that run one after the other."""
    operations = np.frombuffer(bytearray().join(map(_operation, code)), dtype_of(Operation))
    references = list(memory_references(code))
    bases: dict[Hashable, int] = {name: number for number, name in enumerate(GENERAL)}
    spare = range(layout.CONSTANT_BASE + 1, layout.BASES)
    for each in references:
        if each.is_store:
            bases.setdefault(each.base, spare[len(bases) % len(spare)])
    loaded, stored = operations["loaded"], operations["stored"]
    for position, base, offset, _, is_store in references:
        place = place_of(bases.get(base, layout.CONSTANT_BASE), offset)
        (stored if is_store else loaded)[position] = place
    return operations


@lru_cache(maxsize=1 << 15)
def _operation(instruction: Instruction) -> bytes:
    form, memory = instruction.form, instruction.memory
    reads, address = awaited_by(instruction), implied_address(form)
    if memory and (form.effect.load or form.effect.store):
        address = [each.location for each in memory.registers]
    writes = written_by(instruction)
    size = _JUMP_SIZE if form.is_jump else len(encode_unchecked(instruction))
    registers = (_numbers(reads, 3), _numbers(address, 2), _numbers(writes, 2))
    fields = (row_number(row_name(instruction)), size, *registers, 0, 0, 0, 0, 0)
    return np.array(fields, dtype_of(Operation)).tobytes()


def _numbers(locations: Sequence[Port], count: int) -> list[int]:
    numbers = (REGISTER_NUMBERS[str(each)] for each in locations)
    return [*numbers, *[NO_REGISTER] * count][:count]


@lru_cache(maxsize=8)
def resources_of(cpu: Cpu, is_extended: bool = False) -> Array:
    """For each row, its issue slots and then its pressure on each group of ports."""
    rows = map(cpu.row, _every_row() if is_extended else ROWS)
    return np.array([(row.uops, *row.pressure) for row in rows])


@lru_cache(maxsize=8)
def timing_rows(cpu: Cpu, is_extended: bool = False) -> Array:
    """An array of `TimingRow`, by `row_number`."""
    names = list(_every_row() if is_extended else ROWS)
    rows, resources = allocate(TimingRow, len(names)), resources_of(cpu, is_extended)
    _describe_extended(rows[len(ROWS) :], names[len(ROWS) :])
    rows[: len(ROWS)] = np.frombuffer(
        cached("forms", build_key(__name__), _untimed_rows), rows.dtype
    )
    uops, pressure = resources[:, 0], resources[:, 1:].copy()
    rows["latency"] = np.rint([cpu.row(name).latency * TICKS for name in names])
    rows["dispatch"] = np.rint(uops * TICKS / (cpu.issue_width * cpu.issue_efficiency))
    pressure -= np.outer(rows["load_size"] > 0, load_pressure(cpu))

    first = pressure.clip(0, 1)
    one_alu = cpu.table["add r64, r64"].pressure[_ALU]
    first[:, _ALU] = first[:, _ALU].clip(max=one_alu)
    later = (pressure - first).clip(min=0).round(2)
    cycles = np.maximum(np.ceil(later.max(axis=1)), np.rint(later[:, _ALU] / one_alu))
    rows["ports"], rows["later_cycles"] = packed(first), cycles
    rows["later_ports"] = packed(later / cycles.clip(min=1)[:, None])
    delay = round(cpu.port_conflicts * TICKS / layout.FULL_GROUP)
    rows["conflict_delay"] = delay * (first[:, _ALU] > 0)
    return rows


def load_pressure(cpu: Cpu) -> Array:
    return np.array(cpu.table["mov r64, m64"].pressure)


def packed(pressure: Array) -> Array:
    """Each row of shares of the groups of ports, as one word."""
    shares: Array = np.rint(pressure * layout.FULL_GROUP).astype(np.uint8)
    return shares.view(np.int64)[..., 0]


def _flags(ports: Sequence[Port]) -> list[int]:
    named = {REGISTER_NUMBERS[flag] for flag in FLAGS if flag in ports}
    return [each if each in named else NO_REGISTER for each in (layout.CARRY, layout.OTHER_FLAGS)]


def _describe_extended(rows: Array, names: list[str]) -> None:
    """From their names, which is a hundred times as quick as from their semantics."""
    rows["flags_read"] = rows["flags_written"] = _flags(())
    rows["load_delay"] = _VECTOR_LOAD_DELAY * TICKS
    for row, name in zip(rows, names, strict=True):
        if name.startswith(("kortest", "ktest")):
            row["flags_written"] = _flags(FLAGS)
        if memory := re.search(r"(,?) m(\d+)", name):
            row["load_size" if memory[1] else "store_size"] = int(memory[2]) // 8


def _untimed_rows() -> bytes:
    """What is the same on every core. It takes the semantics of every form, and so is cached."""
    rows = allocate(TimingRow, len(ROWS))
    for row, name in zip(rows, ROWS, strict=True):
        form = sample(name).form
        roles, load, store = roles_of(form), form.effect.load, form.effect.store
        row["flags_read"] = _flags(roles.reads)
        row["flags_written"] = _flags(roles.writes)
        row["load_size"], row["store_size"] = (each.size if each else 0 for each in (load, store))
        row["is_plain_move"] = form.mnemonic in ("mov", "push", "pop")
        row["load_delay"] = _VECTOR_LOAD_DELAY * TICKS * form.is_vector
        row["second_delay"] = TICKS * (form.mnemonic in ("mul", "imul", "mulx"))
    return rows.tobytes()
