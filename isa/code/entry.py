"""What a contract's assumptions say of the state on entry to one target."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache, reduce
from operator import and_
from typing import NamedTuple

from stoke.isa.bitvector.evaluate import Evaluator, evaluator
from stoke.isa.bitvector.expr import TRUE, Expr, variables
from stoke.isa.bitvector.operators import Op, mask, signed
from stoke.isa.code.aliasing import (
    base_and_offset,
    merged,
    overlapping_distances,
    restrict_conditions,
)
from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import Register


class Span(NamedTuple):
    """Bytes of memory, at an offset from an entry register or from a `Symbol.variable`."""

    base: str
    offset: int
    size: int

    @property
    def offsets(self) -> range:
        return range(self.offset, self.offset + self.size)


class _Bound(NamedTuple):
    low: int  # the first bit, of a register or of the memory behind a base
    width: int
    greatest: int


class EntryFacts:
    """`conditions` are over the variables of locations, of symbols, and of `loads`.

    `loads` has the address of each word of memory that is spoken of. An address may use the
    words before it.
    """

    def __init__(self, target: Program, contract: Contract) -> None:
        assumptions, self._dead_stack = contract.assumptions, contract.dead_stack(0)
        self.loads = {word: at for each in assumptions for word, at in each.loads.items()}
        stated = [each.condition for each in assumptions]
        if restricted := {name for each in assumptions for name in each.restricted}:
            stated += restrict_conditions(target, restricted)
        self.conditions = list(dict.fromkeys(part for each in stated for part in conjuncts(each)))

    @cached_property
    def condition(self) -> Expr:
        return reduce(and_, self.conditions, TRUE)

    def may_overlap(self, one: Span, other: Span) -> bool:
        """False only if they share no byte on any valid input.."""
        distances = overlapping_distances(one.offsets, other.offsets)
        if one.base == other.base:
            return 0 in distances
        if self._is_in_frame(one) or self._is_in_frame(other):
            return False
        excluded = self._excluded_distances.get((one.base, other.base), [])
        position = bisect_right(excluded, distances.start, key=lambda each: each.start)
        return not position or excluded[position - 1].stop < distances.stop

    def upper_bound(self, place: Span | Register) -> int:
        """A number that the unsigned value there does not exceed on entry."""
        if isinstance(place, Span):
            name, low, width = f"[{place.base}]", 8 * place.offset, 8 * place.size
        else:
            name, low, width = place.location, place.offset, place.width
        bounds = self._bounds.get(name, [])

        def greatest(low: int, width: int) -> int:
            around = (each for each in bounds if 0 <= low - each.low <= each.width - width)
            whole = min([mask(width), *(each.greatest >> low - each.low for each in around)])
            if width <= 8 or not bounds:
                return whole
            half = width // 2
            return min(whole, greatest(low + half, width - half) << half | greatest(low, half))

        return greatest(low, width)

    def hold(self, registers: Mapping[str, int], memory: Mapping[int, int]) -> bool:
        """What the state lacks is 0."""
        values = defaultdict(int, registers)
        self.read_words(values, memory)
        return all(self._evaluate(values))

    def hold_for_registers(self, registers: Mapping[str, int]) -> bool:
        """Whether the conditions hold that do not speak of memory."""
        return all(self._evaluate_for_registers(defaultdict(int, registers)))

    def read_words(self, values: dict[str, int], memory: Mapping[int, int]) -> None:
        """Sets each of `loads` in `values`, as far as `memory` has its bytes."""
        for word, addresses in self._words(values):
            before = values[word.name].to_bytes(len(addresses), "little")
            values[word.name] = int.from_bytes(bytes(map(memory.get, addresses, before)), "little")

    def memory_for(self, values: Mapping[str, int]) -> dict[int, int]:
        """The bytes that give each of `loads` its value."""
        return {
            address: values[word.name] >> 8 * offset & 0xFF
            for word, addresses in self._words(values)
            for offset, address in enumerate(addresses)
        }

    def _words(self, values: Mapping[str, int]) -> Iterator[tuple[Expr, list[int]]]:
        for word, locate in self._locators.items():
            (start,) = locate(values)
            yield word, [start + offset & mask(64) for offset in range(word.width // 8)]

    @cached_property
    def _evaluate(self) -> Evaluator:
        return evaluator(self.conditions)

    @cached_property
    def _evaluate_for_registers(self) -> Evaluator:
        words = self.loads.keys()
        return evaluator([each for each in self.conditions if words.isdisjoint(variables([each]))])

    @cached_property
    def _locators(self) -> dict[Expr, Evaluator]:
        return {word: evaluator([address]) for word, address in self.loads.items()}

    def _is_in_frame(self, span: Span) -> bool:
        ends = span.offset, span.offset + span.size - 1
        return span.base == "rsp" and all(end in self._dead_stack for end in ends)

    @cached_property
    def _excluded_distances(self) -> dict[tuple[str, str], list[range]]:
        """For two bases, the values that the second less the first cannot have."""
        found: dict[tuple[str, str], list[range]] = defaultdict(list)
        for condition in self.conditions:
            match condition.args if condition.op is Op.NOT else ():
                case [Expr(op=Op.ULT, args=(term, Expr(op=Op.CONST, width=64, value=count)))]:
                    difference, offset = base_and_offset(term)
                    if difference.op is Op.SUB:
                        second, first = (each.name for each in difference.args)
                        start = signed(-offset, 64)
                        found[first, second].append(range(start, start + count))
                        found[second, first].append(range(1 - start - count, 1 - start))
        return {bases: merged(ranges) for bases, ranges in found.items() if all(bases)}

    @cached_property
    def _bounds(self) -> dict[str, list[_Bound]]:
        """By a location's name, or for memory by its base's name in brackets."""
        found: dict[str, list[_Bound]] = defaultdict(list)
        for term, greatest in filter(None, map(limit_of, self.conditions)):
            term = term.args[0] if term.op is Op.ZEXT else term
            whole, low = (term.args[0], term.value) if term.op is Op.EXTRACT else (term, 0)
            name = whole.name
            if whole in self.loads:
                base, offset = base_and_offset(self.loads[whole])
                name, low = f"[{base.name}]", low + 8 * offset
            found[name].append(_Bound(low, term.width, greatest))
        return found


entry_facts = lru_cache(maxsize=64)(EntryFacts)


def conjuncts(condition: Expr) -> list[Expr]:
    """The smallest parts that must all hold."""
    parts, pending = [], [condition]
    while pending:
        part = pending.pop()
        if part.op is Op.AND:
            pending += part.args
        elif part.op is Op.NOT and part.args[0].op is Op.OR:
            pending += [~each for each in part.args[0].args]
        elif part is not TRUE:
            parts.append(part)
    return parts


def limit_of(condition: Expr) -> tuple[Expr, int] | None:
    """The term and the number, if the condition is that the one does not exceed the other."""
    match condition.op, condition.args:
        case Op.ULT, (term, Expr(op=Op.CONST, value=above)):
            return term, above - 1
        case Op.EQ, (term, Expr(op=Op.CONST, value=value)):
            return term, value
        case Op.NOT, (Expr(op=Op.ULT, args=(Expr(op=Op.CONST, value=value), term)),):
            return term, value
    return None
