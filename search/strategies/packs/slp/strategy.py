"""Offers the vectorizer's programs: its first layouts at once, and then better ones."""

import logging
import math
from collections.abc import Iterator
from functools import cached_property

from stoke.isa.errors import UnsupportedError
from stoke.isa.ir.lift import lift
from stoke.search.candidates import Candidate
from stoke.search.codegen.allocate import allocate
from stoke.search.codegen.ternary import with_ternary_logic
from stoke.search.lowering import program_with
from stoke.search.state import Context, SearchState
from stoke.search.strategies.packs.slp.annealing import anneal
from stoke.search.strategies.packs.slp.emission import graph_of
from stoke.search.strategies.packs.slp.layout import PackLayout
from stoke.search.strategies.packs.slp.vectorizer import WIDTHS, LayoutVariant, Vectorizer
from stoke.search.strategies.strategy import Strategy

_log = logging.getLogger(__name__)

_VARIANTS_KEPT = 3  # of each width
_EFFORTS = (1500, 4000, 12000, 12000)  # of each pass over the variants that are kept
_EFFORT_FOR_A_PACK = 1000  # at most: a few packs have few layouts
_SHARE = 0.3  # of its worker's budget, at most
_HOPELESS = 2.0  # times the target's score, by the model
_STEPS_PER_EFFORT = 400


def vector_candidates(_: SearchState) -> dict[LayoutVariant, Candidate]:
    """For `state.get`: the best of each variant so far, of which the pool may keep only some."""
    return {}


class SlpVectorization(Strategy):
    name = "slp"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.is_pending = context.index == 0
        self._queue: list[tuple[LayoutVariant, int]] = []  # and the effort; the next comes last
        self._costs: dict[LayoutVariant, float] = {}
        self._share_left, self._progress = _SHARE, 0.0

    @cached_property
    def _vectorizer(self) -> Vectorizer:
        if self.job.target.has_branches:
            raise UnsupportedError("it has branches")
        return Vectorizer(lift(self.job.target, self.job.contract), self.job.features, self.job.cpu)

    def weight(self, parent: Candidate) -> float:
        return 20.0 if self._queue and self._share_left > 0 else 0.0

    def propose(self, parent: Candidate, steps: int) -> Iterator[Candidate]:
        self._progress = self.context.progress()
        if self.is_pending:
            self.is_pending = False
            yield from self._first_layouts()
        elif self._queue:
            variant, effort = self._queue.pop()
            layout = self._vectorizer.layout(variant)
            effort = min(effort, _EFFORT_FOR_A_PACK * len(layout.packs))
            self._spend(self._vectorizer.size)
            anneal(layout, self.context.rng, effort, self._spend)
            yield from self._offered(variant, layout)

    def _spend(self, effort: int) -> bool:
        """Whether any of its share is left."""
        self.context.counters.steps += _STEPS_PER_EFFORT * effort
        before, self._progress = self._progress, self.context.progress()
        self._share_left -= self._progress - before
        return self._share_left > 0 and self._progress < 1

    def _first_layouts(self) -> Iterator[Candidate]:
        layouts: dict[tuple[int, float], tuple[LayoutVariant, PackLayout]] = {}
        for variant, layout in self._vectorizer.layouts():
            layouts.setdefault((variant.bits, layout.cost), (variant, layout))
            if not self._spend(self._vectorizer.size) or self._share_left < _SHARE / 2:
                break
        for bits in WIDTHS:
            ranked = [layouts[key] for key in sorted(layouts) if key[0] == bits]
            for variant, layout in ranked[:_VARIANTS_KEPT]:
                yield from self._offered(variant, layout)
        if not self._costs:
            raise UnsupportedError("by the model, vector code is far slower")
        promising = sorted(self._costs, key=self._costs.__getitem__)
        self._queue = [(variant, effort) for effort in _EFFORTS for variant in promising][::-1]

    def _offered(self, variant: LayoutVariant, layout: PackLayout) -> Iterator[Candidate]:
        if layout.cost >= self._costs.get(variant, math.inf):
            return
        try:
            graph = with_ternary_logic(graph_of(layout, self._vectorizer.graph), self.job.features)
            body = allocate(graph, self.job.contract, None)
        except UnsupportedError as reason:
            _log.debug("a vector layout has no program: %s", reason)
            return
        candidate, state = self.candidate(program_with(self.job, body)), self.context.state
        if candidate.rank[0] < _HOPELESS * state.target.rank[0]:
            self._costs[variant], state.get(vector_candidates)[variant] = layout.cost, candidate
            yield candidate
