"""Which inputs each location may depend on, on any path through a program.

It errs towards more. Where that settles a question, no path has to be traced.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat

from stoke.isa.bitvector.expr import Expr, variables
from stoke.isa.code.program import Program
from stoke.isa.forms.effect import UNDEFINED_PREFIX

Sources = dict[str, frozenset[str]]  # by location, variables of the entry state or of an effect


@dataclass(frozen=True)
class Taint:
    undefined: frozenset[str]  # the locations that may end with an undefined value
    exposes_undefined: bool  # one may reach memory, an address, a branch or a fault
    slots: dict[int, list[bool]]  # by instruction, whether rsp alone decides each access's address


@lru_cache(maxsize=16)
def taint_of(program: Program) -> Taint:
    exposed: set[str] = set()
    slots = {}

    def step(index: int, sources: Sources) -> Iterable[Sources]:
        def of(value: Expr) -> frozenset[str]:
            return frozenset().union(*(sources.get(name, {name}) for name in _names(value)))

        effect = program.instructions[index].effect
        exposed.update(*map(of, effect.expressions[len(effect.writes) :]))
        slots[index] = [of(each.address) == {"rsp"} for each in (effect.load, effect.store) if each]
        return repeat(sources | {str(write.target): of(write.value) for write in effect.writes})

    final = program.flow.propagate(Sources(), step, _join)
    undefined = (location for location, names in final.items() if any(map(_is_undefined, names)))
    return Taint(frozenset(undefined), any(map(_is_undefined, exposed)), slots)


def _join(paths: list[Sources]) -> Sources:
    if len(paths) == 1:
        return paths[0]
    written = set().union(*paths)
    return {at: frozenset().union(*(each.get(at, {at}) for each in paths)) for at in written}


@lru_cache(maxsize=1 << 14)
def _names(value: Expr) -> list[str]:
    return [each.name for each in variables([value])]


def _is_undefined(name: str) -> bool:
    return name.startswith(UNDEFINED_PREFIX)
