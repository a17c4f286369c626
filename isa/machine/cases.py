"""Test cases that make themselves.

Every other case is wild: all its bits are random. The rest are pointed, and most of those are
steered towards whichever outcome of the target has been seen least so far: a side of a branch, of
a `cmov`, `setcc` or carry, or a result that is seldom anything but one value. So every prefix of
the cases is varied, and a longer list begins with the shorter one.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import TRUE, Expr, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.contract import Contract
from stoke.isa.code.entry import entry_facts
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.isa.ir.liveness import used_widths
from stoke.isa.machine.drafts import Drafter, InputDraft
from stoke.isa.machine.expectation import points_into_dead_stack
from stoke.isa.machine.layout import STACK, can_hold_data
from stoke.isa.machine.state import Outcome, State
from stoke.isa.machine.steering import Steering
from stoke.isa.machine.trace import Trace, trace_of

_MOST_PATHS = 24  # that are studied
_MOST_STUDIED_STEPS = 800  # in all of them, since an unrolled loop has many long ones
_MOST_GOALS = 96
_SURVEY_SIZE = 24
_DRAFTS_PER_CASE = 40
_DRAFTS_PER_GOAL = 8
_STEERED_STEPS = 800  # for one case: a long target gets fewer drafts
_PRECONDITION_MOVES = 40


def generate_cases(
    target: Program, contract: Contract, count: int, seed: int, examples: Sequence[State] = ()
) -> list[State]:
    """States that meet the contract and on which the target does not fault.

    Each holds every location, and every byte that the target touches. `examples` are states known
    to be valid: the last resort, for a precondition that steering cannot meet.
    """
    return [state for state, _ in islice(generate_runs(target, contract, seed, examples), count)]


def generate_runs(
    target: Program, contract: Contract, seed: int, examples: Sequence[State] = ()
) -> Iterator[tuple[State, Outcome | None]]:
    """The same without end, and with the target's run on each where that is at hand."""
    generator = _Generator(target, contract, seed, examples)
    for is_wild in cycle((True, False)):
        case = generator.next_case(is_wild=is_wild)
        state, outcome = generator.last_run
        yield case, outcome if state is case else None


def complete(state: State, target: Program, contract: Contract, seed: int) -> State:
    """Fills with junk the locations that the state lacks, and the bytes that the target touches."""
    drafter = Drafter(target, contract, seed)
    draft = drafter.wild()
    draft.update(state.registers)
    filled, _ = drafter.realize(draft, state.memory)
    return State(filled.registers | state.registers, filled.memory)


class _Generator:
    def __init__(
        self, target: Program, contract: Contract, seed: int, examples: Sequence[State]
    ) -> None:
        self._target, self._contract, self._examples = target, contract, list(examples)
        self._facts = entry_facts(target, contract)
        self._precondition = self._facts.condition
        self._drafter = Drafter(target, contract, seed)
        self._values, self._rng = self._drafter.values, self._drafter.values.rng
        self._steerings: dict[Expr, Steering] = {}
        self._paths: set[tuple[int, ...]] = set()
        self._goals: dict[Expr, int] = {}  # how often each was met, or tried in vain
        self._goals_met = evaluator([])
        self._seen: set[tuple[int, ...]] = set()
        self._needs_real_addresses = True
        self._has_failed = False
        affordable = _STEERED_STEPS // (len(target.instructions) + 1)
        self._drafts_per_goal = max(2, min(_DRAFTS_PER_GOAL, affordable))
        self.last_run = self._drafter.realize(self._drafter.wild(), {})
        self._study(self.last_run[1])

    def next_case(self, *, is_wild: bool) -> State:
        case = None if self._has_failed else self._search(is_wild=is_wild)
        if not case and not self._examples and self._needs_real_addresses:
            self._needs_real_addresses = False  # the code, or the precondition, names the address
            case = self._search(is_wild=is_wild)
        if case:
            self._examples.append(case)
            return case
        if not self._examples:
            raise InputError(
                "found no input that meets the assumptions and on which the target does not fault"
            )
        self._has_failed = True
        return self._vary(self._rng.choice(self._examples))

    def _search(self, *, is_wild: bool) -> State | None:
        for attempt in range(_DRAFTS_PER_CASE):
            draft = self._drafter.wild() if is_wild and attempt < 4 else self._pointed()
            if case := self._repair(draft):
                self._seen.add(self._drafter.inputs_of(draft))
                for goal, is_met in zip(self._goals, self._goals_met(draft), strict=True):
                    self._goals[goal] += is_met
                return case
        return None

    def _vary(self, example: State) -> State:
        """The example, with fresh values wherever that leaves it valid."""
        draft = self._drafter.pointed()
        for name in used_widths([self._precondition]):
            draft[name] = example.registers.get(name, 0)
        self._facts.read_words(draft, example.memory)
        return self._repair(draft) or complete(
            example, self._target, self._contract, self._rng.getrandbits(32)
        )

    def _pointed(self) -> InputDraft:
        goal = TRUE
        if self._goals and self._rng.random() < 0.8:
            goal = min(self._goals, key=lambda each: self._goals[each] + self._rng.random())
        repeat = None
        for attempt in range(self._drafts_per_goal):
            draft = self._drafter.pointed()
            if self._steer(goal, 1, draft, moves=min(attempt, 3)):
                if self._drafter.inputs_of(draft) not in self._seen:
                    return draft
                repeat = draft
        if goal in self._goals:  # few inputs meet it, or none: come back ever more seldom
            self._goals[goal] = 2 * self._goals[goal] + 1
        return repeat or self._drafter.pointed()

    def _repair(self, draft: InputDraft) -> State | None:
        if self._facts.loads:  # an assumed word starts as what was drafted for the target's load
            self._facts.read_words(draft, self._drafter.realize(draft, {})[0].memory)
        for attempt in range(8):
            if not self._steer(self._precondition, 1, draft, _PRECONDITION_MOVES):
                return None
            self.last_run = self._drafter.realize(draft, self._facts.memory_for(draft))
            state, outcome = self.last_run
            if self._facts.loads and not self._facts.hold(state.registers, state.memory):
                return None  # assumed words overlap
            self._study(outcome)
            stray = self._stray_accesses(outcome)
            if not (outcome.faulted or stray):
                return state if self._has_sound_stack(draft, state, outcome) else None
            trace = trace_of(self._target, tuple(outcome.path))
            if outcome.faulted:
                self._steer(trace.faults, 0, draft, moves=4)
            for number in stray:
                if attempt < 2:
                    self._drafter.shrink_indices(draft, trace.address_inputs[number])
                else:
                    self._steer(trace.addresses[number], self._values.pointer(), draft, moves=2)
        return None

    def _stray_accesses(self, outcome: Outcome) -> list[int]:
        return [
            number
            for number, (address, size, *_) in enumerate(outcome.accesses)
            if self._needs_real_addresses
            and not (can_hold_data(address) and can_hold_data(address + size - 1))
        ]

    def _has_sound_stack(self, draft: InputDraft, state: State, outcome: Outcome) -> bool:
        if self._needs_real_addresses and draft["rsp"] not in STACK:
            return False
        only_rsp_is_near = sum(value in STACK for value in draft.values()) == 1
        return only_rsp_is_near or not points_into_dead_stack(
            self._target, self._contract, state, outcome
        )

    def _steer(self, root: Expr, wanted: int, draft: InputDraft, moves: int) -> bool:
        if root not in self._steerings:
            self._steerings[root] = Steering(root, self._values, self._drafter.pinned)
        return self._steerings[root].reach(wanted, draft, moves)

    def _study(self, outcome: Outcome) -> None:
        path = tuple(outcome.path)
        if path in self._paths or len(self._paths) == _MOST_PATHS:
            return
        if sum(map(len, self._paths)) > _MOST_STUDIED_STEPS:
            return
        self._paths.add(path)
        trace = trace_of(self._target, path)
        self._drafter.study(trace)
        for reached, condition in self._conditions(trace):
            if len(self._goals) < _MOST_GOALS:
                self._goals.setdefault(reached & condition, 0)
                self._goals.setdefault(reached & ~condition, 0)
        self._goals_met = evaluator(list(self._goals))

    def _conditions(self, trace: Trace) -> Iterator[tuple[Expr, Expr]]:
        """What should be seen both true and false, each after the condition for getting there."""
        yield from trace.branches
        results = [*trace.results(self._contract.results), *trace.stored]
        evaluate = evaluator(results)
        survey = [evaluate(self._drafter.pointed()) for _ in range(_SURVEY_SIZE)]
        for result, column in zip(results, zip(*survey, strict=True), strict=True):
            [(usual, times)] = Counter(column).most_common(1)
            if 2 * times >= _SURVEY_SIZE and result.op is not Op.CONST:
                yield trace.followed, result.eq(usual)
        for node in walk([result for result in results if result.width > 1]):
            if node.op in (Op.ITE, Op.ZEXT, Op.SEXT) and node.args[0].width == 1:
                yield trace.followed, node.args[0]
