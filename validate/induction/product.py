"""One attempt at the induction: both procedures are followed together, from cut point to cut point.

Guessing and proving take turns. The proof is whole once every visit has been made under its point's
invariant, and its rules, its coverage and what its edges owe the next invariants are all proved.
Each pair of segments takes at least one step on each side, so the sides also end or run on alike.
"""

from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush

from stoke.isa.bitvector.expr import var, variables
from stoke.isa.forms.registers import WIDTHS
from stoke.validate.induction.attempts import CutChoice
from stoke.validate.induction.execution import Location
from stoke.validate.induction.frames import FrameModel
from stoke.validate.induction.inference import Inference, Outlook
from stoke.validate.induction.invariants import Edge, Invariant, Point
from stoke.validate.induction.procedure import SIDES, TARGET, Mismatch
from stoke.validate.induction.visit import Subject, Visit
from stoke.validate.portfolio import Portfolio
from stoke.validate.symbolic.obligation import Obligation, evaluate
from stoke.validate.symbolic.rules import normalized

_MOST_POINTS_A_NODE = 4


class Product:
    def __init__(self, subject: Subject, attempt: CutChoice, frames: FrameModel) -> None:
        self.visits: dict[Point | int, Visit] = {}
        self.inferences: dict[Point, Inference] = {}
        self.tactics: set[str] = set()
        self.at = 0  # the target's node from which the latest segment starts
        self._subject, self._attempt, self._frames = subject, attempt, frames
        self._incoming: dict[Point, dict[object, Edge]] = defaultdict(dict)

    def prove(self) -> None:
        """Raises `Mismatch` or `Stopped`."""
        target, rewrite = self._subject.procedures
        if len(target.entries) != len(rewrite.entries):
            raise Mismatch("other code enters the two at different places")
        for number, nodes in enumerate(
            [(0, 0), *zip(target.entries, rewrite.entries, strict=True)]
        ):
            self._visit(number, Point(nodes, is_cut=False), self._on_entry(nodes))
        while True:
            while self._sweep():
                pass
            if all(map(self._is_proved, list(self.visits.values()))):
                return

    def _on_entry(self, nodes: tuple[int, int]) -> Invariant:
        locations = self._registers(nodes)
        return Invariant(
            {x: var(str(x.place), WIDTHS[str(x.place)]).low(x.width) for x in locations}
        )

    def _registers(self, nodes: tuple[int, int]) -> list[Location]:
        live = self._subject.live
        return [Location(x, *each) for x in SIDES for each in live(x, nodes[x]).items()]

    def _rank(self, point: Point | int) -> tuple[int, ...]:
        if isinstance(point, int):
            return (-1,)
        procedures = self._subject.procedures
        return *(procedures[side].rank[point.nodes[side]] for side in SIDES), point.is_cut

    def _visit(self, source: Point | int, point: Point, invariant: Invariant) -> None:
        self.at, attempt = point.nodes[TARGET], self._attempt
        segments = attempt.segments(point)
        visit = Visit(
            self._subject, self._frames, source, segments, invariant, is_precise=attempt.is_precise
        )
        self.visits[source] = visit
        self._connect(visit)

    def _connect(self, visit: Visit) -> None:
        for edge in visit.edges:
            self._incoming[edge.point][edge.key] = edge
        if len(self._incoming) > _MOST_POINTS_A_NODE * self._subject.procedures[TARGET].end:
            raise Mismatch("the sides do not keep in step")

    def _sweep(self) -> bool:
        """Passes over all points in order. True if one had to be visited."""
        queue = sorted((self._rank(each), each) for each in self._incoming)
        known, has_visited = set(self._incoming), False
        while queue:
            _, point = heappop(queue)
            self._subject.solver.checkpoint()
            if self._has_changed(point) or point not in self.visits:
                has_visited = True
                self._visit(point, point, self.inferences[point].invariant)
                for new in {edge.point for edge in self.visits[point].edges} - known:
                    known.add(new)
                    heappush(queue, (self._rank(new), new))
        return has_visited

    def _has_changed(self, point: Point) -> bool:
        """The ways back are left for the next sweep if the others outdate them."""
        edges, self.at = list(self._incoming[point].values()), point.nodes[TARGET]
        if point not in self.inferences:
            self.inferences[point] = Inference(self._outlook(point), edges[0])
        inference, has_changed = self.inferences[point], False
        for goes_back in (False, True):
            own = [x for x in edges if (self._rank(x.source) >= self._rank(point)) == goes_back]
            while any([inference.arrive(each, goes_back=goes_back) for each in own]):  # noqa: C419
                has_changed = True
            if has_changed:
                break
        return has_changed

    def _outlook(self, point: Point) -> Outlook:
        registers, procedures = self._registers(point.nodes), self._subject.procedures
        written = [procedures[side].written_around(point.nodes[side]) - {"rsp"} for side in SIDES]
        numbers = self._subject.numbers
        return Outlook(
            name=f"{point.nodes[0]}.{point.nodes[1]}.{point.is_cut:d}",
            registers=registers,
            unstable={each for each in registers if each.place in written[each.side]},
            limits={x - less for x in numbers for less in (0, 1) if x > 1}
            if self._attempt.is_precise
            else None,
        )

    def _is_proved(self, visit: Visit) -> bool:
        """False if a counterexample has taught the guesses something."""
        source = visit.source
        self.at = source.nodes[TARGET] if isinstance(source, Point) else 0
        if isinstance(source, Point) and self.inferences[source].invariant != visit.invariant:
            self._visit(source, source, self.inferences[source].invariant)
            return False
        guesses = [*visit.coverage(), *self._owed_by(visit)]
        for demands in (guesses, list(visit.rules)):
            if (values := self._counterexample(visit, demands)) is not None:
                visit.samples.add(values)
                self._learn(visit, values)
                return False
        return True

    def _owed_by(self, visit: Visit) -> Iterator[Obligation]:
        for edge in visit.edges:
            yield from self.inferences[edge.point].invariant.demands(edge)

    def _learn(self, visit: Visit, values: dict[str, int]) -> None:
        for rule, about in visit.rules.items():
            if rule.is_broken_by(values):
                raise Mismatch(about)
        if visit.match():
            self._connect(visit)
            return
        for edge in visit.edges:
            if self.inferences[edge.point].arrive(edge, goes_back=False):
                self._visit(edge.point, edge.point, self.inferences[edge.point].invariant)
                return
        raise Mismatch("no invariant was found")

    def _counterexample(self, visit: Visit, demands: list[Obligation]) -> dict[str, int] | None:
        demands = [each for each in demands if each not in visit.proved]
        obligations, premises = normalized(demands, visit.premises, has_vectors=visit.has_vectors)
        if obligations:
            terms = [*premises, *(term for each in obligations for term in each.terms)]
            samples = visit.samples
            portfolio = Portfolio(
                obligations, premises, lambda: samples.valid(terms), self._subject.solver
            )
            while broken := portfolio.run():
                informed = broken.obligation.given(premises + visit.layout)
                if informed == broken.obligation or all(evaluate(informed.premises, broken.values)):
                    return {each.name: 0 for each in variables(informed.terms)} | broken.values
                portfolio.pending[portfolio.pending.index(broken.obligation)] = informed
            self.tactics.update(portfolio.tactics_used.split(" + "))
        visit.proved.update(demands)
        return None
