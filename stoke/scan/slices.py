"""A slice: a few instructions in canonical form, with what is known before and live after them."""

from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import Contract, MemoryModel, contract_for
from stoke.isa.code.goal import Costs, Goal
from stoke.isa.code.job import Job
from stoke.isa.code.packing import Code, packed, unpacked
from stoke.isa.code.program import Program
from stoke.isa.cost.cpu import load_cpu
from stoke.isa.forms.features import features_of
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS, VECTOR, part_of
from stoke.isa.ir.liveness import Live, live_through
from stoke.isa.ir.renaming import renamed, renamed_register, renaming_for, renaming_of
from stoke.options import Options

_TOLERANCE = 0.05  # cycles


class Slice(NamedTuple):
    code: Code
    live_out: tuple[str, ...]  # of the registers that it touches, and of the flags
    widths: tuple[tuple[str, int], ...] = ()  # an input's bits from there up are zero
    is_ordinary: bool = False

    @property
    def key(self) -> bytes:
        return msgspec.json.encode(self)

    @staticmethod
    def of(key: bytes) -> "Slice":
        return Slice(*_tuples(msgspec.json.decode(key)))

    @property
    def assumptions(self) -> list[str]:
        return [f"{location} < 1 << {width}" for location, width in self.widths]

    def contract(self, target: Program) -> Contract:
        return contract_for(
            target,
            live_out=tuple(REGISTERS[name] for name in self.live_out),
            memory=MemoryModel.ORDINARY if self.is_ordinary else MemoryModel.ORDERED,
            assumptions=parse_assumptions(self.assumptions),
        )

    def job(self, options: Options) -> Job:
        """A rewrite may use one more register, and one more vector if the slice has any."""
        target = unpacked(self.code)
        features = target.for_cpus_with(frozenset()).features | features_of(options.march or "x86-64")
        target = target.for_cpus_with(features)
        used = {at for each in target for at in each.reads | each.writes}
        used.update(REGISTERS[name].location for name in self.live_out)
        files = [GENERAL, *([VECTOR] if target.has_vectors else [])]
        spare = (next((at for at in file if at not in used and at != "rsp"), "cf") for file in files)
        writable = frozenset({*used, *FLAGS, *spare}) & {*GENERAL, *VECTOR, *FLAGS} | frozenset(at for each in target for at in each.writes)
        contract = replace(self.contract(target), reserved=frozenset({*GENERAL, *VECTOR}) - writable - {"rsp"})
        return Job(target, contract, Goal(options.goal), features, load_cpu(options.cpu), seed=options.seed, writable=writable)

    def part(self, start: int, stop: int) -> "Slice":
        """These of its instructions, in the same registers."""
        code = unpacked(self.code).instructions
        live: Live = {REGISTERS[name].location: REGISTERS[name].width for name in self.live_out}
        for each in reversed(code[stop:]):
            live = live_through(each, live)
        touched = {at for each in code[start:stop] for at in each.reads | each.writes}
        written = {at for each in code[:start] for at in each.writes}
        names = [part_of(at, live[at]).name for at in sorted(live) if at in touched or at in FLAGS]
        return Slice(
            self.code[start:stop],
            tuple(sorted(names, key=lambda name: FLAGS.index(name) if name in FLAGS else -1)),
            tuple(each for each in self.widths if each[0] in touched - written),
            self.is_ordinary,
        )


def _tuples(value: object) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
