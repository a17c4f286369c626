"""Random inputs for a target, shaped by what is known of how it uses them."""

import random
from collections.abc import Iterable, Iterator

from stoke.isa.bitvector.expr import Expr, walk
from stoke.isa.bitvector.operators import Op, mask, signed
from stoke.isa.code.contract import Contract
from stoke.isa.code.entry import entry_facts
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import FS_BASE, VECTOR, WIDTHS
from stoke.isa.ir.liveness import used_widths
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.layout import STACK, SYMBOLS
from stoke.isa.machine.state import Outcome, State
from stoke.isa.machine.trace import Trace, loaded_by, possible_bases
from stoke.isa.machine.values import Values

_SYMBOL_SPACING = 1 << 20
_WIDEST_LOAD = 64
_OVERLAPS = (0, 0, 0, 0, 1, 2, 4, 4, 8, 8, 16, 24, 32)  # distances between aliasing pointers


class InputDraft(dict[str, int]):
    """Values by a trace's variables: of locations, of symbols, and of what each load finds."""

    def __missing__(self, _: str) -> int:
        return 0  # as the interpreter chooses for what is undefined


class Drafter:
    def __init__(self, target: Program, contract: Contract, seed: int) -> None:
        self._target, self._contract = target, contract
        self._rng = random.Random(seed)
        lanes = (each.form.lane for each in target if each.form.is_vector)
        self.values = Values(self._rng, _constants(target, contract), lanes)
        self._symbols = place_symbols(target, self._rng)
        self._loads = {
            loaded_by(index): each.effect.load.value.width
            for index, each in enumerate(target)
            if each.effect.load
        }
        facts = entry_facts(target, contract)
        self._loads |= {word.name: word.width for word in facts.loads}
        self.pinned = {FS_BASE, *self._symbols}  # the loader's to choose, and no caller's
        self._anchors = {"rsp", *self.pinned}
        self._pointers = [
            each.place
            for each in contract.arguments
            if each.type == "ptr" and isinstance(each.place, str)
        ]
        self._indices: set[str] = set()
        self._widths: dict[str, int] = {}  # of the inputs
        self._note_inputs(used_widths(facts.conditions))
        self._note_pointers(facts.loads.values())

    def study(self, trace: Trace) -> None:
        """Learns which inputs a path has, and which of them are pointers and indices."""
        self._note_inputs(used_widths([*trace.results(self._contract.results), *trace.effects]))
        self._note_pointers(trace.addresses)
        self._indices.update(*trace.address_inputs)
        self._indices -= {*self._anchors, *self._pointers}

    def wild(self) -> InputDraft:
        """Every bit random, but for those that make an address valid."""
        bits = self._rng.getrandbits
        draft = InputDraft({name: bits(width) for name, width in (WIDTHS | self._loads).items()})
        draft.update(self._symbols)
        draft.update({name: self.values.pointer() for name in self._pointers})
        draft[FS_BASE] = self.values.pointer() & -64
        return_address = 8 if self._contract.is_function else self._rng.choice((0, 8))
        draft["rsp"] = (self._rng.choice(STACK) & -16) - return_address
        return draft

    def pointed(self) -> InputDraft:
        """Inputs at edges and related to each other, under junk where the target does not look."""
        draft = self.wild()
        numbers = [name for name in self._widths if name not in self._pointers]
        self._rng.shuffle(numbers)
        for position, name in enumerate(numbers):
            width, chance = self._widths[name], self._rng.random()
            if position and chance < 0.25:
                other = self._rng.choice(numbers[:position])
                self._put(draft, name, self._related(draft, other, name))
            elif name in self._indices and chance < 0.7:
                self._put(draft, name, self.values.small(width))
            elif chance < 0.9:
                self._put(draft, name, self.values.telling(width))
        if len(self._pointers) > 1 and self._rng.random() < 0.4:
            count = self._rng.randint(2, len(self._pointers))
            first, *others = self._rng.sample(self._pointers, count)
            for name in others:
                draft[name] = draft[first] + self._rng.choice(_OVERLAPS)
        return draft

    def shrink_indices(self, draft: InputDraft, names: frozenset[str]) -> None:
        for name in sorted(names & self._indices & self._widths.keys()):
            self._put(draft, name, self.values.small(self._widths[name]))

    def inputs_of(self, draft: InputDraft) -> tuple[int, ...]:
        """The bits that the target is known to use."""
        return tuple(draft[name] & mask(width) for name, width in self._widths.items())

    def realize(self, draft: InputDraft, memory: dict[int, int]) -> tuple[State, Outcome]:
        """Runs the target, and adds to `memory` every byte that it touches."""
        state = State({name: draft[name] for name in (*WIDTHS, *self._symbols)}, dict(memory))
        outcome = interpret(
            self._target,
            state,
            red_zone=self._contract.abi.red_zone,
            supply=lambda index: draft[loaded_by(index)],
        )
        for access in outcome.accesses:
            for address, byte in zip(access.span, self._rng.randbytes(access.size), strict=True):
                state.memory.setdefault(address, byte)
        return state, outcome

    def _note_pointers(self, addresses: Iterable[Expr]) -> None:
        for bases in sorted(possible_bases(list(addresses)), key=len):
            if bases and not any(each in self._anchors or each in self._pointers for each in bases):
                self._pointers.append(min(bases, key=self._indices.__contains__))
            self._indices.update(bases)

    def _note_inputs(self, widths: dict[str, int]) -> None:
        for name, width in widths.items():
            if name not in self._anchors and (name in WIDTHS or name in self._loads):
                whole = max(8, 1 << (width - 1).bit_length())
                whole = min(whole, WIDTHS.get(name) or self._loads[name])
                self._widths[name] = max(whole, self._widths.get(name, 0))

    def _related(self, draft: InputDraft, other: str, name: str) -> int:
        if name in VECTOR or self._widths[name] > 64:
            return self.values.like(draft[other], self._widths[name])
        return self.values.near(signed(draft[other], self._widths[other]))

    def _put(self, draft: InputDraft, name: str, value: int) -> None:
        used = mask(self._widths[name])
        draft[name] = draft[name] & ~used | value & used


def _constants(target: Program, contract: Contract) -> Iterator[int]:
    for instruction in target:
        for kind, operand in zip(instruction.form.kinds, instruction.operands, strict=True):
            if isinstance(operand, Immediate):
                yield signed(operand.value, kind.width)
            elif isinstance(operand, Memory) and not operand.width:
                yield operand.displacement
        if instruction.form.is_vector and instruction.memory and instruction.memory.symbol:
            data, size = instruction.memory.symbol.data or b"", instruction.form.lane // 8
            for start in range(0, min(len(data), _WIDEST_LOAD), size):
                yield int.from_bytes(data[start : start + size], "little")
    assumed = walk([entry_facts(target, contract).condition])
    yield from (node.value for node in assumed if node.op is Op.CONST)


def place_symbols(target: Program, rng: random.Random) -> dict[str, int]:
    """Addresses such that what the code reaches through each symbol is near the code."""
    reached = {
        each.memory.symbol.variable: each.memory.displacement
        for each in target
        if each.memory and each.memory.symbol
    }
    slots = rng.sample(SYMBOLS[::_SYMBOL_SPACING], len(reached))
    return {
        name: slot + rng.randrange(0, _SYMBOL_SPACING // 2, 64) - (displacement & -64)
        for slot, (name, displacement) in zip(slots, reached.items(), strict=True)
    }
