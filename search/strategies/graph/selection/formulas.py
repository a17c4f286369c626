"""The short formulas for each bitwise function of three words. A function is its truth table."""

import itertools
from collections import defaultdict
from functools import cache
from typing import NamedTuple

LEAVES = (0b10101010, 0b11001100, 0b11110000)
ALL_ONES = 0xFF

_LONGEST = 4
_ALIKE = 3  # of one length and shape: they differ in which step a neighbour could share


class Formula(NamedTuple):
    mnemonic: str  # or "leaf"
    operands: tuple["Formula", ...]
    table: int
    depths: tuple[int, ...]  # the steps from each leaf to the result; negative if it is unused
    length: int


@cache
def formulas(*, has_andn: bool) -> dict[int, list[Formula]]:
    """For each table, the shortest, and those one step longer on which some leaf is quicker."""
    found: dict[int, list[Formula]] = defaultdict(list)
    by_length = [
        [
            Formula("leaf", (), table, tuple(0 if each == table else -99 for each in LEAVES), 0)
            for table in LEAVES
        ]
    ]
    for length in range(1, _LONGEST + 1):
        made = [_step("not", ~each.table, each) for each in by_length[-1]]
        for left in range(length):
            for a, b in itertools.product(by_length[left], by_length[length - 1 - left]):
                if has_andn:
                    made.append(_step("andn", ~a.table & b.table, a, b))
                if a.table < b.table:
                    tables = a.table & b.table, a.table | b.table, a.table ^ b.table
                    made += map(_step, ("and", "or", "xor"), tables, [a] * 3, [b] * 3)
        by_length.append([each for each in made if _adds_to(found[each.table], each)])
    return found


def _step(mnemonic: str, table: int, *operands: Formula) -> Formula:
    depths = (max(each) for each in zip(*(operand.depths for operand in operands), strict=True))
    length = 1 + sum(each.length for each in operands)
    return Formula(
        mnemonic, operands, table & ALL_ONES, tuple(d + (d >= 0) for d in depths), length
    )


def _adds_to(known: list[Formula], new: Formula) -> bool:
    if new.table in (0, ALL_ONES, *LEAVES) or (known and new.length > known[0].length + 1):
        return False
    as_good = [
        each for each in known if all(a <= b for a, b in zip(each.depths, new.depths, strict=True))
    ]
    if len(as_good) >= _ALIKE or any(each.length < new.length for each in as_good):
        return False
    known.append(new)
    return True
