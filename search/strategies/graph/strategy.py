"""Walks over the dataflow graph, with the clock as the judge between them.

The model guides each walk, at microseconds a step. A long walk would find the model's mistakes, so
walks are short, their ends are timed, and the next start from the fastest. The search first tries
many selections of instructions, and narrows to the best one as the budget runs out.
"""

import logging
import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import product

from stoke.isa.code.goal import positive_score
from stoke.isa.code.program import Program
from stoke.isa.compiled.library import load_library
from stoke.isa.cost.simulator import Simulator
from stoke.isa.errors import UnsupportedError
from stoke.isa.ir.lift import lift
from stoke.isa.measure.kernels import KernelTimer
from stoke.isa.measure.measurement import Measurement
from stoke.isa.measure.pattern import CallPattern, call_pattern
from stoke.isa.measure.rounds import LoopTimer
from stoke.search.candidates import Candidate
from stoke.search.lowering import simplified_graph
from stoke.search.state import Context, SearchState
from stoke.search.strategies.graph.lineage import Lineage, Origin, first_policies, new_lineage
from stoke.search.strategies.graph.selection.policy import Policy
from stoke.search.strategies.graph.walk import CHAIN, GraphWalk
from stoke.search.strategies.packs.slp.strategy import vector_candidates
from stoke.search.strategies.strategy import Strategy
from stoke.search.terms.lifting import Depth, lift_terms

_FEWEST_NODES = 24  # below which the chain on instructions sees the whole program
_FEWEST_IN_A_LOOP, _LONG_LOOP = 4, 48
_KERNEL_WEIGHT, _LOOP_WEIGHT, _CLOCK_WEIGHT = 150.0, 4.0, 20.0
_LAST_FOR_THE_MODEL = 0.65  # of a loop's budget; only the clock tells apart what is left by then
_FEWEST_SIMULATED = 100  # instructions for one score, however short the code
_MOST_LINEAGES = 12
_MOST_MISFITS = 12  # other selections that are tried, if the first ones find no registers
_LAST_SELECTION = 0.55  # the share of the budget after which no new selection could catch up
_HOPELESS = 1.2  # by the model, against the best selection of the same terms
_STEPS_TO_SELECT, _STEPS_TO_DECODE, _STEPS_TO_SCORE = 300, 30, 0.3  # for each instruction
_TIMED_ROUND = 600_000  # steps; timing has a fixed cost for each batch
_MOST_TIMED = 24
_PROGRESS = 0.98  # of a loop's score, beyond what the clock's noise gives
_FAILED = 100.0  # the score of a schedule that could not be timed

_log = logging.getLogger(__name__)


class GraphSearch(Strategy):
    name = "graph"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._rng, self._counters = context.rng, context.counters
        self._lineages: list[Lineage] = []  # the best first
        self._tried: set[tuple[Origin, Hashable]] = set()
        self._misfits: list[Policy] = []
        self._least_cycles: dict[Origin, float] = {}
        self._offered = self._fastest = math.inf
        self._fruitless = 0

    def load(self, on_compile: Callable[[], None]) -> None:
        if self.weight(self.context.state.target):
            load_library(CHAIN, on_compile)

    def weight(self, parent: Candidate) -> float:
        """Code that computes one result may yet collapse, which only the other strategies find."""
        state = self.context.state
        fewest = _FEWEST_IN_A_LOOP if self.job.loop else _FEWEST_NODES
        graph = state.get(simplified_graph) if parent.length >= fewest else None
        if graph is None or len(graph.nodes) < fewest:
            return 0.0
        if self.job.loop:
            weight = _LOOP_WEIGHT * max(1, parent.length / _LONG_LOOP) ** 2
            if self.context.progress() > _LAST_FOR_THE_MODEL and self._timer:
                return max(weight, _CLOCK_WEIGHT)
            return weight / (1 + self._fruitless / 3)
        has_state = self._pattern.is_kernel and self._pattern.outputs
        weight = _KERNEL_WEIGHT if has_state else min(len(graph.nodes) / _FEWEST_NODES, 8)
        return weight / (1 + self._fruitless / 50)

    def propose(self, parent: Candidate, steps: int) -> Iterator[Candidate]:
        origins = self.context.state.get(_Origins).current(parent)
        end = self._counters.steps + (max(steps, _TIMED_ROUND) if self._timer else steps)
        changed: list[Lineage] = []
        while self._counters.steps < end and self.context.progress() < 1:
            if lineage := self._advance(origins, changed):
                changed += [lineage] * (lineage not in changed)
            if sum(len(each.schedules) for each in changed) >= _MOST_TIMED:
                break
        self._lineages = list(dict.fromkeys([*self._lineages, *changed]))
        if not self._lineages:
            return
        self._time(list(dict.fromkeys([self._lineages[0], *changed])))
        for each in self._lineages:
            each.keep_best()
        self._lineages.sort(key=lambda each: each.score)
        del self._lineages[max(2, round(_MOST_LINEAGES * (1 - self.context.progress()))) :]
        yield from self._offer(self._lineages[0])

    def _offer(self, lineage: Lineage) -> Iterator[Candidate]:
        """A first timing may be luck, so a schedule is offered from its second on."""
        for schedule in lineage.schedules:
            if self._timer and schedule.timings > 1:
                yield self.candidate(
                    schedule.program, lineage.origin.candidate, measured=schedule.score
                )
        self._fruitless += bool(self.job.loop) or not self._timer
        if self.job.loop and lineage.score < _PROGRESS * self._fastest:
            self._fastest, self._fruitless = lineage.score, 0
        if lineage.score < self._offered and not (self._timer and lineage.schedules[0].timings > 1):
            self._offered, self._fruitless = lineage.score, 0
            yield self.candidate(lineage.schedules[0].program, lineage.origin.candidate)

    def _advance(self, origins: list[Origin], changed: list[Lineage]) -> Lineage | None:
        """Makes one new schedule."""
        rng, progress = self._rng, self.context.progress()
        for policy, origin in product(first_policies(), origins):
            if (origin, policy.key) not in self._tried:
                return self._select(origin, policy)
        if not (lineages := self._lineages or changed):
            if not 0 < len(self._misfits) < 2 * len(origins) + _MOST_MISFITS:
                raise UnsupportedError("no selection of instructions could be given registers")
            return self._select(rng.choice(origins), rng.choice(self._misfits).changed(rng, 2))
        focus = 0.25 + 0.7 * progress
        lineage = next((each for each in lineages if rng.random() < focus), lineages[0])
        is_short_loop = self.job.loop and lineage.walk.length <= _LONG_LOOP  # soon catches up
        if rng.random() < 0.7 * (1 - progress / (1 if is_short_loop else _LAST_SELECTION)):
            policy = lineage.walk.policy.changed(rng, rng.choice((1, 1, 2, 3)))
            origin = lineage.origin if rng.random() < 0.8 else rng.choice(origins)
            if (origin, policy.key) not in self._tried:
                return self._select(origin, policy)
        walk = lineage.walk
        walk.restore(lineage.schedules[0].snapshot)
        if self._timer and rng.random() < 0.3 + 0.65 * progress:
            # What the model cannot see is left to the clock: a few steps that it finds harmless.
            self._anneal(walk, round(2 ** rng.uniform(2, 7)), 0.1, 0.1)
        else:
            proposals = round(walk.length * 2 ** rng.uniform(0, 4))
            self._anneal(walk, proposals, rng.choice((0.03, 0.1, 0.3)), 0)
        return self._with_schedule(lineage)

    def _select(self, origin: Origin, policy: Policy) -> Lineage | None:
        self._tried.add((origin, policy.key))
        self._counters.steps += _STEPS_TO_SELECT * origin.candidate.length
        try:
            lineage = new_lineage(
                origin, self.job, policy, self._simulator, self._rng.getrandbits(63)
            )
        except UnsupportedError as obstacle:
            _log.debug("no selection under %s: %s", policy, obstacle)
            self._misfits.append(policy)
            return None
        walk = lineage.walk
        for proposals in (walk.length, 5 * walk.length):
            self._anneal(walk, proposals, 0.05, 0)
            least = self._least_cycles[origin] = min(
                self._least_cycles.get(origin, math.inf), walk.cycles
            )
            if walk.cycles > _HOPELESS * least:
                return None
        return self._with_schedule(lineage)

    def _anneal(self, walk: GraphWalk, proposals: int, first: float, last: float) -> None:
        counters, cost = self._counters, _STEPS_TO_SCORE * max(walk.length, _FEWEST_SIMULATED)
        proposals = min(proposals, round(_TIMED_ROUND / cost))
        walk.anneal(proposals, first, last)
        counters.steps += round(proposals * cost)
        counters.evaluated += walk.take_evaluated()
        for move, proposed, accepted in walk.take_counts():
            counters.proposals += proposed
            counters.proposed[move] += proposed
            counters.accepted[move] += accepted

    def _with_schedule(self, lineage: Lineage) -> Lineage:
        self._counters.steps += _STEPS_TO_DECODE * lineage.walk.length
        lineage.note_schedule(self.job)
        return lineage

    def _time(self, lineages: list[Lineage]) -> None:
        if not self._timer:
            return
        schedules = [each for lineage in lineages for each in lineage.schedules]
        target, *others = self._timer.time([self.job.target, *(each.program for each in schedules)])
        if not isinstance(target, Measurement):
            _log.info("the graph search goes on by the model: %s", target.reason)
            self._timer = None
            return
        for schedule, measured in zip(schedules, others, strict=True):
            if isinstance(measured, Measurement):
                schedule.record(self._score(measured) / self._score(target))
            else:
                schedule.record(_FAILED)

    def _score(self, measured: Measurement) -> float:
        return positive_score(self.job.goal, measured.applied_to(self.context.state.target.costs))

    @cached_property
    def _pattern(self) -> CallPattern:
        return call_pattern(self.job.target, self.job.contract)

    @cached_property
    def _timer(self) -> KernelTimer | LoopTimer | None:
        job = self.job
        if not (job.measure and job.goal.is_timed):
            return None
        if job.loop:
            with suppress(UnsupportedError):
                return LoopTimer(job, job.seed)
            return None
        return KernelTimer(job.target, job.contract, job.seed) if self._pattern.is_kernel else None

    @cached_property
    def _simulator(self) -> Simulator:
        return Simulator(self.job.cpu, self.job.target, self.job.contract, self.job.loop)


class _Origins:
    """The target and what other strategies make of it, each lifted once for all workers."""

    def __init__(self, state: SearchState) -> None:
        self._state, self._lock = state, threading.Lock()
        self._lifted: dict[Program, list[Origin]] = {}
        self._latest: dict[object, Candidate] = {"target": state.target}
        for program, origin in state.job.inherited[:1]:
            self._latest["inherited"] = Candidate(state.job, program, origin)
        self._rank_to_beat = state.target.rank
        self._next_look = 0

    def current(self, parent: Candidate) -> list[Origin]:
        with self._lock:
            state = self._state
            if not self._next_look:
                self._latest.update(list(state.get(vector_candidates).items()))
                roots = (each for each in state.pool.roots if each.origin == "subgraphs")
                self._latest |= {each.origin: each for each in roots}
                self._next_look = len(self._lifted)
            else:
                self._next_look -= 1
            is_foreign = not parent.origin.endswith((GraphSearch.name, "slp"))
            if (
                is_foreign
                and parent.is_proved
                and (parent.is_attempt or parent.rank < self._rank_to_beat)
            ):
                self._latest[parent.origin] = parent
                self._rank_to_beat = min(self._rank_to_beat, parent.rank)
            return [each for candidate in self._latest.values() for each in self._of(candidate)]

    def _of(self, candidate: Candidate) -> list[Origin]:
        program = candidate.program
        if program not in self._lifted:
            self._lifted[program] = origins = []
            is_vectorized = candidate.origin.endswith("slp")
            depths = [Depth.LANES] * (program.has_vectors and not is_vectorized) + [Depth.SCALARS]
            graph = lift(program, self._state.job.contract)
            readings = [(depth, False) for depth in depths + [Depth.MOVES] * (not is_vectorized)]
            if any(node.pattern.mnemonic.startswith("cmov") for node in graph.nodes):
                readings += [(Depth.SCALARS, True)] * bool(self._state.job.loop)
            for depth, factors_choices in readings:
                try:
                    terms = lift_terms(graph, depth, factors_choices=factors_choices)
                    origins.append(Origin(terms, candidate))
                except UnsupportedError as obstacle:
                    _log.info("a program has no terms at depth %s: %s", depth.name, obstacle)
        return self._lifted[program]
