"""Where a procedure is cut, and the loop-free segment from each cut point to the next ones."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from stoke.isa.code.flow import NaturalLoop
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Label
from stoke.isa.ir.liveness import EVERYTHING
from stoke.validate.induction.procedure import Mismatch, Procedure, is_idle

OVERRUN = -1  # the exit of a run that needs more rounds than a segment has copies

_MOST_INSTRUCTIONS = 30_000


class _Copy(NamedTuple):
    node: int
    rounds: int = 0  # how often unrolled loops have gone back on the way to it
    laps: int = 0  # how many cut points were passed


@dataclass(frozen=True, eq=False)
class Segment:
    """It starts with a `nop`. `exits` has the node that each of its jumps to its end stands for."""

    program: Program
    exits: dict[int, int]
    nodes: dict[int, int]  # that each of its other instructions is a copy of

    @cached_property
    def used(self) -> list[str]:
        """The registers and flags that it reads or writes."""
        used = {"rsp"}.union(*(each.reads | each.writes for each in self.program))
        return [name for name in EVERYTHING if name in used]


@dataclass(frozen=True, eq=False)
class Cutting:
    """`heads`, opaque steps and the end are cut points. Any other loop must be `unrolled`."""

    procedure: Procedure
    heads: frozenset[int]
    unrolled: frozenset[NaturalLoop] = frozenset()
    rounds: int = 0  # the most that an unrolled loop may go back
    _segments: dict[tuple[object, ...], Segment] = field(default_factory=dict)

    def segment(
        self, start: int, *, leaves_cut: bool, passed: frozenset[int] = frozenset(), laps: int = 0
    ) -> Segment:
        """Unless it `leaves_cut`, one that starts at a cut point ends there at once.

        It runs on through the heads in `passed`, `laps` times.
        """
        if (key := (start, leaves_cut, passed, laps)) not in self._segments:
            self._segments[key] = _Layout(self, passed, laps).segment(start, leaves_cut)
        return self._segments[key]


class _Layout:
    def __init__(self, cutting: Cutting, passed: frozenset[int], laps: int) -> None:
        self._cutting, self._procedure, self._passed, self._laps = (
            cutting,
            cutting.procedure,
            passed,
            laps,
        )
        self._code = [build("nop")]
        self._places: dict[_Copy | int, int] = {}  # a number is an exit's node
        self._jumps: dict[int, _Copy | int] = {}
        self._pending: list[_Copy | int] = []

    def segment(self, start: int, leaves_cut: bool) -> Segment:
        self._pending.append(_Copy(start) if leaves_cut else self._next(_Copy(OVERRUN), start))
        while self._pending:
            if len(self._code) > _MOST_INSTRUCTIONS:
                raise Mismatch("a loop is too long to unroll")
            if (copy := self._pending.pop()) not in self._places:
                self._follow(copy)
        code, places = self._code, self._places
        exits = {at: node for node, at in places.items() if isinstance(node, int)}
        labels = {at: places[to] for at, to in self._jumps.items()}
        for index, label in (labels | dict.fromkeys(exits, len(code))).items():
            code[index] = replace(code[index], operands=(Label(label),))
        program = Program(tuple(code))
        if program.flow.loops:
            raise Mismatch("its loops enter one another")
        return Segment(
            program, exits, {at: x.node for x, at in places.items() if isinstance(x, _Copy)}
        )

    def _follow(self, copy: _Copy | int) -> None:
        """Along the way that no jump takes."""
        while isinstance(copy, _Copy) and copy not in self._places:
            self._places[copy], node = len(self._code), self._procedure.nodes[copy.node]
            assert isinstance(node, Instruction)
            copy, *taken = [self._next(copy, x) for x in self._procedure.flow.successors[copy.node]]
            self._jumps.update((len(self._code), each) for each in taken)
            self._pending += taken
            self._code += [] if is_idle(node) else [node]
        if copy in self._places:
            self._jumps[len(self._code)] = copy
        else:
            self._places[copy] = len(self._code)
        self._code.append(build("jmp", Label(0)))

    def _next(self, copy: _Copy, after: int) -> _Copy | int:
        if after in self._passed and copy.laps < self._laps:
            return _Copy(after, 0, copy.laps + 1)
        if (
            after in self._cutting.heads
            or after == self._procedure.end
            or self._procedure.opaque(after)
        ):
            return after
        around = [loop for loop in self._cutting.unrolled if after in loop.body]
        goes_back = any(after == loop.header and copy.node in loop.latches for loop in around)
        rounds = copy.rounds + goes_back if around else 0
        return _Copy(after, rounds, copy.laps) if rounds <= self._cutting.rounds else OVERRUN
