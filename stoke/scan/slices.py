"""A slice: a few instructions in canonical form, with what is known before and live after them."""

from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import MemoryModel, contract_for
from stoke.isa.code.goal import Goal
from stoke.isa.code.job import Job
from stoke.isa.code.packing import Code, unpacked
from stoke.isa.cost.cpu import load_cpu
from stoke.isa.forms.features import features_of
from stoke.isa.forms.registers import ALL_REGISTERS, GENERAL, MASKS, REGISTERS, VECTOR
from stoke.isa.ir.renaming import Renaming, renamed, renamed_register
from stoke.options import Options
from stoke.scan.masks import ALL_FLAGS, Usage, low_bits, registers_in, usage_of


class Slice(NamedTuple):
    code: Code
    live_out: tuple[str, ...]  # of the registers that it touches, and of the flags
    widths: tuple[tuple[str, int], ...] = ()  # an input's bits from there up are zero
    is_ordinary: bool = False
    excused: int = 0  # copies that free a register for other code: to save those is no find

    @property
    def key(self) -> bytes:
        return msgspec.json.encode(self)

    @staticmethod
    def of(key: bytes) -> "Slice":
        return Slice(*as_tuples(msgspec.json.decode(key)))

    @property
    def assumptions(self) -> list[str]:
        return [f"{location} < 1 << {width}" for location, width in self.widths]

    @property
    def memory(self) -> MemoryModel:
        return MemoryModel.ORDINARY if self.is_ordinary else MemoryModel.ORDERED

    @property
    def usages(self) -> list[Usage]:
        return list(map(usage_of, unpacked(self.code)))

    @property
    def live(self) -> int:
        registers = map(REGISTERS.__getitem__, self.live_out)
        return sum(low_bits(each.location, each.width) for each in registers)

    def job(self, options: Options) -> Job:
        """A rewrite may use one more register of each kind, but no vector in scalar code."""
        target, allowed = unpacked(self.code), features_of(options.march or "x86-64")
        features = target.for_cpus_with(frozenset()).features | allowed
        target = target.for_cpus_with(features)
        live_out = tuple(REGISTERS[name] for name in self.live_out)
        used = {"rsp", *(at for each in target for at in each.reads | each.writes)}
        used.update(each.location for each in live_out)
        files = (GENERAL, VECTOR, MASKS[1:]) if target.has_vectors else (GENERAL,)
        used.update([next((at for at in file if at not in used), "rsp") for file in files])
        contract = contract_for(
            target, None, live_out, self.memory, assumptions=parse_assumptions(self.assumptions)
        )
        contract = replace(contract, reserved=frozenset(ALL_REGISTERS) - used)
        return Job(target, contract, Goal(options.goal), features, load_cpu(options.cpu))

    def renamed(self, names: Renaming) -> "Slice":
        widths = tuple(sorted((names[at], width) for at, width in self.widths))
        return Slice(
            renamed(self.code, names), live_names(self.live, names), widths, self.is_ordinary
        )

    def without(self, index: int) -> "Slice | None":
        """What is left, in the same registers, if that instruction can go before or after it."""
        usages = self.usages
        own, live = usages[index], [self.live]
        for each in usages[:0:-1]:
            live.insert(0, live[0] & ~each.kills | each.reads)
        rest, after = usages[:index] + usages[index + 1 :], live[-1]
        if all(_commute(each, own, live[index]) for each in usages[:index]):
            forgotten = own.writes
        elif all(_commute(own, usages[n], live[n]) for n in range(index + 1, len(usages))):
            forgotten, after = 0, after & ~own.kills | own.reads
        else:
            return None
        touched = 0
        for each in rest:
            touched |= each.touches
        return Slice(
            self.code[:index] + self.code[index + 1 :],
            live_names(after & (touched | ALL_FLAGS), {}),
            tuple(each for each in self.widths if low_bits(each[0], 8) & touched & ~forgotten),
            self.is_ordinary and any(each.loads or each.stores for each in rest),
        )


def live_names(live: int, names: Renaming) -> tuple[str, ...]:
    registers = (renamed_register(each.name, names) for each in registers_in(live & ~ALL_FLAGS))
    return *sorted(registers), *(each.name for each in registers_in(live & ALL_FLAGS))


def as_tuples(value: object) -> Any:
    """What JSON gives back as lists."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def _commute(first: Usage, second: Usage, live_after: int) -> bool:
    may_alias = (first.stores and (second.loads or second.stores)) or (
        first.loads and second.stores
    )
    shared = (
        first.writes & (second.reads | second.writes & live_after) | first.reads & second.writes
    )
    return not (may_alias or shared)
