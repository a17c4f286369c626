"""`--cpu native`: the nearest named core's table, corrected by timing each form on the host."""

import json
import operator
from collections.abc import Hashable, Sequence
from dataclasses import replace

from stoke.isa.cache import cached
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.compiled.library import build_key
from stoke.isa.cost.dependencies import awaited_by, written_by
from stoke.isa.cost.samples import register_twin, sample, samples
from stoke.isa.cost.table import GROUPS, FormSummary, Table, format_table, parse_table
from stoke.isa.forms.features import host_features
from stoke.isa.forms.operands import Category, Memory
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS
from stoke.isa.forms.roles import roles_of
from stoke.isa.measure.fragments import LOOP_UOPS, TimedLoop, fragment
from stoke.isa.measure.runner import FREE_VARIABLES, Effort, ProcessImage, require_host, run

_EFFORT = Effort(samples=12, least_seconds=0.2, most_seconds=2.0)
_INSTRUCTIONS_AN_ITERATION = 96
# To a table's throughput, for its ports to be believed. A thread beside ours may take half of them.
_CLOSE_ENOUGH = 0.12
_ON_THE_STACK = ("push", "pop", "leave", "ret")
_ADD = "add r64, r64"
_DESTINATIONS = ("rax", "rbx", "rbp", *GENERAL[8:])
_CELL = FREE_VARIABLES.start  # a word that holds its own address

# Dividing this by one changes nothing, at any width and with either sign.
_REGISTERS = dict.fromkeys(GENERAL, 1) | {"rax": 0x7FFF_FFFF_7FFF_007F, "rdx": 0, "rsi": _CELL}
_REGISTERS["rsp"] = _CELL + 256


def host_timings(nearest: Table) -> tuple[dict[str, float], Table]:
    """The figures of `Cpu` that can be measured, and the table. Only the first call measures."""
    require_host(host_features())
    key = f"{build_key(__name__)} {format_table(nearest)}"

    def serialized() -> bytes:
        figures, table = _measure(nearest)
        return json.dumps([figures, format_table(table)]).encode()

    figures, table = json.loads(cached("timing", key, serialized))
    return figures, parse_table(table)


def _measure(nearest: Table) -> tuple[dict[str, float], Table]:
    """What cannot be timed alone, such as a jump or the latency of `cmp`, stays as in `nearest`."""
    timed_as = _representatives(nearest)
    rows = list(dict.fromkeys(timed_as.values()))
    sequences = {
        **{("latency", name): _chain(name) for name in rows},
        **{("throughput", name): _independent(name) for name in rows},
        ("latency", "copy"): [sample("mov r64, r64", ("rcx", "rbx")), sample(_ADD)],
        **{("memory", name): chain for name, chain in _memory_chains().items()},
    }
    loops = {key: _loop(sequence) for key, sequence in sequences.items() if sequence}
    image = ProcessImage(_REGISTERS, [(_CELL, _CELL.to_bytes(8, "little"))])
    readings, width = run(list(loops.values()), image, _EFFORT)
    cycles = {key: reading.cycles for key, reading in zip(loops, readings, strict=True)}

    is_shared = readings[0].is_shared
    alus = max(round(1 / cycles["throughput", _ADD]), 1)
    before = nearest if is_shared else _with_alus(nearest, alus)
    table = dict(before)
    copy_latency = round(max(2 * cycles["latency", "copy"] - 1, 0), 1)  # not all are eliminated
    for name in rows:
        if ("latency", name) in cycles:
            latency = round(cycles["latency", name]) or copy_latency
            table[name] = replace(table[name], latency=latency)
        if ("throughput", name) in cycles:
            loop_slots = LOOP_UOPS / loops["throughput", name].calls
            table[name] = _with_throughput(
                table[name], cycles["throughput", name], width, loop_slots, is_shared=is_shared
            )
    table |= {name: table[timed] for name, timed in timed_as.items()}
    figures = {
        name: round(cycles["memory", name] * len(chain), 1)
        for name, chain in _memory_chains().items()
    }
    figures |= {} if is_shared else {"issue_width": float(width)}
    return figures, table | _memory_rows(before, table)


def _representatives(table: Table) -> dict[str, str]:
    """The row to time for each. Of the many vector forms, those of a kind that cost alike share."""
    first: dict[Hashable, str] = {}
    chosen = {}
    for name, each in samples().items():
        kind = table[name], each.form.definition.__module__, each.form.kinds
        if _can_time(each):
            chosen[name] = first.setdefault(kind, name) if each.form.is_vector else name
    return chosen


def _can_time(instruction: Instruction) -> bool:
    touches_memory = instruction.memory.width if instruction.memory else 0
    moves_rip_or_rsp = instruction.form.is_jump or instruction.mnemonic in _ON_THE_STACK
    divides_by_zero = "div" in instruction.mnemonic and instruction.operands == (REGISTERS["bh"],)
    has_obstacle = touches_memory or moves_rip_or_rsp or divides_by_zero
    return instruction.features <= host_features() and not has_obstacle


def _loop(sequence: Sequence[Instruction]) -> TimedLoop:
    copies = _INSTRUCTIONS_AN_ITERATION // len(sequence)
    return TimedLoop([fragment(sequence)] * copies, copies * len(sequence))


def _chain(row: str) -> list[Instruction]:
    """Instructions of which each waits for the one before; none if the row has no such."""
    single = samples()[row]
    if single.mnemonic == "mulx":
        return []  # the row is for the lower half, and the first operand takes the upper
    if single.form.is_vector and not set(awaited_by(single)).isdisjoint(GENERAL):
        return []  # the row is for the way from the general register, which is the longer
    if single.form.is_vector:  # one register as both sources might make an idiom
        for orders in (("bdc", "cdb"), ("bcd", "cbd")):  # the last source is often the slower
            there, back = (sample(row, [f"r{each}x" for each in order]) for order in orders)
            if _feeds(there, back):
                return [there, back]
        return []
    there, back = sample(row, ("rbx", "rcx", "rcx")), sample(row, ("rcx", "rbx", "rbx"))
    if "rbx" in there.writes & back.reads and "rcx" in back.writes & there.reads:
        return [there, back]
    return [single] if (single.reads & single.writes) - set(FLAGS) else []


def _independent(row: str) -> list[Instruction]:
    """Instructions that do not wait for each other; none if the row has no such."""
    if any(kind.category is Category.HIGH_BYTE for kind in samples()[row].form.kinds):
        return []  # too few registers have such a part
    copies = [sample(row, (name, "rdi", "rsi")) for name in _DESTINATIONS]
    roles = roles_of(copies[0].form)
    waits_for_flags = set(FLAGS).intersection(roles.reads + roles.kept).intersection(roles.writes)
    return [] if waits_for_flags or _feeds(*copies[:2]) else copies


def _feeds(first: Instruction, second: Instruction) -> bool:
    return not set(written_by(first)).isdisjoint(awaited_by(second))


def _memory_chains() -> dict[str, list[Instruction]]:
    """By the field of `Cpu` that a turn through each takes."""
    rsi, rbx = REGISTERS["rsi"], REGISTERS["rbx"]
    word, byte = (Memory(width, rsi, displacement=64) for width in (64, 8))
    slot = Memory(64, REGISTERS["rsp"], displacement=-8)
    return {
        "load_latency": [build("mov", rsi, Memory(64, rsi))],
        "store_forwarding": [build("mov", word, rbx), build("movzx", REGISTERS["ebx"], byte)],
        "renamed_forwarding": [build("mov", slot, rbx), build("mov", rbx, slot)],
        "failed_forwarding": [build("mov", byte, REGISTERS["bl"]), build("mov", rbx, word)],
    }


def _with_alus(table: Table, count: int) -> Table:
    """The table for a core that has so many ALUs."""
    share = table[_ADD].pressure[GROUPS.index("alu")]
    scales = [1 / (count * share) if group == "alu" else 1 for group in GROUPS]
    return {
        name: replace(row, pressure=tuple(map(operator.mul, row.pressure, scales)))
        for name, row in table.items()
    }


def _with_throughput(
    row: FormSummary, cycles: float, width: int, loop_slots: float, *, is_shared: bool
) -> FormSummary:
    """Keeps the ports' proportions, which timing one form at a time cannot show."""
    expected = max((row.uops + loop_slots) / width, *row.pressure)
    if 1 - _CLOSE_ENOUGH < cycles / expected < (1 + _CLOSE_ENOUGH) * (1 + is_shared):
        return row
    slots = max(round(cycles * width - loop_slots), 1)
    if not any(row.pressure):  # on this core it needs a port after all
        alu = tuple(cycles * (group == "alu") for group in GROUPS)
        return replace(row, uops=min(row.uops, slots), pressure=alu)
    pressure = dict(zip(GROUPS, row.pressure, strict=True))
    if cycles > expected and pressure["alu"] == sum(row.pressure):
        pressure["multiply"] = cycles  # only some ALUs can do it, so the others stay free
    else:
        pressure = {group: each * cycles / max(row.pressure) for group, each in pressure.items()}
    return replace(row, uops=min(row.uops, slots), pressure=tuple(pressure.values()))


def _memory_rows(before: Table, after: Table) -> Table:
    """A form that computes on memory changes as its twin on registers did."""
    rows = {}
    for name, instruction in samples().items():
        twin, row = register_twin(instruction.form), before[name]
        if twin and row.latency:
            old, new = before[twin.name], after[twin.name]
            changes = zip(row.pressure, old.pressure, new.pressure, strict=True)
            pressure = tuple(max(own - was + now, 0) for own, was, now in changes)
            rows[name] = replace(row, latency=new.latency, pressure=pressure)
    return rows
