"""The rules of equivalence, as obligations on a rewrite's symbolic execution."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, partial, reduce
from itertools import chain
from operator import and_, or_

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.contract import STACK_SIZE, MemoryModel
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Symbol
from stoke.isa.machine.expectation import Rule
from stoke.validate.smt.smtlib import Query, bit_vector_query
from stoke.validate.symbolic.addresses import ENTRY_RSP, Address
from stoke.validate.symbolic.execution import Execution, SymbolicAccess
from stoke.validate.symbolic.known_bits import PossibleOnes
from stoke.validate.symbolic.lanes import by_lane
from stoke.validate.symbolic.memory import SymbolicMemory
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.symbolic.specification import Behaviour, Output, Specification
from stoke.validate.symbolic.terms import narrowed
from stoke.validate.verdict import Meter, unmetered

_WORK_PER_PAIR = 5  # of accesses


class Rules:
    """What `run` owes a target, but for the values in its registers."""

    def __init__(self, behaviour: Behaviour, run: Execution, memory: SymbolicMemory) -> None:
        self.behaviour, self.run, self.memory = behaviour, run, memory

    def demands(self) -> dict[Rule, list[Obligation]]:
        return {
            Rule.FAULT: [Obligation(self.run.faults, FALSE)],
            Rule.VALUE: list(self._values()),
            Rule.FOOTPRINT: [*self._footprint(), *self._stack_pointer()],
            Rule.ORDER: list(self._order()),
        }

    @cached_property
    def layout(self) -> list[Expr]:
        """What is known of memory. Few proofs need it."""
        return self.behaviour.layout(self.memory, self.run.constants)

    def _values(self) -> Iterator[Obligation]:
        """The rewrite's undefined values are variables, so this covers that rule as well."""
        for (address, size), output in self.behaviour.written.items():
            self.memory.spend(0)
            yield _matches(output, self.run.final_memory(address, size))

    def _footprint(self) -> Iterator[Obligation]:
        covered = self.behaviour.covered
        for access in self.run.footprint:
            guards = (TRUE, access.guard)
            if self.memory.is_dead_slot(access.address, access.size) and access.address.is_slot:
                continue
            if all(any((*byte, each) in covered for each in guards) for byte in access.bytes):
                continue
            self.memory.spend(_WORK_PER_PAIR * access.size * len(self.behaviour.accesses))
            allowed = [
                each
                for each in self.behaviour.accesses
                if access.stored is None or each.stored is not None
            ]
            is_apart = partial(self.memory.are_apart, access.address, access.size)
            if access.address.from_stack is FALSE:
                allowed = [each for each in allowed if not is_apart(each.address, each.size)]
            for offset in range(access.size):
                may_touch = self._may_touch(access, access.address + offset, allowed)
                yield _holds(may_touch, access.guard)

    def _may_touch(
        self, access: SymbolicAccess, byte: Address, allowed: list[SymbolicAccess]
    ) -> Expr:
        is_dead = self.memory.is_dead(byte)
        if byte.is_slot and is_dead is TRUE:
            return TRUE
        reasons = [is_dead] if byte.is_slot else []
        for each in allowed:
            inside = self.memory.addresses.distance(byte, each.address).within(0, each.size)
            if inside is not FALSE:
                # A load through a pointer did not look at the stores to dead stack.
                is_stray = ~byte.from_stack & each.address.from_stack & is_dead
                reasons.append(inside & _given(each.guard, access.guard) & ~is_stray)
        return _any_of(reasons)

    def _stack_pointer(self) -> Iterator[Obligation]:
        """A signal handler writes wherever rsp points: to dead stack, or as under the target."""
        distance = self.memory.addresses.distance
        highest = ENTRY_RSP + self.behaviour.contract.highest_rsp(0)
        limits = dict.fromkeys(x for run in self.behaviour.runs for x in run.stack_pointers)
        for guard, rsp in self.run.stack_pointers:
            is_safe = distance(highest, rsp).within(0, STACK_SIZE)
            if is_safe is not TRUE and (guard, rsp) in limits:
                continue
            if is_safe is not TRUE:
                self.memory.spend(_WORK_PER_PAIR * len(limits))
                is_safe |= _any_of(
                    _given(when, guard) & distance(limit, rsp).within(0, STACK_SIZE)
                    for when, limit in limits
                )
            yield _holds(is_safe, guard)

    def _order(self) -> Iterator[Obligation]:
        if self.behaviour.contract.memory is not MemoryModel.ORDERED:
            return
        target = self.behaviour.runs[0]
        yield Obligation(target.turns, self.run.turns)
        # Under None are those whose turn varies.
        by_turn: dict[Expr | None, list[tuple[Expr, SymbolicAccess]]] = defaultdict(list)
        alike = {(made.turn, made.guard): made for made in self.run.accesses}
        for made in self.run.accesses:
            if made.turn is not None:
                by_turn[made.turn if made.turn.op is Op.CONST else None].append((made.turn, made))
        for wanted in target.accesses:
            if wanted.turn is None:
                continue
            if twin := alike.get((wanted.turn, wanted.guard)):  # then no other has that turn
                yield from _same_access(wanted, twin, wanted.guard)
                continue
            turns = (wanted.turn, None) if wanted.turn.op is Op.CONST else tuple(by_turn)
            for turn, made in (each for key in turns for each in by_turn[key]):
                self.memory.spend(10 * _WORK_PER_PAIR)
                together = wanted.turn.eq(turn) & wanted.guard & made.guard
                if together is not FALSE:
                    yield from _same_access(wanted, made, together)


class Claim(Rules):
    """That `rewrite` may stand in for the target of `specification`."""

    def __init__(
        self, specification: Specification, rewrite: Program, spend: Meter = unmetered
    ) -> None:
        self.specification, self.rewrite = specification, rewrite
        memory, target = specification.memory.copy(spend), specification.target
        private = private_symbols(target, rewrite)
        run = Execution(rewrite, specification.contract, memory, private=private)
        super().__init__(specification, run, memory)
        self.obligations, self.premises = normalized(
            chain(*self.demands().values()),
            specification.premises,
            has_vectors=target.has_vectors or rewrite.has_vectors,
        )

    def query(self) -> Query:
        """All of it in plain bit-vectors, for whoever trusts none of the tactics."""
        broken = _any_of(reduce(and_, each.negation) for each in self.obligations)
        return bit_vector_query([broken, *self.premises, *self.layout])

    def _values(self) -> Iterator[Obligation]:
        for register, output in self.specification.registers.items():
            yield _matches(
                output, self.run.final(register.location, register.offset, register.width)
            )
        yield from super()._values()


def private_symbols(target: Program, rewrite: Program) -> list[Symbol]:
    """The rewrite's constants whose namesakes in the target hold something else."""
    data_of = {symbol.name: symbol.data for symbol in target.symbols}
    constants = (each for each in rewrite.symbols if each.data is not None)
    return [each for each in constants if data_of.get(each.name, each.data) != each.data]


def normalized(
    demands: Iterable[Obligation], premises: list[Expr], *, has_vectors: bool
) -> tuple[list[Obligation], list[Expr]]:
    """Narrowed all together, so that what they share stays shared."""
    demands = [each for each in demands if not each.is_trivial]
    if has_vectors:
        demands = [each for each in by_lane(demands) if not each.is_trivial]
    terms = [term for each in demands for term in each.terms] + premises
    narrow = dict(zip(terms, narrowed(terms), strict=True)).__getitem__
    ones = PossibleOnes()
    obligations = dict.fromkeys(_unextended(each.rewritten(narrow), ones) for each in demands)
    return [each for each in obligations if not each.is_trivial], list(map(narrow, premises))


def _unextended(obligation: Obligation, ones: PossibleOnes) -> Obligation:
    """Against a small number, an extended value need only agree in its own bits."""
    left, right = obligation.left, obligation.right
    for one, other in ((left, right), (right, left)):
        if one.op in (Op.ZEXT, Op.SEXT) and other.op is not Op.CONST:
            width = one.args[0].width
            if not ones(other) >> width - 1:
                return Obligation(left.low(width), right.low(width), obligation.premises)
    return obligation


def _same_access(wanted: SymbolicAccess, made: SymbolicAccess, when: Expr) -> Iterator[Obligation]:
    if wanted.size != made.size or (wanted.stored is None) != (made.stored is None):
        yield Obligation(when, FALSE)
        return
    yield Obligation(wanted.address.term, made.address.term, _premises(when))
    yield Obligation(wanted.byte_mask, made.byte_mask, _premises(when))
    if wanted.stored is not None and made.stored is not None:
        yield Obligation(wanted.stored, made.stored, _premises(when))


def _matches(output: Output, found: Expr) -> Obligation:
    return Obligation(
        output.value & output.defined, found & output.defined, _premises(output.guard)
    )


def _holds(condition: Expr, guard: Expr) -> Obligation:
    return Obligation(condition, TRUE, _premises(guard))


def _premises(guard: Expr) -> tuple[Expr, ...]:
    return () if guard is TRUE else (guard,)


def _given(condition: Expr, known: Expr) -> Expr:
    return TRUE if condition is known else condition


def _any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(or_, conditions, FALSE)
