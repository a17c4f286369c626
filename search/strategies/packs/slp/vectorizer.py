"""Vector versions of a whole graph: one for each width and each way to factor and group."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from stoke.isa.code.contract import MemoryModel
from stoke.isa.cost.cpu import Cpu
from stoke.isa.forms.features import Feature, Features
from stoke.isa.forms.registers import VEX_VECTOR
from stoke.isa.ir.graph import Graph, NoDataflow
from stoke.search.strategies.packs.slp.grouping import Grouping
from stoke.search.strategies.packs.slp.layout import PackLayout
from stoke.search.strategies.packs.slp.linear import refactor_sums
from stoke.search.strategies.packs.slp.reading import lanes_of
from stoke.search.strategies.packs.slp.vectors import VectorTiming
from stoke.search.terms.lifting import lift_terms

WIDTHS = (256, 128)

_LEAST_PARALLELISM = 2.0  # operations for each step of the longest chain
_WITHOUT_LANES = frozenset({"adc", "adcx", "adox", "mul", "mulx", "div", "idiv"})


class LayoutVariant(NamedTuple):
    bits: int
    butterflies: int | None = None  # levels of them; None leaves the sums as they are written
    grouping: Grouping = Grouping.REQUESTED


def obstacle(graph: Graph, features: Features) -> str | None:
    """Why it is not worth a try, as far as a glance shows."""
    stores = (node.pattern.form.effect.store for node in graph.nodes if not node.on_stack)
    if Feature.AVX2 not in features or not graph.contract.reserved.isdisjoint(VEX_VECTOR):
        return "it needs AVX2"
    if graph.contract.memory is MemoryModel.ORDERED:
        return "memory is ordered"
    if sum(store.size for store in stores if store) < 16:
        return "less than a vector is stored"
    if scalar := _WITHOUT_LANES & {node.pattern.mnemonic for node in graph.nodes}:
        return f"no lane does `{min(scalar)}`"
    return None


class Vectorizer:
    """Raises `NoDataflow`, with the reason, unless all of the graph can be done in lanes."""

    def __init__(self, graph: Graph, features: Features, cpu: Cpu) -> None:
        if reason := obstacle(graph, features):
            raise NoDataflow(reason)
        self.graph, self._terms = graph, lift_terms(graph)
        depths = [each.depth for each in lanes_of(self._terms, graph).operations()]
        if len(depths) < _LEAST_PARALLELISM * max(depths, default=0):
            raise NoDataflow("too little of it is parallel")
        self._timing = VectorTiming(cpu, has_avx512=Feature.AVX512VL in features)
        self.size = len(depths)

    def layouts(self) -> Iterator[tuple[LayoutVariant, PackLayout]]:
        """Every factoring, and then other groupings of the best one and of the sums as written."""
        costs: dict[int, dict[LayoutVariant, float]] = {bits: {} for bits in WIDTHS}
        for variant in (
            LayoutVariant(bits, each) for each in self._factorings() for bits in WIDTHS
        ):
            layout = self.layout(variant)
            costs[variant.bits][variant] = layout.cost
            yield variant, layout
        for bits, known in costs.items():
            for variant in dict.fromkeys([LayoutVariant(bits), min(known, key=known.__getitem__)]):
                for grouping in (Grouping.FILLED, Grouping.ISOMORPHIC):
                    regrouped = variant._replace(grouping=grouping)
                    yield regrouped, self.layout(regrouped)

    def _factorings(self) -> list[int | None]:
        factorings: list[int | None] = [None]
        for levels in count():
            lanes = lanes_of(self._terms, self.graph)
            as_written = lanes.operand_count
            if not refactor_sums(lanes, levels):
                break
            if levels or lanes.operand_count != as_written:
                factorings.append(levels)
        return factorings

    def layout(self, variant: LayoutVariant) -> PackLayout:
        lanes = lanes_of(self._terms, self.graph)
        if variant.butterflies is not None:
            refactor_sums(lanes, variant.butterflies)
        return PackLayout(lanes, variant.bits, self._timing, variant.grouping)
