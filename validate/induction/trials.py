"""Looks for inputs on which two procedures are seen to differ: in short runs, then in long ones."""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from stoke.isa.bitvector.operators import mask
from stoke.isa.code.contract import Contract, MemoryModel
from stoke.isa.code.entry import entry_facts
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Immediate
from stoke.isa.forms.registers import FLAGS, FS_BASE, GENERAL, HAS_BMI, WIDTHS, part_of
from stoke.isa.machine.drafts import place_symbols
from stoke.isa.machine.expectation import Rule, Violation
from stoke.isa.machine.layout import HEAP, SYMBOLS
from stoke.isa.machine.state import Access, State
from stoke.isa.machine.steering import Steering
from stoke.isa.machine.values import Values
from stoke.validate.concrete.replay import memory_name
from stoke.validate.induction.procedure import TARGET
from stoke.validate.induction.running import (
    DEAD_STACK,
    ENTRY_RSP,
    PERIOD,
    History,
    Runner,
    Stop,
    Trial,
)
from stoke.validate.induction.visit import Subject
from stoke.validate.smt.solver import OutOfBudget
from stoke.validate.verdict import Meter, Refuted

_SHORT_STEPS, _LONG_STEPS = 20_000, 120_000_000
_LENGTHS = (300, 70_000, 2_200_000)  # past what 8, 16 and 21 bits can count
_WORDS = 61  # in a pattern of memory
_MOST_LISTED = 24  # words of memory, among the inputs
_MOST_TEMPLATES = 3
_MOST_HALVINGS = 26

_ARGUMENTS = range(DEAD_STACK.stop, DEAD_STACK.stop + 4096)  # slots, whose order is free

_Finding = tuple[Trial, Violation, list[Stop]]  # and the target's stops until it shows


class Tester:
    """`agreements` counts the trials on which the target ended, and the rewrite did the same."""

    def __init__(self, subject: Subject, seed: int, spend: Meter) -> None:
        self.agreements = 0
        self._contract, self._rng = subject.contract, random.Random(seed)
        code = Program(tuple(each for side in subject.procedures for each in side.modelled))
        self._symbols = place_symbols(code, self._rng)
        self._runners = [Runner(each, self._symbols, spend) for each in subject.procedures]
        self._numbers = {
            x.value for each in code for x in each.operands if isinstance(x, Immediate)
        }
        self._values = Values(self._rng, self._numbers)
        self._facts = entry_facts(Program(()), self._contract)
        self._steering = Steering(self._facts.condition, self._values, {"rsp", FS_BASE})
        saved = {each.location for each in self._contract.preserved}
        self._inputs = {x: width for x, width in subject.live(TARGET, 0).items() if x not in saved}
        self._templates: list[tuple[int, Trial]] = []  # with the rounds that each takes

    def briefly(self, count: int, *, shrinks: bool = True) -> Refuted | None:
        for _ in range(count):
            if (trial := self._draw()) and (found := self._test(trial, is_short=True)):
                return self._refutation(self._shrunk(found) if shrinks else found)
        return None

    def at_length(self, *, shrinks: bool = True) -> Refuted | None:
        """Raises in turn each register that makes the target take more rounds."""
        likeliest = sorted(self._templates, key=lambda each: -each[0])[:_MOST_TEMPLATES]
        counts = [each for _, trial in likeliest for each in self._counts(trial)]
        lengths = sorted({*_LENGTHS, *(x + 2 for x in self._numbers if _LENGTHS[-1] < x < 10**7)})
        for length in lengths:
            for trial, name, step in counts[:_MOST_TEMPLATES]:
                if found := self._test(_raised(trial, name, step * length), is_short=False):
                    found = self._least(trial, name, step, length, found) if shrinks else found
                    return self._refutation(found)
        endless = next((x for rounds, x in self._templates if rounds < 0 and not counts), None)
        found = self._test(replace(endless, pattern=b""), is_short=False) if endless else None
        return self._refutation(found) if found else None

    def _draw(self) -> Trial | None:
        rng, values, contract = self._rng, self._values, self._contract
        registers = {name: rng.getrandbits(width) for name, width in WIDTHS.items()}
        types = {each.place: each.type for each in contract.arguments}
        may_alias = rng.random() < 0.3 and not any(x.restricted for x in contract.assumptions)
        pointers: list[int] = []
        for name, width in self._inputs.items():
            is_pointer = (
                types[name] == "ptr" if name in types else width == 64 and rng.random() < 0.5
            )
            if name not in GENERAL:
                registers[name] = values.telling(WIDTHS[name])
            elif not is_pointer:
                registers[name] = rng.choice(
                    (rng.randrange(5), rng.randrange(40), values.telling(64))
                )
            elif pointers and may_alias:
                registers[name] = rng.choice(pointers) + rng.choice((0, 1, 4, 8, 16, 64, 96))
            else:
                registers[name] = values.pointer() & -64
                pointers.append(registers[name])
        registers |= {
            **self._symbols,
            "rsp": ENTRY_RSP,
            FS_BASE: values.pointer() & -64,
            HAS_BMI: 1,
        }
        if self._facts.loads or not self._steering.reach(1, registers, moves=20):
            return None
        return Trial(registers, self._pattern(), seed=rng.getrandbits(32))

    def _pattern(self) -> bytes:
        """Plain data, data with edges and zeros in it, or records that point to more."""
        rng, values = self._rng, self._values
        kinds: list[Callable[[], int]] = [
            lambda: rng.getrandbits(64),
            lambda: values.telling(64),
            lambda: values.telling(32) << 32 | values.telling(32),
            lambda: int.from_bytes(bytes(values.telling(8) for _ in range(8))),
            lambda: rng.choice((0, rng.randrange(8), values.pointer(), values.pointer())),
        ]
        draw = rng.choice(kinds)
        return b"".join(draw().to_bytes(8, "little") for _ in range(_WORDS))

    def _follow(self, side: int, trial: Trial, *, is_short: bool) -> History:
        steps = (_SHORT_STEPS if is_short else _LONG_STEPS) * (1 + side)
        return self._runners[side].follow(trial, steps, is_traced=is_short)

    def _test(self, trial: Trial, *, is_short: bool) -> _Finding | None:
        """What changes with the junk is undefined in the target, and does not count."""
        if not self._facts.hold_for_registers(trial.registers):
            return None
        wanted = self._follow(0, trial, is_short=is_short)
        if is_short and trial.seed % 2 and not trial.flips and (flips := _flips(wanted)):
            return self._test(replace(trial, flips=flips), is_short=True)
        if is_short and not wanted.has_faulted:
            self._templates.append((wanted.stops[-1].rounds if wanted.has_ended else -1, trial))
        if wanted.has_faulted or not wanted.stops:
            return None
        found = self._follow(1, trial, is_short=is_short)
        differences = list(_HistoryComparison(self._contract, trial, wanted, found).differences())
        self.agreements += wanted.has_ended and found.has_ended and not differences
        if not differences:
            return None
        again = self._follow(0, replace(trial, junk=1), is_short=is_short)
        if len(again.stops) != len(wanted.stops):
            return None
        undefined = _HistoryComparison(self._contract, trial, wanted, again).differences()
        places = {(each.place, number) for each, number in undefined}
        defined = ((x, at) for x, at in differences if (x.place, at) not in places)
        return next(((trial, x, wanted.stops[: at + 1]) for x, at in defined), None)

    def _shrunk(self, found: _Finding) -> _Finding:
        """With smaller numbers, and if much memory is read, a plainer pattern in it."""
        for name in self._inputs:
            if (value := found[0].registers[name]) < _SHORT_STEPS:
                found = self._least(_raised(found[0], name, -value), name, 1, value, found)
        trial, _, stops = found
        words = (trial.pattern[at : at + 8] for at in range(0, len(trial.pattern), 8))
        plainer = (replace(trial, pattern=each) for each in (b"", *words))
        tests = (self._test(each, is_short=True) for each in plainer)
        return next(filter(None, tests), found) if len(_loads(stops)) > _MOST_LISTED else found

    def _counts(self, trial: Trial) -> Iterator[tuple[Trial, str, int]]:
        """The registers that bound a loop, each with what it takes for one more round."""
        trial = replace(trial, pattern=b"", flips={})
        for name in self._inputs.keys() & GENERAL:
            runs = [self._follow(0, _raised(trial, name, x), is_short=True) for x in (0, 64)]
            ended = [each.stops[-1].rounds for each in runs if each.has_ended]
            if len(ended) == 2 and ended[1] > ended[0]:
                yield trial, name, max(1, 64 // (ended[1] - ended[0]))

    def _least(self, trial: Trial, name: str, step: int, length: int, found: _Finding) -> _Finding:
        """`found` is for the register raised by `length` steps. Finds the fewest that will do.

        The range is halved first at the numbers in the code, and at powers of two.
        """
        start = trial.registers[name] // step * (trial.registers[name] not in HEAP)
        hunches = {*self._numbers, *(1 << bits for bits in (8, 15, 16, 20))}
        pivots = {each + near - start for each in hunches for near in (-1, 0, 1, 2)}
        low, high, is_short = (
            -1,
            length,
            any(each.accesses for each in found[2]) or length < _LENGTHS[0],
        )
        for _ in range(_MOST_HALVINGS):
            inside = sorted(each for each in pivots if low < each < high) or range(low + 1, high)
            if not inside:
                break
            middle = inside[len(inside) // 2]
            try:
                earlier = self._test(_raised(trial, name, step * middle), is_short=is_short)
            except OutOfBudget:
                break
            low, high, found = (low, middle, earlier) if earlier else (middle, high, found)
        return found

    def _refutation(self, found: _Finding) -> Refuted:
        trial, violation, stops = found
        inputs = {}
        for name, width in self._inputs.items():
            inputs[part_of(name, width).name] = trial.registers[name] & mask(width)
        inputs |= dict(_memory_of(trial, stops))
        for number in range(min(len(stops) - 1, _MOST_LISTED)):
            inputs[f"result of call {number + 1}"] = trial.result(number)
            flipped = trial.flips.get(number, ())
            inputs |= (
                {f"call {number + 1} inverts what was read, bytes": len(flipped)} if flipped else {}
            )
        return Refuted(State(dict(trial.registers)), violation, inputs, round=stops[-1].rounds)


class _HistoryComparison:
    def __init__(self, contract: Contract, trial: Trial, wanted: History, found: History) -> None:
        self._contract, self._trial, self._wanted, self._found = contract, trial, wanted, found

    def differences(self) -> Iterator[tuple[Violation, int]]:
        """Each with the number of the target's stop by which it shows."""
        wanted, found = self._wanted, self._found
        for number, (one, other) in enumerate(zip_longest(wanted.stops, found.stops)):
            if one is None:
                return
            if other is None:
                yield from ((each, number) for each in self._broken_off(one))
                return
            if (one.step and one.step.key) != (other.step and other.step.key):
                if all(not each.step or each.step.is_call for each in (one, other)):
                    texts = (x.step.text if x.step else "none" for x in (one, other))
                    yield Violation(Rule.CALL, f"call {number + 1}", *texts), number
                return
            for each in (*self._values(one, other, number), *self._memory(one, other)):
                yield each, number
            yield from ((each, number) for each in self._accesses(one.accesses, other.accesses))

    def _broken_off(self, wanted: Stop) -> Iterator[Violation]:
        found = self._found
        if found.has_faulted and found.stray is None:
            yield Violation(Rule.FAULT, "execution", "completes", "faults")
        elif found.has_faulted:
            yield Violation(
                Rule.FOOTPRINT, f"the byte at {found.stray:#x}", "not accessed", "accessed"
            )
        yield from self._footprint(wanted.accesses, found.accesses)

    def _values(self, one: Stop, other: Stop, number: int) -> Iterator[Violation]:
        """An address in the frame may differ and still lead to the same."""
        contract, step = self._contract, one.step
        if step is None:
            parts, rule, where = contract.results + contract.preserved, Rule.VALUE, ""
        else:
            passed = (x for x in step.reads if step.is_call or x in contract.abi.integer_arguments)
            parts = tuple(part_of(name, step.reads[name]) for name in passed if step.may_call)
            rule, where = Rule.CALL, f" at call {number + 1}, `{step.text}`"
        pairs = [
            ("the destination", ours, theirs)
            for ours, theirs in zip(one.operands, other.operands, strict=False)
        ]
        for part in (x for x in parts if x.location not in FLAGS):
            if all(part.location in x.registers for x in (one, other)):
                values = (x.registers[part.location] & part.mask for x in (one, other))
                ours, theirs = (each >> part.offset for each in values)
                pairs.append((part.name, ours, theirs))
        for name, ours, theirs in pairs:
            if ours != theirs and not (
                name != "rsp" and all(map(_is_placed_by_us, (ours, theirs)))
            ):
                yield Violation(rule, name + where, hex(ours), hex(theirs))

    def _memory(self, one: Stop, other: Stop) -> Iterator[Violation]:
        for start in sorted(one.memory.keys() | other.memory.keys()):
            size = len(one.memory.get(start) or other.memory[start])
            ours, theirs = (
                x.memory.get(start) or self._trial.initial(start, size) for x in (one, other)
            )
            if ours != theirs:
                at = int(
                    np.flatnonzero(np.frombuffer(ours, "u1") != np.frombuffer(theirs, "u1"))[0]
                )
                words = (int.from_bytes(x[at & -8 :][:8], "little") for x in (ours, theirs))
                if not all(map(_is_placed_by_us, words)):
                    place = f"the byte at {start + at:#x}"
                    yield Violation(Rule.VALUE, place, hex(ours[at]), hex(theirs[at]))

    def _accesses(self, wanted: list[Access], found: list[Access]) -> Iterator[Violation]:
        yield from self._footprint(wanted, found)
        if self._contract.memory is MemoryModel.ORDERED:
            ours, theirs = (
                [x for x in _bytes(each) if x.address not in _ARGUMENTS] for each in (wanted, found)
            )
            for one, other in zip_longest(ours, theirs):
                if one != other:
                    texts = (
                        f"{'store to' if x.is_store else 'load from'} {x.address:#x}"
                        if x
                        else "none"
                        for x in (one, other)
                    )
                    yield Violation(Rule.ORDER, "the next memory access", *texts)
                    return

    def _footprint(self, wanted: list[Access], found: list[Access]) -> Iterator[Violation]:
        allowed = set(_bytes(wanted))
        touched = {each.address for each in allowed}
        for each in _bytes(found):
            if not (each in allowed if each.is_store else each.address in touched):
                seen = "only read" if each.address in touched else "not accessed"
                made = "written" if each.is_store else "read"
                yield Violation(Rule.FOOTPRINT, f"the byte at {each.address:#x}", seen, made)
                return


def _raised(trial: Trial, name: str, by: int) -> Trial:
    return replace(
        trial, registers={**trial.registers, name: trial.registers[name] + by & mask(64)}
    )


def _is_placed_by_us(value: int) -> bool:
    """Two addresses of slots or constants may differ, and lead to the same."""
    return value in DEAD_STACK or value in SYMBOLS


def _bytes(accesses: list[Access]) -> Iterator[Access]:
    """Without dead stack, and loads through symbols, which may be of constants."""
    for each in accesses:
        if each.address not in DEAD_STACK and (each.is_store or each.address not in SYMBOLS):
            yield from (Access(at, 1, each.is_store) for at in each.addresses)


def _flips(history: History) -> Mapping[int, frozenset[int]]:
    """Each callee changes what was read since the last."""
    loads = (
        [x.address for x in _bytes(stop.accesses) if not x.is_store] for stop in history.stops[:-1]
    )
    return {number: frozenset(each) for number, each in enumerate(loads) if each}


def _loads(stops: list[Stop]) -> list[Access]:
    accesses = (each for stop in stops for each in stop.accesses if each.address not in DEAD_STACK)
    return [x for x in dict.fromkeys(accesses) if not x.is_store and x.address not in SYMBOLS]


def _memory_of(trial: Trial, stops: list[Stop]) -> Iterator[tuple[str, int]]:
    """What the target reads, or if that is much or unknown, what all memory is filled with."""
    if len(loads := _loads(stops)) <= _MOST_LISTED and (loads or trial.pattern):
        for address, size, *_ in loads:
            value = int.from_bytes(trial.initial(address, size), "little")
            yield memory_name(address, 8 * size), value
    elif size := len(trial.pattern):
        yield f"every {size} bytes from address 0", int.from_bytes(trial.pattern, "little")
    else:
        yield "every byte is its address modulo", PERIOD
