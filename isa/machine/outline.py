"""What holds on every path through a program, found in one pass.

It spares work on each path, which is slow for a long program with many. Every answer errs on the
side of leaving that work to the caller.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from stoke.isa.bitvector.expr import Expr, variables
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.program import Program
from stoke.isa.forms.effect import Effect, is_undefined
from stoke.isa.forms.registers import WIDTHS

_Names = frozenset[str]


@lru_cache(maxsize=64)
def needed_effects(program: Program, live: _Names = frozenset(WIDTHS)) -> dict[int, Effect]:
    """Each without the writes that nothing reads, as most of the flags' are."""
    before = {len(program.instructions): live}
    effects = {}
    for index in reversed(program.order):
        instruction = program.instructions[index]
        after = frozenset({"rsp"}).union(*(before[each] for each in program.successors(index)))
        before[index] = after - instruction.writes | instruction.reads
        writes = tuple(each for each in instruction.effect.writes if each.target in after)
        effects[index] = replace(instruction.effect, writes=writes)
    return effects


def _flow(
    program: Program,
    entry: _Names,
    step: Callable[[Effect, _Names], _Names],
    meet: Callable[[_Names, _Names], _Names],
) -> Iterator[tuple[int, _Names]]:
    """What holds before each instruction that is reached, and then at the end."""
    before = {0: entry}
    for index in program.order:
        if index in before:
            yield index, before[index]
            after = step(program.instructions[index].effect, before[index])
            for following in program.successors(index):
                before[following] = meet(before.get(following, after), after)
    yield len(program.instructions), before.get(len(program.instructions), entry)


def _updated(effect: Effect, names: _Names, test: Callable[[Expr, _Names], bool]) -> _Names:
    written = {str(write.target): test(write.value, names) for write in effect.writes}
    return frozenset(name for name in {*names, *written} if written.get(name, True))


def _is_tainted(value: Expr, tainted: _Names) -> bool:
    return any(is_undefined(each) or each.name in tainted for each in variables([value]))


@lru_cache(maxsize=16)
def is_surely_defined(program: Program, live: _Names) -> bool:
    """Whether no undefined value can reach these locations, memory, a branch or a fault."""

    def step(effect: Effect, tainted: _Names) -> _Names:
        return _updated(effect, tainted, _is_tainted)

    def exposed(effect: Effect) -> Iterable[Expr]:
        return effect.expressions[len(effect.writes) :]

    *inside, (_, at_end) = _flow(program, frozenset(), step, frozenset.union)
    return not at_end & live and not any(
        _is_tainted(value, tainted)
        for index, tainted in inside
        for value in exposed(program.instructions[index].effect)
    )


def _is_anchored(address: Expr, anchors: _Names) -> bool:
    while address.op in (Op.ADD, Op.SUB) and address.args[1].op is Op.CONST:
        address = address.args[0]
    return address.op is Op.VAR and address.name in anchors


@lru_cache(maxsize=16)
def slot_accesses(program: Program) -> dict[int, tuple[bool, ...]]:
    """For each instruction's accesses, whether they are surely at a fixed distance from rsp."""

    def step(effect: Effect, anchors: _Names) -> _Names:
        return _updated(effect, anchors, _is_anchored)

    *inside, _ = _flow(program, frozenset({"rsp"}), step, frozenset.intersection)
    return {
        index: tuple(_is_anchored(at.address, anchors) for at in (effect.load, effect.store) if at)
        for index, anchors in inside
        for effect in [program.instructions[index].effect]
    }
