"""Inputs by trial, for what a solver is slow to find.

A lost carry in a sum of products shows only where several words are at the edges of their range,
while the tactics that can prove such sums do not know what a product is.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from stoke.isa.bitvector.expr import Expr, variables, walk
from stoke.isa.bitvector.operators import Op, mask
from stoke.isa.machine.values import Values
from stoke.validate.concrete.arrays import LIMB, ArrayEvaluator, Column, Limbs, limbs_of, number_at
from stoke.validate.symbolic.limits import limits_of
from stoke.validate.verdict import Meter

_BATCH = 4096  # its arrays stay in the cache
_POOL = 128  # of each kind of value
_WORK_PER_NODE = 2  # for each batch, however small
_WORK_PER_VARIABLE = 40


class Guesser:
    """Draws values for the variables of `terms`, such that `facts` hold.

    `examples` meet the facts. They supply the variables that only the facts have, such as pointers.
    """

    def __init__(
        self,
        terms: Sequence[Expr],
        facts: Sequence[Expr],
        examples: Sequence[Mapping[str, int]],
        seed: int,
    ) -> None:
        nodes = list(walk(terms))
        self._facts = facts
        limits = limits_of(facts).items()
        self._limits = {x: limit for x, limit in limits if x.op in (Op.VAR, Op.EXTRACT)}
        self._drawn = [node for node in nodes if node.op is Op.VAR]
        drawn = set(self._drawn)
        self._copied = {
            each: limbs_of([x.get(each.name, 0) for x in examples] or [0], each.width)
            for each in variables(facts)
            if each not in drawn
        }
        self._rng = np.random.default_rng(seed)
        constants = (node.value for node in nodes if node.op is Op.CONST)
        self._values = Values(random.Random(seed), constants)
        self._pools: dict[int, Column] = {}

    def meeting(self, condition: Expr, effort: float, spend: Meter) -> Iterator[dict[str, int]]:
        """Values that also meet `condition`, as many as turn up for about this effort."""
        evaluate = ArrayEvaluator([condition, *self._facts])
        count = int(max(1, min(_BATCH, 500 * effort / evaluate.nanoseconds)))
        work = _WORK_PER_NODE * len(evaluate.nodes) + count * evaluate.nanoseconds // 1000
        work += _WORK_PER_VARIABLE * len(self._drawn)
        for _ in range(max(1, int(effort / work))):
            spend(work)
            inputs = self._batch(count)
            are_met = np.ones(count, np.uint64)
            for (holds,) in evaluate(inputs):
                are_met &= holds
            for index in np.flatnonzero(are_met):
                yield _values_at(inputs, int(index))

    def uniform(self, count: int) -> list[dict[str, int]]:
        """Values with no liking for edges. They keep to upper limits, but to no other facts."""
        inputs = self._draw(
            lambda part: self._rng.integers(1 << part.width, None, count, np.uint64)
        )
        return [_values_at(inputs, index) for index in range(count)]

    def _batch(self, count: int) -> dict[Expr, Limbs]:
        # For each input, how far into the pools it reaches: some have nothing but extreme words.
        reach = _POOL * self._rng.choice((1, 2, 2, 2, 2, 2, 4, 4), count)
        chosen = self._rng.integers(1 << 30, size=count)
        inputs = {each: [x[chosen % len(x)] for x in limbs] for each, limbs in self._copied.items()}
        return inputs | self._draw(lambda part: self._limb(part, reach))

    def _draw(self, draw: Callable[[Expr], Column]) -> dict[Expr, Limbs]:
        def limb(whole: Expr, low: int) -> Column:
            part = whole.bits(low, min(LIMB, whole.width - low))
            return self._limited(part, draw(part))

        return {x: [limb(x, low) for low in range(0, x.width, LIMB)] for x in self._drawn}

    def _limited(self, part: Expr, drawn: Column) -> Column:
        for field, limit in self._limits.items():
            low = field.value - part.value
            if 0 <= low <= part.width - field.width and part.bits(low, field.width) is field:
                within = np.minimum(drawn >> low & mask(limit.bit_length()), limit)
                drawn = drawn & (mask(LIMB) ^ mask(field.width) << low) | within << low
        return drawn

    def _limb(self, part: Expr, reach: Column) -> Column:
        drawn = self._words(part.width, reach)
        if part.width < LIMB or part.op is Op.VAR:
            return drawn
        lanes = self._words(32, reach) << 32 | self._words(32, reach)  # a vector's may be narrow
        return np.where(np.arange(len(reach)) % 2, drawn, lanes)

    def _words(self, width: int, reach: Column) -> Column:
        """Extremes, then powers of two and numbers of any size, then other telling values."""
        rng, count = self._rng, len(reach)
        if width not in self._pools:
            extremes = (0, -1, 0, -1, 0, -1, 0, -1, 1, -2, 1, -2, 2, -3, 0, -1) * (_POOL // 16)
            telling = [self._values.telling(width) for _ in range(_POOL)]
            lanes = [self._values.telling(2 * LIMB) for _ in range(_POOL)]
            numbers = [*extremes, *[0] * _POOL, *telling, *lanes]
            self._pools[width] = limbs_of([each & mask(width) for each in numbers], LIMB)[0]
        pool = self._pools[width]
        shifts = rng.integers(width, size=_POOL, dtype=np.uint64)
        anything = rng.integers(1 << width, size=_POOL, dtype=np.uint64)
        kinds = 1 << shifts, -(1 << shifts) & mask(width), anything >> shifts, anything
        pool[_POOL : 2 * _POOL] = np.choose(np.arange(_POOL) % len(kinds), kinds)
        return pool[(rng.random(count) * reach).astype(np.intp)]


def _values_at(inputs: Mapping[Expr, Limbs], index: int) -> dict[str, int]:
    return {each.name: number_at(limbs, index) for each, limbs in inputs.items()}
