"""What `restrict` says of a program's pointers, as conditions on its entry state.

As in C: if a byte is reached both through a restrict pointer and in some other way, neither access
is a store. An access counts only if the entry registers decide its address and that it happens.
Leaving one out assumes less, which is safe.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, substitution, var, variables
from stoke.isa.bitvector.operators import Op, signed
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.effect import LOADED, is_undefined
from stoke.isa.forms.registers import FLAGS, GENERAL, WIDTHS

_RSP = var("rsp", 64)
_WIDEST_ACCESS = 64
_MOST_GROUPS = 32
_MOST_RUNS = 128  # of adjacent bytes in one group


class _Group(NamedTuple):
    """The accesses at constant offsets from `base` that happen whenever `guard` holds."""

    base: Expr
    guard: Expr


def restrict_conditions(program: Program, pointers: Collection[str]) -> Iterator[Expr]:
    reached: dict[_Group, list[range]] = defaultdict(list)
    written: dict[_Group, list[range]] = defaultdict(list)
    for group, offsets, is_store in _known_accesses(program):
        if not _is_in_frame(group.base, offsets.stop):  # which no pointer reaches anyway
            reached[group].append(offsets)
            written[group] += [offsets] if is_store else []
    groups = sorted(reached, key=lambda group: -len(reached[group]))[:_MOST_GROUPS]
    runs = {
        group: (merged(reached[group])[:_MOST_RUNS], merged(written[group])[:_MOST_RUNS])
        for group in groups
    }
    for name, one, other in product(sorted(pointers), groups, groups):
        pointer, guard = var(name, 64), one.guard & other.guard
        if not _is_based_on(one.base, pointer) or pointer in variables([other.base]):
            continue
        # Where a program has compared two pointers, a compiler may use either for the other.
        compared = set(variables([guard]))
        if pointer in compared and compared.intersection(variables([other.base])):
            continue
        (reached_here, written_here), (reached_there, written_there) = runs[one], runs[other]
        pairs = [*product(written_here, reached_there), *product(reached_here, written_there)]
        for distances in merged(overlapping_distances(*pair) for pair in pairs):
            yield ~guard | ~(other.base - one.base - distances.start).ult(len(distances))


def overlapping_distances(first: range, second: range) -> range:
    """How far the second base may lie above the first, for these offsets from them to overlap."""
    return range(first.start - second.stop + 1, first.stop - second.start)


def merged(ranges: Iterable[range]) -> list[range]:
    """The same numbers, in as few ranges as can be, in order."""
    result: list[range] = []
    for each in sorted(ranges, key=lambda each: each.start):
        if result and each.start <= result[-1].stop:
            result[-1] = range(result[-1].start, max(each.stop, result[-1].stop))
        else:
            result.append(each)
    return result


def base_and_offset(address: Expr) -> tuple[Expr, int]:
    if address.op is Op.ADD and address.args[1].op is Op.CONST:
        return address.args[0], signed(address.args[1].value, 64)
    return address, 0


def _is_in_frame(base: Expr, end: int) -> bool:
    """Whether the bytes before this offset lie below the entry rsp. The base may be aligned."""
    if base.op is Op.AND and base.args[1].op is Op.CONST and signed(base.args[1].value, 64) < 0:
        unaligned, offset = base_and_offset(base.args[0])
        return _is_in_frame(unaligned, offset + end)
    return base is _RSP and end <= 0


def _is_based_on(address: Expr, pointer: Expr) -> bool:
    """Whether the address is the pointer plus something that does not depend on it."""
    while address.op in (Op.ADD, Op.SUB):
        holders = [arg for arg in address.args if pointer in variables([arg])]
        if len(holders) != 1 or (address.op is Op.SUB and holders[0] is not address.args[0]):
            return False
        address = holders[0]
    return address is pointer


@dataclass
class _Known:
    """The values that the entry registers decide, at a place that `guard` is enough to reach."""

    guard: Expr
    values: dict[str, Expr]
    frame: dict[tuple[Expr, int], Expr] = field(default_factory=dict)  # all on one base

    def joined(self, other: "_Known") -> "_Known":
        return _Known(
            self.guard | other.guard,
            {name: x for name, x in self.values.items() if other.values.get(name) is x},
            {at: x for at, x in self.frame.items() if other.frame.get(at) is x},
        )

    def value_of(self, root: Expr) -> Expr | None:
        inputs = [each for each in variables([root]) if not each.name.startswith("&")]
        if any(is_undefined(each) or each.name not in self.values for each in inputs):
            return None
        return substitution({each: self.values[each.name] for each in inputs})(root)

    def step(
        self, instruction: Instruction, tracked: Collection[str]
    ) -> Iterator[tuple[Expr, int, bool]]:
        """Runs the instruction. Gives each known address, its size, and whether it is stored to."""
        load, store = instruction.effect.load, instruction.effect.store
        self.values.pop(LOADED, None)
        if load and (address := self.value_of(load.address)) is not None:
            if load.mask is None:  # or it is not known what it touches
                yield address, load.size, False
            saved = self.frame.get(base_and_offset(address))
            if saved is not None and saved.width == 8 * load.size:
                self.values[LOADED] = saved
        if store:
            address = self.value_of(store.address)
            self._store(
                address, store.size, self.value_of(store.value) if store.mask is None else None
            )
            if address is not None and store.mask is None:
                yield address, store.size, True
        results = {
            str(write.target): self.value_of(write.value) if write.target in tracked else None
            for write in instruction.effect.writes
        }
        self.values = {name: x for name, x in (self.values | results).items() if x is not None}

    def _store(self, address: Expr | None, size: int, value: Expr | None) -> None:
        if address is None:
            self.frame.clear()
            return
        base, offset = base_and_offset(address)
        if _RSP not in variables([base]):
            return
        if self.frame and next(iter(self.frame))[0] is not base:
            self.frame.clear()
        for at in range(offset - _WIDEST_ACCESS, offset + size):
            if (base, at) in self.frame and at + self.frame[base, at].width // 8 > offset:
                del self.frame[base, at]
        if value is not None and _is_in_frame(base, offset + size):
            self.frame[base, offset] = value


def _known_accesses(program: Program) -> Iterator[tuple[_Group, range, bool]]:
    """Goes no further than the start of a loop."""
    end = len(program.instructions)
    tracked = {*GENERAL, *(FLAGS if program.has_branches else ())}
    awaited = Counter(after for index in range(end) for after in program.successors(index))
    pending = {0: _Known(TRUE, {name: var(name, width) for name, width in WIDTHS.items()})}
    while ready := [index for index in pending if index < end and not awaited[index]]:
        index = min(ready)
        known, instruction = pending.pop(index), program.instructions[index]
        known.guard = known.guard if pending else TRUE
        jumps = known.value_of(instruction.effect.jumps)
        for address, size, is_store in known.step(instruction, tracked):
            base, offset = base_and_offset(address)
            if known.guard is not FALSE:
                yield _Group(base, known.guard), range(offset, offset + size), is_store
        successors, states = program.successors(index), [known]
        if len(successors) == 2:
            conditions = (FALSE, FALSE) if jumps is None else (~jumps, jumps)
            states = [
                _Known(known.guard & each, dict(known.values), dict(known.frame))
                for each in conditions
            ]
        for after, state in zip(successors, states, strict=True):
            pending[after] = pending[after].joined(state) if after in pending else state
            awaited[after] -= 1
