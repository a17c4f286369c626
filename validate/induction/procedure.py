"""A whole function as the induction sees it: instructions, opaque steps, and any edges."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from stoke.isa.bitvector.expr import Expr, variables
from stoke.isa.code.flow import FlowGraph, NaturalLoop
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import WIDTHS
from stoke.isa.ir.liveness import Live, live_through, liveness, union

TARGET, REWRITE = SIDES = 0, 1


class Mismatch(Exception):
    """This attempt gives no proof. The procedures may still be equivalent."""


class StackUse(Enum):
    """What an opaque step may do with the function's own frame."""

    NONE = auto()
    CALL = auto()  # it overwrites what is below rsp
    ARGUMENTS = auto()  # that, and it may read and write arguments from rsp up
    ANY = auto()


@dataclass(frozen=True)
class Opaque:
    """A call, a jump out or through a table, or an instruction that is not modelled.

    Two that are equal, and find the same memory, `reads` and `operands`, do the same: they go on to
    the same one of their `successors`, leave the same memory, and put the same values in
    `overwrites`. Each of `may_write` they either both keep, or both set to the same value.
    """

    key: Hashable
    text: str = field(compare=False)
    successors: tuple[int, ...] = field(default=(), compare=False)
    operands: tuple[Expr, ...] = field(default=(), compare=False)  # over the registers
    reads: Live = field(default_factory=dict)
    overwrites: frozenset[str] = frozenset()
    may_write: frozenset[str] = frozenset()
    stack: StackUse = StackUse.NONE
    is_tail_call: bool = field(default=False, compare=False)
    tables: dict[str, range] = field(default_factory=dict)  # the successors of each, by variable

    @property
    def is_call(self) -> bool:
        return self.stack in (StackUse.CALL, StackUse.ARGUMENTS)

    @property
    def may_call(self) -> bool:
        """Also if the callee is not known to keep the ABI."""
        return self.is_call or self.text.startswith("call ")

    @property
    def inputs(self) -> Live:
        return union(self.reads, {each.name: each.width for each in variables(self.operands)})


Node = Instruction | Opaque


@dataclass(frozen=True, eq=False)
class Procedure:
    """A label is an index into `nodes`. Their number stands for the end, where `ret` leads.

    `offsets` are their places in the function, for messages. Other code may jump to `entries`.
    """

    nodes: tuple[Node, ...]
    offsets: tuple[int, ...]
    entries: tuple[int, ...] = ()

    @property
    def end(self) -> int:
        return len(self.nodes)

    def opaque(self, index: int) -> Opaque | None:
        node = self.nodes[index] if 0 <= index < self.end else None
        return node if isinstance(node, Opaque) else None

    def place(self, index: int) -> str:
        return f"offset {self.offsets[index]:#x}" if 0 <= index < self.end else "the end"

    def instructions(self, indices: Iterable[int]) -> list[Instruction]:
        nodes = (self.nodes[index] for index in sorted(indices) if index < self.end)
        return [each for each in nodes if isinstance(each, Instruction)]

    @cached_property
    def modelled(self) -> Program:
        """The instructions that can run, to be looked at and not to be run."""
        return Program(tuple(self.instructions(self.rank)))

    @cached_property
    def opaques(self) -> list[Opaque]:
        return list(filter(None, map(self.opaque, self.rank)))

    @cached_property
    def used(self) -> set[str]:
        """The locations that its instructions and operands name."""
        operands = variables(term for each in self.opaques for term in each.operands)
        named = {each.name for each in operands if each.name in WIDTHS}
        return named.union(["rsp"], *(each.reads | each.writes for each in self.modelled))

    @cached_property
    def written(self) -> set[str]:
        return set[str]().union(*(each.writes for each in self.modelled))

    @cached_property
    def flow(self) -> FlowGraph:
        """Its edges lead past padding and plain jumps."""
        return FlowGraph([list(map(self.past_idle, self._next(at))) for at in range(self.end)])

    @cached_property
    def loops(self) -> list[NaturalLoop]:
        """Those that a round can pass through without an opaque step."""
        successors = self.flow.successors
        onward = (after for at in self.rank if self.opaque(at) for after in successors[at])
        edges = [[] if self.opaque(at) else successors[at] for at in range(self.end)]
        roots = [0, *self.entries, *onward]
        rooted = FlowGraph([[after + 1 for after in each] for each in (roots, *edges)])

        def unshifted(nodes: Iterable[int]) -> frozenset[int]:
            return frozenset(each - 1 for each in nodes if each)

        return [
            NaturalLoop(each.header - 1, unshifted(each.latches), unshifted(each.body))
            for each in rooted.loops
        ]

    @cached_property
    def inner_loops(self) -> list[NaturalLoop]:
        return [x for x in self.loops if not any(y.body < x.body for y in self.loops)]

    @cached_property
    def outer_loops(self) -> list[NaturalLoop]:
        """With or without opaque steps."""
        return [x for x in self.flow.loops if not any(x.body < y.body for y in self.flow.loops)]

    @cached_property
    def rank(self) -> dict[int, int]:
        """The place in reverse postorder of each node that can be reached."""
        finished, seen = [], set[int]()
        path = [(-1, iter([0, *self.entries]))]
        while path:
            after = next((each for each in path[-1][1] if each not in seen), None)
            if after is None:
                finished.append(path.pop()[0])
            else:
                seen.add(after)
                path.append((after, iter(sorted(self.flow.successors[after], reverse=True))))
        return {node: place for place, node in enumerate(reversed(finished[:-1]))}

    def written_around(self, index: int) -> frozenset[str]:
        """What the innermost loop around the node writes, if there is one."""
        return next((written for body, written in self._writes if index in body), frozenset())

    def live_before(self, at_end: Live) -> list[Live]:
        def transfer(index: int, after: Live) -> Live:
            node = self.nodes[index]
            if isinstance(node, Instruction):
                return live_through(node, after)
            kept = {name: width for name, width in after.items() if name not in node.overwrites}
            return union(kept, node.inputs)

        return liveness(self.flow, transfer, at_end)

    @cached_property
    def _writes(self) -> list[tuple[frozenset[int], frozenset[str]]]:
        bodies = sorted((each.body for each in self.flow.loops), key=len)
        return [(x, frozenset().union(*(y.writes for y in self.instructions(x)))) for x in bodies]

    def _next(self, index: int) -> list[int]:
        node = self.nodes[index]
        if isinstance(node, Opaque):
            return list(node.successors)
        if node.mnemonic == "ret":
            return [self.end]
        taken = [node.label.index] if node.label else []
        return taken if node.mnemonic == "jmp" else [index + 1, *taken]

    def past_idle(self, index: int) -> int:
        seen = set()
        while index < self.end and index not in seen and is_idle(self.nodes[index]):
            seen.add(index)
            (index,) = self._next(index)
        return index


def is_idle(node: Node) -> bool:
    """Whether it only passes control on."""
    return isinstance(node, Instruction) and node.mnemonic in ("nop", "jmp", "ret")
