"""The symbolic state on the way through a program, and how two such ways join."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import takewhile
from operator import and_

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, ite, var
from stoke.isa.forms.registers import WIDTHS
from stoke.validate.symbolic.history import History
from stoke.validate.symbolic.memory import SymbolicMemory


@dataclass(frozen=True)
class Path:
    """`values` holds the locations that were written. `turns` are the conditions for being here."""

    values: dict[str, Expr]
    history: History
    turns: tuple[Expr, ...] = ()

    def __getitem__(self, location: str) -> Expr:
        return self.values[location] if location in self.values else var(location, WIDTHS[location])

    @property
    def guard(self) -> Expr:
        return _all_of(self.turns)

    def taking(self, turn: Expr) -> "Path | None":
        """On one side of a branch, unless control never goes there."""
        if turn is FALSE:
            return None
        return self if turn is TRUE else replace(self, turns=(*self.turns, turn))


def join(memory: SymbolicMemory, paths: list[Path]) -> Path:
    """Those that parted last join first, so that an `if` and its `else` leave no trace."""
    if len(paths) > 1:
        paths = sorted(paths, key=lambda path: [turn.digest for turn in path.turns])
    while len(paths) > 1:
        at = max(range(len(paths) - 1), key=lambda at: _shared_turns(paths[at], paths[at + 1]))
        paths[at : at + 2] = [_join_two(memory, paths[at], paths[at + 1])]
    return paths[0]


def _join_two(memory: SymbolicMemory, one: Path, other: Path) -> Path:
    if len(other.turns) < len(one.turns):
        one, other = other, one
    shared = _shared_turns(one, other)
    here, there = _all_of(one.turns[shared:]), _all_of(other.turns[shared:])
    either = () if here is ~there else (here | there,)
    values = {name: ite(here, one[name], other[name]) for name in one.values | other.values}
    history = memory.join(here, one.history, other.history)
    return Path(values, history, one.turns[:shared] + either)


def _shared_turns(one: Path, other: Path) -> int:
    pairs = zip(one.turns, other.turns, strict=False)
    return len(list(takewhile(lambda pair: pair[0] is pair[1], pairs)))


def _all_of(conditions: tuple[Expr, ...]) -> Expr:
    return reduce(and_, conditions, TRUE)
