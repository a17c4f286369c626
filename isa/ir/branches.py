"""Joins the paths of a program with conditional moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from stoke.isa.code.instruction import build
from stoke.isa.forms.operands import Memory
from stoke.isa.forms.registers import FLAGS, REGISTERS, part_of
from stoke.isa.forms.roles import Port
from stoke.isa.ir.builder import Builder
from stoke.isa.ir.graph import NoDataflow, Value
from stoke.isa.semantics.conditions import opposite


@dataclass(frozen=True)
class PendingStore:
    """Memory that is written under a branch. The store waits until the paths meet."""

    memory: Memory
    address: tuple[tuple[Port, Value], ...]

    @property
    def is_slot(self) -> bool:
        return self.memory.base == REGISTERS["rsp"] and not self.address


Place = str | PendingStore
Environment = dict[Place, Value]


@dataclass(frozen=True)
class Condition:
    code: str
    flags: tuple[tuple[Port, Value], ...]

    def __invert__(self) -> "Condition":
        return Condition(opposite(self.code), self.flags)


@dataclass
class GuardedValues:
    """Control comes this way if all the conditions hold."""

    conditions: tuple[Condition, ...]
    values: Environment


def join(builder: Builder, paths: list[GuardedValues], most: int = 1) -> list[GuardedValues]:
    """The two sides of one branch go first, since their own condition tells them apart.

    Others take a costly test, so up to `most` stay apart, in the hope of meeting their other sides.
    """
    paths = list(paths)
    while len(paths) > 1:
        pairs = list(combinations(paths, 2))
        sides = next((pair for pair in pairs if _are_two_sides(*pair)), None)
        if not sides and len(paths) <= most:
            break
        a, b = sides or pairs[-1]
        paths = [*(each for each in paths if each is not a and each is not b), _join(builder, a, b)]
    return paths


def _are_two_sides(a: GuardedValues, b: GuardedValues) -> bool:
    return bool(a.conditions) and (*a.conditions[:-1], ~a.conditions[-1]) == b.conditions


def _join(builder: Builder, a: GuardedValues, b: GuardedValues) -> GuardedValues:
    pairs = zip(a.conditions, b.conditions, strict=False)
    common = next((n for n, (first, second) in enumerate(pairs) if first != second), 0)
    if len(b.conditions) < len(a.conditions):
        a, b = b, a
    shared, own, others = a.conditions[:common], a.conditions[common:], b.conditions[common:]
    came_by_a = own[0] if len(own) == 1 else _is_set(builder, _all_of(builder, own))
    _match_pending_stores(builder, a.values, b.values)
    _match_pending_stores(builder, b.values, a.values)
    values = a.values | b.values
    for place, value in a.values.items():
        if values[place] is not value and not (place in FLAGS and _are_alike(value, values[place])):
            other = values[place]
            has_cmov = not (place in FLAGS or value.is_vector or other.is_vector or value.is_mask)
            junk = Value.in_vector() if value.is_vector else Value(is_mask=value.is_mask)
            values[place] = select(builder, came_by_a, value, other) if has_cmov else junk
    if _are_two_sides(a, b):
        return GuardedValues(shared, values)
    either = builder.combine("or", 32, _all_of(builder, own), _all_of(builder, others))[0]
    return GuardedValues((*shared, _is_set(builder, either)), values)


def _are_alike(flag: Value, other: Value) -> bool:
    """As when both sides end in their own copy of a loop's test."""
    a, b = flag.producer, other.producer
    return bool(a and b and (a.pattern, a.inputs) == (b.pattern, b.inputs) and not a.touches_memory)


def _match_pending_stores(builder: Builder, values: Environment, others: Environment) -> None:
    """A stack slot that only `values` writes keeps its old contents in `others`."""
    for store, value in values.items():
        if isinstance(store, PendingStore) and store not in others:
            if not store.is_slot:
                raise NoDataflow("a store on one side of a branch")
            if not builder.is_uninitialized(store.memory):
                others[store] = builder.load(store.memory, {}, is_vector=value.is_vector)


def select(builder: Builder, condition: Condition, then: Value, otherwise: Value) -> Value:
    register = part_of(
        "rax", 64 if max(then.significant_bits, otherwise.significant_bits) > 32 else 32
    )
    pattern = build(f"cmov{condition.code}", register, register)
    return builder.emit(pattern, {0: otherwise, 1: then, **dict(condition.flags)})[0]


def low_byte_of(builder: Builder, condition: Condition) -> Value:
    pattern = build(f"set{condition.code}", REGISTERS["al"])
    return builder.emit(pattern, {0: Value(), **dict(condition.flags)})[0]


def two_valued(builder: Builder, is_first: Condition, sides: Sequence[int], width: int) -> Value:
    """The first of two constants where the condition holds. `width` bits of it are needed."""
    if sorted(sides) == [0, 1]:
        truth = low_byte_of(builder, is_first if sides[0] else ~is_first)
        return builder.with_constant("and", 32, truth, 0xFF) if width > 8 else truth
    return select(builder, is_first, *map(builder.constant, sides))


def _all_of(builder: Builder, conditions: tuple[Condition, ...]) -> Value:
    """A value whose low byte is 1 if they all hold, and else 0."""
    truth = builder.constant(1)
    for number, condition in enumerate(conditions):
        holds = low_byte_of(builder, condition)
        truth = builder.combine("and", 32, truth, holds)[0] if number else holds
    return truth


def _is_set(builder: Builder, truth: Value) -> Condition:
    return Condition("ne", (("zf", builder.combine("test", 8, truth, truth)["zf"]),))
