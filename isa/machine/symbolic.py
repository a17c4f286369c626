"""One step of symbolic execution. A trace takes it along one path, and the prover along all."""

from collections.abc import Callable

from stoke.isa.bitvector.expr import Expr, rebuild, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import Effect, Write


def execute(
    effect: Effect,
    read: Callable[[Expr], Expr],
    load: Callable[[Expr, int], Expr],
    build: Callable[[Expr, list[Expr]], Expr] = rebuild,
) -> Effect:
    """The effect in terms of the program's inputs.

    `read` gives the value of a variable, and `load` that of so many bytes at an address.
    """
    done: dict[Expr, Expr] = {}

    def value_of(root: Expr) -> Expr:
        for node in walk([root], skip=done.__contains__):
            is_variable = node.op is Op.VAR
            done[node] = read(node) if is_variable else build(node, [done[a] for a in node.args])
        return done[root]

    if effect.load:
        done[effect.load.value] = load(value_of(effect.load.address), effect.load.size)
    loaded, stored = (each and each.rewritten(value_of) for each in (effect.load, effect.store))
    writes = tuple(Write(each.target, 0, value_of(each.value)) for each in effect.writes)
    return Effect(writes, loaded, stored, value_of(effect.faults), value_of(effect.jumps))
