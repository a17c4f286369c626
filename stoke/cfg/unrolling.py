"""A program with loops as one without, where the loops provably end soon.

Copying a loop's body once for each round changes nothing but the runs that need more rounds than
there are copies. Tests suggest how many to make, and the solver shows that no run needs more.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from graphlib import TopologicalSorter

from stoke.isa.code.contract import Contract
from stoke.isa.code.entry import entry_facts
from stoke.isa.code.flow import NaturalLoop
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.forms.operands import Label
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.interpreter import interpret
from stoke.isa.semantics.conditions import opposite
from stoke.validate.smt.backend import Satisfiability
from stoke.validate.smt.solver import Solver, Stopped
from stoke.validate.symbolic.execution import Execution
from stoke.validate.symbolic.memory import SymbolicMemory
from stoke.validate.verdict import Budget

MOST_ROUNDS = 64

_MOST_INSTRUCTIONS = 2000
_CASES = 12
_UNLIMITED_EFFORT = 2.0**62

# An instruction's index, and for each loop around it how often that has gone back to its header.
Copy = tuple[int, tuple[tuple[NaturalLoop, int], ...]]
Bounds = Mapping[NaturalLoop, range]  # how often each loop may have gone back when it is left


def unroll(looping: Program, contract: Contract, budget: Budget) -> Program:
    """Raises `UnsupportedError`, with the reason, unless the result is proved to be the same."""
    solver = Solver(budget)
    try:
        for bounds in _guesses(looping, contract):
            unrolling = _Unrolling(looping, bounds)
            if _never_overruns(unrolling.with_alarm(), contract, solver):
                return unrolling.without_overruns()
    except Stopped:
        raise UnsupportedError("the solver did not show in time that its loop ends") from None
    raise _too_long()


def _too_long() -> UnsupportedError:
    return UnsupportedError(f"its loop may take more than {MOST_ROUNDS} rounds")


def _guesses(looping: Program, contract: Contract) -> Iterator[Bounds]:
    """The tightest first: a loop that always takes the same rounds needs no branch."""
    loops = looping.flow.loops
    widest = dict.fromkeys(loops, range(MOST_ROUNDS + 1))
    seen = _rounds_seen(looping, contract)
    tight = {loop: range(min(seen[loop]), max(seen[loop]) + 1) for loop in loops}
    open_below = {loop: range(max(seen[loop]) + 1) for loop in loops}
    whole_words = {loop: range(_next_width(max(seen[loop])) + 1) for loop in loops}
    guesses = [tight, open_below, whole_words, widest]
    yield from (each for number, each in enumerate(guesses) if each not in guesses[:number])


def _next_width(rounds: int) -> int:
    return next(width for width in (8, 16, 32, MOST_ROUNDS) if rounds <= width)


def _rounds_seen(looping: Program, contract: Contract) -> dict[NaturalLoop, set[int]]:
    """Nested loops get fewer rounds each, so that the trial stays within the limit of size."""
    trial = _largest_unrolling(looping)
    program, copies = trial.with_alarm(), trial.order
    try:
        states = generate_cases(program, _watching(contract), _CASES, seed=0)
    except InputError as error:
        raise UnsupportedError(str(error)) from None
    seen: dict[NaturalLoop, set[int]] = {loop: set() for loop in looping.flow.loops}
    ones = replace(states[0], registers=states[0].registers | _ones_in(contract))
    for state in [*states, *([] if contract.assumptions else [ones])]:
        outcome = interpret(program, state)
        if outcome.registers["cf"] and not outcome.faulted:
            raise _too_long()
        path = [dict(copies[trial.copy_at[at]][1]) for at in outcome.path if at in trial.copy_at]
        for rounds, following in zip(path, [*path[1:], {}], strict=True):
            for loop in rounds.keys() - following.keys():
                seen[loop].add(rounds[loop])
    return {loop: rounds or {0} for loop, rounds in seen.items()}


def _ones_in(contract: Contract) -> dict[str, int]:
    """The arguments on which a loop over bits usually takes longest."""
    return dict.fromkeys(contract.abi.integer_arguments, 2**64 - 1)


def _largest_unrolling(looping: Program) -> "_Unrolling":
    rounds = MOST_ROUNDS
    while True:
        try:
            return _Unrolling(looping, dict.fromkeys(looping.flow.loops, range(rounds + 1)))
        except UnsupportedError:
            if not (rounds := rounds // 2):
                raise


def _watching(contract: Contract) -> Contract:
    return replace(contract, results=(REGISTERS["cf"],), preserved=())


def _never_overruns(alarmed: Program, contract: Contract, solver: Solver) -> bool:
    """Not even after a fault: the paths that are left out must hide none."""
    watching = _watching(contract)
    memory = SymbolicMemory(watching, entry_facts(alarmed, watching))
    facts = [Execution(alarmed, watching, memory).final("cf", 0, 1), memory.assumed()]
    status = solver.satisfy(facts, _UNLIMITED_EFFORT, "rounds").status
    solver.checkpoint()
    return status is Satisfiability.UNSAT


class _Unrolling:
    """The flow graph of the copies. None stands for an overrun of the bounds."""

    def __init__(self, looping: Program, bounds: Bounds) -> None:
        self._looping, self._bounds = looping, bounds
        self._end: Copy = (len(looping.instructions), ())
        self._start: Copy = (0, tuple((loop, 0) for loop in bounds if 0 in loop.body))
        self._graph: dict[Copy, list[Copy | None]] = {self._end: []}
        pending = [self._start]
        while pending:
            if (copy := pending.pop()) not in self._graph:
                self._graph[copy] = [self._next(copy, at) for at in looping.successors(copy[0])]
                pending += filter(None, self._graph[copy])
            if len(self._graph) > _MOST_INSTRUCTIONS:
                raise UnsupportedError(f"unrolled, it passes {_MOST_INSTRUCTIONS:,} instructions")
        self.order = self._in_order()
        self.copy_at: dict[int, int] = {}  # by place in the latest layout, the place in `order`

    def with_alarm(self) -> Program:
        """It ends with the carry flag set after an overrun, and else clear."""
        returns = [build("ret")] if self._looping.is_function else []
        return self._laid_out(self._graph, [build("clc"), *returns], [build("stc"), *returns])

    def without_overruns(self) -> Program:
        graph: dict[Copy, list[Copy | None]] = {self._end: []}
        for copy in reversed(self.order):
            if any(after in graph for after in self._graph[copy]):
                graph[copy] = [after for after in self._graph[copy] if after in graph]
        if self._start not in graph:
            raise _too_long()
        return self._laid_out(graph, [build("ret")] if self._looping.is_function else [], [])

    def _next(self, copy: Copy, after: int) -> Copy | None:
        index, before = copy[0], dict(copy[1])
        rounds = {loop: before.get(loop, 0) for loop in self._bounds if after in loop.body}
        for loop in rounds:
            rounds[loop] += after == loop.header and index in loop.latches
        is_early = any(before[loop] < self._bounds[loop].start for loop in before.keys() - rounds)
        is_late = any(count >= self._bounds[loop].stop for loop, count in rounds.items())
        return None if is_early or is_late else (after, tuple(rounds.items()))

    def _in_order(self) -> list[Copy]:
        """Each after all that can precede it, and where it can, right after its original's."""
        edges = {copy: list(filter(None, onward)) for copy, onward in self._graph.items()}
        sorter: TopologicalSorter[Copy] = TopologicalSorter({self._end: []})
        for copy, onward in edges.items():
            sorter.add(copy)
            for after in onward:
                sorter.add(after, copy)
        try:
            sorter.prepare()
        except ValueError:
            raise UnsupportedError("its loops enter one another") from None
        order, ready = [], list(sorter.get_ready())
        while ready:
            order.append(ready.pop())
            sorter.done(order[-1])
            ready += sorted(sorter.get_ready(), key=lambda copy: -copy[0])
        return [copy for copy in order if copy != self._end]

    def _laid_out(
        self,
        graph: Mapping[Copy, list[Copy | None]],
        ending: list[Instruction],
        alarm: list[Instruction],
    ) -> Program:
        order = [copy for copy in self.order if copy in graph]
        places: dict[Copy | None, int] = {}
        code: list[Instruction | tuple[str, Copy | None]] = []
        for number, (copy, following) in enumerate(
            zip(order, [*order[1:], self._end], strict=True)
        ):
            places[copy] = len(code)
            code += self._spelled(self._looping.instructions[copy[0]], graph[copy], following)
            self.copy_at |= dict.fromkeys(range(places[copy], len(code)), number)
        places[self._end] = len(code)
        code += ending
        if alarm:
            places[None] = len(code) + 1 - self._looping.is_function
            skip = build("jmp", Label(places[None] + len(alarm)))
            code += alarm if self._looping.is_function else [skip, *alarm]
        return Program(
            tuple(
                each if isinstance(each, Instruction) else build(each[0], Label(places[each[1]]))
                for each in code
            )
        )

    @staticmethod
    def _spelled(
        instruction: Instruction, onward: list[Copy | None], following: Copy
    ) -> Iterator[Instruction | tuple[str, Copy | None]]:
        """The instruction, with a jump as its mnemonic and the copy that it goes to."""
        falls, *taken = onward
        if taken == [following]:
            yield "j" + opposite(instruction.mnemonic[1:]), falls
            return
        if taken:
            yield instruction.mnemonic, taken[0]
        elif not instruction.form.is_jump and instruction.mnemonic != "ret":
            yield instruction
        if falls != following:
            yield "jmp", falls
