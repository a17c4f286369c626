"""The columns of multi-word sums, with what is still to be added to each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stoke.isa.ir.graph import NoDataflow
from stoke.search.strategies.graph.nodes import VirtualRegister
from stoke.search.terms.term import WORD, Operator, Term

_MOST_REPEATS = 4


@dataclass(eq=False)
class Summand:
    """`sign * scale * (term - offset)`. With `factors` it takes two words, and is their product."""

    sign: int
    term: Term
    scale: int = 1
    offset: int = 0
    factors: tuple[Term, ...] = ()

    @property
    def most(self) -> int:
        most = self.scale * (self.term.most - self.offset)
        return most if self.factors else min(most, WORD - 1)


@dataclass(eq=False)
class Column:
    """Its carries go to its `parent`; without one they are dropped."""

    bit: int  # in sets of columns
    summands: list[Summand] = field(default_factory=list)
    constant: int = 0
    parent: "Column | None" = None
    children: "list[Column]" = field(default_factory=list)
    is_quotient: bool = False  # it only collects another's carries, and never adds its constant

    total: VirtualRegister | None = None  # of what has been added
    carry: tuple[int, VirtualRegister] | None = None  # in its place: a sign, and a flag
    least: int = 0  # the negative summands that have been added, together
    most: int = 0

    @property
    def path(self) -> "Iterator[Column]":
        column: Column | None = self
        while column:
            yield column
            column = column.parent

    @property
    def may_carry(self) -> bool:
        least, most = self._bounds()
        return self.parent is not None and (least < 0 or most >= WORD)

    def count(self, sign: int, most: int) -> None:
        self.least, self.most = self.least - most * (sign < 0), self.most + most * (sign > 0)

    def take(self, summand: Summand) -> None:
        self.summands.remove(summand)
        self.count(summand.sign, summand.most)

    def add_constant(self, amount: int) -> None:
        excess, self.constant = divmod(self.constant + amount, WORD)
        if excess and self.parent:
            self.parent.add_constant(excess)

    def _bounds(self) -> tuple[int, int]:
        below = [each._bounds() for each in self.children]
        return (
            self.least + sum(least // WORD for least, _ in below),
            self.most + sum(most // WORD for _, most in below),
        )


def columns_of(terms: Sequence[Term]) -> dict[Term, Column]:
    """For each column that carries or is carried into, and each quotient that is needed as a word.

    A quotient that just one column adds goes there as carries.
    """
    quotients = {each.args[0]: each for each in terms if each.operator is Operator.QUOTIENT}
    users = defaultdict(list)
    for term in (each for each in terms if each.operator is Operator.COLUMN):
        for factor, each in term.entries:
            users[each].append((factor, term))
    columns: dict[Term, Column] = {}

    def column_of(term: Term) -> Column:
        is_quotient = term.operator is Operator.QUOTIENT
        return columns.setdefault(term, Column(1 << len(columns), is_quotient=is_quotient))

    for source, quotient in quotients.items():
        (factor, user), *others = users[quotient]
        is_carried = not others and factor == 1 and (len(user.args) > 1 or user in quotients)
        child = column_of(source)
        child.parent = column_of(user if is_carried else quotient)
        child.parent.children.append(child)
    for term, column in columns.items():
        if not column.is_quotient:
            for factor, each in term.entries:
                if each.operator is not Operator.QUOTIENT or each in columns:
                    _enter(column, factor, each)
            column.add_constant(term.value)
    return columns


def _enter(column: Column, factor: int, term: Term) -> None:
    sign, scale = 1 if factor > 0 else -1, abs(factor)
    offset = min(term.least, 0)
    column.add_constant(factor * offset)
    if not column.parent or scale * (term.most - offset) < WORD:
        column.summands.append(Summand(sign, term, scale, offset))
    elif term.operator is Operator.PRODUCT and scale <= _MOST_REPEATS:
        column.summands += [Summand(sign, term, factors=term.args) for _ in range(scale)]
    elif term.width and scale == 2:
        column.summands += [Summand(sign, term), Summand(sign, term)]
    elif term.width:
        constant = Term(Operator.CONSTANT, 64, value=scale, least=scale, most=scale)
        column.summands.append(Summand(sign, term, scale, factors=(term, constant)))
    else:
        raise NoDataflow("a multiple of a sum of several words")
