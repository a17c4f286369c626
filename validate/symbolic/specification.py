"""What a target does and on which inputs, worked out once for all of its rewrites."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, concat, const, variables
from stoke.isa.code.contract import Contract
from stoke.isa.code.entry import conjuncts, entry_facts
from stoke.isa.code.program import Program
from stoke.isa.forms.effect import is_undefined
from stoke.isa.machine.expectation import CHOOSERS
from stoke.isa.machine.interpreter import Chooser
from stoke.validate.symbolic.addresses import Address
from stoke.validate.symbolic.execution import Execution, SymbolicAccess
from stoke.validate.symbolic.memory import SymbolicMemory
from stoke.validate.symbolic.terms import Normalizer
from stoke.validate.verdict import Meter, unmetered


@dataclass(frozen=True)
class Output:
    """If `guard` holds, a rewrite must match `value` in the bits that are set in `defined`."""

    value: Expr
    defined: Expr
    guard: Expr = TRUE


class Behaviour:
    """What the runs of a target do to memory."""

    def __init__(self, contract: Contract, memory: SymbolicMemory, runs: list[Execution]) -> None:
        self.contract, self.memory, self.runs = contract, memory, runs
        self.accesses = list(dict.fromkeys(x for run in runs for x in run.footprint))
        self.written = dict(self._written())

    @cached_property
    def covered(self) -> set[tuple[Expr, int, bool, Expr]]:
        """Those of `SymbolicAccess.bytes` that the target surely allows, each with a guard."""
        return {
            (base, offset, is_write, access.guard)
            for access in self.accesses
            for base, offset, is_written in access.bytes
            for is_write in (False, is_written)
        }

    def layout(self, memory: SymbolicMemory, constants: Mapping[Expr, bytes]) -> list[Expr]:
        """Pointers stay out of dead stack, stores out of constants, and overlapping cells agree."""
        facts = [spares_dead_stack(memory, access) for access in self.accesses]
        for symbol, data in {**self.runs[0].constants, **constants}.items():
            memory.spend(len(self.accesses))
            stores = (access for access in self.accesses if access.stored is not None)
            facts += [avoids(memory, access, symbol, len(data)) for access in stores]
        return [fact for fact in dict.fromkeys(facts) if fact is not TRUE] + memory.agreement()

    def _written(self) -> Iterator[tuple[tuple[Address, int], Output]]:
        guards: dict[tuple[Address, int], Expr] = {}
        for access in (each for run in self.runs for each in run.accesses):
            if access.stored is not None:
                place = access.address, access.size
                guards[place] = guards.get(place, FALSE) | access.guard
        for (address, size), guard in guards.items():
            self.memory.spend(0)
            # Of a snippet's stack, only what ends below the red zone is dead: that is undefined.
            in_frame = address.from_stack if self.contract.is_function else FALSE
            if in_frame is TRUE and self.memory.is_dead_slot(address, size):
                continue
            output = _output([run.final_memory(address, size) for run in self.runs])
            defined = output.defined
            if in_frame is not FALSE:
                dead = (in_frame & self.memory.is_dead(address + at) for at in range(size))
                defined &= concat(*reversed([(~each).sext(8) for each in dead]))
            yield (address, size), Output(output.value, defined, guard)


class Specification(Behaviour):
    """A bit counts as undefined only where it differs between fixed choices of undefined values.

    Missing one asks too much of a rewrite, never too little.
    """

    def __init__(self, target: Program, contract: Contract, spend: Meter = unmetered) -> None:
        self.target, self.contract, self._spend = target, contract, spend
        self._study([None])
        if any(map(is_undefined, variables(self._terms()))):
            self._study(list(CHOOSERS))

    def _study(self, choosers: list[Chooser | None]) -> None:
        memory = SymbolicMemory(self.contract, entry_facts(self.target, self.contract), self._spend)
        runs = [Execution(self.target, self.contract, memory, each) for each in choosers]
        super().__init__(self.contract, memory, runs)
        self.registers = {
            each: _output([run.final(each.location, each.offset, each.width) for run in self.runs])
            for each in self.contract.results + self.contract.preserved
        }
        self.assumed = Normalizer()(self.memory.assumed())
        facts = [self.assumed, *(~run.faults for run in self.runs)]
        self.premises = list(dict.fromkeys(part for fact in facts for part in conjuncts(fact)))

    def _terms(self) -> Iterator[Expr]:
        yield from self.premises
        yield from (output.value for output in (*self.registers.values(), *self.written.values()))
        for guard, rsp in self.runs[0].stack_pointers:
            yield from (guard, rsp.base)
        for access in self.accesses:
            yield from (access.guard, access.address.base)
            if access.turn is not None and access.stored is not None:
                yield access.stored


def spares_dead_stack(memory: SymbolicMemory, access: SymbolicAccess) -> Expr:
    ends = memory.is_dead(access.address) | memory.is_dead(access.address + (access.size - 1))
    return ~(access.guard & ~access.address.from_stack & ends)


def avoids(memory: SymbolicMemory, access: SymbolicAccess, symbol: Expr, size: int) -> Expr:
    distance = memory.addresses.distance(access.address, memory.addresses.resolve(symbol))
    return ~(access.guard & distance.within(1 - access.size, size))


def _output(values: list[Expr]) -> Output:
    first = values[0]
    return Output(first, ~reduce(or_, (first ^ each for each in values), const(0, first.width)))
