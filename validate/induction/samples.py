"""Values for a segment's variables. They suggest invariants and end hopeless attempts early."""

import random
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import and_

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import TRUE, Expr, walk
from stoke.isa.bitvector.operators import Op, mask
from stoke.isa.machine.state import Access
from stoke.isa.machine.steering import Steering
from stoke.isa.machine.values import Values
from stoke.validate.symbolic.limits import limits_of
from stoke.validate.symbolic.memory import SymbolicMemory

_COUNT = 24
_FEWEST = 8  # that meet a guard, if steering can find them
_MOVES = 6
_MOST_STEERED_NODES = 400


class Samples:
    """Half of them are uniform and half like edges. Those that a solver finds come on top."""

    def __init__(
        self, memory: SymbolicMemory, premises: Sequence[Expr], constants: Iterable[int]
    ) -> None:
        self._memory, self._premises = memory, premises
        self._values = Values(random.Random(0), constants)
        self._limits = {x: limit for x, limit in limits_of(premises).items() if x.op is Op.VAR}
        self._valid: list[dict[str, int]] = []
        self._sought: set[Expr] = set()
        self.found = 0  # by a solver

    def add(self, values: Mapping[str, int]) -> None:
        self.found += 1
        self._valid.append(dict(values))

    def valid(self, terms: Sequence[Expr] = ()) -> list[dict[str, int]]:
        """Those that meet the premises, with values for the variables of `terms`."""
        self._seek(TRUE)
        self._rows(terms, self._valid)
        return self._valid

    def under(self, guard: Expr, terms: Sequence[Expr], *, seeks: bool = False) -> list[list[int]]:
        """The values of the terms wherever the guard holds. If it `seeks`, that is not seldom."""
        self._seek(TRUE)
        self._seek(guard if seeks else TRUE)
        return [row[1:] for row in self._rows([guard, *terms], self._valid) if row[0]]

    def meet(self, conditions: Sequence[Expr]) -> bool:
        return bool(self.under(reduce(and_, conditions), []))

    def _rows(self, terms: Sequence[Expr], samples: list[dict[str, int]]) -> list[list[int]]:
        nodes = list(walk(terms))
        for variable in (each for each in nodes if each.op is Op.VAR):
            for number, sample in enumerate(samples):
                if variable.name not in sample:
                    sample[variable.name] = self._draw(variable, is_uniform=number % 2 == 0)
        self._memory.spend(len(samples) * len(nodes) // 4)
        return list(map(evaluator(terms), samples))

    def _draw(self, variable: Expr, *, is_uniform: bool) -> int:
        is_layout = variable.name == "rsp" or variable.name.startswith("&")
        limit, rng = self._limits.get(variable, mask(variable.width)), self._values.rng
        if is_uniform or is_layout:
            return rng.randint(0, limit)
        return min(limit, self._values.telling(variable.width) & mask(variable.width))

    def _seek(self, guard: Expr) -> None:
        if guard in self._sought:
            return
        self._sought.add(guard)
        if guard is not TRUE and len(self.under(guard, [])) >= _FEWEST:
            return
        goal = reduce(and_, self._premises, guard)
        drafts: list[dict[str, int]] = [{} for _ in range(_COUNT)]
        rows = self._rows([goal], drafts)
        missed = [each for each, (is_met,) in zip(drafts, rows, strict=True) if not is_met]
        if missed and (size := len(list(walk([goal])))) <= _MOST_STEERED_NODES:
            self._memory.spend(len(missed) * size * _MOVES)
            steering = Steering(goal, self._values)
            for each in missed:
                steering.reach(1, each, _MOVES)
        cells = self._memory.cells
        rows = self._rows([goal, *(address.term for address in cells.values())], drafts)
        for draft, (is_met, *starts) in zip(drafts, rows, strict=True):
            spans = (Access(at, x.width // 8, False) for at, x in zip(starts, cells, strict=True))
            addresses = [address for span in spans for address in span.addresses]
            if is_met and len(set(addresses)) == len(addresses):  # or they might not agree
                self._valid.append(draft)
