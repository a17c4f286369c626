"""A whole function's control flow, with every place at which it may be entered or unwound."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from stoke.cfg.neighbours import entries_from_outside
from stoke.cfg.steps import Flow, Step, steps_of
from stoke.cfg.tables import Dispatch, tables_named_by
from stoke.cfg.text import Text
from stoke.isa.code.flow import FlowGraph
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Label, Symbol
from stoke.read.elf.frames import Frame, frames_of
from stoke.read.elf.place import Place
from stoke.read.elf.source import AssemblySource
from stoke.read.evidence.findings import Evidence
from stoke.read.function import Function
from stoke.read.target import Source

Rewrites = Mapping[range, Program]  # by the steps that each replaces

_UNKNOWN_TARGETS = "the targets of this indirect jump are unknown"
_GOES_ON = (Flow.ON, Flow.CALL, Flow.BRANCH)


class Jump(NamedTuple):
    mnemonic: str
    step: int  # where it goes


@dataclass(frozen=True)
class Replacement(Program):
    """A rewrite that does not simply go on with the step after those that it replaces."""

    jumps: tuple[Jump, ...] = ()

    def __reduce__(self) -> tuple[object, ...]:
        return Replacement, (self.instructions, None, None, self.jumps)


class Cfg:
    """A function's instructions, by index, and the edges between them.

    Raises `UnsupportedError` if the edges cannot be known.

    `entries` are reached other than by the function's own direct jumps. `unwinding` are those at
    which the rules for unwinding change. `pins` are all that something outside the code knows the
    place of, and `borders` all that no straight line may run into.
    """

    def __init__(
        self, source: Source, function: Function, evidence: Evidence | None = None
    ) -> None:
        self.source, self.function = source, function
        self.evidence = evidence or source.evidence(function)
        try:
            self.steps = [self._unless_kept(step) for step in steps_of(function)]
            self.index_at = {step.address: index for index, step in enumerate(self.steps)}
            self.tables = tables_named_by(function.elf, self.steps) if function.elf else {}
            self.flow = FlowGraph([self._successors(index) for index in range(len(self.steps))])
            self.tail_calls: set[Step] = set()  # through a pointer
            self._check_flow()
            self._read_frames()
            self._check_tail_calls()
        except UnsupportedError as error:
            raise function.located(error) from None

    @cached_property
    def is_snippet(self) -> bool:
        """A function returns, or under its own name ends in a jump, a call or a trap."""
        flows = [step.flow for step in self.steps if not step.is_padding]
        runs_on = not flows or flows[-1] in (Flow.ON, Flow.BRANCH)
        is_named = self.function.symbol is not None or any(
            frame.code == range(self.function.address, self.function.end) for frame in self.frames
        )
        return Flow.RETURN not in flows and (runs_on or not is_named)

    @cached_property
    def is_excerpt(self) -> bool:
        """Whether it is a snippet with a loop or a branch out, as is copied from a profile."""
        exits = (step for step in self.steps if step.flow is Flow.BRANCH and self.leaves(step))
        return self.is_snippet and bool(self.flow.loops or any(exits))

    @cached_property
    def text(self) -> Text | None:
        if isinstance(self.source, AssemblySource) and not self.source.assembly.is_listing:
            return Text(self.source, self.function, self.steps)
        return None

    @cached_property
    def entries(self) -> set[int]:
        return self.entries_from_outside | self._cases

    @cached_property
    def entries_from_outside(self) -> set[int]:
        departures = [step.reached for step in self.steps if step.reached and self.leaves(step)]
        addresses = entries_from_outside(self.function, departures)
        taken = (self.function.absolute_addresses(step.raw) for step in self.steps)  # labels
        addresses |= {each for found in taken for each in found} - {self.function.address}
        return self._indices(addresses | {pad for _, pad in self._handlers if pad})

    @cached_property
    def unwinding(self) -> set[int]:
        addresses = {address for address, _ in self.notes}
        if self.text:
            addresses.update(address for address, is_so in self.text.boundaries() if is_so)
        return self._indices(addresses)

    @cached_property
    def pins(self) -> set[int]:
        addresses = {edge for code, _ in self._handlers for edge in (code.start, code.stop)}
        addresses.update(frame.code.start for frame in self.frames)
        return self._indices(addresses) | self.entries | self.unwinding

    @cached_property
    def borders(self) -> set[int]:
        addresses = {address for address, _ in self.text.boundaries()} if self.text else set()
        jumps = (self.destination(step) for step in self.steps)
        jumped_to = {index for index in jumps if index is not None}
        return self._indices(addresses) | self.pins | jumped_to

    @cached_property
    def reachable(self) -> set[int]:
        named = self._indices(set(self.text.entries())) if self.text else set()
        return self.flow.reachable({0, *self.entries, *named})

    @cached_property
    def addresses(self) -> dict[Symbol, int]:
        """Of the symbols that its instructions reach without the help of a relocation."""
        found: dict[Symbol, int] = {}
        unsure = set()  # static variables of two source files may share a name
        for step in self.steps:
            memory = step.instruction.memory if step.instruction else None
            if memory and memory.symbol and step.reached:
                start = step.reached.address - memory.displacement
                if step.relocations or found.setdefault(memory.symbol, start) != start:
                    unsure.add(memory.symbol)
        return {symbol: start for symbol, start in found.items() if symbol not in unsure}

    def rewritten(self, rewrites: Rewrites) -> Iterator[tuple[int, Step | Program | Jump]]:
        """Each step that stays and each rewrite, in order, with the index at which it starts.

        A replacement's jumps follow it, under its index.
        """
        index, by_start = 0, {steps.start: steps for steps in rewrites}
        while index < len(self.steps):
            steps = by_start.get(index)
            item = rewrites[steps] if steps else self.steps[index]
            yield index, item
            yield from ((index, jump) for jump in jumps_of(item))
            index = steps.stop if steps else index + 1

    def destination(self, step: Step) -> int | None:
        """Of a direct jump or call, if that is in the function."""
        is_inside = step.is_direct and step.reached and self.holds(step.reached)
        return self.index_at.get(step.reached.address) if is_inside and step.reached else None

    def cases(self, step: Step) -> list[int]:
        """The leading entries of the table that it names, as far as they are our own steps."""
        targets = self.tables[step].targets if step in self.tables else ()
        places = {**self.index_at, self.function.end: len(self.steps)}
        own = takewhile(
            lambda t: t.section is self.function.section and t.address in places, targets
        )
        return [places[target.address] for target in own]

    def holds(self, place: Place) -> bool:
        function = self.function
        is_here = place.section is function.section
        return is_here and function.address <= place.address < function.end

    def leaves(self, step: Step) -> bool:
        """Whether it may jump to other code."""
        is_jump = step.flow in (Flow.JUMP, Flow.BRANCH)
        return step.flow is Flow.INDIRECT or (is_jump and self.destination(step) is None)

    def falls_off(self, step: Step) -> bool:
        return step is self.steps[-1] and step.flow in _GOES_ON

    @cached_property
    def extent(self) -> range | None:
        """The steps up to the last that can run, unless one of them is neither code nor padding."""
        steps = range(max(self.flow.reachable([0])) + 1)
        is_solid = all(index in self.reachable or self.steps[index].is_padding for index in steps)
        return steps if is_solid else None

    @cached_property
    def names_wide_vector(self) -> bool:
        """In any instruction, modelled or not."""
        return any("ymm" in x.raw.op_str or "zmm" in x.raw.op_str for x in self.steps)

    def looping_program(self) -> Program | None:
        """With its loops, if all of it is modelled and no jump leads elsewhere."""
        program = self.program_of(self.extent) if self.extent else None
        if program is None or self.is_snippet:
            return program
        last = program.flow.predecessors[program.flow.end]
        runs_off = any(program.instructions[index].mnemonic != "ret" for index in last)
        return None if runs_off else program

    def program_of(self, indices: range) -> Program | None:
        """None unless all are modelled, and each jump stays among them or goes to their end."""
        steps, instructions = self.steps[indices.start : indices.stop], []
        addresses = [*(step.address for step in steps), steps[-1].end]
        labels = {address: Label(index) for index, address in enumerate(addresses)}
        for step in steps:
            instruction = step.instruction
            if instruction is None or (instruction.label and instruction.label.index not in labels):
                return None
            if instruction.label:
                instruction = replace(instruction, operands=(labels[instruction.label.index],))
            instructions.append(instruction)
        return Program(tuple(instructions), b"".join(step.raw.bytes for step in steps))

    def _unless_kept(self, step: Step) -> Step:
        """An instruction that has to stay is treated as one that is not modelled."""
        is_kept = step.instruction and self.evidence.reason_to_keep(step.instruction)
        return replace(step, instruction=None) if is_kept else step

    def _read_frames(self) -> None:
        """A range of addresses may span several. `notes` are their call frame instructions."""
        elf, section = self.function.elf, self.function.section
        self.frames: list[Frame] = []
        self.notes: list[tuple[int, bytes]] = []
        self._handlers: list[tuple[range, int | None]] = []
        if elf and section:
            table = frames_of(elf)
            found = (table.at(section, step.address) for step in self.steps)
            self.frames = list(dict.fromkeys(filter(None, found)))
            self.notes = [note for frame in self.frames for note in table.notes(frame)]
            self._handlers = [each for frame in self.frames for each in table.handlers(frame)]

    @cached_property
    def _cases(self) -> set[int]:
        tables = set(self.tables.values())
        return self._indices({t.address for each in tables for t in each.targets if self.holds(t)})

    def _indices(self, addresses: set[int]) -> set[int]:
        return {self.index_at[address] for address in addresses if address in self.index_at}

    def _successors(self, index: int) -> list[int]:
        step = self.steps[index]
        if step.flow is Flow.INDIRECT:
            return sorted(self._cases)
        onward = [index + 1] if step.flow in _GOES_ON and not self.falls_off(step) else []
        destination = self.destination(step)
        return onward if destination is None or step.flow is Flow.CALL else [*onward, destination]

    @cached_property
    def _has_its_data(self) -> bool:
        """A listing or a paste may lack a table that points into the function."""
        if not isinstance(self.source, AssemblySource):
            return self.function.elf is not None
        symbols = (each.symbol for each in self.function.relocations)
        lacks_labels = any(each.name.startswith(".L") and not each.section for each in symbols)
        assembly = self.source.assembly
        is_whole = any(each.operation == ".globl" for each in assembly.statements)
        return is_whole and not (assembly.is_listing or lacks_labels)

    def _check_tail_calls(self) -> None:
        """Code that nothing is known to reach shows that such a jump may stay in the function."""
        jump = next((step for step in self.steps if step in self.tail_calls), None)
        for index, step in enumerate(self.steps if jump else ()):
            is_filler = step.is_padding or step.mnemonic in ("int3", "ud2")
            if jump and index not in self.reachable and not is_filler:
                raise UnsupportedError(f"`{jump.text}`: {_UNKNOWN_TARGETS}", jump.address)

    def _check_flow(self) -> None:
        dispatch = Dispatch(self.steps, self.flow.predecessors, self.tables)
        for index, step in enumerate(self.steps):
            cause = None
            if step.flow is Flow.INDIRECT:
                if step.uses_rip or dispatch.is_through_table(index):
                    continue
                if dispatch.is_through_pointer(index, allows_arrays=self._has_its_data):
                    self.tail_calls.add(step)
                else:
                    cause = _UNKNOWN_TARGETS
            elif step.reached and self.holds(step.reached):
                is_start = step.reached.address == self.function.address
                if step.is_direct and self.destination(step) is None:
                    cause = "it lands inside an instruction"
                elif step.flow is Flow.CALL and not is_start:
                    cause = "it calls into its own function"
                elif not step.is_direct and not (step.mnemonic == "lea" and is_start):
                    cause = "it refers to its own code"
            if cause:
                raise UnsupportedError(f"`{step.text}`: {cause}", step.address)


def jumps_of(item: Step | Program) -> tuple[Jump, ...]:
    return item.jumps if isinstance(item, Replacement) else ()
