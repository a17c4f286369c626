"""What can be replaced at once in a loop: a whole round, or code with forward branches."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from stoke.cfg.graph import Cfg, Jump
from stoke.cfg.spans import LONGEST_LOOP, Spans, walks
from stoke.cfg.steps import Flow
from stoke.isa.bitvector.expr import FALSE
from stoke.isa.code.flow import Edges, NaturalLoop
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Label
from stoke.isa.measure.references import memory_references
from stoke.isa.semantics.conditions import opposite

_MOST_PATHS = 32  # between two steps that all paths pass
_LONGEST_EPILOGUE = 32


@dataclass(frozen=True)
class Body:
    """Steps that are entered only at the first, each after those that lead to it.

    All paths go on at `after`. With a `closing` jump, they do so when the loop ends.
    """

    steps: tuple[int, ...]
    after: int
    closing: Jump | None = None

    @property
    def is_round(self) -> bool:
        return bool(self.closing and self.closing.step == self.steps[0])


class LoopBodies:
    def __init__(self, cfg: Cfg, spans: Spans, loop: NaturalLoop) -> None:
        self._cfg, self._spans, self.loop = cfg, spans, loop
        inner = [each for each in cfg.flow.loops if each.body < loop.body]
        self._inner_latches = {each.header: each.latches for each in inner}
        self._inner = frozenset[int]().union(*(each.body for each in inner))

    def bodies(self) -> Iterator[Body]:
        """The largest that have a straight-line form, but for mere straight lines."""
        if whole := self._with_inner_loops():
            yield whole
        taken: set[int] = set()
        for start in self._from_header:
            if start not in taken and (body := self._largest(start)):
                taken.update(body.steps)
                if body.closing or self._branches(body.steps):
                    yield body

    def program_of(self, steps: Sequence[int]) -> Program:
        """It ends wherever they are left, or the round is."""
        cfg, inside = self._cfg, set(steps)
        code = [i for i in steps if not (self._is_filler(i) or self._closing(i))]
        end = -1

        def place(index: int) -> int:
            while index in inside and self._is_filler(index):
                (index,) = cfg.flow.successors[index]
            return (
                end if index not in inside or index == steps[0] or self._closing(index) else index
            )

        items: list[Instruction | Jump] = []
        starts = {}
        for index, following in zip(code, [*code[1:], end], strict=False):
            starts[index], instruction = len(items), cfg.steps[index].instruction
            assert instruction
            falls, *taken = map(place, cfg.flow.successors[index])
            if taken == [following]:
                items.append(Jump(f"j{opposite(instruction.mnemonic[1:])}", falls))
                continue
            items.append(Jump(instruction.mnemonic, taken[0]) if taken else instruction)
            items += [Jump("jmp", falls)] * (falls != following)
        starts[end] = len(items)
        return Program(
            tuple(
                build(each.mnemonic, Label(starts[each.step])) if isinstance(each, Jump) else each
                for each in items
            )
        )

    def rest_of_round(self, body: Body) -> tuple[Instruction, ...] | None:
        """The shortest way from its end to its start. None if that cannot be run apart."""
        path: list[int] = []
        if not (body.closing or body.after == self.loop.header):
            path += self._walk(self._to_header, body.after)[:-1]
        path += self._walk(self._from_header, body.steps[0])[:0:-1]
        steps = [self._cfg.steps[index] for index in path if not self._is_filler(index)]
        code = [step.instruction for step in steps if step.flow is not Flow.BRANCH]
        runs = [each for each in code if each and "rsp" not in each.writes]
        return tuple(runs) if len(runs) == len(code) else None

    def are_alike(self, one: int, other: int) -> bool:
        """Whether the same happens from both steps on. Compilers copy a function's last lines."""
        for _ in range(_LONGEST_EPILOGUE):
            one, other = self._landing(one), self._landing(other)
            if one == other or len(self._cfg.steps) in (one, other):
                return one == other
            first, second = self._cfg.steps[one], self._cfg.steps[other]
            is_plain = first.flow in (Flow.ON, Flow.RETURN) and not first.reached
            is_marked = any(each.relocations or each.is_pinned for each in (first, second))
            if first.raw.bytes != second.raw.bytes or is_marked or not is_plain:
                return False
            if first.flow is Flow.RETURN:
                return True
            one, other = one + 1, other + 1
        return False

    def _largest(self, start: int) -> Body | None:
        largest = None
        for body in self._grown(start, self._inner):
            added = body.steps[len(largest.steps) if largest else 0 :]
            if self._branches(added) and not _has_one_footprint(self.program_of(added)):
                break
            if body.is_round or not body.closing or sum(map(bool, map(self._closing, added))) > 1:
                largest = body
        return largest if largest and self._spans.is_closed(largest.steps) else None

    def _with_inner_loops(self) -> Body | None:
        steps = [self._cfg.steps[index] for index in self._inner]
        if not 0 < len(steps) <= LONGEST_LOOP or any(map(walks, steps)):
            return None
        rounds = (each for each in self._grown(self.loop.header, frozenset()) if each.is_round)
        return next((each for each in rounds if self._spans.is_closed(each.steps)), None)

    def _grown(self, start: int, barred: frozenset[int]) -> Iterator[Body]:
        """Takes in one step after another, and yields wherever all paths have met."""
        cfg, loop = self._cfg, self.loop
        taken: dict[int, None] = {}
        frontier, closings = {start}, list[tuple[Jump, int]]()

        def is_ready(index: int) -> bool:
            if index not in loop.body or index in barred or not self._spans.may_go(index):
                return False
            if not taken:
                return not self._is_filler(index)
            before = cfg.reachable.intersection(cfg.flow.predecessors[index])
            is_reached = before - self._inner_latches.get(index, set()) <= taken.keys()
            return is_reached and index not in (start, loop.header)

        while (index := min(filter(is_ready, frontier), default=None)) is not None:
            frontier.remove(index)
            taken[index] = None
            if closing := self._closing(index):
                closings.append(closing)
            else:
                frontier.update(
                    i for i in cfg.flow.successors[index] if i == start or i not in taken
                )
            if len(frontier) == 1 and not closings:
                yield Body(tuple(taken), min(frontier))
        if closings and not frontier:
            jump, after = closings[0]
            if all(each == jump and self.are_alike(after, exit) for each, exit in closings):
                ways_back = sorted(loop.body - taken.keys()) if start == loop.header else ()
                yield Body((*taken, *ways_back), after, jump)

    def _closing(self, index: int) -> tuple[Jump, int] | None:
        """If it either starts a round or leaves: the jump that would start one, and the way out."""
        step, loop = self._cfg.steps[index], self.loop
        if step.flow is not Flow.BRANCH or len(self._cfg.flow.successors[index]) != 2:
            return None
        falls, taken = self._cfg.flow.successors[index]
        code = step.mnemonic[1:]
        for back, out, goes_back in ((taken, falls, True), (falls, taken, False)):
            if out not in loop.body and self._landing(back) == self._landing(loop.header):
                return Jump(f"j{code if goes_back else opposite(code)}", loop.header), out
        return None

    def _branches(self, steps: Sequence[int]) -> bool:
        return any(self._cfg.steps[i].flow is Flow.BRANCH and not self._closing(i) for i in steps)

    def _is_filler(self, index: int) -> bool:
        step = self._cfg.steps[index]
        is_idle = (step.is_padding and not step.is_pinned) or step.flow is Flow.JUMP
        return is_idle and len(self._cfg.flow.successors[index]) == 1

    def _landing(self, index: int) -> int:
        for _ in self._cfg.steps:  # jumps may go round in a circle
            if index == len(self._cfg.steps) or not self._is_filler(index):
                break
            (index,) = self._cfg.flow.successors[index]
        return index

    @cached_property
    def _from_header(self) -> dict[int, int]:
        return self._tree(self._cfg.flow.successors)

    @cached_property
    def _to_header(self) -> dict[int, int]:
        return self._tree(self._cfg.flow.predecessors)

    def _tree(self, edges: Edges) -> dict[int, int]:
        """For each step, its neighbour on a shortest way to or from the header. Calls come last."""
        header = self.loop.header
        parents, pending, calls = {header: header}, deque([header]), deque[int]()
        while pending or calls:
            for each in edges[index := (pending or calls).popleft()]:
                if each in self.loop.body and each not in parents:
                    parents[each] = index
                    (calls if self._cfg.steps[each].flow is Flow.CALL else pending).append(each)
        return parents

    def _walk(self, tree: dict[int, int], index: int) -> list[int]:
        path = [index]
        while path[-1] != self.loop.header:
            path.append(tree.get(path[-1], self.loop.header))
        return path


def _has_one_footprint(program: Program) -> bool:
    """Whether all paths access the same memory, and need no choice that `cmov` cannot make."""
    paths = list(islice(_paths(program, 0), _MOST_PATHS + 1))
    constants = {each.variable for each in program.symbols if each.data is not None}
    footprints = set()
    for path in paths:
        code = {index: program.instructions[index] for index in path}
        accesses = (
            each[1:] for each in memory_references(code.values()) if each.base not in constants
        )
        fixed = (
            i for i, each in code.items() if each.form.is_vector or each.effect.faults is not FALSE
        )
        footprints.add(frozenset((*accesses, *fixed)))
    return len(footprints) == 1 and len(paths) <= _MOST_PATHS


def _paths(program: Program, start: int) -> Iterator[tuple[int, ...]]:
    pending: list[tuple[int, ...]] = [(start,)]
    while pending:
        *path, last = pending.pop()
        if last == program.flow.end:
            yield tuple(path)
        pending += [(*path, last, after) for after in program.flow.successors[last]]
