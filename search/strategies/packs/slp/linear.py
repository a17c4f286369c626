"""Sums of sums as one matrix modulo 2**width, factored anew into butterflies and a sparser matrix.

However a compiler has spelled a linear transform, its matrix is the same. Where two columns are
equal but for signs, each row needs only the sum or the difference of their two inputs.
"""

from collections import Counter, defaultdict
from itertools import chain, combinations

from stoke.isa.bitvector.operators import mask, signed
from stoke.search.strategies.packs.slp.lanes import (
    Computed,
    Factored,
    LaneGraph,
    LaneOperation,
    LaneOperator,
    Word,
    producers_of,
)

_LONGEST_ROW = 64

_Row = dict[Word, int]
_Signs = tuple[int, ...]  # for each row in which two columns have entries, their product's sign


def refactor_sums(graph: LaneGraph, levels: int) -> bool:
    """With at most so many levels of butterflies. False if there are not that many to be had."""
    rows, is_complete = _matrix(graph), True
    for _ in range(levels):
        while _merge_columns(rows, with_differences=False):
            pass
        is_complete = _merge_columns(rows, with_differences=True)
    while _merge_columns(rows, with_differences=False):
        pass
    for operation, row in rows.items():
        operation.operands = [Factored(word, factor) for word, factor in row.items()]
    graph.simplify()
    return is_complete


def _matrix(graph: LaneGraph) -> dict[LaneOperation, _Row]:
    """The sums that anything but a sum needs, each in terms of those and of what is no sum."""
    operations = graph.operations()
    words = [tuple(graph.stores.values()), *graph.results.values()]
    for user in operations:
        words += [word for word, _ in user.operands if not _is_inner_sum(word, user)]
    needed = {each for word in words for each in producers_of(word)}
    rows: dict[LaneOperation, _Row] = {}
    for operation in (each for each in operations if each.opcode is LaneOperator.SUM):
        row, constant, width = Counter[Word](), operation.constant, operation.width
        for word, factor in operation.operands:
            inner = next(iter(producers_of(word)), None)
            if inner in rows and inner not in needed:
                row.update({each: factor * times for each, times in rows[inner].items()})
                constant += factor * inner.constant
            else:
                row[word] += factor
        reduced = {
            word: signed(factor, width) for word, factor in row.items() if factor & mask(width)
        }
        if len(reduced) <= _LONGEST_ROW and all(_is_factor(f, width) for f in reduced.values()):
            rows[operation], operation.constant = reduced, constant & mask(width)
            operation.operands = [Factored(word, factor) for word, factor in reduced.items()]
    return {operation: row for operation, row in rows.items() if operation in needed}


def _is_inner_sum(word: Word, user: LaneOperation) -> bool:
    first = word[0]
    inner = first.operation if isinstance(first, Computed) else None
    return bool(inner and inner.opcode is user.opcode is LaneOperator.SUM and inner.word() == word)


def _is_factor(factor: int, width: int) -> bool:
    """Whether a lane of this width can multiply by it."""
    return width == 32 or abs(factor).bit_count() == 1


def _merge_columns(rows: dict[LaneOperation, _Row], *, with_differences: bool) -> bool:
    """One level. Pairs with the commonest signs go first, so that the next level fits."""
    columns: dict[Word, dict[LaneOperation, int]] = defaultdict(dict)
    for operation, row in rows.items():
        for word, factor in row.items():
            columns[word][operation] = factor
    alike = defaultdict(list)
    for word, column in columns.items():
        if len(column) > 1:
            alike[tuple((row, abs(factor)) for row, factor in column.items())].append(word)
    has_merged = False
    for words in alike.values():
        pairs: dict[_Signs, list[tuple[Word, Word]]] = defaultdict(list)
        for a, b in combinations(words, 2):
            signs = [factor // columns[b][row] for row, factor in columns[a].items()]
            if (len(set(signs)) == 2) == with_differences:
                pairs[tuple(sign * signs[0] for sign in signs)].append((a, b))
        left = set(words)
        for a, b in chain(*sorted(pairs.values(), key=len, reverse=True)):
            if {a, b} <= left:
                left -= {a, b}
                _merge_pair([rows[each] for each in columns[a]], a, b)
                has_merged = True
    return has_merged


def _merge_pair(rows: list[_Row], a: Word, b: Word) -> None:
    width, differing = 32 * len(a), [row for row in rows if row[a] != row[b]]
    if differing and differing[0][a] < 0:
        a, b = b, a
    if 0 < len(differing) < len(rows):
        butterfly = LaneOperation(LaneOperator.BUTTERFLY, width, [Factored(a), Factored(b)])
        total, difference = butterfly.word(0), butterfly.word(1)
    else:
        addends = [Factored(a), Factored(b, -1 if differing else 1)]
        total = difference = LaneOperation(LaneOperator.SUM, width, addends).word()
    for row in rows:
        factor = row.pop(a)
        row[total if row.pop(b) == factor else difference] = factor
