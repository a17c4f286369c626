"""The timing rule across cut points: each variable there is traced back to the inputs."""

from collections import defaultdict
from collections.abc import Iterable

from stoke.isa.bitvector.expr import Expr, variables
from stoke.isa.code.syntax import text_of
from stoke.validate.induction.invariants import Point
from stoke.validate.induction.procedure import REWRITE, TARGET
from stoke.validate.induction.product import Product
from stoke.validate.timing import may_be_secret

_Value = tuple[Point | int, Expr]  # a variable of the visit from there


def find_leak(product: Product) -> str | None:
    """The first place at which the rewrite breaks the rule, in words."""
    visits = product.visits
    if all(each.is_plain for each in visits.values()):
        return None
    sources: dict[_Value, set[_Value]] = defaultdict(set)
    for edge in (edge for each in visits.values() for edge in each.edges):
        invariant = product.inferences[edge.point].invariant
        witness = invariant.witness(edge, {at: edge.value(at) for at, _ in invariant.own.values()})
        for variable, term in witness.items():
            sources[edge.point, variable].update(_values(edge.source, [term]))

    def behind(values: Iterable[_Value], known: set[_Value]) -> list[_Value]:
        found = [each for each in dict.fromkeys(values) if each not in known]
        known.update(found)
        for each in found:
            found += sources.get(each, set()) - known
            known.update(sources.get(each, ()))
        return found

    public: set[_Value] = set()
    for at, visit in visits.items():
        behind(_values(at, (each.term for each in visit.runs[TARGET].observations)), public)
    for at, visit in visits.items():
        for index, kind, term in () if visit.is_plain else visit.runs[REWRITE].observations:
            for value in behind(_values(at, [term]), public):
                if value not in sources:
                    instruction = text_of(visit.segments[REWRITE].program.instructions[index])
                    source = _described(value[1].name)
                    return (
                        f"{kind} of `{instruction}` depends on {source}; the target's time does not"
                    )
    return None


def _values(source: Point | int, terms: Iterable[Expr]) -> list[_Value]:
    return [(source, each) for each in variables(terms) if may_be_secret(each)]


def _described(name: str) -> str:
    kinds = {
        "memory": "a value in memory",
        "contents": "a value in memory",
        "result": "a call's result",
    }
    return kinds.get(name.partition(".")[0], name)
